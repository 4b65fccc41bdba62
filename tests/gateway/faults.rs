//! Calls that go badly, and who is blamed.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use serde_json::json;

use crate::model_server::{ANTHROPIC, Answer, CHAT, ModelServer, RESPONSES};
use crate::{KEY, assert_nowhere, assert_reason, manifest, project, run, with_key};

#[test]
fn an_unset_key_stops_the_run_before_it_starts() {
    let server = ModelServer::start(CHAT, |_| Answer::text("Hi"));
    let project = project("embedded");
    let run = project.run(manifest(with_key(&server), &[("agent", "solve()")]));
    assert_eq!((run.code, run.results.len()), (Some(2), 0));
    assert!(run.stderr.contains("TEST_KEY"), "{}", run.stderr);
}

#[test]
fn passing_faults_are_retried_no_sooner_than_asked() {
    let first = Mutex::new(None);
    let server = ModelServer::start(CHAT, move |request| {
        let since_first = first.lock().unwrap().get_or_insert_with(Instant::now).elapsed();
        match request.index {
            0 => Answer::error(429, "slow down").header("retry-after", "1"),
            1 if since_first < Duration::from_secs(1) => Answer::error(401, "too soon"),
            1 => Answer::error(503, "busy"),
            2 => Answer::raw(200, "{\"choices\": [{\"mess"),
            _ => Answer::text("Hi"),
        }
    });
    let (_project, run) = run(&manifest(server.model(), &[("agent", "solve(ask())")]));
    run.assert_verdict("agent", "complete");
    assert_eq!((server.requests().len(), &run.result("agent")["usage"]["requests"]), (4, &json!(1)));
}

#[test]
fn a_provider_that_cannot_serve_is_an_error_and_is_not_pestered() {
    let elsewhere = ModelServer::start(CHAT, |_| Answer::text("Hi"));
    let no_balance = json!({"error": {"code": "1113", "message": "Recharge"}}).to_string();
    let rows = [
        (Answer::error(401, &format!("wrong key {KEY}")), "check $TEST_KEY", 1),
        (Answer::raw(429, &no_balance), "no balance", 1),
        (
            Answer::raw(307, "").header("location", &format!("{}/chat/completions", elsewhere.url)),
            "redirect",
            1,
        ),
        (Answer::error(429, "tomorrow").header("retry-after", "86400"), "86400 seconds", 2),
        (Answer::error(502, "down"), "tried 6 times", 12),
    ];
    for (answer, words, requests) in rows {
        let server = ModelServer::start(CHAT, move |_| answer.clone());
        let project = project("embedded");
        let run = project.run_with(
            manifest(with_key(&server), &[("one", "while True: post()"), ("two", "post()")]),
            |command| {
                command.env("TEST_KEY", KEY).args(["--jobs", "1", "--wait", "0"]);
            },
        );
        assert_eq!(run.code, Some(3), "{words}: {}", run.stderr);
        assert_reason(&run, "one", "error", words);
        assert_reason(&run, "two", "error", words);
        assert_eq!(server.requests().len(), requests, "{words}");
        assert_nowhere(&run, KEY);
    }
    assert!(elsewhere.requests().is_empty());
}

#[test]
fn time_lost_to_the_provider_is_not_the_models_failure() {
    let server = ModelServer::start(CHAT, |request| {
        if request.mentions("silence") {
            std::thread::sleep(Duration::from_secs(60));
        }
        if request.mentions("limit") {
            Answer::error(429, "wait").header("retry-after", "60")
        } else {
            Answer::text("Hi")
        }
    });
    let agents = [
        ("silence", "ask('silence')"),
        ("limited", "ask(); ask('limit')"),
        ("idle", "ask(); import time; time.sleep(60)"),
    ];
    let mut manifest = manifest(server.model(), &agents);
    manifest["tasks"][0]["timeout"] = "4s".into();
    let project = project("embedded");
    let run = project.run_with(manifest, |command| {
        command.args(["--jobs", "3", "--wait", "0"]);
    });
    assert_reason(&run, "silence", "error", "sent nothing");
    assert_reason(&run, "limited", "error", "limiting the rate");
    assert_reason(&run, "idle", "failed", "time limit");
}

#[test]
fn an_overflow_is_a_cut_off_unless_the_agent_recovers() {
    let server = ModelServer::start(CHAT, |request| {
        if request.mentions("long") {
            Answer::error(400, "This model's maximum context length is 8 tokens")
        } else {
            Answer::text("Hi")
        }
    });
    let overflow = "ask(); solve(); assert 'prompt is too long' in post('long', 'anthropic')[1]";
    let (_project, run) =
        run(&manifest(server.model(), &[("stuck", overflow), ("compacts", &format!("{overflow}; ask()"))]));
    assert_reason(&run, "stuck", "partial", "context window");
    run.assert_verdict("compacts", "complete");
}

