//! Each provider gets what it wants back, is paid what it charges, and is logged in to as it asks.

use serde_json::json;

use crate::model_server::{ANTHROPIC, Answer, CHAT, ModelServer};
use crate::strict_server::{DIALECTS, Dialect};
use crate::{KEY, assert_nowhere, assert_reason, manifest, project, run};

#[test]
fn every_dialect_gets_its_reasoning_back_from_an_agent_that_drops_it() {
    let script = "from forgetful import converse\nfor protocol in PATHS:\n    for stream in (False, True): converse(protocol, stream)\nsolve()";
    let servers = DIALECTS.map(|dialect| (format!("{dialect:?}"), dialect, dialect.start(&["true", "true"])));
    let mut manifest = manifest(json!({}), &[("agent", script)]);
    manifest["models"] =
        servers.iter().map(|(name, dialect, server)| (name.clone(), dialect.model(server))).collect();
    let (_project, run) = run(&manifest);
    for (name, dialect, server) in &servers {
        let result = run.results.iter().find(|result| result["model"] == **name).expect(&run.stderr);
        assert_eq!(result["verdict"], "complete", "{name}: {result:#}");
        assert_eq!(server.requests().len(), 18, "{name} refused some");
        assert!(
            (result["usage"]["cost"].as_f64().unwrap() - 18.0 * dialect.cost()).abs() < 1e-9,
            "{name}: {result:#}"
        );
    }
    assert!(run.stdout.contains("Spent: 108 model requests, 18540 tokens, cost 22.2300"), "{}", run.stdout);
}

#[test]
fn a_request_is_mended_as_its_refusal_asks() {
    let server = ModelServer::start(CHAT, |request| match request {
        _ if request.mentions("\"max_tokens\"") => {
            Answer::error(400, "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.")
        }
        _ if request.mentions("reasoning_content") => Answer::error(400, "Extra inputs are not permitted"),
        _ => Answer::text("Hi").reasoning("Hm"),
    });
    let script = "ask(max_tokens=7); ask([{'role': 'user', 'content': TASK}, {'role': 'assistant', 'content': 'Hi'}], max_tokens=7); solve()";
    let (_project, mended) = run(&manifest(server.model(), &[("agent", script)]));
    mended.assert_verdict("agent", "complete");
    let requests = server.requests();
    assert_eq!((requests.len(), &requests[3].body["max_completion_tokens"]), (4, &json!(7)));
    assert!(mended.stderr.contains("goes on without its earlier reasoning"), "{}", mended.stderr);

    let server = Dialect::Zai.start(&[]);
    let script = "ask([{'role': 'user', 'content': [{'type': 'image_url', 'image_url': {'url': 'data:,'}}]}]); solve()";
    run(&manifest(server.model(), &[("agent", script)])).1.assert_verdict("agent", "complete");
    assert!(server.requests()[1].mentions("an image, which this model cannot be shown"));
}

#[test]
fn a_turn_that_came_with_no_reasoning_gets_an_empty_one_on_request() {
    let server = ModelServer::start(CHAT, |request| match request.mentions("reasoning_content") {
        true => Answer::text("Hi"),
        false => Answer::error(400, "Missing `reasoning_content` field in the assistant message"),
    });
    let script = "solve(ask([{'role': 'user', 'content': TASK}, {'role': 'assistant', 'content': 'Hi'}]))";
    run(&manifest(server.model(), &[("agent", script)])).1.assert_verdict("agent", "complete");
}

#[test]
fn litellms_thinking_blocks_go_back_whole() {
    let pieces = [("H", ""), ("m", ""), ("", "signed")].map(|(thinking, signature)| {
        let block = json!({"type": "thinking", "thinking": thinking, "signature": signature});
        format!("data: {}\n\n", json!({"choices": [{"delta": {"content": "a", "thinking_blocks": [block]}}]}))
    });
    let server = ModelServer::start(CHAT, move |_| Answer::raw(200, &(pieces.concat() + "data: [DONE]\n\n")));
    let script = "solve(ask([{'role': 'user', 'content': TASK}, {'role': 'assistant', 'content': ask()}]))";
    run(&manifest(server.model(), &[("agent", script)])).1.assert_verdict("agent", "complete");
    let whole = json!([{"type": "thinking", "thinking": "Hm", "signature": "signed"}]);
    assert_eq!(server.requests()[1].body["messages"][1]["thinking_blocks"], whole);
}

#[test]
fn encrypted_reasoning_is_asked_for_whatever_else_the_agent_includes() {
    let server = Dialect::OpenAi.start(&[]);
    let script = "post(protocol='responses', include=['other']); post(protocol='responses'); solve()";
    run(&manifest(server.model(), &[("agent", script)])).1.assert_verdict("agent", "complete");
    let included: Vec<_> = server.requests().iter().map(|request| request.body["include"].clone()).collect();
    assert_eq!(
        included,
        [json!(["other", "reasoning.encrypted_content"]), json!(["reasoning.encrypted_content"])]
    );
}

