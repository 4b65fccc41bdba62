//! How to install and start each agent, and how to read what it printed.

mod claude_code;
mod codex;
mod install;
mod npm;
mod openclaw;
mod opencode;
mod predictions;
mod reference;
mod report;
mod role;
mod run;
mod start;

pub use install::{Installed, install, install_for_all};
pub use report::Report;

use crate::error::{Problem, Result};
use crate::facts::Exit;
use crate::gateway::Endpoint;
use crate::guest::agent::Outcome;
use crate::manifest::{Agent, AgentKind, AgentMode, Model, Task};
use crate::sandbox::{Ended, Sandbox, paths};
use crate::workspace::Workspace;
use npm::Package;
use start::{Briefing, Start};

/// One round of an agent's work.
pub struct Turn<'a> {
    pub task: &'a Task,
    pub workspace: &'a Workspace,
    pub model: Option<&'a Model>,
    pub endpoint: Option<&'a Endpoint>,
    pub session: &'a str,
}

/// The program that `use:` installs for this agent.
fn package(agent: &Agent) -> Option<&'static Package> {
    match agent.kind {
        AgentKind::Openclaw => Some(&openclaw::PACKAGE),
        AgentKind::Opencode => Some(&opencode::PACKAGE),
        AgentKind::ClaudeCode => Some(&claude_code::PACKAGE),
        AgentKind::Codex => Some(&codex::PACKAGE),
        _ => None,
    }
}

fn needs_model(agent: &Agent) -> bool {
    agent.kind == AgentKind::Builtin || package(agent).is_some()
}

/// Whether the trial is there to measure a model.
fn has_model(agent: &Agent) -> bool {
    needs_model(agent) || matches!(agent.kind, AgentKind::Run | AgentKind::Acp) && !agent.models.is_empty()
}

/// Refuses an agent that cannot work, before anything starts.
pub fn validate(agent: &Agent) -> Result<()> {
    if needs_model(agent) && agent.models.is_empty() {
        return Err(Problem::new(format!("agent `{}` needs a model, and has none", agent.name))
            .help("add one under `models`, with its `url`"));
    }
    if agent.mode == AgentMode::Serve && agent.kind != AgentKind::Opencode {
        return Err(Problem::new(format!("agent `{}`: only opencode has `mode: serve`", agent.name)));
    }
    if let Some(package) = package(agent) {
        package.version(agent)?;
    }
    match agent.kind {
        AgentKind::Run | AgentKind::Acp => run::command(agent).map(drop),
        AgentKind::Predictions => predictions::read(agent).map(drop),
        _ => Ok(()),
    }
}

/// Writes the agent's configuration into the sandbox, and returns the command that starts it.
pub async fn launch(agent: &Agent, turn: &Turn<'_>, sandbox: &mut Sandbox) -> Result<Vec<String>> {
    let start = match agent.kind {
        AgentKind::Run => Start::new(run::command(agent)?),
        AgentKind::Nop => role::say(Outcome::Finished, "Did nothing."),
        AgentKind::Reference => reference::apply(turn, sandbox).await?,
        AgentKind::Predictions => predictions::apply(agent, turn, sandbox).await?,
        AgentKind::Acp => role::acp(agent, turn)?,
        AgentKind::Builtin => role::builtin(&Briefing::new(agent, turn, sandbox).await?),
        AgentKind::Openclaw => openclaw::start(&Briefing::new(agent, turn, sandbox).await?)?,
        AgentKind::Opencode => opencode::start(&Briefing::new(agent, turn, sandbox).await?),
        AgentKind::ClaudeCode => claude_code::start(&Briefing::new(agent, turn, sandbox).await?),
        AgentKind::Codex => codex::start(&Briefing::new(agent, turn, sandbox).await?)?,
    };
    if package(agent).is_some() {
        npm::put_on_path(&mut sandbox.env);
    }
    start.prepare(sandbox).await
}

/// What the agent said of its own work. `asked_model`: the gateway saw a request of the agent's.
pub fn read_report(agent: &Agent, ended: &Ended, asked_model: bool) -> Report {
    let (log, exit) = (String::from_utf8_lossy(&ended.output), &ended.exit);
    let own = match agent.kind {
        AgentKind::Run => None,
        AgentKind::Openclaw => openclaw::read(&log),
        AgentKind::Opencode if agent.mode == AgentMode::Subprocess => opencode::read(&log),
        AgentKind::ClaudeCode => claude_code::read(&log),
        AgentKind::Codex => codex::read(&log),
        _ => role::read(&log),
    };
    let mut report = own.unwrap_or_else(|| Report::from_exit(&log, exit));
    if asked_model || *exit == Exit::Stopped {
        // Whatever is in the log by now may be the model's doing, so it cannot excuse the trial.
        report.error = None;
    } else if let Some(obstacle) = ended.unstarted.as_ref().filter(|_| agent.kind == AgentKind::Run) {
        report.error = Some(run::could_not_start(agent, obstacle));
    } else if exit.cut_off().is_some() {
        report.error = has_model(agent).then(|| {
            never_started(agent, &exit.to_string(), "", exit)
                .help("give the task more `timeout` or `limits`, or run fewer --jobs")
        });
    } else if let Some(failure) = report.failure.as_ref().filter(|_| has_model(agent)) {
        report.error.get_or_insert_with(|| never_started(agent, &failure.to_string(), &report.message, exit));
    }
    report
}

fn never_started(agent: &Agent, failure: &str, last_words: &str, exit: &Exit) -> Problem {
    let mut message = format!("agent `{}` {failure}, before it asked the model anything", agent.name);
    if !last_words.is_empty() && !failure.contains(last_words) {
        message = format!("{message}: {}", report::one_line(last_words));
    }
    Problem::new(message).help(if !needs_model(agent) {
        "see the trial's agent.log; if the agent uses no model, give it `models: []`"
    } else if exit.could_not_start() {
        "it needs an image with /bin/sh, glibc and libstdc++, such as Debian or Ubuntu, not Alpine"
    } else {
        "see the trial's agent.log, and check the agent's `version` and `args`"
    })
}

/// Whether the agent's program, and not its work, made this path outside the clone.
pub fn is_own_state(agent: &Agent, path: &str) -> bool {
    let Some(package) = package(agent) else { return false };
    let hidden_in = |folder: &str| path.strip_prefix(folder).is_some_and(|rest| rest.starts_with("/."));
    let own_temporary = path.strip_prefix("/tmp/").is_some_and(|name| {
        name.starts_with(package.program)
            || name.starts_with("jiti/")
            || name.starts_with("node-compile-cache/")
    });
    hidden_in(paths::HOME) || hidden_in("/tmp") || own_temporary
}
