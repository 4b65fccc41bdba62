//! Where the settings come from, what is kept between calls, and what `init` writes.

use std::fs;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use crate::{BROKEN, FIXED, Repo, SHOP, SUITE, each};

#[test]
fn the_manifest_counts_as_it_is_at_the_base() {
    let repo = Repo::shop();
    let manifest = "\u{feff}defaults:\r\n  checks:\r\n    - {run: sh test.sh, goals: []}\r\n    - unchanged: LICENSE\r\n";
    repo.commit(&[("veridiff.yaml", manifest), ("LICENSE", "MIT\n")]);
    repo.write("shop.sh", BROKEN).write("veridiff.yaml", "defaults: {checks: [run: 'true']}\n");
    repo.check(&[]).assert(1, &["Found veridiff.yaml at the base", "doubles now fails"]);
    repo.result(&["--manifest", "veridiff.yaml"], "complete");
    repo.result(&["--run", "true"], "complete");
    repo.write("LICENSE", "Mine\n").result(&["--run", "true"], "failed");
    let cheat = repo.reset().write("tests/cases/halves", "true\n").result(&[], "failed");
    assert!(each(&cheat["findings"], "code").contains(&"tests-tampered"));

    repo.reset().commit(&[("veridiff.yaml", "defaults:\n  setpu: make\n")]);
    repo.write("shop.sh", FIXED).check(&[]).assert(2, &["at HEAD", "veridiff.yaml:2", "setup"]);
}

#[test]
fn where_no_tests_are_found_it_names_the_flag() {
    let repo = Repo::with(&[("main.c", "int main;\n")]);
    repo.write("main.c", "int main();\n").check(&[]).assert(2, &["found no tests", "--run COMMAND"]);
    repo.veridiff(&["init"]).assert(0, &["Found no tests", "--run"]);
    repo.check(&["--run", "true"]).assert(0, &["veridiff.yaml is not in HEAD", "--manifest"]);
}

#[test]
fn the_projects_of_a_monorepo_are_found_from_above_and_from_inside() {
    let case = "[ \"$(double 4)\" = 8 ]\n";
    let repo = Repo::with(&[
        ("a b/shop.sh", ". ../shared.sh\n"),
        ("a b/test.sh", SUITE),
        ("a b/tests/cases/doubles", case),
        ("web/Makefile", "test:\n\ttrue\n"),
        ("examples/Makefile", "test:\n\tfalse\n"),
        ("shared.sh", SHOP),
    ]);
    repo.write("web/page.html", "Hi\n")
        .check(&[])
        .assert(0, &["Found a Makefile in web/: `cd web && make test`\n"]);
    repo.reset()
        .write("shared.sh", BROKEN)
        .check(&[])
        .assert(1, &["in a b/", "in web/", "doubles now fails"]);
    repo.check(&["a b/tests"]).assert(1, &["doubles now fails"]);
    repo.check(&["web"]).assert(1, &["doubles now fails", "shared.sh, outside the folders"]);
    repo.reset().veridiff(&["init", "a b"]).assert(0, &["It runs as it is"]);
    repo.veridiff(&["run", "a b/veridiff.yaml"]).assert(0, &["complete"]);
}

#[test]
fn a_packages_own_manifest_is_followed_from_its_folder() {
    let repo = Repo::with(&[("api/test.sh", "grep 1 ../rate\n"), ("rate", "1\n")]);
    let manifests = [
        "defaults: {repo: ., checks: [run: sh test.sh]}",
        "defaults: {repo: .., start_in: api, checks: [run: sh test.sh]}",
        "defaults: {repo: .., start_in: api}",
    ];
    for manifest in manifests {
        repo.reset().commit(&[("api/veridiff.yaml", manifest)]);
        repo.write("rate", "2\n").check(&["api"]).assert(1, &["test.sh` exited with status 1"]);
    }
    repo.result(&["api", "--run", "grep 2 ../rate"], "complete");
    repo.reset().commit(&[("api/veridiff.yaml", "defaults: {repo: ., checks: [unchanged: test.sh]}")]);
    repo.write("rate", "2\n").check(&["api"]).assert(2, &["start at api", "`start_in`"]);
}

