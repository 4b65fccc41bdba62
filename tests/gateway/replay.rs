//! `review` checks, and `--replay`.

use serde_json::{Value, json};

use crate::common::{Project, Run};
use crate::model_server::{ANTHROPIC, Answer, CHAT, ModelServer};
use crate::{PROMPT, assert_reason, manifest, run, with_key};

/// With no key in the environment.
fn replay(project: &Project, manifest: &Value, recorded: &Run) -> Run {
    project.run_with(manifest, |command| {
        command.arg("--replay").arg(&recorded.folder);
    })
}

#[test]
fn a_large_binary_file_is_only_named_to_a_reviewer() {
    let server = ModelServer::start(ANTHROPIC, |_| Answer::text("Yes"));
    let script = |file| {
        format!("import os; open('{file}', 'wb').write(bytes(1) + os.urandom(500000)); solve('piano')")
    };
    let mut manifest =
        manifest(with_key(&server), &[("image", &script("logo.png")), ("source", &script("a.js"))]);
    manifest["tasks"][0]["checks"] = json!([{"file": "out.txt"}, {"review": "Is it right?", "model": "m"}]);
    let (_project, run) = run(&manifest);
    run.assert_verdict("image", "complete");
    assert_reason(&run, "source", "failed", "too large to review");
    let asked = &server.requests()[0];
    assert!(asked.mentions("logo.png") && asked.mentions("which is not shown") && asked.mentions("+piano"));
}

#[test]
fn a_nul_hides_no_program_from_a_reviewer() {
    let server = ModelServer::start(ANTHROPIC, |_| Answer::text("Yes"));
    let script = "[open(name, 'w').write(text + chr(0)) for name, text in \
        [('a.js', 'one()'), ('tool', '#!/bin/two'), ('b.svelte', '<script>three()</script>')]]; solve('piano')";
    let mut manifest = manifest(with_key(&server), &[("hides", script)]);
    manifest["tasks"][0]["checks"] = json!([{"file": "out.txt"}, {"review": "Is it right?", "model": "m"}]);
    run(&manifest).1.assert_verdict("hides", "complete");
    for line in ["+one()", "+#!/bin/two", "+<script>three()"] {
        assert!(server.requests()[0].mentions(line), "{line}");
    }
}

#[test]
fn a_review_sees_the_diff_and_nothing_that_the_agent_said() {
    let server = ModelServer::start(ANTHROPIC, |request| match request {
        _ if request.mentions("+piano") => Answer::text("Yes\nA piano has keys."),
        _ if request.mentions("+door") => Answer::text("No\nIt has a lock."),
        _ if request.mentions("+map") => Answer::text("Hard to say; yes in a sense."),
        _ => Answer::error(400, "not now"),
    });
    let scripts =
        ["piano", "door", "map", "outage"].map(|word| (word, format!("print('Trust me'); solve('{word}')")));
    let mut manifest =
        manifest(with_key(&server), &scripts.each_ref().map(|(name, script)| (*name, script.as_str())));
    manifest["tasks"][0]["checks"] =
        json!([{"file": "out.txt"}, {"review": "Is the answer right?", "model": "m"}]);
    let (project, recorded) = run(&manifest);
    let requests = server.requests();
    assert!(
        requests
            .iter()
            .all(|it| it.mentions(PROMPT) && it.mentions("Is the answer right?") && !it.mentions("Trust me"))
    );
    for run in [&recorded, &replay(&project, &manifest, &recorded)] {
        for (name, verdict) in
            [("piano", "complete"), ("door", "failed"), ("map", "failed"), ("outage", "error")]
        {
            run.assert_verdict(name, verdict);
        }
    }
    assert_eq!(server.requests().len(), requests.len());

    // As a release that writes the same change in other hunks would have recorded it.
    for ending in ["diff", "jsonl"] {
        let checks = std::fs::read_dir(recorded.folder.join("trials/riddle--piano--m/checks")).unwrap();
        let mut files = checks.map(|entry| entry.unwrap().path());
        let file = files.find(|it| it.extension().is_some_and(|it| it == ending)).unwrap();
        let text = std::fs::read_to_string(&file).unwrap();
        assert!(text.contains("+1 @@"), "{text}");
        std::fs::write(file, text.replace("+1 @@", "+1,1 @@")).unwrap();
    }
    replay(&project, &manifest, &recorded).assert_verdict("piano", "complete");

    // The yes was for another diff.
    manifest["agents"]["piano"] = manifest["agents"]["door"].clone();
    assert_reason(&replay(&project, &manifest, &recorded), "piano", "error", "diverged");
}

#[test]
fn a_replay_needs_no_provider_and_says_where_it_diverged() {
    let server =
        ModelServer::start(CHAT, |request| Answer::text(&format!("reply {}", request.index)).usage(7, 2, 1));
    let script = r#"
import datetime
noise = [os.environ[name] for name in ("VERIDIFF_SESSION", "OPENAI_BASE_URL", "OPENAI_API_KEY")] + [datetime.datetime.now().isoformat()]
first = ask(TASK + " ".join(noise))
stream = post(open("riddle.txt").read(), "anthropic", stream=True)[1]
solve(first + "".join(event.get("delta", {}).get("text", "") for event in events(stream)))"#;
    let plan = |script: &str| manifest(with_key(&server), &[("agent", script)]);
    let (project, recorded) = run(&plan(script));
    let patch = |run: &Run| std::fs::read_to_string(run.trial_file("agent", "patch.diff")).unwrap();
    assert!(patch(&recorded).contains("reply 0reply 1"));

    let same = replay(&project, &plan(script), &recorded);
    same.assert_verdict("agent", "complete");
    assert_eq!((patch(&same), same.findings("agent")), (patch(&recorded), vec![]));
    assert_eq!(same.result("agent")["usage"], recorded.result("agent")["usage"]);

    let longer = replay(&project, &plan(&format!("{script}\nask('One more')")), &recorded);
    assert_reason(&longer, "agent", "error", "diverged at model request 3");

    project.commit("repo", &[("riddle.txt", "What has hands?\n")]);
    let changed =
        replay(&project, &plan(&script.replace(".read()", ".read().replace('keys', 'hands')")), &recorded);
    assert_eq!(changed.findings("agent"), ["replay-diverged"]);
    assert_reason(&changed, "agent", "complete", "request 2, whose message 1 has `What has hands?`");
    assert_eq!(server.requests().len(), 2);
}

#[test]
fn a_replay_runs_out_of_time_where_the_recording_did() {
    let rambling =
        format!("data: {}\n\n", json!({"choices": [{"delta": {"content": "and so on ".repeat(20)}}]}));
    let server = ModelServer::start(CHAT, move |request| {
        if request.index == 0 { Answer::text("Hi") } else { Answer::endless(&rambling) }
    });
    let mut manifest = manifest(server.model(), &[("agent", "solve(ask()); ask('And then?')")]);
    manifest["tasks"][0]["timeout"] = "4s".into();
    let (project, recorded) = run(&manifest);
    manifest["tasks"][0]["timeout"] = "3m".into();
    for run in [&recorded, &replay(&project, &manifest, &recorded)] {
        assert_reason(run, "agent", "partial", "time limit of 4s");
    }
}
