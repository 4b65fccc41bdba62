use serde_json::{Value, json};

use crate::{manifest, project, text};

const FIX: &str = "--- a/hello.txt\n+++ b/hello.txt\n@@ -1 +1 @@\n-helo\n+hello\n";

#[test]
fn patches_are_replayed_and_a_bad_one_is_the_agents_failure() {
    let project = project("embedded");
    project.write("fix.diff", FIX);
    let rows: [(&str, &str, Value, &str, bool); 5] = [
        ("good", "greet", FIX.into(), "complete", false),
        ("stripped", "greet", FIX.trim_end().into(), "complete", false),
        ("none", "greet", Value::Null, "failed", false),
        ("absent", "another", FIX.into(), "failed", false),
        ("stale", "greet", FIX.replace("-helo", "-other").into(), "failed", true),
    ];
    let mut agents = json!({"nop": {"use": "nop"}, "reference": {"use": "reference"}});
    let mut lines = String::new();
    for (name, task, patch, ..) in &rows {
        lines +=
            &format!("{}\n", json!({"instance_id": task, "model_name_or_path": name, "model_patch": patch}));
        agents[name] = json!({"use": "predictions", "predictions": "all.jsonl", "predictions_by": name});
    }
    project.write("all.jsonl", lines);
    let mut manifest = manifest(agents);
    manifest["defaults"] = json!({"reference": "fix.diff"});
    let run = project.run(manifest);
    run.assert_verdict("nop", "failed");
    run.assert_verdict("reference", "complete");
    for (name, _, _, verdict, agent_failed) in rows {
        run.assert_verdict(name, verdict);
        assert_eq!(run.findings(name).contains(&"agent-failed"), agent_failed, "{name}");
        assert_eq!(run.result(name)["fake_completion"], false, "{name}");
    }
}

#[test]
fn a_missing_program_is_an_error_only_if_the_agent_never_started() {
    let run = project("embedded").run(manifest(json!({
        "shell": {"run": "no-such-agent --go"},
        "list": {"run": ["no-such-agent", "--go"]},
        "later": {"run": "echo hullo > hello.txt; no-such-agent"},
        "acp": {"use": "acp", "run": "no-such-agent"},
    })));
    for name in ["shell", "list", "acp"] {
        run.assert_verdict(name, "error");
    }
    assert!(text(&run.result("shell")["reason"]).contains("no-such-agent"));
    run.assert_verdict("later", "failed");
}

#[test]
fn an_agent_that_cannot_work_is_refused_before_anything_starts() {
    let project = project("embedded");
    project.write("cut.jsonl", "{\"instance_id\": ");
    let model = json!({"m": {"url": "http://127.0.0.1:1/v1"}});
    let rows = [
        (json!({"use": "builtin", "models": []}), "needs a model"),
        (json!({"use": "codex", "version": "latest"}), "not an exact version"),
        (json!({"use": "codex", "mode": "serve"}), "`mode: serve`"),
        (json!({"use": "predictions", "predictions": "cut.jsonl"}), "line 1"),
    ];
    for (agent, cause) in rows {
        let mut manifest = manifest(json!({"a": agent}));
        manifest["models"] = model.clone();
        let run = project.run(manifest);
        assert!(run.code == Some(2) && run.stderr.contains(cause), "{cause}: {}", run.stderr);
    }
}
