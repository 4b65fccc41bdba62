//! What a command needs before it can do any work: its first program, and that program's script.
//!
//! The guest looks for them before the command starts. As reading a command can mislead, an
//! obstacle counts only if the command then ends as that obstacle would make it.

use std::collections::BTreeMap;
use std::path::PathBuf;

use bstr::ByteSlice;

use crate::facts::Exit;
use crate::guest::protocol::{Flaw, Need, Obstacle, Role};
use crate::manifest::Command;
use crate::shell::{self, Output, Step};

/// These do no work, unless their output is saved.
const IDLE: &[&str] = &[
    "cd", "set", "export", "unset", "umask", "ulimit", "trap", "exit", "exec", "wait", ":", "true", "echo",
    "printf", "tee", "tail", "cat",
];
/// These are the shell's own, and no files.
const BUILT_IN: &[&str] =
    &[".", "source", "eval", "read", "alias", "command", "type", "hash", "shift", "getopts"];
/// The parser shows only what these run.
const STARTERS: &[&str] =
    &["bash", "dash", "ash", "zsh", "ksh", "env", "timeout", "nice", "nohup", "stdbuf", "xvfb-run"];
const INTERPRETERS: &[&str] = &["python", "node", "ruby", "perl", "php"];

#[derive(Default)]
pub struct Opening {
    pub needs: Vec<Need>,
    /// No later step could have done any work.
    is_alone: bool,
    /// The command may find a program elsewhere than the guest does.
    redefines_names: bool,
}

impl Opening {
    pub fn of(argv: &[String], env: &BTreeMap<String, String>) -> Self {
        let steps = shell::steps(&Command::Arguments(argv.to_vec()));
        let works = |step: &&Step| step.output == Output::Saved || !IDLE.contains(&step.program());
        // What feeds a pipe or an argument only serves the step after it.
        let mut working = steps.iter().filter(|step| step.output != Output::Read).filter(works);
        let Some(first) = working.next() else { return Self::default() };
        let script = argv.get(2).filter(|_| argv[1] == "-c").map_or("", |script| script);
        let starter =
            script.split_whitespace().next().filter(|word| STARTERS.contains(&shell::file_name(word)));

        let mut needs = Vec::new();
        if let Some(folder) = expand(&first.folder, script, env).map(PathBuf::from) {
            let mut need = |word: &str, folder: &PathBuf, role| {
                let name = expand(word, script, env).filter(|name| !name.is_empty());
                needs.extend(name.map(|name| Need { name, folder: folder.clone(), role }));
            };
            starter.into_iter().for_each(|starter| need(starter, &PathBuf::new(), Role::Program));
            need(&first.folder, &PathBuf::new(), Role::Folder);
            if ![IDLE, BUILT_IN].concat().contains(&first.program()) {
                need(&first.words[0].text, &folder, Role::Program);
            }
            script_of(first).into_iter().for_each(|(script, role)| need(script, &folder, role));
        }
        let redefines_names = ["PATH=", "()", "function "].iter().any(|sign| script.contains(sign));
        Self { needs, is_alone: working.next().is_none(), redefines_names }
    }

    pub fn was_stopped_by(&self, Obstacle { need, flaw }: &Obstacle, exit: &Exit, output: &[u8]) -> bool {
        let Some(status) = exit.status().filter(|_| self.needs.contains(need)) else { return false };
        let statuses: &[i32] = match (need.role, flaw) {
            // Such a script may run to its end, and get every file's name wrong.
            (_, Flaw::CrlfLineEnds) => return self.is_alone || status != 0,
            // A shell that takes it for a script finds a syntax error.
            (Role::Program, Flaw::OtherCpu) => &[2, 126, 127],
            (Role::Program, _) => &[126, 127],
            (Role::Folder | Role::Script | Role::ShellScript, _) => &[1, 2, 127],
        };
        let mut words = output.fields_with(|letter| letter.is_whitespace() || ":'\"`‘’".contains(letter));
        // An interpreter may name its script by the whole path.
        let is_named = words.any(|word| match need.role {
            Role::Program => word == need.name.as_bytes(),
            _ => word.ends_with_str(shell::file_name(&need.name)),
        });
        let may_be_elsewhere = *flaw == Flaw::Missing && !need.name.contains(['/', '.']);
        if statuses.contains(&status) {
            return is_named || self.is_alone && !may_be_elsewhere;
        }
        // A pipe or `|| true` hides the status.
        self.is_alone && !self.redefines_names && is_named && output.trim().lines().count() == 1
    }
}

/// The file that an interpreter is to run, unless an option could give its arguments another meaning.
fn script_of(step: &Step) -> Option<(&str, Role)> {
    let program = step.program();
    let family = program.trim_end_matches(|letter: char| letter.is_ascii_digit() || letter == '.');
    let (plain_options, role) = match family {
        _ if step.is_shell() || [".", "source"].contains(&program) => ("-euxvl", Role::ShellScript),
        "python" => ("-uBIEsO", Role::Script),
        _ if INTERPRETERS.contains(&family) => ("", Role::Script),
        _ => return None,
    };
    let is_plain = |word: &&str| {
        word.len() > 1 && word.starts_with('-') && word.chars().all(|it| plain_options.contains(it))
    };
    let script = step.texts().skip(1).find(|word| !is_plain(word)).filter(|word| !word.starts_with('-'))?;
    // Node adds the extension itself.
    (family != "node" || shell::file_name(script).contains('.')).then_some((script, role))
}

/// The word with the sandbox's variables put in. `None` if only the shell can tell what it means.
fn expand(word: &str, script: &str, env: &BTreeMap<String, String>) -> Option<String> {
    let word = word.strip_prefix("~/").map_or(word.into(), |rest| format!("$HOME/{rest}"));
    let mut pieces = word.split('$');
    let mut expanded = pieces.next()?.to_string();
    for piece in pieces {
        let end = piece.find(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_');
        let braced = piece.strip_prefix('{').and_then(|piece| piece.split_once('}'));
        let (name, rest) = braced.unwrap_or(piece.split_at(end.unwrap_or(piece.len())));
        let is_steady = name != "PWD" && !script.contains(&format!("{name}="));
        expanded += env.get(name).filter(|value| is_steady && !value.contains(' '))?;
        expanded += rest;
    }
    let is_plain = !expanded.contains(['*', '?', '[', '{', '`', '(', '<', '~']) && !expanded.starts_with('-');
    is_plain.then_some(expanded)
}
