use std::fs;
use std::path::PathBuf;

use serde_json::json;
use sha2::{Digest, Sha256};

use crate::common::{Project, git};
use crate::{assert_error, changed, manifest, veridiff};

const TABLE: &str = "north 3\n";

fn pointer(content: &str) -> String {
    let oid = hex::encode(Sha256::digest(content));
    format!("version https://git-lfs.github.com/spec/v1\noid sha256:{oid}\nsize {}\n", content.len())
}

fn object(git_folder: &str, content: &str) -> PathBuf {
    let oid = hex::encode(Sha256::digest(content));
    [git_folder, "lfs/objects", &oid[..2], &oid[2..4], &oid].iter().collect()
}

/// A repository with `data/zones.bin` in LFS.
fn repository(project: &Project, name: &str) {
    let attributes = ("data/.gitattributes", "*.bin filter=lfs -text\n");
    project.commit(name, &[attributes, ("data/zones.bin", &pointer(TABLE)), ("plain", &pointer("other"))]);
    project.write(object(&format!("{name}/.git"), TABLE), TABLE);
}

#[test]
fn files_come_with_their_content_and_git_takes_them_for_unchanged() {
    let project = Project::new("embedded");
    repository(&project, "repo");
    git(&project.path("repo"), &["worktree", "add", "-q", "../linked"]);
    git(&project.path(""), &["clone", "-q", "--bare", "repo", "bare.git"]);
    project.write(object("bare.git", TABLE), TABLE);
    repository(&project, "outer/inner");
    project.commit("outer", &[]);

    let url = format!("file://{}", project.path("bare.git").display());
    let sources = [("repo", "data"), ("linked", "data"), ("bare.git", "data"), (&url, "data")];
    for (repo, folder) in sources.into_iter().chain([("outer", "inner/data"), ("repo/data", ".")]) {
        let _ = fs::remove_dir_all(project.path("cache"));
        let script = format!(
            "git status --short; (cd {folder}; cat zones.bin; echo x > zones.bin; git status --short;
            git checkout -q zones.bin; cat zones.bin); echo 1 > new"
        );
        let run = project.run(manifest(&script, json!({ "repo": repo })));
        assert_eq!(run.agent_log("t"), "north 3\n M zones.bin\nnorth 3\n", "{repo}: {}", run.result("t"));
        assert_eq!(changed(&run, "t"), ["new"], "{repo}");
    }
}

#[test]
fn an_object_that_is_lost_or_damaged_is_an_error_unless_the_task_skips_it() {
    let project = Project::new("embedded");
    repository(&project, "repo");
    let task = json!({ "checks": [{ "file": "new" }] });
    let stored = project.write(object("repo/.git", TABLE), "south 3\n");
    let words = ["data/zones.bin", "git lfs fetch", "lfs_skip"];
    assert_error(&project.run(manifest("echo 1 > new", task.clone())), &words);
    fs::remove_file(&stored).unwrap();
    assert_error(&project.run(manifest("echo 1 > new", task.clone())), &words);

    let skipping = json!({ "checks": [{ "file": "new" }], "lfs_skip": "*.bin" });
    project.run(manifest("echo 1 > new", skipping)).assert_verdict("t", "complete");
    fs::write(stored, TABLE).unwrap();
    project.run(manifest("grep north data/zones.bin > new", task)).assert_verdict("t", "complete");
}

#[test]
fn an_edited_file_is_committed_as_a_pointer_and_its_object_goes_along() {
    let project = Project::new("embedded");
    repository(&project, "repo");
    git(&project.path(""), &["clone", "-q", "--bare", "repo", "remote.git"]);
    let task = json!({ "checks": [{ "changed": "data" }], "deliver": { "remote": "./remote.git" } });
    let run = project.run_with(manifest("echo south 4 >> data/zones.bin", task), |command| {
        command.arg("--deliver");
    });
    run.assert_verdict("t", "complete");
    let applied = veridiff(&project, &["apply", "run-0", "t", "--branch", "work"], "run-0");
    assert_eq!(applied.code, Some(0), "{}", applied.stderr);

    let edited = "north 3\nsouth 4\n";
    for (git_folder, branch) in [("remote.git", "main"), ("repo/.git", "work")] {
        let committed = git(&project.path(git_folder), &["show", &format!("{branch}:data/zones.bin")]);
        assert_eq!(committed, pointer(edited).trim());
        assert_eq!(fs::read_to_string(project.path(object(git_folder, edited))).unwrap(), edited);
    }
}
