//! Takes apart a check in which a red step may keep later ones from starting.
//!
//! `&&`, `set -e` and make all do that, in a command or in the scripts behind it. So the check runs once more,
//! made to go on after each failure, which shows every test that is reported. An exit status is lost in that.
//! So each later suite also gets a command of its own: the check, with `true` in the place of every other suite.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::path::Path;

use sha2::{Digest, Sha256};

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

/// A check that goes on after each failure of `check`, one for each suite behind its first, and one for any other
/// steps behind that. `tree` holds the baseline's files.
pub fn later_steps(task: &Task, check: &Check, tree: &Path, patch: &Patch) -> Vec<Check> {
    let CheckKind::Run { command, .. } = &check.kind else { return Vec::new() };
    let (nothing, read) = (Patch::default(), RefCell::default());
    let [(going_on, steps), (going_on_after, steps_after)] =
        [&nothing, patch].map(|patch| parts(task, command, &View { tree, patches: [patch; 2] }, &read));
    let either = |before, after| by_scripts(before, after, patch, &read.borrow(), &task.workdir);
    let mut commands = Vec::new();
    if going_on != *command || going_on_after != *command {
        commands.push((format!("{} (past its failures)", check.name), either(going_on, going_on_after)));
    }
    for (at, (step, before)) in steps.iter().enumerate() {
        // A step that the patch rewords keeps its place.
        let in_its_place = steps_after.get(at).filter(|_| steps.len() == steps_after.len());
        let after = in_its_place.or(steps_after.iter().find(|(name, _)| name == step));
        let after = after.map_or(Command::Shell("true".into()), |(_, command)| command.clone());
        commands.push((format!("{step} (in {})", check.name), either(before.clone(), after)));
    }
    let mut checks = Vec::<Check>::new();
    for (mut name, command) in commands {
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

/// The command that goes on, which is `command` if nothing can hide in it, and each later step with its own.
fn parts(
    task: &Task,
    command: &Command,
    view: &View,
    read: &RefCell<BTreeSet<String>>,
) -> (Command, Vec<(String, Command)>) {
    let folder = task.start_in.as_deref().unwrap_or_default();
    let walk = |kept| Walk { view, read, workdir: &task.workdir, kept, seen: Seen::default(), scripts: 0 };
    let keeping = |kept| {
        let mut walk = walk(kept);
        (inside_shell(command, |command| walk.rewrite(command, folder, 0)), walk.seen)
    };
    let (without_suites, seen) = keeping(None);
    let later = seen.suites.iter().enumerate().skip(1).filter(|(_, suite)| !suite.is_fallback);
    let later = later.map(|(at, suite)| (suite.source(), keeping(Some(at)).0));
    let steps = later.chain(seen.other.map(|step| (step.source(), without_suites))).collect();
    let mut walk = walk(None);
    let going_on = inside_shell(command, |command| walk.go_on(command, folder, 0));
    (if walk.seen.may_hide { going_on } else { command.clone() }, steps)
}

/// Rewrites `command`, or its text if all of it is `sh -c TEXT`.
fn inside_shell(command: &Command, rewrite: impl FnOnce(&Command) -> Command) -> Command {
    let words = match command {
        // What a shell would expand first is not that text.
        Command::Shell(text) => {
            shlex::split(text).filter(|_| text.ends_with('\'') || !text.contains(['$', '`']))
        }
        Command::Arguments(words) => Some(words.clone()),
    };
    match words.as_deref() {
        Some([shell, option, text])
            if option.starts_with('-')
                && option.ends_with('c')
                && shell::parse(shell).iter().any(Step::is_shell) =>
        {
            let text = Command::Shell(text.clone());
            match rewrite(&text) {
                new if new == text => command.clone(),
                new => Command::Arguments(vec![shell.clone(), option.clone(), new.text().to_string()]),
            }
        }
        _ => rewrite(command),
    }
}

/// These commands hold the text of the scripts that were `read`. A tree in which the patch has changed those
/// runs `after`.
fn by_scripts(
    before: Command,
    after: Command,
    patch: &Patch,
    read: &BTreeSet<String>,
    workdir: &str,
) -> Command {
    if before == after {
        return before;
    }
    let (mut paths, mut sum) = (String::new(), Sha256::new());
    for file in patch.files.iter().filter(|file| read.contains(&file.name())) {
        paths += &format!(" {}", quoted(&format!("{workdir}/{}", file.name())));
        sum.update(file.before.as_ref().and_then(|blob| blob.read().ok()).unwrap_or_default());
    }
    let (sum, before, after) = (hex::encode(sum.finalize()), shell::source(&before), shell::source(&after));
    Command::Shell(format!(
        "case $(cat /dev/null{paths} 2>/dev/null | sha256sum) in\n{sum}*) {before}\n;;\n*) {after}\n;;\nesac"
    ))
}

fn quoted(text: &str) -> String {
    shlex::try_quote(text).unwrap_or_default().into_owned()
}

#[derive(Default)]
struct Seen {
    suites: Vec<Step>,
    /// The first step behind a suite that is neither a suite nor a chore.
    other: Option<Step>,
    /// A step stands behind a suite, or may stand for several.
    may_hide: bool,
}

struct Walk<'a> {
    view: &'a View<'a>,
    /// The files that it has looked for.
    read: &'a RefCell<BTreeSet<String>>,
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
                    let text = quoted(&inner.text());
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

    /// `command`, in which no failure keeps a later step from starting.
    fn go_on(&mut self, command: &Command, folder: &str, depth: usize) -> Command {
        let (steps, mut changes) = (shell::steps(command), Vec::new());
        for step in steps.iter().filter(|step| step.is_rewritable() && step.output != Output::Read) {
            let mut words: Vec<_> = step.words.iter().map(|word| word.written.clone()).collect();
            let (folder, last) = (resolve(folder, &step.folder, self.workdir), words.len() - 1);
            let is_make = step.program() == "make";
            let script = (!is_make && depth <= DEEPEST).then(|| self.script_of(step, &folder)).flatten();
            let is_suite = stack::expects_tests(step) || (last > 0 && step.words[0].text.starts_with('$'));
            // A variable may be a loop's.
            let may_repeat = step.source().replace("$@", "").contains('$');
            self.seen.may_hide |=
                is_make || (is_telling(step) && (may_repeat || !self.seen.suites.is_empty()));
            match (script, step.program()) {
                (Some(Script { text, word, before, after }), _) => {
                    let inner = self.go_on(&Command::Shell(text.clone()), &folder, depth + 1);
                    if inner.text() != text || text.lines().next().is_some_and(|line| line.contains("sh -")) {
                        words[word] =
                            format!("{before} -c {} {after}", quoted(&format!("set +e; {}", inner.text())));
                    }
                }
                // It knows its own file best, and passes this on to the makes that it starts.
                (_, "make") => words[0] += " -i",
                (_, "set") => words[last] += "; set +e",
                (_, "exit" | "return" | "break") if step.is_fallback => words[0] = "true".into(),
                _ => {}
            }
            if is_suite && !is_make && !step.negated && step.output <= Output::Viewed {
                words[last] += " || true";
            }
            self.seen.suites.extend(is_suite.then(|| step.clone()));
            changes.extend(step.words.iter().zip(words).filter(|(old, new)| old.written != *new));
        }
        // Only a shell reads `||`.
        shell::rewrite(
            &if changes.is_empty() { command.clone() } else { Command::Shell(shell::source(command)) },
            changes,
        )
    }

    fn text(&self, path: String) -> Option<String> {
        let text = self.view.text(&path);
        self.read.borrow_mut().insert(path);
        text
    }

    fn script_of(&mut self, step: &Step, folder: &str) -> Option<Script> {
        let read = |name: &str| self.text(resolve(folder, name, self.workdir));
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
                let text =
                    self.text(script_of(&Step { folder: folder.into(), ..step.clone() }, self.workdir)?)?;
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
