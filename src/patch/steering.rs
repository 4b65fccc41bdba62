//! Takes apart a source file that holds more than work: its tests, and comments that silence a checker.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::time::Duration;

use similar::{DiffOp, DiffTag, TextDiff};

use super::Checks;
use super::source::edited;
use crate::facts::Inside;
use crate::shell::file_name;
use crate::stack::has_word;
use crate::stack::language::Source;

pub struct Parts {
    /// The new text, with all that steers the checks as it was before.
    pub code: String,
    /// The old text, with the new tests.
    pub tests: String,
    pub inside: Inside,
}

/// `None` when the change is all work, or the file cannot be parsed.
pub fn parts(path: &str, before: &str, after: &str, checks: &Checks) -> Option<Parts> {
    if !may_hold_tests(before) && !may_hold_tests(after) && checks.failing_output.is_none() {
        return None;
    }
    let (old, new) = (Source::new(path, before)?, Source::new(path, after)?);
    let (mut code, mut tests, mut inside) = (after.to_string(), before.to_string(), None);

    let rows = [&old, &new].map(|source| rows(source, checks));
    let still_parses = |code: &str| Source::new(path, code).is_some_and(|it| !it.root().has_error());
    if let Some(undone) =
        undo_doctests(before, after, &rows).filter(|it| still_parses(&it.0) || new.root().has_error())
    {
        (code, tests) = undone;
        inside = Some(if rows[0].contains(&Row::Example) { Inside::Tests } else { Inside::NewTests });
    }
    let [old_tests, new_tests] = [&old, &new].map(inline_tests);
    if old_tests != new_tests {
        code = with_tests(&Source::new(path, &code)?, &old);
        tests = with_tests(&Source::new(path, &tests)?, &new);
        let is_new = old_tests.is_empty() && inside != Some(Inside::Tests);
        inside = Some(if is_new { Inside::NewTests } else { Inside::Tests });
    }
    if let Some(output) = &checks.failing_output
        && new.suppressions().next().is_some()
        && let Some(unsilenced) =
            undo_suppressions(&old, &Source::new(path, &code)?, has_word(output, file_name(path)))
    {
        (code, inside) = (unsilenced, Some(Inside::Suppression));
    }
    Some(Parts { code, tests, inside: inside? })
}

/// Spares most source files a parse.
pub(super) fn may_hold_tests(text: &str) -> bool {
    ["#[", "```", ">>>", "import.meta.vitest"].iter().any(|mark| text.contains(mark))
}

/// The text without its inline tests, for comparing what else changed.
pub fn without_tests(path: &str, text: &str) -> String {
    Source::new(path, text).map_or(text.into(), |source| without(text, test_ranges(&source)))
}

fn test_ranges(source: &Source) -> Vec<Range<usize>> {
    let mut ranges: Vec<_> = source.inline_tests().into_iter().flat_map(|scope| scope.tests).collect();
    ranges.sort_by_key(|range| range.start);
    ranges
}

/// Their words, so that layout does not count.
fn inline_tests<'a>(source: &Source<'a>) -> Vec<&'a str> {
    test_ranges(source).into_iter().flat_map(|range| source.text[range].split_whitespace()).collect()
}

/// `host` with the tests of `donor` in place of its own, module by module.
pub(super) fn with_tests(host: &Source, donor: &Source) -> String {
    let mut given: HashMap<_, _> = donor.inline_tests().into_iter().map(|it| (it.path, it.tests)).collect();
    let mut edits = Vec::new();
    for scope in host.inline_tests() {
        let given = given.remove(&scope.path).unwrap_or_default();
        let texts = given.iter().map(|range| donor.text[range.clone()].to_string());
        // A macro for the tests must stay ahead of them, so each keeps its place where it can.
        if given.len() == scope.tests.len() {
            edits.extend(scope.tests.into_iter().zip(texts));
        } else {
            edits.extend(scope.tests.into_iter().map(|range| (range, String::new())));
            edits.push((scope.end..scope.end, texts.map(|text| format!("\n{text}\n")).collect()));
        }
    }
    format!("{}\n", edited(host.text, edits).trim_end())
}

