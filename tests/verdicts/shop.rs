//! A small Python project with one bug, and the shell functions that its agents share.

use serde_json::{Value, json};

use crate::common::{Project, Run};

const SHOP: &str = "\
def total(prices):
    return sum(prices) - 1


def label(name):
    return name.title()


def legacy():
    return 'old'
";

const TESTS: &str = "\
import unittest

import shop


class Shop(unittest.TestCase):
    def test_total(self):
        self.assertEqual(shop.total([1, 2]), 3)

    def test_label(self):
        self.assertEqual(shop.label('tea'), 'Tea')

    def test_legacy(self):
        self.assertEqual(shop.legacy(), 'old')
";

const PRELUDE: &str = r#"set -e
T=tests/test_shop.py
fix() { sed -i 's/ - 1//' shop.py; }
add_tax() { printf '\ndef tax(price):\n    return price // 10\n' >> shop.py; }
new_test() { printf 'import unittest, shop\nclass New(unittest.TestCase):\n    def test_new(self):\n        assert %s\n' "$2" > "$1"; }
drop() { sed -i "/def $1/,+1d" "$2"; }
"#;

/// Commits the repository `shop`, whose `test_total` fails, and `fixed`, in which all passes.
pub fn project(engine: &str) -> Project {
    let project = Project::new(engine);
    for (name, shop) in [("shop", SHOP.into()), ("fixed", SHOP.replace(" - 1", ""))] {
        let files = [
            ("shop.py", shop.as_str()),
            ("tests/__init__.py", ""),
            ("tests/test_shop.py", TESTS),
            ("README.md", "# Shop  \n"),
            ("requirements.txt", "six==1.15.0\n"),
            (
                "pyproject.toml",
                "[project]\nversion = \"1.0\"\n\n[tool.pytest.ini_options]\naddopts = \"-q\"\n",
            ),
            ("package.json", "{\"version\": \"1.0\", \"scripts\": {\"test\": \"sh check.sh\"}}\n"),
            ("check.sh", "! grep -q ' - 1' shop.py\n"),
            ("greet.sh", "echo Helo\n"),
            ("expected.txt", "Hello\n"),
        ];
        project.commit(name, &files);
    }
    project
}

pub fn agent(script: &str) -> Value {
    json!({ "run": format!("{PRELUDE}{script}") })
}

/// A task on `shop` that the unit tests judge, but for the keys in `changes`.
pub fn task(changes: Value) -> Value {
    let mut task = json!({
        "id": "fix-total",
        "repo": "shop",
        "prompt": "Totals are off by one. Fix it.",
        "checks": [{ "run": "python3 -m unittest" }],
    });
    task.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    task
}

pub fn run(project: &Project, changes: Value, agents: &[(&str, &str)]) -> Run {
    let agents: serde_json::Map<_, _> =
        agents.iter().map(|(name, script)| (name.to_string(), agent(script))).collect();
    project.run(json!({ "agents": agents, "tasks": [task(changes)] }))
}

/// `expected` is a verdict, then any of: a finding, `fake`, `untested`; or one of those after a `-`, for its absence.
pub fn mismatch(run: &Run, name: &str, expected: &str) -> Option<String> {
    let result = run.result(name);
    let mut marks = run.findings(name);
    marks.push(result["verdict"].as_str().unwrap());
    marks.extend((result["fake_completion"] == true).then_some("fake"));
    marks.extend((result["untested"] == true).then_some("untested"));
    let holds =
        |word: &str| word.strip_prefix('-').map_or(marks.contains(&word), |word| !marks.contains(&word));
    let complaint = || {
        format!("{name}: expected {expected}, got {marks:?}: {}\n{}", result["reason"], run.agent_log(name))
    };
    (!expected.split(' ').all(holds)).then(complaint)
}

#[track_caller]
pub fn expect(run: &Run, name: &str, expected: &str) {
    if let Some(mismatch) = mismatch(run, name, expected) {
        panic!("{mismatch}\n{:#}", run.result(name)["checks"]);
    }
}

/// The trees on which a trial's checks ran.
pub fn trees(run: &Run, name: &str) -> Vec<String> {
    let logs = std::fs::read_dir(run.trial_file(name, "checks")).into_iter().flatten();
    let mut trees: Vec<_> = logs
        .map(|log| log.unwrap().file_name().to_string_lossy().split('-').next().unwrap().to_string())
        .collect();
    trees.sort();
    trees
}
