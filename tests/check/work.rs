//! Which work is judged, and against what.

use std::fs;
use std::os::unix::fs::MetadataExt;

use crate::common::git;
use crate::{BROKEN, FIXED, Repo, SHOP, Said, each};

on_local_engines!(a_dirty_tree_is_judged_and_left_as_it_is);

fn a_dirty_tree_is_judged_and_left_as_it_is(engine: &str) {
    let repo = Repo::shop();
    repo.commit(&[(".gitignore", "*.log\n"), ("old.txt", "old\n"), ("same.txt", "same\n")]);
    repo.write("shop.sh", FIXED).write("staged.txt", "1\n").git(&["add", "staged.txt"]);
    repo.write("docs/새 파일.md", "new\n").write("same.txt", "same\n");
    for litter in ["run.log", "__pycache__/a.pyc", "node_modules/a/b.js", "env/pyvenv.cfg", "env/lib/a.py"] {
        repo.write(litter, "litter\n");
    }
    fs::remove_file(repo.path("old.txt")).unwrap();
    let state = || -> Vec<_> {
        let entries = walkdir::WalkDir::new(repo.path("")).sort_by_file_name().into_iter().flatten();
        entries
            .map(|it| (it.path().metadata().map(|it| (it.ctime(), it.ctime_nsec())).unwrap(), it.into_path()))
            .collect()
    };
    let before = state();
    let result = repo.result(&["--engine", engine], "complete");
    assert_eq!(each(&result["changes"], "path"), ["docs/새 파일.md", "old.txt", "shop.sh", "staged.txt"]);
    assert_eq!(result["reason"], "Nothing broke (2 tests passing), and the change fixes halves.");
    assert_eq!(state(), before);
}

#[test]
fn a_branch_is_compared_with_where_it_left_the_default_branch() {
    let repo = Repo::shop();
    let fork = repo.git(&["rev-parse", "HEAD"]);
    repo.commit(&[("later.txt", "Only on main.\n")]);
    repo.git(&["switch", "-qc", "work", &fork]);
    repo.commit(&[("shop.sh", BROKEN)]);
    repo.commit(&[("notes.md", "Notes.\n")]);
    for arguments in [&[][..], &["--base", "main"]] {
        let result = repo.result(arguments, "failed");
        assert_eq!(
            (&result["base"], each(&result["changes"], "path")),
            (&fork.clone().into(), vec!["notes.md", "shop.sh"])
        );
    }
    repo.write("stray.txt", "1\n").result(&[], "failed");
    repo.write("notes.md", "More.\n").check(&[]).assert(1, &["the whole branch", "doubles now fails"]);
    repo.reset().result(&["--base", "HEAD~1"], "complete");
    repo.git(&["switch", "-q", "main"]);
    repo.write("shop.sh", FIXED);
    repo.result(&["--head", "work"], "failed");
    repo.result(&["--base", "work", "--head", &fork], "complete");
}

#[test]
fn commits_that_are_not_pushed_are_the_work_on_the_default_branch() {
    let repo = Repo::shop();
    git(&repo.0.path(""), &["clone", "-q", "repo", "clone"]);
    repo.0.commit("clone", &[("shop.sh", BROKEN)]);
    repo.check(&["../clone"]).assert(1, &["the merge base with main", "doubles now fails"]);
}

#[test]
fn a_patch_is_judged_from_a_file_or_stdin_and_its_run_can_be_shown() {
    let repo = Repo::shop();
    let diff = repo.write("shop.sh", BROKEN).git(&["diff"]) + "\n";
    let saved = repo.0.write("saved.diff", format!("\u{feff}{}", diff.replace('\n', "\r\n")));
    repo.write("shop.sh", FIXED);
    repo.check(&["--patch", "../saved.diff", "--out", "../run"]).assert(1, &["Evidence: veridiff show"]);
    repo.veridiff(&["show", "../run", "check--diff"]).assert(0, &["doubles now fails", "+double()"]);
    let mut piped = repo.command(&["check", "--patch", "-"]);
    Said::from(piped.stdin(fs::File::open(saved).unwrap()).output().unwrap())
        .assert(1, &["doubles now fails"]);
}

