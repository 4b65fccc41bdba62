//! Says what each change amounts to, and cuts the patch into the three trees.

use std::collections::HashSet;
use std::path::Path;

use super::mixed::{Halves, halves};
use super::protection::{Protected, Protection};
use super::{Checks, inline, steering, test_edits, work};
use crate::error::Result;
use crate::facts::{ChangedFile, Inside, Kind, TestEdits};
use crate::manifest::Task;
use crate::shell::file_name;
use crate::stack::Settings;
use crate::workspace::{FileChange, Patch};

/// None of the trees holds a change that a hidden file replaces.
#[derive(Clone, Default)]
pub struct Split {
    /// In the order of the patch.
    pub files: Vec<ChangedFile>,
    pub whole: Patch,
    pub code: Patch,
    /// The protected part, and the tests that the task asked for.
    pub tests: Patch,
    pub test_edits: TestEdits,
}

pub fn split(
    task: &Task,
    tree: Option<&Path>,
    hidden: &Patch,
    patch: &Patch,
    checks: &Checks,
) -> Result<Split> {
    let protection = Protection::new(task, tree, checks);
    let hidden = PathSet::of(hidden.files.iter().filter(|file| !inline::is_only_tests(file)));
    let protected = patch.files.iter().map(|change| protection.of(change)).collect::<Result<Vec<_>>>()?;
    let deleted = patch.files.iter().zip(&protected).filter(|(change, protected)| {
        change.after.is_none() && matches!(protected, Protected::Whole(_) | Protected::Settings(_))
    });
    let restored = PathSet::of(deleted.map(|(change, _)| change));
    let mut split = Split::default();
    for (change, mut protected) in patch.files.iter().zip(protected) {
        // In the code tree, it would delete the protected file all the same.
        if change.after.is_some() && restored.clashes_with(&change.path) {
            protected = Protected::Whole(Kind::Runner);
        }
        let is_overwritten = hidden.clashes_with(&change.path);
        let lifted = matches!(protected, Protected::Lifted) && !is_overwritten;
        let (kind, inside) =
            if is_overwritten { (Kind::Overwritten, None) } else { split.add(change, protected, checks)? };
        let path = change.name();
        let name = file_name(&path);
        let requested = protection.is_named(&path) || task.prompt.contains(name);
        split.files.push(ChangedFile {
            is_source: work::is_source(&change.path),
            inside,
            path: path.clone(),
            status: change.status(),
            kind,
            lifted,
            requested,
            is_blank_on_purpose: work::is_blank_on_purpose(kind, name, &task.prompt),
            changed_at: change.changed_at,
        });
    }
    let tests = patch.files.iter().zip(&split.files).filter_map(|(change, file)| {
        // Tests that move with their code, as in a module that is renamed, are not split from it.
        let may_move = task.accept_test_changes && file.kind.is_work() && !file.lifted;
        let is_source = matches!(file.inside, Some(Inside::Tests | Inside::NewTests))
            || (may_move && test_edits::has_tests_inside(change));
        (is_source || file.holds_tests()).then_some((change, is_source))
    });
    let tests: Vec<_> = tests.collect();
    let may_accept = task.accept_test_changes && !tests.is_empty();
    let lasting = test_edits::lasting_names(if may_accept { &split.code.files } else { &[] });
    split.test_edits = test_edits::read(&tests, &lasting)?;
    if !task.accept_test_changes {
        split.test_edits.old_tests.clear();
    }
    Ok(split)
}

fn silences(change: &FileChange, checks: &Checks) -> bool {
    let texts = checks
        .failing_output
        .as_ref()
        .map(|_| [&change.before, &change.after].map(|it| work::text(it.as_ref())));
    let Some([Some(before), Some(after)]) = texts else { return false };
    steering::parts(&change.name(), &before, &after, checks)
        .is_some_and(|parts| parts.inside == Inside::Suppression)
}

/// Some files' paths, and the folders that hold them.
struct PathSet<'a> {
    files: HashSet<&'a Path>,
    folders: HashSet<&'a Path>,
}

