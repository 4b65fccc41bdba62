//! Finds a published release of the project itself among what `setup` installed for a patch. A later one
//! may hold the very work that was asked for.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;

use super::Verifier;
use crate::error::Result;
use crate::guest::layer::contained;
use crate::patch::globs::at_any_depth;
use crate::patch::text;
use crate::sandbox::Setup;
use crate::stack::recipe::Survey;
use crate::stack::{has_word, is_lock_file, plain_name, published};
use crate::workspace::{FileChange, Patch, tracked_files};

const LARGEST_READ: u64 = 1 << 20;

/// `folder` holds what `setup` left on top of the baseline. Returns the package's name.
pub fn find(verifier: &Verifier, patch: &Patch, folder: &Path) -> Result<Option<String>> {
    let (workspace, inputs) = (verifier.workspace, at_any_depth(&verifier.task.setup_again)?);
    let files = tracked_files(workspace.tree());
    let survey = Survey { top: workspace.tree(), files: &files, host_has: &|_| false, edited: &|_| None };
    let own = survey.own_packages();
    // Another package may need the project in its turn. That leaves it its name, and only a lock file says so.
    let is_asked_for = |name: &str, path: &str| {
        let mut lists = patch.files.iter().filter(|it| inputs.matches(&it.path) && !is_lock_file(&it.name()));
        !has_word(&plain_name(path), name) || lists.any(|list| names_anew(list, name))
    };
    let earlier = workspace.spec.layers.iter().map(|tar| Layer::open(tar)).collect::<io::Result<Vec<_>>>()?;
    for part in [Setup::INSIDE, Setup::OUTSIDE] {
        let layer = Layer::open(&folder.join(part))?;
        let before = |path: &str| match part {
            Setup::INSIDE => {
                workspace.baseline_file(Path::new(path)).and_then(|blob| start_of(blob.open().ok()?))
            }
            _ => earlier.iter().rev().find_map(|layer| layer.read(path)),
        };
        for path in layer.files.keys() {
            if let Some(name) = published(path, &|path| layer.read(path)).filter(|name| own.contains(name))
                && layer.read(path) != before(path)
                && is_asked_for(&name, path)
            {
                return Ok(Some(name));
            }
        }
    }
    Ok(None)
}

fn names_anew(list: &FileChange, name: &str) -> bool {
    let [before, after] = [&list.before, &list.after].map(|blob| {
        let lines: Vec<_> = text(blob.as_ref()).unwrap_or_default().lines().map(plain_name).collect();
        Vec::from_iter(lines.into_iter().filter(|line| has_word(line, name)))
    });
    after != before && after.len() >= before.len()
}

fn start_of(file: impl Read) -> Option<String> {
    let mut bytes = Vec::new();
    file.take(LARGEST_READ).read_to_end(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes).into())
}

struct Layer {
    tar: File,
    /// Where each regular file's content starts, and its size.
    files: BTreeMap<String, (u64, u64)>,
}

impl Layer {
    fn open(path: &Path) -> io::Result<Self> {
        let (tar, mut files) = (File::open(path)?, BTreeMap::new());
        for entry in tar::Archive::new(&tar).entries_with_seek()? {
            let entry = entry?;
            if let Some(path) = contained(&entry.path()?).filter(|_| entry.header().entry_type().is_file()) {
                files.insert(path.to_string_lossy().into(), (entry.raw_file_position(), entry.size()));
            }
        }
        Ok(Self { tar, files })
    }

    fn read(&self, path: &str) -> Option<String> {
        let (start, size) = *self.files.get(path)?;
        (&self.tar).seek(SeekFrom::Start(start)).ok()?;
        start_of((&self.tar).take(size))
    }
}
