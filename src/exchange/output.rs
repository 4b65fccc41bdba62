//! Writing what the user asked for, whole or not at all.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use crate::error::{Context, Result};

/// An earlier file at `path` stays as it is unless `write` succeeds.
pub fn write_whole(path: &Path, write: impl FnOnce(&mut File) -> Result<()>) -> Result<()> {
    let attempt = || -> Result<()> {
        // Renaming would replace a pipe, a device or a link such as /dev/stdout, not write to it.
        if fs::symlink_metadata(path).is_ok_and(|old| !old.is_file()) {
            return write(&mut File::create(path)?);
        }
        let path = std::path::absolute(path)?;
        let folder = path.parent().unwrap_or(&path);
        fs::create_dir_all(folder)?;
        let mut draft = tempfile::Builder::new();
        let mut draft =
            draft.prefix(".veridiff-").permissions(Permissions::from_mode(0o666)).tempfile_in(folder)?;
        write(draft.as_file_mut())?;
        draft.persist(&path)?;
        Ok(())
    };
    attempt().context(|| format!("cannot write {}", path.display()))
}
