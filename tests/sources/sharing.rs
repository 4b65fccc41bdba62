//! What neighbouring commits share, `setup` and history, and what must not come with it.

use std::collections::{BTreeSet, HashMap};
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use crate::common::{Project, Run, git};
use crate::merged;

/// Leaves a word that no other run of it does, outside the clone and in it.
const STAMP: &str =
    "cat /proc/sys/kernel/random/uuid > ~/stamp && mkdir deps && tr a-z A-Z < lock > deps/list";

/// One task for each commit, the newest first. Returns what `script` printed in each, the oldest first.
fn seen(project: &Project, commits: &[String], keys: Value, script: &str) -> Vec<String> {
    let tasks: Vec<_> = commits.iter().rev().map(|commit| json!({ "id": commit, "rev": commit })).collect();
    let defaults = merged(json!({ "repo": "repo", "prompt": "Work." }), keys);
    let agents = json!({ "a": { "run": format!("{script}; echo new > work") } });
    let run: Run = project.run(json!({ "agents": agents, "defaults": defaults, "tasks": tasks }));
    commits.iter().for_each(|commit| run.assert_verdict(commit, "complete"));
    commits.iter().map(|commit| run.agent_log(commit).trim().into()).collect()
}

fn commits(project: &Project, states: &[(&str, &str)]) -> Vec<String> {
    states.iter().map(|(lock, code)| project.commit("repo", &[("lock", lock), ("src/code", code)])).collect()
}

fn sharing(setup: &str) -> Value {
    json!({ "setup": setup, "setup_inputs": "lock" })
}

#[test]
fn setup_runs_once_for_each_state_of_its_inputs() {
    let project = Project::new("embedded");
    let commits =
        commits(&project, &[("aa", "one"), ("aa", "two"), ("bb", "six"), ("bb", "ten"), ("aa", "end")]);
    let script = "echo $(cat ~/stamp) $(cat deps/list) $(cat src/code) $(git status -s -uno)";
    let lines = seen(&project, &commits, sharing(&format!("{STAMP} && git status")), script);
    let (stamps, files): (Vec<_>, Vec<_>) = lines.iter().map(|line| line.split_once(' ').unwrap()).unzip();
    assert_eq!(files, ["AA one", "AA two", "BB six", "BB ten", "AA end"]);
    assert_eq!(stamps, [stamps[0], stamps[0], stamps[2], stamps[2], stamps[0]]);
    assert_ne!(stamps[0], stamps[2]);
}

#[test]
fn a_shared_setup_has_seen_no_later_commit_and_its_builds_are_older_than_what_changed() {
    let project = Project::new("embedded");
    let commits = commits(&project, &[("aa", "one"), ("aa", "two"), ("aa", "six")]);
    let build = "tr a-z A-Z < src/code > built";
    let script = format!("cat built; if [ src/code -nt built ]; then {build}; fi; cat built");
    assert_eq!(seen(&project, &commits, sharing(build), &script), ["ONEONE", "ONETWO", "ONESIX"]);
    // Each clone keeps its own time, though they share files.
    let plain = seen(&project, &commits, json!({}), "stat -c %Y src/code");
    assert_eq!(BTreeSet::from_iter(plain).len(), 1);
}

#[test]
fn a_commit_that_a_shared_setup_would_not_fit_gets_its_own() {
    let project = Project::new("embedded");
    let commits = commits(&project, &[("aa", "one"), ("aa", "two")]);
    let rows = [
        ("an install that copies", sharing("cp src/code ~/installed"), "cat ~/installed", "two"),
        ("a file that it edits", sharing("echo ' edited' >> src/code"), "cat src/code", "two edited"),
        ("a file that it deletes", sharing("rm src/code"), "ls src; echo none", "none"),
        ("a tag that it makes", sharing("git tag here"), "git show here:src/code", "two"),
        (
            "a build that `setup_again` names",
            merged(sharing("tr a-z A-Z < src/code > ~/built"), json!({ "setup_again": "src/{code,more}" })),
            "cat ~/built",
            "TWO",
        ),
    ];
    for (case, keys, script, expected) in rows {
        assert_eq!(seen(&project, &commits, keys, script)[1], expected, "{case}");
    }
    assert_eq!(seen(&project, &commits[1..], sharing("grep -q two src/code"), "cat src/code"), ["two"]);
}

#[test]
fn neighbours_share_their_history_and_hold_no_later_commit() {
    let project = Project::new("embedded");
    git(&project.path(""), &["init", "-q", "-b", "main", "repo"]);
    let mut import = Command::new("git");
    import.current_dir(project.path("repo")).args(["fast-import", "--quiet"]).stdin(Stdio::piped());
    let mut import = import.spawn().unwrap();
    for number in 1..=292 {
        let noise: String = std::iter::repeat_with(fastrand::alphanumeric).take(4000).collect();
        let header = format!("commit refs/heads/main\ncommitter a <a@example.org> {number} +0000\ndata 1\nc");
        writeln!(import.stdin.as_ref().unwrap(), "{header}\nM 644 inline file\ndata 4000\n{noise}").unwrap();
    }
    assert!(import.wait().unwrap().success());
    git(&project.path("repo"), &["tag", "-am", "old", "v1", "main~200"]);
    git(&project.path("repo"), &["tag", "-am", "later", "v2", "main"]);

    // The 286th to the 290th, on both sides of a pack's end.
    let commits: Vec<_> = (2..7)
        .rev()
        .map(|back| git(&project.path("repo"), &["rev-parse", &format!("main~{back}")]))
        .collect();
    let script =
        "git fsck --strict && echo $(git cat-file --batch-all-objects --batch-check | wc -l) $(git tag)";
    let expected: Vec<_> = (286..=290).map(|count| format!("{} v1", 3 * count + 1)).collect();
    assert_eq!(seen(&project, &commits, json!({}), script), expected);

    let size_of_packs = |folder: &str| {
        let files = walkdir::WalkDir::new(project.path(folder)).into_iter().map(Result::unwrap);
        let packs = files.filter(|file| file.path().extension().is_some_and(|it| it == "pack"));
        let sizes = packs.map(|file| file.path().metadata().unwrap()).map(|it| (it.ino(), it.len()));
        sizes.collect::<HashMap<_, _>>().values().sum::<u64>()
    };
    assert!(size_of_packs("cache") < size_of_packs("repo") * 3 / 2);
}
