//! The baseline plus `patch.diff` is the agent's tree, byte for byte, however the agent worked.

#[macro_use]
mod common;

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use common::{Project, Run, git};
use serde_json::{Value, json};

on_every_engine!(awkward_edits_are_captured_exactly);
on_local_engines!(
    random_edits_are_captured_exactly,
    ignore_rules_are_the_baselines,
    submodules_are_part_of_the_tree
);
on_other_daemons!(
    awkward_edits_are_captured_exactly,
    random_edits_are_captured_exactly,
    ignore_rules_are_the_baselines,
    submodules_are_part_of_the_tree
);

#[test]
fn edits_are_captured_exactly_in_a_user_namespace() {
    awkward_edits_are_captured_exactly("unprivileged");
    random_edits_are_captured_exactly("unprivileged");
}

/// Each file's kind and content, outside `.git`.
fn tree(root: &Path) -> BTreeMap<PathBuf, (&'static str, Vec<u8>)> {
    let (mut files, mut folders) = (BTreeMap::new(), vec![root.to_path_buf()]);
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(folder).unwrap().map(Result::unwrap).filter(|it| it.file_name() != ".git") {
            let (path, metadata) = (entry.path(), entry.metadata().unwrap());
            let name = path.strip_prefix(root).unwrap().to_path_buf();
            if metadata.is_dir() {
                folders.push(path);
            } else if metadata.is_symlink() {
                files.insert(
                    name,
                    ("link", fs::read_link(path).unwrap().into_os_string().into_encoded_bytes()),
                );
            } else if metadata.is_file() {
                let kind = if metadata.permissions().mode() & 0o100 == 0 { "file" } else { "program" };
                files.insert(name, (kind, fs::read(path).unwrap()));
            }
        }
    }
    files
}

/// Runs each script as an agent, and again on a clone here, which the patch must reproduce.
fn assert_exact(project: &Project, scripts: &BTreeMap<String, String>) -> Run {
    let agents: BTreeMap<_, _> =
        scripts.iter().map(|(name, script)| (name, json!({ "run": script }))).collect();
    let task = json!({ "id": "task", "repo": "repo", "image": "$IMAGE", "prompt": "Edit." });
    let run = project.run(json!({ "agents": agents, "tasks": [task] }));
    for (name, script) in scripts {
        assert_ne!(run.result(name)["verdict"], "error", "{}", run.result(name));
        let scratch = tempfile::tempdir().unwrap();
        let [expected, patched] = ["expected", "patched"].map(|side| {
            git(scratch.path(), &["clone", "-q", project.path("repo").to_str().unwrap(), side]);
            scratch.path().join(side)
        });
        let mut replay = Command::new("sh");
        replay
            .args(["-c", script])
            .current_dir(&expected)
            .env("GIT_CONFIG_GLOBAL", "/dev/null")
            .output()
            .unwrap();
        git(&patched, &["apply", "--allow-empty", run.trial_file(name, "patch.diff").to_str().unwrap()]);
        let (patched, expected) = (tree(&patched), tree(&expected));
        let differing: Vec<_> = patched
            .keys()
            .chain(expected.keys())
            .filter(|it| patched.get(*it) != expected.get(*it))
            .collect();
        assert!(
            differing.is_empty(),
            "{name} differs at {differing:?} after:\n{script}\n{}",
            run.agent_log(name)
        );
    }
    run
}

fn repository(engine: &str, filler: usize) -> Project {
    let project = Project::new(engine);
    for number in 0..filler {
        project.write(format!("repo/filler/{number}"), "filler\n");
    }
    project.write("outside/passwd", "the host's own\n");
    project.write("repo/binary", [0, 1, 2, 255, 0]);
    std::os::unix::fs::symlink(project.path("outside"), project.path("repo/way-out")).unwrap();
    let files = [
        ("a/same", "in a\n"),
        ("a/deep/file", "deep\n"),
        ("b/same", "in b\n"),
        ("b/only", "only b\n"),
        ("dos.txt", "one\r\ntwo\r\n"),
        ("text", "one\ntwo\nthree"),
    ];
    project.commit("repo", &files);
    project
}

