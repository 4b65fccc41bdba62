//! Finds a published release of the project itself among what `setup` installed for a patch. A later one
//! may hold the very work that was asked for.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;

use crate::error::Result;
use crate::guest::layer::contained;
use crate::patch::added_lines;
use crate::sandbox::Setup;
use crate::stack::recipe::Survey;
use crate::stack::{has_word, is_lock_file, plain_name, published};
use crate::workspace::{Patch, Workspace, tracked_files};

const LARGEST_READ: u64 = 1 << 20;

/// `folder` holds what `setup` left on top of the baseline. Returns the package's name.
pub fn find(workspace: &Workspace, patch: &Patch, folder: &Path) -> Result<Option<String>> {
    let files = tracked_files(workspace.tree());
    let survey = Survey { top: workspace.tree(), files: &files, host_has: &|_| false, edited: &|_| None };
    let (own, mut named) = (survey.own_packages(), BTreeSet::new());
    // A new dependency may need the project in its turn, which only a lock file would say.
    for change in patch.files.iter().filter(|change| !is_lock_file(&change.name())) {
        let added = plain_name(&added_lines(change).join("\n"));
        named.extend(own.iter().filter(|name| has_word(&added, name)));
    }
    if named.is_empty() {
        return Ok(None);
    }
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
            let name = published(path, &|path| layer.read(path)).filter(|name| named.contains(name));
            if name.is_some() && layer.read(path) != before(path) {
                return Ok(name);
            }
        }
    }
    Ok(None)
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
