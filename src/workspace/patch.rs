//! A patch as whole files, before and after. The contents stay on disk until they are read.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Cursor, Read, Seek, SeekFrom};
use std::os::unix::fs::{OpenOptionsExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tar::EntryType;

use crate::cache::Scratch;
use crate::error::Result;
use crate::facts::Status;
use crate::guest::layer;
use crate::sandbox::Sandbox;

/// Its files are sorted by path.
#[derive(Clone, Default)]
pub struct Patch {
    pub files: Vec<FileChange>,
}

#[derive(Clone)]
pub struct FileChange {
    pub path: PathBuf,
    pub before: Option<Blob>,
    pub after: Option<Blob>,
    /// Nanoseconds on the sandbox's file clock, for a file that was captured.
    pub changed_at: Option<i64>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    File,
    Executable,
    Symlink,
}

impl Mode {
    pub(super) fn of_file(permissions: u32) -> Self {
        if permissions & 0o100 == 0 { Self::File } else { Self::Executable }
    }
}

/// A file's content, or a link's target.
#[derive(Clone)]
pub struct Blob {
    pub mode: Mode,
    pub size: u64,
    content: Content,
}

#[derive(Clone)]
enum Content {
    Bytes(Arc<[u8]>),
    InFile { path: Arc<Path>, offset: u64, _holder: Option<Arc<Scratch>> },
}

impl Blob {
    pub fn from_bytes(mode: Mode, bytes: Vec<u8>) -> Self {
        Self { mode, size: bytes.len() as u64, content: Content::Bytes(bytes.into()) }
    }

    pub(super) fn in_file(mode: Mode, path: Arc<Path>, offset: u64, size: u64) -> Self {
        Self { mode, size, content: Content::InFile { path, offset, _holder: None } }
    }

    /// Keeps the folder that holds the content for as long as the blob lives.
    pub(super) fn held_by(mut self, scratch: &Arc<Scratch>) -> Self {
        if let Content::InFile { _holder, .. } = &mut self.content {
            *_holder = Some(scratch.clone());
        }
        self
    }

    pub fn with_bytes(&self, bytes: Vec<u8>) -> Self {
        Self::from_bytes(self.mode, bytes)
    }

    pub fn open(&self) -> io::Result<Box<dyn Read + Send>> {
        Ok(match &self.content {
            Content::Bytes(bytes) => Box::new(Cursor::new(bytes.clone())),
            Content::InFile { path, offset, .. } => {
                let mut file = File::open(path).map_err(|error| layer::at(path, error))?;
                file.seek(SeekFrom::Start(*offset))?;
                Box::new(file.take(self.size))
            }
        })
    }

    /// All of it: look at `size` first.
    pub fn read(&self) -> Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(self.size as usize);
        self.open()?.read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    /// Puts it in the place of any file or link at `path`, on the host.
    pub fn write_to(&self, path: &Path) -> io::Result<()> {
        fs::create_dir_all(path.with_file_name(""))?;
        if path.symlink_metadata().is_ok() {
            fs::remove_file(path)?;
        }
        if self.mode == Mode::Symlink {
            let mut target = Vec::new();
            self.open()?.read_to_end(&mut target)?;
            return symlink(super::git::path_of(&target), path);
        }
        let mode = if self.mode == Mode::Executable { 0o755 } else { 0o644 };
        let mut file = File::options().write(true).create_new(true).mode(mode).open(path)?;
        io::copy(&mut self.open()?, &mut file).map(drop)
    }

    pub fn same_as(&self, other: &Self) -> io::Result<bool> {
        if (self.mode, self.size) != (other.mode, other.size) {
            return Ok(false);
        }
        let (mut ours, mut theirs) = (BufReader::new(self.open()?), BufReader::new(other.open()?));
        loop {
            let (left, right) = (ours.fill_buf()?, theirs.fill_buf()?);
            let length = left.len().min(right.len());
            if length == 0 || left[..length] != right[..length] {
                return Ok(left.is_empty() && right.is_empty());
            }
            ours.consume(length);
            theirs.consume(length);
        }
    }
}

impl FileChange {
    pub fn status(&self) -> Status {
        match (&self.before, &self.after) {
            (None, _) => Status::Added,
            (_, None) => Status::Deleted,
            _ => Status::Modified,
        }
    }

    pub fn name(&self) -> String {
        self.path.to_string_lossy().into()
    }

    pub(super) fn changes_anything(&self) -> io::Result<bool> {
        match (&self.before, &self.after) {
            (Some(before), Some(after)) => before.same_as(after).map(|same| !same),
            (before, after) => Ok(before.is_some() || after.is_some()),
        }
    }
}

impl Patch {
    pub fn filter(&self, mut keep: impl FnMut(&FileChange) -> bool) -> Self {
        Self { files: self.files.iter().filter(|file| keep(file)).cloned().collect() }
    }

    /// Makes each of its paths in the workdir what the patch says, whatever is there now.
    pub async fn apply(&self, sandbox: &mut Sandbox) -> Result<()> {
        if self.files.is_empty() {
            return Ok(());
        }
        let (files, workdir) = (self.files.clone(), sandbox.workdir().to_string());
        let fill = move |archive: &mut tar::Builder<&mut dyn io::Write>| {
            // Deletions go first, because a folder may take a deleted file's place.
            for file in files.iter().filter(|file| file.after.is_none()) {
                layer::append_file_deletion(archive, &file.path)?;
            }
            for (path, blob) in files.iter().filter_map(|file| Some((&file.path, file.after.as_ref()?))) {
                let mut content = blob.open()?;
                if blob.mode == Mode::Symlink {
                    let mut target = Vec::new();
                    content.read_to_end(&mut target)?;
                    layer::append_symlink(
                        archive,
                        layer::header(EntryType::Symlink, 0o777, 0),
                        path,
                        &target,
                    )?;
                } else {
                    let mode = if blob.mode == Mode::Executable { 0o755 } else { 0o644 };
                    archive.append_data(
                        &mut layer::header(EntryType::Regular, mode, blob.size),
                        path,
                        content,
                    )?;
                }
            }
            Ok(())
        };
        sandbox.put(&workdir, fill).await
    }
}
