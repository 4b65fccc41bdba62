//! A provider that is down is waited for, and whatever it does to an agent is not the model's failure.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::common::{Project, Run};
use crate::model_server::{Answer, CHAT, ModelServer};
use crate::{assert_reason, manifest, project};

fn run(manifest: &Value, arguments: &[&str]) -> (Project, Run) {
    let project = project("embedded");
    let run = project.run_with(manifest, |command| _ = command.args(arguments));
    (project, run)
}

fn refusal(status: u16, error: Value) -> Answer {
    Answer::raw(status, &json!({"error": error}).to_string()).header("retry-after", "0")
}

/// Refuses everything for some seconds after its first reply.
fn down_for(seconds: u64, refusal: Answer) -> ModelServer {
    let since = OnceLock::new();
    ModelServer::start(CHAT, move |request| {
        let is_down = request.index > 0 && since.get_or_init(Instant::now).elapsed().as_secs() < seconds;
        if is_down { refusal.clone() } else { Answer::text("Hi") }
    })
}

#[test]
fn an_outage_a_quota_and_a_passing_402_cost_no_verdict_and_none_of_the_agents_time() {
    let in_flight =
        json!({"code": 402, "message": "Wait", "metadata": {"limit_source": "openrouter_in_flight_budget"}});
    let servers = [
        ("outage", down_for(7, Answer::error(503, "down"))),
        ("quota", down_for(7, refusal(429, json!({"code": "1308", "message": "It resets at 06:00"})))),
        ("credit", down_for(7, refusal(402, in_flight))),
    ];
    let chat = ModelServer::start(CHAT, |_| Answer::raw(200, "{}"));
    let mut manifest = manifest(json!({}), &[("agent", "ask(); solve(ask())")]);
    manifest["models"] = servers.iter().map(|(name, server)| (name.to_string(), server.model())).collect();
    (manifest["attempts"], manifest["tasks"][0]["timeout"]) = (json!(2), json!("6s"));
    let (_project, run) =
        run(&manifest, &["--jobs", "1", "--notify", &format!("{}/chat/completions", chat.url)]);
    assert_eq!((run.code, run.results.len()), (Some(0), 6), "{}{}", run.stdout, run.stderr);
    assert!(run.results.iter().all(|result| result["usage"]["requests"] == 2), "{:#?}", run.results);
    let told: Vec<_> = chat.requests().iter().map(|it| it.body["text"].to_string()).collect();
    for said in [&run.stderr, &told.concat()] {
        for words in
            ["Waiting for model `quota` until 2", "It resets at 06:00", "Model `outage` answers again"]
        {
            assert!(said.contains(words), "{words}: {said}");
        }
    }
    assert!(
        told.last().unwrap().contains(r"The run has ended: 6 complete\nSpent: 12 model requests"),
        "{told:?}"
    );
}

#[test]
fn other_models_go_on_and_an_agent_that_would_not_wait_starts_again() {
    let served = Arc::new(AtomicUsize::new(0));
    let seen = served.clone();
    let up = ModelServer::start(CHAT, move |_| {
        served.fetch_add(1, SeqCst);
        Answer::text("Hi")
    });
    let since = OnceLock::new();
    let down = ModelServer::start(CHAT, move |_| {
        if since.get_or_init(Instant::now).elapsed().as_secs() < 3 || seen.load(SeqCst) < 3 {
            Answer::error(503, "down")
        } else {
            Answer::text("Hi")
        }
    });
    let impatient = "import socket; socket.setdefaulttimeout(1); solve(ask())";
    let mut manifest = manifest(json!({}), &[("agent", impatient)]);
    manifest["models"] = json!({"down": down.model(), "up": up.model()});
    let mut task = manifest["tasks"][0].clone();
    let tasks = ["a", "b", "c"].map(|id| {
        task["id"] = id.into();
        task.clone()
    });
    manifest["tasks"] = json!(tasks);
    let (_project, run) = run(&manifest, &["--jobs", "1", "--wait", "2m"]);
    assert_eq!((run.code, run.results.len()), (Some(0), 6), "{}{}", run.stdout, run.stderr);
    assert!(run.stderr.contains("trying a--agent--down again"), "{}", run.stderr);
}

#[test]
fn the_wait_has_an_end_and_is_not_for_a_request_that_alone_fails() {
    let server = ModelServer::start(CHAT, |_| Answer::error(503, "down"));
    let (_project, over) =
        run(&manifest(server.model(), &[("one", "ask()"), ("two", "ask()")]), &["--wait", "1s"]);
    assert_reason(&over, "one", "error", "waited 1s");
    assert_reason(&over, "two", "error", "resume the run");

    let server = ModelServer::start(CHAT, |it| {
        if it.mentions("poison") { Answer::error(500, "oops") } else { Answer::text("Hi") }
    });
    let (_project, alone) =
        run(&manifest(server.model(), &[("one", "ask('poison')"), ("two", "solve(ask())")]), &[]);
    assert_reason(&alone, "one", "error", "tried 6 times");
    assert!(
        alone.result("two")["verdict"] == "complete" && !alone.stderr.contains("Waiting"),
        "{}",
        alone.stderr
    );
}

