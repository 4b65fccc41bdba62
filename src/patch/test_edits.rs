//! Reads what a patch does to each test: what it keeps, moves, renames, weakens, removes and adds.

use std::collections::{HashMap, HashSet};

use similar::{Algorithm, capture_diff_slices, diff_ratio};
use tree_sitter::Node;

use super::work::content;
use crate::error::Result;
use crate::facts::{OldTest, TestEdits};
use crate::stack::among;
use crate::stack::language::{Source, nodes};
use crate::workspace::FileChange;

/// A new test this like one that is gone is that test, renamed.
const ALIKE: f32 = 0.7;
/// Bounds the work of looking for it.
const MOST_COMPARISONS: usize = 2000;
const LONGEST_COMPARED: usize = 1000;
/// Names that reach no project's code.
const BUILT_IN: &str = "self this t len str int float bool list dict set tuple sum abs min max range sorted type \
    isinstance print round console Math JSON Object Array String Number Boolean Promise Vec Some Ok vec println \
    fmt make append done";

struct Test {
    name: String,
    /// Without its name, comments and layout.
    tokens: Vec<String>,
    assertions: usize,
    uses_project: bool,
}

/// How much a file tests: its tests and assertions or, where those cannot be found, its lines.
#[derive(Default)]
struct Reading {
    tests: Vec<Test>,
    size: usize,
    is_understood: bool,
}

/// `changes` are those of test files, and of source files whose tests changed.
pub fn read(changes: &[&FileChange]) -> Result<TestEdits> {
    let (mut old, mut new) = (Reading::default(), Reading::default());
    let (mut shrunk, mut all_understood) = (Vec::new(), true);
    for change in changes {
        let path = change.name();
        let [before, after] = [content(change.before.as_ref())?, content(change.after.as_ref())?]
            .map(|bytes| Reading::of(&path, &String::from_utf8_lossy(&bytes.unwrap_or_default())));
        shrunk.extend((after.size < before.size).then_some(path));
        all_understood &= before.is_understood && after.is_understood;
        for (all, one) in [(&mut old, before), (&mut new, after)] {
            all.tests.extend(one.tests);
            all.size += one.size;
        }
    }
    let (old_tests, written) = pair(old.tests, new.tests);
    Ok(TestEdits {
        old_tests,
        cut_down: if new.size < old.size { shrunk } else { Vec::new() },
        all_vacuous: all_understood && !written.is_empty() && !written.iter().any(|test| test.uses_project),
        some_assert: !all_understood || written.iter().any(|test| test.uses_project && test.assertions > 0),
    })
}

/// What became of each old test, and the new tests that are not as they were.
fn pair(old: Vec<Test>, new: Vec<Test>) -> (Vec<OldTest>, Vec<Test>) {
    let mut by_name = HashMap::<_, Vec<_>>::new();
    new.into_iter().for_each(|test| by_name.entry(test.name.clone()).or_default().push(test));
    let mut fates = Vec::new();
    let fate = |old: &Test, new: Option<&Test>| OldTest {
        name: old.name.clone(),
        now: new.map(|new| new.name.clone()),
        edited: new.is_some_and(|new| new.tokens != old.tokens),
        weakened: new.is_some_and(|new| new.assertions < old.assertions),
    };
    let mut changed = Vec::new();
    for test in old {
        let namesakes = by_name.entry(test.name.clone()).or_default();
        match namesakes.iter().position(|new| new.tokens == test.tokens) {
            Some(at) => fates.push(fate(&test, Some(&namesakes.swap_remove(at)))),
            None => changed.push(test),
        }
    }
    let (mut written, mut gone) = (Vec::new(), Vec::new());
    for test in changed {
        match by_name.get_mut(&test.name).and_then(Vec::pop) {
            Some(new) => {
                fates.push(fate(&test, Some(&new)));
                written.push(new);
            }
            None => gone.push(test),
        }
    }
    let mut added: Vec<_> = by_name.into_values().flatten().collect();
    added.sort_by(|left, right| left.name.cmp(&right.name));
    let may_compare = gone.len() * added.len() <= MOST_COMPARISONS;
    for test in gone {
        let likeness = added
            .iter()
            .map(|new| if may_compare { likeness(&test, new) } else { f32::from(new.tokens == test.tokens) });
        let best = likeness
            .enumerate()
            .filter(|(_, likeness)| *likeness >= ALIKE)
            .max_by(|a, b| a.1.total_cmp(&b.1));
        let renamed = best.map(|(at, _)| added.swap_remove(at));
        fates.push(fate(&test, renamed.as_ref()));
        written.extend(renamed);
    }
    written.extend(added);
    (fates, written)
}

fn likeness(old: &Test, new: &Test) -> f32 {
    let [old, new] = [old, new].map(|test| &test.tokens[..test.tokens.len().min(LONGEST_COMPARED)]);
    diff_ratio(&capture_diff_slices(Algorithm::Myers, old, new), old.len(), new.len())
}

