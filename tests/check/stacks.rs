//! Each stack's guessed commands, on a small project with a real toolchain.

use std::path::PathBuf;

use crate::common::services;
use crate::{Repo, Said};

/// The source in `files` holds `* 2`, which its test needs. The base lacks that, so the test passes only
/// if it meets the new source, and not what `setup` built. `more` are folders for the `PATH`.
fn is_found_and_tested(files: &[(&str, &str)], found: &str, more: &[PathBuf]) {
    let repo = Repo::with(files);
    let own = std::env::var_os("PATH").unwrap();
    let path = std::env::join_paths(more.iter().cloned().chain(std::env::split_paths(&own))).unwrap();
    let (file, source) = files.iter().find(|(_, text)| text.contains("* 2")).unwrap();
    repo.commit(&[(file, &source.replace("* 2", "* 3"))]);
    let said = Said::from(repo.write(file, source).command(&["check"]).env("PATH", &path).output().unwrap());
    said.assert(0, &[&format!("Found {found}"), "(1 test passing), and the change fixes"]);
}

const PYTHON: [(&str, &str); 2] = [
    ("src/shop/__init__.py", "def double(n):\n    return n * 2\n"),
    (
        "tests/test_shop.py",
        "import six\nfrom shop import double\n\n\ndef test_double():\n    assert double(4) == 8\n",
    ),
];
const PROJECT: &str = "[project]\nname = 'shop'\nversion = '1'\n\
    [build-system]\nrequires = ['flit_core']\nbuild-backend = 'flit_core.buildapi'\n";

fn described() -> String {
    PROJECT.replace("version", "description = ''\nrequires-python = '>=3.11'\nversion")
}

#[test]
#[ignore = "needs PyPI"]
fn pip_with_an_extra_for_the_tests() {
    let project =
        described() + "[project.optional-dependencies]\ntest = ['six']\ndocs = ['no such package']\n";
    let project = project.replace("no such package", "six<0");
    is_found_and_tested(&[PYTHON[0], PYTHON[1], ("pyproject.toml", &project)], "Python (pip)", &[]);
}

#[test]
#[ignore = "needs PyPI and uv"]
fn uv_with_a_dependency_group_and_no_lock() {
    let project = described() + "[dependency-groups]\ntests = ['six']\n[tool.uv]\n";
    let uv = services().join("runners/py/bin");
    is_found_and_tested(&[PYTHON[0], PYTHON[1], ("pyproject.toml", &project)], "Python (uv)", &[uv]);
}

const NODE_TEST: &str = "const assert = require('node:assert');\nconst double = require('..');\n\
    require('node:test')('doubles', () => assert.equal(double(4), 8));\n";
const NODE_SOURCE: &str = "module.exports = (n) => n * 2;\n";

#[test]
#[ignore = "needs npm"]
fn npm_with_a_build_and_a_red_linter_before_the_tests() {
    let package = r#"{"main": "dist/index.js", "scripts": {"build": "mkdir -p dist && cp src/* dist",
        "lint": "false", "test": "npm run lint && node --test"}}"#;
    let files = [("package.json", package), ("src/index.js", NODE_SOURCE), ("test/shop.js", NODE_TEST)];
    is_found_and_tested(&files, "Node.js (npm): `npm run build`, `npm run lint`, `node --test`", &[]);
}

#[test]
#[ignore = "needs npm"]
fn an_npm_script_of_several_steps_is_run_as_the_change_has_it() {
    let package = r#"{"scripts": {"lint": "true", "test": "npm run lint && node --test test/shop.js"}}"#;
    let repo =
        Repo::with(&[("package.json", package), ("index.js", NODE_SOURCE), ("test/shop.js", NODE_TEST)]);
    repo.write("package.json", &package.replace("lint", "style")).result(&[], "complete");
    repo.write("package.json", &package.replace("shop.js", "shop.js && node --test e2e/a.js"));
    repo.write("e2e/a.js", "require('node:test')('wrong', () => { throw 1 })")
        .check(&[])
        .assert(1, &["wrong"]);
}

