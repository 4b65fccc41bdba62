//! Sends a commit's Git LFS objects, which must arrive before the pointers to them.

use std::fs;

use super::commit::Work;
use super::source::Remote;
use crate::error::{Context, Result, blocking};
use crate::workspace::lfs;

pub async fn send(work: &Work, remote: &Remote) -> Result<()> {
    if work.large_files.is_empty() {
        return Ok(());
    }
    let (address, ours) = (remote.address.to_string_lossy().into_owned(), work.folder().join(lfs::OBJECTS));
    let objects = work.large_files.clone();
    let copied = blocking(move || {
        let Some(folder) = lfs::local(&address) else { return Ok(false) };
        let theirs = lfs::store_of(folder)?;
        for oid in &objects {
            let object = lfs::place(&theirs, oid);
            fs::create_dir_all(object.with_file_name(""))?;
            let copy = tempfile::NamedTempFile::new_in(&theirs)?;
            fs::copy(lfs::place(&ours, oid), &copy)?;
            copy.persist(object)?;
        }
        Ok(true)
    });
    let sending = || format!("cannot send the patch's Git LFS files to {}", remote.shown());
    if copied.await.context(sending)? {
        return Ok(());
    }
    let push = remote.git(work.folder()).args(["lfs", "push", "--object-id", Remote::NAME]);
    let pushed = push.args(&work.large_files).bytes().await.map(drop).context(sending);
    pushed.map_err(|problem| problem.help("this needs Git LFS installed, and a remote that offers it"))
}
