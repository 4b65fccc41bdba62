//! Reads a tree on the host without following its links, which may lead anywhere.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::patch::{Blob, Mode};
use crate::cache::walk;

#[derive(Clone, Copy)]
pub struct Tree<'a>(&'a Path);

impl<'a> Tree<'a> {
    pub fn new(root: &'a Path) -> Self {
        Self(root)
    }

    pub fn metadata(self, path: &Path) -> Option<Metadata> {
        let (mut full, mut found) = (self.0.to_path_buf(), None::<Metadata>);
        for part in path.components() {
            if found.is_some_and(|parent| !parent.is_dir()) {
                return None;
            }
            full.push(part);
            found = Some(full.symlink_metadata().ok()?);
        }
        found
    }

    /// The file or link at `path`.
    pub fn blob(self, path: &Path) -> Option<Blob> {
        blob(&self.0.join(path), &self.metadata(path)?)
    }

    /// Each file and link below the folder at `path`, outside `.git`.
    pub fn below(self, path: &Path) -> Vec<(PathBuf, Blob)> {
        let mut files = Vec::new();
        if path.as_os_str().is_empty() || self.metadata(path).is_some_and(|it| it.is_dir()) {
            walk(&self.0.join(path), |full, metadata| {
                let name = full.strip_prefix(self.0).ok().filter(|name| !is_in_git(name));
                files.extend(name.map(PathBuf::from).zip(blob(full, metadata)));
                true
            });
        }
        files
    }
}

fn blob(full: &Path, metadata: &Metadata) -> Option<Blob> {
    if metadata.is_symlink() {
        Some(Blob::from_bytes(Mode::Symlink, full.read_link().ok()?.into_os_string().into_encoded_bytes()))
    } else {
        metadata
            .is_file()
            .then(|| Blob::in_file(Mode::of_file(metadata.mode()), full.into(), 0, metadata.len()))
    }
}

/// Whether git would take any part of the path for its own folder, and so refuse it in a patch.
pub fn is_in_git(path: &Path) -> bool {
    let parts = path.as_os_str().as_encoded_bytes().split(|byte| b"/\\".contains(byte));
    parts.map(|part| part.split(|byte| *byte == b':').next().unwrap_or(part)).any(|part| {
        let end = part.iter().rposition(|byte| !b". ".contains(byte)).map_or(0, |last| last + 1);
        part[..end].eq_ignore_ascii_case(b".git") || part[..end].eq_ignore_ascii_case(b"git~1")
    })
}
