//! A folder of an overlay that is being written, over those that are finished. A path here is one in the
//! image, with no link on the way to it.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::{self, Metadata, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::{Path, PathBuf};

use crate::guest::layer::make_whiteout;

pub struct Stack<'a> {
    top: &'a Path,
    /// Topmost first.
    lowers: &'a [PathBuf],
    /// The last folder that was looked up in them. A tar lists a folder's files together.
    recent: Option<(PathBuf, Vec<PathBuf>)>,
}

fn is_whiteout(found: &Metadata) -> bool {
    found.file_type().is_char_device()
}

impl<'a> Stack<'a> {
    pub fn new(top: &'a Path, lowers: &'a [PathBuf]) -> Self {
        Self { top, lowers, recent: None }
    }

    /// What a sandbox would see at `path`, and where that is on the host.
    pub fn find(&mut self, path: &Path) -> Option<(PathBuf, Metadata)> {
        let place = match self.top.join(path).symlink_metadata() {
            Err(error) if error.kind() == ErrorKind::NotFound => self.below(path).into_iter().next()?,
            found => return found.ok().filter(|it| !is_whiteout(it)).map(|it| (self.top.join(path), it)),
        };
        place.symlink_metadata().ok().map(|found| (place, found))
    }

    pub fn is_on_top(&self, place: &Path) -> bool {
        place.starts_with(self.top)
    }

    pub fn names_in(&mut self, folder: &Path) -> io::Result<BTreeSet<OsString>> {
        let mut names = BTreeSet::new();
        for place in self.below(folder).into_iter().chain([self.top.join(folder)]) {
            if place.symlink_metadata().is_ok_and(|it| it.is_dir()) {
                for entry in fs::read_dir(place)? {
                    names.insert(entry?.file_name());
                }
            }
        }
        Ok(names)
    }

    /// Like `create_dir_all`, but the umask has no say, and a file in the way gives way.
    pub fn make_folder(&mut self, folder: &Path) -> io::Result<PathBuf> {
        let place = self.top.join(folder);
        let Some(parent) = folder.parent().filter(|_| !place.symlink_metadata().is_ok_and(|it| it.is_dir()))
        else {
            return Ok(place);
        };
        self.make_folder(parent)?;
        let kept = self.find(folder).filter(|(_, found)| found.is_dir());
        self.clear(folder)?;
        fs::create_dir(&place)?;
        let mode = kept.as_ref().map_or(Permissions::from_mode(0o755), |(_, found)| found.permissions());
        fs::set_permissions(&place, mode)?;
        if kept.is_none() {
            // A deleted folder of this name would show through. The mark that stops that takes privileges.
            self.names_in(folder)?.into_iter().try_for_each(|name| self.remove(&folder.join(name)))?;
        }
        Ok(place)
    }

    /// Where to write a file that replaces whatever is at `path`.
    pub fn clear(&mut self, path: &Path) -> io::Result<PathBuf> {
        path.parent().map(|parent| self.make_folder(parent)).transpose()?;
        let place = self.top.join(path);
        match place.symlink_metadata() {
            Ok(old) if old.is_dir() => fs::remove_dir_all(&place)?,
            Ok(_) => fs::remove_file(&place)?,
            Err(_) => {}
        }
        Ok(place)
    }

    pub fn remove(&mut self, path: &Path) -> io::Result<()> {
        if self.find(path).is_none() {
            return Ok(());
        }
        let place = self.clear(path)?;
        if self.below(path).is_empty() { Ok(()) } else { make_whiteout(&place) }
    }

    /// What makes up `path` in the lower folders: nothing, a file, or the folders that merge.
    fn below(&mut self, path: &Path) -> Vec<PathBuf> {
        let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else {
            return self.lowers.to_vec();
        };
        let parents = match self.recent.take() {
            Some((known, parents)) if known == parent => parents,
            _ => {
                let mut parents = self.below(parent);
                parents.retain(|place| place.symlink_metadata().is_ok_and(|it| it.is_dir()));
                parents
            }
        };
        let mut places = Vec::new();
        for place in parents.iter().map(|parent| parent.join(name)) {
            match place.symlink_metadata() {
                Err(_) => {}
                Ok(found) if found.is_dir() => places.push(place),
                Ok(found) => {
                    places.extend((places.is_empty() && !is_whiteout(&found)).then_some(place));
                    break;
                }
            }
        }
        self.recent = Some((parent.into(), parents));
        places
    }
}
