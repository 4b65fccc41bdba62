use std::fs;

use serde_json::{Value, json};

use crate::common::{Project, Run, git};
use crate::{assert_error, manifest, regrade, veridiff};

fn write_version(project: &Project, version: &str) {
    project.write("hidden/check.sh", format!("test \"$(cat out)\" = '{version} {version}'\n"));
    for file in ["reference/out", "note", "kit/word"] {
        project.write(file, version);
    }
}

/// Complete only if `hidden`, `inject` and `files` are of one version.
fn versioned() -> (Project, Value) {
    let project = Project::new("embedded");
    project.commit("repo", &[("out", "")]);
    write_version(&project, "one");
    let task = json!({ "hidden": "hidden", "reference": "reference", "inject": "note",
        "checks": [{ "run": "sh check.sh" }] });
    let mut manifest = manifest("", task);
    let script = "echo $(cat /veridiff/agent/word) $(cat /veridiff/inject/note) | tee out";
    manifest["agents"]["a"] = json!({ "run": script, "files": "kit" });
    (project, manifest)
}

fn run_again(project: &Project) -> Run {
    fs::remove_dir_all(project.path("run-0/trials")).unwrap();
    project.write("run-0/results.jsonl", "");
    veridiff(project, &["resume", "run-0"], "run-0")
}

#[test]
fn a_run_keeps_the_files_that_it_started_with() {
    let (project, manifest) = versioned();
    project.run(&manifest).assert_verdict("t", "complete");
    write_version(&project, "two");
    let resumed = run_again(&project);
    resumed.assert_verdict("t", "complete");
    assert_eq!(resumed.agent_log("t"), "one one\n");
    assert!(resumed.stderr.contains("hidden has changed since the run started"), "{}", resumed.stderr);
    assert!(resumed.stderr.contains("`veridiff resume --manifest` takes"), "{}", resumed.stderr);
    regrade(&project, "same", &[]).assert_verdict("t", "complete");

    assert_eq!(project.run(&manifest).agent_log("t"), "two two\n");
    let compared = veridiff(&project, &["compare", "run-0", "run-1", "--json"], "").stdout;
    for what in ["in `hidden`", "in `reference`", "in `inject`", "in the `files` of agent a"] {
        assert!(compared.contains(what), "{what}: {compared}");
    }
    assert!(!veridiff(&project, &["compare", "run-0", "same", "--json"], "").stdout.contains("differ in"));

    fs::remove_dir_all(project.path("cache")).unwrap();
    assert_error(&run_again(&project), &["hidden has changed", "the cache has lost"]);
    write_version(&project, "one");
    project.write("kit/word", "two");
    assert_error(&run_again(&project), &["kit has changed", "the cache has lost"]);
    write_version(&project, "one");
    run_again(&project).assert_verdict("t", "complete");
}

#[test]
fn regrading_by_a_manifest_takes_its_files_as_they_are() {
    let (project, manifest) = versioned();
    project.run(&manifest).assert_verdict("t", "complete");
    write_version(&project, "two");
    project.write("reference/out", "two two");
    let verdict = regrade(&project, "newer", &["--manifest", "veridiff.yaml"]).result("t")["verdict"].clone();
    assert!(verdict == "partial" || verdict == "failed", "{verdict}");
}

#[test]
fn a_cached_commit_outlives_its_sources_history() {
    for scheme in ["", "file://"] {
        let project = Project::new("embedded");
        let first = project.commit("repo", &[("word", "first")]);
        let task = json!({ "repo": format!("{scheme}{}", project.path("repo").display()),
            "checks": [{ "file": "out", "contains": "first" }] });
        project.run(manifest("cp word out", task)).assert_verdict("t", "complete");
        fs::remove_dir_all(project.path("repo")).unwrap();
        project.commit("repo", &[("word", "rewritten")]);
        assert!(!git(&project.path("repo"), &["rev-list", "--all"]).contains(&first));

        regrade(&project, "again", &[]).assert_verdict("t", "complete");
        let resumed = run_again(&project);
        resumed.assert_verdict("t", "complete");
        assert_eq!(resumed.result("t")["base"], first);
    }
}
