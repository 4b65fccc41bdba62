//! Rust and Cargo.

mod idioms;
mod language;
mod libtest;
mod nextest;

use std::collections::BTreeMap;

use super::launch::{adding, dropping};
use super::recipe::{Folder, Recipe};
use super::symptoms::between;
use super::{Claim, Place, Project, Settings, Stack, Symptom, among};
use crate::facts::{Naming, Obstacle, TestReport};
use crate::shell::{Step, Word};

const PACKAGE_FILES: &str = "Cargo.toml Cargo.lock";
const CARGO: &[&str] = &[
    "test",
    "package/autotests",
    "lib/test",
    "lib/doctest",
    "lib/harness",
    "bin/[]/test",
    "bin/[]/harness",
    "profile/test",
    "workspace/default-members",
];

const NO_TOOLCHAIN: &[&str] = &[
    "rustup could not choose a version",
    "error: no override and no default toolchain set",
    "error: toolchain '",
    "error: linker `",
    "error: could not execute process `rustc",
    "is not supported by the following package",
    "cannot be built because it requires rustc",
    "target may not be installed",
];
const UNFETCHED: &[&str] = &[
    "you're using offline mode (--offline)",
    "attempting to make an HTTP request, but --offline was specified",
    "you are in the offline mode",
];

pub struct Rust;

impl Stack for Rust {
    fn tools(&self) -> &'static str {
        "cargo rustc rustup cc"
    }

    fn package_files(&self) -> &'static [&'static str] {
        &[PACKAGE_FILES]
    }

    fn published(&self, path: &str, _: &dyn Fn(&str) -> Option<String>) -> Option<String> {
        // `NAME-1.2.3.crate`, or `NAME-HASH` for a git repository.
        let named = match path.rsplit('/').take(4).collect::<Vec<_>>()[..] {
            [file, _, "cache", "registry"] => file.strip_suffix(".crate")?.split('.').next()?,
            ["HEAD", folder, "db", "git"] => folder,
            _ => return None,
        };
        Some(named.rsplit_once('-')?.0.into())
    }

    fn recipe(&self, folder: Folder) -> Option<Recipe> {
        let all = if folder.toml("Cargo.toml")["workspace"].is_object() { " --workspace" } else { "" };
        folder.has("Cargo.toml").then(|| Recipe {
            name: "Rust (Cargo)".into(),
            tools: vec!["cargo"],
            // A baseline that does not compile is for the check to report.
            setup: vec!["cargo fetch".into(), format!("{{ cargo test{all} --no-run || true; }}")],
            setup_inputs: vec!["Cargo.toml", "Cargo.lock", ".cargo"],
            setup_again: PACKAGE_FILES.split(' ').collect(),
            // Outside the clone, so that it is never copied with it.
            env: [("CARGO_TARGET_DIR", format!("{}/target", crate::sandbox::paths::HOME))].into(),
            checks: vec![format!("cargo test{all} --offline")],
            reaches_below: !all.is_empty(),
            ..Recipe::default()
        })
    }

    fn claim(&self, place: &Place) -> Option<Claim> {
        if place.name == "nextest.toml" || (place.parent() == ".cargo" && place.name.starts_with("config")) {
            return Some(Claim::Runner);
        }
        // A new module is reached through a line in a source file, which will not build without it.
        if place.extension == "rs" && place.added && place.is_under("src") && place.folders[0] != "tests" {
            return Some(Claim::Product);
        }
        let stem = place.stem;
        place.code("rs", among("test tests", stem) || stem.ends_with("_test") || stem.ends_with("_tests"))
    }

    fn settings(&self, name: &str, _: &[Step]) -> Option<Settings> {
        (name == "Cargo.toml").then_some(Settings::Toml(super::settings::owned(CARGO)))
    }

    fn runs_tests(&self, step: &Step) -> bool {
        let subcommand = step.texts().skip(1).find(|word| !word.starts_with(['-', '+']));
        step.program() == "cargo"
            && subcommand.is_some_and(|word| among("test t nextest", word))
            && !step.texts().any(|word| word == "--no-run")
    }

    fn verbose_words<'a>(&self, step: &'a Step) -> Vec<(&'a Word, String)> {
        let quiet = step.words.iter().filter(|word| self.runs_tests(step) && among("-q --quiet", &word.text));
        quiet.map(|word| (word, String::new())).collect()
    }

    fn variables(&self, _: &BTreeMap<String, String>) -> Vec<(String, String)> {
        vec![("NEXTEST_STATUS_LEVEL".into(), "skip".into())]
    }

    fn go_on_words<'a>(&self, step: &'a Step) -> Vec<(&'a Word, String)> {
        let has = |option: &str| step.texts().any(|word| word == option);
        let subcommands = if has("nextest") { "run r" } else { "test t" };
        let subcommand = step.words.iter().find(|word| among(subcommands, &word.text));
        let Some(subcommand) = subcommand.filter(|_| self.runs_tests(step) && !has("--no-fail-fast")) else {
            return Vec::new();
        };
        // These two already say the same, and nextest refuses to be told twice.
        if has("--nff") || (has("--max-fail") && has("all")) {
            return Vec::new();
        }
        let mut changes = dropping(&step.words, "--fail-fast --ff", "--max-fail");
        changes.push(adding(subcommand, "--no-fail-fast"));
        changes
    }

    fn read(&self, lines: &mut Vec<&str>, steps: &[Step]) -> Vec<TestReport> {
        let by_nextest = nextest::parse(lines);
        let mut report = libtest::parse(lines);
        if steps.iter().any(|step| self.runs_tests(step))
            && lines.iter().any(|line| line.starts_with("error: could not compile"))
        {
            let report =
                report.get_or_insert(TestReport { naming: Naming::Failures, ..TestReport::default() });
            report.unloaded.insert("the crate".into());
            report.finished = true;
        }
        by_nextest.into_iter().chain(report).collect()
    }

    fn heading<'a>(&self, line: &'a str) -> Option<&'a str> {
        if line.starts_with("test result: ") {
            return Some("");
        }
        let title = line.strip_prefix("---- ").and_then(|title| title.strip_suffix(" stdout ----"));
        title.and_then(|title| title.split(" (line ").next()).or_else(|| nextest::heading(line))
    }

    fn symptom(&self, line: &str, _: &dyn Project) -> Option<Symptom> {
        let says = |messages: &[&str]| messages.iter().any(|message| line.contains(message));
        let library = between(line, "The system library `", "`").or(between(line, "ld: cannot find -l", ":"));
        Some(Symptom::Outside(match library {
            Some(name) => Obstacle::MissingLibrary(name.into()),
            None if says(NO_TOOLCHAIN) => Obstacle::MissingToolchain,
            None if says(UNFETCHED) => Obstacle::UnfetchedPackages,
            None => {
                let to_write =
                    ["could not find `Cargo.toml`", "no test target named", "no targets specified"];
                return says(&to_write).then_some(Symptom::Inside);
            }
        }))
    }
}
