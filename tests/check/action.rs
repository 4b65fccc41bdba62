//! The script of the GitHub Action, given the variables that a runner would give it.

use std::fs;
use std::process::Command;

use crate::common::{EXE, Project};

#[test]
fn the_action_gives_the_verdict_as_its_status_its_output_and_the_jobs_summary() {
    let project = Project::new("embedded");
    let base = project.commit("my repo", &[("answer", "42\n"), ("note", "one\n")]);
    for (file, status, verdict) in [("note", 0, "complete"), ("answer", 1, "failed")] {
        project.commit("my repo", &[(file, "two\n")]);
        let (outputs, summary) = (project.write("outputs", ""), project.write("summary", ""));
        let mut action = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/packaging/action"));
        action.envs([("PROGRAM", EXE), ("BASE", &base), ("SETUP", ""), ("ENGINE", "embedded")]);
        action.env("RUN", "test -s note\n\ngrep -x 42 answer\n").env("FOLDER", project.path("my repo"));
        action.envs([("RUNNER_TEMP", project.path("")), ("VERIDIFF_CACHE", project.path("cache"))]);
        let ended =
            action.envs([("GITHUB_OUTPUT", &outputs), ("GITHUB_STEP_SUMMARY", &summary)]).output().unwrap();

        assert_eq!(ended.status.code(), Some(status), "{ended:?}");
        assert!(fs::read_to_string(outputs).unwrap().starts_with(&format!("verdict={verdict}\nevidence=/")));
        assert!(fs::read_to_string(summary).unwrap().contains(verdict));
    }
}
