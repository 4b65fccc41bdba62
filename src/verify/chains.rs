//! Takes apart a check in which a red step may keep later ones from starting.
//!
//! `&&`, `set -e` and make all do that, in a command or in the scripts behind it. So each later suite gets a
//! command of its own: the check as it is written, with `true` in the place of every other suite.

use std::path::Path;

use super::anatomy::{DEEPEST, PREAMBLE};
use super::files::View;
use crate::manifest::{Check, CheckKind, Command, Task};
use crate::patch::{resolve, script_of};
use crate::shell::{self, Output, Step};
use crate::stack::{self, among};
use crate::workspace::Patch;

/// Steps that test nothing, and so need no check of their own.
const CHORES: &str =
    "exit return break continue true : printf trap wait kill rm sleep popd deactivate [ test";
/// A script is passed as one argument.
const LONGEST_SCRIPT: usize = 32 << 10;
const MOST_SCRIPTS: usize = 100;

/// A check for each suite behind the first of `check`, and one for any other steps behind it.
/// `tree` holds the baseline's files.
pub fn later_steps(task: &Task, check: &Check, tree: &Path) -> Vec<Check> {
    let CheckKind::Run { command, .. } = &check.kind else { return Vec::new() };
    let nothing = Patch::default();
    let view = View { tree, patches: [&nothing; 2] };
    let keeping = |kept| {
        let mut walk = Walk { view: &view, workdir: &task.workdir, kept, seen: Seen::default(), scripts: 0 };
        (walk.rewrite(command, task.start_in.as_deref().unwrap_or_default(), 0), walk.seen)
    };
    let (without_suites, seen) = keeping(None);
    let later = seen.suites.iter().enumerate().skip(1).filter(|(_, suite)| !suite.is_fallback);
    let later = later.map(|(at, suite)| (suite.source(), keeping(Some(at)).0));
    let mut checks = Vec::<Check>::new();
    for (step, command) in later.chain(seen.other.map(|step| (step.source(), without_suites))) {
        let mut name = format!("{step} (in {})", check.name);
        while checks.iter().any(|it| it.name == name) {
            name += " again";
        }
        checks.push(Check {
            name,
            kind: CheckKind::Run { command, goals: None, guards: None },
            ..check.clone()
        });
    }
    checks
}

#[derive(Default)]
struct Seen {
    suites: Vec<Step>,
    /// The first step behind a suite that is neither a suite nor a chore.
    other: Option<Step>,
}

struct Walk<'a> {
    view: &'a View<'a>,
    workdir: &'a str,
    /// The place of the one suite that still runs.
    kept: Option<usize>,
    seen: Seen,
    scripts: usize,
}

/// Shell text that a step runs by name.
struct Script {
    text: String,
    /// The step's word that names it, and the shell text to put before and after `-c TEXT` in its place.
    word: usize,
    before: String,
    after: String,
}

impl Walk<'_> {
    fn rewrite(&mut self, command: &Command, folder: &str, depth: usize) -> Command {
        let (steps, mut changes, first) = (shell::steps(command), Vec::new(), self.seen.suites.len());
        for step in steps.iter().filter(|step| step.is_rewritable()) {
            let (folder, before) = (resolve(folder, &step.folder, self.workdir), self.seen.suites.len());
            let other = self.seen.other.take();
            let script = self.script_of(step, &folder).filter(|_| depth <= DEEPEST);
            let inner =
                script.as_ref().map(|it| self.rewrite(&Command::Shell(it.text.clone()), &folder, depth + 1));
            let (suites, has_more) = (self.seen.suites.len() - before, self.seen.other.is_some());
            self.seen.other = other.or(self.seen.other.take());
            match script.zip(inner) {
                Some((Script { word, before, after, .. }, inner)) if suites > 1 || has_more => {
                    let text = shlex::try_quote(&inner.text()).unwrap_or_default().into_owned();
                    changes.push((&step.words[word], format!("{before} -c {text} {after}")));
                }
                // A script with one suite at its end is that suite, and runs as it is.
                _ if suites == 1 || stack::expects_tests(step) => {
                    self.seen.suites.truncate(before);
                    self.seen.suites.push(step.clone());
                    changes.extend((self.kept != Some(before)).then(|| (&step.words[0], "true".into())));
                }
                _ if before > first && is_telling(step) => _ = self.seen.other.get_or_insert(step.clone()),
                _ => {}
            }
        }
        shell::rewrite(command, changes)
    }

    fn script_of(&mut self, step: &Step, folder: &str) -> Option<Script> {
        let read = |name: &str| self.view.text(&resolve(folder, name, self.workdir));
        let script = match stack::delegate(step, &read) {
            Some(text) => {
                let folders: String = stack::local_programs().map(|it| format!("$PWD/{it}:")).collect();
                Script {
                    text,
                    word: 0,
                    before: format!("env \"PATH={folders}$PATH\" sh -e"),
                    after: String::new(),
                }
            }
            None => {
                let word = step.texts().skip(1).position(|word| !word.starts_with('-'));
                let word = if step.is_shell() { word? + 1 } else { 0 };
                let text = self
                    .view
                    .text(&script_of(&Step { folder: folder.into(), ..step.clone() }, self.workdir)?)?;
                let own_shell = text.lines().next().and_then(|line| line.strip_prefix("#!"));
                let own_shell = own_shell.filter(|line| shell::parse(line).iter().any(Step::is_shell));
                let before = match word {
                    0 if step.words[0].text.contains('/') => own_shell?.into(),
                    0 => return None,
                    _ => String::new(),
                };
                // Its name follows the text, and so is `$0`.
                let names = ["${BASH_SOURCE[0]}", "${BASH_SOURCE}", "$BASH_SOURCE"];
                let text = names.iter().fold(text.clone(), |text, name| text.replace(name, "${0}"));
                Script { text, word, before, after: step.words[word].written.clone() }
            }
        };
        self.scripts += 1;
        (script.text.len() <= LONGEST_SCRIPT && self.scripts <= MOST_SCRIPTS).then_some(script)
    }
}

fn is_telling(step: &Step) -> bool {
    let is_chore = among(PREAMBLE, step.program()) || among(CHORES, step.program());
    !is_chore && !step.is_fallback && !among("tee tail cat", step.program()) && step.output != Output::Read
}
