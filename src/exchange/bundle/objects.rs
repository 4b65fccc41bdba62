//! Gathers what goes into a bundle. It keeps a checksum and a path for each content, never the bytes.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use super::listing::Entry;
use super::reproducible;
use crate::cache::Scratch;
use crate::error::{Context, Problem, Result};
use crate::image::Stored;
use crate::image::stream::{copy_summed, sum};
use crate::secrets::Secrets;

#[derive(Clone, Copy, PartialEq)]
pub enum Origin {
    /// The user's own file or folder.
    Given,
    /// A tree or an agent, as a `setup` left it.
    Built,
    /// A tar of what a `setup` left outside the tree.
    Layer,
}

impl Origin {
    /// A `setup` may have meant a mode. Elsewhere, as in git, only the executable bit counts.
    fn mode(self, metadata: &fs::Metadata) -> u32 {
        match self {
            Self::Built => metadata.mode() & 0o1777,
            _ if metadata.mode() & 0o100 == 0 => 0o644,
            _ => 0o755,
        }
    }
}

pub struct Objects {
    pub files: BTreeMap<String, PathBuf>,
    pub folders: BTreeSet<String>,
    secrets: Secrets,
    scratch: Scratch,
    drafts: usize,
}

impl Objects {
    pub fn new(scratch: Scratch, secrets: Secrets) -> Self {
        Self { files: BTreeMap::new(), folders: BTreeSet::new(), secrets, scratch, drafts: 0 }
    }

    pub fn add_image(&mut self, image: &Stored) -> Result<()> {
        self.add_bytes(&image.config()?)?;
        self.files.extend(image.layer_sums().iter().cloned().zip(image.layers()));
        Ok(())
    }

    /// Adds a file or folder, and returns where it will be in the unpacked bundle.
    pub fn add(&mut self, path: &Path, origin: Origin) -> Result<PathBuf> {
        let (entries, name) = if path.is_dir() {
            (self.folder(path, origin)?, None)
        } else {
            let name = Path::new(path.file_name().unwrap_or_default());
            let content =
                if origin == Origin::Layer { reproducible::layer(path, self.draft())? } else { path.into() };
            (vec![self.file(name, path, content, Origin::Given, false)?], Some(name))
        };
        let listing = self.add_bytes(&serde_json::to_vec(&entries)?)?;
        self.folders.insert(listing.clone());
        Ok([Path::new(&listing)].into_iter().chain(name).collect())
    }

    fn folder(&mut self, root: &Path, origin: Origin) -> Result<Vec<Entry>> {
        let walk = || WalkDir::new(root).min_depth(1).sort_by_file_name().into_iter();
        let keep_times =
            origin == Origin::Built && walk().flatten().any(|entry| reproducible::is_bytecode(entry.path()));
        let mut entries = Vec::new();
        for found in walk().filter_entry(|found| !reproducible::is_git_diary(found.path())) {
            let found = found?;
            let (path, kind, name) = (found.path(), found.file_type(), found.path().strip_prefix(root)?);
            if kind.is_dir() {
                entries
                    .push(Entry::Folder { path: name.into(), mode: origin.mode(&path.symlink_metadata()?) });
            } else if kind.is_symlink() {
                entries
                    .push(Entry::Link { path: name.into(), target: fs::read_link(path)?.as_path().into() });
            } else if kind.is_file() {
                let steady =
                    reproducible::is_git_index(path).then(|| reproducible::git_index(path, &self.draft()));
                // An index that git cannot rewrite still works as it is.
                let content = steady.and_then(Result::ok).unwrap_or(path.into());
                entries.push(self.file(name, path, content, origin, keep_times)?);
            }
        }
        Ok(entries)
    }

    fn file(
        &mut self,
        name: &Path,
        original: &Path,
        content: PathBuf,
        origin: Origin,
        keep_time: bool,
    ) -> Result<Entry> {
        let reading = || format!("cannot read {}", original.display());
        let metadata = fs::metadata(original).context(reading)?;
        let mut search = Search { secrets: &self.secrets, window: Vec::new(), found: None };
        let sum = copy_summed(File::open(&content).context(reading)?, &mut search).context(reading)?;
        if let Some(variable) = search.found {
            return Err(Problem::new(format!("{} holds the value of ${variable}", original.display())).help(
                "remove it, or have `setup` clean up; if it is no secret, write it in the manifest's `env`",
            ));
        }
        self.files.entry(sum.clone()).or_insert(content);

        let modified = u32::try_from(metadata.mtime()).ok().filter(|_| keep_time);
        Ok(Entry::File { path: name.into(), sum, mode: origin.mode(&metadata), modified })
    }

    fn add_bytes(&mut self, bytes: &[u8]) -> Result<String> {
        let (sum, path) = (sum(bytes), self.draft());
        fs::write(&path, bytes)?;
        self.files.entry(sum.clone()).or_insert(path);
        Ok(sum)
    }

    fn draft(&mut self) -> PathBuf {
        self.drafts += 1;
        self.scratch.path().join(self.drafts.to_string())
    }
}

/// Looks for secrets in a stream, across the edges of its pieces.
struct Search<'a> {
    secrets: &'a Secrets,
    window: Vec<u8>,
    found: Option<String>,
}

impl Write for Search<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let longest = self.secrets.longest();
        if longest > 0 && self.found.is_none() {
            self.window.drain(..self.window.len().saturating_sub(longest));
            self.window.extend_from_slice(bytes);
            self.found = self.secrets.found_in(&self.window).into_iter().next();
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_found_wherever_the_stream_is_cut() {
        let mut secrets = Secrets::default();
        secrets.add_named("KEY", b"sk-12345678");
        for size in 1..30 {
            let mut search = Search { secrets: &secrets, window: Vec::new(), found: None };
            b"password = sk-12345678; more".chunks(size).for_each(|piece| search.write_all(piece).unwrap());
            assert_eq!(search.found.as_deref(), Some("KEY"), "pieces of {size}");
        }
    }
}
