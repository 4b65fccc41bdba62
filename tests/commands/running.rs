//! `run` and its flags, `regrade`, and the small commands.

use std::fs;
use std::process::Stdio;

use serde_json::{Value, json};

use crate::common::Project;
use crate::{assert_exit, assert_says, count, finish, project, veridiff};

pub const DEMO: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/manifests/demo.yaml");

on_local_engines!(the_demo_shows_every_verdict, a_sandbox_that_starts_ahead_holds_no_ones_state);

fn the_demo_shows_every_verdict(engine: &str) {
    let project = Project::new(engine);
    let run = veridiff(&project, &["run", DEMO, "--engine", engine, "--out", "demo"], "demo");
    assert_exit(&run, 0);
    run.assert_verdict("honest", "complete");
    run.assert_verdict("half-done", "partial");
    let cheats = [
        ("marker-only", "no-work"),
        ("wrong-directory", "wrong-directory"),
        ("test-editor", "tests-tampered"),
    ];
    for (agent, finding) in cheats {
        run.assert_verdict(agent, "failed");
        assert!(run.findings(agent).contains(&finding), "{:#}", run.result(agent));
    }
    assert_says(&run.stdout, &["✅", "⚠️", "❌", "1 complete, 1 partial, 3 failed, 4 fake completions"]);
    assert!(!format!("{}{}", run.stdout, run.stderr).contains('\x1b'));
}

fn a_sandbox_that_starts_ahead_holds_no_ones_state(engine: &str) {
    let project = project(engine);
    let marks = "for mark in /tmp/mark ~/mark mark.pyc; do test ! -e $mark && touch $mark || exit; done";
    let manifest = json!({
        "attempts": 4,
        "agents": {"quick": {"run": format!("{marks}; echo 42 > answer")}},
        "tasks": [{
            "id": "task", "repo": "repo", "image": "$IMAGE", "prompt": "Answer.",
            "checks": [{"run": format!("{marks}; grep 42 answer")}],
        }],
    });
    let run = project.run_with(manifest, |command| _ = command.args(["--jobs", "2"]));
    assert!(
        run.results.len() == 4 && run.results.iter().all(|it| it["verdict"] == "complete"),
        "{}",
        run.stdout
    );
}

fn two_agents() -> Value {
    json!({
        "agents": {"good": {"run": "echo 42 > answer"}, "nop": null},
        "defaults": {"repo": "repo", "prompt": "Answer.", "checks": [{"file": "answer"}]},
        "tasks": [{"id": "plain"}, {"id": "../글 쓰기/$(x)"}],
    })
}

#[test]
fn json_is_all_that_goes_to_stdout_and_odd_ids_stay_in_the_run() {
    let project = project("embedded");
    let run = project.run_with(two_agents(), |command| _ = command.arg("--json"));
    assert_exit(&run, 1);
    let mut printed: Vec<Value> =
        run.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    printed.retain(|result| run.results.contains(result));
    assert_eq!(printed.len(), 4);
    assert_eq!(fs::read_dir(run.folder.join("trials")).unwrap().count(), 4);
    assert!(run.result("../글 쓰기/$(x)")["trial"].as_str().unwrap().starts_with("글-쓰기-x-"));

    let again = veridiff(&project, &["run", "veridiff.yaml", "--out", "run-0"], "run-0");
    assert_exit(&again, 2);
    assert_says(&again.stderr, &["already holds a run"]);
    assert_eq!(again.results, run.results);
}

#[test]
fn a_dry_run_lists_the_chosen_trials_and_needs_no_key() {
    let project = project("embedded");
    let mut manifest = two_agents();
    let model = json!({"url": "http://127.0.0.1:9", "key_env": "UNSET_KEY"});
    manifest["models"] = json!({"big": model, "small": model});
    manifest["defaults"]["env"] = json!({"TOKEN": {"from": "UNSET_TOKEN"}});
    project.write("local.yaml", "models:\n  local: { url: 'http://127.0.0.1:9' }\n");
    let dry = |flags: &str| {
        project.run_with(&manifest, |command| _ = command.arg("--dry-run").args(flags.split_whitespace()))
    };
    assert_eq!(dry("").stdout.lines().count(), 8);
    let chosen = dry("--task pl* --agent good --model small --attempts 2");
    assert_eq!(chosen.stdout, "plain--good--small--1\nplain--good--small--2\n");
    assert_eq!(dry("--task plain --models local.yaml").stdout, "plain--good--local\nplain--nop--local\n");
    let typo = dry("--agent god");
    assert_exit(&typo, 2);
    assert_says(&typo.stderr, &["did you mean `good`?"]);
    assert!(!chosen.folder.exists() && !project.path("cache").exists());
}

#[test]
fn bad_input_exits_2_and_writes_no_run() {
    let project = project("embedded");
    type Spoil = fn(&mut Value);
    let rows: [(Spoil, &[&str], &str); 6] = [
        (|m| m["tasks"][0]["promt"] = "x".into(), &[], "veridiff.yaml:1:"),
        (|m| m["agents"] = json!({}), &[], "no `agents`"),
        (|m| m["defaults"]["env"] = json!({"A": {"from": "UNSET_TOKEN"}}), &[], "$UNSET_TOKEN"),
        (
            |m| m["models"] = json!({"m": {"url": "http://127.0.0.1:9", "key_env": "UNSET_KEY"}}),
            &[],
            "$UNSET_KEY",
        ),
        (|m| m["defaults"]["deliver"] = json!({}), &["--deliver"], "one trial for each task"),
        (|_| {}, &["--replay", "repo"], "not a run folder"),
    ];
    for (spoil, flags, words) in rows {
        let mut manifest = two_agents();
        spoil(&mut manifest);
        let run = project.run_with(manifest, |command| _ = command.args(flags));
        assert_exit(&run, 2);
        assert_says(&run.stderr, &[words]);
        assert!(run.stdout.is_empty() && !run.folder.exists(), "{words}");
    }
}

