//! Copies of the user's files in the cache, named by their content, so that an edit changes no run.

use std::fs::{self, File, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};
use walkdir::WalkDir;

use super::listing::{Private, ignored_env_files};
use crate::cache::{Cache, copy_entry, key};
use crate::error::{Context, Result, blocking};
use crate::image::stream::copy_summed;

const KIND: &str = "snapshot";

#[derive(Clone)]
pub struct Snapshot {
    pub digest: String,
    /// A file or folder with the original's name.
    pub path: PathBuf,
}

/// A file or folder as it is now. Without `private`, nothing is left out of it.
pub struct Original {
    path: PathBuf,
    /// Each with its path inside. The first is the original itself.
    entries: Vec<(PathBuf, Metadata)>,
    /// Whether anything was left out.
    pub is_trimmed: bool,
    /// The `.env` files among what was left out.
    pub env_files: Vec<PathBuf>,
}

impl Snapshot {
    /// The copy of `original` that had this digest, if the cache still holds it.
    pub async fn find(cache: &Cache, original: &Path, digest: &str) -> Result<Option<Self>> {
        let entry = cache.existing(KIND, &entry_key(original, digest)).await?;
        Ok(entry.map(|entry| Self { digest: digest.into(), path: entry.join(name(original)) }))
    }
}

impl Original {
    pub async fn list(path: &Path, private: Option<&Private>) -> Result<Self> {
        let (root, private) = (path.to_path_buf(), private.map(|private| private.within(path)));
        let listed = blocking(move || Self::list_now(root, private.as_ref())).await;
        listed.context(|| format!("cannot read {}", path.display()))
    }

    fn list_now(path: PathBuf, private: Option<&Private>) -> Result<Self> {
        let (mut entries, mut is_trimmed) = (Vec::new(), false);
        let is_withheld = |found: &Path, private: &Private| {
            // A repository's history holds its files too.
            let holds_answers = |folder| private.inside(folder).next().is_some();
            private.holds(found) || (found.ends_with(".git") && found.parent().is_some_and(holds_answers))
        };
        let walk = WalkDir::new(&path).sort_by_file_name().into_iter().filter_entry(|found| {
            let withheld = found.depth() > 0 && private.is_some_and(|it| is_withheld(found.path(), it));
            is_trimmed |= withheld;
            !withheld
        });
        for found in walk {
            let found = found?;
            entries.push((found.path().strip_prefix(&path)?.to_path_buf(), found.path().symlink_metadata()?));
        }
        let files = entries.iter().filter(|(_, found)| private.is_some() && found.is_file());
        let env_files = ignored_env_files(&path, files.map(|(inner, _)| inner))?;
        entries.retain(|(inner, _)| !env_files.contains(inner));
        Ok(Self { path, entries, is_trimmed: is_trimmed || !env_files.is_empty(), env_files })
    }

    /// Reads no file if none has changed since the last time.
    pub async fn digest(self, cache: &Cache) -> Result<String> {
        let cache = cache.clone();
        blocking(move || match fs::read_to_string(self.note(&cache)) {
            Ok(digest) if !digest.is_empty() => Ok(digest),
            _ => self.noted_digest(&self.path, &cache),
        })
        .await
    }

    pub async fn snapshot(self, cache: &Cache) -> Result<Snapshot> {
        let (original, shared) = (self.path.clone(), cache.clone());
        if let Ok(digest) = tokio::fs::read_to_string(self.note(cache)).await
            && let Some(snapshot) = Snapshot::find(cache, &original, &digest).await?
        {
            return Ok(snapshot);
        }
        // The digest is the copy's, because the original may change at any moment.
        let copied = blocking(move || {
            let scratch = shared.scratch()?;
            let copy = scratch.path().join(name(&self.path));
            for (inner, metadata) in &self.entries {
                let (from, to) = (at(&self.path, inner), at(&copy, inner));
                if metadata.is_dir() { fs::create_dir(to)? } else { copy_entry(&from, &to)? }
            }
            Ok((self.noted_digest(&copy, &shared)?, scratch, copy))
        });
        let (digest, scratch, copy) =
            copied.await.context(|| format!("cannot copy {}", original.display()))?;
        let keep = async |entry: PathBuf| Ok(tokio::fs::rename(copy, entry.join(name(&original))).await?);
        let entry = cache.entry(KIND, &entry_key(&original, &digest), keep).await?;
        scratch.remove().await;
        Ok(Snapshot { digest, path: entry.join(name(&original)) })
    }

    /// Running Python rewrites its bytecode, and that changes nothing.
    fn counted(&self) -> impl Iterator<Item = &(PathBuf, Metadata)> {
        self.entries.iter().filter(|(inner, metadata)| {
            (metadata.is_file() || metadata.is_symlink()) && !inner.iter().any(|part| part == "__pycache__")
        })
    }

    /// Holds the digest of the files as they are now.
    fn note(&self, cache: &Cache) -> PathBuf {
        let stamps = self.counted().map(|(inner, it)| {
            (inner.to_string_lossy(), it.ino(), it.len(), it.mode(), it.ctime(), it.ctime_nsec())
        });
        cache.note(KIND, &key(&(self.path.to_string_lossy(), stamps.collect::<Vec<_>>())))
    }

    fn noted_digest(&self, root: &Path, cache: &Cache) -> Result<String> {
        let mut hash = Sha256::new();
        for (inner, metadata) in self.counted() {
            let path = at(root, inner);
            let content = match metadata.is_symlink() {
                true => fs::read_link(&path)?.into_os_string().into_encoded_bytes(),
                false => {
                    copy_summed(File::open(&path).context(|| path.display())?, &mut std::io::sink())?.into()
                }
            };
            hash.update(Sha256::digest(inner.as_os_str().as_encoded_bytes()));
            hash.update([u8::from(metadata.is_symlink()), u8::from(metadata.mode() & 0o100 != 0)]);
            hash.update(Sha256::digest(content));
        }
        let (digest, note) = (hex::encode(hash.finalize()), self.note(cache));
        fs::create_dir_all(note.with_file_name(""))?;
        fs::write(note, &digest)?;
        Ok(digest)
    }
}

fn entry_key(original: &Path, digest: &str) -> String {
    key(&(digest, name(original).to_string_lossy()))
}

fn name(original: &Path) -> &Path {
    original.file_name().map_or(Path::new("root"), Path::new)
}

/// `join` would end a file's own path with a slash.
fn at(root: &Path, inner: &Path) -> PathBuf {
    root.iter().chain(inner).collect()
}
