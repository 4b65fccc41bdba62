//! Runs a task's `run` checks on one tree, in order, in one sandbox.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::anatomy::{Anatomy, TaskFiles};
use super::output::{self, Junit, LARGEST_JUNIT};
use super::{Verifier, hidden_over, setup_again};
use crate::error::{Context, Problem, Result, blocking};
use crate::facts::{CommandRun, Exit, Mishap};
use crate::manifest::{Check, CheckKind, Command, Network, State, Task};
use crate::sandbox::{Exec, Sandbox, paths};
use crate::stack::Launch;
use crate::workspace::Patch;
use crate::{gateway, shell};

const ASIDE_TIMEOUT: Duration = Duration::from_secs(60);

/// One for each `run` check.
pub type TreeRun = Vec<Arc<CommandRun>>;

/// What the checks are to run on.
#[derive(Clone, Copy)]
pub struct Tree<'a> {
    patch: &'a Patch,
    /// Starts the names of its logs.
    label: &'a str,
    with_hidden: bool,
    /// One for each `run` check, in place of its own.
    commands: Option<&'a [Command]>,
}

impl<'a> Tree<'a> {
    pub fn new(patch: &'a Patch, label: &'a str) -> Self {
        Self { patch, label, with_hidden: true, commands: None }
    }

    pub fn without_hidden(self) -> Self {
        Self { with_hidden: false, ..self }
    }

    pub fn running(self, commands: &'a [Command]) -> Self {
        Self { commands: Some(commands), ..self }
    }
}

pub fn run_checks(task: &Task) -> impl Iterator<Item = (&Check, &Command)> {
    task.checks.iter().filter_map(|check| match &check.kind {
        CheckKind::Run { command, .. } => Some((check, command)),
        _ => None,
    })
}

/// "whole-2-pytest-q.log"
pub fn log_name(tree: &str, number: usize, check: &Check) -> String {
    let words = check.name.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let name: String = words.flat_map(|word| std::iter::once('-').chain(word.chars())).take(40).collect();
    format!("{tree}-{}{name}.log", number + 1)
}

pub async fn log_path(logs: &Path, tree: &str, number: usize, check: &Check) -> Result<PathBuf> {
    tokio::fs::create_dir_all(logs).await.context(|| format!("cannot make {}", logs.display()))?;
    Ok(logs.join(log_name(tree, number, check)))
}

/// In a fresh sandbox.
///
/// A patch's code can end a service at will, so that is no error if the services outlast the same commands
/// without the patch. The checks then run again, and fail if they lose one again.
pub async fn on_tree(verifier: &Verifier<'_>, tree: Tree<'_>, logs: &Path) -> Result<TreeRun> {
    let first = Box::pin(run_all(verifier, tree, logs, None)).await?;
    if first.lost_service.is_none() || tree.patch.files.is_empty() {
        return first.with_all_services().map(|pass| pass.runs);
    }
    let go_on = |(_, command)| Command::Shell(shell::unconditional(command));
    let (commands, nothing) = (run_checks(verifier.task).map(go_on).collect::<Vec<_>>(), Patch::default());
    let label = format!("{}-control", tree.label);
    on_trusted_tree(verifier, Tree::new(&nothing, &label).running(&commands), logs).await?;
    Ok(Box::pin(run_all(verifier, tree, logs, None)).await?.runs)
}

/// The same for a tree that no agent had a hand in.
pub async fn on_trusted_tree(verifier: &Verifier<'_>, tree: Tree<'_>, logs: &Path) -> Result<TreeRun> {
    Ok(Box::pin(run_all(verifier, tree, logs, None)).await?.with_all_services()?.runs)
}

/// Whether nothing but its checks happens in a baseline's sandbox, and nothing there is kept from agents.
pub fn may_leave_sandbox(task: &Task) -> bool {
    task.state == State::Repository
        && task.hidden.is_none()
        && task.network == Network::None
        && task.services.is_empty()
        && task.user.is_none()
        && run_checks(task).next().is_some()
}

