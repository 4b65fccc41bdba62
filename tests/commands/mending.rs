//! After an error: the logs that say why, and the advice that mends it.

use std::fs::{self, File};
use std::process::Stdio;

use serde_json::{Value, json};

use crate::common::{Project, Run};
use crate::{assert_exit, assert_says, count, finish, project, veridiff};

fn manifest() -> Value {
    json!({
        "agents": {"a": {"run": "echo $VERIDIFF_SESSION > answer"}},
        "defaults": {"repo": "repo", "prompt": "Answer.", "checks": [{"file": "answer"}]},
        "tasks": [{"id": "sound"}, {"id": "broken"}],
    })
}

/// Mends the manifest, and types the command that `run` ended with.
fn follow_advice(project: &Project, run: &Run, mended: &Value) -> Run {
    project.write("veridiff.yaml", mended.to_string());
    let advice = run.stderr.lines().find_map(|line| line.strip_prefix("To go on: veridiff ")).unwrap();
    veridiff(project, &advice.split(' ').collect::<Vec<_>>(), "run-0")
}

#[test]
fn the_advice_after_a_failed_setup_works() {
    let (project, mut broken) = (project("embedded"), manifest());
    broken["tasks"][1]["setup"] = "echo the real cause; seq 100; false".into();
    let run = project.run(&broken);
    assert_says(run.result("broken")["reason"].as_str().unwrap(), &["run-0/baselines/broken/setup.log"]);
    assert_says(
        &fs::read_to_string(project.path("run-0/baselines/broken/setup.log")).unwrap(),
        &["real cause"],
    );

    let mut mended = manifest();
    mended["defaults"]["setup"] = "true".into();
    mended["thresholds"] = json!({"thin_output": 7});
    let resumed = follow_advice(&project, &run, &mended);
    assert_exit(&resumed, 0);
    let facts = fs::read(project.path("run-0/trials/broken--a/facts.json")).unwrap();
    assert_eq!(serde_json::from_slice::<Value>(&facts).unwrap()["thresholds"]["thin_output"], 7);
    assert_eq!(resumed.result("sound"), run.result("sound"));
    assert_says(&resumed.stderr, &["task `sound` has changed, but all its trials are judged"]);
    // The run keeps the mended task.
    assert_exit(&veridiff(&project, &["regrade", "run-0", "--out", "new"], "new"), 0);
}

#[test]
fn a_wrong_rev_and_an_agents_setup_can_be_mended() {
    let (project, mut broken) = (project("embedded"), manifest());
    broken["tasks"][1]["rev"] = "no-such-branch".into();
    broken["agents"]["a"]["setup"] = "echo the real cause; seq 100; false".into();
    let run = project.run(&broken);
    assert_eq!(count(&run, "error"), 2);
    assert_says(run.result("sound")["reason"].as_str().unwrap(), &["run-0/agents/a/setup.log"]);
    assert_says(&fs::read_to_string(project.path("run-0/agents/a/setup.log")).unwrap(), &["real cause"]);
    assert_eq!(count(&follow_advice(&project, &run, &manifest()), "complete"), 2);
}

#[test]
fn two_versions_of_a_task_are_never_mixed_in_silence() {
    let (project, mut mended) = (project("embedded"), manifest());
    mended["agents"]["b"] = mended["agents"]["a"].clone();
    let mut broken = mended.clone();
    broken["agents"]["b"]["setup"] = "false".into();
    let run = project.run(&broken);
    let record = fs::read(project.path("run-0/run.json")).unwrap();

    let mut reworded = mended.clone();
    reworded["tasks"][0]["prompt"] = "Answer at length.".into();
    let refused = follow_advice(&project, &run, &reworded);
    assert_exit(&refused, 2);
    assert_says(&refused.stderr, &["task `sound` has another `prompt`"]);
    assert_eq!((fs::read(project.path("run-0/run.json")).unwrap(), &refused.results), (record, &run.results));

    mended["tasks"][0]["timeout"] = "7m".into();
    let resumed = follow_advice(&project, &run, &mended);
    assert_eq!(count(&resumed, "complete"), 4);
    assert_says(&resumed.stderr, &["mixes two versions of task `sound`", "regrade"]);
}

