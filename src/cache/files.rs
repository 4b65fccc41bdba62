//! Copies and removes trees on the host, without following anything in them.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use crate::guest::layer::at;

/// Copies what is in `from` into the folder `to`, with modes and modification times.
pub fn copy_tree(from: &Path, to: &Path) -> io::Result<()> {
    fs::create_dir_all(to)?;
    for entry in fs::read_dir(from).map_err(|error| at(from, error))? {
        let entry = entry?;
        copy_entry(&entry.path(), &to.join(entry.file_name()))?;
    }
    Ok(())
}

pub fn copy_entry(from: &Path, to: &Path) -> io::Result<()> {
    let metadata = from.symlink_metadata()?;
    if metadata.is_dir() {
        copy_tree(from, to)?;
        finish_folder(to, &metadata)?;
    } else if metadata.is_symlink() {
        symlink(fs::read_link(from)?, to)?;
    } else if metadata.is_file() {
        // This shares the blocks, on a filesystem that can.
        fs::copy(from, to).map_err(|error| at(from, error))?;
        File::open(to)?.set_modified(metadata.modified()?)?;
    }
    Ok(())
}

/// Its owner can always fill it, as in a layer.
fn finish_folder(folder: &Path, original: &fs::Metadata) -> io::Result<()> {
    File::open(folder)?.set_modified(original.modified()?)?;
    fs::set_permissions(folder, Permissions::from_mode(original.permissions().mode() | 0o700))
}

/// Lays what is in `from` over the folder `to`, with the same files under a second name. It is for the
/// cache's entries, whose files are replaced and never edited.
pub fn link_tree(from: &Path, to: &Path) -> io::Result<()> {
    if !to.symlink_metadata().is_ok_and(|it| it.is_dir()) {
        remove_tree(to)?;
        fs::create_dir_all(to)?;
    }
    for entry in fs::read_dir(from).map_err(|error| at(from, error))? {
        let entry = entry?;
        let (from, to) = (entry.path(), to.join(entry.file_name()));
        if entry.file_type()?.is_dir() {
            link_tree(&from, &to)?;
            finish_folder(&to, &entry.metadata()?)?;
        } else if fs::hard_link(&from, &to).is_err() {
            remove_tree(&to)?;
            copy_entry(&from, &to)?;
        }
    }
    Ok(())
}

/// As `chmod -R a+rX`, for what a sandbox's `user` must read whatever the runner's umask.
pub fn open_to_all(root: &Path) -> io::Result<()> {
    for entry in walkdir::WalkDir::new(root).into_iter().flatten().filter(|it| !it.path_is_symlink()) {
        let mode = entry.path().metadata()?.permissions().mode();
        let rights = if mode & 0o100 == 0 { 0o444 } else { 0o555 };
        fs::set_permissions(entry.path(), Permissions::from_mode(mode | rights))?;
    }
    Ok(())
}

pub fn is_open_to_all(root: &Path) -> bool {
    let mut entries = walkdir::WalkDir::new(root).into_iter().flatten();
    entries.all(|entry| {
        let mode = entry.path().symlink_metadata().map_or(0, |it| it.permissions().mode());
        mode & 0o004 != 0 && (mode & 0o100 == 0 || mode & 0o001 != 0)
    })
}

/// Removes a tree that a sandbox may have made unreadable, or deeper than any path can name.
pub fn remove_tree(root: &Path) -> io::Result<()> {
    match root.symlink_metadata() {
        Ok(metadata) if metadata.is_dir() => {}
        Ok(_) => return fs::remove_file(root),
        Err(_) => return Ok(()),
    }
    let longest = root.as_os_str().len() + 1024;
    let mut outcome = Ok(());
    // A folder is visited twice: to empty it, and then to remove it.
    let mut pending = vec![(root.to_path_buf(), false)];
    while let Some((folder, emptied)) = pending.pop() {
        if emptied {
            outcome = outcome.and(fs::remove_dir(&folder));
            continue;
        }
        if fs::remove_dir(&folder).is_ok() {
            continue;
        }
        let _ = fs::set_permissions(&folder, Permissions::from_mode(0o700));
        if folder.as_os_str().len() > longest {
            let shallow = root.join(uuid::Uuid::new_v4().to_string());
            fs::rename(&folder, &shallow)?;
            pending.push((shallow, false));
            continue;
        }
        pending.push((folder.clone(), true));
        for entry in fs::read_dir(&folder).into_iter().flatten().flatten() {
            if entry.file_type()?.is_dir() {
                pending.push((entry.path(), false));
            } else {
                outcome = outcome.and(fs::remove_file(entry.path()));
            }
        }
    }
    outcome
}

/// Visits every entry below `root` that can be listed, in a fixed order, until `visit` says no more.
pub fn walk(root: &Path, mut visit: impl FnMut(&Path, &fs::Metadata) -> bool) {
    let mut folders = vec![root.to_path_buf()];
    while let Some(folder) = folders.pop() {
        let mut entries: Vec<_> = fs::read_dir(&folder).into_iter().flatten().flatten().collect();
        entries.sort_by_cached_key(fs::DirEntry::file_name);
        for entry in entries {
            let (path, Ok(metadata)) = (entry.path(), entry.metadata()) else { continue };
            if !visit(&path, &metadata) {
                return;
            }
            if metadata.is_dir() {
                folders.push(path);
            }
        }
    }
}
