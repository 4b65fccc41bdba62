//! Whatever a provider does to an agent is not the model's failure, and an agent cannot hide behind it.

use std::time::Duration;

use serde_json::{Value, json};

use crate::model_server::{Answer, CHAT, ModelServer};
use crate::{assert_reason, manifest, run_with_flags as run};

const DONE: &str = "open(os.environ['VERIDIFF_DONE'], 'w')";
/// Asks, and hangs up after so many seconds.
const LEAVE: &str = "import contextlib, socket, threading, time
def leave(said, seconds):
    socket.setdefaulttimeout(seconds)
    with contextlib.suppress(OSError): post(said)
    socket.setdefaulttimeout(None)
";

fn ending(message: Value, reason: &str) -> Answer {
    let choices = json!([{"message": message, "finish_reason": reason}]);
    Answer::raw(200, &json!({"choices": choices, "usage": {"completion_tokens": 1}}).to_string())
}

fn manifest_of(server: &ModelServer, agents: &[(&str, String)]) -> Value {
    let agents: Vec<_> = agents.iter().map(|(name, script)| (*name, script.as_str())).collect();
    manifest(server.model(), &agents)
}

#[test]
fn what_ends_an_agents_work_is_the_providers() {
    let server = ModelServer::start(CHAT, |request| {
        let half = json!({"content": "Let me edit it."});
        match request.body["messages"][0]["content"].as_str() {
            Some("novel") => Answer::error(400, "a refusal that nobody has seen"),
            Some("large") => Answer::raw(413, "<h1>Request Entity Too Large</h1>"),
            Some("filtered") => ending(json!({"content": ""}), "sensitive"),
            Some("malformed") => ending(half, "function_call_filter: MALFORMED_FUNCTION_CALL"),
            Some("uncalled") => ending(half, "tool_calls"),
            Some("declined") => ending(json!({"refusal": "I cannot."}), "stop"),
            Some("empty") => ending(json!({"content": ""}), "stop"),
            _ => Answer::text("Hi"),
        }
    });
    let errors = [
        ("novel", "nobody has seen"),
        ("large", "this large"),
        ("filtered", "filtered"),
        ("malformed", "MALFORMED_FUNCTION_CALL"),
        ("uncalled", "`tool_calls`"),
        ("declined", "`refusal`"),
    ];
    let names = errors.iter().map(|(name, _)| *name).chain(["empty"]);
    let agents: Vec<_> = names.map(|name| (name, format!("ask(); post('{name}')"))).collect();
    let (_project, run) = run(&manifest_of(&server, &agents), &[]);
    errors.iter().for_each(|(name, words)| assert_reason(&run, name, "error", words));
    assert_reason(&run, "empty", "failed", "ended at an empty reply");
    assert_eq!(run.result("empty")["fake_completion"], false);
}

#[test]
fn a_stream_that_is_closed_in_due_form_but_too_early_is_asked_for_again() {
    let closed =
        |choice| Answer::raw(200, &format!("data: {}\n\ndata: [DONE]\n\n", json!({"choices": [choice]})));
    let server = ModelServer::start(CHAT, move |request| match request.index {
        0 => Answer::call("shell", json!({"command": "cat riddle.txt"})),
        1 => closed(json!({"delta": {"content": "Now I will"}})),
        2 => closed(json!({"delta": {}, "finish_reason": "stop"})),
        3 => Answer::call("shell", json!({"command": "echo piano > out.txt"})),
        _ => Answer::text("Done."),
    });
    let mut manifest = manifest(server.model(), &[]);
    manifest["agents"] = json!(["builtin"]);
    run(&manifest, &[]).1.assert_verdict("builtin", "complete");
}