#[test]
fn the_debug_log_tells_of_each_step_and_verbose_shows_it() {
    let (project, mut broken) = (project("embedded"), manifest());
    broken["tasks"][1]["setup"] = r"printf 'a\033[2Jb'; false".into();
    let run = project.run(&broken);
    let read = || fs::read_to_string(project.path("run-0/debug.log")).unwrap();
    let first = read();
    assert_says(
        &first,
        &["task{id=sound}:trial{id=sound--a}: started step=Verify", "verdict=error", "took="],
    );
    assert!(!first.contains('\x1b') && !run.stderr.contains("step="));

    let resumed = veridiff(&project, &["resume", "run-0", "--verbose"], "run-0");
    let added = read().strip_prefix(&first).unwrap().to_string();
    assert_says(&added, &["task{id=broken}: started step=Baseline"]);
    assert_says(&resumed.stderr, &added.lines().collect::<Vec<_>>());
}

#[test]
fn a_full_stdout_is_an_error_but_a_closed_pipe_is_not() {
    let project = project("embedded");
    let full = || File::options().write(true).open("/dev/full").unwrap();
    let run = project.run_with(manifest(), |command| _ = command.arg("--json").stdout(full()));
    assert_exit(&run, 3);
    assert_eq!(count(&run, "complete"), 2);
    for command in [
        "show run-0",
        "show run-0 sound --json",
        "compare run-0",
        "report run-0 --format csv",
        "export swebench run-0",
        "run veridiff.yaml --dry-run",
        "schema",
        "completions bash",
        "--help",
        "--version",
    ] {
        let with =
            |stdout: Stdio| finish(project.veridiff().args(command.split(' ')).stdout(stdout), &project, "");
        let failed = with(full().into());
        assert_exit(&failed, 2);
        assert_says(&failed.stderr, &["No space left"]);
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let quiet = with(writer.into());
        assert_exit(&quiet, 0);
        assert!(!quiet.stderr.contains("error"), "{command}: {}", quiet.stderr);
    }
}

#[test]
fn a_patch_that_the_environment_blocked_is_only_verified_again() {
    let (project, mut manifest) = (project("embedded"), manifest());
    project.write("library/needed.py", "");
    let check = "python3 -c 'import needed' && test -e answer";
    manifest["tasks"] = json!([{"id": "t", "checks": [{"run": check}], "env": {"PYTHONPATH": "/library"}}]);
    let run = project.run(&manifest);
    run.assert_verdict("t", "error");
    let patch = fs::read(run.trial_file("t", "patch.diff")).unwrap();

    manifest["tasks"][0]["mounts"] = json!(["library:/library"]);
    let resumed = follow_advice(&project, &run, &manifest);
    resumed.assert_verdict("t", "complete");
    assert_eq!(fs::read(resumed.trial_file("t", "patch.diff")).unwrap(), patch, "it holds the session's id");
}

#[test]
fn many_tasks_without_a_goal_do_not_flood_the_terminal() {
    let (project, mut manifest) = (project("embedded"), manifest());
    manifest["defaults"]["checks"] = json!([{"file": "README"}]);
    manifest["tasks"] = (0..7).map(|number| json!({"id": format!("t{number}")})).collect();
    let run = project.run(&manifest);
    assert_eq!(run.stderr.matches("it has no goal").count(), 5);
    assert_says(&run.stderr, &["the baselines of 7 tasks gave warnings"]);
    let log = fs::read_to_string(project.path("run-0/debug.log")).unwrap();
    assert_eq!(log.matches("it has no goal").count(), 7);
}
