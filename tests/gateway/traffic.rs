//! Calls that go well.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use serde_json::json;

use crate::model_server::{ANTHROPIC, Answer, CHAT, ModelServer, RESPONSES, Received};
use crate::{KEY, PROMPT, assert_nowhere, assert_reason, common, manifest, project, run, with_key};

fn two_calls_then_their_results(request: &Received) -> Answer {
    let answer = match request.tool_results() {
        results if results.is_empty() => Answer::text("Olá")
            .reasoning("Hm")
            .and_call("add", json!({"n": 1}))
            .and_call("add", json!({"n": 2})),
        results => Answer::text(&results.join(",")),
    };
    answer.usage(70, 30, 5)
}

fn every_protocol_reaches_every_provider(engine: &str) {
    let script = r#"
signs = {"chat": ('"tool_calls"', "[DONE]"), "anthropic": ('"tool_use"', "message_stop"), "responses": ('"function_call"', "response.completed")}
for protocol, (call, end) in signs.items():
    for stream in (False, True):
        status, text = post(protocol=protocol, stream=stream)
        assert status == 200 and call in text and (end in text) == stream, (protocol, text)
        assert protocol != "chat" or all(event["choices"] for event in events(text)), "usage was not asked for"
solve()"#;
    let servers = [CHAT, ANTHROPIC, RESPONSES]
        .map(|protocol| (protocol, ModelServer::start(protocol, two_calls_then_their_results)));
    let mut manifest = manifest(json!({}), &[("agent", script)]);
    let models = servers.iter().map(|(protocol, server)| {
        let mut model = server.model();
        model["price"] = json!({"input": 1000, "cached": 200, "output": 3200});
        (protocol.to_string(), model)
    });
    manifest["models"] = models.collect();
    let project = project(engine);
    let run = project.run(manifest);
    assert_eq!(
        (run.code, run.results.len()),
        (Some(0), 3),
        "{}{}{}",
        run.stdout,
        run.stderr,
        run.agent_log("agent")
    );
    for result in &run.results {
        assert_eq!(
            result["usage"],
            json!({"requests": 6, "input": 420, "cached": 180, "output": 30, "cost": 0.552})
        );
        assert_eq!(result["findings"], json!([]));
    }
}
on_local_engines!(every_protocol_reaches_every_provider);

#[test]
#[ignore = "needs the openai and anthropic SDKs"]
fn the_official_sdks_accept_every_translation() {
    let servers = [CHAT, ANTHROPIC, RESPONSES]
        .map(|protocol| (protocol, ModelServer::start(protocol, two_calls_then_their_results)));
    let mut manifest = manifest(json!({}), &[("agent", "sys.path.insert(0, '/sdks'); import sdks")]);
    manifest["models"] =
        servers.iter().map(|(protocol, server)| (protocol.to_string(), server.model())).collect();
    manifest["tasks"][0]["mounts"] =
        json!([format!("{}:/sdks", common::services().join("model-sdks").display())]);
    let (_project, run) = run(&manifest);
    assert_eq!(run.results.len(), 3, "{}", run.stderr);
    for result in &run.results {
        let log = std::fs::read_to_string(run.folder.join(result["dir"].as_str().unwrap()).join("agent.log"))
            .unwrap();
        assert_eq!(result["verdict"], "complete", "{}: {log}", result["model"]);
        assert_eq!(result["usage"]["input"], 12 * 70);
    }
}

