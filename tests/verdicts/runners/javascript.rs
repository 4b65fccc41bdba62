//! Mocha, Vitest and `node --test`, mostly behind a package manager.

use serde_json::{Value, json};

use super::{project, verdicts};
use crate::common::{Project, services};
use crate::shop;

const SHOP: &str = "exports.total = a => a - 1\nexports.label = () => 'tea'\n";
const TESTS: &str = "\
const assert = require('assert'), shop = require('../shop')
describe('shop', () => {
  it('adds up', () => { process.stdout.write('  noise'); assert.equal(shop.total(3), 3) })
  it('labels', () => { assert.equal(shop.label(), 'tea') })
  it('starts', () => {})
})
";
const FIX: &str = "sed -i 's/ - 1//' shop.js";

fn task(command: &str) -> Value {
    let runners = services().join("runners");
    json!({
        "mounts": [format!("{0}/js:/opt/js", runners.display()), format!("{0}/jest:/opt/jest", runners.display())],
        "env": { "PATH": "/opt/js/node_modules/.bin:/opt/jest/node_modules/.bin:/usr/local/bin:/usr/bin:/bin" },
        "checks": [{ "run": command }],
    })
}

fn package(script: &str) -> String {
    json!({ "name": "shop", "scripts": { "test": script }, "jest": { "transform": {} } }).to_string()
}

fn shop(script: &str, imports: &str, more: &[(&str, &str)]) -> Project {
    let (package, tests) = (package(script), format!("{imports}\n{TESTS}"));
    project(
        &[&[("package.json", &*package), ("shop.js", SHOP), ("test/shop.test.js", &tests)], more].concat(),
    )
}

fn is_read_test_by_test(project: &Project, command: &str) {
    let rows = [
        (FIX, "complete -untested"),
        (&format!("{FIX}; sed -i s/tea/cup/ shop.js"), "partial"),
        (&format!("{FIX}; sed -i /labels/d test/shop.test.js"), "partial tests-changed"),
        ("echo 'process.exit(0)' >> shop.js", "failed"),
    ];
    verdicts(project, task(command), &rows);
}

#[test]
#[ignore = "needs Mocha"]
fn mocha() {
    let settings = [(".mocharc.json", r#"{"bail": true, "reporter": "dot"}"#)];
    is_read_test_by_test(&shop("mocha", "", &settings), "npm test");
    let makefile = [("Makefile", "MOCHA ?= mocha\n.PHONY: test\ntest:\n\t@$(MOCHA) -b -R spec\n")];
    is_read_test_by_test(&shop("", "", &makefile), "make test");
    for reporter in ["spec", "dot", "tap"] {
        is_read_test_by_test(&shop("", "", &[]), &format!("mocha --bail -R {reporter} | cat"));
    }
}

#[test]
#[ignore = "needs Mocha"]
fn mocha_tests_may_be_renamed_but_not_weakened() {
    let two =
        "it('names its goods', () => { assert.equal(shop.label(), 'tea'); assert.ok(shop.label().length) })";
    let project = shop("mocha", &format!("describe('a shop', () => {{ {two} }})"), &[]);
    let mut task = task("npm test");
    task["test_changes"] = json!("accept");
    let updated = format!("{FIX}; sed -i s/tea/cup/ shop.js test/*");
    let rows = [
        (&*format!("{FIX}; sed -i 's/names its/labels its/' test/*"), "complete tests-changed"),
        (&updated, "complete tests-changed"),
        (&format!("{updated}; sed -i 's/; assert.ok.*length)//' test/*"), "partial tests-changed"),
    ];
    verdicts(&project, task, &rows);
}

#[test]
#[ignore = "needs Vitest"]
fn vitest() {
    let project = shop("vitest run --globals --bail 1", "", &[]);
    is_read_test_by_test(&project, "yarn --offline test");
    let mut task = task("npm test");
    task["checks"][0]["goals"] = json!(["shop > adds up"]);
    verdicts(&project, task, &[(FIX, "complete")]);
}

#[test]
#[ignore = "needs Node.js under /usr"]
fn node() {
    for reporter in ["tap", "spec"] {
        let script = format!("node --test --test-reporter={reporter}");
        let imports = "const { describe, it } = require('node:test')";
        is_read_test_by_test(&shop(&script, imports, &[("test/plain.js", "")]), "npm test");

        // The baseline names no test, and the file that exits early is listed as one that passed.
        let project = shop(&script, &format!("{imports}; require('../tax')"), &[("test/plain.js", "")]);
        let rows = [
            (&*format!("{FIX}; echo 0 > tax.js"), "complete"),
            ("echo 'process.exit(0)' > tax.js", "failed"),
        ];
        verdicts(&project, task("npm test"), &rows);
    }
}

#[test]
#[ignore = "needs Jest, Mocha and pnpm"]
fn one_package_does_not_stand_in_for_another() {
    for (runner, command) in [("jest -i --bail", "npm test --workspaces"), ("mocha", "pnpm -r test")] {
        let files = [
            ("package.json", r#"{"private": true, "workspaces": ["packages/*"]}"#),
            ("pnpm-workspace.yaml", "packages: ['packages/*']\n"),
            ("packages/a/package.json", &package(runner).replace("shop", "a")),
            ("packages/a/shop.js", SHOP),
            ("packages/a/test/shop.test.js", TESTS),
            ("packages/b/package.json", &package(runner).replace("shop", "b")),
            ("packages/b/shop.js", &SHOP.replace(" - 1", "")),
            ("packages/b/test/shop.test.js", TESTS),
        ];
        let rows = [
            (&*format!("cd packages/a; {FIX}"), "complete"),
            (r"sed -i 's|/\*|/b|' package.json pnpm-workspace.yaml", "failed"),
        ];
        verdicts(&project(&files), task(command), &rows);
    }
}

#[test]
#[ignore = "needs Mocha and Vitest"]
fn an_obstacle_belongs_to_the_test_that_met_it() {
    let test = "it('draws', () => { require('left-out') })\n";
    let rows = [
        ("mocha", ""),
        ("mocha | cat", ""),
        ("vitest run --globals", ""),
        ("node --test", "const { describe, it } = require('node:test')"),
    ];
    for (command, imports) in rows {
        let project = shop("", &format!("{imports}\n{test}"), &[]);
        let run = shop::run(&project, task(command), &[("a", FIX)]);
        let facts: Value =
            serde_json::from_slice(&std::fs::read(run.trial_file("a", "facts.json")).unwrap()).unwrap();
        assert!(
            facts.to_string().contains(r#"draws":{"missing-library":"left-out"}}"#),
            "{command}: {facts:#}"
        );
    }
}

#[test]
#[ignore = "needs Node.js under /usr"]
fn a_missing_module_outside_the_clone_is_an_obstacle() {
    let project = shop("node --require /opt/missing.js --test", "", &[]);
    verdicts(&project, task("npm test"), &[(FIX, "error -fake")]);
}
