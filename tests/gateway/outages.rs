//! A provider that is down is waited for.

use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::process::Stdio;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant, SystemTime};

use serde_json::{Value, json};

use crate::model_server::{Answer, CHAT, ModelServer};
use crate::{assert_reason, manifest, project, repeat_task, run_with_flags as run};

fn refusal(status: u16, error: Value) -> Answer {
    Answer::raw(status, &json!({"error": error}).to_string()).header("retry-after", "0")
}

/// Z.ai's refusal, which is in Beijing's time, and the time of its reset in UTC.
fn quota(resets_in: Duration) -> (Answer, String) {
    let time = |time| humantime::format_rfc3339_seconds(time).to_string();
    let reset = SystemTime::now() + resets_in;
    let local = time(reset + Duration::from_secs(8 * 3600)).replace('T', " ").replace('Z', "");
    (
        refusal(429, json!({"code": "1308", "message": format!("Your limit will reset at {local}")})),
        time(reset),
    )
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
    let (quota, reset) = quota(Duration::from_secs(3600));
    let servers = [
        ("outage", down_for(7, Answer::error(503, "down"))),
        ("quota", down_for(7, quota)),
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
    assert!(run.results.iter().all(|result| result["seconds"].as_f64() < Some(7.0)), "{:#?}", run.results);
    let told: Vec<_> = chat.requests().iter().map(|it| it.body["text"].to_string()).collect();
    for said in [&run.stderr, &told.concat()] {
        for words in
            ["Waiting for model `quota` until 2", &format!("back at {reset}"), "Model `outage` answers again"]
        {
            assert!(said.contains(words), "{words}: {said}");
        }
    }
    assert!(
        told.last().unwrap().contains(r"The run has ended: 6 complete\nSpent: 15 model requests"),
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
    repeat_task(&mut manifest, ["a", "b", "c"]);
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
        assert_eq!(server.requests().len(), 3, "{words}");
    }
}

#[test]
fn a_balance_that_pays_only_for_a_probe_stops_the_model() {
    let server = ModelServer::start(CHAT, |request| match request.index == 0 || request.is_probe() {
        true => Answer::text("Hi"),
        false => Answer::raw(402, r#"{"error": "This request needs more credits"}"#),
    });
    let agents = [("one", "ask(); ask()"), ("two", "ask()")];
    let (_project, run) = run(&manifest(server.model(), &agents), &["--jobs", "1"]);
    agents.iter().for_each(|(name, _)| assert_reason(&run, name, "error", "top up"));
    assert_eq!(run.result("two")["usage"]["requests"], 0);
}

#[test]
fn a_plan_that_refuses_every_probe_is_back_when_an_agent_is_answered() {
    let server = ModelServer::start(CHAT, |request| match request.index {
        _ if request.is_probe() => Answer::raw(403, "This plan is only for coding agents"),
        1..6 => Answer::error(403, "You are at your usage limit"),
        _ => Answer::text("Hi"),
    });
    let (_project, run) =
        run(&manifest(server.model(), &[("agent", "ask(); solve(ask())")]), &["--wait", "20s"]);
    run.assert_verdict("agent", "complete");
    assert!(run.stderr.contains("Model `m` answers again"), "{}", run.stderr);
}

#[test]
fn a_refusal_that_a_probe_does_not_get_stops_no_model() {
    let server = ModelServer::start(CHAT, |request| match request.index {
        1 => Answer::error(401, "a slip"),
        _ if request.mentions("quoted") => Answer::error(400, "there is no tool 'test_budget_exceeded'"),
        _ => Answer::text("Hi"),
    });
    let agents = [("slip", "ask(); solve(ask())"), ("quoted", "ask('quoted')"), ("later", "solve(ask())")];
    let (_project, run) = run(&manifest(server.model(), &agents), &["--jobs", "1"]);
    assert_reason(&run, "quoted", "error", "only of this request");
    run.assert_verdict("slip", "complete");
    run.assert_verdict("later", "complete");
}

#[test]
fn an_outage_of_any_shape_costs_no_verdict() {
    let half = r#"data: {"choices": [{"delta": {"content": "Half"}}]}"#;
    let shapes = [
        ("page", Answer::raw(200, "<html>Maintenance</html>")),
        ("missing", Answer::raw(404, "404 page not found")),
        ("empty", Answer::text("").usage(0, 0, 0)),
        ("midway", Answer::raw(200, &format!("{half}\n\ndata: {}\n\n", json!({"error": "Overloaded"})))),
        ("hang", Answer::endless(": keep-alive\n\n")),
    ];
    let servers = shapes.map(|(name, answer)| (name, down_for(7, answer)));
    let script =
        "import socket; socket.setdefaulttimeout(5); ask(); assert '[DONE]' in post(stream=True)[1]; solve()";
    let mut manifest = manifest(json!({}), &[("agent", script)]);
    manifest["models"] = servers.iter().map(|(name, server)| (name.to_string(), server.model())).collect();
    let (_project, run) = run(&manifest, &["--jobs", "5", "--wait", "12s"]);
    assert_eq!((run.code, run.results.len()), (Some(0), 5), "{}{}", run.stdout, run.stderr);
    for (name, _) in servers {
        assert!(run.stderr.contains(&format!("Model `{name}` answers again")), "{name}: {}", run.stderr);
    }
}

#[test]
fn a_request_for_which_a_busy_provider_has_no_room_is_tried_for_longer() {
    let server = ModelServer::start(CHAT, |request| match request.is_probe() || request.index > 12 {
        true => Answer::text("Hi"),
        false => Answer::error(429, "tokens per minute"),
    });
    let (_project, run) = run(&manifest(server.model(), &[("agent", "solve(ask())")]), &[]);
    run.assert_verdict("agent", "complete");
    assert_eq!(server.requests().iter().filter(|request| !request.is_probe()).count(), 9);
}

#[test]
fn a_long_wait_that_is_asked_of_one_request_pauses_no_other() {
    let server = ModelServer::start(CHAT, |request| match request.mentions("huge") {
        true => Answer::error(429, "tokens per minute").header("retry-after", "3600"),
        false => Answer::text("Hi"),
    });
    let agents = [("huge", "ask('huge')"), ("small", "solve(ask())")];
    let (_project, run) = run(&manifest(server.model(), &agents), &["--jobs", "1"]);
    assert_reason(&run, "huge", "error", "3600 seconds");
    assert!(
        run.result("small")["verdict"] == "complete" && !run.stderr.contains("Waiting"),
        "{}",
        run.stderr
    );
}

#[test]
fn an_address_that_never_answered_is_waited_for_and_named_at_once() {
    // Its connections are accepted and dropped, as by a tunnel whose far end is gone.
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/v1", listener.local_addr().unwrap());
    std::thread::spawn(move || listener.incoming().for_each(drop));
    let project = project("embedded");
    let (mut command, _) = project.run_command(manifest(json!({"url": url}), &[("agent", "ask()")]));
    let mut runner = command.stderr(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(runner.stderr.take().unwrap()).lines().map_while(Result::ok);
    let told = lines.find(|line| line.starts_with("Waiting for model `m`"));
    runner.kill().and_then(|()| runner.wait()).unwrap();
    assert!(told.unwrap().contains(&format!("check that {url}/chat/completions is right")));
}

#[test]
fn a_model_whose_wait_runs_out_does_not_stop_the_others() {
    let (up, down) =
        (down_for(0, Answer::text("")), ModelServer::start(CHAT, |_| Answer::error(503, "down")));
    let mut manifest = manifest(json!({}), &[("agent", "import time; time.sleep(0.2); solve(ask())")]);
    manifest["models"] = json!({"down": down.model(), "up": up.model()});
    repeat_task(&mut manifest, 0..30);
    let (_project, run) = run(&manifest, &["--jobs", "1", "--wait", "8s"]);
    assert!(run.stdout.contains("60 trials: 30 complete, 30 error"), "{}{}", run.stdout, run.stderr);
}

#[test]
fn a_paused_reviewer_holds_up_no_other_task() {
    let since = OnceLock::new();
    let reviewer =
        ModelServer::start(CHAT, move |_| match since.get_or_init(Instant::now).elapsed().as_secs() {
            ..5 => Answer::error(503, "down"),
            _ => Answer::text("Yes"),
        });
    let mut manifest = manifest(reviewer.model(), &[("agent", "solve()")]);
    manifest["agents"]["agent"]["models"] = json!([]);
    repeat_task(&mut manifest, ["reviewed", "plain"]);
    manifest["tasks"][0]["checks"] = json!([{"review": "Right?", "model": "m"}]);
    let (_project, run) = run(&manifest, &["--jobs", "1"]);
    assert_eq!((run.code, &run.results[0]["task"]), (Some(0), &json!("plain")), "{}", run.stderr);
}

#[test]
fn a_reviewer_that_hangs_is_probed_and_paused() {
    let server = ModelServer::start(CHAT, |request| match request.is_probe() {
        true => Answer::error(503, "down"),
        false => Answer::endless(": keep-alive\n\n"),
    });
    let mut manifest = manifest(server.model(), &[("first", "solve()"), ("second", "solve()")]);
    manifest["tasks"][0]["checks"] = json!([{"review": "Right?", "model": "m", "timeout": "1s"}]);
    let (_project, run) = run(&manifest, &["--jobs", "1", "--wait", "2s"]);
    assert_reason(&run, "first", "error", "timeout of 1s");
    assert!(run.stderr.contains("Waiting for model `m`"), "{}", run.stderr);
}

#[test]
fn a_quota_that_resets_long_after_the_wait_is_not_waited_for() {
    let server = down_for(600, quota(Duration::from_secs(5 * 86_400)).0);
    let (_project, run) = run(&manifest(server.model(), &[("agent", "ask(); ask()")]), &[]);
    assert_reason(&run, "agent", "error", "past --wait");
}

#[test]
fn a_registry_that_limits_pulls_is_asked_again_if_it_says_in_time() {
    let limited = json!({"errors": [{"code": "TOOMANYREQUESTS", "message": "pull rate limit"}]}).to_string();
    // The wait that it asks for, `--wait`, and the retries.
    for (asked, wait, retries) in [("0", "8s", 3), ("2", "3s", 1), ("3600", "59m", 0)] {
        let answer = Answer::raw(429, &limited).header("retry-after", asked);
        let registry = ModelServer::start_anywhere(move |_| answer.clone());
        let mut manifest = manifest(json!({"url": registry.url}), &[("agent", "solve()")]);
        manifest["tasks"][0]["image"] = format!("127.0.0.1:{}/shop:1", registry.port).into();
        let (_project, run) = run(&manifest, &["--wait", wait]);
        assert_reason(&run, "agent", "error", &format!("{asked} seconds); the registry limits pulls"));
        assert_eq!(run.stderr.matches("trying riddle again").count(), retries, "{}", run.stderr);
    }
}
