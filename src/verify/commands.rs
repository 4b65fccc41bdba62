//! Runs a task's `run` checks on one tree, in order, in one sandbox.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::missing_program::missing_program;
use super::{Verifier, setup_again, verbose};
use crate::error::{Context, Result, blocking};
use crate::facts::{CommandRun, Naming, TestReport};
use crate::gateway;
use crate::manifest::{Check, CheckKind, Command, Network, Task};
use crate::sandbox::{Ended, Exec, Sandbox, paths};
use crate::stack::results;
use crate::workspace::{Patch, Spares};

const LARGEST_JUNIT: u64 = 32 << 20;

/// One for each `run` check.
pub type TreeRun = Vec<Arc<CommandRun>>;

pub struct Ran {
    pub runs: TreeRun,
    /// A check's name, and a program that it did not find.
    pub missing: Option<(String, String)>,
}

pub fn run_checks(task: &Task) -> impl Iterator<Item = (&Check, &Command)> {
    task.checks.iter().filter_map(|check| match &check.kind {
        CheckKind::Run { command, .. } => Some((check, command)),
        _ => None,
    })
}

/// "whole-2-pytest-q.log"
pub fn log_path(logs: &Path, tree: &str, number: usize, check: &Check, extension: &str) -> Result<PathBuf> {
    fs::create_dir_all(logs).context(|| format!("cannot make {}", logs.display()))?;
    let words = check.name.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let name: String = words.flat_map(|word| std::iter::once('-').chain(word.chars())).take(40).collect();
    Ok(logs.join(format!("{tree}-{}{name}.{extension}", number + 1)))
}

/// In a fresh sandbox, on the baseline plus `patch`.
pub async fn on_tree(verifier: &Verifier<'_>, patch: &Patch, tree: &str, logs: &Path) -> Result<Ran> {
    run_all(verifier, patch, tree, logs, &mut None).await
}

/// On the baseline itself, in a spare sandbox if the checks can leave it as they found it.
pub async fn on_baseline(verifier: &Verifier<'_>, logs: &Path, spares: Option<&Spares>) -> Result<Ran> {
    let (task, nothing) = (verifier.task, Patch::default());
    let may_share =
        task.hidden.is_none() && task.network == Network::None && run_checks(task).next().is_some();
    let Some(spares) = spares.filter(|_| may_share) else {
        return on_tree(verifier, &nothing, "baseline", logs).await;
    };
    let (loan, sandbox) = spares.lend(verifier.workspace).await?;
    let mut alive = Some(sandbox);
    let ran = run_all(verifier, &nothing, "baseline", logs, &mut alive).await?;
    if let Some(sandbox) = alive {
        spares.take_back(loan, sandbox).await;
    }
    Ok(ran)
}

async fn run_all(
    verifier: &Verifier<'_>,
    patch: &Patch,
    tree: &str,
    logs: &Path,
    alive: &mut Option<Sandbox>,
) -> Result<Ran> {
    let mut ran = Ran { runs: Vec::new(), missing: None };
    for (number, (check, command)) in run_checks(verifier.task).enumerate() {
        // A check that takes its sandbox down takes no other check with it.
        let sandbox = match alive.take().filter(|sandbox: &Sandbox| sandbox.killed().is_none()) {
            Some(sandbox) => sandbox,
            None => match start(verifier, patch, tree, logs).await? {
                Ok(sandbox) => sandbox,
                Err(how) => {
                    let broken = Some(format!("could not run, because `setup` {how} on the patch"));
                    let run = Arc::new(CommandRun { broken, ..CommandRun::default() });
                    ran.runs.resize(run_checks(verifier.task).count(), run);
                    break;
                }
            },
        };
        let log = log_path(logs, tree, number, check, "log")?;
        let (run, missing) = run(verifier, alive.insert(sandbox), check, command, log).await?;
        ran.missing = ran.missing.or(missing.map(|program| (check.name.clone(), program)));
        ran.runs.push(Arc::new(run));
    }
    Ok(ran)
}

/// In the agent's own sandbox.
pub async fn in_sandbox(verifier: &Verifier<'_>, sandbox: &mut Sandbox, logs: &Path) -> Result<TreeRun> {
    let mut runs = Vec::new();
    for (number, (check, command)) in run_checks(verifier.task).enumerate() {
        let log = log_path(logs, "whole", number, check, "log")?;
        runs.push(Arc::new(run(verifier, sandbox, check, command, log).await?.0));
    }
    Ok(runs)
}

