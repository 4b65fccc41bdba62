//! Tells a check that cannot run here from one that fails until the agent has done its work.

use crate::facts::CommandRun;
use crate::manifest::{Command, EnvValue, State, Task};
use crate::patch::conventions::among;

const TOOLS: &str = "python python3 pytest py.test tox nox node npm npx yarn pnpm jest vitest mocha cargo go \
    java mvn gradle make bash";

/// The program that the baseline's run of `command` could not find on `PATH`.
pub fn missing_program(
    task: &Task,
    command: &Command,
    run: &CommandRun,
    code: Option<i32>,
    output: &str,
) -> Option<String> {
    // In a shared container, installing the program may be the task.
    if task.state == State::Container {
        return None;
    }
    let text = command.text();
    let unstarted = match command {
        // From a shell, 127 speaks of some other program.
        Command::Arguments(arguments) if code == Some(127) => arguments
            .first()
            .map(String::as_str)
            .filter(|program| !program.ends_with("sh") && !among("env make npm", program)),
        _ => None,
    };
    // The agent can supply a program through `setup`, or through a part of the clone that is on PATH.
    let path_in_clone =
        matches!(task.env.get("PATH"), Some(EnvValue::Value(path)) if path.contains(&task.workdir));
    let agent_may_supply = !task.setup_again.is_empty() || text.contains("PATH=") || path_in_clone;
    let is_named = |program: &str| {
        text.split(|c: char| c.is_whitespace() || ";&|()`\"'".contains(c)).any(|word| word == program)
    };
    let is_ours = |program: &&str| {
        let is_tool = among(TOOLS, program.rsplit('/').next().unwrap_or_default());
        let is_in_clone =
            program.contains('/') && (!program.starts_with('/') || program.starts_with(&task.workdir));
        // A pipe or a `!` can turn the failure into a success; after `||` there is another way.
        let is_reached = run.failure.is_some() || (!text.contains("||") && run.report.is_none());
        !is_in_clone
            && is_reached
            && ((is_tool && run.report.is_none()) || (is_named(program) && !agent_may_supply))
    };
    output.lines().filter_map(not_found).chain(unstarted).find(is_ours).map(String::from)
}

/// "sh: 1: pytest: not found", "bash: line 1: go: command not found", "python3: No module named pytest"
fn not_found(line: &str) -> Option<&str> {
    let (speaker, _) = line.split_once(": ")?;
    if let Some((_, module)) = line.split_once(": No module named ") {
        return among("pytest tox nox", module).then_some(module).filter(|_| speaker.contains("python"));
    }
    let endings = [": not found", ": command not found"];
    let by_make =
        line.strip_suffix(": No such file or directory").filter(|_| among("make env /usr/bin/env", speaker));
    let start = endings.iter().find_map(|ending| line.strip_suffix(ending)).filter(|start| {
        speaker.ends_with("sh")
            || start
                .split(": ")
                .nth(1)
                .is_some_and(|at| at.trim_start_matches("line ").parse::<u32>().is_ok())
    });
    Some(start.or(by_make)?.rsplit_once(": ")?.1.trim_matches(['\'', '‘', '’']))
}
