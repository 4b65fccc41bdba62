//! Runs checks, reads test results, and returns facts. `judge/` decides what they mean.

mod anatomy;
mod baseline;
mod chains;
mod commands;
mod files;
mod first_runs;
mod gates;
mod inert;
mod obstacles;
mod outline;
mod output;
mod own_release;
mod programs;
mod remembered;
mod reruns;
mod setup_again;
mod source;

use std::path::Path;
use std::sync::Arc;

use self::anatomy::{Anatomy, TaskFiles};
pub use self::baseline::{Baseline, baseline};
pub use self::chains::{Chain, chain};
use self::commands::{Tree, TreeRun};
pub use self::commands::{log_name, may_leave_sandbox, run_checks};
use self::files::{FileCheck, View};
pub use self::programs::Programs;
pub use self::reruns::Allowance;
use crate::error::{Result, blocking};
use crate::facts::{CheckFacts, CommandRun, Evidence, Runs, Shortfall, Verification};
use crate::gateway::Gateway;
use crate::manifest::{CheckKind, Task};
use crate::patch::{self, Checks, Split};
use crate::sandbox::Sandbox;
use crate::shell;
use crate::stack::language::lists_dependencies;
use crate::workspace::{FileChange, Patch, Workspace};

/// What checking any patch of one task takes.
pub struct Verifier<'a> {
    pub task: &'a Task,
    pub workspace: &'a Workspace,
    pub gateway: &'a Gateway,
}

/// The task's hidden files, as they are laid over a tree that holds `patch`.
pub async fn hidden_over(workspace: &Workspace, patch: &Patch) -> Result<Patch> {
    if workspace.hidden.files.is_empty() {
        return Ok(Patch::default());
    }
    let (hidden, patch) = (workspace.hidden.clone(), patch.clone());
    blocking(move || Ok(patch::inline::hidden_over(&hidden, &patch))).await
}

/// The `run` checks alone, on the baseline plus all of `patch`.
pub async fn rerun(verifier: &Verifier<'_>, patch: &Patch, label: &str, logs: &Path) -> Result<TreeRun> {
    commands::on_trusted_tree(verifier, Tree::new(&split(verifier, None, patch).await?.whole, label), logs)
        .await
}

/// Runs the checks on as few trees as the verdict needs.
pub async fn patch(
    verifier: &Verifier<'_>,
    baseline: &Baseline,
    patch: &Patch,
    logs: &Path,
) -> Result<Verification> {
    let split = split(verifier, Some(baseline), patch).await?;
    let mut verification = gather(verifier, baseline, patch, &split, None, logs).await?;
    if verification.is_empty() || split.whole.files.is_empty() {
        return Ok(verification);
    }
    let took = first_runs::run(verifier, baseline, &split, &mut verification, logs).await?;
    reruns::settle_doubts(verifier, baseline, patch, split.clone(), took, &mut verification, logs).await?;
    verification.source = source::examine(verifier, &split, &verification, logs).await?;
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
    let split = split(verifier, Some(baseline), patch).await?;
    let mut verification = gather(verifier, baseline, patch, &split, Some(sandbox), logs).await?;
    (verification.shared_container, verification.looks_inert) = (true, false);
    let bent = patch
        .files
        .iter()
        .zip(&split.files)
        .filter(|(_, file)| file.kind.is_protected() && !file.holds_new_tests());
    let undo = bent.map(|(change, _)| {
        let code = split.code.files.iter().find(|code| code.path == change.path);
        let after = code.map_or(&change.before, |code| &code.after).clone();
        FileChange { before: change.after.clone(), after, ..change.clone() }
    });
    Patch { files: undo.collect() }.apply(sandbox).await?;
    let whole = commands::in_sandbox(verifier, patch, sandbox, logs).await?;
    record(&mut verification, whole, |runs, run| runs.whole = Some(run));
    verification.source = source::examine(verifier, &split, &verification, logs).await?;
    Ok(verification)
}

