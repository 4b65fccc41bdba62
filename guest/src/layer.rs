//! A layer is a tar of changes, in which a character device deletes what is at its path. Trees,
//! patches and what `setup` leaves all travel in this form, whatever the engine.

use std::collections::HashSet;
use std::fs::{self, File, OpenOptions, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt, PermissionsExt, lchown, symlink};
use std::path::{Component, Path, PathBuf};

use rustix::fs::{AtFlags, CWD, Timespec, Timestamps};
use tar::{Builder, EntryType, Header};

use super::protocol::Owner;

pub fn at(path: &Path, error: io::Error) -> io::Error {
    let shown: String = path.to_string_lossy().chars().take(200).collect();
    io::Error::new(error.kind(), format!("{shown}: {error}"))
}

/// `path` if it is relative and cannot climb out of a folder.
pub fn contained(path: &Path) -> Option<PathBuf> {
    let parts = path.components().filter(|part| *part != Component::CurDir);
    let path: Option<PathBuf> =
        parts.map(|part| matches!(part, Component::Normal(_)).then_some(part)).collect();
    path.filter(|path| !path.as_os_str().is_empty())
}

/// Tries again after giving the owner of `path` the rights that a command took away.
pub fn readable<T>(path: &Path, open: impl Fn() -> io::Result<T>) -> io::Result<T> {
    open().or_else(|error| {
        let metadata = path.symlink_metadata()?;
        if error.kind() != io::ErrorKind::PermissionDenied || metadata.is_symlink() {
            return Err(error);
        }
        let rights = if metadata.is_dir() { 0o700 } else { 0o400 };
        fs::set_permissions(path, Permissions::from_mode(metadata.mode() | rights))?;
        open()
    })
}

pub fn header(kind: EntryType, mode: u32, size: u64) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_mode(mode);
    header.set_size(size);
    header.set_uid(0);
    header.set_gid(0);
    header
}

/// The minor number of a deletion that also takes the folders which it leaves empty.
const PRUNES: u32 = 1;

pub fn append_deletion(archive: &mut Builder<impl Write>, name: &Path) -> io::Result<()> {
    append_device(archive, name, 0)
}

/// Deletes as git does: a folder goes with its last file.
pub fn append_file_deletion(archive: &mut Builder<impl Write>, name: &Path) -> io::Result<()> {
    append_device(archive, name, PRUNES)
}

fn append_device(archive: &mut Builder<impl Write>, name: &Path, minor: u32) -> io::Result<()> {
    let mut header = header(EntryType::Char, 0, 0);
    header.set_device_major(0)?;
    header.set_device_minor(minor)?;
    archive.append_data(&mut header, name, io::empty())
}

/// Keeps the target's very bytes, where `Builder::append_link` would tidy them.
pub fn append_symlink(
    archive: &mut Builder<impl Write>,
    mut link: Header,
    name: &Path,
    target: &[u8],
) -> io::Result<()> {
    if link.set_link_name_literal(target).is_err() {
        let mut long = header(EntryType::GNULongLink, 0o644, target.len() as u64 + 1);
        long.set_path("@LongLink")?;
        long.set_cksum();
        archive.append(&long, target.chain(&[0][..]))?;
    }
    archive.append_data(&mut link, name, io::empty())
}

/// Adds what is at `path`, without following it. Anything else than a file, a folder or a link
/// is added as a deletion.
pub fn append(archive: &mut Builder<impl Write>, path: &Path, name: &Path) -> io::Result<()> {
    append_as(archive, path, name, None)
}

fn append_as(
    archive: &mut Builder<impl Write>,
    path: &Path,
    name: &Path,
    owner: Option<Owner>,
) -> io::Result<()> {
    let metadata = match path.symlink_metadata() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return append_deletion(archive, name),
        other => other.map_err(|error| at(path, error))?,
    };
    let described = |kind, size| {
        let mut header = header(kind, metadata.mode() & 0o1777, size);
        header.set_mtime(metadata.mtime().max(1).cast_unsigned());
        header.set_uid(owner.map_or(metadata.uid(), |it| it.uid).into());
        header.set_gid(owner.map_or(metadata.gid(), |it| it.gid).into());
        header
    };
    if metadata.is_dir() {
        archive.append_data(&mut described(EntryType::Directory, 0), name, io::empty())
    } else if metadata.is_symlink() {
        let target = fs::read_link(path)?;
        append_symlink(archive, described(EntryType::Symlink, 0), name, target.as_os_str().as_encoded_bytes())
    } else if metadata.is_file() {
        let file = readable(path, || File::open(path)).map_err(|error| at(path, error))?;
        // Exactly the announced size, even if the file is still being written.
        let content = file.chain(io::repeat(0)).take(metadata.len());
        archive.append_data(&mut described(EntryType::Regular, metadata.len()), name, content)
    } else {
        append_deletion(archive, name)
    }
}

