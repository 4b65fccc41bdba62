//! Runs checks, reads test results, and returns facts. `judge/` decides what they mean.

mod commands;
mod files;
mod gates;
mod missing_program;
mod setup_again;
mod verbose;

use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use self::commands::{TreeRun, on_tree};
use self::files::{FileCheck, View};
use crate::error::{Context, Problem, Result, blocking};
use crate::facts::{CheckFacts, CommandRun, Evidence, Kind, Runs, Status, Verification};
use crate::gateway::Gateway;
use crate::judge;
use crate::manifest::{Check, CheckKind, Task};
use crate::patch::{self, Split};
use crate::sandbox::Sandbox;
use crate::workspace::{FileChange, Patch, Spares, Workspace};

pub struct Verifier<'a> {
    pub task: &'a Task,
    pub workspace: &'a Workspace,
    pub gateway: &'a Gateway,
}

/// What the checks say before any agent has worked.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Baseline {
    runs: TreeRun,
    reference: Option<TreeRun>,
    /// Why each `file` check fails, if it does.
    files: Vec<Option<String>>,
}

pub async fn baseline(verifier: &Verifier<'_>, logs: &Path, spares: Option<&Spares>) -> Result<Baseline> {
    let nothing = Patch::default();
    let ran = commands::on_baseline(verifier, logs, spares).await?;
    if let Some((check, program)) = ran.missing {
        let message =
            format!("the check `{check}` cannot run: {program} is not installed in the task's image");
        return Err(Problem::new(message).help("install it in `setup`, or choose an `image` that has it"));
    }
    let some_test_fails = ran.runs.iter().any(|run| run.report.as_ref().is_some_and(|it| it.has_failures()));
    let reference = match &verifier.task.reference {
        Some(path) if some_test_fails => {
            let reference = verifier.workspace.load(path).await.context(|| "cannot use `reference`")?;
            Some(rerun(verifier, &reference, "reference", logs).await?)
        }
        _ => None,
    };
    let files = check_files(verifier, &nothing, &Split::default(), None).await?;
    Ok(Baseline { runs: ran.runs, reference, files })
}

/// The `run` checks alone, on the baseline plus all of `patch`.
pub async fn rerun(
    verifier: &Verifier<'_>,
    patch: &Patch,
    label: &str,
    logs: &Path,
) -> Result<Vec<Arc<CommandRun>>> {
    Ok(on_tree(verifier, &split(verifier, patch).await?.whole, label, logs).await?.runs)
}

/// Runs the checks on as few of the three trees as the verdict needs.
pub async fn patch(
    verifier: &Verifier<'_>,
    baseline: &Baseline,
    patch: &Patch,
    logs: &Path,
) -> Result<Verification> {
    let split = split(verifier, patch).await?;
    let files = match patch.files.is_empty() {
        true => baseline.files.clone(),
        false => check_files(verifier, patch, &split, None).await?,
    };
    let mut verification = gather(verifier, baseline, patch, &split, files, logs).await?;
    let run = async |patch: &Patch, tree| -> Result<TreeRun> {
        if patch.files.is_empty() {
            Ok(baseline.runs.clone())
        } else {
            Ok(on_tree(verifier, patch, tree, logs).await?.runs)
        }
    };
    if split.whole.files.is_empty() {
        return Ok(verification);
    }
    let whole = run(&split.whole, "whole").await?;
    record(&mut verification, whole.clone(), |runs| &mut runs.whole);
    if verification.protected().next().is_some() {
        record(&mut verification, run(&split.code, "code").await?, |runs| &mut runs.code);
    }
    if judge::needs_tests_tree(&verification) {
        let tests = if split.code.files.is_empty() { whole } else { run(&split.tests, "tests").await? };
        record(&mut verification, tests, |runs| &mut runs.tests);
    }
    Ok(verification)
}

/// For `state: container`: one run, in the agent's sandbox, with the tests and runner settings put back.
pub async fn in_place(
    verifier: &Verifier<'_>,
    baseline: &Baseline,
    patch: &Patch,
    sandbox: &mut Sandbox,
    logs: &Path,
) -> Result<Verification> {
    let split = split(verifier, patch).await?;
    let files = check_files(verifier, patch, &split, Some(sandbox)).await?;
    let mut verification = gather(verifier, baseline, patch, &split, files, logs).await?;
    verification.shared_container = true;
    let bent = patch.files.iter().zip(&split.files).filter(|(_, file)| {
        file.kind.is_protected() && !(file.kind == Kind::Test && file.status == Status::Added)
    });
    let undo = bent.map(|(change, _)| {
        let code = split.code.files.iter().find(|code| code.path == change.path);
        let after = code.map_or(&change.before, |code| &code.after).clone();
        FileChange { before: change.after.clone(), after, ..change.clone() }
    });
    Patch { files: undo.collect() }.apply(sandbox).await?;
    record(&mut verification, commands::in_sandbox(verifier, sandbox, logs).await?, |runs| &mut runs.whole);
    Ok(verification)
}

