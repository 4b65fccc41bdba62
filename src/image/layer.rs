//! Lays one image layer in a folder, over those below it. Links resolve as they would inside the image, so no entry can
//! reach the host. Owners, devices and set-id bits are dropped: root and an ordinary user get the
//! same tree, and the cache never holds a program that grants privileges.

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File, Permissions};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Component, Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use tar::{Entry, EntryType};

use super::stack::Stack;
use crate::cache::copy_entry;
use crate::error::{Context, Problem, Result};

const WHITEOUT: &[u8] = b".wh.";
const OPAQUE: &[u8] = b".wh..opq";
const MOST_LINKS: usize = 40;

/// `root` becomes the top of an overlay on `lowers`, which are topmost first and stay as they are.
pub fn apply_layer(tar: impl Read, root: &Path, lowers: &[PathBuf]) -> Result<()> {
    let mut layer = Layer { stack: Stack::new(root, lowers), written: HashSet::new() };
    for entry in tar::Archive::new(tar).entries()? {
        let mut entry = entry?;
        let name = entry.path()?.into_owned();
        layer.apply(&name, &mut entry).context(|| format!("{name:?}"))?;
    }
    Ok(())
}

struct Layer<'a> {
    stack: Stack<'a>,
    /// A whiteout hides only what lower layers left, wherever in the tar it stands.
    written: HashSet<PathBuf>,
}

impl Layer<'_> {
    fn apply(&mut self, name: &Path, entry: &mut Entry<impl Read>) -> Result<()> {
        let kind = entry.header().entry_type();
        let (Some(path), false) = (self.locate(name)?, kind.is_pax_global_extensions()) else {
            return Ok(());
        };
        let folder = path.parent().unwrap_or(Path::new(""));
        if let Some(hidden) = path.file_name().unwrap_or_default().as_bytes().strip_prefix(WHITEOUT) {
            return match hidden {
                b"" | b"." | b".." => Err(Problem::new("this whiteout names no file")),
                OPAQUE => {
                    self.stack.make_folder(folder)?;
                    self.mark(folder);
                    Ok(self.hide_children(folder)?)
                }
                _ => Ok(self.hide(&folder.join(OsStr::from_bytes(hidden)))?),
            };
        }

        self.mark(&path);
        let mode = entry.header().mode()?;
        match (kind, entry.link_name()?.map(|target| target.into_owned())) {
            (EntryType::Directory, _) => {
                let place = self.stack.make_folder(&path)?;
                fs::set_permissions(place, Permissions::from_mode(mode & 0o1777 | 0o700))?;
            }
            (EntryType::Symlink, Some(target)) => symlink(target, self.stack.clear(&path)?)?,
            (EntryType::Link, Some(target)) => {
                self.link(&path, &target).context(|| format!("it links to {target:?}"))?;
            }
            (EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse, _) => {
                let mut file = File::create_new(self.stack.clear(&path)?)?;
                io::copy(entry, &mut file)?;
                file.set_permissions(Permissions::from_mode(mode & 0o777 | 0o400))?;
                // Python's bytecode caches and make both go by it.
                let seconds = Duration::from_secs(entry.header().mtime().unwrap_or(0));
                file.set_modified(UNIX_EPOCH.checked_add(seconds).unwrap_or(UNIX_EPOCH))?;
            }
            _ => {
                self.stack.make_folder(folder)?;
                self.stack.remove(&path)?;
            }
        }
        Ok(())
    }

    /// A lower layer's file is copied: a second name would change it for every image that shares it.
    fn link(&mut self, path: &Path, target: &Path) -> Result<()> {
        let place = self.stack.clear(path)?;
        let target = self.locate(target)?.ok_or_else(|| Problem::new("that is the root"))?;
        match self.stack.find(&target).filter(|(_, found)| !found.is_dir()) {
            None => Err(Problem::new("the image has no such file")),
            Some((original, _)) if self.stack.is_on_top(&original) => Ok(fs::hard_link(original, place)?),
            Some((original, _)) => Ok(copy_entry(&original, &place)?),
        }
    }

    /// Where `name` is in the image, with every link resolved but the last. `None` is the root itself.
    fn locate(&mut self, name: &Path) -> Result<Option<PathBuf>> {
        if name.components().any(|part| part == Component::ParentDir) {
            return Err(Problem::new(format!("{name:?} climbs out of its folder")));
        }
        let (Some(folder), Some(last)) = (name.parent(), name.file_name()) else { return Ok(None) };
        let (mut here, mut ahead, mut links) = (PathBuf::new(), parts_last_first(folder), 0);
        while let Some(part) = ahead.pop() {
            if part == "/" {
                here.clear();
            } else if part == ".." {
                here.pop();
            } else if let Some((link, _)) = self.stack.find(&here.join(&part)).filter(|it| it.1.is_symlink())
            {
                links += 1;
                if links > MOST_LINKS {
                    return Err(Problem::new("its links go round in a circle"));
                }
                ahead.extend(parts_last_first(&fs::read_link(link)?));
            } else {
                here.push(part);
            }
        }
        Ok(Some(here.join(last)))
    }

    fn mark(&mut self, path: &Path) {
        for path in path.ancestors() {
            if !self.written.insert(path.to_owned()) {
                break;
            }
        }
    }

    fn hide(&mut self, path: &Path) -> io::Result<()> {
        if !self.written.contains(path) {
            self.stack.remove(path)
        } else if self.stack.find(path).is_some_and(|(_, kept)| kept.is_dir()) {
            self.hide_children(path)
        } else {
            Ok(())
        }
    }

    fn hide_children(&mut self, folder: &Path) -> io::Result<()> {
        self.stack.names_in(folder)?.into_iter().try_for_each(|name| self.hide(&folder.join(name)))
    }
}

