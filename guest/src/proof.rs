//! What the host and the guest compare, to know that they mean the same files.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

/// Enough of a file or a folder to tell it from another, and the same for every true copy.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Look {
    Folder,
    File { size: u64, head: u64 },
}

impl Look {
    /// `None` for a link or a special file, which a copy need not keep as it is.
    pub fn at(path: &Path) -> io::Result<Option<Self>> {
        let metadata = path.symlink_metadata()?;
        if !metadata.is_file() {
            return Ok(metadata.is_dir().then_some(Self::Folder));
        }
        let mut bytes = Vec::with_capacity(1024);
        File::open(path)?.take(1024).read_to_end(&mut bytes)?;
        // Not the standard hasher, which may differ between the compilers of host and guest.
        let head = bytes.iter().fold(0u64, |sum, byte| sum.wrapping_mul(257).wrapping_add((*byte).into()));
        Ok(Some(Self::File { size: metadata.len(), head }))
    }
}

/// Which very files are at some paths. A bind mount keeps this, and no copy does.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Inodes {
    /// Two machines that were made from one disk have the same numbers, and differ only in this.
    pub boot: Option<String>,
    /// Each one's device and inode.
    pub numbers: Vec<Option<(u64, u64)>>,
}

impl Inodes {
    pub fn at(paths: &[PathBuf]) -> Self {
        let numbers = paths.iter().map(|path| path.metadata().ok().map(|it| (it.dev(), it.ino()))).collect();
        Self { boot: fs::read_to_string("/proc/sys/kernel/random/boot_id").ok(), numbers }
    }
}
