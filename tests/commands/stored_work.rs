//! An agent's work is stored at capture: it is neither lost nor paid for twice.

use std::fs;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::{Value, json};

use crate::common::{Project, Run};
use crate::gate::{self, Runner, wait_until};
use crate::model_server::{Answer, CHAT, ModelServer, Received};
use crate::{assert_exit, assert_says, project, veridiff};

/// A provider that answers with `status` to the requests that `fails` picks, until the switch is set.
fn provider(status: u16, fails: fn(&Received) -> bool) -> (ModelServer, Arc<AtomicBool>) {
    let mended = Arc::new(AtomicBool::new(false));
    let switch = mended.clone();
    let server = ModelServer::start(CHAT, move |request| {
        if fails(request) && !mended.load(Ordering::SeqCst) {
            Answer::error(status, "not now")
        } else {
            Answer::text("yes")
        }
    });
    (server, switch)
}

/// One task, `t`, whose agent runs a Python script with the gateway tests' client.
fn manifest(project: &Project, server: &ModelServer, script: &str, task: Value) -> Value {
    fs::create_dir_all(project.path("gate")).unwrap();
    let script = format!(
        "import sys, time; sys.path.append('/veridiff/agent')\nfrom client import *\n\
         def wait():\n    print('waiting', flush=True)\n    while not os.path.exists('/gate/all'): time.sleep(0.05)\n\
         is_retry = 'fell short' in TASK\n{script}"
    );
    let files = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/gateway/agent");
    json!({
        "models": {"m": server.model(), "reviewer": server.model()},
        "agents": {"a": {"run": ["python3", "-c", script], "files": files, "models": ["m"]}},
        "defaults": {"repo": "repo", "prompt": "Answer.", "mounts": ["gate:/gate"], "checks": [{"file": "out.txt"}]},
        "tasks": [task],
    })
}

fn resume(project: &Project) -> Run {
    veridiff(project, &["resume", "run-0"], "run-0")
}

fn asked(server: &ModelServer, text: &str) -> usize {
    server.requests().iter().filter(|request| request.mentions(text)).count()
}

fn read(project: &Project, file: &str) -> String {
    fs::read_to_string(project.path("run-0/trials/t--a--m").join(file)).unwrap_or_default()
}

fn kill_when(project: &Project, manifest: &Value, has_come_far_enough: impl FnMut() -> bool) {
    let runner = Runner::start(&mut project.run_command(manifest).0);
    wait_until("the trial has come far enough", has_come_far_enough);
    drop(runner);
}

#[test]
fn a_refused_reviewer_costs_no_second_agent() {
    let (project, (server, mended)) = (project("embedded"), provider(401, |it| it.mentions("You review")));
    let task = json!({"id": "t", "checks": [{"review": "Right?", "model": "reviewer"}]});
    let run = project.run(manifest(&project, &server, "solve(ask('work')); print('all done')", task));
    run.assert_verdict("t", "error");
    resume(&project).assert_verdict("t", "error");
    let patch = read(&project, "patch.diff");
    assert_says(&patch, &["+yes"]);

    mended.store(true, Ordering::SeqCst);
    for again in [veridiff(&project, &["regrade", "run-0", "--out", "new"], "new"), resume(&project)] {
        again.assert_verdict("t", "complete");
        assert_eq!(again.result("t")["usage"], run.result("t")["usage"]);
        assert_says(again.result("t")["message"].as_str().unwrap(), &["all done"]);
        assert_eq!(fs::read_to_string(again.trial_file("t", "patch.diff")).unwrap(), patch);
        assert!(!again.trial_file("t", "checkpoint.json").exists());
    }
    assert_eq!(asked(&server, "\"work\""), 1);
}

#[test]
fn a_kill_while_verifying_costs_no_second_agent() {
    let (project, (server, _)) = (project("embedded"), provider(500, |_| false));
    let check = "test -e out.txt && until test -e /gate/all; do sleep 0.05; done";
    let manifest =
        manifest(&project, &server, "solve(ask('work'))", json!({"id": "t", "checks": [{"run": check}]}));
    kill_when(&project, &manifest, || read(&project, "checkpoint.json").contains("verify"));
    gate::open(&project, "all");
    veridiff(&project, &["regrade", "run-0", "--out", "new"], "new").assert_verdict("t", "complete");
    resume(&project).assert_verdict("t", "complete");
    assert_eq!(asked(&server, "work"), 1);
}

