//! Reads what a patch does to each test: what it keeps, moves, renames, weakens, removes and adds.

use std::collections::{HashMap, HashSet};

use super::steering::may_hold_tests;
use super::test_body::Test;
use super::test_file::{TestFile, with_their_helpers};
use super::work::{content, text};
use crate::error::Result;
use crate::facts::{OldTest, TestEdits};
use crate::stack::language::{Source, nodes};
use crate::workspace::{Blob, FileChange};

/// A new test this like one that is gone is that test, renamed.
const ALIKE: f32 = 0.7;
/// Bounds the work of looking for it.
const MOST_COMPARISONS: usize = 2000;
const MOST_NAMESAKES: usize = 10;
const DEFINITIONS: [&str; 4] = ["_definition", "_declaration", "_declarator", "function_item"];

/// `changes` are those of test files, and of source files whose tests changed, each with whether it is source.
/// `lasting` are the functions that the patch's source keeps.
pub fn read(changes: &[(&FileChange, bool)], lasting: &HashSet<String>) -> Result<TestEdits> {
    let (mut old, mut new, mut shrunk) = (Vec::new(), Vec::new(), Vec::new());
    for (change, is_source) in changes {
        let path = change.name();
        let [before, after] =
            [content(change.before.as_ref())?, content(change.after.as_ref())?].map(|bytes| {
                TestFile::of(&path, &String::from_utf8_lossy(&bytes.unwrap_or_default()), *is_source, lasting)
            });
        shrunk.extend((after.size < before.size).then_some(path));
        old.push(before);
        new.push(after);
    }
    let all_understood = old.iter().chain(&new).all(|file| file.is_understood);
    let [old_size, new_size] = [&old, &new].map(|files| files.iter().map(|file| file.size).sum::<usize>());
    let (old_tests, written) = pair(with_their_helpers(old), with_their_helpers(new));
    Ok(TestEdits {
        old_tests,
        cut_down: if new_size < old_size { shrunk } else { Vec::new() },
        all_vacuous: all_understood && !written.is_empty() && !written.iter().any(|test| test.uses_project),
        some_assert: !all_understood
            || written.iter().any(|test| test.uses_project && test.demand.assertions > 0),
    })
}

/// Whether a source file holds tests or examples, before the change or after it.
pub fn has_tests_inside(change: &FileChange) -> bool {
    [&change.before, &change.after].into_iter().filter_map(|blob| text(blob.as_ref())).any(|text| {
        may_hold_tests(&text)
            && Source::new(&change.name(), &text).is_some_and(|source| {
                source.inline_tests().iter().any(|scope| !scope.tests.is_empty())
                    || !source.examples().is_empty()
            })
    })
}

/// The names of the tests that these changes add or edit.
pub fn written_tests(changes: &[FileChange]) -> Vec<String> {
    let tests_in = |change: &FileChange, blob: &Option<Blob>| {
        TestFile::of(&change.name(), &text(blob.as_ref()).unwrap_or_default(), false, &HashSet::new()).tests
    };
    let old = changes.iter().flat_map(|change| tests_in(change, &change.before)).collect();
    let new = changes.iter().flat_map(|change| tests_in(change, &change.after)).collect();
    pair(old, new).1.into_iter().map(|test| test.name).collect()
}

/// The functions and types that are defined both before and after these changes.
pub fn lasting_names(changes: &[FileChange]) -> HashSet<String> {
    let mut lasting = HashSet::new();
    for change in changes {
        let [before, after] = [&change.before, &change.after].map(|blob| {
            let text = text(blob.as_ref()).unwrap_or_default();
            let source = Source::new(&change.name(), &text);
            let nodes = source.iter().flat_map(|source| nodes(source.root()));
            let definitions = nodes.filter(|node| DEFINITIONS.iter().any(|kind| node.kind().ends_with(kind)));
            let names = definitions.filter_map(|node| node.child_by_field_name("name"));
            names.map(|name| text[name.byte_range()].to_string()).collect::<HashSet<_>>()
        });
        lasting.extend(before.intersection(&after).cloned());
    }
    lasting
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
        has_new_values: new.is_some_and(|new| new.demand.values != old.demand.values),
        weakened: new.is_some_and(|new| new.demand.is_weaker_than(&old.demand)),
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
        // Tests in several files or classes may have one name.
        let nearest = |namesakes: &mut Vec<Test>| {
            let likeness = namesakes.iter().take(MOST_NAMESAKES).map(|new| test.likeness(new));
            let (at, _) = likeness.enumerate().max_by(|a, b| a.1.total_cmp(&b.1))?;
            Some(namesakes.swap_remove(at))
        };
        match by_name.get_mut(&test.name).and_then(nearest) {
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
            .map(|new| if may_compare { test.likeness(new) } else { f32::from(new.tokens == test.tokens) });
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

#[test]
fn an_edited_test_is_paired_with_the_most_alike_of_its_namesakes() {
    let tests = |text: &str| TestFile::of("a.py", text, false, &HashSet::new()).tests;
    let old = "def test_a():\n    assert fare(1) == 5\n    assert fare(2) == 7\ndef test_b():\n    assert tip() == 1\n";
    let new = old.replace('7', "8").replace("test_b", "test_a");
    let fates = pair(tests(old), tests(&new)).0;
    assert!(fates.iter().all(|it| it.now.is_some() && !it.weakened) && fates.len() == 2, "{fates:?}");
}
