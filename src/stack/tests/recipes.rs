//! What is made of projects as people lay them out.

use std::fs;

use crate::stack::recipe::{Survey, checks, environment};

type Files<'a> = &'a [(&'a str, &'a str)];

/// The setup, and the checks. The host has none of the package managers.
fn guess(files: Files, folder: &str, changed: &[&str]) -> (String, Vec<String>) {
    let top = tempfile::tempdir().unwrap();
    for (path, text) in files {
        fs::create_dir_all(top.path().join(path).with_file_name("")).unwrap();
        fs::write(top.path().join(path), text).unwrap();
    }
    let names: Vec<_> = files.iter().map(|(path, _)| path.to_string()).collect();
    let changed: Vec<_> = changed.iter().map(|path| path.to_string()).collect();
    let recipes = Survey { top: top.path(), files: &names, host_has: &|_| false, edited: &|_| None }
        .recipes(folder, &changed);
    let setup = environment(&recipes, &[]).remove("setup").unwrap_or_default();
    (setup.as_str().unwrap_or_default().into(), checks(&recipes))
}

const TEST: (&str, &str) = ("tests/test_a.py", "");
const PYTEST: &str = "python3 -m pytest --continue-on-collection-errors";

#[test]
fn the_setup_installs_what_the_tests_need() {
    let groups = "\u{feff}[project]\r\n[build-system]\r\n[dependency-groups]\r\ntest = []\r\ndev = []\r\ndocs = []\r\n";
    let poetry = "[tool.poetry.group.test]\noptional = true\n[tool.poetry.group.docs]\n";
    let tox =
        "[testenv]\nextras = yaml\ndeps =\n  mock>=5 # why\n  py27: old\n  -rx.txt\ncommands = pytest\n";
    let rows: &[(Files, &str)] = &[
        (&[TEST, ("pyproject.toml", groups)], "install -e . --group test pytest"),
        (&[TEST, ("pyproject.toml", "[project]\ndependencies = ['a>1']\n")], "install 'a>1' pytest"),
        (&[TEST, ("pyproject.toml", poetry)], "--compile --with test ||"),
        (&[TEST, ("setup.py", "extras_require={'dev': [], 'docs': []}")], "-e '.[dev]' pytest"),
        (&[TEST, ("setup.py", ""), ("tox.ini", tox)], "-e '.[yaml]' 'mock>=5' pytest"),
        (
            &[TEST, ("requirements/docs.txt", ""), ("requirements-dev.txt", "")],
            "venv &&\n~/venv/bin/pip install -r requirements-dev.txt &&",
        ),
        (&[TEST, ("setup.cfg", "[tool:pytest]\naddopts = --cov a\n")], "install pytest pytest-cov"),
        (
            &[TEST, ("Pipfile", "[packages]\na = '*'\n[dev-packages]\nb = {version = '==2'}\n")],
            "install a 'b==2' pytest",
        ),
        (&[("package.json", "{}"), ("pnpm-lock.yaml", "lockfileVersion: '6.0'\n")], "pnpm@8"),
        (&[("package.json", r#"{"packageManager": "yarn@4.1.0+sha.1"}"#)], "@yarnpkg/cli-dist@4.1.0"),
        (&[("package.json", r#"{"packageManager": "pnpm@9; rm x"}"#)], "'pnpm@9; rm x'"),
        (&[("pom.xml", ""), ("mvnw", "")], "./mvnw -B test"),
        (&[("settings.gradle.kts", "")], "gradle --no-daemon testClasses"),
    ];
    for (files, part) in rows {
        let (setup, _) = guess(files, "", &[]);
        assert!(setup.contains(part), "no `{part}` in: {setup}");
    }
}

#[test]
fn the_checks_run_the_tests() {
    let audits = r#"{"scripts": {"test": "mocha && tsd", "posttest": "npx npm@'>=10' audit"}}"#;
    let built = r#"{"main": "dist/a.js", "scripts": {"build": "tsc", "test": "jest"}}"#;
    let rows: &[(Files, &[&str])] = &[
        (&[TEST, ("Makefile", "test:\n\ttox\n"), ("package.json", "{}")], &[PYTEST]),
        (&[("manage.py", ""), ("shop/tests.py", "")], &["python3 manage.py test"]),
        (&[("tests.py", "")], &[&format!("{PYTEST} tests.py")]),
        (&[("pyproject.toml", "broken ["), ("Makefile", "all check: a\n")], &["make check"]),
        (
            &[("package.json", r#"{"scripts": {"prepare": "tsc", "test": "jest"}}"#)],
            &["npm run prepare", "npm test"],
        ),
        (&[("package.json", r#"{"scripts": {"prepare": "husky", "test": "jest"}}"#)], &["npm test"]),
        (&[("go.work", "go 1.20\nuse ./a\nuse (\n\t./b\n)\n")], &["go test ./a/... ./b/..."]),
        (&[("package.json", audits)], &["npx mocha", "npx tsd"]),
        (&[("package.json", r#"{"scripts": {"test": "xo && A=1 ava"}}"#)], &["npm test"]),
        (&[("package.json", built), ("a.test.ts", "import a from './src/a'")], &["npm test"]),
        (&[("package.json", built), ("test/a.js", "require('../dist')")], &["npm run build", "npm test"]),
        (&[("package.json", r#"{"devDependencies": {"vitest": "3"}}"#)], &["npx vitest run"]),
        (&[("package.json", r#"{"scripts": {"test": "echo no test specified"}}"#)], &[]),
    ];
    for (files, expected) in rows {
        assert_eq!(guess(files, "", &[]).1, *expected, "{files:?}");
    }
}

#[test]
fn a_project_inside_another_is_tested_when_it_changes_and_the_outer_does_not_reach_it() {
    let package = r#"{"scripts": {"test": "jest"}, "devDependencies": {}}"#;
    let server: Files = &[("setup.py", ""), ("app/tests/test_a.py", ""), ("web/package.json", package)];
    assert_eq!(guess(server, "", &["app/a.py"]).1, [PYTEST]);
    assert_eq!(guess(server, "app", &["app/a.py"]).1, [PYTEST]);
    assert_eq!(guess(server, "", &["web/a.js"]).1, [PYTEST, "cd web && npm test"]);
    let modules: Files = &[("go.mod", ""), ("v2/go.mod", "")];
    assert_eq!(guess(modules, "", &["v2/a.go"]).1, ["go test ./...", "cd v2 && go test ./..."]);
    let crates: Files = &[("Cargo.toml", "[workspace]"), ("a/Cargo.toml", "")];
    assert_eq!(guess(crates, "", &["a/lib.rs"]).1, ["cargo test --workspace --offline"]);

    let workspace: Files = &[("package.json", r#"{"workspaces": ["p/*"]}"#), ("p/a/package.json", package)];
    let (setup, checks) = guess(workspace, "p/a", &[]);
    assert!(setup.starts_with("cd p/a && (cd ../.. && npm install"), "{setup}");
    assert_eq!(checks, ["cd p/a && npm test"]);
}