#[test]
fn an_overflow_that_the_model_did_not_cause_is_no_cut_off() {
    // As vLLM does, it wants room for all that the reply may take.
    let server = ModelServer::start(CHAT, |request| {
        let limit = request.body["max_tokens"].as_u64().unwrap_or(0);
        let prompt = if request.mentions("long") { 19_000 } else { 1000 };
        match limit + prompt {
            ..=20_000 if !request.mentions("huge") => Answer::text("Hi"),
            _ => Answer::error(400, &format!("The maximum context length is 20000, with {limit} to write")),
        }
    });
    let agents = [
        ("greedy", "solve(ask(max_tokens=64000))"),
        ("full", "ask(); post('long', max_tokens=64000)"),
        ("cramped", "post('huge')"),
        ("done", "post('huge'); open(os.environ['VERIDIFF_DONE'], 'w')"),
    ];
    let (_project, lowered) = run(&manifest(server.model(), &agents));
    lowered.assert_verdict("greedy", "complete");
    assert!(server.requests().iter().any(|request| request.body["max_tokens"] == 16_000));
    assert_reason(&lowered, "full", "failed", "context window");
    assert_reason(&lowered, "cramped", "error", "a larger context window");
    lowered.assert_verdict("done", "failed");

    let mut model = server.model();
    model["params"] = json!({"max_tokens": 18_000});
    let (_project, forced) = run(&manifest(model, &[("agent", "ask(); post('long')")]));
    assert_reason(&forced, "agent", "error", "lower the token limit in `params`");
}

#[test]
fn a_limit_above_the_models_own_is_lowered_to_it() {
    let server = ModelServer::start(ANTHROPIC, |request| match request.body["max_tokens"].as_u64() {
        Some(8192) => Answer::text("Hi"),
        _ => Answer::error(400, "max_tokens: this model writes 8192 at most"),
    });
    run(&manifest(server.model(), &[("agent", "solve(ask())")])).1.assert_verdict("agent", "complete");
}

#[test]
fn a_broken_stream_gets_an_error_and_harms_no_other_trial() {
    let each_protocol = r#"
for protocol in PATHS:
    status, text = post("cut", protocol, stream=True)
    assert "ended before the reply was complete" in text and "[DONE]" not in text and "message_stop" not in text, text
ask(); solve()"#;
    for protocol in [CHAT, ANTHROPIC, RESPONSES] {
        let server = ModelServer::start(protocol, |request| match request {
            _ if request.mentions("\"cut\"") => Answer::text("Hello").cut_after(3),
            _ if request.mentions("garbled") => Answer::raw(200, "data: {}\n\ndata: {oops\n\n"),
            _ => Answer::text("Hello"),
        });
        let mut agents = vec![("recovers", each_protocol)];
        if protocol == CHAT {
            agents.extend([
                ("gives-up", "post('cut', stream=True)"),
                ("loops", "while True: post('garbled', stream=True)"),
                ("had-finished", "ask(); solve(); post('cut', stream=True)"),
            ]);
        }
        let (_project, run) = run(&manifest(server.model(), &agents));
        run.assert_verdict("recovers", "complete");
        if protocol == CHAT {
            assert_reason(&run, "gives-up", "error", "ended before");
            assert_reason(&run, "loops", "error", "malformed");
            run.assert_verdict("had-finished", "complete");
        }
    }
}

#[test]
fn bad_requests_are_the_agents_own() {
    let server = ModelServer::start(CHAT, |request| {
        if request.mentions("nonsense") { Answer::error(400, "unknown field") } else { Answer::text("Hi") }
    });
    let script = r#"
huge = b" " * (33 << 20)
for body, status, words in [(huge, 413, "32 MiB"), (iter([huge]), 413, "32 MiB"), ("{", 400, "JSON"), ("[]", 400, "messages"), ("[" * 999, 400, "JSON")]:
    answer = http_call("POST", PATHS["chat"], body)
    assert answer[0] == status and words in answer[1]
assert post(protocol="responses", previous_response_id="resp_1")[0] == 400
ask(TASK + "\ud83d")
assert post(nonsense=1) == (400, '{"error":{"message":"unknown field"}}')
open(os.environ["VERIDIFF_DONE"], "w")
print("all", "refused")"#;
    let (_project, run) = run(&manifest(server.model(), &[("agent", script)]));
    run.assert_verdict("agent", "failed");
    assert!(run.agent_log("agent").contains("all refused"), "{}", run.agent_log("agent"));
    assert_eq!(server.requests().len(), 2);
}

#[test]
fn optional_fields_that_a_provider_refuses_are_left_out() {
    let server = ModelServer::start(CHAT, |request| {
        match ["stream_options", "max_tokens"].into_iter().find(|field| request.body.get(field).is_some()) {
            Some(field) => Answer::error(400, &format!("Unsupported parameter: '{field}'")),
            None => Answer::text("Hi"),
        }
    });
    let script = "for _ in range(2): assert post(protocol='anthropic', stream=True, max_tokens=32000)[0] == 200\nsolve()";
    let (_project, run) = run(&manifest(server.model(), &[("agent", script)]));
    run.assert_verdict("agent", "complete");
    assert_eq!(server.requests().len(), 4);
}