fn awkward_edits_are_captured_exactly(engine: &str) {
    // Enough files for an overlay on every engine that has one.
    let project = repository(engine, 300);
    let trap = project.path("sprung");
    let contents = r#"printf '\0\377\r\n' >> binary; printf 'three\r\n' >> dos.txt; printf 'one\r\ntwo\n' > text
        chmod +x b/only; : > empty; ln -s '../a//./x/' dangling; ln -s "$(printf 'long/%.0s' $(seq 40))/" long; ln a/same hard
        for name in '한글 파일.md' ' spaces ' "$(printf 'new\nline')" "$(printf 'bad\377byte')" 'quo"te\' -dash '*'; do
            echo "$name" > "./$name"; done
        touch -r b/same stamp; echo 'IN B' > b/same; touch -r stamp b/same; mkfifo pipe"#;
    let shapes =
        "mv a swapped; mv b a; mv swapped b; mv filler a/moved; rm text; mkdir text; echo x > text/inner
        rm -r b/deep; echo file > b/deep; rm way-out; mkdir way-out; echo mine > way-out/passwd
        rm binary; ln -s /etc/passwd binary; rm dos.txt; mkfifo dos.txt";
    let history = format!(
        "g() {{ git -c user.name=a -c user.email=a@example.org \"$@\"; }}
        echo one >> text; g commit -qam first; g checkout -qb side; echo two > new; g add new; g commit -qm second
        echo '*' > .gitignore; echo hidden > concealed; echo '* filter=trap text eol=lf' > a/.gitattributes
        mkdir nested; (cd nested; g init -q; echo inner > file; g add file; g commit -qm inner)
        rm -rf .git; g init -q; g config core.fsmonitor 'touch {0}'; g config filter.trap.clean 'touch {0}'",
        trap.display()
    );
    let scripts = [("contents", contents), ("shapes", shapes), ("history", &history)];
    let run = assert_exact(&project, &scripts.map(|(name, script)| (name.into(), script.into())).into());
    assert!(!trap.exists());
    let patch = fs::read_to_string(run.trial_file("shapes", "patch.diff")).unwrap();
    assert!(!patch.contains("the host's own") && !patch.contains("root:"), "a link was followed");
}

fn random_edits_are_captured_exactly(engine: &str) {
    let paths =
        ["a", "b", "c", "a/same", "b/same", "a/deep", "b/deep", "a/deep/file", "c/same", "text", "binary"];
    for (seed, filler) in [(1, 0), (2, 300)] {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut edit = || {
            let [one, other] = [(); 2].map(|()| random.choice(paths).unwrap());
            let number = random.u8(..);
            match random.u8(..10) {
                0 => format!("echo {number} > {one}"),
                1 => format!("printf '\\0\\{number:o}\\r\\n' >> {one}"),
                2 => format!("rm -r {one}"),
                3..=5 => format!("mv -T {one} {other}"),
                6 => format!("rm -r {one}; mkdir -p {one}"),
                7 => format!("test -f {one} && chmod +x {one}"),
                8 => format!("ln -sT nowhere-{number}/at/all {one}"),
                _ => format!("cp -aT {one} copy; rm -r {other}; mv -T copy {other}"),
            }
        };
        let agents = if ["embedded", "unprivileged"].contains(&engine) { 16 } else { 4 };
        let mut script = || (0..14).map(|_| edit()).collect::<Vec<_>>().join("\n");
        let scripts = (0..agents).map(|number| (format!("agent-{number}"), script())).collect();
        assert_exact(&repository(engine, filler), &scripts);
    }
}

