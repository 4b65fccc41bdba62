use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::{Value, json};

use crate::server::{Server, reply};
use crate::{assert_undelivered, deliver, manifest, remote, site, task};

on_local_engines!(incident_9_the_page_answers_200_but_is_thin_or_its_image_is_an_error_page);

const WEBP: &[u8] = b"RIFF\x1a\0\0\0WEBPVP8L\x0d\0\0\0\x2f\0\0\0\x10\x07\x10\x11\x11\x88\x88\xfe\x07\0";
const HTML: &str = "200 OK\r\nContent-Type: text/html";

pub fn post(id: &str, url: &str, timeout: &str) -> Value {
    let deliver =
        json!({ "remote": "origin", "url": url, "min_size": 5000, "timeout": timeout, "interval": "100ms" });
    task(id, &format!("echo {id} > {id}.md"), deliver)
}

fn page(markup: &str) -> Vec<u8> {
    reply(HTML, format!("<!doctype html>{markup}{}", "<p>Words.</p>".repeat(400)))
}

fn incident_9_the_page_answers_200_but_is_thin_or_its_image_is_an_error_page(engine: &str) {
    let project = site(engine, &[]);
    let server = Server::start(|request| match request.path.as_str() {
        "/thin/" => reply(HTML, "x".repeat(4999)),
        "/sound/" | "/broken/" => page("<img src=hero.webp>"),
        "/sound/hero.webp" => reply("200 OK\r\nContent-Type: application/octet-stream", WEBP),
        _ => reply("200 OK\r\nContent-Type: image/webp", "<!doctype html><h1>Not found</h1>"),
    });
    let run = deliver(
        &project,
        &["thin", "broken", "sound"].map(|id| post(id, &server.url(&format!("/{id}/")), "300ms")),
    );
    assert_undelivered(&run, "thin", "has 4999 bytes");
    assert_undelivered(&run, "broken", "/broken/hero.webp is an HTML");
    run.assert_verdict("sound", "complete");
    assert_eq!((run.code, run.results.len()), (Some(1), 3));
    assert_eq!(remote(&project, &["rev-list", "--count", "main"]), "4");
}

#[test]
fn a_slow_deployment_is_waited_for_and_holds_up_no_other_trial() {
    static SECOND_IS_OUT: AtomicBool = AtomicBool::new(false);
    let project = site("embedded", &[]);
    let server = Server::start(|request| match (request.path.as_str(), request.repeat) {
        ("/first", _) if !SECOND_IS_OUT.load(Ordering::Relaxed) => reply("404 Not Found", ""),
        ("/first", _) => reply("301 Moved\r\nLocation: /posts/first/", ""),
        ("/posts/first/", _) => {
            page("<picture><source srcset='a.webp?w=1&amp;h=1 1x, late.webp 2x'></picture>")
        }
        ("/posts/first/a.webp?w=1&h=1", _) | ("/posts/first/late.webp", 2..) => reply("200 OK", WEBP),
        ("/second", _) => {
            SECOND_IS_OUT.store(true, Ordering::Relaxed);
            page("<img src='data:image/svg+xml,%3Csvg/%3E'>")
        }
        _ => reply("503 Deploying", ""),
    });
    let tasks = ["first", "second"].map(|id| post(id, &server.url(&format!("/{id}")), "60s"));
    let run = project.run_with(manifest(&tasks), |command| {
        command.args(["--deliver", "--jobs", "1"]);
    });
    run.assert_verdict("first", "complete");
    run.assert_verdict("second", "complete");
    assert_eq!(server.requests().iter().filter(|request| request.path.contains("a.webp")).count(), 1);
}

#[test]
fn each_way_that_a_page_can_be_wrong_is_named() {
    let project = site("embedded", &[]);
    let server = Server::start(|request| match request.path.as_str() {
        "/loop" => reply("302 Found\r\nLocation: /loop", ""),
        "/preview" => page("<meta property=og:image content=/card.png>"),
        "/inline" => page("<img src='data:image/png;base64,bm90IGFuIGltYWdl'>"),
        "/local" => page("<img src='file:///workspace/a.png'>"),
        "/torn" => b"HTTP/1.1 200 OK\r\nContent-Length: 9000\r\n\r\n<html>".into(),
        _ => reply("404 Not Found", "x".repeat(6000)),
    });
    let rows = [
        ("absent", "answers 404"),
        ("loop", "redirects more than"),
        ("preview", "/card.png answers 404"),
        ("inline", "is not an image"),
        ("local", "is not on the web"),
        ("torn", "cannot be fetched"),
    ];
    let run = deliver(&project, &rows.map(|(id, _)| post(id, &server.url(&format!("/{id}")), "100ms")));
    rows.iter().for_each(|(id, evidence)| assert_undelivered(&run, id, evidence));
}

#[test]
fn a_run_that_is_killed_while_it_polls_resumes_without_a_second_commit() {
    static DEPLOYED: AtomicBool = AtomicBool::new(false);
    let project = site("embedded", &[]);
    let server =
        Server::start(
            |_| if DEPLOYED.load(Ordering::Relaxed) { page("") } else { reply("404 Not Found", "") },
        );
    let mut task = post("post", &server.url("/"), "60s");
    task["env"]["SCRIPT"] = "echo $VERIDIFF_SESSION > $VERIDIFF_SESSION.md".into();
    let (mut command, folder) = project.run_command(manifest(&[task]));
    let mut child = command.arg("--deliver").stderr(std::process::Stdio::null()).spawn().unwrap();
    while server.requests().is_empty() {
        assert_eq!(child.try_wait().unwrap(), None);
        std::thread::sleep(std::time::Duration::from_millis(20));
    }
    child.kill().unwrap();
    let killed = crate::Run::new(child.wait_with_output().unwrap(), folder.clone());
    assert!(killed.results.iter().all(|result| result["verdict"] != "complete"));

    DEPLOYED.store(true, Ordering::Relaxed);
    let resumed = project.veridiff().arg("resume").arg(&folder).output().unwrap();
    crate::Run::new(resumed, folder).assert_verdict("post", "complete");
    assert_eq!(remote(&project, &["rev-list", "--count", "main"]), "2");
}
