use std::fs;

use serde_json::{Value, json};

use crate::common::{Project, git};
use crate::{changed, manifest, regrade, veridiff};

#[test]
fn ignored_work_is_captured_if_a_check_names_it_and_else_is_listed() {
    let project = Project::new("embedded");
    project.commit("repo", &[(".gitignore", "dist/\nbuild/\nold/\n*.o\n"), ("src/app.c", "")]);
    let script = "mkdir -p dist build/a src/__pycache__; for it in dist/app.js build/a/1 build/2 src/app.c \
        src/app.o src/__pycache__/x.pyc; do echo 1 > $it; done";
    let checks = json!([{ "changed": "dist/**" }, { "changed": "src/**" }]);
    let run =
        project.run(manifest(script, json!({ "setup": "mkdir old; echo 1 > old/x", "checks": checks })));
    run.assert_verdict("t", "complete");
    assert_eq!(changed(&run, "t"), ["dist/app.js", "src/app.c"]);
    let facts: Value = serde_json::from_slice(&fs::read(run.trial_file("t", "facts.json")).unwrap()).unwrap();
    assert_eq!(facts["agent"]["left_out"], json!(["build/", "src/app.o"]));
    assert!(run.findings("t").contains(&"left-out"));
}

#[test]
fn a_plain_diff_and_our_own_both_apply_where_line_ends_are_converted() {
    let project = Project::new("embedded");
    project.commit("repo", &[(".gitattributes", "*.bat text eol=crlf\n"), ("sub/a.bat", "one\ntwo\n")]);
    let repo = project.path("repo");
    project.write("repo/sub/a.bat", "one\r\nthree\r\n");
    project.write("repo/b.bat", "new\r\n");
    git(&repo, &["add", "-A"]);
    project.write("fix.diff", git(&repo, &["diff", "--cached"]));
    git(&repo, &["reset", "-q", "--hard"]);

    let check = r#"test "$(cat sub/a.bat b.bat | tr '\r\n' RN)" = oneRNthreeRNnewRN"#;
    let mut manifest = manifest("", json!({ "reference": "fix.diff", "checks": [{ "run": check }] }));
    manifest["agents"]["a"] = json!({ "use": "reference" });
    project.run(manifest).assert_verdict("t", "complete");
    regrade(&project, "again", &[]).assert_verdict("t", "complete");
    assert_eq!(veridiff(&project, &["apply", "run-0", "t", "--branch", "work"], "").code, Some(0));
    assert_eq!(git(&repo, &["show", "work:sub/a.bat"]), "one\nthree");
}

#[test]
fn files_too_large_for_git_to_compare_still_apply_regrade_and_commit() {
    let project = Project::new("embedded");
    let lines = "\n".repeat(2_100_000);
    project.commit("repo", &[("edited", &lines), ("gone", &lines), ("linked", &lines)]);
    let script = "echo end >> edited; chmod +x edited; rm gone linked; mkdir gone; echo 1 > gone/x; \
        ln -s edited linked; head -c 34000000 /dev/zero > 'a big one'; echo end >> 'a big one'";
    let check = r#"test "$(tail -qc 4 edited 'a big one' | xargs)" = 'end end' -a -x linked -a -f gone/x"#;
    let run = project.run(manifest(script, json!({ "checks": [{ "run": check }] })));
    run.assert_verdict("t", "complete");
    regrade(&project, "again", &[]).assert_verdict("t", "complete");
    let applied = veridiff(&project, &["apply", "run-0", "t", "--branch", "work"], "");
    assert_eq!(applied.code, Some(0), "{}", applied.stderr);

    let (repo, patch) = (project.path("repo"), run.trial_file("t", "patch.diff"));
    git(&repo, &["apply", "--index", patch.to_str().unwrap()]);
    assert_eq!(git(&repo, &["write-tree"]), git(&repo, &["rev-parse", "work^{tree}"]));
    assert!(fs::metadata(patch).unwrap().len() < 1 << 20);
}
