//! JavaScript and TypeScript.

pub(super) mod ava;
mod idioms;
mod jest;
mod language;
mod mocha;
mod node;
mod recipe;
mod vitest;
mod workspaces;

use serde_json::Value;

pub(super) use self::mocha::is_hook as is_mocha_hook;
use super::launch::{Preload, adding, dropping};
use super::recipe::{Folder, Recipe};
use super::settings::test_blocks;
use super::symptoms::{between, has_word};
use super::{
    Claim, Place, Project, Settings, Stack, Symptom, among, expects_tests, position_of, sounds_like_a_check,
};
use crate::facts::{Obstacle, TestReport};
use crate::shell::{Step, Word};

const EXTENSIONS: &str = "js jsx mjs cjs ts tsx mts cts";
/// With these options, a manager runs the script of another package.
const ELSEWHERE: &str = "-w --workspace -ws --workspaces --prefix -F --filter -r --recursive -C --dir --cwd";
const MANAGERS: &str = "npm yarn pnpm bun";
const LAUNCHERS: &str = "npx pnpx bunx yarn pnpm node nyc c8 cross-env";
const RUNNER_FILES: &str = ".npmrc .yarnrc .yarnrc.yml .swcrc bunfig.toml mocha.opts tsconfig.test.json \
    tsconfig.spec.json tsconfig.jest.json";
/// With any extension.
const RUNNER_STEMS: &str = "jest.config. jest.setup. jest-setup. jest-preset. setupTests. vitest.config. \
    vitest.workspace. vitest.setup. babel.config. .babelrc .mocharc karma.conf. ava.config. playwright.config. \
    cypress.config.";
const RUNNER_PACKAGES: &str = ".bin @jest @vitest expect chai mocha vitest";
const PACKAGE_JSON: &[&str] = &[
    "scripts/test*",
    "scripts/pretest",
    "scripts/posttest",
    "jest",
    "mocha",
    "ava",
    "vitest",
    "babel",
    "c8",
    "nyc",
];

pub struct JavaScript;

