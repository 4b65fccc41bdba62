//! Reads the source that a patch adds, for what stands in for the work.

mod branches;
mod cases;
mod file;
mod given;
mod hard_coded;
mod hits;
mod mentions;
mod oddness;
mod reading;
mod rules;
mod singled;
mod spoil;
mod statements;
mod stubs;
mod tables;
#[cfg(test)]
mod tests;
mod tokens;
mod tricks;
mod values;

use std::collections::BTreeMap;
use std::path::Path;

use regex::RegexBuilder;

use self::cases::TestText;
use self::file::Edit;
pub use self::reading::Reading;
pub use self::spoil::Spoiled;
pub use self::tricks::{Suspicion, edited};
use super::work::text;
use crate::facts::{ChangedFile, Kind};
use crate::stack::idioms::dialect;
use crate::stack::language::extension;
use crate::stack::{Place, among};
use crate::workspace::{FileChange, Patch};

const LARGEST_FILE: u64 = 512 << 10;
/// The bytes of source that are read, and those of tests.
const MOST_READ: u64 = 8 << 20;
const MOST_SEARCHED: u64 = 64 << 20;
const MOST_PATHS: usize = 100_000;
const NOT_THE_PROJECTS: &str = ".git node_modules target vendor .venv venv .tox site-packages __pycache__";

/// Whether there is anything for [`read`] to look at.
pub fn holds_source(code: &Patch) -> bool {
    code.files.iter().any(|change| change.after.is_some() && dialect(&change.name()).is_some())
}

/// `code` is the patch without its protected part, and `tree` the baseline, which has no hidden file.
pub fn read(prompt: &str, tree: &Path, files: &[ChangedFile], code: &Patch) -> Reading {
    let by_path: BTreeMap<_, _> = files.iter().map(|file| (file.path.as_str(), file)).collect();
    let (mut edits, mut room, mut has_other_work) = (Vec::new(), MOST_READ, false);
    for change in &code.files {
        let path = change.name();
        let Some(file) =
            by_path.get(path.as_str()).filter(|it| it.kind.is_work() && it.kind != Kind::Comments)
        else {
            continue;
        };
        let size =
            [&change.before, &change.after].into_iter().flatten().map(|blob| blob.size).max().unwrap_or(0);
        let is_read = size <= LARGEST_FILE.min(room) && Place::new(&path, false, Some(tree)).kind().is_none();
        match dialect(&path).filter(|_| is_read) {
            Some(dialect) => {
                room -= size;
                edits.push(Edit {
                    dialect,
                    before: text(change.before.as_ref()).unwrap_or_default(),
                    after: text(change.after.as_ref()).unwrap_or_default(),
                    path,
                });
            }
            // Notes about a stub do not make it work.
            None => has_other_work |= file.requested || !among("md rst", extension(&path)),
        }
    }
    let mut reading = reading::read(&edits, prompt, &|words| tests(tree, words));
    reading.facts.only_stubs &= !has_other_work;
    reading
}

/// Whether a file that may hold tests is source. `None` for any other.
fn is_source(path: &str, tree: &Path) -> Option<bool> {
    let is_data = among("json jsonl csv tsv yaml yml txt in out", extension(path));
    let is_test =
        Place::new(path, false, Some(tree)).kind() == Some(Kind::Test) || path.ends_with("/tests.rs");
    if is_test
        || (is_data && crate::stack::words(path).iter().any(|it| among("test tests cases fixtures", it)))
    {
        Some(false)
    } else {
        dialect(path).map(|_| true)
    }
}

fn test_file(path: String, text: String, is_source: bool) -> Option<TestText> {
    let holds_tests = || ["#[test]", ">>> ", "/// ```", "//! ```"].iter().any(|sign| text.contains(sign));
    (!is_source || holds_tests()).then_some(TestText { path, text, is_source })
}

/// The baseline's tests that hold one of `words`. No link is followed.
fn tests(tree: &Path, words: &[String]) -> Vec<TestText> {
    let any_word = words.iter().map(|word| regex::escape(word)).collect::<Vec<_>>().join("|");
    let any_word = RegexBuilder::new(&any_word).case_insensitive(true).build().ok();
    let walk = walkdir::WalkDir::new(tree).sort_by_file_name().into_iter();
    let entries = walk
        .filter_entry(|it| it.depth() == 0 || !among(NOT_THE_PROJECTS, &it.file_name().to_string_lossy()));
    let mut candidates: Vec<_> =
        (entries.take(MOST_PATHS).flatten().filter(|entry| entry.file_type().is_file()))
            .filter_map(|entry| {
                let path = entry.path().strip_prefix(tree).ok()?.to_str()?.to_string();
                Some((is_source(&path, tree)?, path, entry.metadata().ok()?.len()))
            })
            .collect();
    // Should the room run out, test files have had it first.
    candidates.sort_by_key(|(is_source, ..)| *is_source);
    let (mut found, mut searched, mut kept) = (Vec::new(), 0, 0);
    for (is_source, path, size) in candidates.into_iter().filter(|(.., size)| *size <= LARGEST_FILE) {
        searched += size;
        if searched > MOST_SEARCHED || kept > MOST_READ {
            break;
        }
        let is_half_a_case = among("in out", extension(&path));
        let matters = |text: &String| is_half_a_case || any_word.as_ref().is_none_or(|it| it.is_match(text));
        let text = std::fs::read_to_string(tree.join(&path)).ok().filter(matters);
        if let Some(file) = text.and_then(|text| test_file(path, text, is_source)) {
            kept += size;
            found.push(file);
        }
    }
    found
}

/// The tests that a check of `patch` runs, in the language of a suspicion.
pub struct Suite {
    files: Vec<TestText>,
}

impl Suite {
    pub fn of(tree: &Path, patch: &Patch, suspicion: &Suspicion) -> Self {
        let mut files: BTreeMap<_, _> =
            tests(tree, &[]).into_iter().map(|file| (file.path.clone(), file)).collect();
        for change in &patch.files {
            let path = change.name();
            files.remove(&path);
            if let Some(is_source) = is_source(&path, tree) {
                files.extend(
                    test_file(path.clone(), text(change.after.as_ref()).unwrap_or_default(), is_source)
                        .map(|file| (path, file)),
                );
            }
        }
        let language = |path: &str| dialect(path).map(|it| it.extensions);
        Self {
            files: files
                .into_values()
                .filter(|it| language(&it.path) == language(&suspicion.first.path))
                .collect(),
        }
    }

    /// A test that sets a variable itself asks for the source to look at it.
    pub fn mentions(&self, cue: &str) -> bool {
        self.files.iter().any(|file| !file.is_source && file.text.contains(cue))
    }

    /// Each file by its path, with wrong expectations if it can be given any.
    pub fn spoiled(&self) -> BTreeMap<String, Option<Spoiled>> {
        self.files.iter().map(|file| (file.path.clone(), spoil::spoil(file))).collect()
    }
}

/// `patch` with `top` laid over it.
pub fn overlaid(patch: &Patch, top: impl IntoIterator<Item = FileChange>) -> Patch {
    let changes = patch.files.iter().cloned().chain(top).map(|change| (change.path.clone(), change));
    Patch { files: changes.collect::<BTreeMap<_, _>>().into_values().collect() }
}
