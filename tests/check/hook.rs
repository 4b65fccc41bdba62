//! `check --hook claude-code`, given the events that Claude Code gives. `tests/agents` has the real program.

use std::fs::File;

use serde_json::{Value, json};

use crate::{BROKEN, FIXED, Repo, Said};

fn answer(repo: &Repo, event: &str, arguments: &[&str]) -> Value {
    let mut hook = repo.command(&[&["check", "--hook", "claude-code"], arguments].concat());
    hook.current_dir("/").stdin(File::open(repo.0.write("event", event)).unwrap());
    let said = Said::from(hook.output().unwrap());
    said.assert(0, &[]);
    if said.stdout.is_empty() { Value::Null } else { serde_json::from_str(&said.stdout).unwrap() }
}

fn event(repo: &Repo, session: &str, was_sent_back: bool) -> String {
    json!({"session_id": session, "cwd": repo.path(""), "stop_hook_active": was_sent_back}).to_string()
}

fn stop(repo: &Repo, session: &str, was_sent_back: bool) -> Value {
    answer(repo, &event(repo, session, was_sent_back), &[])
}

#[track_caller]
fn assert_only_tells(answer: &Value, phrase: &str) {
    assert!(
        answer["decision"].is_null() && answer["systemMessage"].as_str().unwrap().contains(phrase),
        "{answer}"
    );
}

#[test]
fn an_agent_is_sent_back_with_the_reason_until_its_work_holds() {
    let repo = Repo::shop();
    assert_eq!(stop(&repo, "a", false), Value::Null);
    let answer = stop(repo.write("shop.sh", BROKEN), "a", false);
    assert_eq!(answer["decision"], "block");
    assert!(
        ["doubles now fails", "not ok 1"].iter().all(|it| answer["reason"].as_str().unwrap().contains(it))
    );
    repo.commit(&[]);
    assert_only_tells(&stop(&repo, "a", true), "doubles now fails");
    assert_eq!(stop(repo.write("shop.sh", FIXED), "a", true), Value::Null);
}

#[test]
fn work_that_was_undone_does_not_answer_for_later_commits() {
    let repo = Repo::shop();
    assert_eq!(stop(repo.write("shop.sh", BROKEN), "a", false)["decision"], "block");
    assert_eq!(stop(repo.reset(), "a", true), Value::Null);
    repo.commit(&[("shop.sh", FIXED), ("tests/cases/doubles", "false\n")]);
    assert_eq!(stop(repo.write("notes.md", "Hi.\n"), "a", false), Value::Null);
}

#[test]
fn it_cannot_loop() {
    let repo = Repo::shop();
    let attempt = |number: u32| repo.write("shop.sh", BROKEN).write("notes.md", &number.to_string());
    assert_eq!(stop(attempt(1), "a", false)["decision"], "block");
    assert_only_tells(&stop(&repo, "a", true), "doubles now fails");
    assert_eq!(stop(&repo, "a", false), Value::Null);
    for number in [2, 3] {
        assert_eq!(stop(attempt(number), "a", true)["decision"], "block");
    }
    assert_only_tells(&stop(attempt(4), "a", true), "failed");
    assert_only_tells(&stop(&repo, "with no record", true), "failed");
    assert_eq!(stop(attempt(5), "a", false)["decision"], "block");
}

#[test]
fn a_fault_that_is_not_the_agents_goes_to_the_user() {
    let repo = Repo::shop();
    let event = event(repo.write("shop.sh", BROKEN), "a", false);
    assert_only_tells(&answer(&repo, "{", &[]), "no Stop event");
    assert_only_tells(&answer(&repo, &event, &["--base", "nope"]), "no commit `nope`");
    assert_only_tells(&answer(&repo, &event, &["--run", "no-such-runner"]), "not installed");
    assert_eq!(answer(&repo, &event, &["--run", "no-such-runner"]), Value::Null);
    repo.check(&["--hook", "claude-code", "--bsae"]).assert(1, &["--bsae"]);
}

#[test]
fn the_user_is_told_what_was_not_checked() {
    let repo = Repo::with(&[("api/test.sh", "true\n"), ("web/test.sh", "true\n")]);
    let answer = stop(repo.write("api/notes.md", "Hi.\n"), "a", false);
    assert_only_tells(&answer, "Not checked: the tests of a test script in web/");
}
