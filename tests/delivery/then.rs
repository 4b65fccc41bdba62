//! A branch for each task, and the command after the push.

use std::fs;
use std::process::Stdio;
use std::time::Duration;

use serde_json::json;

use crate::common::{Project, Run};
use crate::{assert_undelivered, at_home, deliver, manifest, remote, site, task};

fn resume(project: &Project, folder: &std::path::Path) -> Run {
    let mut command = project.veridiff();
    Run::new(at_home(project, &mut command).arg("resume").arg(folder).output().unwrap(), folder.into())
}

#[test]
fn each_task_gets_a_valid_branch_and_values_stay_values() {
    let project = site("embedded", &[]);
    let then =
        r#"printf '%s\n' "$VERIDIFF_TASK" "$VERIDIFF_COMMIT" "$VERIDIFF_MESSAGE" > "$VERIDIFF_TRIAL.seen""#;
    let settings = json!({ "remote": "origin", "branch": "agent/{task}", "then": then });
    let ids = ["plain", "Fix: a..b $(touch run)", "한글.lock"];
    let script = r"echo $VERIDIFF_TASK > post.md; printf '`touch run`\0'";
    let run = deliver(&project, &ids.map(|id| task(id, script, settings.clone())));
    for id in ids {
        run.assert_verdict(id, "complete");
        let (delivery, trial) = (&run.result(id)["delivery"], run.result(id)["trial"].as_str().unwrap());
        let (branch, commit) = (delivery["branch"].as_str().unwrap(), delivery["commit"].as_str().unwrap());
        assert_eq!(remote(&project, &["rev-parse", branch]), commit);
        assert_eq!(remote(&project, &["show", &format!("{branch}:post.md")]), id);
        let seen = fs::read_to_string(project.path(format!("{trial}.seen"))).unwrap();
        assert_eq!(seen, format!("{id}\n{commit}\n`touch run`\n"));
        let shown = project.veridiff().arg("show").arg(&run.folder).arg(trial).output().unwrap();
        assert!(String::from_utf8_lossy(&shown.stdout).contains(&format!("{commit} on {branch}")));
    }
    assert_eq!(run.result("plain")["delivery"]["branch"], "agent/plain");
    assert!(!project.path("run").exists());
}

#[test]
fn a_branch_for_each_trial_allows_several_and_a_typo_is_refused() {
    let project = site("embedded", &[]);
    let to = |branch| [task("post", "echo post > post.md", json!({ "remote": "origin", "branch": branch }))];
    let run = project.run_with(manifest(&to("try/{trial}")), |command| {
        at_home(&project, command).args(["--deliver", "--attempts", "2"]);
    });
    assert_eq!(run.code, Some(0), "{}", run.stderr);
    let branches = remote(&project, &["branch", "--format=%(refname:short)"]);
    assert_eq!(branches, "main\ntry/post--writer--1\ntry/post--writer--2");
    for typo in ["agent/{id}", "agent/{{task}}", "agent/${task}", "agent/{task}.lock"] {
        let refused = deliver(&project, &to(typo));
        assert!(refused.code == Some(2) && refused.stderr.contains("agent/"), "{}", refused.stderr);
    }
}

#[test]
fn a_command_that_failed_is_all_that_resume_repeats() {
    let project = site("embedded", &[]);
    let then = "echo call >> calls; test -e logged-in || { echo 'not logged in' >&2; exit 4; }
        if rm interrupt; then kill -INT $(cut -d' ' -f4 /proc/$PPID/stat); sleep 1; fi";
    let settings = json!({ "remote": "origin", "branch": "{task}-work", "then": then });
    let run = deliver(&project, &[task("post", "date +%N > post.md", settings)]);
    assert_undelivered(&run, "post", "status 4: not logged in");
    assert!(run.stderr.contains("veridiff resume"), "{}", run.stderr);

    remote(&project, &["branch", "-D", "post-work"]);
    project.write("logged-in", "");
    project.write("interrupt", "");
    assert_eq!(resume(&project, &run.folder).code, Some(130));
    for _ in 0..2 {
        let resumed = resume(&project, &run.folder);
        resumed.assert_verdict("post", "complete");
        assert_eq!(resumed.result("post")["delivery"], run.result("post")["delivery"]);
    }
    assert_eq!(fs::read_to_string(project.path("calls")).unwrap(), "call\ncall\n");
    assert_eq!(remote(&project, &["branch", "--format=%(refname:short)"]), "main");
}

#[test]
fn a_kill_neither_loses_nor_repeats_the_command() {
    let project = site("embedded", &[]);
    let then = "echo began >> calls; while test -e hold; do sleep 0.05; done; sleep 0.5; echo ended >> calls";
    let hold = project.write("hold", "");
    let tasks = [task("post", "echo post > post.md", json!({ "remote": "origin", "then": then }))];
    let (mut command, folder) = project.run_command(manifest(&tasks));
    let mut runner = at_home(&project, &mut command).arg("--deliver").stderr(Stdio::null()).spawn().unwrap();
    while !project.path("calls").exists() {
        assert!(runner.try_wait().unwrap().is_none());
        std::thread::sleep(Duration::from_millis(20));
    }
    runner.kill().unwrap();
    runner.wait().unwrap();
    fs::remove_file(hold).unwrap();
    let resumed = resume(&project, &folder);
    resumed.assert_verdict("post", "complete");
    assert_eq!(resumed.result("post")["delivery"]["commit"], remote(&project, &["rev-parse", "main"]));
    assert_eq!(fs::read_to_string(project.path("calls")).unwrap(), "began\nended\n");
}
