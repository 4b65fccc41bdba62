//! A key in a model's URL reaches the provider, and nothing that is stored or shown.

use std::fs;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::json;

use crate::common::Run;
use crate::model_server::{Answer, CHAT, ModelServer};
use crate::{project, with_model};

const KEY: &str = "AIza-0123456789";

#[test]
fn a_key_in_the_url_is_never_stored_and_a_resume_finds_it_again() {
    let refuses = Arc::new(AtomicBool::new(true));
    let switch = refuses.clone();
    let server = ModelServer::start(CHAT, move |request| match switch.load(Ordering::Relaxed) {
        true => Answer::error(401, &format!("no access to {}", request.path)),
        false => Answer::text(&format!("I was asked at {}", request.path)),
    });
    let query = format!("?api-version=2024-10-21&key={KEY}");
    let url = format!("{}{query}", server.url);
    let project = project("embedded");
    let first = project.run(with_model(json!(["builtin"]), json!({ "url": url })));
    first.assert_verdict("builtin", "error");
    assert!(
        fs::read_to_string(first.folder.join("run.json"))
            .unwrap()
            .contains("?api-version=2024-10-21&key=[withheld]")
    );
    let bundled =
        project.veridiff().args(["bundle", "veridiff.yaml", "--output", "bundle"]).output().unwrap();
    assert!(bundled.status.success(), "{bundled:?}");

    let resume = |variable: Option<&str>| {
        let (mut command, asked) = (project.veridiff(), server.requests().len());
        command.arg("resume").arg(&first.folder).envs(variable.map(|url| ("VERIDIFF_URL_SCRIPTED", url)));
        let run = Run::new(command.output().unwrap(), first.folder.clone());
        assert!(!format!("{}{}", run.stdout, run.stderr).contains(KEY));
        (run, server.requests().len() > asked)
    };
    assert!(resume(None).1, "the manifest has the key");
    fs::remove_file(project.path("veridiff.yaml")).unwrap();
    let (stuck, asked) = resume(None);
    assert!(!asked && stuck.stderr.contains("export VERIDIFF_URL_SCRIPTED"), "{}", stuck.stderr);
    refuses.store(false, Ordering::Relaxed);
    resume(Some(&url)).0.assert_verdict("builtin", "failed");

    let unbundled = project.veridiff().args(["run", "bundle", "--engine", "embedded"]).output().unwrap();
    assert!(String::from_utf8_lossy(&unbundled.stderr).contains("key=[withheld]"), "{unbundled:?}");
    assert!(server.requests().iter().all(|request| request.path.ends_with(&query)));
    assert!(!format!("{}{}", first.stdout, first.stderr).contains(KEY));
    let found = Command::new("grep").args(["-rl", KEY]).arg(project.path("")).output().unwrap();
    assert_eq!(String::from_utf8_lossy(&found.stdout), "");
}
