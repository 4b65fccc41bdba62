//! Reading and rewriting a check's command.

use std::collections::BTreeMap;

use crate::manifest::Command;
use crate::shell::parse;
use crate::stack::{Launch, delegate, expects_tests, only_runs_tests};

#[test]
fn only_a_runner_whose_output_nothing_reads_is_rewritten() {
    let rows = [
        ("python3 -m unittest", "python3 -m unittest -v"),
        (
            "cd a && python3 -m unittest discover -s t 2>&1",
            "cd a && python3 -m unittest discover -v -s t 2>&1",
        ),
        ("python3 -m unittest -q test_a", "python3 -m unittest -v  test_a"),
        ("cargo test --offline -q -p a", "cargo test --no-fail-fast --offline  -p a"),
        ("npx jest src", "npx jest --verbose src"),
        ("node_modules/.bin/jest", "node_modules/.bin/jest --verbose"),
        ("echo 'a | b' > note; jest", "echo 'a | b' > note; jest --verbose"),
        ("grep -q jest package.json", ""),
        ("grep -q 'python3 -m unittest discover' README.md", ""),
        ("python3 -m unittest 2>&1 | grep -c ok", ""),
        ("cargo test --no-fail-fast && grep -q a b", ""),
        ("cargo nextest run --max-fail 2", "cargo nextest run --no-fail-fast  "),
        ("pytest -xq --maxfail=2 -k x -rx | tee log", "pytest -q  -k x -rx | tee log"),
        ("pytest -x | grep -q '1 failed'", ""),
        ("tox -x a=b -- -x", "tox -x a=b -- "),
        ("./gradlew :a:test --fail-fast", "./gradlew --continue :a:test "),
        ("mvn package -DskipTests", ""),
    ];
    for (given, expected) in rows {
        let expected = if expected.is_empty() { given } else { expected };
        let verbose =
            Launch::new(&Command::Shell(given.into()), &parse(given), &BTreeMap::new(), "/f").command;
        assert_eq!(verbose.text(), expected);
    }
}

#[test]
fn a_test_task_is_told_from_other_commands() {
    let expects = |command: &str| parse(command).iter().any(expects_tests);
    let tasks = "node --test, make -j2 test, make check, npm run test:unit, uv run tox, sh tests/all.sh, ./run_tests, ctest";
    let others = "test -f tests/a.py, /usr/bin/test -f a, grep -q x test.sh, make, npm run lint, sh check.sh, \
        python3 -c 'import a.test', ruff check tests";
    tasks.split(", ").for_each(|command| assert!(expects(command), "{command}"));
    others.split(", ").for_each(|command| assert!(!expects(command), "{command}"));
}

#[test]
fn a_program_that_starts_a_runner_may_start_more() {
    let is_plain = |command| only_runs_tests(&parse(command)[0]);
    "pytest -q, uv run pytest, cargo test, bats tests"
        .split(", ")
        .for_each(|it| assert!(is_plain(it), "{it}"));
    "tox, uvx nox -s pytest, just test, python run_tests.py"
        .split(", ")
        .for_each(|it| assert!(!is_plain(it), "{it}"));
}

#[test]
fn make_is_followed_to_its_recipes() {
    let makefile = "A = $(A)$(A)\nRUN ?= pytest\ntest: unit test\n\t-@$(RUN) \\\n$(ARGS) $$HOME\nunit:\n\tcd a\nb:\n\t$(A)\n";
    let script = |command| delegate(&parse(command)[0], &|_| Some(makefile.into()));
    assert_eq!(script("make test").unwrap(), "(cd a\n)\n(pytest  ${unknown} $HOME\n)\n");
    assert!(script("make b test RUN=tox").unwrap().contains("(tox "));
    assert_eq!(script("make -C other test"), None);
}