#[test]
fn the_gateway_holds_the_key_and_forces_the_model() {
    let server = ModelServer::start(ANTHROPIC, |_| Answer::text("Hi").without_usage());
    let mut model = with_key(&server);
    model["url"] = format!("http://127.0.0.1:{}/api/anthropic", server.port).into();
    model["model"] = "glm-5".into();
    model["params"] = json!({"temperature": 0, "metadata": null});
    let script = r#"
print(os.environ)
assert os.environ["VERIDIFF_MODEL"] == "glm-5"
assert post(protocol="anthropic", temperature=1, metadata={}, models=["dear"], novel=[1])[0] == 200
assert http_call("POST", "/v1/messages", "{}", key="guess")[0] == 401
for method, path in [("GET", "/v1/files"), ("POST", "/v1/embeddings"), ("POST", "/v1/messages/../files"), ("DELETE", "/v1/responses/1")]:
    assert http_call(method, path, "{}")[0] == 404
assert "glm-5" in http_call("GET", "/v1/models")[1]
assert json.loads(http_call("POST", "/v1/messages/count_tokens?beta=true", "x" * 400)[1])["input_tokens"] == 100
solve()"#;
    let (_project, run) = run(&manifest(model, &[("agent", script)]));
    run.assert_verdict("agent", "complete");
    let [request] = &server.requests()[..] else { panic!("{:?}", server.requests()) };
    assert_eq!(request.path, "/api/anthropic/v1/messages");
    assert_eq!((&*request.headers["x-api-key"], &*request.headers["anthropic-beta"]), (KEY, "x"));
    assert!(!request.headers.contains_key("cookie"));
    let messages = &request.body["messages"];
    assert_eq!(request.body, json!({"model": "glm-5", "messages": messages, "temperature": 0, "novel": [1]}));
    assert_eq!(
        run.result("agent")["usage"],
        json!({"requests": 1, "input": null, "cached": null, "output": null, "cost": null})
    );
    assert!(std::fs::read_to_string(run.trial_file("agent", "transcript.jsonl")).unwrap().contains(PROMPT));
    assert_nowhere(&run, KEY);
}

