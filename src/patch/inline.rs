//! Hidden tests that live in a source file. A hidden file that changes nothing else replaces only the tests
//! of the agent's version, so the work beside them stays.

use super::steering::{with_tests, without_tests};
use super::work::{is_source, text};
use crate::stack::Place;
use crate::stack::language::Source;
use crate::workspace::{FileChange, Patch};

/// Whether a source file's own tests differ between two of its versions.
pub fn changes_tests(path: &str, before: &str, after: &str) -> bool {
    let tests = |text: &str| -> Vec<String> {
        let scopes = Source::new(path, text).map(|source| source.inline_tests()).unwrap_or_default();
        let ranges = scopes.into_iter().flat_map(|scope| scope.tests);
        ranges.flat_map(|range| text[range].split_whitespace()).map(String::from).collect()
    };
    Place::new(path, false, None).kind().is_none() && tests(before) != tests(after)
}

/// The texts of a source file before and after a change to its own tests.
fn texts(change: &FileChange) -> Option<[String; 2]> {
    let blob = change.after.as_ref().filter(|_| is_source(&change.path))?;
    let [before, after] = [text(change.before.as_ref())?, text(Some(blob))?];
    changes_tests(&change.name(), &before, &after).then_some([before, after])
}

pub fn is_only_tests(change: &FileChange) -> bool {
    let code = |text: &String| without_tests(&change.name(), text);
    let sides = texts(change).filter(|_| change.before.is_some()).map(|texts| texts.each_ref().map(code));
    sides.is_some_and(|[old, new]| old.split_whitespace().eq(new.split_whitespace()))
}

/// `change`, ending in `host` with the tests of `donor`.
fn grafted(change: &FileChange, host: &str, donor: &str) -> Option<FileChange> {
    let path = change.name();
    let text = with_tests(&Source::new(&path, host)?, &Source::new(&path, donor)?);
    Some(FileChange { after: Some(change.after.as_ref()?.with_bytes(text.into())), ..change.clone() })
}

/// The change to the file's tests alone, and the rest. A new file's tests have no place in the baseline.
pub fn apart(change: &FileChange) -> Option<(Option<FileChange>, Option<FileChange>)> {
    let [before, after] = texts(change)?;
    if is_only_tests(change) {
        return Some((Some(change.clone()), None));
    }
    let tests = grafted(change, &before, &after).filter(is_only_tests);
    Some((tests, Some(grafted(change, &after, &before)?)))
}

/// What is laid over a tree that holds `patch`.
pub fn hidden_over(hidden: &Patch, patch: &Patch) -> Patch {
    let graft = |file: &FileChange| {
        let own = patch.files.iter().find(|own| own.path == file.path).filter(|_| is_only_tests(file))?;
        grafted(own, &text(Some(own.after.as_ref()?))?, &text(file.after.as_ref())?)
    };
    Patch { files: hidden.files.iter().map(|file| graft(file).unwrap_or_else(|| file.clone())).collect() }
}