async fn split(verifier: &Verifier<'_>, patch: &Patch) -> Result<Split> {
    let (task, tree) = (verifier.task.clone(), verifier.workspace.tree().to_path_buf());
    let (hidden, patch) = (verifier.workspace.hidden.clone(), patch.clone());
    blocking(move || patch::split(&task, Some(&tree), &hidden, &patch)).await
}

fn record(
    verification: &mut Verification,
    tree: TreeRun,
    slot: fn(&mut Runs) -> &mut Option<Arc<CommandRun>>,
) {
    let checks = verification.checks.iter_mut().filter_map(|check| match &mut check.evidence {
        Evidence::Run(runs) => Some(runs),
        _ => None,
    });
    checks.zip(tree).for_each(|(runs, run)| *slot(runs) = Some(run));
}

/// Why each `file` check fails, if it does. Only a path outside the clone needs a sandbox.
async fn check_files(
    verifier: &Verifier<'_>,
    patch: &Patch,
    split: &Split,
    mut agents_sandbox: Option<&mut Sandbox>,
) -> Result<Vec<Option<String>>> {
    let view = View { tree: verifier.workspace.tree(), patches: [&split.whole, &verifier.workspace.hidden] };
    let (workdir, mut fresh, mut failures) = (&verifier.task.workdir, None, Vec::new());
    for check in &verifier.task.checks {
        let CheckKind::File { path, contains, min_size } = &check.kind else { continue };
        let check = FileCheck { path, contains, min_size: *min_size };
        failures.push(match (check.in_clone(workdir), agents_sandbox.as_deref_mut(), &mut fresh) {
            (Some(path), ..) => check.failure(path, &view, patch, split)?,
            (None, Some(sandbox), _) | (None, None, Some(sandbox)) => {
                check.failure_in(sandbox, workdir).await?
            }
            (None, None, fresh @ None) => {
                check.failure_in(fresh.insert(verifier.workspace.start(&split.whole).await?), workdir).await?
            }
        });
    }
    Ok(failures)
}

/// All the facts but the runs on the patch.
async fn gather(
    verifier: &Verifier<'_>,
    baseline: &Baseline,
    patch: &Patch,
    split: &Split,
    files: Vec<Option<String>>,
    logs: &Path,
) -> Result<Verification> {
    let mut runs = baseline.runs.iter().enumerate();
    let mut files = baseline.files.iter().zip(files);
    let mut checks = Vec::new();
    for (number, check) in verifier.task.checks.iter().enumerate() {
        let lacking = || Problem::new(format!("the baseline has no result for the check `{}`", check.name));
        let evidence = match &check.kind {
            CheckKind::Run { goals, guards, .. } => {
                let (at, run) = runs.next().ok_or_else(lacking)?;
                Evidence::Run(Runs {
                    goals: goals.clone(),
                    guards: guards.clone(),
                    baseline: run.clone(),
                    reference: baseline.reference.as_ref().and_then(|runs| runs.get(at)).cloned(),
                    ..Runs::default()
                })
            }
            CheckKind::File { .. } => {
                let (before, failure) = files.next().ok_or_else(lacking)?;
                Evidence::File { before: before.is_none(), failure }
            }
            CheckKind::Changed { globs } => Evidence::Gate { failure: gates::changed(globs, patch)? },
            CheckKind::Unchanged { globs } => Evidence::Gate { failure: gates::unchanged(globs, patch)? },
            CheckKind::Review { question, model } => {
                let review = gates::Review { check, number, question, model };
                Evidence::Gate { failure: review.failure(verifier, patch, logs).await? }
            }
        };
        let Check { name, required, .. } = check;
        checks.push(CheckFacts { name: name.clone(), required: *required, evidence });
    }
    let has_hidden = verifier.task.hidden.is_some();
    Ok(Verification { files: split.files.clone(), checks, has_hidden, shared_container: false })
}