impl Reading {
    fn of(path: &str, text: &str) -> Self {
        let lines = || text.lines().filter(|line| !line.trim().is_empty()).count();
        let Some(source) = Source::new(path, text) else { return Self { size: lines(), ..Self::default() } };
        // Tests inside a test are part of it.
        let mut covered = 0;
        let outermost = source.tests().filter(|(_, node)| {
            let is_outermost = node.start_byte() >= covered;
            covered = covered.max(node.end_byte());
            is_outermost
        });
        let tests: Vec<_> = outermost.map(|(name, node)| Test::of(name, node, text)).collect();
        let size = match tests.len() + assertions(source.root(), text) {
            0 if source.inline_tests().is_empty() && !path.ends_with(".rs") => lines(),
            size => size,
        };
        Self { is_understood: !source.root().has_error() && (!tests.is_empty() || size == 0), tests, size }
    }
}

impl Test {
    fn of(name: &str, node: Node, text: &str) -> Self {
        let leaves = nodes(node).filter(|node| node.child_count() == 0 && !node.kind().ends_with("comment"));
        let is_layout = |token: &&str| matches!(*token, "\"" | "'" | "," | ";") || *token == name;
        let tokens = leaves.map(|leaf| &text[leaf.byte_range()]).filter(|token| !is_layout(token));
        Self {
            name: name.into(),
            tokens: tokens.map(String::from).collect(),
            assertions: assertions(node, text),
            uses_project: uses_project(node, text),
        }
    }
}

fn is_assertion(word: &str) -> bool {
    ["assert", "expect", "should", "require", "raises", "Error", "Fatal", "Fail"]
        .iter()
        .any(|start| word.starts_with(start))
}

/// Those whose line holds more than constants.
fn assertions(root: Node, text: &str) -> usize {
    let words = nodes(root).filter(|node| {
        node.child_count() == 0 && !node.kind().contains("string") && !node.kind().ends_with("comment")
    });
    let is_real = |word: &Node| {
        let rest = text[word.end_byte()..]
            .chars()
            .take(200)
            .take_while(|character| *character != '\n')
            .collect::<String>();
        let is_constant = among("True true 1", rest.trim_matches([' ', '!', '(', ')', ';']));
        let is_import = &text[word.byte_range()] == "require" && rest.starts_with('(');
        is_assertion(&text[word.byte_range()]) && !is_constant && !is_import
    };
    words.filter(is_real).count()
}

/// Whether its body uses any name that it neither defines nor has from the language or the runner.
fn uses_project(test: Node, text: &str) -> bool {
    let body = test.child_by_field_name("body").or(test.child_by_field_name("arguments")).unwrap_or(test);
    let assigned =
        nodes(body).filter(|node| node.kind().contains("assignment") || node.kind().contains("declar"));
    let targets = assigned.filter_map(|node| {
        ["left", "name", "pattern"].into_iter().find_map(|field| node.child_by_field_name(field))
    });
    let local: HashSet<_> = targets.map(|target| &text[target.byte_range()]).collect();
    nodes(body).filter(|node| node.kind().ends_with("identifier")).any(|node| {
        let (name, before) = (&text[node.byte_range()], &text[..node.start_byte()]);
        // `self.client` is a fixture, and `.toBe` only a method.
        let is_method = before.ends_with('.') && !before.ends_with("self.") && !before.ends_with("this.");
        let is_import = name == "require" && text[node.end_byte()..].get(2..3) == Some(".");
        is_import || !(is_method || is_assertion(name) || among(BUILT_IN, name) || local.contains(name))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn only_test(path: &str, text: &str) -> Test {
        let mut tests = Reading::of(path, text).tests;
        assert_eq!(tests.len(), 1, "{text}");
        tests.remove(0)
    }

    #[test]
    fn a_test_that_cannot_fail_uses_nothing_of_the_project() {
        let rows = [
            ("a.py", "def test_a():\n    x = 1\n    assert len([x]) == BODY\n"),
            ("a.py", "class A:\n    def test_a(self):\n        self.assertEqual(1 + 1, BODY)\n"),
            ("a.js", "it('adds', () => { const x = 2; expect(x).toBe(BODY) })"),
            ("b.js", "it('adds', () => expect(BODY).toBe(2))"),
            ("a.rs", "#[test]\nfn a() { let x = 2; assert_eq!(x, BODY); }"),
            ("a.go", "package a\nfunc TestA(t *testing.T) { if 2 != BODY { t.Fatal() } }"),
            ("A.java", "class A { @Test void a() { assertEquals(2, BODY); } }"),
        ];
        for (path, text) in rows {
            assert!(!only_test(path, &text.replace("BODY", "2")).uses_project, "{text}");
            let call = if path == "b.js" { "require('../taxi').fare(1)" } else { "fare(1)" };
            let real = only_test(path, &text.replace("BODY", call));
            assert!(real.uses_project && real.assertions == 1, "{text}");
        }
    }
}