impl Stack for JavaScript {
    fn tools(&self) -> &'static str {
        "node npm npx yarn pnpm jest vitest mocha ava tsc eslint"
    }

    fn package_files(&self) -> &'static [&'static str] {
        &[recipe::INPUTS]
    }

    fn published(&self, path: &str, read: &dyn Fn(&str) -> Option<String>) -> Option<String> {
        let is_installed = path.contains("node_modules/") && path.ends_with("/package.json");
        let package: serde_json::Value = serde_json::from_str(&is_installed.then(|| read(path))??).ok()?;
        package["name"].as_str().map(String::from)
    }

    fn recipe(&self, folder: Folder) -> Option<Recipe> {
        recipe::recipe(folder)
    }

    fn claim(&self, place: &Place) -> Option<Claim> {
        let is_runner = |package: &str| among(RUNNER_PACKAGES, package) || package.starts_with("jest");
        if among(RUNNER_FILES, place.name)
            || place.starts_with_any(RUNNER_STEMS)
            || place.is_under("__mocks__")
            || place.folders_in("node_modules").any(is_runner)
        {
            return Some(Claim::Runner);
        }
        let is_test = place.has_test_affix()
            || among("test tests", place.stem)
            || [".test", ".spec", "-test", "-spec", "_spec", ".cy"].iter().any(|end| place.stem.ends_with(end))
            // These hold documents or sources just as often, so only the scripts in them count.
            || place.is_under("spec specs e2e cypress");
        // RSpec and minitest name their files in the same ways.
        place.code(EXTENSIONS, is_test).or(place.code("rb", is_test))
    }

    fn settings(&self, name: &str, steps: &[Step]) -> Option<Settings> {
        if name.starts_with("vite.config.") {
            return Some(Settings::Text(test_blocks));
        }
        let scripts = steps.iter().filter_map(script_name).filter(|script| sounds_like_a_check(script));
        let keys = PACKAGE_JSON.iter().map(|key| key.to_string());
        (name == "package.json")
            .then(|| Settings::Json(keys.chain(scripts.map(|script| format!("scripts/{script}"))).collect()))
    }

    fn runs_tests(&self, step: &Step) -> bool {
        ["jest", "vitest", "mocha", "ava"].iter().any(|runner| position_of(step, runner, LAUNCHERS).is_some())
            || (step.program() == "node" && step.texts().any(|word| word == "--test"))
    }

    fn delegate(&self, step: &Step, read: &dyn Fn(&str) -> Option<String>) -> Option<String> {
        let mut own = step.texts().take_while(|word| *word != "--");
        let is_elsewhere = own.any(|word| among(ELSEWHERE, word.split('=').next().unwrap_or(word)));
        let name = script_name(step).filter(|_| !is_elsewhere)?;
        let package: Value =
            serde_json::from_str(read("package.json")?.trim_start_matches('\u{feff}')).ok()?;
        let script = |when: &str| package["scripts"][format!("{when}{name}")].as_str();
        Some(
            [script("pre"), Some(script("")?), script("post")]
                .into_iter()
                .flatten()
                .collect::<Vec<_>>()
                .join("\n"),
        )
    }

    fn local_programs(&self) -> Option<&'static str> {
        Some("node_modules/.bin")
    }

    fn verbose_words<'a>(&self, step: &'a Step) -> Vec<(&'a Word, String)> {
        let jest = position_of(step, "jest", LAUNCHERS).map(|at| &step.words[at]);
        jest.map(|word| adding(word, "--verbose")).into_iter().collect()
    }

    fn go_on_words<'a>(&self, step: &'a Step) -> Vec<(&'a Word, String)> {
        let has = |options: &str| step.texts().any(|word| among(options, word));
        if step.program() == "pnpm" && has("-r --recursive") && !has("--no-bail") && expects_tests(step) {
            return vec![adding(&step.words[0], "--no-bail")];
        }
        let runner = ["jest", "vitest", "mocha"].iter().find_map(|it| position_of(step, it, LAUNCHERS));
        runner.map_or_else(Vec::new, |at| dropping(&step.words[at..], "", "-b --bail"))
    }

    fn preload(&self, tests: &[&Step]) -> Option<Preload> {
        let is_ours = |step: &&Step| {
            self.runs_tests(step)
                || among(MANAGERS, step.program())
                || among("npx turbo nx lerna", step.program())
        };
        tests.iter().any(is_ours).then_some(Preload {
            variable: "NODE_OPTIONS",
            option: "--require=",
            name: "preload.cjs",
            text: include_str!("preload.cjs"),
        })
    }

    fn read(&self, lines: &mut Vec<&str>, steps: &[Step]) -> Vec<TestReport> {
        if steps.iter().any(|step| step.texts().any(|word| among("pnpm turbo", word))) {
            workspaces::untangle(lines);
        }
        let by_vitest = vitest::parse(lines);
        [by_vitest, jest::parse(lines), mocha::parse(lines), node::parse(lines)]
            .into_iter()
            .flatten()
            .collect()
    }

    fn review(&self, report: &mut TestReport, project: &dyn Project) {
        node::discount_files(report, project);
    }

    fn heading<'a>(&self, line: &'a str) -> Option<&'a str> {
        let by_jest = line.strip_prefix("  ● ").or(line.starts_with("Test Suites:").then_some(""));
        let others = [vitest::heading, node::heading, super::tap::heading, mocha::heading];
        by_jest.or_else(|| others.iter().find_map(|heading| heading(line)))
    }

    fn symptom(&self, line: &str, project: &dyn Project) -> Option<Symptom> {
        let starts = [
            "Cannot find module '",
            "Cannot find package '",
            "Failed to resolve import \"",
            "Failed to load url ",
        ];
        if let Some(name) = starts.iter().find_map(|start| between(line, start, "'\" ")) {
            let is_declared = || project.read("package.json").is_some_and(|text| has_word(&text, name));
            let is_path = name.starts_with(['.', '/', '~', '#']) || name.starts_with("@/");
            if !project.could_hold(name) && !name.contains("node_modules") {
                return Some(Symptom::Outside(Obstacle::MissingFile(name.into())));
            }
            let is_ours = match is_path {
                true => !name.contains("node_modules"),
                false => project.has(name.split('/').next()?) || (project.asks_for(name) && !is_declared()),
            };
            return Some(if is_ours {
                Symptom::Inside
            } else {
                Symptom::Outside(Obstacle::MissingLibrary(name.into()))
            });
        }
        let absent = between(line, "Error: ENOENT: no such file or directory, ", "\n");
        if let Some(path) =
            absent.and_then(|call| between(call, "'", "'")).filter(|it| project.is_foreign(it))
        {
            let is_ours = project.asks_for(path);
            return Some(if is_ours {
                Symptom::Inside
            } else {
                Symptom::Outside(Obstacle::MissingFile(path.into()))
            });
        }
        if ["Missing script:", "Could not read package.json", "No test files found"]
            .iter()
            .any(|it| line.contains(it))
        {
            return Some(Symptom::Inside);
        }
        let unfetched = line.contains("npx canceled due to missing packages") || line.contains("ENOTCACHED");
        unfetched.then_some(Symptom::Outside(Obstacle::UnfetchedPackages))
    }
}

/// The script of `package.json` that `npm test`, `npm run lint` or `yarn lint` stands for.
fn script_name(step: &Step) -> Option<&str> {
    let mut words =
        step.texts().skip(1).filter(|word| !word.starts_with('-') && !among("run run-script", word));
    words
        .next()
        .filter(|_| among(MANAGERS, step.program()))
        .map(|name| if name == "t" { "test" } else { name })
}

/// Without a closing "(12 ms)".
fn without_time(text: &str) -> &str {
    let is_time = |time: &str| {
        let unit = time.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
        unit.len() < time.len() && (matches!(unit.trim_start(), "ms)" | "s)") || unit.ends_with("heap size)"))
    };
    text.rsplit_once(" (").filter(|(_, time)| is_time(time)).map_or(text, |(title, _)| title)
}
