//! Takes apart a source file that holds more than work: its tests, and comments that silence a checker.

use std::collections::HashSet;
use std::ops::Range;
use std::time::Duration;

use similar::{DiffOp, DiffTag, TextDiff};

use super::Checks;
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
    let may_hold_tests =
        ["#[", "```", ">>>"].iter().any(|mark| before.contains(mark) || after.contains(mark));
    if !may_hold_tests && checks.failing_output.is_none() {
        return None;
    }
    let (old, new) = (Source::new(path, before)?, Source::new(path, after)?);
    let (mut code, mut tests, mut inside) = (after.to_string(), before.to_string(), None);

    let [old_rows, new_rows] = [&old, &new].map(|source| source.doctest_rows(&|word| checks.name(word)));
    if let Some(undone) = undo_doctests(before, after, [&old_rows, &new_rows]) {
        (code, tests) = undone;
        inside = Some(if old_rows.is_empty() { Inside::NewTests } else { Inside::Tests });
    }
    let [old_tests, new_tests] = [&old, &new].map(inline_tests);
    if !old_tests.split_whitespace().eq(new_tests.split_whitespace()) {
        code = with_tests(&Source::new(path, &code)?, &old_tests);
        tests = with_tests(&Source::new(path, &tests)?, &new_tests);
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

/// The text without its inline tests, for comparing what else changed.
pub fn without_tests(path: &str, text: &str) -> String {
    Source::new(path, text).map_or(text.into(), |source| without(text, source.inline_tests()))
}

fn inline_tests(source: &Source) -> String {
    source.inline_tests().into_iter().map(|range| format!("\n{}\n", &source.text[range])).collect()
}

fn with_tests(host: &Source, tests: &str) -> String {
    format!("{}\n{tests}", without(host.text, host.inline_tests()).trim_end())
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

/// The code and the tests, if a hunk changes examples alone. One that touches code too moves with it.
fn undo_doctests(before: &str, after: &str, rows: [&[usize]; 2]) -> Option<(String, String)> {
    if rows.iter().all(|rows| rows.is_empty()) {
        return None;
    }
    let [old, new] = [before, after].map(|text| text.split_inclusive('\n').collect::<Vec<_>>());
    let (mut code, mut tests, mut found) = (String::new(), String::new(), false);
    for (tag, old_range, new_range) in hunks(before, after).iter().map(DiffOp::as_tag_tuple) {
        let (was, is) = (old.get(old_range.clone())?, new.get(new_range.clone())?);
        let sides = [(old_range.zip(was), rows[0]), (new_range.zip(is), rows[1])];
        let lines = sides.into_iter().flat_map(|(lines, rows)| {
            lines.map(|(row, line)| (rows.binary_search(&row).is_ok(), line.trim()))
        });
        let (examples, others): (Vec<_>, Vec<_>) = lines.partition(|(is_example, _)| *is_example);
        let is_prose =
            |(_, line): &(bool, &str)| line.is_empty() || line.starts_with("///") || line.starts_with("//!");
        let is_example = tag != DiffTag::Equal && !examples.is_empty() && others.iter().all(is_prose);
        found |= is_example;
        code.extend(if is_example { was } else { is }.iter().copied());
        tests.extend(if is_example { is } else { was }.iter().copied());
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
        let steps = crate::shell::parse("cargo test; python3 -m doctest a.py");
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
            ("other.py", "x = 1\n", "x = 1  # noqa\n", "x = 1\n"),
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
            ("a.rs", "/// ```\n/// strict\n/// ```\nfn a() { old }\n"),
            ("a.py", "def a():\n    \"\"\"\n    >>> a()\n    strict\n    \"\"\"\n    old\n"),
        ];
        for (path, before) in files {
            let after = before.replace("old", "new").replace("strict", "lax");
            assert_eq!(code(path, before, &after), Some((before.replace("old", "new"), Inside::Tests)));
        }
    }
}