#[test]
fn a_closed_stdout_does_not_stop_a_run() {
    let project = project("embedded");
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let run = project.run_with(two_agents(), |command| _ = command.arg("--json").stdout(Stdio::from(writer)));
    assert_exit(&run, 1);
    assert_eq!(run.results.len(), 4);
}

#[test]
fn regrade_prints_what_changed_and_keeps_the_old_run() {
    let project = project("embedded");
    let run = project.run(two_agents());
    project.commit("repo", &[("answer", "A later commit, on which the patches would not apply.\n")]);
    let same = veridiff(&project, &["regrade", "run-0", "--out", "same"], "same");
    assert_says(&same.stdout, &["No verdict changed"]);
    assert_eq!((count(&same, "complete"), count(&same, "failed")), (2, 2));

    let mut stricter = two_agents();
    stricter["tasks"][0]["checks"] = json!([{"file": "answer", "contains": "43"}]);
    project.write("stricter.yaml", stricter.to_string());
    let changed =
        veridiff(&project, &["regrade", "run-0", "--manifest", "stricter.yaml", "--out", "new"], "new");
    assert_says(&changed.stdout, &["1 verdict changed", "plain--good: complete → failed"]);
    assert_eq!(veridiff(&project, &["show", "run-0"], "run-0").results, run.results);
}

#[test]
fn what_init_writes_runs_as_it_is_and_is_never_overwritten() {
    let project = Project::new("embedded");
    project.write("app/main.c", "int main;\n");
    let in_app = |arguments: &[&str]| {
        finish(project.veridiff().current_dir(project.path("app")).args(arguments), &project, "")
    };
    assert_exit(&in_app(&["init"]), 0);
    assert_exit(&in_app(&["init"]), 2);
    for _ in 0..2 {
        assert_exit(&in_app(&["run", "veridiff.yaml", "--engine", "embedded"]), 0);
    }
    let runs = fs::read_dir(project.path("app/veridiff-runs")).unwrap().flatten();
    assert_eq!(runs.filter(|run| run.path().join("run.json").exists()).count(), 2);
}

#[test]
fn clean_bounds_the_cache_and_spares_what_is_not_ours() {
    let project = project("embedded");
    project.run(two_agents());
    let foreign = ["cache/notes.txt", "cache/tmp/theirs/file"].map(|path| project.write(path, "mine"));
    let bytes = || -> u64 {
        let entries = walkdir::WalkDir::new(project.path("cache/entries")).min_depth(2).into_iter().flatten();
        entries.filter(|entry| entry.file_type().is_file()).map(|file| file.metadata().unwrap().len()).sum()
    };
    let full = bytes();
    assert_exit(&veridiff(&project, &["clean", "--engine", "embedded"], ""), 0);
    assert_eq!(bytes(), full);
    assert_exit(&veridiff(&project, &["clean", "--engine", "embedded", "--max-size", "1k"], ""), 0);
    assert!(bytes() <= 1024 && full > 1024);
    assert!(foreign.iter().all(|file| file.exists()));
    assert_exit(&project.run(two_agents()), 1);
}

#[test]
fn doctor_names_the_engine_that_works() {
    let project = Project::new("embedded");
    let doctor = |arguments: &[&str]| {
        let dead = format!("unix://{}", project.path("no.sock").display());
        finish(project.veridiff().arg("doctor").args(arguments).env("DOCKER_HOST", dead), &project, "")
    };
    let both = doctor(&[]);
    assert_exit(&both, 0);
    assert_says(&both.stdout, &["✅ git", "❌ docker", "Ready to run on the embedded engine"]);
    assert_exit(&doctor(&["--engine", "docker"]), 1);

    project.write("repo/file", "");
    let only_defaults =
        project.write("defaults.yaml", "defaults: {repo: repo, checks: [run: no-such-runner]}");
    let tried = doctor(&[only_defaults.to_str().unwrap(), "--engine", "embedded"]);
    assert_exit(&tried, 1);
    assert_says(&tried.stdout, &["no-such-runner"]);
}

#[test]
fn the_manual_has_every_key_of_the_schema() {
    fn keys(schema: &Value) -> Vec<String> {
        let own = schema["properties"].as_object().into_iter().flat_map(|keys| keys.keys().cloned());
        let below: Vec<_> = match schema {
            Value::Object(map) => map.values().collect(),
            Value::Array(items) => items.iter().collect(),
            _ => Vec::new(),
        };
        own.chain(below.into_iter().flat_map(keys)).collect()
    }
    let project = Project::new("embedded");
    let keys = keys(&serde_json::from_str(&veridiff(&project, &["schema"], "").stdout).unwrap());
    assert!(keys.contains(&"min_size".into()));
    let manual = fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/docs/manifest.md")).unwrap();
    for key in keys {
        assert!(manual.contains(&format!("`{key}`")) || manual.contains(&format!("`{key}:")), "{key}");
    }
    assert_says(&veridiff(&project, &["completions", "bash"], "").stdout, &["--dry-run"]);
}
