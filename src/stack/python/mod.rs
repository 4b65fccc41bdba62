//! Python: pytest, unittest, and the runners of Django and SymPy.

mod idioms;
mod language;
mod paths;
mod pytest;
mod recipe;
mod sympy;
mod unittest;

use std::collections::BTreeMap;

use super::launch::{dropping, dropping_letter};
use super::recipe::{Folder, Recipe};
use super::settings::owned;
use super::symptoms::between;
use super::{Claim, Place, Project, Settings, Stack, Symptom, among, position_of};
use crate::facts::{Obstacle, TestReport};
use crate::shell::{Step, Word};

const INI_SECTIONS: &[&str] = &["tool:pytest", "pytest", "testenv", "tox", "nosetests", "coverage:"];
const LAUNCHERS: &str = "python pypy uv uvx poetry pdm hatch pipenv coverage";
const DEPENDENCY_FILES: &str =
    "requirements.txt requirements-dev.txt pyproject.toml setup.py setup.cfg Pipfile";
/// While tests load, these come from the code. Any other may come from the environment.
const MISTAKES: &str = "SyntaxError IndentationError TabError NameError AttributeError ImportError AssertionError NotImplementedError";
const PYPROJECT: &[&str] = &[
    "tool/pytest",
    "tool/tox",
    "tool/coverage",
    "project/entry-points/pytest11",
    "tool/poetry/plugins/pytest11",
];

pub struct Python;

impl Stack for Python {
    fn tools(&self) -> &'static str {
        "python python3 pytest py.test tox nox uv poetry pip mypy ruff flake8 pylint coverage"
    }

    fn package_files(&self) -> &'static [&'static str] {
        &[recipe::INPUTS]
    }

    fn published(&self, path: &str, read: &dyn Fn(&str) -> Option<String>) -> Option<String> {
        let folder = path.strip_suffix("/INSTALLER").filter(|folder| folder.ends_with(".dist-info"))?;
        let is_local =
            read(&format!("{folder}/direct_url.json")).is_some_and(|origin| origin.contains("file://"));
        crate::shell::file_name(folder).split('-').next().filter(|_| !is_local).map(String::from)
    }

    fn recipe(&self, folder: Folder) -> Option<Recipe> {
        recipe::recipe(folder)
    }

    fn claim(&self, place: &Place) -> Option<Claim> {
        paths::claim(place)
    }

    fn is_product_folder(&self, place: &Place, folders: &[&str]) -> bool {
        paths::is_library(place, folders)
    }

    fn settings(&self, name: &str, _: &[Step]) -> Option<Settings> {
        match name {
            "pyproject.toml" => Some(Settings::Toml(owned(PYPROJECT))),
            "setup.cfg" | "tox.ini" => Some(Settings::Ini(owned(INI_SECTIONS))),
            _ => None,
        }
    }

    fn runs_tests(&self, step: &Step) -> bool {
        ["pytest", "py.test", "unittest"].iter().any(|runner| position_of(step, runner, LAUNCHERS).is_some())
    }

    fn local_programs(&self) -> Option<&'static str> {
        Some(".venv/bin")
    }

    fn variables(&self, env: &BTreeMap<String, String>) -> Vec<(String, String)> {
        let around = |name: &str, first: &str, last: &str| {
            let theirs = env.get(name).map_or("", String::as_str);
            (name.into(), format!("{first} {theirs} {last}").trim().into())
        };
        // tox hides variables from its commands. Version 3 takes more names from one variable, 4 from another.
        let passed_on = "testenv.pass_env+=PYTEST_ADDOPTS;tool.tox.env_run_base.pass_env+=PYTEST_ADDOPTS";
        vec![
            around("PYTEST_ADDOPTS", "-rfEsxXp", "--maxfail=0"),
            around("TOX_TESTENV_PASSENV", "PYTEST_ADDOPTS", ""),
            ("TOX_OVERRIDE".into(), env.get("TOX_OVERRIDE").map_or(passed_on.into(), String::clone)),
        ]
    }

    fn go_on_words<'a>(&self, step: &'a Step) -> Vec<(&'a Word, String)> {
        let after = |runner| position_of(step, runner, LAUNCHERS).map(|at| &step.words[at + 1..]);
        if let Some(words) = after("pytest").or(after("py.test")).or(after("tox")) {
            // Before `--`, tox has an `-x` of its own.
            let start = words.iter().position(|word| word.text == "--").unwrap_or(words.len());
            let words = if after("tox").is_some() { &words[start..] } else { words };
            return [dropping(words, "--exitfirst", "--maxfail"), dropping_letter(words, 'x', "qvsl")]
                .concat();
        }
        match after("unittest") {
            Some(words) => [dropping(words, "--failfast", ""), dropping_letter(words, 'f', "vbc")].concat(),
            None => ["manage.py", "runtests.py"]
                .into_iter()
                .filter_map(after)
                .flat_map(|words| dropping(words, "--failfast", ""))
                .collect(),
        }
    }

    fn verbose_words<'a>(&self, step: &'a Step) -> Vec<(&'a Word, String)> {
        let Some(at) = position_of(step, "unittest", LAUNCHERS) else { return Vec::new() };
        let last = step.words.get(at + 1).filter(|word| word.text == "discover").unwrap_or(&step.words[at]);
        let quiet = step.words[at..].iter().filter(|word| among("-q --quiet", &word.text));
        quiet.map(|word| (word, String::new())).chain([(last, format!("{} -v", last.text))]).collect()
    }

    fn read(&self, lines: &mut Vec<&str>, _: &[Step]) -> Vec<TestReport> {
        let by_pytest;
        (by_pytest, *lines) = pytest::parse(lines);
        [by_pytest, unittest::parse(lines), sympy::parse(lines)].into_iter().flatten().collect()
    }

    fn heading<'a>(&self, line: &'a str) -> Option<&'a str> {
        pytest::heading(line).or_else(|| unittest::heading(line))
    }

    /// A module that swallows an `ImportError` fails later, on whatever it put in the library's place.
    fn may_hide_a_library(&self, output: &str, project: &dyn Project) -> bool {
        let mut last_frame = None;
        for line in output.lines() {
            let by_pytest = line.split_once(':').filter(|_| line.contains(": in ")).map(|(path, _)| path);
            last_frame = between(line, "  File \"", "\"").or(by_pytest).or(last_frame);
            let error =
                line.strip_prefix("E ").map_or(line, str::trim_start).split(':').next().unwrap_or_default();
            if among("TypeError AttributeError NameError", error) && !project.asks_for(error) {
                let source = last_frame.and_then(|path| project.read(path)).unwrap_or_default();
                let mut handlers = source.lines().filter(|line| line.starts_with("except"));
                return handlers
                    .any(|line| line.contains("ImportError") || line.contains("ModuleNotFoundError"));
            }
        }
        false
    }

    fn symptom(&self, line: &str, project: &dyn Project) -> Option<Symptom> {
        // pytest quotes the source around a failure, which may hold any message.
        let message = line.strip_prefix("E ").map_or(line, str::trim_start);
        if let Some((speaker, module)) =
            message.split_once(": No module named ").filter(|_| !message.starts_with(' '))
        {
            let module = module.split([';', ' ']).next()?.trim_matches('\'');
            return Some(match missing_module(module, project) {
                Symptom::Outside(_) if speaker.contains("python") && !speaker.contains(' ') => {
                    Symptom::Outside(Obstacle::MissingProgram(module.into()))
                }
                symptom => symptom,
            });
        }
        if message.starts_with("ImportError: cannot import name ")
            && (message.contains("-packages/") || message.contains("(/usr/"))
        {
            return Some(Symptom::Outside(Obstacle::MissingLibrary(
                between(message, " from '", "'")?.into(),
            )));
        }
        if line.contains("/unittest/") && line.trim_start().starts_with("File \"") {
            return Some(Symptom::Loading);
        }
        let error = message.split(':').next().unwrap_or_default();
        if error.ends_with("Error") && (among(MISTAKES, error) || project.asks_for(error)) {
            return Some(Symptom::Mistake);
        }
        if let Some((name, obstacle)) = lacking(message, project) {
            return Some(if project.asks_for(name) { Symptom::Inside } else { Symptom::Outside(obstacle) });
        }
        let package = between(message, "PackageNotFoundError: No package metadata was found for ", " ");
        package.map(|package| Symptom::Outside(Obstacle::MissingLibrary(package.into())))
    }
}

