//! A folder as a list of entries that name their content by checksum.

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File, Permissions};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

use super::container::altered;
use crate::error::{Context, Result};
use crate::guest::layer::contained;
use crate::image::stream::{FIXED_TIME, is_sum};

#[derive(Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "kebab-case")]
pub enum Entry {
    Folder {
        path: Name,
        mode: u32,
    },
    Link {
        path: Name,
        target: Name,
    },
    File {
        path: Name,
        sum: String,
        mode: u32,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        modified: Option<u32>,
    },
}

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
pub enum Name {
    Text(String),
    Bytes(Vec<u8>),
}

impl From<&Path> for Name {
    fn from(path: &Path) -> Self {
        let bytes = || Self::Bytes(path.as_os_str().as_bytes().into());
        path.to_str().map_or_else(bytes, |text| Self::Text(text.into()))
    }
}

impl Name {
    fn to_path(&self) -> PathBuf {
        match self {
            Self::Text(text) => OsStr::new(text).into(),
            Self::Bytes(bytes) => OsString::from_vec(bytes.clone()).into(),
        }
    }
}

/// Makes folders out of a bundle's checked objects.
pub struct Unpacker {
    objects: PathBuf,
    /// An object's first use is a hard link to it. Later ones are copies, with modes of their own.
    used: HashSet<String>,
}

impl Unpacker {
    pub fn new(objects: PathBuf) -> Self {
        Self { objects, used: HashSet::new() }
    }

    pub fn object(&self, sum: &str) -> Result<PathBuf> {
        let path = self.objects.join(sum);
        if is_sum(sum) && path.is_file() {
            Ok(path)
        } else {
            Err(altered(format!("it lacks the object {sum}")))
        }
    }

    /// An entry may only go into a folder that an earlier entry made, so no link is ever followed.
    pub fn unpack(&mut self, listing: &str, root: &Path) -> Result<()> {
        let entries: Vec<Entry> =
            serde_json::from_slice(&fs::read(self.object(listing)?)?).map_err(altered)?;
        let mut folders = HashSet::from([PathBuf::new()]);
        make_folder(root, 0o755)?;
        for entry in &entries {
            let (Entry::Folder { path, .. } | Entry::Link { path, .. } | Entry::File { path, .. }) = entry;
            let name = contained(&path.to_path())
                .filter(|name| name.parent().is_some_and(|up| folders.contains(up)));
            let name =
                name.ok_or_else(|| altered(format!("{:?} leads out of its folder", path.to_path())))?;
            self.make(entry, &root.join(&name)).context(|| format!("{name:?}"))?;
            if matches!(entry, Entry::Folder { .. }) {
                folders.insert(name);
            }
        }
        Ok(())
    }

    /// Each of these fails if anything is at `path` already.
    fn make(&mut self, entry: &Entry, path: &Path) -> Result<()> {
        match entry {
            Entry::Folder { mode, .. } => make_folder(path, *mode)?,
            Entry::Link { target, .. } => symlink(target.to_path(), path)?,
            Entry::File { sum, mode, modified, .. } => {
                let object = self.object(sum)?;
                if self.used.insert(sum.clone()) {
                    fs::hard_link(object, path)?;
                } else {
                    std::io::copy(&mut File::open(object)?, &mut File::create_new(path)?)?;
                }
                let file = File::open(path)?;
                file.set_modified(UNIX_EPOCH + Duration::from_secs(modified.map_or(FIXED_TIME, u64::from)))?;
                file.set_permissions(Permissions::from_mode(mode & 0o777 | 0o400))?;
            }
        }
        Ok(())
    }
}

fn make_folder(path: &Path, mode: u32) -> std::io::Result<()> {
    fs::create_dir(path)?;
    fs::set_permissions(path, Permissions::from_mode(mode & 0o1777 | 0o700))
}