/// On the baseline itself. With `agent_is_next`, that one gets the sandbox if the checks leave it as they found it.
/// Also returns the scripts and the output of the checks that failed.
pub async fn on_baseline(
    verifier: &Verifier<'_>,
    logs: &Path,
    agent_is_next: bool,
) -> Result<(TreeRun, String)> {
    let (nothing, mut alive, mut untouched) = (Patch::default(), None, None);
    if agent_is_next && may_leave_sandbox(verifier.task) {
        untouched = alive.insert(verifier.workspace.start(&nothing).await?).fingerprint().await?;
    }
    let pass = run_all(verifier, Tree::new(&nothing, "baseline"), logs, alive).await?;
    let Pass { runs, mentions, alive, .. } = pass.with_all_services()?;
    // A limit that was hit stays in the kernel's counts.
    if let Some((sandbox, untouched)) = alive.zip(untouched)
        && runs.iter().all(|run| run.exit.status().is_some())
    {
        verifier.workspace.leave_to_agent(sandbox, untouched).await;
    }
    Ok((runs, mentions))
}

/// In the agent's own sandbox.
pub async fn in_sandbox(
    verifier: &Verifier<'_>,
    patch: &Patch,
    sandbox: &mut Sandbox,
    logs: &Path,
) -> Result<TreeRun> {
    let (mut runs, hidden) = (Vec::new(), hidden_over(verifier.workspace, patch).await?);
    for (number, (check, command)) in run_checks(verifier.task).enumerate() {
        let log = log_path(logs, "whole", number, check).await?;
        hidden.apply(sandbox).await?;
        let (run, _) = run(verifier, sandbox, check, command, &log).await?;
        // This saves their logs. One that the agent has ended fails the checks that need it.
        let _ = sandbox.check_services(&run.exit).await;
        runs.push(Arc::new(run));
    }
    Ok(runs)
}

/// One pass over the checks.
#[derive(Default)]
struct Pass {
    runs: TreeRun,
    mentions: String,
    alive: Option<Sandbox>,
    lost_service: Option<Problem>,
}

impl Pass {
    fn with_all_services(mut self) -> Result<Self> {
        match self.lost_service.take() {
            Some(problem) => Err(problem),
            None => Ok(self),
        }
    }

    /// The check under way and all later ones fail by it.
    fn ended_by(mut self, mishap: Mishap, task: &Task) -> Self {
        let run = CommandRun { mishap: Some(mishap), ..CommandRun::default() };
        self.runs.resize(run_checks(task).count(), Arc::new(run));
        Self { alive: None, ..self }
    }

    fn losing_service(self, problem: Problem, task: &Task) -> Self {
        let mishap = Mishap::LostService(problem.message.clone());
        Self { lost_service: Some(problem), ..self.ended_by(mishap, task) }
    }
}

async fn run_all(
    verifier: &Verifier<'_>,
    tree: Tree<'_>,
    logs: &Path,
    alive: Option<Sandbox>,
) -> Result<Pass> {
    let (task, mut pass) = (verifier.task, Pass { alive, ..Pass::default() });
    let (hidden, mut own_release) = (hidden_over(verifier.workspace, tree.patch).await?, None);
    for (number, (check, command)) in run_checks(task).enumerate() {
        let log = log_path(logs, tree.label, number, check).await?;
        // A check that takes its sandbox down takes no other check with it.
        let mut sandbox = match pass.alive.take().filter(|sandbox| sandbox.killed().is_none()) {
            Some(sandbox) => sandbox,
            None => {
                let mut sandbox;
                (sandbox, own_release) = match start(verifier, tree, logs).await? {
                    Ok(started) => started,
                    Err(exit) => return Ok(pass.ended_by(Mishap::SetupFailed(exit), task)),
                };
                let log = |name: &str| logs.join(format!("{}-service-{name}.log", tree.label));
                if let Err(problem) = sandbox.start_services(verifier.workspace.engine(), log).await {
                    return Ok(pass.losing_service(problem, task));
                }
                gateway::allow_hosts(&mut sandbox, &task.network).await?;
                sandbox
            }
        };
        // Again before each check, since the one before ran the agent's code.
        if tree.with_hidden {
            hidden.apply(&mut sandbox).await?;
        }
        let command = tree.commands.map_or(command, |commands| &commands[number]);
        let (run, mentioned) = run(verifier, &mut sandbox, check, command, &log).await?;
        tracing::debug!(tree = tree.label, check = number + 1, exit = ?run.exit, tests = run.tests_ran(), "checked");
        match sandbox.check_services(&run.exit).await {
            Ok(all_live) => pass.alive = all_live.then_some(sandbox),
            Err(problem) => return Ok(pass.losing_service(problem, task)),
        }
        pass.mentions += &mentioned;
        pass.runs.push(Arc::new(CommandRun { own_release: own_release.clone(), ..run }));
    }
    Ok(pass)
}

