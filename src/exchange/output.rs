//! Writing what the user asked for, whole or not at all.

use std::fs::{self, File, Permissions};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use tempfile::TempPath;

use crate::error::{Context, Result};

/// A file that takes its place only on [`Pending::finish`]. Dropped, it leaves nothing behind, even
/// while a thread is still writing it.
pub struct Pending {
    path: PathBuf,
    draft: Option<TempPath>,
}

impl Pending {
    pub fn create(path: &Path) -> Result<(Self, File)> {
        let attempt = || -> Result<(Self, File)> {
            let path = std::path::absolute(path)?;
            // Renaming would replace a pipe, a device or a link such as /dev/stdout, not write to it.
            if fs::symlink_metadata(&path).is_ok_and(|old| !old.is_file()) {
                let file = File::create(&path)?;
                return Ok((Self { path, draft: None }, file));
            }
            let folder = path.parent().unwrap_or(&path);
            fs::create_dir_all(folder)?;
            let mut draft = tempfile::Builder::new();
            draft.prefix(".veridiff-").permissions(Permissions::from_mode(0o666));
            let (file, draft) = draft.tempfile_in(folder)?.into_parts();
            Ok((Self { path, draft: Some(draft) }, file))
        };
        attempt().context(|| format!("cannot write {}", path.display()))
    }

    pub fn finish(self) -> Result<()> {
        let moved = self.draft.map_or(Ok(()), |draft| draft.persist(&self.path));
        moved.context(|| format!("cannot write {}", self.path.display()))
    }
}

pub fn write_whole(path: &Path, text: &str) -> Result<()> {
    let (pending, mut file) = Pending::create(path)?;
    file.write_all(text.as_bytes()).context(|| format!("cannot write {}", path.display()))?;
    pending.finish()
}
