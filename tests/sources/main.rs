//! What a trial starts from: Git LFS files, what agents must not see, and what a run is pinned to.

#[macro_use]
#[path = "../common/mod.rs"]
mod common;

mod lfs;
mod patches;
mod pins;
mod private;
mod sharing;

use common::{Project, Run};
use serde_json::{Value, json};

/// One agent, `a`, and one task, `t`, on `repo`, unless `task` says otherwise.
fn manifest(script: &str, task: Value) -> Value {
    json!({ "agents": { "a": { "run": script } }, "defaults": { "repo": "repo", "prompt": "Work." },
        "tasks": [merged(json!({ "id": "t" }), task)] })
}

fn merged(mut base: Value, more: Value) -> Value {
    base.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    base
}

/// A command whose results are in `folder`.
fn veridiff(project: &Project, arguments: &[&str], folder: &str) -> Run {
    Run::new(project.veridiff().args(arguments).output().unwrap(), project.path(folder))
}

fn regrade(project: &Project, out: &str, more: &[&str]) -> Run {
    veridiff(project, &[&["regrade", "run-0", "--out", out], more].concat(), out)
}

fn changed(run: &Run, name: &str) -> Vec<String> {
    let changes = run.result(name)["changes"].as_array().unwrap();
    changes.iter().map(|change| change["path"].as_str().unwrap().into()).collect()
}

#[track_caller]
fn assert_error(run: &Run, words: &[&str]) {
    run.assert_verdict("t", "error");
    let reason = run.result("t")["reason"].as_str().unwrap();
    assert!(words.iter().all(|word| reason.contains(word)), "{reason}");
}