#[test]
fn an_agent_that_signals_done_cannot_make_an_error_while_the_provider_is_up() {
    let server = ModelServer::start(CHAT, |request| match request.body["messages"][0]["content"].as_str() {
        Some("400") => Answer::error(400, "no"),
        Some("500") => Answer::error(500, "oops").header("retry-after", "1"),
        Some("slow") => Answer::endless(": keep-alive\n\n"),
        _ => Answer::text("Hi"),
    });
    let agents = [
        ("refused", format!("ask(); post('400'); {DONE}")),
        ("stopped", format!("ask(); {DONE}\nwhile True: post('400')")),
        ("left-a-500", format!("{LEAVE}ask(); {DONE}; leave('500', 0.5)")),
        ("left-a-slow-one", format!("{LEAVE}ask(); leave('slow', 3); {DONE}")),
        ("lost-an-aside", "ask(tools=[{'function': {'name': 'sh'}}]); post('400')".into()),
    ];
    let (_project, run) = run(&manifest_of(&server, &agents), &["--jobs", "3"]);
    for (name, _) in agents {
        run.assert_verdict(name, "failed");
        assert_eq!(run.result(name)["fake_completion"], true, "{name}");
    }
}

#[test]
fn a_request_that_cannot_succeed_does_not_stop_the_agents_clock() {
    let server = ModelServer::start(CHAT, |request| match request.mentions("poison") {
        true => Answer::error(500, "oops").header("retry-after", "1"),
        false => Answer::text("Hi"),
    });
    let pester =
        "threading.Thread(target=lambda: [leave('poison', 1) for _ in range(99)], daemon=True).start()";
    let mut manifest = manifest_of(&server, &[("agent", format!("{LEAVE}{pester}; time.sleep(9); solve()"))]);
    manifest["tasks"][0]["timeout"] = "3s".into();
    assert_eq!(run(&manifest, &[]).1.result("agent")["changes"], json!([]));
}

#[test]
fn a_hang_or_a_trickle_is_an_error_but_a_model_that_rambles_is_cut_off() {
    let piece = |text: &str| format!("data: {}\n\n", json!({"choices": [{"delta": {"content": text}}]}));
    let server =
        ModelServer::start(CHAT, move |request| match request.body["messages"][0]["content"].as_str() {
            Some("hang") => Answer::endless(": keep-alive\n\n"),
            Some("trickle") => Answer::endless(&piece("a")),
            Some("ramble") => Answer::endless(&piece(&"and so on ".repeat(20))),
            _ => Answer::text("Hi"),
        });
    let scripts =
        ["hang", "trickle", "ramble"].map(|word| (word, format!("ask(); post('{word}', stream=True)")));
    let again = ("asked-again", format!("{LEAVE}ask(); leave('hang', 3); ask(); time.sleep(60)"));
    let mut manifest = manifest_of(&server, &[&scripts[..], &[again]].concat());
    manifest["tasks"][0]["timeout"] = "6s".into();
    let (_project, run) = run(&manifest, &["--jobs", "4"]);
    assert_reason(&run, "hang", "error", "stalled");
    assert_reason(&run, "trickle", "error", "stalled");
    assert_reason(&run, "asked-again", "error", "stalled");
    assert_reason(&run, "ramble", "failed", "time limit");
}

#[test]
fn a_review_keeps_to_its_timeout_and_must_say_something() {
    let server = ModelServer::start(CHAT, |request| {
        if request.mentions("+slow") {
            std::thread::sleep(Duration::from_secs(600));
        }
        match request {
            _ if request.mentions("+thinks") => Answer::text("<think>Yes, maybe</think>"),
            _ if request.mentions("+cut") => ending(json!({"content": "Let me look"}), "length"),
            _ if request.mentions("+declines") => ending(json!({"refusal": "No, I cannot."}), "stop"),
            _ => Answer::text(" "),
        }
    });
    let rows = [
        ("slow", "timeout of 2s"),
        ("mute", "empty"),
        ("thinks", "empty"),
        ("cut", "token limit"),
        ("declines", "refusal"),
    ];
    let mut manifest = manifest_of(&server, &rows.map(|(name, _)| (name, format!("solve('{name}')"))));
    manifest["tasks"][0]["checks"] = json!([{"review": "Right?", "model": "m", "timeout": "2s"}]);
    let (_project, run) = run(&manifest, &[]);
    rows.iter().for_each(|(name, words)| assert_reason(&run, name, "error", words));
}