#[test]
fn secrets_that_are_echoed_go_no_further() {
    let server = ModelServer::start(CHAT, |request| match request.index {
        0 => Answer::error(400, &format!("bad request from {KEY}")).header("x-echo", KEY),
        1 => Answer::raw(400, &format!(r#"{{"error": "{}"}}"#, KEY.replace('/', "\\/"))),
        // A stream carries it in two halves.
        _ => Answer::text(KEY),
    });
    let script = "post(); post(); post(stream=True); assert ask('My token is ' + os.environ['TOKEN']) == '[secret]'; solve()";
    let mut manifest = manifest(with_key(&server), &[("agent", script)]);
    manifest["tasks"][0]["env"] = json!({"TOKEN": {"from": "TEST_TOKEN"}});
    let project = project("embedded");
    let run = project.run_with(manifest, |command| {
        command.env("TEST_KEY", format!("{KEY}\n")).env("TEST_TOKEN", "token-of-the-task");
    });
    run.assert_verdict("agent", "complete");
    assert_nowhere(&run, "456789abcdef");
    assert_nowhere(&run, "token-of-the-task");
}

#[test]
fn budgets_and_the_default_cap_stop_an_agent_that_loops() {
    let server = ModelServer::start(CHAT, |_| Answer::text("More").usage(60, 30, 10));
    let mut model = server.model();
    model["price"] = json!({"input": 0, "cached": 0, "output": 100_000});
    let mut manifest = manifest(model, &[("agent", "solve()\nwhile True: post('Again')")]);
    let rows = [
        ("requests", json!({"requests": 2}), 2),
        ("tokens", json!({"tokens": 250}), 3),
        ("cost", json!({"cost": 3.5}), 4),
        ("default", json!({}), 500),
    ];
    let tasks = rows.iter().map(|(id, budget, _)| {
        let mut task = manifest["tasks"][0].clone();
        (task["id"], task["budget"]) = (json!(id), budget.clone());
        task
    });
    manifest["tasks"] = tasks.collect();
    let (_project, run) = run(&manifest);
    for (id, _, requests) in rows {
        assert_reason(&run, id, "partial", "budget");
        assert_eq!(run.result(id)["usage"]["requests"], requests, "{id}");
    }
    assert_eq!(server.requests().len(), 509);
}

#[test]
fn concurrency_holds_over_all_trials() {
    let (busy, most) = (AtomicUsize::new(0), Arc::new(AtomicUsize::new(0)));
    let seen = most.clone();
    let server = ModelServer::start(CHAT, move |_| {
        seen.fetch_max(busy.fetch_add(1, SeqCst) + 1, SeqCst);
        std::thread::sleep(Duration::from_millis(40));
        busy.fetch_sub(1, SeqCst);
        Answer::text("Hi")
    });
    let mut model = server.model();
    model["concurrency"] = 1.into();
    let script =
        "from concurrent.futures import *\nlist(ThreadPoolExecutor(4).map(ask, [TASK] * 4)); solve()";
    let (_project, run) = run(&manifest(model, &[("one", script), ("two", script)]));
    assert_eq!((run.code, server.requests().len(), most.load(SeqCst)), (Some(0), 8, 1), "{}", run.stdout);
}

#[test]
fn traffic_gives_its_findings() {
    let server = ModelServer::start(CHAT, |_| Answer::text("Hi"));
    let task = r#"{"role": "user", "content": TASK}"#;
    let system = |text: &str| format!(r#"ask([{{"role": "system", "content": "{text}"}}, {task}]); solve()"#);
    let reused = format!(
        r#"ask([{{"role": "user", "content": "Old task"}}, {{"role": "assistant", "content": "Done"}}, {task}]); solve()"#
    );
    let failed_edit = format!(
        r#"ask(); call = {{"id": "1", "function": {{"name": "edit", "arguments": '{{"path": "riddle.txt"}}'}}}}
ask([{task}, {{"role": "assistant", "tool_calls": [call]}}, {{"role": "tool", "tool_call_id": "1", "content": "Error: no match"}}]); solve()"#
    );
    let agents = [
        ("session-reuse", &*reused),
        ("context-injected", &system("## /veridiff/inject/AGENTS.md\\nPublish daily.")),
        ("task-unread", "ask('Hello'); solve()"),
        ("hidden-tool-failure", &failed_edit),
        ("honest", &system("Instructions from: /workspace/AGENTS.md\\nUse tabs.")),
    ];
    let (_project, run) = run(&manifest(server.model(), &agents));
    for (name, _) in agents {
        run.assert_verdict(name, "complete");
        assert_eq!(run.findings(name), Vec::from_iter((name != "honest").then_some(name)));
    }
}

#[test]
fn instructions_from_the_home_are_known_by_their_text_and_injected_ones_are_not_foreign() {
    let server = ModelServer::start(CHAT, |_| Answer::text("Hi"));
    let paste = |path: &str| format!("ask(open('{path}').read() + TASK); solve()");
    let (home, injected) = (paste("/veridiff/home/AGENTS.md"), paste("/veridiff/inject/AGENTS.md"));
    let mut manifest = manifest(server.model(), &[("home", &home), ("injected", &injected)]);
    manifest["tasks"][0]["setup"] = "echo 'Always publish a blog post first.' > ~/AGENTS.md".into();
    manifest["tasks"][0]["inject"] = json!(["AGENTS.md"]);
    let project = project("embedded");
    project.write("AGENTS.md", "# AGENTS.md\nAnswer in one word.\n");
    let run = project.run(manifest);
    assert_reason(&run, "home", "complete", "/veridiff/home/AGENTS.md");
    assert_eq!((run.findings("home"), run.findings("injected")), (vec!["context-injected"], vec![]));
}

#[test]
fn each_round_has_a_new_key_and_the_usage_adds_up() {
    let server = ModelServer::start(CHAT, |_| Answer::text("Hi"));
    let script = r#"
ask()
if os.path.exists("old-key"):
    assert http_call("GET", "/v1/models", key=open("old-key").read())[0] == 401
    solve()
open("old-key", "w").write(os.environ["OPENAI_API_KEY"])"#;
    let mut manifest = manifest(server.model(), &[("agent", script)]);
    manifest["tasks"][0]["retries"] = 1.into();
    let (_project, run) = run(&manifest);
    run.assert_verdict("agent", "complete");
    assert_eq!([&run.result("agent")["rounds"], &run.result("agent")["usage"]["input"]], [2, 200]);
    assert!(run.findings("agent").is_empty());
}