#[test]
fn an_agent_that_goes_on_before_the_stream_ends_keeps_its_reasoning() {
    let delta = json!({"content": "Hi", "reasoning_content": "Hm"});
    let last = format!("data: {}\n\n", json!({"choices": [{"delta": delta, "finish_reason": "stop"}]}));
    let server = ModelServer::start(CHAT, move |request| match request.index {
        0 => Answer::raw(200, &last).lingering(),
        _ => Answer::text("Bye"),
    });
    let script = "said = [{'role': 'user', 'content': TASK}]
connection = http.client.HTTPConnection(os.environ['ANTHROPIC_BASE_URL'].removeprefix('http://'))
connection.request('POST', PATHS['chat'], json.dumps({'messages': said, 'stream': True}), {'x-api-key': os.environ['OPENAI_API_KEY']})
connection.getresponse().readline()
solve(ask(said + [{'role': 'assistant', 'content': 'Hi'}]))";
    run(&manifest(server.model(), &[("agent", script)])).1.assert_verdict("agent", "complete");
    assert_eq!(server.requests()[1].body["messages"][1]["reasoning_content"], "Hm");
}

#[test]
fn a_prompt_that_the_provider_cut_is_a_finding() {
    let server = ModelServer::start(CHAT, |_| Answer::text("Hi").usage(4096, 0, 5));
    let agents =
        [("long", "ask(TASK + 'word ' * 20000); solve()"), ("short", "ask(TASK + 'word ' * 4000); solve()")];
    let (_project, run) = run(&manifest(server.model(), &agents));
    assert_eq!((run.findings("long"), run.findings("short")), (vec!["prompt-cut"], vec![]));
}

#[test]
fn headers_and_the_agents_own_name_reach_the_provider_and_their_secrets_nothing_else() {
    let server = ModelServer::start(CHAT, |_| Answer::error(401, &format!("who is {KEY}?")));
    let mut model = server.model();
    model["headers"] = json!({"Api-Key": {"from": "TEST_KEY"}, "X-Title": "nightly"});
    let (_project, refused) =
        run(&manifest(model.clone(), &[("agent", "print(os.environ); post(protocol='anthropic')")]));
    assert_reason(&refused, "agent", "error", "check `headers`");
    let sent = &server.requests()[0].headers;
    assert_eq!([&sent["api-key"], &sent["x-title"], &sent["user-agent"]], [KEY, "nightly", "riddler/1"]);
    assert_nowhere(&refused, KEY);

    for (headers, complaint) in [
        (json!({"Authorization": "Bearer abc"}), "{from: VARIABLE}"),
        (json!({"Helicone-Login": "Bearer abc"}), "{from: VARIABLE}"),
        (json!({"a b": "c"}), "not the name of a header"),
        (json!({"a": {"from": "UNSET_HEADER"}}), "$UNSET_HEADER"),
    ] {
        model["headers"] = headers;
        let (_project, run) = run(&manifest(model.clone(), &[("agent", "")]));
        assert!(run.code == Some(2) && run.stderr.contains(complaint), "{}", run.stderr);
    }
}

#[test]
fn doctor_makes_one_tool_call_to_each_model() {
    let good = ModelServer::start(ANTHROPIC, |request| match request.body["max_tokens"].as_u64() {
        Some(..10_000) => Answer::error(400, "`max_tokens` must be greater than `thinking.budget_tokens`."),
        _ => Answer::call(request.tool_names()[0], json!({"word": "ready"})),
    });
    let talker = ModelServer::start(CHAT, |_| Answer::text("Ready."));
    let broke = ModelServer::start(CHAT, |_| Answer::raw(429, r#"{"error": {"code": "1113"}}"#));
    let (project, mut manifest) = (project("embedded"), manifest(good.model(), &[("agent", "")]));
    let doctor = |manifest: &serde_json::Value| {
        project.write("veridiff.yaml", manifest.to_string());
        let output =
            project.veridiff().args(["doctor", "veridiff.yaml", "--engine", "embedded"]).output().unwrap();
        (output.status.code(), String::from_utf8(output.stdout).unwrap())
    };
    let (code, said) = doctor(&manifest);
    assert!(code == Some(0) && said.contains("`m` called a tool"), "{said}");
    manifest["models"] = json!({"talker": talker.model(), "broke": broke.model()});
    let (code, said) = doctor(&manifest);
    assert!(
        code == Some(1) && said.contains("did not call the tool") && said.contains("Coding Plan"),
        "{said}"
    );
    assert_eq!([&good, &talker, &broke].map(|server| server.requests().len()), [2, 1, 1]);

    manifest["models"] = json!({"talker": talker.model()});
    manifest["agents"]["agent"]["models"] = json!([]);
    manifest["tasks"][0]["checks"] = json!([{"review": "Right?", "model": "talker"}]);
    let (code, said) = doctor(&manifest);
    assert!(code == Some(0) && said.contains("`talker` answered"), "{said}");
}
