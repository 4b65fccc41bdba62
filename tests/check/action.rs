//! The script of the GitHub Action, given the variables that a runner would give it.

use std::fs;
use std::process::Command;

use crate::common::{EXE, Project, git};

#[test]
fn the_action_gives_the_verdict_as_its_status_its_output_and_the_jobs_summary() {
    let project = Project::new("embedded");
    let base = project.commit("my repo", &[("app/answer", "42\n"), ("note", "one\n")]);
    git(&project.path("my repo"), &["checkout", "-qb", "work"]);
    let dropped = "1".repeat(40);
    for (file, base, status, verdict) in
        [("note", &base, 0, "complete"), ("app/answer", &dropped, 1, "failed")]
    {
        project.commit("my repo", &[(file, "two\n")]);
        let (outputs, summary) = (project.write("outputs", ""), project.write("summary", ""));
        let mut action = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/packaging/action"));
        action.envs([
            ("PROGRAM", EXE),
            ("BASE", base),
            ("BEFORE", base),
            ("SETUP", ""),
            ("ENGINE", "embedded"),
        ]);
        action
            .env("RUN", "cd app\r\n\ngrep -x 42 answer\r\ntest -s ../note\n")
            .env("FOLDER", project.path("my repo"));
        action.envs([("RUNNER_TEMP", project.path("")), ("VERIDIFF_CACHE", project.path("cache"))]);
        let ended =
            action.envs([("GITHUB_OUTPUT", &outputs), ("GITHUB_STEP_SUMMARY", &summary)]).output().unwrap();

        assert_eq!(ended.status.code(), Some(status), "{ended:?}");
        assert!(fs::read_to_string(outputs).unwrap().starts_with(&format!("verdict={verdict}\nevidence=/")));
        assert!(fs::read_to_string(summary).unwrap().contains(verdict));
    }
}
