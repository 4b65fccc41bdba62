//! Starts the guest as an agent, or as the driver of one, and reads how that went.

use serde::Deserialize;

use super::report::{Report, events_backwards, one_line};
use super::start::{Briefing, Start};
use super::{Turn, run};
use crate::error::{Problem, Result};
use crate::guest::agent::{Ending, Outcome, Part, ROLE};
use crate::manifest::Agent;
use crate::sandbox::guest_argv;

pub fn start(part: &Part) -> Start {
    Start::new(guest_argv()).args([ROLE.into(), serde_json::json!(part).to_string()])
}

/// An agent whose work, if any, is already done.
pub fn say(outcome: Outcome, message: &str) -> Start {
    start(&Part::Say(Ending { outcome, message: one_line(message).replace('\0', "") }))
}

pub fn builtin(briefing: &Briefing) -> Start {
    let instructions = briefing.instructions.as_ref().map(|file| file.path.clone());
    start(&Part::Builtin { tools: briefing.model.tools, instructions })
}

pub fn acp(agent: &Agent, turn: &Turn) -> Result<Start> {
    Ok(start(&Part::Acp { workspace: turn.task.start_folder() }).args(run::command(agent)?))
}

pub fn read(log: &str) -> Option<Report> {
    let Ending { outcome, message } =
        events_backwards(log).find_map(|event| Ending::deserialize(event).ok())?;
    let report = Report::new(&message, (outcome != Outcome::Finished).then_some(&message));
    let error = (outcome == Outcome::NeverStarted)
        .then(|| Problem::new(format!("the agent could not be started: {}", one_line(&message))));
    Some(Report { error, ..report })
}
