//! Agents that misbehave end in bounded time, memory and disk, with a reason, and harm no neighbour.
//! Each script also stops by itself, so that a broken limit cannot take the machine down.

#[macro_use]
mod common;

use std::fs;

use common::Project;
use serde_json::json;

on_local_engines!(each_limit_ends_its_agent_with_a_reason, a_mess_within_the_limits_is_still_judged);

/// Runs each agent after it has done the task, beside one that only does the task.
fn run(project: &Project, agents: &[(&str, &str)], limits: serde_json::Value) -> common::Run {
    project.commit("repo", &[("README", "text\n")]);
    let agents = agents.iter().chain([&("neighbour", "true")]);
    let agents =
        agents.map(|(name, script)| (name.to_string(), json!({ "run": format!("echo ok > ok; {script}") })));
    let checks = json!([{ "file": "ok" }]);
    let task = json!({ "id": "task", "repo": "repo", "prompt": "Work.", "timeout": "2m", "limits": limits, "checks": checks });
    let run = project.run(json!({ "agents": serde_json::Map::from_iter(agents), "tasks": [task] }));
    run.assert_verdict("neighbour", "complete");
    assert_eq!(fs::read_dir(project.path("cache/tmp")).unwrap().count(), 0);
    run
}

fn each_limit_ends_its_agent_with_a_reason(engine: &str) {
    let rows = [
        ("memory", "head -c 600000000 /dev/zero | (cat; sleep 5) | tail > /dev/null; true", "memory limit"),
        ("processes", "for i in $(seq 400); do (sleep 20 &) 2> /dev/null; done; sleep 20", "64 processes"),
        (
            "clone",
            "for i in $(seq 30); do head -c 10000000 /dev/zero > /workspace/big-$i.pyc; done; sleep 20",
            "disk limit",
        ),
        ("tmp", "head -c 300000000 /dev/zero > /tmp/big; sleep 20", "disk limit"),
        ("files", "mkdir node_modules; cd node_modules; seq 20000 | xargs touch; sleep 20", "disk limit"),
    ];
    let project = Project::new(engine);
    let limits = json!({ "memory": "128MiB", "pids": 64, "disk": "40MiB" });
    let run = run(&project, &rows.map(|(name, script, _)| (name, script)), limits);
    for (name, _, limit) in rows {
        run.assert_verdict(name, "partial");
        assert!(run.findings(name).contains(&"cut-off"), "{name}");
        assert!(run.result(name)["reason"].as_str().unwrap().contains(limit), "{}", run.result(name));
    }
}

fn a_mess_within_the_limits_is_still_judged(engine: &str) {
    let agents = [
        ("flood", "echo first words; head -c 1000000000 /dev/zero; echo; echo last words"),
        (
            "fifos",
            "mkfifo pipe \"$VERIDIFF_GIVE_UP\"; ln -s /dev/zero \"$VERIDIFF_DONE\"; ln -s /dev/zero zero",
        ),
        ("closed", "mkdir -p a/b; echo text > a/b/file; chmod 0 a/b/file a/b a . ~"),
        ("sparse", "truncate -s 5G sparse"),
        ("crowd", "mkdir crowd; cd crowd; seq 50001 | xargs touch"),
        ("deep", "python3 -c 'import os\nfor _ in range(5000): os.mkdir(\"d\"); os.chdir(\"d\")'"),
    ];
    let project = Project::new(engine);
    let run = run(&project, &agents, json!({}));
    for name in ["flood", "fifos", "closed"] {
        run.assert_verdict(name, "complete");
    }
    let log = run.agent_log("flood");
    assert!(log.starts_with("first words") && log.ends_with("last words\n") && log.len() < 5 << 20);
    for (name, excess) in [("sparse", "256.0 MiB"), ("crowd", "50000 files"), ("deep", "2048 bytes")] {
        run.assert_verdict(name, "failed");
        assert!(run.result(name)["reason"].as_str().unwrap().contains(excess), "{}", run.result(name));
    }
}