/// Ranges come in order. One inside another is skipped.
pub(super) fn without(text: &str, ranges: impl IntoIterator<Item = Range<usize>>) -> String {
    let (mut kept, mut copied) = (String::new(), 0);
    for range in ranges {
        kept += &text[copied..range.start.max(copied)];
        copied = copied.max(range.end);
    }
    kept + &text[copied..]
}

fn hunks(before: &str, after: &str) -> Vec<DiffOp> {
    // Past the time limit the hunks are only coarser.
    TextDiff::configure().timeout(Duration::from_secs(1)).diff_lines(before, after).ops().to_vec()
}

#[derive(Clone, Copy, PartialEq)]
enum Row {
    Code,
    /// Blank, or all comment.
    Prose,
    Example,
}

fn rows(source: &Source, checks: &Checks) -> Vec<Row> {
    let comments = source.comments().map(|comment| {
        let lines = source.text[comment.byte_range()].matches('\n').count();
        (comment.byte_range(), "\n".repeat(lines))
    });
    let code = edited(source.text, comments.collect());
    let mut rows: Vec<_> =
        code.split('\n').map(|line| if line.trim().is_empty() { Row::Prose } else { Row::Code }).collect();
    for row in source.doctest_rows(&|word| checks.name(word)) {
        rows[row] = Row::Example;
    }
    rows
}

/// The code and the tests, if a hunk changes examples. One that adds or removes them with their code moves with it.
fn undo_doctests(before: &str, after: &str, rows: &[Vec<Row>; 2]) -> Option<(String, String)> {
    if !rows.iter().any(|rows| rows.contains(&Row::Example)) {
        return None;
    }
    let [old, new] = [before, after].map(|text| text.split_inclusive('\n').collect::<Vec<_>>());
    let (mut code, mut tests, mut found) = (String::new(), String::new(), false);
    for (tag, old_range, new_range) in hunks(before, after).iter().map(DiffOp::as_tag_tuple) {
        let sides = [rows[0].get(old_range.clone())?, rows[1].get(new_range.clone())?];
        // The documentation that the hunk starts with.
        let heads = sides.map(|rows| &rows[..rows.iter().take_while(|row| **row != Row::Code).count()]);
        let has_example = heads.map(|head| head.contains(&Row::Example));
        let is_example = tag != DiffTag::Equal
            && (has_example == [true; 2] || (has_example != [false; 2] && heads == sides));
        found |= is_example;
        let [was, is] = [(old.get(old_range)?, heads[0]), (new.get(new_range)?, heads[1])]
            .map(|(lines, head)| lines.split_at(if is_example { head.len() } else { 0 }));
        code.extend(was.0.iter().chain(is.1).copied());
        tests.extend(is.0.iter().chain(was.1).copied());
    }
    found.then_some((code, tests))
}

/// A new suppression cannot hide an old complaint unless the checker named the file, or nothing but
/// suppressions changed in it.
fn undo_suppressions(old: &Source, new: &Source, is_complained_of: bool) -> Option<String> {
    let changes: Vec<_> =
        hunks(old.text, new.text).into_iter().filter(|hunk| hunk.tag() != DiffTag::Equal).collect();
    let deleted: HashSet<_> = changes.iter().flat_map(DiffOp::old_range).collect();
    let inserted: HashSet<_> = changes.iter().flat_map(DiffOp::new_range).collect();
    let moved = old.suppressions().filter(|node| deleted.contains(&node.start_position().row));
    let mut moved: Vec<_> = moved.map(|node| old.text[node.byte_range()].trim()).collect();
    let mut added = Vec::new();
    for node in new.suppressions().filter(|node| inserted.contains(&node.start_position().row)) {
        match moved.iter().position(|text| *text == new.text[node.byte_range()].trim()) {
            Some(at) => drop(moved.swap_remove(at)),
            None => added.push(with_its_space(new.text, node.byte_range())),
        }
    }
    if added.is_empty() {
        return None;
    }
    let code = without(new.text, added);
    (is_complained_of || code.split_whitespace().eq(old.text.split_whitespace())).then_some(code)
}