#[test]
fn a_spoiled_try_is_set_aside_and_counted_and_the_run_replays() {
    let (project, (server, mended)) = (project("embedded"), provider(401, |it| it.mentions("second")));
    let script = "ask('first'); Path('draft').write_text('begun'); solve(ask('second'))";
    // The call that the provider failed does not count against the budget.
    let manifest = manifest(&project, &server, script, json!({"id": "t", "budget": {"requests": 3}}));
    project.run(&manifest).assert_verdict("t", "error");
    mended.store(true, Ordering::SeqCst);
    let resumed = resume(&project);
    resumed.assert_verdict("t", "complete");
    assert_says(&read(&project, "try-1/patch.diff"), &["+begun"]);
    assert_says(&read(&project, "try-1/result.json"), &["401"]);
    let usage = &resumed.result("t")["usage"];
    assert_eq!([&usage["requests"], &usage["input"]], [4, 300]);

    let replayed = project.run_with(&manifest, |command| _ = command.args(["--replay", "run-0"]));
    replayed.assert_verdict("t", "complete");
    assert_eq!(&replayed.result("t")["usage"], usage);
    assert!(!replayed.findings("t").contains(&"replay-diverged"));
}

#[test]
fn work_that_was_finished_before_the_model_failed_stands() {
    let (project, (server, _)) = (project("embedded"), provider(401, |it| it.mentions("sum up")));
    let mut manifest = manifest(&project, &server, "solve(ask('work')); post('sum up')", json!({"id": "t"}));
    let run = project.run(&manifest);
    let asked = server.requests().len();
    let regraded = veridiff(&project, &["regrade", "run-0", "--out", "new"], "new");
    for run in [run, regraded, resume(&project)] {
        run.assert_verdict("t", "complete");
        assert_eq!(run.result("t")["usage"]["requests"], 2);
    }
    assert_eq!(server.requests().len(), asked);

    // With no goal, nothing shows that the work was finished.
    manifest["defaults"]["checks"] = json!([{"run": "true"}]);
    project.run(&manifest).assert_verdict("t", "error");
}

#[test]
fn an_error_keeps_its_usage_in_a_regrade() {
    let (project, (server, _)) = (project("embedded"), provider(401, |it| it.mentions("second")));
    let script = "ask('first'); Path('draft').touch(); ask('second')";
    let manifest = manifest(&project, &server, script, json!({"id": "t"}));
    let spoiled = project.run(&manifest);
    let mut longer = manifest.clone();
    longer["agents"]["a"]["run"][2] =
        manifest["agents"]["a"]["run"][2].as_str().unwrap().replace("ask('second')", "wait()").into();
    longer["tasks"][0]["budget"] = json!({"requests": 1});
    let transcript = project.path("run-1/trials/t--a--m/transcript.jsonl");
    kill_when(&project, &longer, || fs::read_to_string(&transcript).is_ok_and(|it| it.lines().count() == 2));
    let without_work = veridiff(&project, &["resume", "run-1"], "run-1");

    for (run, name, out) in [(spoiled, "run-0", "new-0"), (without_work, "run-1", "new-1")] {
        let regraded = veridiff(&project, &["regrade", name, "--out", out], out);
        regraded.assert_verdict("t", "error");
        assert_eq!(regraded.result("t")["usage"]["input"], 100);
        for field in ["usage", "rounds", "reason"] {
            assert_eq!(regraded.result("t")[field], run.result("t")[field], "{field} of {name}");
        }
    }
}

#[test]
fn a_killed_try_counts_against_the_budget() {
    let (project, (server, _)) = (project("embedded"), provider(500, |_| false));
    let script = "ask('one'); solve(ask('two')); wait(); ask('three')";
    let manifest = manifest(&project, &server, script, json!({"id": "t", "budget": {"requests": 4}}));
    kill_when(&project, &manifest, || read(&project, "transcript.jsonl").lines().count() == 4);
    project.write(
        "run-0/trials/t--a--m/transcript.jsonl",
        read(&project, "transcript.jsonl") + "{\"event\":\"req",
    );
    gate::open(&project, "all");
    let resumed = resume(&project);
    let replayed = project.run_with(&manifest, |command| _ = command.args(["--replay", "run-0"]));
    for run in [resumed, replayed] {
        run.assert_verdict("t", "partial");
        assert!(run.findings("t").contains(&"cut-off"));
        assert_eq!(run.result("t")["usage"]["input"], 400);
    }
    assert_eq!(server.requests().len(), 4);
}

