//! `--deliver`, `--notify` and `apply`, against real repositories and a web server on loopback.

#[macro_use]
#[path = "../common/mod.rs"]
mod common;

mod apply;
mod notify;
mod pages;
mod push;
mod server;
mod then;

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use common::{Project, Run, git};
use serde_json::{Value, json};

/// A repository `site`, and its bare `origin`, `remote.git`.
fn site(engine: &str, files: &[(&str, &str)]) -> Project {
    let project = Project::new(engine);
    project.commit("site", &[&[("index.md", "one\ntwo\nthree\nfour\nfive\n")], files].concat());
    git(&project.path(""), &["clone", "-q", "--bare", "site", "remote.git"]);
    git(&project.path("site"), &["remote", "add", "origin", "../remote.git"]);
    project
}

/// A task whose agent runs `script`, and is complete if that changes anything.
fn task(id: &str, script: &str, deliver: Value) -> Value {
    json!({
        "id": id,
        "repo": "site",
        "image": "$IMAGE",
        "prompt": "Write the post.",
        "env": { "SCRIPT": script },
        "checks": [{ "changed": "**" }],
        "deliver": deliver,
    })
}

fn manifest(tasks: &[Value]) -> Value {
    json!({ "name": "blog", "agents": { "writer": { "run": "sh -ec \"$SCRIPT\"" } }, "tasks": tasks })
}

/// The user's git configuration is the project's `home/.gitconfig`, and names nobody unless a test does.
fn at_home<'a>(project: &Project, command: &'a mut Command) -> &'a mut Command {
    command.env_remove("GIT_AUTHOR_NAME").env_remove("GIT_ASKPASS");
    command.env("HOME", project.path("home")).env_remove("XDG_CONFIG_HOME").env_remove("GIT_CONFIG_GLOBAL")
}

fn deliver(project: &Project, tasks: &[Value]) -> Run {
    project.run_with(manifest(tasks), |command| {
        at_home(project, command).arg("--deliver");
    })
}

fn remote(project: &Project, arguments: &[&str]) -> String {
    git(&project.path("remote.git"), arguments)
}

fn script(project: &Project, path: &str, body: &str) {
    let path = project.write(path, format!("#!/bin/sh\n{body}\n"));
    fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
}

#[track_caller]
fn assert_undelivered(run: &Run, name: &str, evidence: &str) {
    run.assert_verdict(name, "partial");
    let result = run.result(name);
    let found = result["findings"].as_array().unwrap().iter().find(|found| found["code"] == "not-delivered");
    assert!(found.is_some_and(|found| found["detail"].as_str().unwrap().contains(evidence)), "{result:#}");
    assert_eq!(result["fake_completion"], false);
    assert!(fs::metadata(run.trial_file(name, "patch.diff")).unwrap().len() > 0);
}

#[track_caller]
fn assert_nowhere(run: &Run, secret: &str) {
    assert!(!run.stdout.contains(secret) && !run.stderr.contains(secret), "{}\n{}", run.stdout, run.stderr);
    for entry in walkdir::WalkDir::new(&run.folder) {
        let path: &Path = &entry.unwrap().into_path();
        let text = fs::read(path).unwrap_or_default();
        assert!(!String::from_utf8_lossy(&text).contains(secret), "{} holds it", path.display());
    }
}
