use std::fs;

use serde_json::json;

use crate::model_server::{Answer, CHAT, ModelServer};
use crate::{manifest, project, text, with_model};

on_local_engines!(a_setup_runs_once_and_its_folder_is_read_only);

fn a_setup_runs_once_and_its_folder_is_read_only(engine: &str) {
    let project = project(engine);
    let manifest = manifest(json!({"mine": {
        "files": "mine",
        "setup": "cp word installed; cat /proc/sys/kernel/random/uuid > stamp",
        "run": "cat /veridiff/agent/installed > hello.txt; ! touch /veridiff/agent/x 2>&- && cat /veridiff/agent/stamp",
    }}));
    project.write("mine/word", "hello\n");
    let (first, second) = (project.run(&manifest), project.run(&manifest));
    first.assert_verdict("mine", "complete");
    assert_eq!(text(&first.result("mine")["message"]).len(), 36);
    assert_eq!(first.result("mine")["message"], second.result("mine")["message"]);
    assert!(!project.path("mine/installed").exists());

    project.write("mine/word", "hullo\n");
    project.run(&manifest).assert_verdict("mine", "failed");
}

#[test]
fn the_hosts_proxy_reaches_the_setup_alone_and_its_password_is_not_stored() {
    let project = project("embedded");
    let manifest = manifest(json!({
        "good": {"setup": "test -n \"$HTTPS_PROXY\"", "run": "test -z \"$HTTPS_PROXY\" && echo hello > hello.txt"},
        "bad": {"setup": "echo no way through $HTTPS_PROXY; exit 1", "run": "true"},
    }));
    let run = project.run_with(manifest, |command| {
        command.env("HTTPS_PROXY", "http://me:open-sesame@127.0.0.1:1");
    });
    run.assert_verdict("good", "complete");
    run.assert_verdict("bad", "error");
    assert!(text(&run.result("bad")["reason"]).contains("no way through"));
    for entry in walkdir::WalkDir::new(project.path("")).into_iter().flatten() {
        let content = if entry.file_type().is_file() { fs::read(entry.path()).unwrap() } else { Vec::new() };
        assert!(memchr::memmem::find(&content, b"open-sesame").is_none(), "{}", entry.path().display());
    }
}

#[test]
fn a_shipped_agent_that_cannot_start_is_not_the_models_failure() {
    let server = ModelServer::start(CHAT, |_| Answer::text("Done."));
    let setup =
        "mkdir bin; printf '#!/bin/sh\\necho libc.so.6 is too old; exit 127' > bin/codex; chmod +x bin/codex";
    let run = project("embedded").run(with_model(json!({"codex": {"setup": setup}}), server.model()));
    run.assert_verdict("codex", "error");
    let reason = text(&run.result("codex")["reason"]);
    assert!(reason.contains("libc.so.6 is too old") && reason.contains("glibc"), "{reason}");

    let slow = setup.replace("exit 127", "sleep 600");
    let mut manifest = with_model(json!({"codex": {"setup": slow}}), server.model());
    manifest["defaults"] = json!({"timeout": "1s"});
    let run = project("embedded").run(manifest);
    run.assert_verdict("codex", "error");
    assert!(text(&run.result("codex")["reason"]).contains("before it asked the model"));
}
