//! Small Python agents, in sandboxes with no network, talk to scripted providers through the gateway.

#[macro_use]
#[path = "../common/mod.rs"]
mod common;
#[path = "../common/model_server.rs"]
mod model_server;
#[path = "../common/strict_server.rs"]
mod strict_server;

mod bill;
mod blame;
mod dialects;
mod faults;
mod hosts;
mod outages;
mod recipes;
mod replay;
mod traffic;

use std::path::Path;

use common::{Project, Run};
use model_server::ModelServer;
use serde_json::{Value, json};

const PROMPT: &str = "Write the answer to the riddle into out.txt.";
const KEY: &str = "sk-real/0123456789abcdef";

fn project(engine: &str) -> Project {
    let project = Project::new(engine);
    project.commit("repo", &[("riddle.txt", "What has keys?\n"), ("AGENTS.md", "Use tabs.\n")]);
    project
}

/// One task, met by `solve()`, for each of the agents: a name and a script that uses `client.py`.
fn manifest(model: Value, agents: &[(&str, &str)]) -> Value {
    let files = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/gateway/agent");
    let agents = agents.iter().map(|(name, script)| {
        let script =
            format!("import sys; sys.path.append('/veridiff/agent')\nfrom client import *\n{script}");
        (name.to_string(), json!({"run": ["python3", "-c", script], "files": files}))
    });
    json!({
        "models": {"m": model},
        "agents": agents.collect::<serde_json::Map<_, _>>(),
        "tasks": [{"id": "riddle", "repo": "repo", "prompt": PROMPT, "timeout": "3m", "checks": [{"file": "out.txt"}]}],
    })
}

fn run(manifest: &Value) -> (Project, Run) {
    let project = project("embedded");
    let run = project.run_with(manifest, |command| {
        command.env("TEST_KEY", KEY);
    });
    (project, run)
}

fn run_with_flags(manifest: &Value, flags: &[&str]) -> (Project, Run) {
    let project = project("embedded");
    let run = project.run_with(manifest, |command| _ = command.args(flags));
    (project, run)
}

/// Gives the manifest a copy of its task for each id.
fn repeat_task(manifest: &mut Value, ids: impl IntoIterator<Item = impl ToString>) {
    let mut task = manifest["tasks"][0].clone();
    let copies = ids.into_iter().map(|id| {
        task["id"] = id.to_string().into();
        task.clone()
    });
    manifest["tasks"] = copies.collect();
}

fn with_key(server: &ModelServer) -> Value {
    let mut model = server.model();
    model["key_env"] = "TEST_KEY".into();
    model
}

#[track_caller]
fn assert_reason(run: &Run, name: &str, verdict: &str, words: &str) {
    run.assert_verdict(name, verdict);
    let result = run.result(name);
    assert!(format!("{} {}", result["reason"], result["findings"]).contains(words), "{name}: {result:#}");
}

fn assert_nowhere(run: &Run, secret: &str) {
    assert!(!run.stdout.contains(secret) && !run.stderr.contains(secret));
    for file in
        walkdir::WalkDir::new(&run.folder).into_iter().flatten().filter(|entry| entry.file_type().is_file())
    {
        let text = String::from_utf8_lossy(&std::fs::read(file.path()).unwrap()).into_owned();
        assert!(!text.contains(secret), "{}", file.path().display());
    }
}