/// Returns what [`setup_again::start`] does.
async fn start(
    verifier: &Verifier<'_>,
    tree: Tree<'_>,
    logs: &Path,
) -> Result<Result<(Sandbox, Option<String>), Exit>> {
    match setup_again::needed(verifier.task, tree.patch)? {
        Some(setup) => {
            let log = logs.join(format!("{}-setup.log", tree.label));
            setup_again::start(verifier, setup, tree.patch, &log).await
        }
        None => Ok(Ok((verifier.workspace.start(tree.patch).await?, None))),
    }
}

async fn run(
    verifier: &Verifier<'_>,
    sandbox: &mut Sandbox,
    check: &Check,
    command: &Command,
    log: &Path,
) -> Result<(CommandRun, String)> {
    // Nothing that ran earlier can have planted a report under a name that did not exist yet.
    let folder = format!("{}/check-{}", paths::RUN, uuid::Uuid::new_v4().simple());
    let junit_path = format!("{folder}.xml");
    let (files, steps) = (TaskFiles::of(verifier), shell::steps(command));
    let (files, launch) = {
        let (command, steps, env) = (command.clone(), steps.clone(), sandbox.env.clone());
        blocking(move || {
            let launch = Launch::new(&command, &Anatomy::of(&files, steps).steps, &env, &folder);
            Ok((files, launch))
        })
        .await?
    };
    let mut exec = Exec::new(launch.command.argv(), check.timeout);
    exec.env.extend(launch.env);
    exec.env.insert("VERIDIFF_JUNIT".into(), junit_path.clone());
    let is_prepared = run_aside(sandbox, &launch.before, &junit_path).await?;
    if is_prepared {
        exec.env.extend(launch.prepared_env);
    }
    let ended = sandbox.run(exec, log).await?;
    if is_prepared && ended.exit.status().is_some() {
        run_aside(sandbox, &launch.after, &junit_path).await?;
    }
    let junit = match sandbox.read(&junit_path, 0).await? {
        Some(file) if file.size > LARGEST_JUNIT => Junit::TooLarge,
        Some(_) => {
            sandbox.read(&junit_path, LARGEST_JUNIT).await?.map_or(Junit::None, |it| Junit::Xml(it.bytes))
        }
        None => Junit::None,
    };
    let command = command.clone();
    blocking(move || Ok(output::read(&files, &command, steps, &ended, junit))).await
}

/// Runs shell text of ours around a check. Returns whether it succeeded.
async fn run_aside(sandbox: &mut Sandbox, script: &str, junit_path: &str) -> Result<bool> {
    if script.is_empty() {
        return Ok(true);
    }
    let mut exec = Exec::new(["/bin/sh", "-ec", script].map(String::from).into(), ASIDE_TIMEOUT);
    exec.env.insert("VERIDIFF_JUNIT".into(), junit_path.into());
    // In the agent's own sandbox, the check may need a service that it left running.
    exec.leave_running = true;
    Ok(sandbox.run(exec, Path::new("/dev/null")).await?.exit.is_success())
}
