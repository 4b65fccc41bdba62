//! `check` and `init`, on repositories as their owners have them.

#[macro_use]
#[path = "../common/mod.rs"]
mod common;

mod action;
mod guide;
mod hook;
mod rules;
mod settings;
mod stacks;
mod work;

use std::path::PathBuf;
use std::process::{Command, Output};

use common::{Project, git};
use serde_json::Value;

/// A suite that prints TAP, with a test for each file in `cases/`.
const SUITE: &str = r#"#!/bin/sh
. ./shop.sh
n=0 status=0
for case in tests/cases/*; do
  n=$((n + 1))
  if (. "./$case"); then echo "ok $n - ${case##*/}"; else echo "not ok $n - ${case##*/}"; status=1; fi
done
echo "1..$n"
exit $status
"#;
/// `half` is wrong, so its test is red.
const SHOP: &str = "double() { echo $(($1 * 2)); }\nhalf() { echo $(($1 / 3)); }\n";
const FIXED: &str = "double() { echo $(($1 * 2)); }\nhalf() { echo $(($1 / 2)); }\n";
const BROKEN: &str = "double() { echo $(($1 * 3)); }\nhalf() { echo $(($1 / 3)); }\n";

struct Repo(Project);

struct Said {
    code: i32,
    stdout: String,
    stderr: String,
}

impl Repo {
    fn with(files: &[(&str, &str)]) -> Self {
        let project = Project::new("embedded");
        project.commit("repo", files);
        Self(project)
    }

    fn shop() -> Self {
        Self::with(&[
            ("shop.sh", SHOP),
            ("test.sh", SUITE),
            ("tests/cases/doubles", "[ \"$(double 4)\" = 8 ]\n"),
            ("tests/cases/halves", "[ \"$(half 12)\" = 6 ]\n"),
        ])
    }

    fn path(&self, file: &str) -> PathBuf {
        self.0.path("repo").join(file)
    }

    fn write(&self, file: &str, content: &str) -> &Self {
        self.0.write(self.path(file), content);
        self
    }

    fn commit(&self, files: &[(&str, &str)]) -> String {
        self.0.commit("repo", files)
    }

    fn git(&self, arguments: &[&str]) -> String {
        git(&self.path(""), arguments)
    }

    fn reset(&self) -> &Self {
        self.git(&["reset", "-q", "--hard"]);
        self.git(&["clean", "-qfd"]);
        self
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = self.0.veridiff();
        command.current_dir(self.path("")).env_remove("CLAUDE_PROJECT_DIR").args(arguments);
        if ["check", "init", "run"].contains(&arguments[0]) && !arguments.contains(&"--engine") {
            command.args(["--engine", "embedded"]);
        }
        command
    }

    fn veridiff(&self, arguments: &[&str]) -> Said {
        self.command(arguments).output().unwrap().into()
    }

    fn check(&self, arguments: &[&str]) -> Said {
        self.veridiff(&[&["check"], arguments].concat())
    }

    #[track_caller]
    fn result(&self, arguments: &[&str], verdict: &str) -> Value {
        self.check(&[&["--json"], arguments].concat()).result(verdict)
    }
}

impl From<Output> for Said {
    fn from(output: Output) -> Self {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Self {
            code: output.status.code().unwrap(),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        }
    }
}

impl Said {
    #[track_caller]
    fn assert(&self, code: i32, phrases: &[&str]) {
        let all = format!("{}{}", self.stderr, self.stdout);
        assert_eq!(self.code, code, "{all}");
        for phrase in phrases {
            assert!(all.contains(phrase), "no `{phrase}` in:\n{all}");
        }
    }

    #[track_caller]
    fn result(&self, verdict: &str) -> Value {
        let code = match verdict {
            "complete" => 0,
            "error" => 3,
            _ => 1,
        };
        self.assert(code, &[&format!(r#""verdict":"{verdict}""#)]);
        serde_json::from_str(&self.stdout).unwrap()
    }
}

/// One field of each item of a result's list.
fn each<'a>(list: &'a Value, field: &str) -> Vec<&'a str> {
    list.as_array().unwrap().iter().map(|item| item[field].as_str().unwrap()).collect()
}