/// What a test looked for outside the project, and did not find.
fn lacking<'a>(message: &'a str, project: &dyn Project) -> Option<(&'a str, Obstacle)> {
    if let Some(fixture) = between(message, "fixture '", "'").filter(|_| message.ends_with("' not found")) {
        return Some((fixture, Obstacle::MissingLibrary(format!("that gives the fixture {fixture}"))));
    }
    if let Some(key) = message.strip_prefix("KeyError: '").and_then(|key| key.strip_suffix('\'')) {
        let is_variable = key.contains('_') && !key.contains(char::is_lowercase);
        return is_variable.then(|| (key, Obstacle::MissingVariable(key.into())));
    }
    let path = message.strip_prefix("FileNotFoundError: [Errno 2] No such file or directory")?;
    Some(match path.trim_matches([':', ' ', '\'']) {
        // Only a socket's path goes unnamed.
        "" => ("", Obstacle::RefusedConnection),
        path if project.is_foreign(path) => (path, Obstacle::MissingFile(path.into())),
        program if !program.contains(['.', '/']) => (program, Obstacle::MissingProgram(program.into())),
        _ => return None,
    })
}

/// A module that the task has yet to write is missing in the same words as a library.
fn missing_module(module: &str, project: &dyn Project) -> Symptom {
    let (top, inner) = module.split_once('.').unwrap_or((module, ""));
    let is_here = ["", "src/", "lib/"]
        .iter()
        .any(|root| project.has(&format!("{root}{top}")) || project.has(&format!("{root}{top}.py")));
    let is_declared = || {
        let mut files = DEPENDENCY_FILES.split(' ').filter_map(|file| project.read(file));
        among(Python.tools(), top) || files.any(|text| super::symptoms::has_word(&text, top))
    };
    let is_tested =
        || ["", "tests/", "test/"].iter().any(|root| project.has(&format!("{root}test_{top}.py")));
    let is_to_be_written = match is_here {
        // A package of the project's that cannot be imported at all was never installed.
        true => !inner.is_empty(),
        false => top.starts_with("test") || ((project.asks_for(top) || is_tested()) && !is_declared()),
    };
    if is_to_be_written { Symptom::Inside } else { Symptom::Outside(Obstacle::MissingLibrary(module.into())) }
}