/// Adds a file, or a folder with all that is in it, in a fixed order. Only `root` itself is followed.
pub fn append_tree(archive: &mut Builder<impl Write>, root: &Path, name: &Path) -> io::Result<()> {
    append_tree_as(archive, root, name, None)
}

/// The same, with all of it given to `owner`.
pub fn append_tree_as(
    archive: &mut Builder<impl Write>,
    root: &Path,
    name: &Path,
    owner: Option<Owner>,
) -> io::Result<()> {
    let mut pending = vec![(root.canonicalize().map_err(|error| at(root, error))?, name.to_path_buf())];
    while let Some((path, name)) = pending.pop() {
        let kind = path.symlink_metadata().map_err(|error| at(&path, error))?.file_type();
        if !name.as_os_str().is_empty() && !kind.is_fifo() && !kind.is_socket() {
            append_as(archive, &path, &name, owner)?;
        }
        if kind.is_dir() {
            let entries = fs::read_dir(&path).map_err(|error| at(&path, error))?;
            let mut names = entries.map(|entry| Ok(entry?.file_name())).collect::<io::Result<Vec<_>>>()?;
            names.sort();
            pending.extend(names.iter().rev().map(|child| (path.join(child), name.join(child))));
        }
    }
    Ok(())
}

#[derive(Clone, Copy, PartialEq)]
pub enum Into {
    /// A sandbox's own files, given to this owner, or else to the one that the layer names.
    Sandbox(Option<Owner>),
    /// A tree on the host, all of it the runner's.
    Tree,
    /// A lower folder of an overlay, where a deletion has to stay as a whiteout.
    Overlay,
}

/// Lays a layer over `root`. Whatever is in an entry's way is replaced, and no link is followed.
pub fn apply(layer: impl Read, root: &Path, into: Into, mut placed: impl FnMut(&Path)) -> io::Result<()> {
    let mut target = Target { root, into, folders: HashSet::new() };
    fs::create_dir_all(root).map_err(|error| at(root, error))?;
    for entry in tar::Archive::new(layer).entries()? {
        let mut entry = entry?;
        let name = entry.path()?.into_owned();
        let name = contained(&name).ok_or_else(|| at(&name, io::Error::other("leads out of its folder")))?;
        target.place(&mut entry, &name).map_err(|error| at(&root.join(&name), error))?;
        placed(&root.join(name));
    }
    Ok(())
}

struct Target<'a> {
    root: &'a Path,
    into: Into,
    /// Known to be real folders.
    folders: HashSet<PathBuf>,
}