#[test]
fn a_change_inside_a_submodule_is_part_of_the_work() {
    let repo = Repo::shop();
    repo.0.commit("library", &[("shop.sh", SHOP)]);
    repo.git(&["-c", "protocol.file.allow=always", "submodule", "add", "-q", "../library"]);
    repo.commit(&[("shop.sh", ". ./library/shop.sh\n")]);
    let result = repo.write("library/shop.sh", BROKEN).result(&[], "failed");
    assert_eq!(each(&result["changes"], "path"), ["library/shop.sh"]);
}

#[test]
fn bad_input_is_named_and_nothing_is_judged() {
    let repo = Repo::shop();
    repo.0.write("plain/file", "");
    repo.0.write("empty.diff", "");
    repo.0.write("prose.diff", "I fixed it.\n");
    repo.0.write("misfit.diff", "--- a/shop.sh\n+++ b/shop.sh\n@@ -1 +1 @@\n-other\n+lines\n");
    fs::write(repo.0.path("wide.diff"), b"\xff\xfed\0i\0f\0f\0").unwrap();
    git(&repo.0.path(""), &["init", "-q", "unborn"]);
    repo.write("__pycache__/a.pyc", "");
    let rows: &[(&[&str], &str)] = &[
        (&[], "nothing changed since"),
        (&["--base", "HEAD"], "`--base HEAD~1` judges the last one"),
        (&["../plain"], "is not in a git repository"),
        (&["../nowhere"], "cannot read ../nowhere"),
        (&["../misfit.diff"], "a diff goes after --patch"),
        (&["../unborn"], "has no commit yet"),
        (&["--base", "HEAD~1"], "there is no commit `HEAD~1`"),
        (&["--head=--all"], "there is no commit `--all`"),
        (&["--patch", "../misfit.diff"], "misfit.diff does not apply to HEAD"),
        (&["--patch", "../prose.diff"], "prose.diff does not apply to HEAD"),
        (&["--patch", "../wide.diff"], "it is UTF-16"),
        (&["--patch", "../plain"], "../plain: Is a directory"),
        (&["--patch", "../empty.diff"], "nothing changed"),
        (&["--patch", "../missing.diff"], "missing.diff"),
        (&["--run", " "], "it is empty"),
    ];
    for (arguments, message) in rows {
        let said = repo.check(arguments);
        said.assert(2, &[message]);
        assert_eq!(said.stdout, "");
    }
}

#[test]
fn files_that_git_passes_over_are_judged_as_they_are() {
    let repo = Repo::shop();
    repo.git(&["update-index", "--assume-unchanged", "shop.sh", "test.sh"]);
    assert_eq!(each(&repo.write("shop.sh", BROKEN).result(&[], "failed")["changes"], "path"), ["shop.sh"]);

    let repo = Repo::shop();
    repo.commit(&[("shop.sh", ". ./lib/shop.sh\n"), ("lib/shop.sh", FIXED)]);
    repo.git(&["sparse-checkout", "set", "tests"]);
    assert!(!repo.path("lib").exists());
    repo.check(&["--base", "HEAD~1"]).assert(0, &["fixes halves"]);
}

#[test]
fn a_branch_of_any_name_is_compared_with_its_upstream() {
    let repo = Repo::shop();
    repo.git(&["branch", "-m", "published"]);
    repo.git(&["switch", "-qc", "dev", "--track", "published"]);
    repo.commit(&[("shop.sh", BROKEN)]);
    repo.check(&[]).assert(1, &["doubles now fails"]);
}

#[test]
fn an_edit_does_not_excuse_what_the_branch_broke() {
    let repo = Repo::shop();
    let fork = repo.commit(&[("tests/cases/rated", "grep 1 rate\n"), ("rate", "1\n"), ("notes.md", "")]);
    repo.git(&["switch", "-qc", "work"]);
    repo.commit(&[("more.md", "More.\n")]);
    let left_out = format!("--base {fork:.10}");
    repo.write("notes.md", "One.\n").check(&[]).assert(0, &["still-failing", "not-checked", &left_out]);
    repo.commit(&[("rate", "2\n")]);
    assert_eq!(repo.write("notes.md", "Two.\n").result(&["--out", "../run"], "failed")["base"], fork);
    repo.result(&["--base", "HEAD"], "complete");
}
