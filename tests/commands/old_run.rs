//! `tests/runs/format-1-unfinished` was written before there were checkpoints. Of its trials,
//! `judged` is finished, `held` awaits delivery, `missing` never ran, the provider failed `spoiled`,
//! and the reviewer failed `reviewed`. Each model's reply was "recorded".

use std::fs;

use crate::common::{Project, Run};
use crate::model_server::{Answer, CHAT, ModelServer};
use crate::{assert_exit, assert_says, count, veridiff};

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/runs/format-1-unfinished");

/// The run in `old`, moved to this project and to a provider that works.
fn with_old_run() -> (Project, ModelServer) {
    let (project, server) = (Project::new("embedded"), ModelServer::start(CHAT, |_| Answer::text("yes")));
    project.write("repo/README", "A repository.\n");
    let files = walkdir::WalkDir::new(FOLDER).into_iter().map(Result::unwrap);
    for file in files.filter(|entry| entry.file_type().is_file()) {
        let text = fs::read_to_string(file.path()).unwrap();
        let text = text.replace("/PROJECT", project.path("").to_str().unwrap().trim_end_matches('/'));
        let copy = project.path("old").join(file.path().strip_prefix(FOLDER).unwrap());
        project.write(copy, text.replace("http://127.0.0.1:1/v1", &server.url));
    }
    fs::rename(project.path("old/veridiff.yaml"), project.path("veridiff.yaml")).unwrap();
    (project, server)
}

#[track_caller]
fn assert_answer(run: &Run, task: &str, answer: &str) {
    run.assert_verdict(task, "complete");
    assert_says(&fs::read_to_string(run.trial_file(task, "patch.diff")).unwrap(), &[&format!("+{answer}")]);
}

#[test]
fn it_resumes_and_pays_for_no_patch_that_it_has() {
    let (project, server) = with_old_run();
    let resumed = veridiff(&project, &["resume", "old"], "old");
    assert_exit(&resumed, 0);
    ["judged", "held", "reviewed"].iter().for_each(|task| assert_answer(&resumed, task, "recorded"));
    ["missing", "spoiled"].iter().for_each(|task| assert_answer(&resumed, task, "yes"));
    assert_eq!(server.requests().len(), 3, "two agents and one review");
    assert_eq!(resumed.result("spoiled")["usage"]["requests"], 2);
    assert!(resumed.trial_file("spoiled", "try-1/patch.diff").exists());
}

#[test]
fn it_is_regraded_and_compared() {
    let (project, _server) = with_old_run();
    let regraded = veridiff(&project, &["regrade", "old", "--out", "new"], "new");
    ["judged", "held", "reviewed"].iter().for_each(|task| assert_answer(&regraded, task, "recorded"));
    regraded.assert_verdict("spoiled", "error");
    assert_eq!(regraded.results.len(), 4);
    let compared = veridiff(&project, &["compare", "old", "new"], "");
    assert_exit(&compared, 0);
    assert_says(&compared.stdout, &["old", "new", "asker"]);
    assert_says(&veridiff(&project, &["show", "old"], "").stdout, &["1 complete, 2 error", "2 not run"]);
}

#[test]
fn it_is_replayed() {
    let (project, server) = with_old_run();
    let arguments = ["run", "veridiff.yaml", "--engine", "embedded", "--replay", "old", "--out", "new"];
    let replayed = veridiff(&project, &arguments, "new");
    ["judged", "held"].iter().for_each(|task| assert_answer(&replayed, task, "recorded"));
    assert!(!replayed.findings("judged").contains(&"replay-diverged"));
    assert_eq!((count(&replayed, "error"), server.requests().len()), (3, 0));
}

#[test]
fn a_patch_that_was_finished_before_its_provider_failed_is_verified() {
    let (project, _server) = with_old_run();
    let patch = fs::read(project.path("old/trials/judged--asker--m/patch.diff")).unwrap();
    project.write("old/trials/spoiled--asker--m/patch.diff", patch);
    assert_answer(&veridiff(&project, &["resume", "old"], "old"), "spoiled", "recorded");
}

#[test]
fn a_patch_without_its_facts_is_set_aside_with_a_warning() {
    let (project, _server) = with_old_run();
    let patch = fs::read(project.path("old/trials/judged--asker--m/patch.diff")).unwrap();
    project.write("old/trials/missing--asker--m/patch.diff", &patch);
    let resumed = veridiff(&project, &["resume", "old"], "old");
    assert_says(&resumed.stderr, &["missing--asker--m has a patch, but no record of how its agent ended"]);
    assert_eq!(resumed.stderr.matches("has a patch").count(), 1);
    assert_eq!(fs::read(resumed.trial_file("missing", "try-1/patch.diff")).unwrap(), patch);
}