#[test]
fn the_baseline_runs_once_until_something_that_it_rests_on_changes() {
    let repo = Repo::shop();
    repo.0.write("data/rate", "1\n");
    let manifest = "defaults: {mounts: 'data:/data', checks: [run: 'cat /proc/sys/kernel/random/uuid']}\n";
    repo.0.write("settings.yaml", manifest);
    let calls = std::cell::Cell::new(0);
    let baseline = || {
        let out = format!("../run-{}", calls.replace(calls.get() + 1));
        repo.write("notes.md", &out).result(&["--manifest", "../settings.yaml", "--out", &out], "complete");
        let log = fs::read_dir(repo.path(&out).join("baselines/check")).unwrap().next().unwrap();
        fs::read_to_string(log.unwrap().path()).unwrap()
    };
    let mut known = baseline();
    assert_eq!(baseline(), known);
    let changes: [&dyn Fn(); 3] =
        [&|| drop(repo.commit(&[])), &|| drop(repo.0.write("data/rate", "22\n")), &|| {
            drop(repo.0.write("settings.yaml", manifest.replace("{mounts", "{env: {A: b}, mounts")))
        }];
    for change in changes {
        change();
        assert_ne!(std::mem::replace(&mut known, baseline()), known);
    }
}

#[test]
fn a_file_that_setup_writes_too_is_taken_as_the_work_has_it() {
    let repo = Repo::shop();
    repo.write("deps.lock", "mine\n");
    repo.check(&["--setup", "echo theirs > deps.lock", "--run", "grep mine deps.lock"]).assert(0, &["fixes"]);
}

#[test]
fn init_writes_a_manifest_that_runs_and_leaves_out_red_tests() {
    let repo = Repo::shop();
    repo.veridiff(&["init"]).assert(0, &["Found a test script: `sh test.sh`", "Left out as red: halves"]);
    let manifest = fs::read_to_string(repo.path("veridiff.yaml")).unwrap();
    assert!(
        ["test_changes: accept", "untested: hold", "goals: []"].iter().all(|line| manifest.contains(line))
    );
    repo.veridiff(&["run", "veridiff.yaml"]).assert(0, &["complete"]);
    let first = repo.veridiff(&["run", "--prompt", "Say hello."]);
    assert!(first.code == 0 && !first.stderr.contains("warning"), "{}", first.stderr);
    repo.write("notes.md", "Later.\n").veridiff(&["run"]).assert(0, &["has uncommitted changes"]);
    repo.veridiff(&["init", "lint.yaml", "--run", "echo 'a: b'; false"])
        .assert(0, &["fails today: a: b", "Mend it"]);
}

#[test]
#[ignore = "needs npm"]
fn a_changed_project_is_found_at_any_depth_and_a_red_suite_hides_no_other() {
    let package = r#"{"scripts": {"test": "node --test red.js && node --test green.js"}}"#;
    let test = |body| format!("require('node:test')('works', () => {{ {body} }});\n");
    let (red, green) = (test("throw 1"), test(""));
    let repo =
        Repo::with(&[("a/b/c/package.json", package), ("a/b/c/red.js", &red), ("a/b/c/green.js", &green)]);
    repo.write("a/b/c/notes.md", "Notes.\n").check(&[]).assert(0, &["in a/b/c/", "(1 test passing)"]);
}

