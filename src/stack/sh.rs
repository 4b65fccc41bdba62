//! Shell scripts, and what the shell and the system say in any stack.

use super::recipe::{Folder, Recipe};
use super::symptoms::between;
use super::{Claim, Place, Project, Stack, Symptom, among, is_tool};
use crate::facts::{Limit, Obstacle};

const REFUSED: &[&str] = &[
    "Connection refused",
    "connection refused",
    "ECONNREFUSED",
    "connect ENOENT",
    "connect: no such file",
    "ConnectionRefused",
    "Connect call failed",
    "Is the server running",
    "Couldn't connect to server",
];
const NO_NETWORK: &[&str] = &[
    "Temporary failure in name resolution",
    "Temporary failure resolving",
    "Name or service not known",
    "Could not resolve host",
    "Couldn't resolve host",
    "failed to lookup address",
    "etwork is unreachable",
    "No route to host",
    "no such host",
    "EAI_AGAIN",
    "ENOTFOUND",
    "ENETUNREACH",
    "UnknownHostException",
    "dial udp",
];

pub struct Sh;

impl Stack for Sh {
    fn tools(&self) -> &'static str {
        "sh bash bats"
    }

    fn recipe(&self, folder: Folder) -> Option<Recipe> {
        let names = "test.sh tests.sh run_tests.sh run-tests.sh runtests.sh scripts/test.sh tests/run.sh";
        let script = names.split(' ').find(|name| folder.has(name))?;
        let shell = if folder.text(script).starts_with("#!/bin/sh") { "sh" } else { "bash" };
        let checks = vec![format!("{shell} {script}")];
        Some(Recipe { name: "a test script".into(), checks, is_fallback: true, ..Recipe::default() })
    }

    fn claim(&self, place: &Place) -> Option<Claim> {
        let is_test = place.has_test_affix() || among("test tests", place.stem);
        place.code("sh bash", is_test).or(place.code("bats", true))
    }

    fn symptom(&self, line: &str, project: &dyn Project) -> Option<Symptom> {
        let says = |messages: &[&str]| messages.iter().any(|message| line.contains(message));
        let library = between(line, "error while loading shared libraries: ", ":").or_else(|| {
            line.split(": cannot open shared object file").next().filter(|it| *it != line)?.rsplit(' ').next()
        });
        if let Some(header) =
            between(line, "fatal error: ", ":").filter(|_| line.ends_with("No such file or directory"))
        {
            let is_ours = project.asks_for(header) || project.has(header);
            return Some(if is_ours {
                Symptom::Inside
            } else {
                Symptom::Outside(Obstacle::MissingLibrary(header.into()))
            });
        }
        let spawned = between(line, "Cannot run program \"", "\"")
            .or(between(line, "exec: \"", "\"").filter(|_| line.contains("executable file not found")))
            .or(between(line, "Error: spawn", ":")
                .and_then(|rest| rest.strip_suffix(" ENOENT")?.rsplit(' ').next()));
        if let Some(program) = spawned.filter(|program| !is_to_be_written(program, false, project)) {
            return Some(Symptom::Outside(Obstacle::MissingProgram(program.into())));
        }
        Some(Symptom::Outside(match library {
            Some(name) => Obstacle::MissingLibrary(name.into()),
            None if says(&["File size limit exceeded"]) => Obstacle::Limit(Limit::Disk),
            None if says(REFUSED) => Obstacle::RefusedConnection,
            None if says(NO_NETWORK) => Obstacle::NoNetwork,
            None => return unstarted(line, project),
        }))
    }
}

/// "sh: 1: pytest: not found", "bash: line 1: ./a.sh: Permission denied", "env: 'node': No such file or directory"
fn unstarted(line: &str, project: &dyn Project) -> Option<Symptom> {
    let (speaker, rest) = line.split_once(": ")?;
    let after_number =
        rest.split_once(": ").filter(|(at, _)| at.trim_start_matches("line ").parse::<u32>().is_ok());
    let is_starter = speaker.ends_with("sh") || speaker.ends_with("env") || speaker.starts_with("make");
    let rest = after_number.map(|(_, rest)| rest).or(is_starter.then_some(rest))?;
    let (program, why) = rest.trim_start_matches("exec: ").split_once(": ")?;
    let program = program.trim_matches(['\'', '‘', '’']).to_string();

    // With a line number, these words are about a redirection as often as about a program.
    let is_absent = why == "No such file or directory" && (after_number.is_none() || program.contains('/'));
    Some(Symptom::Outside(
        if why.contains("Exec format error") || why.contains("cannot execute binary file") {
            Obstacle::WrongCpu(program)
        } else if why.starts_with("Permission denied") && !program.contains(' ') {
            Obstacle::NotExecutable(program)
        } else if why.contains("bad interpreter") || why.contains("required file not found") {
            Obstacle::NoInterpreter(program)
        } else if !(why == "not found" || why == "command not found" || is_absent) {
            return None;
        } else if program.contains('/') && project.has(&program) {
            Obstacle::NoInterpreter(program)
        } else if is_to_be_written(&program, is_absent && speaker.ends_with("sh"), project) {
            return Some(Symptom::Inside);
        } else {
            Obstacle::MissingProgram(program)
        },
    ))
}

/// A script or a shell function that the task has yet to write is missing in the same words as a tool.
fn is_to_be_written(program: &str, is_file: bool, project: &dyn Project) -> bool {
    let is_installed = is_tool(program) || program.contains("node_modules/") || program.contains("venv/");
    let is_in_clone = (is_file || program.contains('/')) && project.could_hold(program);
    !is_installed && (is_in_clone || project.asks_for(program))
}
