use std::time::Duration;

use serde_json::{Value, json};

use crate::common::{Project, Run};
use crate::server::{Server, reply};
use crate::{assert_nowhere, manifest, pages, site, task};

const TOKEN: &str = "AAHsecretTokenXYZ";

fn notify(project: &Project, tasks: &[Value], url: &str) -> Run {
    let run = project.run_with(manifest(tasks), |command| {
        command.env("VERIDIFF_NOTIFY", url).args(tasks[0]["deliver"].is_object().then_some("--deliver"));
    });
    assert_nowhere(&run, TOKEN);
    run
}

/// Its reason for giving up is long, and is markup in either service.
fn loud(id: &str) -> Value {
    let script =
        "echo x > x.md; { printf '<!channel> @all '; yes '😀&' | head -n 20000; } | tee $VERIDIFF_GIVE_UP";
    task(id, script, json!(false))
}

#[test]
fn telegram_gets_plain_text_within_its_limits_and_is_obeyed_when_it_says_wait() {
    let server = Server::start(|request| match request.repeat {
        0 => {
            reply("429 Too Many Requests", r#"{"ok":false,"error_code":429,"parameters":{"retry_after":2}}"#)
        }
        _ => reply("200 OK", r#"{"ok":true}"#),
    });
    let path = format!("/bot123:{TOKEN}/sendMessage?chat_id=42");
    let run =
        notify(&site("embedded", &[]), &[loud("post")], &server.url(&format!("{path}&parse_mode=HTML")));
    let [refused, sent] = &server.requests()[..] else { panic!("{}", run.stderr) };
    assert!(sent.at - refused.at >= Duration::from_secs(2));
    assert_eq!((&sent.path, sent.headers["content-type"].as_str()), (&path, "application/json"));
    let body = sent.json();
    let text = body["text"].as_str().unwrap();
    assert!(text.contains("post") && text.contains("failed") && text.contains("<!channel>"), "{text}");
    let units = text.encode_utf16().count() as u64;
    assert!(units <= 4096 && sent.body.len() < 64_000);
    let block = &body["entities"][0];
    assert_eq!(block["offset"].as_u64().unwrap() + block["length"].as_u64().unwrap(), units);
    assert_eq!(body["result"]["verdict"], "failed");
    assert!(!run.stderr.contains("notification"), "{}", run.stderr);
}

#[test]
fn slack_gets_escaped_text_once_a_second() {
    let server = Server::start(|_| reply("200 OK", "ok"));
    let run = notify(
        &site("embedded", &[]),
        &[loud("a"), loud("b")],
        &server.url(&format!("/services/T0/B0/{TOKEN}")),
    );
    let [first, second] = &server.requests()[..] else { panic!("{}", run.stderr) };
    assert!(second.at - first.at >= Duration::from_secs(1));
    let body = first.json();
    let text = body["text"].as_str().unwrap();
    assert!(
        text.contains("&lt;!channel&gt;") && !text.contains('<') && text.chars().count() <= 4000,
        "{text}"
    );
    assert_eq!(body["mrkdwn"], false);
}

#[test]
fn a_failed_deployment_is_notified_after_the_trial_was() {
    let server = Server::start(|_| reply("200 OK", "thin"));
    let tasks = [pages::post("post", &server.url("/post/"), "200ms")];
    let run = notify(&site("embedded", &[]), &tasks, &server.url(&format!("/hook/{TOKEN}")));
    let bodies: Vec<_> =
        server.requests().iter().filter(|request| request.path != "/post/").map(|r| r.json()).collect();
    let [ended, undelivered] = &bodies[..] else { panic!("{bodies:?}") };
    assert_eq!(ended["result"]["verdict"], "complete");
    assert_eq!(&undelivered["result"], run.result("post"));
    assert!(undelivered["text"].as_str().unwrap().contains("not-delivered"));
}

#[test]
fn a_failed_notification_is_a_warning_that_never_holds_the_url() {
    let project = site("embedded", &[]);
    let server = Server::start(|request| match request.path.split('/').nth(1).unwrap() {
        "echoes" => reply("404 Not Found", format!("Cannot POST {}", request.path)),
        "explains" => reply("400 Bad Request", r#"{"ok":false,"description":"Bad Request: chat not found"}"#),
        "redirects" => reply("307 Moved\r\nLocation: /explains", ""),
        _ => Vec::new(),
    });
    let tasks = [task("post", "echo post > post.md", json!(false))];
    for (path, cause) in
        [("echoes", "404"), ("explains", "chat not found"), ("redirects", "307"), ("hangs-up", "broke")]
    {
        let run = notify(&project, &tasks, &server.url(&format!("/{path}/{TOKEN}")));
        assert_eq!(run.code, Some(0), "{}", run.stderr);
        assert!(
            run.stderr.contains("a notification was not sent") && run.stderr.contains(cause),
            "{}",
            run.stderr
        );
    }

    let mistyped = project.run_with(manifest(&tasks), |command| {
        command.args(["--notify", TOKEN]);
    });
    assert!(mistyped.code == Some(2) && !mistyped.stderr.contains(TOKEN), "{}", mistyped.stderr);
    let help = project.veridiff().args(["run", "--help"]).env("VERIDIFF_NOTIFY", TOKEN).output().unwrap();
    assert!(!String::from_utf8_lossy(&help.stdout).contains(TOKEN));
}
