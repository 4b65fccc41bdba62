//! Lays one image layer over a folder. Links resolve as they would inside the image, so no entry can
//! reach the host. Owners, devices and set-id bits are dropped: root and an ordinary user get the
//! same tree, and the cache never holds a program that grants privileges.

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Component, Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use tar::{Entry, EntryType};

use crate::error::{Context, Problem, Result};

const WHITEOUT: &[u8] = b".wh.";
const OPAQUE: &[u8] = b".wh..opq";
const MOST_LINKS: usize = 40;

pub fn apply_layer(tar: impl Read, root: &Path) -> Result<()> {
    let mut layer = Layer { root, written: HashSet::new() };
    for entry in tar::Archive::new(tar).entries()? {
        let mut entry = entry?;
        let name = entry.path()?.into_owned();
        layer.apply(&name, &mut entry).context(|| format!("{name:?}"))?;
    }
    Ok(())
}

struct Layer<'a> {
    root: &'a Path,
    /// A whiteout hides only what lower layers left, wherever in the tar it stands.
    written: HashSet<PathBuf>,
}

impl Layer<'_> {
    fn apply(&mut self, name: &Path, entry: &mut Entry<impl Read>) -> Result<()> {
        let kind = entry.header().entry_type();
        let (Some(path), false) = (self.locate(name)?, kind.is_pax_global_extensions()) else {
            return Ok(());
        };
        let folder = path.parent().unwrap_or(self.root);
        if let Some(hidden) = path.file_name().unwrap_or_default().as_bytes().strip_prefix(WHITEOUT) {
            return match hidden {
                b"" | b"." | b".." => Err(Problem::new("this whiteout names no file")),
                OPAQUE => {
                    make_folders(folder)?;
                    self.mark(folder);
                    Ok(self.hide_children(folder)?)
                }
                _ => Ok(self.hide(&folder.join(OsStr::from_bytes(hidden)))?),
            };
        }

        make_folders(folder)?;
        let stays = kind.is_dir() && fs::symlink_metadata(&path).is_ok_and(|old| old.is_dir());
        if !stays {
            remove(&path)?;
        }
        self.mark(&path);
        let mode = entry.header().mode()?;
        match (kind, entry.link_name()?.map(|target| target.into_owned())) {
            (EntryType::Directory, _) => {
                make_folders(&path)?;
                fs::set_permissions(&path, Permissions::from_mode(mode & 0o1777 | 0o700))?;
            }
            (EntryType::Symlink, Some(target)) => symlink(target, &path)?,
            (EntryType::Link, Some(target)) => {
                let original = self.locate(&target)?.ok_or_else(|| Problem::new("it links to the root"))?;
                fs::hard_link(original, &path).context(|| format!("it links to {target:?}"))?;
            }
            (EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse, _) => {
                let mut file = File::create_new(&path)?;
                io::copy(entry, &mut file)?;
                file.set_permissions(Permissions::from_mode(mode & 0o777 | 0o400))?;
                // Python's bytecode caches and make both go by it.
                let seconds = Duration::from_secs(entry.header().mtime().unwrap_or(0));
                file.set_modified(UNIX_EPOCH.checked_add(seconds).unwrap_or(UNIX_EPOCH))?;
            }
            _ => {}
        }
        Ok(())
    }

    /// Where `name` is on the host, with every link resolved but the last. `None` is the root itself.
    fn locate(&self, name: &Path) -> Result<Option<PathBuf>> {
        if name.components().any(|part| part == Component::ParentDir) {
            return Err(Problem::new(format!("{name:?} climbs out of its folder")));
        }
        let (Some(folder), Some(last)) = (name.parent(), name.file_name()) else { return Ok(None) };
        let (mut here, mut ahead, mut links) = (self.root.to_owned(), parts_last_first(folder), 0);
        while let Some(part) = ahead.pop() {
            if part == "/" {
                here = self.root.to_owned();
            } else if part == ".." {
                if here != self.root {
                    here.pop();
                }
            } else if let Ok(target) = fs::read_link(here.join(&part)) {
                links += 1;
                if links > MOST_LINKS {
                    return Err(Problem::new("its links go round in a circle"));
                }
                ahead.extend(parts_last_first(&target));
            } else {
                here.push(part);
            }
        }
        Ok(Some(here.join(last)))
    }

    fn mark(&mut self, path: &Path) {
        for path in path.ancestors().take_while(|path| *path != self.root) {
            if !self.written.insert(path.to_owned()) {
                break;
            }
        }
    }

    fn hide(&self, path: &Path) -> io::Result<()> {
        if !self.written.contains(path) {
            remove(path)
        } else if fs::symlink_metadata(path).is_ok_and(|kept| kept.is_dir()) {
            self.hide_children(path)
        } else {
            Ok(())
        }
    }

    fn hide_children(&self, folder: &Path) -> io::Result<()> {
        fs::read_dir(folder)?.try_for_each(|child| self.hide(&child?.path()))
    }
}

fn parts_last_first(path: &Path) -> Vec<OsString> {
    let parts = path.components().filter(|part| *part != Component::CurDir);
    parts.rev().map(|part| part.as_os_str().to_owned()).collect()
}

/// Like `create_dir_all`, but the umask has no say, and a file in the way gives way.
fn make_folders(folder: &Path) -> io::Result<()> {
    if folder.is_dir() {
        return Ok(());
    }
    folder.parent().map_or(Ok(()), make_folders)?;
    remove(folder)?;
    fs::create_dir(folder)?;
    fs::set_permissions(folder, Permissions::from_mode(0o755))
}

