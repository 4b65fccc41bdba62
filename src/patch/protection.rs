//! What one task protects: the conventions, its checks' scripts and its `protect`, less what it asks for.

use std::path::Path;
use std::slice;

use bstr::ByteSlice;

use super::Checks;
use super::globs::{anchored, at_any_depth};
use super::scripts::{is_the_check, resolve, script_of, scripts};
use super::work::content;
use crate::error::Result;
use crate::facts::Kind;
use crate::manifest::{CheckKind, Task};
use crate::shell::{self, Step};
use crate::stack::checkers::Checkers;
use crate::stack::language::extension;
use crate::stack::{self, Place, Settings, among, points_at_tests};
use crate::workspace::FileChange;

const SETTINGS_OPTIONS: &str =
    "-c --config --config-file --config-path --rcfile --settings-path --cov-config --project";

pub enum Protected {
    No,
    Lifted,
    Whole(Kind),
    Settings(Settings),
}

pub struct Protection<'a> {
    task: &'a Task,
    tree: Option<&'a Path>,
    scripts: Vec<String>,
    steps: &'a [Step],
    checkers: Checkers,
    /// What `file` and `changed` checks ask for.
    asked_for: Vec<&'a String>,
}

impl<'a> Protection<'a> {
    pub fn new(task: &'a Task, tree: Option<&'a Path>, checks: &'a Checks) -> Self {
        let checkers = checks.checkers();
        // Those behind `make test` and `npm test`.
        let behind = scripts(&checks.steps, &task.workdir);
        let mut this =
            Self { task, tree, scripts: behind, steps: &checks.steps, checkers, asked_for: Vec::new() };
        for check in &task.checks {
            match &check.kind {
                CheckKind::Run { command, .. } => {
                    this.scripts.extend(scripts(&shell::steps(command), &task.workdir));
                }
                CheckKind::File { path, .. } => this.asked_for.push(path),
                CheckKind::Changed { globs } => {
                    this.asked_for.extend(globs.iter().filter(|it| !it.starts_with('!')))
                }
                CheckKind::Unchanged { .. } | CheckKind::Review { .. } => {}
            }
        }
        this
    }

    pub fn is_named(&self, path: &str) -> bool {
        self.asked_for.iter().any(|glob| glob.trim_start_matches("./") == path)
    }

    pub fn of(&self, change: &FileChange) -> Result<Protected> {
        let path = change.path.to_string_lossy();
        let name = shell::file_name(&path);
        let mut kind = self.by_default(change, &path)?.or(self.checkers.own(name).then_some(Kind::Runner));
        if !self.task.protect.is_empty() {
            match at_any_depth(&self.task.protect)?.decide(&change.path) {
                Some(true) => kind = kind.or(Some(Kind::Runner)),
                Some(false) => return Ok(Protected::Lifted),
                None => {}
            }
        }
        Ok(match kind {
            None => stack::settings(name, self.steps).map_or(Protected::No, |mut settings| {
                // A check that names the file asks for its settings to change.
                if !self.is_named(&path) {
                    self.checkers.add_keys(name, &mut settings);
                }
                Protected::Settings(settings)
            }),
            Some(_) if self.is_named(&path) => Protected::Lifted,
            // Asking for tests is no licence to rig the runner, which hidden tests go through too.
            Some(Kind::Test) if self.asks_for_tests_at(&change.path)? => Protected::Lifted,
            Some(kind) => Protected::Whole(kind),
        })
    }

    fn asks_for_tests_at(&self, path: &Path) -> Result<bool> {
        for glob in self.asked_for.iter().filter(|glob| points_at_tests(glob)) {
            if anchored(slice::from_ref(*glob))?.matches(path) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn by_default(&self, change: &FileChange, path: &str) -> Result<Option<Kind>> {
        let added = change.before.is_none();
        let kind = Place::new(path, added, self.tree).kind();
        // A new package marker is harmless, unless it runs code before each test.
        if kind == Some(Kind::Test) && added && path.ends_with("/__init__.py") {
            let runs_code = content(change.after.as_ref())?.is_none_or(|text| text.contains_str("import "));
            return Ok(Some(if runs_code { Kind::Runner } else { Kind::Test }));
        }
        if kind.is_none() && !added && self.scripts.iter().any(|script| script == path) {
            let text = content(change.before.as_ref())?.unwrap_or_default();
            // With no task, nothing says that a script which decides the check is the product.
            let decides = self.task.taskless
                && self
                    .steps
                    .last()
                    .is_some_and(|last| script_of(last, &self.task.workdir).as_deref() == Some(path));
            return Ok((decides || is_the_check(path, &text.to_str_lossy())).then_some(Kind::Runner));
        }
        Ok(kind.or_else(|| self.steps.iter().find_map(|step| self.given_to(step, path)).filter(|_| !added)))
    }

    /// What a file is to a step that names it as its settings, or as a page of examples.
    fn given_to(&self, step: &Step, path: &str) -> Option<Kind> {
        let words: Vec<_> = step.texts().flat_map(|word| word.splitn(2, '=')).collect();
        let folder = resolve("", &step.folder, &self.task.workdir);
        let at = (1..words.len()).find(|at| resolve(&folder, words[*at], &self.task.workdir) == path)?;
        let runs = |word: &str| words.iter().any(|it| shell::file_name(it) == word);
        let is_check = stack::runs_tests(step) || !Checkers::in_use(&runs).is_empty();
        if is_check && among(SETTINGS_OPTIONS, words[at - 1]) {
            return Some(Kind::Runner);
        }
        ((runs("doctest") || runs("pytest")) && among("md rst txt", extension(path))).then_some(Kind::Test)
    }
}
