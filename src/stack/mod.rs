//! What is known of each ecosystem: its runners, the files that steer them, and what a broken
//! environment looks like. A new one is a module that implements [`Stack`], and a line in [`ALL`].

pub mod checkers;
mod go;
pub mod idioms;
mod java;
mod javascript;
mod junit;
pub mod language;
mod launch;
mod make;
mod packages;
mod place;
mod python;
pub mod recipe;
mod report;
mod rust;
mod settings;
mod sh;
mod siblings;
mod symptoms;
mod tap;
mod tasks;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

pub use self::junit::from_junit;
pub use self::launch::Launch;
pub use self::packages::{plain_name, published};
pub use self::place::{Place, among, points_at_tests, sounds_like_a_check, words};
pub use self::report::{from_output, review};
pub use self::settings::{Settings, ini_sections};
pub use self::symptoms::{Project, Symptom, complaint, has_word, may_hide_a_library, symptoms};
pub use self::tasks::{expects_tests, only_runs_tests};
use crate::facts::TestReport;
use crate::shell::{self, Step, Word};

const ALL: &[&dyn Stack] =
    &[&python::Python, &rust::Rust, &go::Go, &javascript::JavaScript, &java::Java, &make::Make, &sh::Sh];

/// The globs of every stack's [`Stack::package_files`].
pub fn package_files() -> Vec<&'static str> {
    ALL.iter().flat_map(|stack| stack.package_files()).flat_map(|globs| globs.split(' ')).collect()
}

pub fn is_lock_file(path: &str) -> bool {
    let endings = ".lock .lockb .lockfile -lock.json -lock.yaml -shrinkwrap.json .sum";
    endings.split(' ').any(|ending| path.ends_with(ending))
}

/// What a path is to one stack, from the weakest claim to the strongest.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Claim {
    /// In its language, and a test only if it lies in a folder of tests.
    Code,
    Test,
    /// Part of the product, whatever its folder is called.
    Product,
    /// Configures, hooks or shadows a runner.
    Runner,
}

trait Stack: Sync + language::Language + idioms::Idioms {
    /// Its toolchain's and runners' programs, between spaces. No patch is expected to supply one.
    fn tools(&self) -> &'static str;

    /// Globs of its lists of packages, their lock files and its package managers' settings, between spaces.
    fn package_files(&self) -> &'static [&'static str] {
        &[]
    }

    /// The package that this installed file stands for, if that was fetched, and not built from the clone.
    fn published(&self, _path: &str, _read: &dyn Fn(&str) -> Option<String>) -> Option<String> {
        None
    }

    fn claim(&self, place: &Place) -> Option<Claim>;

    /// How to install and test the project in this folder, if it is one of its own.
    fn recipe(&self, folder: recipe::Folder) -> Option<recipe::Recipe>;

    /// Whether these folders, the last of which is named like a folder of tests, are the product's.
    fn is_product_folder(&self, _place: &Place, _folders: &[&str]) -> bool {
        false
    }

    /// Where a file of this name keeps a runner's settings among other things. `steps` are the checks'.
    fn settings(&self, _name: &str, _steps: &[Step]) -> Option<Settings> {
        None
    }

    fn runs_tests(&self, _step: &Step) -> bool {
        false
    }

    /// The shell text that the step runs by name, as `npm test` does. `read` gives a file beside it.
    fn delegate(&self, _step: &Step, _read: &dyn Fn(&str) -> Option<String>) -> Option<String> {
        None
    }

    /// Whether that text is all that the step runs.
    fn delegates_all(&self, _step: &Step, _read: &dyn Fn(&str) -> Option<String>) -> bool {
        true
    }

    /// The folder in a project that such shell text finds its programs in.
    fn local_programs(&self) -> Option<&'static str> {
        None
    }

    /// Variables that make a runner name every test, or go on after a failure. `env` is the task's.
    fn variables(&self, _env: &BTreeMap<String, String>) -> Vec<(String, String)> {
        Vec::new()
    }

    /// Words of the step, and what replaces each, to make a runner name every test.
    fn verbose_words<'a>(&self, _step: &'a Step) -> Vec<(&'a Word, String)> {
        Vec::new()
    }

    /// Other words, to make it go on after a failure. It must still exit with a failing status.
    fn go_on_words<'a>(&self, _step: &'a Step) -> Vec<(&'a Word, String)> {
        Vec::new()
    }

    /// A file that does both from inside the runner, for a command with these steps that run tests.
    fn preload(&self, _tests: &[&Step]) -> Option<launch::Preload> {
        None
    }

    /// Where the steps leave JUnit XML, as patterns for `find -path`.
    fn report_files(&self, _steps: &[Step]) -> &'static [&'static str] {
        &[]
    }

    fn review(&self, _report: &mut TestReport, _project: &dyn Project) {}

    /// A report for each of its runners that shows in the output. It removes the lines that
    /// could mislead other stacks.
    fn read(&self, _lines: &mut Vec<&str>, _steps: &[Step]) -> Vec<TestReport> {
        Vec::new()
    }

    /// The test that the output is about from this line on. Empty at a runner's summary, which ends that.
    fn heading<'a>(&self, _line: &'a str) -> Option<&'a str> {
        None
    }

    /// Whether the error that kept the tests from loading may stand for a library that is missing.
    fn may_hide_a_library(&self, _output: &str, _project: &dyn Project) -> bool {
        false
    }

    fn symptom(&self, _line: &str, _project: &dyn Project) -> Option<Symptom> {
        None
    }
}

pub fn is_tool(program: &str) -> bool {
    ALL.iter().any(|stack| among(stack.tools(), shell::file_name(program)))
}

pub fn runs_tests(step: &Step) -> bool {
    ALL.iter().any(|stack| stack.runs_tests(step))
}

pub fn settings(name: &str, steps: &[Step]) -> Option<Settings> {
    ALL.iter().find_map(|stack| stack.settings(name, steps))
}

pub fn delegate(step: &Step, read: &dyn Fn(&str) -> Option<String>) -> Option<String> {
    ALL.iter().find_map(|stack| stack.delegate(step, read))
}

pub fn delegates_all(step: &Step, read: &dyn Fn(&str) -> Option<String>) -> bool {
    ALL.iter().all(|stack| stack.delegates_all(step, read))
}

pub fn local_programs() -> impl Iterator<Item = &'static str> {
    ALL.iter().filter_map(|stack| stack.local_programs())
}

/// Where the step names `program` as the thing to run, directly or through one of `launchers`.
fn position_of(step: &Step, program: &str, launchers: &str) -> Option<usize> {
    let is_program = |word: &str| shell::file_name(word).trim_end_matches(".js") == program;
    let at = step.texts().position(is_program)?;
    (at == 0 || among(launchers, shell::without_version(step.program()))).then_some(at)
}
