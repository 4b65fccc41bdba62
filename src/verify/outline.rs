//! A check's steps, followed into the scripts that they run, and what each is to the verdict.

use std::collections::BTreeSet;

use super::anatomy::{DEEPEST, PREAMBLE};
use super::files::View;
use crate::manifest::{Command, Task};
use crate::patch::{resolve, script_of};
use crate::shell::{self, Output, Step};
use crate::stack::{self, among};

/// Steps that test nothing.
const CHORES: &str = "exit return break continue true : printf trap wait kill rm mkdir sleep pushd popd deactivate \
    shift read [ test tee tail cat";
/// A script is passed as one argument.
const LONGEST_SCRIPT: usize = 32 << 10;
const MOST_SCRIPTS: usize = 100;

#[derive(Default)]
pub struct Outline {
    pub nodes: Vec<Node>,
    /// The files that were looked for.
    pub read: BTreeSet<String>,
    /// Some steps could not be followed, such as those of a Makefile's computed rules.
    pub has_gaps: bool,
    /// A step stands behind a suite.
    pub has_later_steps: bool,
    /// One does, or may stand for several.
    pub may_hide_tests: bool,
}

pub struct Node {
    pub step: Step,
    pub role: Role,
    pub script: Option<Script>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Chore,
    /// Such as a build or a linter.
    Other,
    /// A plain one starts nothing but the tests that it reports.
    Suite {
        is_plain: bool,
    },
    /// A script with a suite, and more.
    Several,
}

/// Shell text that a step runs by name.
pub struct Script {
    pub text: String,
    pub nodes: Vec<Node>,
    /// The step's word that names it, and the shell text to put before and after `-c TEXT` in its place.
    pub word: usize,
    pub before: String,
    pub after: String,
}

impl Outline {
    pub fn of(task: &Task, command: &Command, view: &View) -> Self {
        let mut walk =
            Walk { view, workdir: &task.workdir, outline: Self::default(), scripts: 0, has_met_suite: false };
        let nodes = walk.nodes(command, task.start_in.as_deref().unwrap_or_default(), 0);
        Self { nodes, ..walk.outline }
    }
}

/// The suites and the other steps, in the order in which they are written.
pub fn parts(nodes: &[Node]) -> (Vec<&Node>, Vec<&Node>) {
    let (mut suites, mut others) = (Vec::new(), Vec::new());
    for node in nodes {
        match (node.role, &node.script) {
            (Role::Suite { .. }, _) => suites.push(node),
            (Role::Other, _) => others.push(node),
            (Role::Several, Some(script)) => {
                let inner = parts(&script.nodes);
                suites.extend(inner.0);
                others.extend(inner.1);
            }
            _ => {}
        }
    }
    (suites, others)
}

struct Walk<'a> {
    view: &'a View<'a>,
    workdir: &'a str,
    outline: Outline,
    scripts: usize,
    has_met_suite: bool,
}

impl Walk<'_> {
    fn nodes(&mut self, command: &Command, folder: &str, depth: usize) -> Vec<Node> {
        let (steps, unreachable): (Vec<_>, Vec<_>) =
            shell::steps(command).into_iter().partition(Step::is_rewritable);
        self.outline.has_gaps |= unreachable.iter().any(is_telling);
        steps.into_iter().map(|step| self.node(step, folder, depth)).collect()
    }

    fn node(&mut self, step: Step, folder: &str, depth: usize) -> Node {
        // A variable may be a loop's.
        let may_repeat = step.source().replace("$@", "").contains('$');
        self.outline.has_later_steps |= self.has_met_suite && (is_telling(&step) || may_judge(&step));
        self.outline.may_hide_tests |=
            step.program() == "make" || (is_telling(&step) && (may_repeat || self.has_met_suite));
        let folder = resolve(folder, &step.folder, self.workdir);
        let mut script = (depth <= DEEPEST).then(|| self.script_of(&step, &folder)).flatten();
        if let Some(script) = &mut script {
            script.nodes = self.nodes(&Command::Shell(script.text.clone()), &folder, depth + 1);
        }
        let (suites, others) = script.as_ref().map(|it| parts(&it.nodes)).unwrap_or_default();
        let role = match suites[..] {
            [] if stack::expects_tests(&step) && script.is_some() => {
                Role::Suite { is_plain: others.is_empty() }
            }
            [] if stack::expects_tests(&step) => Role::Suite { is_plain: stack::only_runs_tests(&step) },
            [] if is_telling(&step) || (self.has_met_suite && may_judge(&step)) => Role::Other,
            [] => Role::Chore,
            // Such a script is that suite, and runs as it is.
            [only] if others.is_empty() => only.role,
            // A sourced file shares the shell, so it can only be left out whole.
            _ if is_sourcing(&step) => Role::Suite { is_plain: false },
            _ => Role::Several,
        };
        let script = script.filter(|_| !is_sourcing(&step));
        self.has_met_suite |= matches!(role, Role::Suite { .. });
        Node { step, role, script }
    }

    fn script_of(&mut self, step: &Step, folder: &str) -> Option<Script> {
        let looked_for = std::cell::RefCell::new(&mut self.outline.read);
        let text_at = |path: String| {
            let text = self.view.text(&path);
            looked_for.borrow_mut().insert(path);
            text
        };
        let read = |name: &str| text_at(resolve(folder, name, self.workdir));
        let script = match stack::delegate(step, &read) {
            Some(text) => {
                self.outline.has_gaps |= !stack::delegates_all(step, &read);
                let folders: String = stack::local_programs().map(|it| format!("$PWD/{it}:")).collect();
                let before = format!("env \"PATH={folders}$PATH\" sh -e");
                Script { text, nodes: Vec::new(), word: 0, before, after: String::new() }
            }
            None if is_sourcing(step) => {
                // One that defines functions is needed by the steps behind it.
                let text = read(step.texts().nth(1)?).filter(|text| !text.contains("()"))?;
                Script { text, nodes: Vec::new(), word: 0, before: String::new(), after: String::new() }
            }
            None => {
                let word = step.texts().skip(1).position(|word| !word.starts_with('-'));
                let word = if step.is_shell() { word? + 1 } else { 0 };
                let text =
                    text_at(script_of(&Step { folder: folder.into(), ..step.clone() }, self.workdir)?)?;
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
                Script { text, nodes: Vec::new(), word, before, after: step.words[word].written.clone() }
            }
        };
        self.scripts += 1;
        (script.text.len() <= LONGEST_SCRIPT && self.scripts <= MOST_SCRIPTS).then_some(script)
    }
}

/// Before the tests such a step prepares for them. Behind them it may be a check.
fn may_judge(step: &Step) -> bool {
    !step.is_fallback && (step.output == Output::Read || step.program() == "test" || is_sourcing(step))
}

fn is_sourcing(step: &Step) -> bool {
    among(". source", step.program())
}

fn is_telling(step: &Step) -> bool {
    let is_chore = among(PREAMBLE, step.program()) || among(CHORES, step.program());
    !is_chore && !step.is_fallback && step.output != Output::Read
}