fn remove(path: &Path) -> io::Result<()> {
    match fs::symlink_metadata(path) {
        Ok(old) if old.is_dir() => fs::remove_dir_all(path),
        Ok(_) => fs::remove_file(path),
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(()),
        Err(error) => Err(error),
    }
}

#[cfg(test)]
mod tests {
    use EntryType::{Char, Directory, Link, Regular, Symlink};

    use super::super::stream::plain_header;
    use super::*;

    type Row<'a> = (EntryType, &'a str, &'a str);

    /// Names are written raw, since the builder would refuse the bad ones.
    fn lay(root: &Path, mode: u32, rows: &[Row]) -> Result<()> {
        let mut tar = tar::Builder::new(Vec::new());
        for (kind, name, text) in rows {
            let content = if *kind == Regular { text.as_bytes() } else { b"" };
            let mut header = plain_header(*kind, mode, content.len() as u64);
            header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
            if matches!(kind, Symlink | Link) {
                header.set_link_name_literal(text).unwrap();
            }
            header.set_cksum();
            tar.append(&header, content).unwrap();
        }
        fs::create_dir_all(root).unwrap();
        apply_layer(&tar.into_inner().unwrap()[..], root)
    }

    fn files(root: &Path) -> Vec<String> {
        let entries = walkdir::WalkDir::new(root).sort_by_file_name().into_iter().map(Result::unwrap);
        let files = entries.filter(|entry| entry.file_type().is_file());
        files.map(|file| file.path().strip_prefix(root).unwrap().display().to_string()).collect()
    }

    #[test]
    fn whiteouts_hide_lower_layers_only() {
        let root = tempfile::tempdir().unwrap();
        let lower = ["a/old", "a/deep/old", "b/gone", "b/kept", "c/was-folder/x", "c/was-file"];
        lay(root.path(), 0o755, &lower.map(|name| (Regular, name, ""))).unwrap();
        let upper = [
            "a/deep/early",
            "a/.wh..wh..opq",
            "a/late",
            "b/.wh.gone",
            "b/new",
            "b/.wh.new",
            "c/was-folder",
            "c/was-file/x",
        ];
        lay(root.path(), 0o755, &upper.map(|name| (Regular, name, ""))).unwrap();
        let expected = ["a/deep/early", "a/late", "b/kept", "b/new", "c/was-file/x", "c/was-folder"];
        assert_eq!(files(root.path()), expected);
    }

    #[test]
    fn links_resolve_inside_the_image() {
        let root = tempfile::tempdir().unwrap();
        let rows = [
            (Symlink, "./bin", "usr/bin"),
            (Symlink, "lib", "/usr/lib"),
            (Regular, "bin/sh", "shell"),
            (Regular, "/lib/libc", ""),
            (Link, "bin/dash", "bin/sh"),
        ];
        lay(root.path(), 0o755, &rows).unwrap();
        assert_eq!(files(root.path()), ["usr/bin/dash", "usr/bin/sh", "usr/lib/libc"]);
        assert_eq!(fs::read_to_string(root.path().join("usr/bin/dash")).unwrap(), "shell");
    }

    #[test]
    fn no_entry_reaches_outside() {
        let host = tempfile::tempdir().unwrap();
        let (outside, victim) = (host.path().to_str().unwrap(), host.path().join("victim"));
        let cases: &[(bool, &[Row])] = &[
            (false, &[(Regular, "../victim", "spoilt")]),
            (false, &[(Link, "copy", "../victim")]),
            (false, &[(Regular, ".wh...", "")]),
            (false, &[(Symlink, "up", outside), (Link, "copy", "up/victim")]),
            (false, &[(Symlink, "loop", "loop"), (Regular, "loop/x", "")]),
            (true, &[(Symlink, "up", outside), (Regular, "up/victim", "spoilt")]),
            (true, &[(Symlink, "up", ".."), (Regular, "up/victim", "spoilt")]),
            (true, &[(Symlink, "up", ".."), (Regular, "up/.wh.victim", "")]),
            (true, &[(Symlink, "up", outside), (Regular, "up/.wh..wh..opq", "")]),
            (true, &[(Symlink, "file", "../victim"), (Regular, "file", "spoilt")]),
            (true, &[(Symlink, "file", "../victim"), (Link, "hard", "file"), (Directory, "hard", "")]),
        ];
        for (number, (accepted, rows)) in cases.iter().enumerate() {
            fs::write(&victim, "safe").unwrap();
            let result = lay(&host.path().join(number.to_string()), 0o755, rows);
            assert_eq!(result.is_ok(), *accepted, "{rows:?}: {result:?}");
            assert_eq!(fs::read_to_string(&victim).unwrap(), "safe", "{rows:?}");
        }
    }

    #[test]
    fn modes_grant_nothing_and_lock_nobody_out() {
        let root = tempfile::tempdir().unwrap();
        let rows = [(Directory, "shut", ""), (Regular, "shut/su", ""), (Char, "null", "")];
        lay(root.path(), 0o6111, &rows).unwrap();
        let mode = |name| fs::metadata(root.path().join(name)).unwrap().permissions().mode() & 0o7777;
        assert_eq!((mode("shut"), mode("shut/su")), (0o711, 0o511));
        assert!(!root.path().join("null").exists());
    }
}
