//! An entry's seal changes when a file is lost, cut or rewritten, and costs no reading.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use sha2::{Digest, Sha256};

use super::walk;

pub(super) fn seal_of(entry: &Path) -> PathBuf {
    entry.with_added_extension("seal")
}

/// Checks the entry against its seal, and marks it as used.
pub(super) fn is_sealed(entry: &Path) -> bool {
    let is_its_own = |seal: Vec<u8>| seal == Survey::of(entry).seal.as_bytes();
    entry.is_dir()
        && fs::read(seal_of(entry)).is_ok_and(is_its_own)
        && File::open(seal_of(entry)).and_then(|seal| seal.set_modified(SystemTime::now())).is_ok()
}

pub(super) struct Survey {
    pub seal: String,
    pub bytes: u64,
    /// Without the files that have another name too, as in another entry.
    pub own_bytes: u64,
}

impl Survey {
    pub fn of(folder: &Path) -> Self {
        let (mut hash, mut bytes, mut own_bytes) = (Sha256::new(), 0, 0);
        walk(folder, |path, metadata| {
            bytes += metadata.blocks() * 512;
            if metadata.is_dir() || metadata.nlink() == 1 {
                own_bytes += metadata.blocks() * 512;
            }
            hash.update(&path.as_os_str().as_encoded_bytes()[folder.as_os_str().len()..]);
            hash.update(metadata.mode().to_le_bytes());
            if metadata.is_file() {
                for number in [metadata.len().cast_signed(), metadata.mtime(), metadata.mtime_nsec()] {
                    hash.update(number.to_le_bytes());
                }
            }
            true
        });
        Self { seal: hex::encode(hash.finalize()), bytes, own_bytes }
    }
}