#[test]
fn a_spending_limit_stops_the_model_at_once_even_after_a_good_reply() {
    for (answer, words) in [
        (Answer::error(400, "You have reached your specified API usage limits."), "top up"),
        (
            refusal(429, json!({"message": "No", "details": {"error_code": "enforced_spend_limit_reached"}})),
            "top up",
        ),
        (refusal(422, json!({"type": "budget_exceeded", "message": "No"})), "top up"),
        (refusal(429, json!({"code": "1113", "message": "No"})), "api/coding/paas/v4"),
        (refusal(400, json!({"code": "1211", "message": "No"})), "`model`"),
        (Answer::raw(200, r#"{"code":401,"msg":"token expired","success":false}"#), "key_env"),
    ] {
        let server = down_for(600, answer);
        let agents = [("one", "ask(); ask()"), ("two", "ask()")];
        let (_project, run) = run(&manifest(server.model(), &agents), &["--jobs", "1"]);
        assert_reason(&run, "one", "error", words);
        assert_reason(&run, "two", "error", words);
        assert_eq!(server.requests().len(), 2, "{words}");
    }
}

#[test]
fn what_ends_an_agents_work_is_the_providers_unless_the_agent_signals_done() {
    let stopped = |reason: &str| {
        let choice = json!({"message": {"content": ""}, "finish_reason": reason});
        Answer::raw(200, &json!({"choices": [choice]}).to_string())
    };
    let server =
        ModelServer::start(CHAT, move |request| match request.body["messages"][0]["content"].as_str() {
            Some("novel") => Answer::error(400, "a refusal that nobody has seen"),
            Some("large") => Answer::raw(413, "<h1>Request Entity Too Large</h1>"),
            Some("filtered") => stopped("sensitive"),
            Some("empty") => stopped("MALFORMED_FUNCTION_CALL"),
            _ => Answer::text("Hi"),
        });
    let scripts =
        ["novel", "large", "filtered", "empty"].map(|word| (word, format!("ask(); post('{word}')")));
    let mut agents: Vec<_> = scripts.iter().map(|(name, script)| (*name, script.as_str())).collect();
    agents.push(("signals", "ask(); post('novel'); open(os.environ['VERIDIFF_DONE'], 'w')"));
    let (_project, run) = run(&manifest(server.model(), &agents), &[]);
    assert_reason(&run, "novel", "error", "nobody has seen");
    assert_reason(&run, "large", "error", "this large");
    assert_reason(&run, "filtered", "error", "filtered");
    for (name, is_fake) in [("empty", false), ("signals", true)] {
        run.assert_verdict(name, "failed");
        assert_eq!(run.result(name)["fake_completion"], is_fake, "{name}");
    }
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
    let mut manifest = manifest(server.model(), &scripts.each_ref().map(|(name, it)| (*name, it.as_str())));
    manifest["tasks"][0]["timeout"] = "6s".into();
    let (_project, run) = run(&manifest, &["--jobs", "3"]);
    assert_reason(&run, "hang", "error", "stalled");
    assert_reason(&run, "trickle", "error", "stalled");
    assert_reason(&run, "ramble", "failed", "time limit");
}

#[test]
fn a_review_keeps_to_its_timeout_and_must_say_something() {
    let server = ModelServer::start(CHAT, |request| {
        if request.mentions("+slow") {
            std::thread::sleep(Duration::from_secs(600));
        }
        Answer::text(" ")
    });
    let mut manifest = manifest(server.model(), &[("slow", "solve('slow')"), ("mute", "solve('mute')")]);
    manifest["tasks"][0]["checks"] = json!([{"review": "Right?", "model": "m", "timeout": "2s"}]);
    let (_project, run) = run(&manifest, &[]);
    assert_reason(&run, "slow", "error", "timeout of 2s");
    assert_reason(&run, "mute", "error", "empty");
}

#[test]
fn a_registry_that_limits_pulls_is_asked_again() {
    let limited = json!({"errors": [{"code": "TOOMANYREQUESTS", "message": "pull rate limit"}]}).to_string();
    let registry = ModelServer::start_anywhere(move |_| Answer::raw(429, &limited));
    let mut manifest = manifest(json!({"url": registry.url}), &[("agent", "solve()")]);
    manifest["tasks"][0]["image"] = format!("127.0.0.1:{}/shop:1", registry.port).into();
    let (_project, run) = run(&manifest, &[]);
    assert_reason(&run, "agent", "error", "limits pulls");
    assert_eq!(run.stderr.matches("trying riddle again").count(), 2, "{}", run.stderr);
}
