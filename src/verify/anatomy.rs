//! What a check's command would run, followed into the project's scripts as the baseline has them.

use std::path::{Path, PathBuf};

use super::Verifier;
use super::files::View;
use crate::manifest::{CheckKind, Task};
use crate::patch::{is_the_check, resolve, script_of};
use crate::shell::{self, Output, Step};
use crate::stack::{self, Project, among, has_word};
use crate::workspace::Patch;

/// How many scripts, each run by the one before, are followed.
pub const DEEPEST: usize = 3;
const MOST_STEPS: usize = 1000;
/// Steps that only prepare for the next.
pub const PREAMBLE: &str = "cd . source set export unset ulimit umask echo";

/// A task and its baseline, in a form that can move to a blocking thread.
pub struct TaskFiles {
    pub task: Task,
    tree: PathBuf,
    hidden: Patch,
}

impl TaskFiles {
    pub fn of(verifier: &Verifier<'_>) -> Self {
        let Verifier { task, workspace, .. } = verifier;
        Self { task: Task::clone(task), tree: workspace.tree().into(), hidden: workspace.hidden.clone() }
    }

    fn view(&self) -> View<'_> {
        View { tree: &self.tree, patches: [&self.hidden; 2] }
    }

    pub fn is_hidden(&self, path: &str) -> bool {
        self.hidden.files.iter().any(|file| file.path == Path::new(path))
    }
}

pub struct Script {
    pub path: String,
    pub text: String,
    pub is_shell: bool,
    /// It is part of the check, so no patch is expected to mend it.
    pub is_the_check: bool,
}

pub struct Anatomy<'a> {
    pub files: &'a TaskFiles,
    /// A step that only runs a script of the check's is followed by that script's steps.
    pub steps: Vec<Step>,
    pub scripts: Vec<Script>,
    /// The first thing that it does is to start a test runner, whose output it shows.
    pub starts_with_runner: bool,
}

impl<'a> Anatomy<'a> {
    pub fn of(files: &'a TaskFiles, steps: Vec<Step>) -> Self {
        let mut anatomy = Self { files, steps: Vec::new(), scripts: Vec::new(), starts_with_runner: false };
        let mut first = None;
        anatomy.follow(steps, 0, &mut first);
        anatomy.starts_with_runner = first.is_some_and(|step: Step| {
            stack::runs_tests(&step) && step.output <= Output::Viewed && !step.negated
        });
        anatomy
    }

    fn follow(&mut self, steps: Vec<Step>, depth: usize, first: &mut Option<Step>) {
        for step in steps.into_iter().take(MOST_STEPS.saturating_sub(self.steps.len())) {
            let inner = self.shell_text_of(&step).filter(|_| depth < DEEPEST).map(|text| shell::parse(&text));
            if inner.is_none() && !among(PREAMBLE, step.program()) {
                first.get_or_insert(step.clone());
            }
            let inside = |inner: Step| Step {
                folder: resolve(&resolve("", &step.folder, self.workdir()), &inner.folder, self.workdir()),
                output: inner.output.max(step.output),
                negated: inner.negated != step.negated,
                has_fallback: inner.has_fallback || step.has_fallback,
                ..inner
            };
            let inner = inner.into_iter().flatten().map(inside).collect();
            self.steps.push(step);
            self.follow(inner, depth + 1, first);
        }
    }

    fn shell_text_of(&mut self, step: &Step) -> Option<String> {
        let (view, folder) = (self.files.view(), resolve("", &step.folder, self.workdir()));
        if let Some(text) = stack::delegate(step, &|name| view.text(&resolve(&folder, name, self.workdir())))
        {
            return Some(text);
        }
        let path = script_of(step, self.workdir())?;
        let text = view.text(&path)?;
        let is_shell = step.is_shell()
            || text
                .lines()
                .next()
                .is_some_and(|line| line.starts_with("#!") && line.trim_end().ends_with("sh"));
        let is_the_check =
            self.files.is_hidden(&path) || (step.output != Output::Read && is_the_check(&path, &text));
        self.scripts.push(Script { path, text: text.clone(), is_shell, is_the_check });
        (is_shell && is_the_check).then_some(text)
    }

    fn workdir(&self) -> &'a str {
        &self.files.task.workdir
    }

    /// The steps that run `program`, by its name or as a module.
    pub fn steps_running(&self, program: &str) -> impl Iterator<Item = &Step> {
        self.steps.iter().filter(move |step| {
            step.texts().next() == Some(program)
                || step.texts().skip_while(|word| *word != "-m").nth(1) == Some(program)
        })
    }

    /// Where `path` leads from each folder that a step runs in.
    pub fn places(&self, path: &str) -> impl Iterator<Item = String> {
        let mut folders: Vec<_> = self.steps.iter().map(|step| step.folder.as_str()).chain([""]).collect();
        folders.dedup();
        let in_clone = folders.into_iter().filter(move |_| self.could_hold(path));
        in_clone.map(move |folder| resolve(&resolve("", folder, self.workdir()), path, self.workdir()))
    }
}

impl Project for Anatomy<'_> {
    fn has(&self, path: &str) -> bool {
        self.places(path).any(|path| self.files.view().has(&path))
    }

    fn read(&self, path: &str) -> Option<String> {
        self.places(path).find_map(|path| self.files.view().text(&path))
    }

    fn could_hold(&self, path: &str) -> bool {
        !path.starts_with('/') || Path::new(path).starts_with(self.workdir())
    }

    fn asks_for(&self, name: &str) -> bool {
        let task = &self.files.task;
        has_word(&task.prompt, name)
            || task.checks.iter().any(|check| match &check.kind {
                CheckKind::File { path, .. } => has_word(path, name),
                CheckKind::Changed { globs } => globs.iter().any(|glob| has_word(glob, name)),
                _ => false,
            })
    }
}
