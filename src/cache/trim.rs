//! Keeps the cache within its size: on `clean`, and while a run adds to it.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering;
use std::time::SystemTime;

use super::{Cache, remove_tree, seal_of, walk};
use crate::error::{Context, Problem, Result, blocking};
use crate::manifest::parse_size;

const SIZE_VARIABLE: &str = "VERIDIFF_CACHE_SIZE";
const USUAL_SIZE: u64 = 10 << 30;
/// The kinds that a run may evict: they are large, and are made again as they were. The others, such as
/// the copies that pin a run's files, wait for `clean`.
const REMADE: [&str; 11] = [
    "checked",
    "checkout",
    "history",
    "image",
    "image-files",
    "image-layer",
    "image-tree",
    "layer",
    "rootfs",
    "setup",
    "shared-setup",
];
/// The bytes that were last counted, then those of each entry since: a size that costs no walk.
const LEDGER: &str = "sizes";

pub(super) fn can_be_remade(kind: &str) -> bool {
    REMADE.contains(&kind)
}

pub(super) fn allowed_size() -> Result<u64> {
    let Some(typed) = std::env::var(SIZE_VARIABLE).ok().filter(|text| !text.trim().is_empty()) else {
        return Ok(USUAL_SIZE);
    };
    parse_size(&typed, 1000.0).ok_or_else(|| {
        Problem::new(format!("${SIZE_VARIABLE} is `{typed}`, which is no size")).help("write 500MB or 20GiB")
    })
}

struct Counted {
    path: PathBuf,
    is_remade: bool,
    /// Least first: what several of this run's tasks used goes after all else, and then the latest used.
    worth: (bool, SystemTime),
    own_bytes: u64,
    /// The inodes of its files that have other names too.
    shared: Vec<u64>,
}

struct SharedFile {
    bytes: u64,
    names: u64,
    names_in_entries: u64,
}

/// Bytes that the cache keeps free until this is dropped.
pub struct Room {
    cache: Cache,
    bytes: u64,
}

impl Drop for Room {
    fn drop(&mut self) {
        self.cache.0.reserved.fetch_sub(self.bytes, Ordering::Relaxed);
    }
}

/// An empty cache needs no counting.
pub(super) fn begin_ledger(root: &Path) {
    let _ = File::create_new(root.join("entries").join(LEDGER)).and_then(|mut it| it.write_all(b"0\n"));
}

impl Cache {
    pub fn allowed_size(&self) -> u64 {
        self.0.allowed_size
    }

    /// Removes the longest unused entries until the rest fit, and returns the bytes freed. An entry
    /// that a running process may hold stays.
    pub fn trim(&self, max_bytes: u64) -> Result<u64> {
        self.sweep()?;
        self.evict(max_bytes, max_bytes, true)
    }

    /// Makes room before so many bytes are written.
    pub async fn reserve(&self, bytes: u64) -> Room {
        let room = Room { cache: self.clone(), bytes: bytes.min(self.allowed_size()) };
        self.0.reserved.fetch_add(room.bytes, Ordering::Relaxed);
        if room.bytes > 0 {
            self.make_room().await;
        }
        room
    }

    /// Trims for a run, if the cache may be about to outgrow its size. A run goes on though this fails.
    pub(super) async fn make_room(&self) {
        let cache = self.clone();
        let made = blocking(move || {
            // The one that is counting may have missed the newest entry, so the next waits its turn.
            let mut has_counted = cache.0.has_counted.lock()?;
            let size = cache.allowed_size().saturating_sub(cache.0.reserved.load(Ordering::Relaxed));
            let slack = cache.allowed_size() / 10;
            let is_due = cache.read_ledger().is_none_or(|(counted, added)| {
                // What could not be evicted then is not counted again for every small entry.
                counted + added > size && (counted <= cache.allowed_size() || added > slack || !*has_counted)
            });
            if is_due {
                *has_counted = true;
                cache.evict(size, size.saturating_sub(slack), false)?;
            }
            Ok(())
        });
        if let Err(problem) = made.await {
            tracing::debug!("cannot make room in the cache: {problem}");
        }
    }

    /// For the end of a run, when all that its tasks held is free.
    pub async fn settle(&self) {
        if let Ok(mut has_counted) = self.0.has_counted.try_lock() {
            *has_counted = false;
        }
        self.make_room().await;
    }

    pub(super) fn note_added(&self, bytes: u64) {
        // With no ledger, the next run counts.
        if let Ok(mut ledger) = File::options().append(true).open(self.ledger()) {
            let _ = ledger.write_all(format!("{bytes}\n").as_bytes());
        }
    }