fn changes(project: &Project, script: &str, mut task: Value) -> Vec<String> {
    for (key, value) in [("id", "task"), ("repo", "repo"), ("image", "$IMAGE"), ("prompt", "Edit.")] {
        task[key] = json!(value);
    }
    let run = project.run(json!({ "agents": { "agent": { "run": script } }, "tasks": [task] }));
    assert_ne!(run.result("task")["verdict"], "error", "{}", run.result("task"));
    let changes = run.result("task")["changes"].as_array().unwrap().iter();
    changes.map(|it| format!("{} {}", it["status"].as_str().unwrap(), it["path"].as_str().unwrap())).collect()
}

fn ignore_rules_are_the_baselines(engine: &str) {
    let project = Project::new(engine);
    let rules = [(".gitignore", "*.log\n/build/\n!build/back\n*.tmp\n"), ("sub/.gitignore", "!kept.log\n")];
    project.commit("repo", &[rules[0], rules[1], ("committed.log", "tracked\n")]);
    let script = "mkdir -p build sub/build __pycache__ node_modules/x; : > .gitignore
        for file in new.log committed.log sub/kept.log sub/other.log build/back build/report.html sub/build/file \
            __pycache__/x.pyc node_modules/x/index.js notes.scratch wanted.tmp; do echo text > $file; done";
    let task = json!({ "ignore": ["*.scratch", "!wanted.tmp"], "checks": [{ "file": "build/report.html" }] });
    let expected = [
        "modified .gitignore",
        "added build/report.html",
        "modified committed.log",
        "added sub/build/file",
        "added sub/kept.log",
        "added wanted.tmp",
    ];
    assert_eq!(changes(&project, script, task), expected);
}

fn submodules_are_part_of_the_tree(engine: &str) {
    let project = Project::new(engine);
    project.commit("library", &[("code", "old\n")]);
    project.commit("repo", &[("README", "text\n")]);
    git(
        &project.path("repo"),
        &["-c", "protocol.file.allow=always", "submodule", "add", "-q", "../library", "vendor"],
    );
    project.commit("repo", &[]);
    let script = "grep -q old vendor/code && test -z \"$(git status --porcelain)\" && echo new > vendor/code";
    assert_eq!(changes(&project, script, json!({})), ["modified vendor/code"]);
}

#[test]
fn a_plain_folder_has_a_fixed_commit_and_shows_no_answers() {
    let bases = [(); 2].map(|()| {
        let project = Project::new("embedded");
        project.write("folder/code", "old\n");
        project.write("folder/answers/test.txt", "hidden\n");
        let task = json!({ "id": "task", "repo": "folder", "prompt": "Edit.", "hidden": "folder/answers" });
        let agent =
            json!({ "run": "test ! -e answers && test \"$(git ls-files)\" = code && echo new > code" });
        let run = project.run(json!({ "agents": { "agent": agent }, "tasks": [task] }));
        run.assert_verdict("task", "complete");
        assert!(!project.path("folder/.git").exists());
        run.result("task")["base"].clone()
    });
    assert_eq!(bases[0], bases[1]);
}

#[test]
fn a_reference_patch_saved_on_windows_applies() {
    let project = Project::new("embedded");
    project.commit("repo", &[("old name", "one\n")]);
    let patch = "diff --git a/old name b/new\nrename from old name\nrename to new\n--- a/old name\n+++ b/new\n@@ -1 +1 @@\n-one\n+two";
    project.write("fix.diff", format!("\u{feff}{}", patch.replace('\n', "\r\n")));
    let checks = json!([{ "run": "test \"$(cat new)\" = two && test ! -e 'old name'" }]);
    let task =
        json!({ "id": "task", "repo": "repo", "prompt": "Edit.", "reference": "fix.diff", "checks": checks });
    project
        .run(json!({ "agents": { "gold": { "use": "reference" } }, "tasks": [task] }))
        .assert_verdict("task", "complete");
}