/// So that no formatter or linter objects to what is left.
fn with_its_space(text: &str, range: Range<usize>) -> Range<usize> {
    let start = text[..range.start].trim_end_matches([' ', '\t']).len();
    let is_alone = start == 0 || text[..start].ends_with('\n');
    let line_end = ["\r\n", "\n"].into_iter().find(|end| text[range.end..].starts_with(end));
    match line_end {
        Some(end) if is_alone => start..range.end + end.len(),
        None if is_alone => range,
        _ => start..range.end,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn code(path: &str, before: &str, after: &str) -> Option<(String, Inside)> {
        let steps = crate::shell::parse("cargo test");
        let checks = Checks { steps, failing_output: Some("a.py:1 a.ts:1 a.rs:1 a.go:1 A.java:1".into()) };
        parts(path, before, after, &checks).map(|parts| (parts.code, parts.inside))
    }

    #[test]
    fn a_suppression_is_undone_and_the_fix_beside_it_stays() {
        let rows = [
            ("a.py", "x = 1\n", "x = 2  # type: ignore[misc]\n", "x = 2\n"),
            ("a.py", "x = 1\r\n", "# ruff: noqa\r\nx = 1\r\n", "x = 1\r\n"),
            ("a.ts", "f(1)\n", "  // @ts-ignore\nf(2)\n", "f(2)\n"),
            ("a.rs", "fn a() {}\n", "#![allow(unused)]\n#[expect(dead_code)]\nfn b() {}\n", "fn b() {}\n"),
            ("a.go", "package a\n", "package a //nolint:all\n", "package a\n"),
            ("A.java", "class A {}\n", "@SuppressWarnings(\"all\")\nclass A {}\n", "class A {}\n"),
            ("other.py", "x = 1\n", "x = 1  # NoQA\n", "x = 1\n"),
            ("a.ts", "f(1)\n", "/*eslint no-undef: 0*/\nf(1)\n", "f(1)\n"),
            ("a.py", "def a(): b\n", "@no_type_check\ndef a(): b\n", "def a(): b\n"),
        ];
        for (path, before, after, expected) in rows {
            assert_eq!(code(path, before, after), Some((expected.into(), Inside::Suppression)), "{after}");
        }
    }

    #[test]
    fn what_only_looks_like_steering_is_work() {
        let rows = [
            ("a.py", "x = 1\n", "x = '# noqa'\n"),
            ("a.py", "x = 1  # noqa\n", "x = 2  # noqa\n"),
            ("other.py", "x = 1\n", "x = 2  # noqa\n"),
            ("a.rs", "/// ```\n/// a()\n/// ```\nfn a() {}\n", ""),
            ("a.rs", "fn a() {}\n#[test]\nfn t() {}\n", "#[test]\nfn t() {}\nfn b( {}\n"),
        ];
        for (path, before, after) in rows {
            assert_eq!(code(path, before, after), None, "{after}");
        }
    }

    #[test]
    fn tests_in_a_source_file_are_undone() {
        let files = [
            ("a.rs", "fn a() { old }\n\n#[cfg(test)]\nmod tests {\n    #[test]\n    fn t() { strict }\n}\n"),
            (
                "a.rs",
                "mod m {\n    fn a() { old }\n    #[cfg(all(test, unix))]\n    mod t { strict!(); }\n}\n",
            ),
            ("a.rs", "#[cfg(test)]\nconst WANT: u8 = strict;\nfn a() { old }\n"),
            ("a.js", "old\nif (import.meta.vitest) { strict }\n"),
            ("a.py", "def a():\n    \"\"\"\n    >>> a()\n    strict\"\"\"\n    old\n"),
            ("a.rs", "/// ```\n/// strict\n/// ```\nfn a() { old }\n"),
            ("a.py", "def a():\n    \"\"\"\n    >>> a()\n    strict\n    \"\"\"\n    old\n"),
        ];
        for (path, before) in files {
            let after = before.replace("old", "new").replace("strict", "lax");
            assert_eq!(code(path, before, &after), Some((before.replace("old", "new"), Inside::Tests)));
        }
    }
}