    fn ledger(&self) -> PathBuf {
        self.root().join("entries").join(LEDGER)
    }

    fn read_ledger(&self) -> Option<(u64, u64)> {
        let text = fs::read_to_string(self.ledger()).ok()?;
        let mut sizes = text.lines().map(|line| line.parse::<u64>().ok());
        Some((sizes.next()??, sizes.sum::<Option<u64>>()?))
    }

    /// Past `most` bytes, goes down to `goal`.
    fn evict(&self, most: u64, goal: u64, any_kind: bool) -> Result<u64> {
        let added = || self.read_ledger().map_or(0, |(_, added)| added);
        let added_before = added();
        let (mut entries, mut files) = self.count()?;
        // A file that an imported image has too is not the cache's to free.
        files.retain(|_, file| file.names_in_entries >= file.names);
        let total =
            entries.iter().map(|it| it.own_bytes).chain(files.values().map(|it| it.bytes)).sum::<u64>();
        entries.retain(|entry| (most == 0 || total > most) && (any_kind || entry.is_remade));
        entries.sort_by_key(|entry| entry.worth);
        let mut freed = 0;
        for entry in entries {
            if (goal > 0 && total - freed <= goal) || !self.remove_if_free(&entry.path, any_kind)? {
                continue;
            }
            freed += entry.own_bytes;
            for inode in entry.shared {
                let Some(file) = files.get_mut(&inode) else { continue };
                file.names_in_entries -= 1;
                freed += if file.names_in_entries == 0 { file.bytes } else { 0 };
            }
        }
        tracing::debug!(bytes = total, freed, "counted the cache");
        let meanwhile = added().saturating_sub(added_before);
        match total - freed + meanwhile {
            0 => remove_tree(&self.ledger())?,
            _ => fs::write(self.ledger(), format!("{}\n{meanwhile}\n", total - freed))?,
        }
        Ok(freed)
    }

    fn count(&self) -> Result<(Vec<Counted>, HashMap<u64, SharedFile>)> {
        let (mut entries, mut files) = (Vec::new(), HashMap::new());
        for kind in fs::read_dir(self.root().join("entries"))?.flatten() {
            let names = fs::read_dir(kind.path()).into_iter().flatten().flatten().map(|file| file.path());
            for lock in names.filter(|name| name.extension().is_some_and(|ending| ending == "lock")) {
                let (path, mut own_bytes, mut shared) = (lock.with_extension(""), 0, Vec::new());
                walk(&path, |_, found| {
                    let (bytes, names) = (found.blocks() * 512, found.nlink());
                    if found.is_dir() || names == 1 {
                        own_bytes += bytes;
                    } else {
                        let first = SharedFile { bytes, names, names_in_entries: 0 };
                        files.entry(found.ino()).or_insert(first).names_in_entries += 1;
                        shared.push(found.ino());
                    }
                    true
                });
                let (tasks, ended) = self.holds().get(&path).map(|hold| *hold.history()).unwrap_or_default();
                let worth = (tasks > 1, ended.unwrap_or_else(|| modified(&seal_of(&path))));
                let is_remade = can_be_remade(&kind.file_name().to_string_lossy());
                entries.push(Counted { path, is_remade, worth, own_bytes, shared });
            }
        }
        Ok((entries, files))
    }

    fn remove_if_free(&self, entry: &Path, with_its_lock: bool) -> Result<bool> {
        let lock = entry.with_added_extension("lock");
        let Some(_locked) = File::open(&lock).ok().filter(|file| file.try_lock().is_ok()) else {
            return Ok(false);
        };
        // Under the entry's lock, so that no newcomer can have taken it since.
        let busy_since = self.others(true)?.iter().map(|owner| modified(&owner.join("started"))).min();
        if busy_since.is_some_and(|since| modified(&seal_of(entry)) >= since) {
            return Ok(false);
        }
        {
            let mut holds = self.holds();
            if let Some(Err(hold)) = holds.remove(entry).map(|hold| hold.end()) {
                holds.insert(entry.into(), hold);
                return Ok(false);
            }
            self.sound().remove(entry);
        }
        remove_tree(&seal_of(entry))?;
        remove_tree(entry).context(|| format!("cannot remove {}", entry.display()))?;
        if with_its_lock && busy_since.is_none() {
            fs::remove_file(&lock)?;
        }
        Ok(true)
    }
}

fn modified(path: &Path) -> SystemTime {
    path.metadata().and_then(|it| it.modified()).unwrap_or(SystemTime::UNIX_EPOCH)
}
