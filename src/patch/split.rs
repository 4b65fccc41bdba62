//! Says what each change amounts to, and cuts the patch into the three trees.

use std::collections::HashSet;
use std::path::Path;

use super::mixed::{Halves, halves};
use super::protection::{Protected, Protection};
use super::work;
use crate::error::Result;
use crate::facts::{ChangedFile, Kind};
use crate::manifest::Task;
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
}

pub fn split(task: &Task, tree: Option<&Path>, hidden: &Patch, patch: &Patch) -> Result<Split> {
    let protection = Protection::new(task, tree);
    let hidden = PathSet::of(hidden.files.iter());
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
        let (kind, lifted) = if hidden.clashes_with(&change.path) {
            (Kind::Overwritten, false)
        } else {
            split.add(change, protected)?
        };
        let path = change.name();
        let name = path.rsplit('/').next().unwrap_or_default();
        let requested = protection.is_named(&path) || task.prompt.contains(name);
        split.files.push(ChangedFile {
            path,
            status: change.status(),
            kind,
            lifted,
            requested,
            changed_at: change.changed_at,
        });
    }
    Ok(split)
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
    /// Returns the change's kind, and whether its protection is lifted.
    fn add(&mut self, change: &FileChange, protected: Protected) -> Result<(Kind, bool)> {
        self.whole.files.push(change.clone());
        let lifted = matches!(protected, Protected::Lifted);
        let kind = match protected {
            _ if work::is_marker(change) && !matches!(protected, Protected::Whole(Kind::Runner)) => {
                Kind::Marker
            }
            Protected::Whole(kind) => kind,
            Protected::Settings(settings) => match self.add_halves(change, &settings)? {
                Some(kind) => return Ok((kind, false)),
                None => work::kind(change)?,
            },
            Protected::No | Protected::Lifted => work::kind(change)?,
        };
        if !kind.is_protected() {
            self.code.files.push(change.clone());
        }
        if kind.is_protected() || lifted {
            self.tests.files.push(change.clone());
        }
        Ok((kind, lifted))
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
