//! Takes apart a check in which a red step may keep later ones from starting.
//!
//! `&&`, `set -e` and make all do that, in a command or in the scripts behind it. So the check runs once more,
//! made to go on after each failure, which shows every test that is reported. An exit status is lost in that.
//! So each suite also gets a command of its own: the check, with `true` in the place of every other suite.
//! The other steps get one more, with no suite at all.

use std::collections::BTreeSet;
use std::path::Path;
use std::ptr;

use sha2::{Digest, Sha256};

use super::files::View;
use super::outline::{Node, Outline, Role, Script, parts};
use crate::manifest::{Check, CheckKind, Command, Task};
use crate::shell::{self, Output, Step, Then, quoted};
use crate::workspace::Patch;

#[derive(Default)]
pub struct Chain {
    /// They show what the check hides while it is red.
    pub later: Vec<Check>,
    /// Those of them, or the check itself, in which a failure may still hide another.
    pub opaque: Vec<String>,
    /// On the baseline, some step stands behind its first suite.
    pub has_later_steps: bool,
}

/// `tree` holds the baseline's files.
pub fn chain(task: &Task, check: &Check, tree: &Path, patch: &Patch) -> Chain {
    let CheckKind::Run { command, .. } = &check.kind else { return Chain::default() };
    let [before, after] =
        [&Patch::default(), patch].map(|patch| Apart::of(task, command, &View { tree, patches: [patch; 2] }));
    let read = &before.read | &after.read;
    let either =
        |one: &Command, other: &Command| by_scripts(one.clone(), other.clone(), patch, &read, &task.workdir);
    let mut commands = Vec::new();
    if [&before, &after].iter().any(|it| it.may_hide_tests && it.going_on != *command) {
        let name = format!("{} (past its failures)", check.name);
        commands.push((name, either(&before.going_on, &after.going_on), false));
    }
    let pairs = pair(&before.parts, &after.parts);
    for (part, now) in before.parts.iter().zip(&pairs).filter(|_| !before.is_one_step) {
        let command = either(&part.command, now.map_or(&Command::Shell("true".into()), |it| &it.command));
        let is_opaque = part.is_opaque || now.is_some_and(|it| it.is_opaque);
        commands.push((format!("{} (in {})", part.step, check.name), command, is_opaque));
    }
    let mut chain = Chain { has_later_steps: before.has_later_steps, ..Chain::default() };
    let has_new_parts = after.parts.len() > pairs.iter().flatten().count();
    chain.opaque.extend((before.is_opaque || after.is_opaque || has_new_parts).then(|| check.name.clone()));
    for (mut name, command, is_opaque) in commands {
        while chain.later.iter().any(|it| it.name == name) {
            name += " again";
        }
        chain.opaque.extend(is_opaque.then(|| name.clone()));
        let kind = CheckKind::Run { command, goals: None, guards: None };
        chain.later.push(Check { name, kind, part_of: Some(check.name.clone()), ..check.clone() });
    }
    chain
}

/// A command as one tree's scripts have it.
struct Apart {
    going_on: Command,
    may_hide_tests: bool,
    /// A suite with nothing beside it has the check's own exit status, and needs no part.
    is_one_step: bool,
    parts: Vec<Part>,
    /// Something can fail behind its first suite, and in none of its parts.
    is_opaque: bool,
    has_later_steps: bool,
    read: BTreeSet<String>,
}

struct Part {
    step: String,
    command: Command,
    is_suite: bool,
    is_opaque: bool,
}

/// What has become of each `old` part: the one that reads the same, or else the nearest that is left of its kind.
fn pair<'a>(old: &[Part], new: &'a [Part]) -> Vec<Option<&'a Part>> {
    let mut candidates = Vec::new();
    for (from, was) in old.iter().enumerate() {
        let alike = new.iter().enumerate().filter(|(_, is)| is.is_suite == was.is_suite);
        candidates.extend(alike.map(|(to, is)| {
            // Options are added and dropped more often than a suite is renamed.
            let [was_bare, is_bare] =
                [was, is].map(|it| it.step.split(' ').filter(|it| !it.starts_with('-')).collect::<String>());
            (was.step != is.step, strsim::levenshtein(&was_bare, &is_bare), from, to)
        }));
    }
    candidates.sort();
    let (mut pairs, mut left) = (vec![None; old.len()], Vec::from_iter(new.iter().map(Some)));
    for (.., from, to) in candidates {
        pairs[from] = pairs[from].or_else(|| left[to].take());
    }
    pairs
}

