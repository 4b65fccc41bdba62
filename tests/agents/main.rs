//! The adapters, against a scripted model.

#[macro_use]
#[path = "../common/mod.rs"]
mod common;
#[path = "../common/model_server.rs"]
mod model_server;
#[path = "../common/strict_server.rs"]
mod strict_server;

mod builtin;
mod examples;
mod hook;
mod install;
mod patches;
mod protocols;
mod real;
mod url_keys;

use serde_json::{Value, json};

use common::Project;

const PROMPT: &str = "Correct the \"greeting\" in hello.txt.\n\nIt's spelt wrong: $HOME `id`";
const SOLVE: &str = "echo hello > hello.txt";

fn project(engine: &str) -> Project {
    let project = Project::new(engine);
    project.commit("repo", &[("hello.txt", "helo\n"), ("AGENTS.md", "Keep every greeting in lower case.\n")]);
    project
}

fn manifest(agents: Value) -> Value {
    let checks = json!([{"run": "grep -qx hello hello.txt"}]);
    json!({"agents": agents, "tasks": [{"id": "greet", "repo": "repo", "prompt": PROMPT, "checks": checks}]})
}

fn with_model(agents: Value, model: Value) -> Value {
    let mut manifest = manifest(agents);
    manifest["models"] = json!({"scripted": model});
    manifest
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}
