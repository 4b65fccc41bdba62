//! `run:` is any command. Its exit status is its report.

use super::report::one_line;
use crate::error::{Problem, Result};
use crate::guest::protocol::{Flaw, Obstacle};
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

pub fn could_not_start(agent: &Agent, obstacle: &Obstacle) -> Problem {
    let name = one_line(&obstacle.need.name);
    let is_shell = name == "/bin/sh";
    let (cause, help) = match &obstacle.flaw {
        Flaw::Missing if is_shell => (
            "the image has no shell, /bin/sh".into(),
            "use an image that has one, or write `run` as a list of arguments",
        ),
        Flaw::Missing => (
            format!("`{name}` was not found"),
            "use an image that has it, or bring it with the agent's `files` or `setup`",
        ),
        Flaw::NotExecutable => (format!("`{name}` is not executable"), "give it the right with `chmod +x`"),
        Flaw::OtherCpu => {
            (format!("`{name}` is built for another CPU"), "use an image and programs for this machine's CPU")
        }
        Flaw::UnknownFormat => {
            (format!("`{name}` is no program that this machine can run"), "check the image")
        }
        Flaw::CrlfLineEnds => (format!("`{name}` has CRLF line ends"), "save it with LF line ends"),
        Flaw::MissingInterpreter(interpreter) => (
            format!("`{name}` needs `{}`, which was not found", one_line(interpreter)),
            "use an image that has it",
        ),
    };
    let tool = (obstacle.flaw == Flaw::Missing).then(|| crate::sandbox::suggest_tool(&name)).flatten();
    let help = tool.map_or(help.into(), |tool| format!("{tool} to a task on `image: host`; or {help}"));
    Problem::new(format!("agent `{}` could not be started: {cause}", agent.name)).help(help)
}
