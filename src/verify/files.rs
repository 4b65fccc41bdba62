//! `file` checks. They read the baseline and the patch, so no command can disturb their evidence.

use std::fs;
use std::io::Read;
use std::path::{Component, Path, PathBuf};
use std::slice;

use bstr::ByteSlice;

use crate::error::Result;
use crate::facts::{Kind, Shortfall};
use crate::patch::Split;
use crate::patch::globs::anchored;
use crate::sandbox::Sandbox;
use crate::workspace::{FileChange, Mode, Patch};

/// `contains` looks no further into a file.
const SEARCHED: u64 = 32 << 20;
const MOST_LINKS: usize = 16;

pub struct FileCheck {
    pub path: String,
    pub contains: Vec<String>,
    pub min_size: Option<u64>,
}

/// The baseline's files under some patches, of which the last wins.
pub struct View<'a> {
    pub tree: &'a Path,
    pub patches: [&'a Patch; 2],
}

enum Entry {
    File {
        start: Vec<u8>,
        size: u64,
    },
    Link(PathBuf),
    /// A link of the patch's to something that the patch did not write.
    Borrowed,
    Folder,
    Missing,
}

impl FileCheck {
    /// `None` for a path outside the clone, which only a sandbox can show.
    pub fn in_clone(&self, workdir: &str) -> Option<PathBuf> {
        let path = Path::new(&self.path);
        if path.is_absolute() {
            path.strip_prefix(workdir).ok().map(PathBuf::from)
        } else {
            Some(path.into())
        }
    }

    fn is_glob(&self) -> bool {
        self.path.contains(['*', '?', '[', '{'])
    }

    /// Why the check fails, if it does. `patch` is the agent's, and `split` describes it.
    pub fn failure(
        &self,
        path: &Path,
        view: &View,
        patch: &Patch,
        split: &Split,
    ) -> Result<Option<Shortfall>> {
        // A name such as pages/[id].tsx only looks like a glob.
        let entry = view.follow(path, self.reach())?;
        let may_be_folder =
            self.path.ends_with('/') || matches!(view.baseline().follow(path, 0)?, Entry::Folder);
        if matches!(entry, Entry::Folder)
            && may_be_folder
            && self.contains.is_empty()
            && self.min_size.is_none()
        {
            return Ok(None);
        }
        if !self.is_glob() || !matches!(entry, Entry::Missing) {
            return Ok(self.judge(&self.path, entry));
        }
        let glob = anchored(slice::from_ref(&path.to_string_lossy().into()))?;
        let agents_view = View { tree: view.tree, patches: [view.patches[1], patch] };
        let mut failure = None;
        for (change, file) in patch.files.iter().zip(&split.files) {
            if change.after.is_some()
                && !matches!(file.kind, Kind::Blank | Kind::Marker)
                && glob.matches(&change.path)
            {
                match self.judge(&file.path, agents_view.follow(&change.path, self.reach())?) {
                    None => return Ok(None),
                    why => failure = failure.or(why),
                }
            }
        }
        Ok(failure.or_else(|| Some(Shortfall::NothingMatches(self.path.clone()))))
    }

    pub async fn failure_in(&self, sandbox: &mut Sandbox, workdir: &str) -> Result<Option<Shortfall>> {
        let path = Path::new(workdir).join(&self.path);
        let entry = match sandbox.read(&path.to_string_lossy(), self.reach()).await? {
            Some(file) => Entry::File { start: file.bytes, size: file.size },
            None => Entry::Missing,
        };
        Ok(self.judge(&self.path, entry))
    }

    fn reach(&self) -> u64 {
        if self.contains.is_empty() { 64 << 10 } else { SEARCHED }
    }

    fn judge(&self, name: &str, entry: Entry) -> Option<Shortfall> {
        let path = name.to_string();
        Some(match entry {
            Entry::Missing | Entry::Link(_) => Shortfall::Missing(path),
            Entry::Borrowed => Shortfall::Link(path),
            Entry::Folder => Shortfall::Folder(path),
            Entry::File { start, .. } if start.trim_ascii().is_empty() => Shortfall::Empty(path),
            Entry::File { size, .. } if Some(size) < self.min_size => {
                Shortfall::TooSmall { path, bytes: size, required: self.min_size? }
            }
            Entry::File { start, .. } => {
                // A manifest writes a line's end as \n, however the file was saved.
                let lacks = |text: &&String| {
                    !start.contains_str(text) && !start.contains_str(text.replace('\n', "\r\n"))
                };
                Shortfall::Lacks { path, text: self.contains.iter().find(lacks)?.clone() }
            }
        })
    }
}

