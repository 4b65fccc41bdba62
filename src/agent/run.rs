//! `run:` is any command. Its exit status is its report.

use super::report::{Report, one_line};
use crate::error::{Problem, Result};
use crate::facts::Exit;
use crate::manifest::{Agent, Command};

pub fn command(agent: &Agent) -> Result<Vec<String>> {
    let command = agent.command.as_ref().filter(|command| !command.text().trim().is_empty());
    let missing =
        || Problem::new(format!("agent `{}` has no command", agent.name)).help("give it one with `run`");
    Ok(match command.ok_or_else(missing)? {
        Command::Shell(script) if !agent.args.is_empty() => {
            let arguments = shlex::try_join(agent.args.iter().map(String::as_str))?;
            Command::Shell(format!("{} {arguments}", script.trim_end())).argv()
        }
        command => [command.argv(), agent.args.clone()].concat(),
    })
}

/// Only a command whose very first program is missing never started. A script that meets a missing
/// program later has had its chance to work, and is judged.
pub fn read(agent: &Agent, log: &str, exit: &Exit) -> Option<Report> {
    let command = agent.command.as_ref()?.text();
    let program = command.split_whitespace().next()?;
    let names_program = log.split([' ', ':', '`', '\'', '"', '\n']).any(|word| word == program);
    let never_started = exit.could_not_start() && log.trim().lines().count() == 1 && names_program;
    never_started.then(|| {
        let error = Problem::new(format!("agent `{}` could not be started: {}", agent.name, one_line(log)))
            .help("use an image that has the program, or bring it with the agent's `files` or `setup`");
        Report { error: Some(error), ..Report::from_exit(log, exit) }
    })
}