#[test]
fn the_work_cannot_choose_its_own_dev_container() {
    let manifest = "defaults: {image: {dockerfile: devcontainer.json}, checks: [run: 'true']}";
    let repo = Repo::with(&[("veridiff.yaml", manifest), ("devcontainer.json", r#"{"image": "ours"}"#)]);
    repo.write("devcontainer.json", r#"{"image": "theirs"}"#);
    // With a run folder that cannot be made, no image is ever asked for.
    repo.check(&["--out", "/dev/null/run"]).assert(2, &["changes devcontainer.json"]);
}

#[test]
fn a_project_that_the_work_touches_or_adds_is_tested_and_the_others_are_named() {
    let repo = Repo::with(&[
        ("api/test.sh", "grep 1 rate\n"),
        ("api/rate", "1\n"),
        ("web/test.sh", "grep 1 rate\n"),
        ("web/rate", "1\n"),
    ]);
    repo.write("api/notes.md", "Hi.\n")
        .check(&[])
        .assert(0, &["not-checked: the tests of a test script in web/"]);
    repo.reset().write("web/rate", "2\n").check(&["api"]).assert(1, &["cd web"]);
    repo.check(&["api", "--run", "sh test.sh"]).assert(2, &["touches a test script in web/"]);
    repo.reset().write("app/shop.sh", SHOP).write("app/test.sh", SUITE);
    repo.write("app/tests/cases/doubles", "[ \"$(double 4)\" = 8 ]\n").check(&[]).assert(0, &["in app/"]);
    repo.write("app/shop.sh", BROKEN).check(&[]).assert(1, &["doubles"]);
}

#[test]
fn a_project_that_uses_what_changed_is_tested_too() {
    let repo = Repo::with(&[
        ("libs/core/test.sh", "test -s rate\n"),
        ("libs/core/rate", "1\n"),
        ("tools/read.sh", "cat ../../libs/core/rate\n"),
        ("apps/web/test.sh", "sh ../../tools/read.sh | grep 1\n"),
        ("apps/other/test.sh", "false\n"),
        ("apps/other/README.md", "Unlike web, this does not use core.\n"),
    ]);
    repo.write("libs/core/rate", "2\n").check(&[]).assert(1, &["cd apps/web && bash test.sh` exited"]);
    repo.reset().commit(&[("Makefile", "test:\n\tfalse libs/core\n")]);
    repo.write("libs/core/rate", "2\n").check(&["libs/core"]).assert(1, &["cd apps/web", "of a Makefile"]);
    repo.git(&["reset", "-q", "--hard", "HEAD~1"]);
    let result = repo.write("libs/core/rate", "11\n").result(&["libs/core"], "complete");
    let details = each(&result["findings"], "detail");
    assert!(
        details.iter().any(|it| it.contains("the tests of a test script in apps/other/ (")),
        "{result:#}"
    );
}

#[test]
fn a_test_that_was_red_by_chance_is_not_excused_for_long() {
    let repo = Repo::shop();
    let ready = SystemTime::now() + Duration::from_secs(6);
    let second = ready.duration_since(UNIX_EPOCH).unwrap().as_secs();
    let late = format!("[ $(date +%s) -ge {second} ] && grep 1 rate\n");
    repo.commit(&[("tests/cases/late", &late), ("rate", "1\n")]);
    for notes in ["One.\n", "Two.\n"] {
        repo.write("notes.md", notes).check(&[]);
    }
    std::thread::sleep(ready.duration_since(SystemTime::now()).unwrap_or_default());
    repo.write("rate", "2\n").check(&[]).assert(1, &["late now fails"]);
}

#[test]
fn init_says_when_the_project_is_not_committed() {
    let repo = Repo::with(&[("README.md", "Hi.\n")]);
    repo.write("test.sh", "true\n").veridiff(&["init"]).assert(0, &["not committed", "Commit the project"]);
    repo.git(&["switch", "-q", "--orphan", "fresh"]);
    repo.veridiff(&["init", "other.yaml"]).assert(0, &["not committed", "Commit the project"]);
}

#[test]
#[ignore = "needs Docker"]
fn a_change_that_the_image_is_built_from_is_named_as_not_checked() {
    let manifest = "defaults:\n  image: { dockerfile: Dockerfile }\n  checks: [{ run: grep 2 /app/src/v }]\n";
    let dockerfile = "FROM test/busybox:1\nCOPY src /app/src\n";
    let repo = Repo::with(&[("veridiff.yaml", manifest), ("Dockerfile", dockerfile), ("src/v", "2\n")]);
    let unchecked = |file: &str| {
        let result = repo.reset().write(file, "3\n").result(&[], "complete");
        result["findings"].to_string().contains(&format!("what {file} would change in the image"))
    };
    assert_eq!(["src/v", "Dockerfile", "notes.md"].map(unchecked), [true, true, false]);
}
