//! Go.

mod gotest;
mod idioms;
mod language;

use std::collections::BTreeMap;

use super::launch::dropping;
use super::recipe::{Folder, Recipe};
use super::symptoms::between;
use super::{Claim, Place, Project, Stack, Symptom};
use crate::facts::{Obstacle, TestReport};
use crate::shell::{Step, Word, quoted};

const PACKAGE_FILES: &str = "go.mod go.sum go.work";
const NO_TOOLCHAIN: &[&str] = &[
    "go.mod requires go >=",
    "toolchain not available",
    "cannot find GOROOT",
    "cgo: C compiler",
    "go: no such tool",
];
const UNFETCHED: &[&str] = &["module lookup disabled by", "missing go.sum entry", "inconsistent vendoring"];
const TO_WRITE: &[&str] = &[
    "go.mod file not found",
    "does not contain main module",
    "matched no packages",
    "directory not found",
    "no Go files in",
];

pub struct Go;

impl Stack for Go {
    fn tools(&self) -> &'static str {
        "go gofmt"
    }

    fn package_files(&self) -> &'static [&'static str] {
        &[PACKAGE_FILES]
    }

    fn published(&self, path: &str, _: &dyn Fn(&str) -> Option<String>) -> Option<String> {
        let (module, _) = path.strip_suffix(".zip")?.split_once("/cache/download/")?.1.split_once("/@v/")?;
        Some(module.replace('!', ""))
    }

    fn recipe(&self, folder: Folder) -> Option<Recipe> {
        // `./...` does not reach into the modules of a workspace.
        let workspace = folder.text("go.work");
        let used = workspace.lines().take_while(|line| !line.starts_with("replace"));
        let modules = used.filter_map(|line| line.split_whitespace().find(|word| *word != "use"));
        let mut modules: Vec<_> = modules.filter(|word| word.starts_with('.')).collect();
        modules.extend((modules.is_empty() && folder.has("go.mod")).then_some("."));
        let packages: String = modules.iter().map(|it| format!(" {}/...", quoted(it))).collect();
        (!modules.is_empty()).then(|| Recipe {
            name: "Go".into(),
            tools: vec!["go"],
            // The second fills the build cache. A baseline that does not compile is for the check to report.
            setup: vec![
                if folder.has("vendor/modules.txt") { "go version" } else { "go mod download" }.into(),
                format!("{{ go test -run '^$'{packages} || true; }}"),
            ],
            setup_inputs: PACKAGE_FILES.split(' ').collect(),
            setup_again: PACKAGE_FILES.split(' ').collect(),
            checks: vec![format!("go test{packages}")],
            reaches_below: !workspace.is_empty(),
            ..Recipe::default()
        })
    }

    fn claim(&self, place: &Place) -> Option<Claim> {
        place.code("go", place.stem.ends_with("_test"))
    }

    fn runs_tests(&self, step: &Step) -> bool {
        step.program() == "go"
            && step.texts().nth(1) == Some("test")
            && !step.texts().any(|word| word == "-c")
    }

    fn variables(&self, env: &BTreeMap<String, String>) -> Vec<(String, String)> {
        let theirs = env.get("GOFLAGS").into_iter().flat_map(|flags| flags.split(' '));
        let flags: Vec<_> =
            ["-test.v"].into_iter().chain(theirs.filter(|it| !it.contains("failfast"))).collect();
        vec![("GOFLAGS".into(), flags.join(" "))]
    }

    fn go_on_words<'a>(&self, step: &'a Step) -> Vec<(&'a Word, String)> {
        let words = if self.runs_tests(step) { &step.words[..] } else { &[] };
        dropping(words, "-failfast --failfast -test.failfast", "")
    }

    fn read(&self, lines: &mut Vec<&str>, _: &[Step]) -> Vec<TestReport> {
        gotest::parse(lines).into_iter().collect()
    }

    fn heading<'a>(&self, line: &'a str) -> Option<&'a str> {
        if matches!(line, "PASS" | "FAIL") {
            return Some("");
        }
        let starts = ["=== RUN ", "=== CONT ", "=== NAME ", "--- FAIL: "];
        starts.iter().find_map(|start| line.trim_start().strip_prefix(start))?.split_whitespace().next()
    }

    fn symptom(&self, line: &str, project: &dyn Project) -> Option<Symptom> {
        if let Some(package) = between(line, "no required module provides package ", ";:") {
            let settings = project.read("go.mod").unwrap_or_default();
            let is_ours =
                between(&settings, "module ", " \r\n").is_some_and(|module| package.starts_with(module));
            return Some(if is_ours {
                Symptom::Inside
            } else {
                Symptom::Outside(Obstacle::MissingLibrary(package.into()))
            });
        }
        let lists = [
            (NO_TOOLCHAIN, Symptom::Outside(Obstacle::MissingToolchain)),
            (UNFETCHED, Symptom::Outside(Obstacle::UnfetchedPackages)),
            (TO_WRITE, Symptom::Inside),
        ];
        lists.into_iter().find(|(messages, _)| messages.iter().any(|it| line.contains(it))).map(|it| it.1)
    }
}
