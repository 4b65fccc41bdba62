//! Reading run folders. `tests/runs/format-1` was written once, and must stay readable.

use std::fs;
use std::process::Command;

use crate::common::Project;
use crate::{assert_exit, assert_says, project, veridiff};

const FORMAT_1: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/runs/format-1");

fn with_old_run() -> Project {
    let project = Project::new("embedded");
    assert!(Command::new("cp").args(["-R", FORMAT_1]).arg(project.path("old")).status().unwrap().success());
    project
}

#[test]
fn a_format_1_run_is_shown() {
    let project = with_old_run();
    let table = veridiff(&project, &["show", "old"], "old");
    assert_exit(&table, 0);
    assert_says(&table.stdout, &["✅ complete  prices--honest", "5 trials: 1 complete, 1 partial, 3 failed"]);

    let detail = veridiff(&project, &["show", "old", "half"], "old").stdout;
    let evidence =
        ["1 of 2 goals met", "fake completion", "│ Fixed the", "fail    fail    goal     rounding"];
    assert_says(&detail, &evidence);
    let coloured =
        project.veridiff().args(["show", "old", "honest"]).env("CLICOLOR_FORCE", "1").output().unwrap();
    assert_says(&String::from_utf8_lossy(&coloured.stdout), &["\x1b[32m+    printf '%d.%02d"]);
    for (name, words) in [("prices", "fits 5 trials"), ("prices--honset", "did you mean `prices--honest`?")] {
        let refused = veridiff(&project, &["show", "old", name], "old");
        assert_exit(&refused, 2);
        assert_says(&refused.stderr, &[words]);
    }
}

/// Its patches were made on `manifests/demo/shop`, so this holds only while that folder is unchanged.
#[test]
fn a_format_1_run_is_regraded() {
    let project = with_old_run();
    let arguments = ["regrade", "old", "--manifest", crate::running::DEMO, "--out", "new"];
    let regraded = veridiff(&project, &arguments, "new");
    assert_exit(&regraded, 0);
    assert_says(&regraded.stdout, &["No verdict changed"]);
}

#[test]
fn a_newer_format_is_refused_by_name() {
    let project = with_old_run();
    project.write("old/run.json", r#"{"format": 7, "plan": "of another shape"}"#);
    for command in ["show", "resume", "regrade"] {
        let refused = veridiff(&project, &[command, "old"], "old");
        assert_exit(&refused, 2);
        assert_says(&refused.stderr, &["format 7", "upgrade"]);
    }
}

#[test]
fn a_torn_last_line_is_skipped_and_a_damaged_one_is_named() {
    let project = with_old_run();
    let lines = fs::read_to_string(project.path("old/results.jsonl")).unwrap();
    let show = |lines: &str| {
        project.write("old/results.jsonl", lines);
        veridiff(&project, &["show", "old"], "")
    };
    assert_says(&show(&lines[..lines.len() - 30]).stdout, &["1 not run"]);
    assert_says(&show(&format!("{lines}oops\n")).stderr, &["results.jsonl:6 is damaged"]);
}

#[test]
fn an_agents_text_never_drives_the_terminal() {
    let project = project("embedded");
    let run = project.run(
        r#"
agents:
  loud: printf '\033]0;title\007' | tee "$(printf 'a\033[2Jb')"
tasks: [{ id: t, repo: repo, prompt: Write. }]
"#,
    );
    let shown = veridiff(&project, &["show", "run-0", "t"], "run-0").stdout;
    assert_says(&shown, &["]0;title", "[2Jb"]);
    assert!(![run.stdout, run.stderr, shown].concat().contains(['\x1b', '\x07']));
}
