//! The total holds all that the provider charged for, and a run keeps to its budget.

use std::process::Stdio;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use crate::common::Project;
use crate::model_server::{ANTHROPIC, Answer, CHAT, ModelServer};
use crate::{manifest, project, run};

fn stdout(project: &Project, arguments: &[&str]) -> String {
    String::from_utf8(project.veridiff().args(arguments).output().unwrap().stdout).unwrap()
}

fn costing(cost: f64) -> Answer {
    Answer::text("Hi").with("usage", json!({"cost": cost}))
}

#[test]
fn a_runs_budget_counts_reviews_and_holds_through_a_resume() {
    let server = ModelServer::start(CHAT, |_| Answer::text("Yes").with("usage", json!({"cost": 0.5})));
    let mut manifest = manifest(server.model(), &[("agent", "solve(ask())")]);
    manifest["tasks"][0]["checks"] = json!([{"file": "out.txt"}, {"review": "Right?", "model": "m"}]);
    (manifest["attempts"], manifest["budget"]) = (json!(4), json!({"cost": 2}));
    let project = project("embedded");
    let run = project.run_with(&manifest, |command| _ = command.args(["--jobs", "1"]));
    assert_eq!((run.code, run.results.len()), (Some(3), 2), "{}", run.stderr);
    assert!(run.stdout.contains("cost 2.0000, of which reviews 1.0000"), "{}", run.stdout);
    assert!(run.stdout.contains("stopped early, at its `budget`"), "{}", run.stdout);
    for (format, total) in [
        ("html", "cost 2.0000"),
        ("md", "cost 2.0000"),
        ("junit", r#""run.cost" value="2""#),
        ("csv", ",run-0,2,"),
    ] {
        let report = stdout(&project, &["report", "run-0", "--format", format]);
        assert!(report.contains(total) && report.contains("stopped early, at its "), "{format}: {report}");
    }

    let resume =
        || project.veridiff().args(["resume", "run-0", "--manifest", "veridiff.yaml"]).output().unwrap();
    assert_eq!((resume().status.code(), server.requests().len()), (Some(3), 4));
    manifest["budget"]["cost"] = 9.into();
    project.write("veridiff.yaml", manifest.to_string());
    assert_eq!((resume().status.code(), server.requests().len()), (Some(0), 8));
    assert!(!stdout(&project, &["show", "run-0"]).contains("stopped early"));
}

#[test]
fn what_a_killed_trial_spent_counts_in_the_total_and_against_the_budget() {
    let server = ModelServer::start(CHAT, |_| costing(1.0));
    let script = "for _ in range(4): ask()\nimport time; time.sleep(60)";
    let mut manifest = manifest(server.model(), &[("agent", script)]);
    manifest["budget"] = json!({"cost": 3});
    let project = project("embedded");
    let (mut command, folder) = project.run_command(&manifest);
    let mut runner = command.stderr(Stdio::null()).spawn().unwrap();
    let transcript = folder.join("trials/riddle--agent--m/transcript.jsonl");
    while std::fs::read_to_string(&transcript).unwrap_or_default().lines().count() < 8 {
        assert!(runner.try_wait().unwrap().is_none());
        std::thread::sleep(Duration::from_millis(50));
    }
    runner.kill().and_then(|()| runner.wait()).unwrap();
    for command in ["resume", "show"] {
        let said = stdout(&project, &[command, "run-0"]);
        assert!(said.contains("cost 4.0000, of which unfinished trials 4.0000"), "{said}");
    }
    assert_eq!(server.requests().len(), 4);
}

#[test]
fn a_kill_or_an_interrupt_loses_no_probe_and_no_review() {
    for (signal, total) in [(Signal::KILL, "cost 6.2500"), (Signal::INT, "cost at least 6.2500")] {
        let (hanging, has_hung) = std::sync::mpsc::channel();
        let server = ModelServer::start(CHAT, move |request| match request.index {
            _ if request.is_probe() => costing(0.25),
            ..4 => Answer::error(500, "oops"),
            6 => hanging.send(()).map(|()| Answer::endless(": keep-alive\n\n")).unwrap(),
            _ => Answer::text("Yes").with("usage", json!({"cost": 2})),
        });
        let mut manifest = manifest(server.model(), &[("agent", "solve()")]);
        manifest["tasks"][0]["checks"] =
            json!([{"review": "Right?", "model": "m"}, {"review": "Tidy?", "model": "m"}]);
        let project = project("embedded");
        let mut runner = project.run_command(&manifest).0.stderr(Stdio::null()).spawn().unwrap();
        has_hung.recv_timeout(Duration::from_secs(120)).unwrap();
        kill_process(Pid::from_child(&runner), signal).unwrap();
        runner.wait().unwrap();
        let said = stdout(&project, &["resume", "run-0"]);
        let shares = "of which reviews 4.0000, probes 0.2500, unfinished trials 2.0000";
        assert!(said.contains(&format!("{total}, {shares}")), "{said}");
    }
}

#[test]
fn probes_and_replies_that_broke_down_are_paid_for() {
    let choice = json!({"message": {"content": "Half"}, "finish_reason": "network_error"});
    let broken =
        json!({"choices": [choice], "usage": {"prompt_tokens": 9, "completion_tokens": 1, "cost": 2}});
    let server = ModelServer::start(CHAT, move |request| match request.index {
        _ if request.is_probe() => costing(0.25),
        0 => Answer::raw(200, &broken.to_string()),
        1..4 => Answer::error(500, "oops"),
        _ => costing(1.0),
    });
    let (_project, run) = run(&manifest(server.model(), &[("agent", "solve(ask())")]));
    assert_eq!(run.result("agent")["usage"]["cost"], 3.0);
    assert!(run.stdout.contains("cost 3.2500, of which probes 0.2500"), "{}", run.stdout);
}

#[test]
fn a_stream_that_is_cut_before_its_usage_makes_the_total_a_lower_bound() {
    let server =
        ModelServer::start(CHAT, |it| if it.index == 0 { costing(1.0).cut_after(3) } else { costing(1.0) });
    let (_project, run) = run(&manifest(server.model(), &[("agent", "post(stream=True); solve(ask())")]));
    assert_eq!(run.result("agent")["usage"]["unbilled"], 1);
    assert!(run.stdout.contains("cost at least "), "{}", run.stdout);
}

#[test]
fn so_does_one_of_builtins_which_the_gateway_reads_for_it() {
    let piece =
        format!("data: {}\n\n", json!({"choices": [{"delta": {"content": "and so on ".repeat(20)}}]}));
    let server = ModelServer::start(CHAT, move |request| match request.index {
        0 => costing(1.0).cut_after(3),
        _ if request.is_probe() => Answer::text("OK"),
        _ => Answer::endless(&piece),
    });
    let mut manifest = manifest(server.model(), &[]);
    (manifest["agents"], manifest["tasks"][0]["timeout"]) = (json!(["builtin"]), json!("3s"));
    assert_eq!(run(&manifest).1.result("builtin")["usage"]["unbilled"], 2);
}

#[test]
fn cache_writes_for_an_hour_cost_twice_the_input_and_a_cost_of_zero_is_no_price() {
    let written = json!({"cost": 0, "cache_creation_input_tokens": 30, "cache_creation": {"ephemeral_1h_input_tokens": 10}});
    let server = ModelServer::start(ANTHROPIC, move |_| Answer::text("Hi").with("usage", written.clone()));
    let mut model = server.model();
    model["price"] = json!({"input": 1e6, "cache_write": 1.25e6, "output": 0});
    let (_project, run) = run(&manifest(model, &[("agent", "post(stream=True); solve(ask())")]));
    assert_eq!(run.result("agent")["usage"]["cost"], 2.0 * (100.0 + 20.0 * 1.25 + 10.0 * 2.0));
}
