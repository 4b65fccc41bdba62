//! The manifests under `manifests/`. Their providers and agents are swapped for local ones.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::Command;

use serde_json::json;

use crate::common::{Project, Run, git};
use crate::model_server::{Answer, CHAT, ModelServer};

/// A copy of the folder, and the text of one manifest, which is valid as it stands.
fn example(name: &str) -> (Project, String) {
    let project = Project::new("embedded");
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/manifests/.");
    assert!(Command::new("cp").args(["-r", folder]).arg(project.path("")).status().unwrap().success());
    let mut dry_run = project.veridiff();
    dry_run
        .args(["run", name, "--dry-run"])
        .envs([("ZAI_API_KEY", "unused"), ("ANTHROPIC_API_KEY", "unused")]);
    let output = dry_run.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let text = fs::read_to_string(project.path(name)).unwrap();
    (project, text)
}

fn run(project: &Project, manifest: &str, arguments: &[&str]) -> Run {
    let server = ModelServer::start(CHAT, |_| Answer::text("Done."));
    let models = project.write("models.yaml", json!({"models": {"scripted": server.model()}}).to_string());
    project.run_with(manifest, |command| {
        command.arg("--models").arg(models).args(["--attempts", "1"]).args(arguments);
    })
}

#[test]
fn every_example_task_is_solved_by_its_reference_and_not_by_doing_nothing() {
    let examples =
        [("glm-5.yaml", "openclaw", 2), ("nightly.yaml", "opencode", 2), ("small-tasks.yaml", "builtin", 24)];
    for (name, adapter, tasks) in examples {
        let (project, text) = example(name);
        let run =
            run(&project, &text.replace(&format!("{{ use: {adapter} }}"), "reference\n  idle: nop"), &[]);
        assert_eq!(run.results.len(), 2 * tasks, "{name}: {}", run.stderr);
        for result in &run.results {
            let expected = if result["agent"] == "idle" { "failed" } else { "complete" };
            assert_eq!(result["verdict"], expected, "{name}: {result:#}");
            assert!(!result["findings"].to_string().contains("checks-prove-nothing"), "{name}: {result:#}");
        }
    }
}

#[test]
fn the_blog_post_is_pushed_and_its_page_confirmed() {
    let (project, text) = example("blog.yaml");
    project.commit("blog/site", &[]);
    let site = project.path("blog/site");
    git(&site, &["config", "receive.denyCurrentBranch", "updateInstead"]);
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = format!("http://{}", listener.local_addr().unwrap());
    let page = site.join("posts/rounding.html");
    std::thread::spawn(move || {
        for mut connection in listener.incoming().flatten() {
            BufReader::new(&connection).lines().map_while(Result::ok).find(String::is_empty);
            let page = fs::read_to_string(&page).unwrap_or_default();
            let _ = write!(connection, "HTTP/1.1 200 OK\r\nconnection: close\r\n\r\n{page}");
        }
    });
    let manifest = text.replace("{ use: openclaw }", "reference").replace("https://example.org", &address);
    run(&project, &manifest, &["--deliver"]).assert_verdict("rounding-post", "complete");
    assert_eq!(git(&site, &["show", "--name-only", "--format=", "main"]), "index.html\nposts/rounding.html");
}