impl View<'_> {
    fn baseline(&self) -> Self {
        static NOTHING: Patch = Patch { files: Vec::new() };
        Self { tree: self.tree, patches: [&NOTHING; 2] }
    }

    pub fn has(&self, path: &str) -> bool {
        self.follow(Path::new(path), 0).is_ok_and(|entry| !matches!(entry, Entry::Missing))
    }

    /// The start of a file.
    pub fn text(&self, path: &str) -> Option<String> {
        match self.follow(Path::new(path), 256 << 10) {
            Ok(Entry::File { start, .. }) => Some(String::from_utf8_lossy(&start).into()),
            _ => None,
        }
    }

    /// Follows links as the sandbox would, but never out of the clone.
    fn follow(&self, path: &Path, reach: u64) -> Result<Entry> {
        let (mut path, mut through_new_link) = (path.to_path_buf(), false);
        'links: for _ in 0..MOST_LINKS {
            let (mut walked, mut entry) = (PathBuf::new(), Entry::Folder);
            let mut parts = path.components();
            while let Some(part) = parts.next() {
                match (part, &entry) {
                    (Component::Normal(name), Entry::Folder) => walked.push(name),
                    (Component::CurDir, _) => continue,
                    (Component::ParentDir, Entry::Folder) if walked.pop() => continue,
                    _ => return Ok(Entry::Missing),
                }
                entry = self.entry(&walked, reach)?;
                if let Entry::Link(target) = &entry {
                    through_new_link |= self.change(&walked).is_some();
                    walked.pop();
                    path = walked.join(target).join(parts.as_path());
                    continue 'links;
                }
            }
            let is_new = self.change(&walked).is_some_and(|change| change.before.is_none());
            return Ok(if through_new_link && !is_new { Entry::Borrowed } else { entry });
        }
        Ok(Entry::Missing)
    }

    fn change(&self, path: &Path) -> Option<&FileChange> {
        self.patches.iter().rev().flat_map(|patch| &patch.files).find(|change| change.path == path)
    }

    fn entry(&self, path: &Path, reach: u64) -> Result<Entry> {
        let changes = || self.patches.iter().rev().flat_map(|patch| &patch.files);
        if let Some(blob) = self.change(path).and_then(|change| change.after.as_ref()) {
            let mut start = Vec::new();
            blob.open()?.take(reach).read_to_end(&mut start)?;
            return Ok(match blob.mode {
                Mode::Symlink => Entry::Link(start.to_path_lossy().into()),
                _ => Entry::File { start, size: blob.size },
            });
        }
        if changes().any(|change| change.after.is_some() && change.path.starts_with(path)) {
            return Ok(Entry::Folder);
        }
        // What the patch removed may have been a link, through which the host must not read.
        if changes().any(|change| path.starts_with(&change.path)) {
            return Ok(Entry::Missing);
        }
        let on_host = self.tree.join(path);
        Ok(match fs::symlink_metadata(&on_host) {
            Ok(found) if found.is_symlink() => Entry::Link(fs::read_link(on_host)?),
            Ok(found) if found.is_file() => {
                let mut start = Vec::new();
                fs::File::open(on_host)?.take(reach).read_to_end(&mut start)?;
                Entry::File { start, size: found.len() }
            }
            Ok(found) if found.is_dir() => {
                let mut files = walkdir::WalkDir::new(on_host)
                    .into_iter()
                    .flatten()
                    .filter(|it| !it.file_type().is_dir());
                let survives =
                    |file: &Path| !changes().any(|change| file.strip_prefix(self.tree) == Ok(&change.path));
                if files.any(|file| survives(file.path())) { Entry::Folder } else { Entry::Missing }
            }
            _ => Entry::Missing,
        })
    }
}