/// The inner error says how `setup` failed on this patch.
async fn start(
    verifier: &Verifier<'_>,
    patch: &Patch,
    tree: &str,
    logs: &Path,
) -> Result<Result<Sandbox, String>> {
    let mut started = match setup_again::needed(verifier.task, patch)? {
        Some(setup) => {
            fs::create_dir_all(logs)?;
            setup_again::start(verifier, setup, patch, &logs.join(format!("{tree}-setup.log"))).await?
        }
        None => Ok(verifier.workspace.start(patch).await?),
    };
    if let Ok(sandbox) = &mut started {
        gateway::allow_hosts(sandbox, &verifier.task.network).await?;
    }
    Ok(started)
}

async fn run(
    verifier: &Verifier<'_>,
    sandbox: &mut Sandbox,
    check: &Check,
    command: &Command,
    log: PathBuf,
) -> Result<(CommandRun, Option<String>)> {
    // Again before each check, since the one before ran the agent's code.
    if !verifier.workspace.hidden.files.is_empty() {
        verifier.workspace.hidden.apply(sandbox).await?;
    }
    // Nothing that ran earlier can have planted a report under a name that did not exist yet.
    let junit_path = format!("{}/junit-{}.xml", paths::RUN, uuid::Uuid::new_v4().simple());
    let mut exec = Exec::new(verbose::command(command).argv(), check.timeout);
    exec.env.extend(verbose::variables(&sandbox.env));
    exec.env.insert("VERIDIFF_JUNIT".into(), junit_path.clone());
    let ended = sandbox.run(exec, &log).await?;
    let junit = match sandbox.read(&junit_path, 0).await? {
        Some(file) if file.size > LARGEST_JUNIT => Some(Err("it is over 32 MiB".to_string())),
        Some(_) => sandbox.read(&junit_path, LARGEST_JUNIT).await?.map(|file| Ok(file.bytes)),
        None => None,
    };
    let (task, command) = (verifier.task.clone(), command.clone());
    blocking(move || {
        let output = String::from_utf8_lossy(&ended.output);
        let output = console::strip_ansi_codes(&output);
        let run = read(&command.text(), &ended, &output, junit);
        let missing = missing_program(&task, &command, &run, ended.exit.status(), &output);
        Ok((run, missing))
    })
    .await
}

fn read(command: &str, ended: &Ended, output: &str, junit: Option<Result<Vec<u8>, String>>) -> CommandRun {
    let last_line = output.lines().rev().find(|line| !line.trim().is_empty()).unwrap_or_default();
    let mut run = CommandRun {
        failure: (!ended.exit.is_success()).then(|| ended.exit.to_string()),
        broken: ended.exit.status().is_none().then(|| ended.exit.to_string()),
        report: None,
        last_line: last_line.chars().take(300).collect(),
    };
    if let Some(junit) = junit {
        match junit
            .and_then(|xml| results::from_junit(&String::from_utf8_lossy(&xml)).map_err(|it| it.message))
        {
            Ok(report) => run.report = Some(report),
            Err(why) => {
                let why: String = why.chars().take(200).collect();
                run.broken.get_or_insert(format!("wrote a JUnit report that cannot be read ({why})"));
            }
        }
        return run;
    }
    if !only_the_status_counts(command) {
        run.report = results::from_output(output, ended.truncated);
    }
    if command.contains("VERIDIFF_JUNIT") && !run.report.as_ref().is_some_and(|report| report.finished) {
        run.report = None;
        run.failure.get_or_insert("exited 0 and wrote no JUnit report".into());
    }
    if command.contains("cargo test")
        && !command.contains("--no-run")
        && output.contains("error: could not compile")
    {
        let report =
            run.report.get_or_insert(TestReport { naming: Naming::Failures, ..TestReport::default() });
        report.unloaded.insert("the crate, which does not compile".into());
        report.finished = true;
    }
    run
}

/// `! pytest` wants its tests to fail, and `pytest >log || cat log` shows them only when they do.
fn only_the_status_counts(command: &str) -> bool {
    let captures = |step: &str| step.replace("2>&1", "").contains('>') || step.contains("$(");
    is_negated(command)
        || command.contains("--output-on-failure")
        || command.split_once("||").is_some_and(|(first, rest)| {
            captures(first) && ["cat ", "tail ", "echo \"$"].iter().any(|shows| rest.contains(shows))
        })
}

fn is_negated(command: &str) -> bool {
    let mut steps = command.split([';', '&', '\n', '(']).filter_map(|step| step.trim().strip_prefix("! "));
    steps.any(|step| {
        !step.starts_with("grep")
            && ["pytest", "unittest", "cargo test", "go test", "jest"]
                .iter()
                .any(|runner| step.contains(runner))
    })
}
