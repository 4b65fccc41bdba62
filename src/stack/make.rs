//! Makefiles.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ops::Range;

use super::recipe::{Folder, Recipe};
use super::settings::paragraphs;
use super::{Claim, Place, Settings, Stack, among, expects_tests, sounds_like_a_check, words};
use crate::shell::{Step, quoted};

const UNKNOWN: &str = "${unknown}";

pub struct Make;

impl Stack for Make {
    fn tools(&self) -> &'static str {
        "make cmake gcc g++ clang"
    }

    fn recipe(&self, folder: Folder) -> Option<Recipe> {
        let text =
            folder.text(["GNUmakefile", "makefile", "Makefile"].into_iter().find(|it| folder.has(it))?);
        let makefile = Makefile::of(&text);
        let is_target = |name: &&str| makefile.rules.keys().any(|targets| among(targets, name));
        let target = ["test", "tests", "check"].into_iter().find(is_target)?;
        Some(Recipe {
            name: "a Makefile".into(),
            tools: vec!["make"],
            checks: vec![format!("make {target}")],
            is_fallback: true,
            ..Recipe::default()
        })
    }

    fn claim(&self, place: &Place) -> Option<Claim> {
        // make prefers these two names to Makefile.
        let shadows = place.added
            && among("GNUmakefile makefile", place.name)
            && place.exists(&place.folders, "Makefile");
        shadows.then_some(Claim::Runner)
    }

    fn delegate(&self, step: &Step, read: &dyn Fn(&str) -> Option<String>) -> Option<String> {
        script_of(step, read).map(|script| script.text)
    }

    fn delegates_all(&self, step: &Step, read: &dyn Fn(&str) -> Option<String>) -> bool {
        script_of(step, read).is_none_or(|script| !script.has_gaps)
    }

    fn settings(&self, name: &str, steps: &[Step]) -> Option<Settings> {
        let is_run =
            among("Makefile makefile GNUmakefile", name) && steps.iter().any(|step| step.program() == "make");
        is_run.then_some(Settings::Text(make_rules))
    }
}

/// The recipes that a step runs, as shell text.
#[derive(Default)]
struct Script {
    text: String,
    has_gaps: bool,
}

fn script_of(step: &Step, read: &dyn Fn(&str) -> Option<String>) -> Option<Script> {
    // These options lead to another file.
    let is_here = !step.texts().any(|word| ["-C", "-f", "--d", "--f"].iter().any(|it| word.starts_with(it)));
    if step.program() != "make" || !is_here || !expects_tests(step) {
        return None;
    }
    let text = ["GNUmakefile", "makefile", "Makefile"].into_iter().find_map(read)?.replace("\\\n", " ");
    let mut makefile = Makefile::of(&text);
    for (name, value) in
        step.texts().filter(|word| !word.starts_with('-')).filter_map(|word| word.split_once('='))
    {
        makefile.variables.insert(name, value);
        makefile.exported.insert(name);
    }
    let mut script = Script { text: String::new(), has_gaps: makefile.includes };
    let targets = step.texts().skip(1).filter(|word| !word.starts_with('-') && !word.contains('='));
    targets.for_each(|target| makefile.write(target, 0, &mut script));
    script.has_gaps |= script.text.contains(UNKNOWN);
    if script.text.is_empty() {
        return None;
    }
    makefile.export(&mut script);
    Some(script)
}

/// Plain rules and plain variables, which is enough to see the runner behind most `test` targets.
#[derive(Default)]
struct Makefile<'a> {
    variables: BTreeMap<&'a str, &'a str>,
    /// Each target's prerequisites and recipe.
    rules: BTreeMap<&'a str, (Vec<&'a str>, Vec<&'a str>)>,
    exported: BTreeSet<&'a str>,
    written: BTreeSet<&'a str>,
    /// The variables that are added to, or set or exported only on a condition.
    uncertain: BTreeSet<&'a str>,
    /// Another file may add to its rules.
    includes: bool,
    /// Its recipes may act otherwise without make.
    runs_otherwise: bool,
}

impl<'a> Makefile<'a> {
    const DEEPEST: usize = 8;
    const LONGEST: usize = 64 << 10;

    fn of(text: &'a str) -> Self {
        let (mut makefile, mut target) = (Self::default(), "");
        let mut conditions = 0;
        makefile.variables.insert("MAKE", "make");
        for line in text.lines().filter(|line| !line.starts_with('#')) {
            let first = line.split([' ', ':', '=']).next().unwrap_or_default();
            conditions += i32::from(among("ifdef ifndef ifeq ifneq", first)) - i32::from(first == "endif");
            makefile.includes |= among("include -include", first);
            makefile.runs_otherwise |=
                line == "export" || among("SHELL .ONESHELL .EXPORT_ALL_VARIABLES", first);
            let exports = line.strip_prefix("export ").map(str::trim_start);
            let line = exports.unwrap_or(line);
            let names = line.split(['=', ':', '?', '+', '#']).next().unwrap_or_default().split_whitespace();
            makefile.exported.extend(names.clone().filter(|_| exports.is_some()));
            let is_plain = conditions == 0 && !line.contains("+=") && !line.contains("\\#");
            makefile.uncertain.extend(names.filter(|_| !is_plain && !line.starts_with('\t')));
            let assignment =
                line.split_once('=').map(|(name, value)| (name.trim_end_matches([':', '?', ' ']), value));
            if let Some(command) = line.strip_prefix('\t') {
                makefile
                    .rules
                    .entry(target)
                    .or_default()
                    .1
                    .push(command.trim_start_matches(['@', '+', '-', ' ']));
            } else if let Some((name, value)) = assignment.filter(|(name, _)| !name.contains(':')) {
                makefile.variables.insert(name, without_comment(value).trim());
            } else if let Some((name, needs)) = line.split_once(':') {
                target = name.trim();
                let needs = without_comment(needs).split_whitespace();
                makefile.rules.entry(target).or_default().0.extend(needs);
            }
        }
        makefile
    }