async fn split(verifier: &Verifier<'_>, baseline: Option<&Baseline>, patch: &Patch) -> Result<Split> {
    let (files, tree) = (TaskFiles::of(verifier), verifier.workspace.tree().to_path_buf());
    let failing_output = baseline.filter(|it| it.fails_beyond_its_tests()).map(|it| it.mentions.clone());
    let stops_early = baseline.is_some_and(|it| it.runs.iter().any(|run| !run.succeeded()));
    let (hidden, patch) = (verifier.workspace.hidden.clone(), patch.clone());
    blocking(move || {
        let commands = commands::run_checks(&files.task);
        let steps =
            commands.flat_map(|(_, command)| Anatomy::of(&files, shell::steps(command)).steps).collect();
        let mut checks = Checks { steps, failing_output };
        // A checker that stands behind failing tests has not had its say.
        if stops_early && !checks.checkers().is_empty() {
            checks.failing_output.get_or_insert_default();
        }
        patch::split(&files.task, Some(&tree), &hidden, &patch, &checks)
    })
    .await
}

fn run_facts(verification: &mut Verification) -> impl Iterator<Item = &mut Runs> {
    verification.checks.iter_mut().filter_map(|check| match &mut check.evidence {
        Evidence::Run(runs) => Some(&mut **runs),
        _ => None,
    })
}

fn record(verification: &mut Verification, tree: TreeRun, note: impl Fn(&mut Runs, Arc<CommandRun>)) {
    run_facts(verification).zip(tree).for_each(|(runs, run)| note(runs, run));
}

/// Why each `file` check fails, if it does. Only a path outside the clone needs a sandbox.
async fn check_files(
    verifier: &Verifier<'_>,
    patch: &Patch,
    split: &Split,
    mut agents_sandbox: Option<&mut Sandbox>,
) -> Result<Vec<Option<Shortfall>>> {
    let (workspace, workdir) = (verifier.workspace, &verifier.task.workdir);
    let (mut fresh, mut failures) = (None, Vec::new());
    for check in &verifier.task.checks {
        let CheckKind::File { path, contains, min_size } = check.kind.clone() else { continue };
        let check = FileCheck { path, contains, min_size };
        failures.push(match (check.in_clone(workdir), agents_sandbox.as_deref_mut(), &mut fresh) {
            (Some(path), ..) => {
                let (tree, hidden) =
                    (workspace.tree().to_path_buf(), hidden_over(workspace, &split.whole).await?);
                let (patch, split) = (patch.clone(), split.clone());
                blocking(move || {
                    check.failure(
                        &path,
                        &View { tree: &tree, patches: [&split.whole, &hidden] },
                        &patch,
                        &split,
                    )
                })
                .await?
            }
            (None, Some(sandbox), _) | (None, None, Some(sandbox)) => {
                check.failure_in(sandbox, workdir).await?
            }
            (None, None, fresh @ None) => {
                check.failure_in(fresh.insert(workspace.start(&split.whole).await?), workdir).await?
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
    agents_sandbox: Option<&mut Sandbox>,
    logs: &Path,
) -> Result<Verification> {
    let files = match patch.files.is_empty() && agents_sandbox.is_none() {
        true => baseline.files.clone(),
        false => check_files(verifier, patch, split, agents_sandbox).await?,
    };
    let mut known = baseline.evidence(verifier.task, files).into_iter();
    let mut checks = Vec::new();
    for (number, check) in verifier.task.checks.iter().enumerate() {
        let evidence = match &check.kind {
            CheckKind::Run { .. } | CheckKind::File { .. } => known.next().expect("one for each such check"),
            CheckKind::Changed { globs } => Evidence::Gate { failure: gates::changed(globs, patch)? },
            CheckKind::Unchanged { globs } => Evidence::Gate { failure: gates::unchanged(globs, patch)? },
            CheckKind::Review { question, model } => {
                let review = gates::Review { check, number, question, model };
                Evidence::Gate { failure: review.failure(verifier, patch, logs).await? }
            }
        };
        let (name, part_of) = (check.name.clone(), check.part_of.clone());
        checks.push(CheckFacts { name, part_of, required: check.required, evidence });
    }
    Ok(Verification {
        files: split.files.clone(),
        checks,
        has_hidden: verifier.task.hidden.is_some(),
        shared_container: false,
        looks_inert: inert::looks_inert(verifier.task, &split.files, &baseline.mentions)?,
        source: Default::default(),
        test_edits: split.test_edits.clone(),
        measures_coverage: !split.tests.files.is_empty()
            && baseline.mentions.to_lowercase().contains("coverage"),
        declares_uninstalled: split
            .files
            .iter()
            .any(|file| file.kind.is_work() && lists_dependencies(&file.path))
            && setup_again::needed(verifier.task, patch)?.is_none(),
        accept_test_changes: verifier.task.accept_test_changes,
        hold_untested: verifier.task.hold_untested,
        taskless: verifier.task.taskless,
    })
}