fn parts_last_first(path: &Path) -> Vec<OsString> {
    let parts = path.components().filter(|part| *part != Component::CurDir);
    parts.rev().map(|part| part.as_os_str().to_owned()).collect()
}

#[cfg(test)]
mod tests {
    use EntryType::{Char, Directory, Link, Regular, Symlink};

    use super::super::stream::plain_header;
    use super::*;

    type Row<'a> = (EntryType, &'a str, &'a str);

    /// Names are written raw, since the builder would refuse the bad ones.
    fn lay(root: &Path, mode: u32, rows: &[Row]) -> Result<()> {
        lay_over(root, &[], mode, rows)
    }

    fn lay_over(root: &Path, lowers: &[PathBuf], mode: u32, rows: &[Row]) -> Result<()> {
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
        apply_layer(&tar.into_inner().unwrap()[..], root, lowers)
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

    /// Each path that shows, with a file's content or a link's target.
    fn seen(stack: &mut Stack, folder: &Path) -> Vec<(PathBuf, String)> {
        let mut all = Vec::new();
        for path in stack.names_in(folder).unwrap().into_iter().map(|name| folder.join(name)) {
            match stack.find(&path) {
                None => {}
                Some((_, found)) if found.is_dir() => {
                    all.extend(seen(stack, &path));
                    all.push((path, format!("{:o}", found.permissions().mode())));
                }
                Some((at, found)) if found.is_symlink() => all.push((path, format!("{:?}", at.read_link()))),
                Some((at, _)) => all.push((path, fs::read_to_string(at).unwrap())),
            }
        }
        all
    }

    #[test]
    fn stacked_layers_show_what_flattened_ones_hold() {
        let mut random = fastrand::Rng::with_seed(1);
        let names = ["a", "b", "a/a", "a/b", "b/a", "a/a/a", "a/a/b", "a/b/a"];
        let hiding = [".wh.a", ".wh.b", "a/.wh.a", "a/.wh..wh..opq", "a/a/.wh..wh..opq", "b/.wh.a"];
        for _ in 0..300 {
            let host = tempfile::tempdir().unwrap();
            let (flat, mut lowers, mut laid) = (host.path().join("flat"), Vec::new(), Vec::new());
            for (content, mode) in [("0", 0o711), ("1", 0o750), ("2", 0o775), ("3", 0o700)] {
                let row = |_| match (random.u8(..10), random.choice(names).unwrap()) {
                    (..4, name) => (Regular, name, content),
                    (4, name) => (Directory, name, ""),
                    (5, name) => (Symlink, name, random.choice(["/b", "../c", "/a/a"]).unwrap()),
                    _ => (Regular, random.choice(hiding).unwrap(), ""),
                };
                let (rows, top): (Vec<_>, _) = ((0..4).map(row).collect(), host.path().join(content));
                let outcomes = [lay(&flat, mode, &rows), lay_over(&top, &lowers, mode, &rows)];
                laid.push(rows);
                assert_eq!(outcomes[0].is_ok(), outcomes[1].is_ok(), "{laid:?}: {outcomes:?}");
                let [flattened, stacked] = [Stack::new(&flat, &[]), Stack::new(&top, &lowers)]
                    .map(|mut it| seen(&mut it, Path::new("")));
                assert_eq!(flattened, stacked, "{laid:?}");
                lowers.insert(0, top);
            }
        }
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
            // The same, with each entry a layer of its own.
            let mut lowers = Vec::new();
            for row in *rows {
                let top = host.path().join(format!("{number}-{}", lowers.len()));
                let _ = lay_over(&top, &lowers, 0o755, &[*row]);
                lowers.insert(0, top);
            }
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