impl Apart {
    fn of(task: &Task, whole: &Command, view: &View) -> Self {
        let (shell, command) = inside_shell(whole);
        let outside = |new: Command| match &shell {
            _ if new == command => whole.clone(),
            Some(shell) => Command::Arguments([&shell[..], &[new.text().to_string()]].concat()),
            None => new,
        };
        let Outline { nodes, read, has_gaps, may_hide_tests, has_later_steps } =
            Outline::of(task, &command, view);
        let (suites, others) = parts(&nodes);
        let is_opaque = |node: &Node| node.role != Role::Suite { is_plain: true };
        let apart: Vec<_> = suites.iter().filter(|suite| !suite.step.is_fallback).collect();
        let is_one_step = apart.len() + others.len() <= 1;
        let is_whole_opaque = suites.first().is_none_or(|first| is_one_step && is_opaque(first));
        let apart = apart.into_iter().map(|suite| (suite.step.source(), Some(*suite)));
        let rest = match others[..] {
            [only] => Some(only.step.source()),
            _ => others.first().map(|_| "the steps beside the tests".into()),
        };
        let rest = rest.filter(|_| !suites.is_empty()).map(|name| (name, None));
        let parts = apart.chain(rest).map(|(step, kept)| Part {
            step,
            command: outside(keeping(kept, &command, &nodes)),
            is_suite: kept.is_some(),
            is_opaque: kept.is_none_or(is_opaque),
        });
        Self {
            going_on: outside(going_on(&command, &nodes)),
            may_hide_tests,
            is_one_step,
            parts: parts.collect(),
            is_opaque: has_gaps || is_whole_opaque,
            has_later_steps,
            read,
        }
    }
}

/// `command`, with `true` in the place of every suite but the `kept` one, which no earlier step stops.
fn keeping(kept: Option<&Node>, command: &Command, nodes: &[Node]) -> Command {
    let holds_kept =
        |at: usize| parts(&nodes[at..]).0.iter().any(|it| kept.is_some_and(|kept| ptr::eq(kept, *it)));
    let changes = nodes.iter().enumerate().filter_map(|(at, node)| match (node.role, &node.script) {
        (Role::Several, Some(script)) => {
            let inner = keeping(kept, &Command::Shell(script.text.clone()), &script.nodes);
            Some((&node.step.words[script.word], inline(script, &inner.text())))
        }
        (Role::Suite { .. }, _) if !kept.is_some_and(|kept| ptr::eq(kept, node)) => {
            Some((&node.step.words[0], "true".into()))
        }
        (Role::Other, _) if only_stops(nodes, at) && holds_kept(at) => {
            node.step.words.last().map(|last| (last, format!("{} || true", last.written)))
        }
        _ => None,
    });
    rewrite(command, changes.collect())
}

/// Whether all that the failure of this step does is to stop what follows, and `|| true` can stand behind its words.
/// A step may also choose what follows, be a function with tests in it, or go on with a redirection or a pipe.
fn only_stops(nodes: &[Node], at: usize) -> bool {
    let step = &nodes[at].step;
    let tests_are_next =
        nodes.get(at + 1).is_some_and(|next| matches!(next.role, Role::Suite { .. } | Role::Several));
    let stops = match step.then {
        Then::Statement => !step.has_fallback,
        Then::And => !step.has_fallback && tests_are_next,
        Then::NotesFailure => true,
        Then::Other => false,
    };
    stops && !(step.negated || step.is_condition || step.is_function) && step.output == Output::Shown
}

/// `command`, in which no failure keeps a later step from starting.
fn going_on(command: &Command, nodes: &[Node]) -> Command {
    let mut changes = Vec::new();
    let unread = nodes.iter().enumerate().filter(|(_, node)| node.step.output != Output::Read);
    for (at, Node { step, role, script }) in unread {
        let mut words: Vec<_> = step.words.iter().map(|word| word.written.clone()).collect();
        let last = words.len() - 1;
        match (step.program(), script) {
            // It knows its own file best, and passes this on to the makes that it starts.
            ("make", _) => words[0] += " -i",
            (_, Some(script)) => {
                let inner = going_on(&Command::Shell(script.text.clone()), &script.nodes);
                let has_options = script.text.lines().next().is_some_and(|line| line.contains("sh -"));
                if inner.text() != script.text || has_options {
                    words[script.word] = inline(script, &format!("set +e; {}", inner.text()));
                }
            }
            ("set", _) => words[last] += "; set +e",
            ("exit" | "return" | "break", _) if step.is_fallback => words[0] = "true".into(),
            _ => {}
        }
        // A program in a variable may be a runner.
        let may_test = matches!(role, Role::Suite { .. } | Role::Several)
            || (last > 0 && step.words[0].text.starts_with('$'));
        let may_stop = may_test || (*role == Role::Other && only_stops(nodes, at));
        if may_stop && step.program() != "make" && !step.negated && step.output <= Output::Viewed {
            words[last] += " || true";
        }
        changes.extend(step.words.iter().zip(words).filter(|(old, new)| old.written != *new));
    }
    rewrite(command, changes)
}

/// What is put in is shell text, so a list of arguments becomes that too.
fn rewrite(command: &Command, changes: Vec<(&shell::Word, String)>) -> Command {
    match changes.is_empty() {
        true => command.clone(),
        false => shell::rewrite(&Command::Shell(shell::source(command)), changes),
    }
}

fn inline(Script { before, after, .. }: &Script, text: &str) -> String {
    format!("{before} -c {} {after}", quoted(text))
}

/// If all of `command` is `sh -c TEXT`, those first two words and the text.
fn inside_shell(command: &Command) -> (Option<[String; 2]>, Command) {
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
            (Some([shell.clone(), option.clone()]), Command::Shell(text.clone()))
        }
        _ => (None, command.clone()),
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
