use std::fs;

use serde_json::json;

use crate::common::{Project, git};
use crate::{manifest, veridiff};

const LIST: &str = "find . -name .git -prune -o -type f -print | LC_ALL=C sort | xargs";

#[test]
fn a_folder_of_a_repository_obeys_the_ignore_rules_above_it() {
    let project = Project::new("embedded");
    let ignored = ".env\n*.log\nscratch/\nplay/**\n";
    project.commit("mono", &[(".gitignore", ignored), ("api/app", ""), ("api/tracked.log", "")]);
    project.write("mono/.git/info/exclude", "local\n");
    for folder in ["api", "scratch/api", "play/api"] {
        for file in [".env", "local", "run.log", "new"] {
            project.write(format!("mono/{folder}/{file}"), "");
        }
    }
    for (repo, seen) in
        [("api", "./app ./new ./tracked.log"), ("scratch/api", "./new"), ("play/api", "./new")]
    {
        let run = project.run(manifest(LIST, json!({ "repo": format!("mono/{repo}") })));
        assert_eq!(run.agent_log("t").trim(), seen, "{repo}");
    }
}

#[test]
fn no_tasks_answers_reach_an_agent_whichever_tasks_are_run() {
    let project = Project::new("embedded");
    for file in ["app", "hidden/t/secret", "hidden/u/secret", "fixes/u/secret"] {
        project.write(file, "x\n");
    }
    let script = format!("for it in . /veridiff/agent /veridiff/inject/all; do (cd $it; {LIST}); done");
    let mut manifest = manifest("", json!({ "hidden": "hidden/t", "inject": { "all": "." } }));
    manifest["defaults"]["repo"] = ".".into();
    manifest["agents"]["a"] = json!({ "run": script, "files": "." });
    let other = json!({ "id": "u", "hidden": "hidden/u", "reference": "fixes/u" });
    manifest["tasks"].as_array_mut().unwrap().push(other);
    let seen = "./app ./veridiff.yaml\n".repeat(3);

    for _ in 0..2 {
        let run = project.run_with(&manifest, |command| {
            command.args(["--task", "t"]);
        });
        assert_eq!(run.agent_log("t"), seen, "{}", run.stderr);
    }

    // Nothing is left of the first start but its record.
    for folder in ["cache", "run-0/trials"] {
        fs::remove_dir_all(project.path(folder)).unwrap();
    }
    project.write("run-0/results.jsonl", "");
    assert_eq!(veridiff(&project, &["resume", "run-0"], "run-0").agent_log("t"), seen);

    let elsewhere = tempfile::tempdir().unwrap();
    let bundle = elsewhere.path().join("tasks.tar").display().to_string();
    veridiff(
        &project,
        &["bundle", "veridiff.yaml", "--task", "t", "--engine", "embedded", "-o", &bundle],
        "",
    );
    let run = veridiff(&project, &["run", &bundle, "--engine", "embedded", "--out", "bundled"], "bundled");
    assert_eq!(run.agent_log("t"), seen);
}

#[test]
fn answers_in_a_history_are_withheld_and_those_in_a_mount_are_warned_of() {
    let project = Project::new("embedded");
    project.commit("repo", &[("app", "")]);
    project.commit("kit", &[("tool", ""), ("fix/app", "mended")]);
    assert!(git(&project.path("kit"), &["show", "HEAD"]).contains("mended"));
    let mut manifest = manifest("", json!({ "reference": "kit/fix", "mounts": "kit:/kit" }));
    manifest["agents"]["a"] = json!({ "run": "ls -A /veridiff/agent", "files": "kit" });
    let run = project.run(manifest);
    assert_eq!(run.agent_log("t"), "tool\n");
    assert!(run.stderr.contains("kit, which agents see"), "{}", run.stderr);
}

#[test]
fn an_ignored_env_file_is_not_handed_over_but_ignored_libraries_are() {
    for is_repository in [true, false] {
        let project = Project::new("embedded");
        project.commit("repo", &[("app", "")]);
        project.commit("kit", &[(".gitignore", ".env\n.env.local\nnode_modules\n"), (".env.example", "")]);
        if !is_repository {
            fs::remove_dir_all(project.path("kit/.git")).unwrap();
        }
        for file in [".env", "api/.env.local", "node_modules/a/index.js", "tool/.env/bin/python"] {
            project.write(format!("kit/{file}"), "");
        }
        let mut manifest = manifest("", json!({ "inject": { "named": "kit/.env" } }));
        let script = format!("cd /veridiff/agent; {LIST}; ls /veridiff/inject");
        manifest["agents"]["a"] = json!({ "run": script, "files": "kit" });
        let run = project.run(manifest);
        let seen = "./.env.example ./.gitignore ./node_modules/a/index.js ./tool/.env/bin/python\nnamed\n";
        assert_eq!(run.agent_log("t"), seen);
        assert!(run.stderr.contains("kit/api/.env.local, which git ignores"), "{}", run.stderr);
    }
}