impl Target<'_> {
    fn place(&mut self, entry: &mut tar::Entry<impl Read>, name: &Path) -> io::Result<()> {
        let (kind, path) = (entry.header().entry_type(), self.root.join(name));
        let only_deletes = kind == EntryType::Char && self.into != Into::Overlay;
        let mut parents: Vec<_> =
            name.ancestors().skip(1).filter(|parent| !parent.as_os_str().is_empty()).collect();
        while let Some(parent) = parents.pop() {
            if !self.is_folder(parent) {
                if only_deletes {
                    return Ok(());
                }
                self.make_folder(parent)?;
            }
        }

        let mode = entry.header().mode()? & 0o1777;
        let is_new = kind != EntryType::Directory || !self.is_folder(name);
        match kind {
            EntryType::Directory => {
                if is_new {
                    self.make_folder(name)?;
                }
                // Its owner must be able to fill it. A folder of someone else's keeps its mode.
                let _ = fs::set_permissions(&path, Permissions::from_mode(mode | 0o700));
            }
            EntryType::Char => {
                self.remove(name)?;
                if !only_deletes {
                    make_whiteout(&path)?;
                } else if entry.header().device_minor()? == Some(PRUNES) {
                    self.prune(name);
                }
                return Ok(());
            }
            EntryType::Symlink => {
                self.remove(name)?;
                symlink(entry.link_name()?.unwrap_or_default(), &path)?;
            }
            EntryType::Regular => {
                self.remove(name)?;
                let mut file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(&path)?;
                io::copy(entry, &mut file)?;
                file.set_permissions(Permissions::from_mode(mode | 0o400))?;
            }
            _ => return Err(io::Error::other("is of a kind that a layer cannot hold")),
        }

        let header = entry.header();
        match self.into {
            Into::Sandbox(Some(owner)) if is_new => lchown(&path, Some(owner.uid), Some(owner.gid))?,
            // Only a guest that is root can keep a service's files its own.
            Into::Sandbox(None) | Into::Overlay if is_system_account(header.uid()?) => {
                let _ = lchown(&path, Some(header.uid()? as u32), Some(header.gid()? as u32));
            }
            _ => {}
        }
        // Build tools go by these times. Zero means now.
        if let Ok(seconds @ 1..) = header.mtime() {
            let time = Timespec { tv_sec: seconds.cast_signed(), tv_nsec: 0 };
            let times = Timestamps { last_access: time, last_modification: time };
            let _ = rustix::fs::utimensat(CWD, &path, &times, AtFlags::SYMLINK_NOFOLLOW);
        }
        Ok(())
    }

    fn is_folder(&mut self, name: &Path) -> bool {
        self.folders.contains(name)
            || (self.root.join(name).symlink_metadata().is_ok_and(|it| it.is_dir())
                && self.folders.insert(name.into()))
    }

    fn make_folder(&mut self, name: &Path) -> io::Result<()> {
        self.remove(name)?;
        let path = self.root.join(name);
        fs::create_dir(&path)?;
        match self.into {
            Into::Sandbox(Some(owner)) => lchown(&path, Some(owner.uid), Some(owner.gid)),
            _ => Ok(()),
        }
    }

    fn prune(&mut self, name: &Path) {
        for parent in name.ancestors().skip(1).filter(|parent| !parent.as_os_str().is_empty()) {
            if fs::remove_dir(self.root.join(parent)).is_err() {
                return;
            }
            self.folders.remove(parent);
        }
    }

    fn remove(&mut self, name: &Path) -> io::Result<()> {
        let path = self.root.join(name);
        match path.symlink_metadata() {
            Ok(metadata) if metadata.is_dir() => {
                self.folders.retain(|folder| !folder.starts_with(name));
                fs::remove_dir_all(path)
            }
            Ok(_) => fs::remove_file(path),
            Err(_) => Ok(()),
        }
    }
}

/// How an overlay marks a deleted file.
#[cfg(target_os = "linux")]
pub fn make_whiteout(path: &Path) -> io::Result<()> {
    use rustix::fs::{FileType, Mode, mknodat};
    Ok(mknodat(CWD, path, FileType::CharacterDevice, Mode::empty(), 0)?)
}

#[cfg(not(target_os = "linux"))]
pub fn make_whiteout(_: &Path) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

/// People's accounts start at 1000, and mean nothing inside a sandbox.
fn is_system_account(uid: u64) -> bool {
    (1..1000).contains(&uid)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_in_a_layer_is_replaced_and_never_followed() {
        let (root, outside) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        fs::write(outside.path().join("kept"), "mine").unwrap();
        let mut archive = Builder::new(Vec::new());
        archive.append_data(&mut header(EntryType::Regular, 0o644, 0), "way/first", io::empty()).unwrap();
        let target = outside.path().as_os_str().as_encoded_bytes();
        append_symlink(&mut archive, header(EntryType::Symlink, 0o777, 0), Path::new("way"), target).unwrap();
        append_deletion(&mut archive, Path::new("way/kept")).unwrap();
        archive.append_data(&mut header(EntryType::Regular, 0o644, 3), "way/kept", &b"new"[..]).unwrap();

        apply(&archive.into_inner().unwrap()[..], root.path(), Into::Tree, |_| {}).unwrap();

        assert_eq!(fs::read(outside.path().join("kept")).unwrap(), b"mine");
        assert_eq!(fs::read(root.path().join("way/kept")).unwrap(), b"new");
    }

    #[test]
    fn only_a_path_that_stays_inside_is_contained() {
        for path in ["/etc/passwd", "../up", "a/../../up", "", "."] {
            assert_eq!(contained(Path::new(path)), None, "{path}");
        }
        assert_eq!(contained(Path::new("./a//b/")), Some("a/b".into()));
    }
}
