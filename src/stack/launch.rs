//! How a check's command is started, so that its runners name every test and go on after a failure.
//!
//! A runner is reached in one of four ways: by a variable, by rewriting the command, by a file that
//! its interpreter loads, or, inside a script, by a stand-in on the `PATH`.

use std::collections::BTreeMap;

use super::{ALL, among, expects_tests};
use crate::manifest::Command;
use crate::shell::{self, Output, Step, Word};

pub struct Launch {
    pub command: Command,
    pub env: BTreeMap<String, String>,
    /// Shell text to run first, and the variables that hold once it has succeeded.
    pub before: String,
    pub prepared_env: BTreeMap<String, String>,
    /// Shell text to run afterwards. It gathers the runners' report files at `$VERIDIFF_JUNIT`.
    pub after: String,
}

/// A file that an interpreter loads before any program, when its variable names it after `option`.
pub(super) struct Preload {
    pub variable: &'static str,
    pub option: &'static str,
    pub name: &'static str,
    pub text: &'static str,
}

impl Launch {
    /// `steps` are the command's, followed into scripts. `env` is the task's, and `folder` is yet to be made.
    pub fn new(command: &Command, steps: &[Step], env: &BTreeMap<String, String>, folder: &str) -> Self {
        let own_steps = shell::steps(command);
        let mut launch = Self {
            command: shell::rewrite(command, own_steps.iter().flat_map(changes)),
            env: ALL.iter().flat_map(|stack| stack.variables(env)).collect(),
            before: String::new(),
            prepared_env: BTreeMap::new(),
            after: String::new(),
        };
        let tests: Vec<_> = steps.iter().filter(|step| expects_tests(step)).collect();
        // What follows reaches every step, and so none may have its output read.
        if tests.iter().all(|step| step.output == Output::Shown && !step.negated) {
            for preload in ALL.iter().filter_map(|stack| stack.preload(&tests)) {
                let path = format!("{folder}/{}", preload.name);
                launch.write(folder, &path, preload.text);
                let theirs = env.get(preload.variable).map_or("", String::as_str);
                launch
                    .prepared_env
                    .insert(preload.variable.into(), format!("{}{path} {theirs}", preload.option));
            }
        }
        let in_scripts = steps.iter().filter(|step| !(step.is_rewritable() && own_steps.contains(step)));
        // A script that looks for its runner would find the stand-in.
        let looks_around = steps.iter().any(|step| among("command which type hash", step.program()));
        if let Some(path) = env.get("PATH").filter(|_| !looks_around) {
            for (program, cases) in stand_ins(in_scripts) {
                let text = format!(
                    "#!/bin/sh\nPATH=${{PATH%%{folder}:*}}${{PATH#*{folder}:}}\n\
                     case \"$*\" in\n{cases}esac\nexec {program} \"$@\"\n"
                );
                launch.write(folder, &format!("{folder}/{program}"), &text);
                launch.prepared_env.insert("PATH".into(), format!("{folder}:{path}"));
            }
        }
        launch.gather_reports(steps);
        launch
    }

    fn write(&mut self, folder: &str, path: &str, text: &str) {
        let text = quoted(text);
        self.before +=
            &format!("mkdir -p {folder}; printf %s {text} >{path}; chmod +x {path}; test -x {path}\n");
    }

    /// Reports that were there before the command, planted or left by `setup`, are deleted unread.
    fn gather_reports(&mut self, steps: &[Step]) {
        let patterns = ALL.iter().flat_map(|stack| stack.report_files(steps));
        let tests: Vec<_> = patterns.map(|pattern| format!("-path '{pattern}'")).collect();
        if tests.is_empty() || steps.iter().any(|step| step.negated && expects_tests(step)) {
            return;
        }
        let find = format!(
            "find . \\( -name .git -o -name src -o -name node_modules \\) -prune -o -type f \\( {} \\)",
            tests.join(" -o ")
        );
        self.before += &format!("{find} -exec rm -f {{}} +\n");
        self.after = format!(
            "test -e \"$VERIDIFF_JUNIT\" && exit; {find} -exec cat {{}} + >\"$VERIDIFF_JUNIT\" || true\n\
             test -s \"$VERIDIFF_JUNIT\" || rm \"$VERIDIFF_JUNIT\""
        );
    }
}

/// A runner whose output something else reads is left alone. One behind `tee` or `tail` only goes on.
fn changes(step: &Step) -> Vec<(&Word, String)> {
    let mut changes =
        if step.output == Output::Shown { super::tasks::verbose_words(step) } else { Vec::new() };
    for stack in ALL {
        if step.output == Output::Shown {
            changes.extend(stack.verbose_words(step));
        }
        if step.output <= Output::Viewed {
            changes.extend(stack.go_on_words(step));
        }
    }
    changes
}

/// For each program, the arms of a `case` that swap the arguments of these steps for better ones.
fn stand_ins<'a>(steps: impl Iterator<Item = &'a Step>) -> BTreeMap<&'a str, String> {
    let mut programs = BTreeMap::<_, String>::new();
    for step in steps {
        let (changes, program) = (changes(step), step.texts().next().unwrap_or_default());
        let is_on_path = program.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
        if changes.is_empty() || !is_on_path || step.source().contains(['$', '`']) {
            continue;
        }
        let changed = step.words.iter().map(|word| {
            let change = changes.iter().find(|(changed, _)| std::ptr::eq(*changed, word));
            change.map_or(word.written.as_str(), |(_, new)| new)
        });
        let given = quoted(&step.texts().skip(1).collect::<Vec<_>>().join(" "));
        *programs.entry(program).or_default() +=
            &format!("{given}) exec {};;\n", changed.collect::<Vec<_>>().join(" "));
    }
    programs
}

fn quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

/// Changes that drop each of the `flags`, and each of the `counted` options with its number.
pub(super) fn dropping<'a>(words: &'a [Word], flags: &str, counted: &str) -> Vec<(&'a Word, String)> {
    let is_dropped = |at: usize| {
        let text = words[at].text.as_str();
        let name = text.split('=').next().unwrap_or(text);
        let is_count = text.parse::<u32>().is_ok() && at > 0 && among(counted, &words[at - 1].text);
        is_count || (!name.is_empty() && (among(flags, name) || among(counted, name)))
    };
    (0..words.len()).filter(|at| is_dropped(*at)).map(|at| (&words[at], String::new())).collect()
}

/// Changes that take `letter` out of words such as `-xvs`, whose other letters are all among `beside`.
pub(super) fn dropping_letter<'a>(words: &'a [Word], letter: char, beside: &str) -> Vec<(&'a Word, String)> {
    let changed = words.iter().filter_map(|word| {
        let others = word.text.strip_prefix('-').filter(|it| it.contains(letter))?.replace(letter, "");
        let new = if others.is_empty() { String::new() } else { format!("-{others}") };
        others.chars().all(|other| beside.contains(other)).then_some((word, new))
    });
    changed.collect()
}

/// The change that puts `option` after `word`.
pub(super) fn adding<'a>(word: &'a Word, option: &str) -> (&'a Word, String) {
    (word, format!("{} {option}", word.written))
}
