//! The guest's half of a sandbox's proof of itself.

use std::io;
use std::path::{Path, PathBuf};

use rustix::process::{DumpableBehavior, set_dumpable_behavior};
use veridiff_guest::proof::Look;

use super::users::Identity;

pub fn require_alike(samples: &[(PathBuf, Look)]) -> io::Result<()> {
    for (path, meant) in samples {
        let flaw = match Look::at(path) {
            Ok(found) if found == Some(*meant) => continue,
            Ok(_) => "is not the one that was meant".into(),
            Err(error) if error.kind() == io::ErrorKind::NotFound => "is missing".into(),
            Err(error) => format!("cannot be read: {error}"),
        };
        return Err(io::Error::other(format!("{} {flaw}", path.display())));
    }
    Ok(())
}

/// Asks with a command's rights. That the disk takes writes was shown when the sandbox's folders were made.
pub fn require_writable(folders: &[PathBuf], workdir: &Path, user: Option<Identity>) -> io::Result<()> {
    let refused =
        |folder: &Path, why| io::Error::other(format!("{} cannot be written: {why}", folder.display()));
    let write = || {
        // An alias has the rights of the guest's own ids.
        user.map_or(Ok(()), |user| user.owner().map_or(Identity::Guest, Identity::Other).assumption()())?;
        folders.iter().map(PathBuf::as_path).chain([workdir]).try_for_each(|folder| {
            rustix::fs::access(folder, rustix::fs::Access::WRITE_OK).map_err(|why| refused(folder, why))
        })
    };
    // Ids and capabilities are each thread's own, so the guest keeps its rights.
    let written = std::thread::scope(|scope| {
        let writer = std::thread::Builder::new().spawn_scoped(scope, write)?;
        writer.join().unwrap_or_else(|_| Err(io::Error::other("the proof broke")))
    });
    // A change of ids resets this for the whole process.
    set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    written
}
