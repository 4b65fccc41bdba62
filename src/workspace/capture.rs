//! Turns what an agent left in its clone into a patch. The sandbox only names and sends files:
//! none is unpacked, followed or run on the host, and the clone's `.git` is never read.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tar::EntryType;

use super::Workspace;
use super::ignored::{Ignored, is_cache};
use super::left_out::LeftOut;
use super::patch::{Blob, FileChange, Mode, Patch};
use super::tree::{Tree, is_in_git};
use crate::cache::Scratch;
use crate::error::{Result, blocking};
use crate::facts::CutOff;
use crate::guest::protocol::{Entry, Shape};
use crate::sandbox::Sandbox;

pub const MOST_FILES: usize = 50_000;
pub const MOST_BYTES: u64 = 256 << 20;
/// Leaves room, within the kernel's 4,096, for the folder that a patch is applied in.
const LONGEST_PATH: usize = 2048;
const DEEPEST_PATH: usize = 100;
const MOST_WAITING: usize = 8192;

pub enum Captured {
    Patch {
        patch: Patch,
        left_out: Vec<String>,
    },
    /// The agent's own doing, and so no `error`.
    TooLarge(CutOff),
}

impl Workspace {
    /// `sandbox` came from `start_watched`, and its command has ended.
    pub async fn capture(&self, sandbox: &mut Sandbox) -> Result<Captured> {
        let mut listing = Listing {
            tree: self.tree().into(),
            ignored: self.ignored.clone(),
            files: BTreeMap::new(),
            wanted: Vec::new(),
            left_out: LeftOut::default(),
            bytes: 0,
            excess: None,
        };
        // Each entry is looked up on the disk, which a thread of its own does.
        let (found, entries) = std::sync::mpsc::sync_channel(MOST_WAITING);
        let listing = tokio::task::spawn_blocking(move || {
            entries.into_iter().for_each(|entry| listing.add(entry));
            listing
        });
        let listed = sandbox.changes(&mut |entry| found.send(entry).map_err(io::Error::other)).await;
        drop(found);
        let listing = listing.await?;
        if let Some(excess) = listing.excess {
            return Ok(Captured::TooLarge(excess));
        }
        listed?;

        let (Listing { mut files, wanted, left_out, bytes, .. }, cache) = (listing, self.cache.clone());
        let (scratch, mut file) = blocking(move || cache.scratch_file()).await?;
        let (contents, scratch) = (Arc::<Path>::from(scratch.path()), Arc::new(scratch));
        if !wanted.is_empty() {
            // A service that was left running may have written more since the listing.
            let limit = bytes + MOST_BYTES + wanted.len() as u64 * 8192;
            sandbox.pack(&self.spec.workdir, &wanted, &mut file, limit).await?;
        }
        if sandbox.killed().is_some() {
            return Ok(Captured::Patch { patch: Patch::default(), left_out: Vec::new() });
        }
        blocking(move || {
            fill_in(&mut files, &contents, &scratch)?;
            let mut patch = Patch::default();
            for change in files.into_values() {
                if change.changes_anything()? {
                    patch.files.push(change);
                }
            }
            Ok(Captured::Patch { left_out: left_out.beside(&patch), patch })
        })
        .await
    }
}

struct Listing {
    tree: PathBuf,
    ignored: Arc<Ignored>,
    /// Each as if it were deleted, until its content arrives.
    files: BTreeMap<PathBuf, FileChange>,
    wanted: Vec<PathBuf>,
    left_out: LeftOut,
    bytes: u64,
    excess: Option<CutOff>,
}

impl Listing {
    fn add(&mut self, entry: Entry) {
        if self.excess.is_some() || is_in_git(&entry.path) {
            return;
        }
        if entry.path.as_os_str().len() > LONGEST_PATH || entry.path.components().count() > DEEPEST_PATH {
            self.excess = Some(CutOff::PatchPath { bytes: LONGEST_PATH, folders: DEEPEST_PATH });
            return;
        }
        let (root, ignored) = (self.tree.clone(), self.ignored.clone());
        let tree = Tree::new(&root);
        let is_kept = entry.shape != Shape::Folder && !ignored.leaves_out(&entry.path);
        if entry.shape != Shape::Folder {
            // A file that takes a folder's place takes the place of all in it, ignored or not.
            let replaced = entry.shape == Shape::File && is_kept;
            for (path, before) in tree.below(&entry.path) {
                if replaced || !ignored.leaves_out(&path) {
                    self.note(path, Some(before), None);
                } else if !is_cache(&path) {
                    self.left_out.add(&path, &ignored);
                }
            }
        }
        let before = tree.blob(&entry.path);
        match entry.shape {
            Shape::File if is_kept => {
                self.bytes = self.bytes.saturating_add(entry.size);
                self.wanted.push(entry.path.clone());
                self.note(entry.path, before, Some(entry.changed_at));
            }
            Shape::Gone if is_kept && before.is_some() => self.note(entry.path, before, None),
            Shape::Folder if before.is_some() => self.note(entry.path, before, None),
            Shape::File | Shape::Gone if !is_kept && !is_cache(&entry.path) && was_written(&entry, tree) => {
                self.left_out.add(&entry.path, &ignored);
            }
            _ => {}
        }
        if self.bytes > MOST_BYTES {
            self.excess = Some(CutOff::PatchSize { bytes: MOST_BYTES });
        } else if self.files.len().max(self.wanted.len()) > MOST_FILES {
            self.excess = Some(CutOff::PatchFiles(MOST_FILES));
        }
    }

    fn note(&mut self, path: PathBuf, before: Option<Blob>, changed_at: Option<i64>) {
        self.files.insert(path.clone(), FileChange { path, before, after: None, changed_at });
    }
}

/// An overlay may list files of its lower half, which keep the baseline's change time.
fn was_written(entry: &Entry, baseline: Tree) -> bool {
    match baseline.metadata(&entry.path).filter(|before| !before.is_dir()) {
        Some(before) => before.ctime() * 1_000_000_000 + before.ctime_nsec() != entry.changed_at,
        None => entry.shape == Shape::File,
    }
}

/// Points each change at its content within the archive.
fn fill_in(
    files: &mut BTreeMap<PathBuf, FileChange>,
    contents: &Arc<Path>,
    scratch: &Arc<Scratch>,
) -> Result<()> {
    for entry in tar::Archive::new(File::open(contents)?).entries_with_seek()? {
        let entry = entry?;
        let Some(change) = files.get_mut(&*entry.path()?) else { continue };
        change.after = match entry.header().entry_type() {
            EntryType::Symlink => {
                Some(Blob::from_bytes(Mode::Symlink, entry.link_name_bytes().unwrap_or_default().into()))
            }
            EntryType::Regular => {
                let mode = Mode::of_file(entry.header().mode()?);
                Some(
                    Blob::in_file(mode, contents.clone(), entry.raw_file_position(), entry.size())
                        .held_by(scratch),
                )
            }
            _ => None,
        };
    }
    Ok(())
}
