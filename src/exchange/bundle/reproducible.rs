//! Takes out what differs between two builds of the same thing: times, inodes and users.

use std::fs::{self, File};
use std::io::{BufReader, BufWriter, Write};
use std::path::{Path, PathBuf};

use crate::error::Result;
use crate::image::stream::FIXED_TIME;
use crate::workspace::git::Git;

/// Python's bytecode holds its source's time. So it differs from build to build anyway, and with other
/// times every sandbox would compile it all again. Beside it, times are kept.
pub fn is_bytecode(path: &Path) -> bool {
    path.extension().is_some_and(|ending| ending == "pyc")
}

fn is_in_git_folder(path: &Path, names: &[&str]) -> bool {
    names.iter().any(|name| path.ends_with(name))
        && path.parent().is_some_and(|folder| folder.iter().any(|part| part == ".git"))
        && path.with_file_name("HEAD").is_file()
        && path.with_file_name("objects").is_dir()
}

/// What git notes of when, by whom and from where.
pub fn is_git_diary(path: &Path) -> bool {
    is_in_git_folder(path, &["logs", "FETCH_HEAD"])
}

pub fn is_git_index(path: &Path) -> bool {
    is_in_git_folder(path, &["index"])
}

/// The same entries with no file's time or inode. git works in an empty repository of ours, because
/// the one that the index came from has been in a sandbox.
pub fn git_index(index: &Path, folder: &Path) -> Result<PathBuf> {
    fs::create_dir(folder)?;
    Git::isolated(folder).args(["init", "--quiet", "--template="]).run()?;
    let entries =
        Git::isolated(folder).env("GIT_INDEX_FILE", index).args(["ls-files", "--stage", "-z"]).run()?;
    let steady = folder.join("index");
    let rewrite = Git::isolated(folder).env("GIT_INDEX_FILE", &steady);
    rewrite.args(["update-index", "--force-write-index", "-z", "--index-info"]).input(entries).run()?;
    Ok(steady)
}

/// A `setup`'s layer with fixed times, written to `copy` if need be.
pub fn layer(tar: &Path, copy: PathBuf) -> Result<PathBuf> {
    for entry in tar::Archive::new(File::open(tar)?).entries_with_seek()? {
        if is_bytecode(&entry?.path()?) {
            return Ok(tar.into());
        }
    }
    let mut steady = tar::Builder::new(BufWriter::new(File::create(&copy)?));
    for entry in tar::Archive::new(BufReader::new(File::open(tar)?)).entries()?.raw(true) {
        let entry = entry?;
        let mut header = entry.header().clone();
        header.set_mtime(FIXED_TIME);
        // A service's account means something in the image. The user who ran `setup` does not.
        if header.uid().is_ok_and(|uid| uid >= 1000) {
            header.set_uid(0);
            header.set_gid(0);
        }
        header.set_cksum();
        steady.append(&header, entry)?;
    }
    steady.into_inner()?.flush()?;
    Ok(copy)
}
