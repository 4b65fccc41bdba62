//! Reads a failing command's output for where the cause lies: in the repository, or outside it.

use std::sync::LazyLock;

use regex::Regex;

use super::ALL;
use super::report::LONGEST_LINE;
use crate::facts::Obstacle;

/// An error that stands further from the end is seldom why a command failed.
const MOST_CLOSING_LINES: usize = 10;

/// What the stacks may ask about the task. Paths are as the command would write them.
pub trait Project {
    /// Whether the baseline, with the hidden files, has this file or folder.
    fn has(&self, path: &str) -> bool;
    fn read(&self, path: &str) -> Option<String>;
    /// Whether the path lies in the clone, there or not.
    fn could_hold(&self, path: &str) -> bool;
    /// Whether the path lies neither in the clone nor where tests make their own files.
    fn is_foreign(&self, path: &str) -> bool {
        !self.could_hold(path) && !path.starts_with("/tmp/")
    }
    /// Whether the prompt, or a check for files, names it.
    fn asks_for(&self, name: &str) -> bool;
}

#[derive(Debug, Clone, PartialEq)]
pub enum Symptom {
    /// The output points at the project's own files, or at one that it lacks.
    Inside,
    /// A failed assertion, or an error that only wrong code causes.
    Mistake,
    /// A test runner is loading the tests.
    Loading,
    Outside(Obstacle),
}

/// Each symptom, with the heading of the test that it stands under.
pub fn symptoms<'a>(
    output: &'a str,
    project: &'a dyn Project,
) -> impl Iterator<Item = (Option<&'a str>, Symptom)> {
    let mut heading = None;
    output.lines().filter(|line| line.len() <= LONGEST_LINE).filter_map(move |line| {
        heading = ALL.iter().find_map(|stack| stack.heading(line)).or(heading);
        let known = ALL.iter().find_map(|stack| stack.symptom(line, project));
        let known = known.or_else(|| is_failed_assertion(line).then_some(Symptom::Mistake));
        Some((heading, known.or_else(|| names_a_source_line(line, project).then_some(Symptom::Inside))?))
    })
}

pub fn may_hide_a_library(output: &str, project: &dyn Project) -> bool {
    ALL.iter().any(|stack| stack.may_hide_a_library(output, project))
}

/// The line that best says why a command failed. A runner ends with its counts, and what started it with
/// words of its own.
pub fn complaint(output: &str) -> Option<&str> {
    static PATTERNS: LazyLock<[Regex; 3]> = LazyLock::new(|| {
        [
            // An exception ends its traceback.
            r"^(?:E +|# +)?([A-Za-z_.]*(?:Error|Exception)(?: \[[A-Z_]+\])?: .+)",
            // A compiler's first error causes the others.
            r"^(?:# )?((?:[!-~]+ )?(?:fatal )?error(?:\[E[0-9]+\]| TS[0-9]+)?: .+|(?:\[ERROR\] )?[!-~]+\.(?:go|java|kt):\[?[0-9]+.+)",
            r"^(?:npm (?:error|ERR!|notice)|g?make(?:\[[0-9]+\])?: (?:\*\*\* \[|Leaving)|ELIFECYCLE|info Visit|error Command failed)",
        ]
        .map(|pattern| Regex::new(pattern).expect("a valid pattern"))
    });
    let [exception, diagnostic, noise] = &*PATTERNS;
    let lines = || output.lines().filter(|line| line.len() <= LONGEST_LINE).map(str::trim);
    let said = |pattern: &Regex, line| Some(Regex::captures(pattern, line)?.get(1)?.as_str());
    let mut own = lines().rev().filter(|line| !line.is_empty() && !noise.is_match(line));
    (lines().rev().find_map(|line| said(exception, line)))
        .or_else(|| lines().find_map(|line| said(diagnostic, line)))
        .or_else(|| lines().find(|line| line.contains("Missing script:")))
        .or_else(|| own.clone().take(MOST_CLOSING_LINES).find(|line| line.to_lowercase().contains("error")))
        .or_else(|| own.next())
}

fn is_failed_assertion(line: &str) -> bool {
    let says =
        ["AssertionError", "AssertionFailedError", "assertion `left", "assertion failed", "expect(received)"];
    says.iter().any(|message| line.contains(message))
        || line.strip_prefix("E ").is_some_and(|rest| rest.trim_start().starts_with("assert "))
        || (line.starts_with("    ") && line.contains("_test.go:") && line.contains(": "))
}

/// `src/a.rs:3`, `a.ts(3,1)`. A frame of a Python traceback only says where it was.
fn names_a_source_line(line: &str, project: &dyn Project) -> bool {
    !line.contains(": in ")
        && [":", "("].iter().flat_map(|mark| line.match_indices(mark)).any(|(at, mark)| {
            if !line[at + mark.len()..].starts_with(|first: char| first.is_ascii_digit()) {
                return false;
            }
            let path = line[..at].rsplit([' ', '\t', '"', '(', '\'', '[']).next().unwrap_or_default();
            let path = path.trim_start_matches("file://");
            let has_extension =
                path.rsplit_once('.').is_some_and(|(_, end)| end.starts_with(char::is_alphabetic));
            let is_installed = path.contains("node_modules/") || path.contains("-packages/");
            has_extension && !is_installed && !path.contains("//") && project.could_hold(path)
        })
}

/// What follows `start`, up to any of the characters in `ends`.
pub(super) fn between<'a>(text: &'a str, start: &str, ends: &str) -> Option<&'a str> {
    text.split_once(start)?.1.split(|character| ends.contains(character)).next()
}

/// Whether `word` stands in `text` with no letter or digit beside it.
pub fn has_word(text: &str, word: &str) -> bool {
    let is_part = |character: char| character.is_alphanumeric() || character == '_';
    !word.is_empty()
        && text
            .match_indices(word)
            .any(|(at, _)| !text[..at].ends_with(is_part) && !text[at + word.len()..].starts_with(is_part))
}
