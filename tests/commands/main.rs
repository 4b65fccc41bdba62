//! The command line, and what a run survives.

#[macro_use]
#[path = "../common/mod.rs"]
mod common;
#[path = "../common/model_server.rs"]
mod model_server;

mod daemon;
mod faults;
mod gate;
mod mending;
mod old_run;
mod reading;
mod running;
mod secrets;
mod seeing;
mod shell;
mod stored_work;
mod task_files;

use std::process::Command;

use common::{Project, Run};

/// Runs a command that is not `run`. Its results are those of the run in `folder`.
fn veridiff(project: &Project, arguments: &[&str], folder: &str) -> Run {
    finish(project.veridiff().args(arguments), project, folder)
}

fn finish(command: &mut Command, project: &Project, folder: &str) -> Run {
    Run::new(command.output().unwrap(), project.path(folder))
}

#[track_caller]
fn assert_exit(run: &Run, code: i32) {
    assert_eq!(run.code, Some(code), "{}\n{}", run.stdout, run.stderr);
}

#[track_caller]
fn assert_says(text: &str, phrases: &[&str]) {
    for phrase in phrases {
        assert!(text.contains(phrase), "no `{phrase}` in:\n{text}");
    }
}

fn count(run: &Run, verdict: &str) -> usize {
    run.results.iter().filter(|result| result["verdict"] == verdict).count()
}

/// A project with a repository called `repo`.
fn project(engine: &str) -> Project {
    let project = Project::new(engine);
    project.commit("repo", &[("README", "A repository.\n")]);
    project
}