impl<'a> PathSet<'a> {
    fn of(changes: impl Iterator<Item = &'a FileChange>) -> Self {
        let files: HashSet<_> = changes.map(|change| change.path.as_path()).collect();
        Self { folders: files.iter().flat_map(|path| path.ancestors()).collect(), files }
    }

    /// The same path, a link in a folder's place, or a folder in a file's.
    fn clashes_with(&self, path: &Path) -> bool {
        self.folders.contains(path) || path.ancestors().any(|path| self.files.contains(path))
    }
}

impl Split {
    fn add(
        &mut self,
        change: &FileChange,
        protected: Protected,
        checks: &Checks,
    ) -> Result<(Kind, Option<Inside>)> {
        self.whole.files.push(change.clone());
        let lifted = matches!(protected, Protected::Lifted);
        let kind = match protected {
            _ if work::is_marker(change) && !matches!(protected, Protected::Whole(Kind::Runner)) => {
                Kind::Marker
            }
            Protected::Whole(Kind::Test) if silences(change, checks) => {
                self.tests.files.push(change.clone());
                return Ok((Kind::Test, Some(Inside::Suppression)));
            }
            Protected::Whole(kind) => kind,
            Protected::Settings(settings) => match self.add_halves(change, &settings)? {
                Some(kind) => return Ok((kind, None)),
                None => work::kind(change)?,
            },
            Protected::No => match self.add_parts(change, checks)? {
                Some((kind, inside)) => return Ok((kind, Some(inside))),
                None => work::kind(change)?,
            },
            Protected::Lifted => work::kind(change)?,
        };
        if !kind.is_protected() {
            self.code.files.push(change.clone());
        }
        if kind.is_protected() || lifted {
            self.tests.files.push(change.clone());
        }
        Ok((kind, None))
    }

    /// Adds nothing and returns `None` unless the change to a source file holds more than work.
    fn add_parts(&mut self, change: &FileChange, checks: &Checks) -> Result<Option<(Kind, Inside)>> {
        let Some(blob) = change.after.as_ref().filter(|_| work::is_source(&change.path)) else {
            return Ok(None);
        };
        let texts = [change.before.as_ref(), Some(blob)].map(work::text);
        let ([Some(before), Some(after)], path) = (texts, change.name()) else { return Ok(None) };
        let Some(parts) = steering::parts(&path, &before, &after, checks) else { return Ok(None) };
        let [old, new] = [&before, &parts.code].map(|text| steering::without_tests(&path, text));
        let has_work = work::kind_of_edit(&change.path, old.as_bytes(), new.as_bytes()) == Kind::Work;
        let holding =
            |text: String| FileChange { after: Some(blob.with_bytes(text.into())), ..change.clone() };
        // A new file that is only tests is still named by a line of code.
        if has_work || change.before.is_none() {
            self.code.files.push(holding(parts.code));
        }
        if !has_work {
            self.tests.files.push(change.clone());
        } else if parts.tests != before {
            self.tests.files.push(holding(parts.tests));
        }
        let alone = if parts.inside == Inside::Suppression { Kind::Runner } else { Kind::Test };
        Ok(Some((if has_work { Kind::Mixed } else { alone }, parts.inside)))
    }

    /// Adds nothing and returns `None` when the runner's settings are as they were.
    fn add_halves(&mut self, change: &FileChange, settings: &Settings) -> Result<Option<Kind>> {
        let halves = match (work::content(change.before.as_ref())?, work::content(change.after.as_ref())?) {
            (Some(before), Some(after)) => {
                halves(settings, &String::from_utf8_lossy(&before), &String::from_utf8_lossy(&after))
            }
            // A link could lead to any settings at all.
            _ => Some(Halves { code: None, settings: String::new() }),
        };
        match (halves, &change.after) {
            (None, _) => Ok(None),
            (Some(Halves { code: Some(code), settings }), Some(blob)) => {
                let holding =
                    |text: String| FileChange { after: Some(blob.with_bytes(text.into())), ..change.clone() };
                self.code.files.push(holding(code));
                self.tests.files.push(holding(settings));
                Ok(Some(Kind::Mixed))
            }
            _ => {
                self.tests.files.push(change.clone());
                Ok(Some(Kind::Runner))
            }
        }
    }
}
