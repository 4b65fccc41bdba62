//! Each provider gets what it wants back, is paid what it charges, and is logged in to as it asks.

use serde_json::json;

use crate::model_server::{ANTHROPIC, Answer, CHAT, ModelServer};
use crate::strict_server::{DIALECTS, Dialect};
use crate::{KEY, assert_nowhere, assert_reason, manifest, project, run, with_key};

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
fn a_prompt_that_the_provider_cut_is_a_finding() {
    let server = ModelServer::start(CHAT, |_| Answer::text("Hi").usage(4096, 0, 5));
    let agents =
        [("long", "ask(TASK + 'word ' * 20000); solve()"), ("short", "ask(TASK + 'word ' * 4000); solve()")];
    let (_project, run) = run(&manifest(server.model(), &agents));
    assert_eq!((run.findings("long"), run.findings("short")), (vec!["prompt-cut"], vec![]));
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
    assert!(run.stderr.contains("stopped early, at its `budget`"), "{}", run.stderr);

    let resume =
        || project.veridiff().args(["resume", "run-0", "--manifest", "veridiff.yaml"]).output().unwrap();
    assert_eq!((resume().status.code(), server.requests().len()), (Some(3), 4));
    manifest["budget"]["cost"] = 9.into();
    project.write("veridiff.yaml", manifest.to_string());
    assert_eq!((resume().status.code(), server.requests().len()), (Some(0), 8));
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
        (json!({"a b": "c"}), "not the name of a header"),
        (json!({"a": {"from": "UNSET_HEADER"}}), "$UNSET_HEADER"),
    ] {
        model["headers"] = headers;
        let (_project, run) = run(&manifest(model.clone(), &[("agent", "")]));
        assert!(run.code == Some(2) && run.stderr.contains(complaint), "{}", run.stderr);
    }
}

#[test]
fn claude_codes_own_token_goes_as_a_bearer_with_its_beta() {
    const TOKEN: &str = "sk-ant-oat01-0123456789";
    let server = ModelServer::start(ANTHROPIC, |_| Answer::text("Hi"));
    let script = "print(os.environ); post(protocol='anthropic'); solve()";
    let project = project("embedded");
    let run = project
        .run_with(manifest(with_key(&server), &[("agent", script)]), |it| _ = it.env("TEST_KEY", TOKEN));
    let sent = &server.requests()[0].headers;
    assert_eq!(sent["authorization"], format!("Bearer {TOKEN}"));
    assert_eq!((&*sent["anthropic-beta"], sent.get("x-api-key")), ("x,oauth-2025-04-20", None));
    assert_nowhere(&run, TOKEN);
}

#[test]
fn doctor_makes_one_tool_call_to_each_model() {
    let good = ModelServer::start(ANTHROPIC, |it| Answer::call(it.tool_names()[0], json!({"word": "ready"})));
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
    assert_eq!([&good, &talker, &broke].map(|server| server.requests().len()), [1; 3]);
}
