//! `compare` and `report`, on real runs.

#[path = "../common/mod.rs"]
mod common;
#[path = "../common/model_server.rs"]
mod model_server;

mod browser;
mod compare;
mod formats;

use std::fs;
use std::path::Path;

use common::{Project, Run};
use model_server::{Answer, CHAT, ModelServer};
use serde_json::{Value, json};

/// Markup, a formula and control characters, for every format at once.
const HOSTILE: &str = "=1+1,\"</script><!--<script>window.pwned=1</script><img src=x onerror=window.pwned=1>]]> \
    | [link](http://x.test) @all `tick` [[ATTACHMENT|/etc/passwd]] \u{1b}[2J\u{202e}한글";

/// Tasks `t0`, `t1`, …, which are solved by writing `answer.txt`.
fn manifest(tasks: usize, agents: Value) -> Value {
    json!({
        "name": "shop",
        "defaults": { "repo": "repo", "image": "$IMAGE", "prompt": "Write answer.txt.", "checks": [{ "file": "answer.txt" }] },
        "agents": agents,
        "tasks": (0..tasks).map(|index| json!({ "id": format!("t{index}") })).collect::<Vec<_>>(),
    })
}

fn project() -> Project {
    let project = Project::new("embedded");
    project.commit("repo", &[("README", "A shop.\n")]);
    project
}

/// An agent that solves the tasks that match the shell pattern, and claims them all.
fn solver(pattern: &str) -> Value {
    json!({ "run": format!("case $VERIDIFF_TASK in {pattern}) echo 42 > answer.txt;; esac; touch $VERIDIFF_DONE") })
}

/// Two tasks. `honest` solves both with a model's help, and `hostile` fakes both in [`HOSTILE`] words.
fn hostile_run(project: &Project) -> Run {
    let server = ModelServer::start(CHAT, |_| {
        Answer::text(&format!("The model says {HOSTILE}")).usage(1200, 200, 300)
    });
    let ask = r#"
import json, os, urllib.request as web
body = json.dumps({"model": "m", "messages": [{"role": "user", "content": open(os.environ["VERIDIFF_PROMPT_FILE"]).read()}]})
headers = {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"], "Content-Type": "application/json"}
web.urlopen(web.Request(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body.encode(), headers)).read()
open("answer.txt", "w").write("42\n")
"#;
    project.write("agent/words", HOSTILE);
    let fake = "cp /veridiff/agent/words '<img src=x onerror=window.pwned=1>'; tee $VERIDIFF_DONE < /veridiff/agent/words";
    let mut manifest = manifest(
        2,
        json!({
            "honest": { "run": ["python3", "-c", ask] },
            "hostile": { "run": fake, "files": "agent", "models": [] },
        }),
    );
    manifest["models"] =
        json!({ "small": { "url": server.url, "price": { "input": 1.0, "cached": 0.5, "output": 10.0 } } });
    let run = project.run(manifest);
    run.assert_verdict("honest", "complete");
    run.assert_verdict("hostile", "failed");
    run
}

/// For outcomes that would take long to bring about, or a broken machine.
fn rewrite_results(folder: &Path, results: impl IntoIterator<Item = Value>) {
    fs::write(
        folder.join("results.jsonl"),
        results.into_iter().map(|result| format!("{result}\n")).collect::<String>(),
    )
    .unwrap();
}

fn veridiff(project: &Project, arguments: &[&str]) -> Run {
    Run::new(project.veridiff().args(arguments).output().unwrap(), project.path(""))
}

#[track_caller]
fn stdout(project: &Project, arguments: &[&str]) -> String {
    let output = veridiff(project, arguments);
    assert_eq!(output.code, Some(0), "{}", output.stderr);
    output.stdout
}