#[test]
fn a_budget_that_was_spent_on_errors_is_not_held_against_the_agent() {
    let (project, (server, _)) = (project("embedded"), provider(500, |_| false));
    let mut manifest =
        manifest(&project, &server, "solve(ask()); wait()", json!({"id": "t", "budget": {"requests": 1}}));
    kill_when(&project, &manifest, || read(&project, "transcript.jsonl").lines().count() == 2);
    gate::open(&project, "all");
    let resumed = resume(&project);
    resumed.assert_verdict("t", "error");
    assert_says(&resumed.stdout, &["spent the agent's whole budget", "raise `budget`"]);
    assert_eq!(resumed.result("t")["usage"]["input"], 100);

    manifest["tasks"][0]["budget"]["requests"] = 2.into();
    project.write("veridiff.yaml", manifest.to_string());
    veridiff(&project, &["resume", "run-0", "--manifest", "veridiff.yaml"], "run-0")
        .assert_verdict("t", "complete");
}

fn two_goals() -> Value {
    json!({"id": "t", "retries": 1, "checks": [{"file": "more.txt", "required": false}]})
}

#[test]
fn a_worse_round_leaves_the_better_one() {
    let (project, (server, _)) = (project("embedded"), provider(500, |_| false));
    let script = "ask()\nif is_retry: os.rename('out.txt', 'wrong.txt')\nelse: solve('first round')";
    let mut task = two_goals();
    task["checks"].as_array_mut().unwrap().push(json!({"review": "Right?", "model": "reviewer"}));
    let manifest = manifest(&project, &server, script, task);
    let run = project.run(&manifest);
    let replayed = project.run_with(&manifest, |command| _ = command.args(["--replay", "run-0"]));
    assert_eq!(replayed.result("t")["reason"], run.result("t")["reason"]);
    run.assert_verdict("t", "partial");
    assert_eq!([&run.result("t")["rounds"], &run.result("t")["usage"]["input"]], [2, 200]);
    assert_says(&read(&project, "patch.diff"), &["b/out.txt"]);
    assert_says(&read(&project, "round-2/patch.diff"), &["b/wrong.txt"]);
    assert_eq!(resume(&project).results, run.results);
    veridiff(&project, &["regrade", "run-0", "--out", "new"], "new").assert_verdict("t", "partial");
}

const SECOND_ROUND_FINISHES: &str = "if is_retry: ask('later'); wait(); Path('more.txt').write_text('more')\n\
    else: solve(ask('early')); Path('.done').touch()";

#[test]
fn a_round_that_errs_leaves_the_earlier_one_and_resume_goes_on() {
    let (project, (server, mended)) = (project("embedded"), provider(401, |it| it.mentions("later")));
    let run = project.run(manifest(&project, &server, SECOND_ROUND_FINISHES, two_goals()));
    run.assert_verdict("t", "partial");
    assert_says(run.result("t")["reason"].as_str().unwrap(), &["round 2 ended in an error", "401"]);
    assert_says(&run.stderr, &["To go on: veridiff resume"]);
    assert_eq!(run.result("t")["usage"]["requests"], 2);
    assert_says(&read(&project, "patch.diff"), &["b/out.txt"]);

    mended.store(true, Ordering::SeqCst);
    gate::open(&project, "all");
    let resumed = resume(&project);
    assert_exit(&resumed, 0);
    assert_eq!((resumed.results.len(), asked(&server, "early")), (1, 1));
    assert_eq!([&resumed.result("t")["rounds"], &resumed.result("t")["usage"]["requests"]], [2, 3]);
    assert_eq!(resumed.result("t")["claim"], "implied", "the first round's marker was handed on");
    assert_says(&read(&project, "round-1/patch.diff"), &["b/.done"]);
}

#[test]
fn a_kill_in_a_later_round_keeps_the_earlier_ones() {
    let (project, (server, _)) = (project("embedded"), provider(500, |_| false));
    let manifest = manifest(&project, &server, SECOND_ROUND_FINISHES, two_goals());
    kill_when(&project, &manifest, || read(&project, "transcript.jsonl").lines().count() == 4);
    veridiff(&project, &["regrade", "run-0", "--out", "new"], "new").assert_verdict("t", "partial");
    gate::open(&project, "all");
    let resumed = resume(&project);
    let replayed = project.run_with(&manifest, |command| _ = command.args(["--replay", "run-0"]));
    for run in [resumed, replayed] {
        run.assert_verdict("t", "complete");
        assert_eq!(run.result("t")["usage"]["input"], 300);
    }
    assert_eq!(asked(&server, "early"), 1);
}