#[test]
#[ignore = "needs npm"]
fn a_script_that_tests_each_package_is_not_taken_for_theirs() {
    let top = r#"{"workspaces": ["a", "b"], "scripts": {"test": "true; npm test -w a && npm test -w b"}}"#;
    let member = |name| format!(r#"{{"name": "{name}", "scripts": {{"test": "node --test"}}}}"#);
    let red = "require('node:test')('red', () => { throw 1 })";
    let files = [("a/test/red.js", red), ("b/index.js", NODE_SOURCE), ("b/test/shop.js", NODE_TEST)];
    let repo = Repo::with(&files);
    repo.commit(&[("package.json", top), ("a/package.json", &member("a")), ("b/package.json", &member("b"))]);
    let flags = ["--setup", "", "--run", "npm test"];
    repo.write("notes.md", "Hi.\n").check(&flags).assert(0, &["(1 test passing)"]);
    repo.write("b/index.js", "").check(&flags).assert(1, &["failed"]);
}

fn workspace(top: &[(&str, &str)], found: &str) {
    let member = r#"{"name": "shop", "version": "1.0.0", "scripts": {"test": "node --test"},
        "dependencies": {"is-number": "7"}}"#;
    let source = format!("require('is-number');\n{NODE_SOURCE}");
    let files = [("shop/package.json", member), ("shop/index.js", &source), ("shop/test/shop.js", NODE_TEST)];
    is_found_and_tested(&[top, &files].concat(), found, &[]);
}

#[test]
#[ignore = "needs npm"]
fn a_pnpm_workspace() {
    let top = [
        ("package.json", r#"{"packageManager": "pnpm@9.15.0"}"#),
        ("pnpm-workspace.yaml", "packages: [shop]\n"),
    ];
    workspace(&top, "Node.js (pnpm)");
}

#[test]
#[ignore = "needs npm"]
fn a_yarn_workspace() {
    workspace(
        &[("package.json", r#"{"private": true, "workspaces": ["shop"]}"#), ("yarn.lock", "")],
        "Node.js (yarn)",
    );
}

#[test]
fn a_cargo_workspace() {
    let source = "pub fn double(n: u8) -> u8 {\n    n * 2\n}\n\n#[test]\nfn doubles() {\n    assert_eq!(double(4), 8);\n}\n";
    let files = [
        ("Cargo.toml", "[workspace]\nmembers = ['shop']\n"),
        ("shop/Cargo.toml", "[package]\nname = 'shop'\nversion = '0.1.0'\n"),
        ("shop/src/lib.rs", source),
    ];
    is_found_and_tested(&files, "Rust (Cargo)", &[]);
}

#[test]
#[ignore = "needs Debian's Maven, Surefire and JUnit"]
fn maven() {
    let plugins = [("resources", "2.6"), ("compiler", "3.1"), ("surefire", "2.17")].map(|(name, version)| {
        format!("<plugin><artifactId>maven-{name}-plugin</artifactId><version>{version}</version></plugin>")
    });
    let pom = format!(
        "<project><modelVersion>4.0.0</modelVersion><groupId>a</groupId><artifactId>shop</artifactId>\
         <version>1</version><dependencies><dependency><groupId>junit</groupId><artifactId>junit</artifactId>\
         <version>4.x</version></dependency></dependencies><build><plugins>{}</plugins></build></project>",
        plugins.concat()
    );
    let options =
        "-o -Dmaven.repo.local=/usr/share/maven-repo -Dmaven.compiler.source=8 -Dmaven.compiler.target=8";
    let test = "public class ShopTest {\n\
        @org.junit.Test public void doubles() { org.junit.Assert.assertEquals(8, Shop.twice(4)); }\n}\n";
    let files = [
        ("pom.xml", &*pom),
        (".mvn/maven.config", options),
        ("src/main/java/Shop.java", "class Shop { static int twice(int n) { return n * 2; } }\n"),
        ("src/test/java/ShopTest.java", test),
    ];
    is_found_and_tested(&files, "Java (Maven)", &[]);
}

#[test]
#[ignore = "needs PyPI"]
fn python_is_installed_as_the_work_lists_it() {
    let project = |name| format!("[project]\nname = 'shop'\nversion = '1'\ndependencies = ['{name}']\n");
    let test = "def test_double():\n    import shop\n    assert shop.double(4) == 8\n";
    let source = |name| format!("import {name}\n{}", PYTHON[0].1);
    let repo = Repo::with(&[
        ("pyproject.toml", &project("iso8601")),
        ("shop.py", &source("iso8601")),
        ("test_shop.py", test),
    ]);
    repo.write("pyproject.toml", &project("six")).check(&[]).assert(1, &["test_double"]);
    repo.write("shop.py", &source("six")).result(&[], "complete");
}

#[test]
#[ignore = "needs npm"]
fn a_packages_first_dependency_is_installed() {
    let package = r#"{"scripts": {"test": "node --test"}}"#;
    let repo =
        Repo::with(&[("package.json", package), ("index.js", NODE_SOURCE), ("test/shop.js", NODE_TEST)]);
    repo.write("package.json", &package.replacen('{', r#"{"dependencies": {"is-number": "7"}, "#, 1));
    repo.write("index.js", &format!("require('is-number');\n{NODE_SOURCE}")).result(&[], "complete");
}