    fn write(&mut self, target: &'a str, depth: usize, script: &mut Script) {
        script.has_gaps |= depth > Self::DEEPEST || !self.rules.contains_key(target);
        if depth > Self::DEEPEST || !self.written.insert(target) {
            return;
        }
        let (needs, recipe) = self.rules.get(target).cloned().unwrap_or_default();
        needs.into_iter().for_each(|need| self.write(need, depth + 1, script));
        // A line that builds a file means nothing without make.
        let builds = |command: &str| {
            ["$@", "$<", "$^"].iter().any(|it| command.contains(it))
                && !crate::shell::parse(command).iter().any(super::runs_tests)
        };
        script.has_gaps |= recipe.iter().any(|command| builds(command));
        for command in recipe.into_iter().filter(|command| !builds(command)) {
            script.text.push('(');
            self.expand(command, 0, &mut script.text);
            script.text.push_str("\n)\n");
        }
    }

    /// Puts the variables that make hands to its recipes before them.
    fn export(&self, script: &mut Script) {
        let mut is_faithful = !self.runs_otherwise;
        let has_several_steps = crate::shell::parse(&script.text).len() > 1;
        for name in &self.exported {
            let mut value = String::new();
            self.expand(&format!("$({name})"), 0, &mut value);
            let is_a_name = name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_');
            match value.contains(UNKNOWN) || self.uncertain.contains(name) || !is_a_name {
                true => is_faithful = false,
                false => script
                    .text
                    .insert_str(0, &format!("export {}\n", quoted(&format!("{name}={}", value.trim())))),
            }
        }
        // A single step is never run without make.
        script.has_gaps |= !is_faithful && has_several_steps;
    }

    /// What it cannot expand stays a variable of the shell's, and so is taken for no program's name.
    fn expand(&self, text: &str, depth: usize, script: &mut String) {
        let mut rest = text;
        while let Some((start, after)) = rest.split_once('$').filter(|_| script.len() < Self::LONGEST) {
            script.push_str(start);
            let named = after.strip_prefix(['(', '{']).and_then(|after| after.split_once([')', '}']));
            rest = named.map_or(after.strip_prefix('$').unwrap_or(after), |(_, rest)| rest);
            match named.map(|(name, _)| self.variables.get(name).filter(|_| depth < Self::DEEPEST)) {
                Some(Some(value)) => {
                    // The space keeps the script growing, which ends the work on variables that nest.
                    script.extend(value.is_empty().then_some(' '));
                    self.expand(value, depth + 1, script);
                }
                Some(None) => script.push_str(UNKNOWN),
                None => script.push('$'),
            }
        }
        script.push_str(rest);
    }
}

fn without_comment(line: &str) -> &str {
    let start = line.match_indices('#').find(|(at, _)| !line[..*at].ends_with('\\'));
    start.map_or(line, |(at, _)| &line[..at])
}

/// The rules and variables that are named after tests or checks, those that decide what failure means,
/// and the thresholds and options that such rules use.
fn make_rules(text: &str) -> Vec<Range<usize>> {
    let name = |line: &'_ str| -> String { line.split_once([':', '=']).map_or("", |(name, _)| name).into() };
    let is_checks = |line: &str| {
        let telling = "pytest python shell shellflags makeflags ignore oneshell";
        !line.starts_with(['\t', '#'])
            && (sounds_like_a_check(&name(line))
                || words(&name(line)).iter().any(|word| among(telling, word)))
    };
    let ends = |line: &str| !line.starts_with(['\t', '#']) && !line.trim().is_empty();
    let rules: String = paragraphs(text, is_checks, ends).into_iter().map(|rule| &text[rule]).collect();
    let used: HashSet<_> =
        rules.split('$').filter_map(|rest| rest.get(1..)?.split([')', '}']).next()).collect();
    let is_threshold = |line: &str| {
        let Some((variable, value)) = line.split_once('=') else { return false };
        let variable = variable.trim_end_matches([' ', ':', '?', '+']).rsplit(' ').next().unwrap_or_default();
        let is_option =
            words(variable).iter().any(|word| among("opts options args exclude skip select", word));
        used.contains(variable) && (is_option || value.trim().trim_end_matches('%').parse::<f64>().is_ok())
    };
    paragraphs(text, |line| is_checks(line) || is_threshold(line), ends)
}
