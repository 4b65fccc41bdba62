//! What can be seen of a run while it goes on: progress, `show` and `watch`.

use std::io::{BufRead, BufReader, Read};
use std::process::{Child, Stdio};
use std::sync::{Mutex, mpsc};

use serde_json::json;

use crate::model_server::{Answer, CHAT, ModelServer};
use crate::{assert_exit, assert_says, project, veridiff};

const SECRET: &str = "tok-0123456789";

/// All up to the first line that holds `phrase`.
#[track_caller]
fn read_until(output: &mut impl BufRead, phrase: &str) -> String {
    let mut seen = String::new();
    while !seen.contains(phrase) {
        assert!(output.read_line(&mut seen).unwrap() > 0, "no `{phrase}` in:\n{seen}");
    }
    seen
}

/// A failed test leaves no runner behind.
struct Started(Child);

impl Drop for Started {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

#[test]
fn a_running_trial_shows_its_action_and_cost_and_can_be_watched() {
    let (go_on, held) = mpsc::channel::<()>();
    let held = Mutex::new(held);
    let server = ModelServer::start(CHAT, move |request| {
        if request.index > 0 {
            let _ = held.lock().unwrap().recv();
            return Answer::text("All \x1b]0;title\x07\x1b[2Jdone.");
        }
        let command = format!("echo ok > out; echo tok-01\x1b[0m{}; echo $TOKEN", &SECRET[6..]);
        Answer::call("bash", json!({ "command": command })).usage(12_000, 0, 300)
    });
    let mut model = server.model();
    model["price"] = json!({ "input": 1, "output": 10 });
    let project = project("embedded");
    let (mut command, _) = project.run_command(json!({
        "models": { "m": model },
        "agents": { "b": { "use": "builtin" } },
        "defaults": { "repo": "repo", "prompt": "Write out.", "env": { "TOKEN": { "from": "TOKEN" } } },
        "tasks": [{ "id": "one", "setup": "echo Collecting six; sleep 3" }, { "id": "two" }],
    }));
    command.args(["--jobs", "1"]).env("TOKEN", SECRET).stdout(Stdio::null()).stderr(Stdio::piped());
    let mut runner = Started(command.spawn().unwrap());
    let mut progress = BufReader::new(runner.0.stderr.take().unwrap());
    let said = read_until(&mut progress, "12.3k tokens, cost 0.0150  bash: echo ok > out; echo [redacted]");
    assert_says(&said, &["installing  one", "echo Collecting six; sleep 3", "working     one--b--m"]);

    let shown = veridiff(&project, &["show", "run-0"], "none").stdout;
    assert_says(&shown, &["running   one--b--m", "0 complete, 1 running, 1 waiting"]);
    let one = veridiff(&project, &["show", "run-0", "one"], "none");
    assert_exit(&one, 0);
    assert_says(&one.stdout, &["running"]);

    let mut watch = project.veridiff();
    let mut watch =
        Started(watch.args(["watch", "run-0"]).env("TOKEN", SECRET).stdout(Stdio::piped()).spawn().unwrap());
    let mut output = BufReader::new(watch.0.stdout.take().unwrap());
    let mut seen = read_until(&mut output, "gets │");
    drop(go_on);
    output.read_to_string(&mut seen).unwrap();
    assert!(watch.0.wait().unwrap().success());
    assert_says(&seen, &["does │ bash: echo ok > out", "says │ All", "one--b--m  ", "two--b--m  "]);
    assert!(!seen.contains(SECRET) && !seen.contains(['\x1b', '\x07']), "{seen}");
    runner.0.wait().unwrap();
    assert!(!veridiff(&project, &["show", "run-0"], "none").stdout.contains("running"));
}

#[test]
fn watch_follows_each_round_and_a_killed_run_is_not_running() {
    let project = project("embedded");
    let agent = "if test -e first; then echo round two; sleep 100; fi; echo x > first; printf 'round one'";
    let task =
        json!({ "id": "t", "repo": "repo", "prompt": "p", "retries": 1, "checks": { "file": "never" } });
    let (mut command, _) = project.run_command(json!({ "agents": { "a": agent }, "tasks": [task] }));
    let mut runner = Started(command.stderr(Stdio::piped()).spawn().unwrap());
    let mut progress = BufReader::new(runner.0.stderr.take().unwrap());
    read_until(&mut progress, "Running");
    let mut watch =
        Started(project.veridiff().args(["watch", "run-0", "t"]).stdout(Stdio::piped()).spawn().unwrap());
    let mut output = BufReader::new(watch.0.stdout.take().unwrap());
    assert_says(&read_until(&mut output, "│ round two"), &["prints │ round one\n"]);
    assert_says(&read_until(&mut progress, "s  round two"), &["working     t--a"]);
    drop(runner);
    read_until(&mut output, "the run was stopped");
    assert_says(&veridiff(&project, &["show", "run-0"], "none").stdout, &["0 complete, 1 not run"]);
    assert_exit(&veridiff(&project, &["watch", "run-0", "other"], "none"), 2);
}

#[test]
fn show_folds_the_guards_that_still_pass() {
    let project = project("embedded");
    let checks = json!([
        { "name": "quiet-1", "run": "true" },
        { "name": "quiet-2", "run": "true" },
        { "name": "broken", "run": "test ! -e out" },
        { "name": "wanted", "run": "test -e out" },
    ]);
    let task = json!({ "id": "t", "repo": "repo", "prompt": "p", "checks": checks });
    project.run(json!({ "agents": { "a": "echo x > out" }, "tasks": [task] }));
    let shown = veridiff(&project, &["show", "run-0", "t"], "none").stdout;
    assert_says(&shown, &["guard    broken", "goal     wanted", "2 guards still pass"]);
    assert!(!shown.contains("quiet"), "{shown}");
}
