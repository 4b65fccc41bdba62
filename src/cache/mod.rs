//! The cache: folders that are built once and never changed, and each process's scratch space.
//!
//! ```text
//! entries/KIND/KEY/       a finished folder
//! entries/KIND/KEY.seal   its fingerprint; the file's time is the entry's last use
//! entries/KIND/NAME.note  a word that leads to an entry
//! entries/sizes           about how many bytes they all take
//! tmp/OWNER/              scratch, locked for as long as its process lives
//! ```

mod files;
mod lease;
mod memo;
mod seal;
mod trim;
mod volume;

use std::collections::{HashMap, HashSet};
use std::fs::{self, DirBuilder, File};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use serde::Serialize;
use sha2::{Digest, Sha256};

pub use self::files::{copy_entry, copy_tree, is_open_to_all, link_tree, open_to_all, remove_tree, walk};
use self::lease::Hold;
pub use self::lease::Lease;
pub use self::memo::Memo;
use self::seal::{Survey, is_sealed, seal_of};
pub use self::trim::Room;
use crate::error::{Context, Problem, Result, blocking};

/// Like the cache, a run's folder holds answers, and so belongs in no clone and no image.
pub fn is_run_folder(path: &Path) -> bool {
    ["run.json", "results.jsonl"].iter().all(|name| path.join(name).is_file())
}

pub fn key(parts: &impl Serialize) -> String {
    let json = serde_json::to_vec(parts).unwrap_or_else(|_| uuid::Uuid::new_v4().as_bytes().into());
    hex::encode(&Sha256::digest(json)[..16])
}

#[derive(Clone)]
pub struct Cache(Arc<Shared>);

struct Shared {
    root: PathBuf,
    own: PathBuf,
    _alive: File,
    scratches: AtomicU64,
    /// Entries whose seal this process has checked.
    sound: Mutex<HashSet<PathBuf>>,
    /// Of the entries that a run may evict.
    holds: Mutex<HashMap<PathBuf, Arc<Hold>>>,
    allowed_size: u64,
    /// For the entries that are being built.
    reserved: AtomicU64,
    /// By kind, the bytes of the entry that was built last.
    latest_sizes: Mutex<HashMap<String, u64>>,
    /// Locked while the cache is counted.
    has_counted: Mutex<bool>,
}

impl Drop for Shared {
    fn drop(&mut self) {
        let _ = remove_tree(&self.own);
    }
}

/// A folder or file that is removed on drop, or by the next sweep if its process is killed.
pub struct Scratch {
    path: PathBuf,
    _cache: Cache,
}

impl Scratch {
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Drops it off the runtime's threads.
    pub async fn remove(self) {
        let _ = tokio::task::spawn_blocking(move || drop(self)).await;
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let _ = remove_tree(&self.path);
    }
}

impl Cache {
    pub fn locate() -> Result<Self> {
        let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let root = variable("VERIDIFF_CACHE")
            .or_else(|| Some(variable("XDG_CACHE_HOME")?.join("veridiff")))
            .or_else(|| Some(std::env::home_dir()?.join(".cache/veridiff")))
            .ok_or_else(|| {
                Problem::new("there is no home folder for the cache").help("set VERIDIFF_CACHE")
            })?;
        Self::at(&root)
    }

    pub fn at(root: &Path) -> Result<Self> {
        let allowed_size = trim::allowed_size()?;
        let open = || -> Result<Self> {
            fs::create_dir_all(root)?;
            let root = volume::case_sensitive(root.canonicalize()?)?;
            let is_new = !root.join("entries").exists();
            for part in ["entries", "tmp"] {
                // Private, because sandboxes write here and `setup` may leave credentials.
                DirBuilder::new().recursive(true).mode(0o700).create(root.join(part))?;
            }
            if is_new {
                trim::begin_ledger(&root);
            }
            let _no_sweep = locked(&root.join("tmp"))?;
            let own = root
                .join("tmp")
                .join(format!("veridiff-{}", &uuid::Uuid::new_v4().simple().to_string()[..12]));
            fs::create_dir(&own)?;
            let _alive = locked(&own)?;
            File::create(own.join("started"))?;
            Ok(Self(Arc::new(Shared {
                root,
                own,
                _alive,
                scratches: AtomicU64::new(0),
                sound: Mutex::default(),
                holds: Mutex::default(),
                allowed_size,
                reserved: AtomicU64::new(0),
                latest_sizes: Mutex::default(),
                has_counted: Mutex::default(),
            })))
        };
        open().context(|| format!("cannot use {} as the cache", root.display())).map_err(|problem| {
            problem
                .help("set VERIDIFF_CACHE to a folder that you can write to, on a case-sensitive filesystem")
        })
    }

    pub fn root(&self) -> &Path {
        &self.0.root
    }

    /// A folder that is locked for as long as this process lives.
    pub fn owner(&self) -> &Path {
        &self.0.own
    }

    pub fn is_alive(owner: &Path) -> bool {
        File::open(owner).is_ok_and(|folder| folder.try_lock_shared().is_err())
    }

    pub fn scratch(&self) -> Result<Scratch> {
        let scratch = self.unused_path();
        fs::create_dir_all(&scratch.path)
            .context(|| "cannot make a folder in the cache")
            .map_err(Problem::transient)?;
        Ok(scratch)
    }

    pub fn scratch_file(&self) -> Result<(Scratch, File)> {
        let scratch = self.unused_path();
        let file = fs::create_dir_all(&self.0.own).and_then(|()| File::create(&scratch.path));
        Ok((scratch, file.context(|| "cannot make a file in the cache").map_err(Problem::transient)?))
    }

    fn unused_path(&self) -> Scratch {
        let path = self.0.own.join(self.0.scratches.fetch_add(1, Ordering::Relaxed).to_string());
        Scratch { path, _cache: self.clone() }
    }

    /// The folder for `key`. If it is missing or damaged, `build` fills an empty one, which then
    /// takes its place whole. Other processes that want it wait. Room is first made for one as large as
    /// the last of its kind.
    pub async fn entry<F>(&self, kind: &str, key: &str, build: impl FnOnce(PathBuf) -> F) -> Result<PathBuf>
    where
        F: Future<Output = Result<()>>,
    {
        let like_the_last = self.latest_sizes().get(kind).copied().unwrap_or(0);
        self.entry_of_size(kind, key, like_the_last, build).await
    }

    /// The same for one that will add about so many `bytes`.
    pub async fn entry_of_size<F>(
        &self,
        kind: &str,
        key: &str,
        bytes: u64,
        build: impl FnOnce(PathBuf) -> F,
    ) -> Result<PathBuf>
    where
        F: Future<Output = Result<()>>,
    {
        let entry = self.place(kind, key);
        let hold = self.hold(kind, &entry);
        let expected = if trim::can_be_remade(kind) { bytes } else { 0 };
        let built = match self.is_known_sound(&entry).await {
            true => None,
            false => self.build_unless_sound(&entry, expected, build).await?,
        };
        hold.into_iter().for_each(Hold::keep);
        if let Some(bytes) = built.filter(|_| trim::can_be_remade(kind)) {
            self.latest_sizes().insert(kind.into(), bytes);
            self.make_room().await;
        }
        Ok(entry)
    }

    fn latest_sizes(&self) -> MutexGuard<'_, HashMap<String, u64>> {
        self.0.latest_sizes.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Returns the bytes that it added, if it was built.
    async fn build_unless_sound<F>(
        &self,
        entry: &Path,
        expected: u64,
        build: impl FnOnce(PathBuf) -> F,
    ) -> Result<Option<u64>>
    where
        F: Future<Output = Result<()>>,
    {
        let _lock = self.lock_entry(entry).await?;
        if self.is_sound(entry).await? {
            return Ok(None);
        }
        let _room = self.reserve(expected).await;
        let name = |path: Option<&Path>| Some(path?.file_name()?.to_string_lossy().into_owned());
        tracing::debug!(kind = name(entry.parent()), key = name(Some(entry)), "building a cache entry");
        let (cache, path) = (self.clone(), entry.to_path_buf());
        let scratch = blocking(move || cache.scratch()).await?;
        let built = scratch.path().join("entry");
        tokio::fs::create_dir(&built).await?;
        if let Err(problem) = build(built.clone()).await {
            scratch.remove().await;
            return Err(problem);
        }
        let cache = self.clone();
        let bytes = blocking(move || {
            let Survey { seal, bytes, own_bytes } = Survey::of(&built);
            remove_tree(&path)?;
            remove_tree(&seal_of(&path))?;
            fs::rename(&built, &path)?;
            drop(scratch);
            cache.note_added(bytes);
            fs::write(seal_of(&path), seal)?;
            Ok(own_bytes)
        })
        .await
        .context(|| "cannot write to the cache")?;
        self.sound().insert(entry.into());
        Ok(Some(bytes))
    }

    /// The folder for `key`, unless it is missing or damaged.
    pub async fn existing(&self, kind: &str, key: &str) -> Result<Option<PathBuf>> {
        let entry = self.place(kind, key);
        if !is_folder(&entry).await {
            return Ok(None);
        }
        let hold = self.hold(kind, &entry);
        let _lock = self.lock_entry(&entry).await?;
        let is_sound = self.is_sound(&entry).await?;
        hold.into_iter().filter(|_| is_sound).for_each(Hold::keep);
        Ok(is_sound.then_some(entry))
    }

    /// Taken before the entry is looked at, so that it cannot go between the look and the use.
    fn hold(&self, kind: &str, entry: &Path) -> Option<Arc<Hold>> {
        trim::can_be_remade(kind).then(|| self.holds().entry(entry.into()).or_default().clone())
    }

    fn holds(&self) -> MutexGuard<'_, HashMap<PathBuf, Arc<Hold>>> {
        self.0.holds.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn note(&self, kind: &str, name: &str) -> PathBuf {
        self.place(kind, name).with_added_extension("note")
    }

    fn place(&self, kind: &str, key: &str) -> PathBuf {
        self.0.root.join("entries").join(kind).join(key)
    }

    fn sound(&self) -> MutexGuard<'_, HashSet<PathBuf>> {
        self.0.sound.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn is_known_sound(&self, entry: &Path) -> bool {
        let was_checked = self.sound().contains(entry);
        was_checked && is_folder(entry).await
    }

    /// The caller holds the entry's lock.
    async fn is_sound(&self, entry: &Path) -> Result<bool> {
        let path = entry.to_path_buf();
        let is_sound = self.is_known_sound(entry).await || blocking(move || Ok(is_sealed(&path))).await?;
        if is_sound && self.sound().insert(entry.into()) {
            tracing::debug!(entry = %entry.display(), "found in the cache");
        }
        Ok(is_sound)
    }

    async fn lock_entry(&self, entry: &Path) -> Result<File> {
        let (lock, kind) = (entry.with_added_extension("lock"), entry.with_file_name(""));
        let (taken, waiting) = tokio::sync::oneshot::channel();
        // A thread of its own, so that a cancelled wait does not hold up the runtime's exit.
        std::thread::Builder::new().spawn(move || {
            let take = || -> std::io::Result<File> {
                if !kind.is_dir() {
                    let _ = fs::remove_file(kind.components().as_path());
                    fs::create_dir_all(&kind)?;
                }
                File::options().create(true).append(true).open(&lock)?;
                locked(&lock)
            };
            let _ = taken.send(take());
        })?;
        waiting.await?.context(|| "cannot write to the cache")
    }

    /// The scratch space of other processes, alive or dead.
    fn others(&self, alive: bool) -> Result<Vec<PathBuf>> {
        let _no_newcomer = locked(&self.0.root.join("tmp"))?;
        let owners = fs::read_dir(self.0.root.join("tmp"))?.flatten();
        let ours = owners.filter(|entry| entry.file_name().as_encoded_bytes().starts_with(b"veridiff-"));
        Ok(ours
            .map(|entry| entry.path())
            .filter(|path| *path != self.0.own && Self::is_alive(path) == alive)
            .collect())
    }

    /// Whether another process is using the cache now.
    pub fn is_shared(&self) -> Result<bool> {
        Ok(!self.others(true)?.is_empty())
    }

    /// Removes what dead processes left, and returns the folders that it had no right to remove.
    pub fn sweep(&self) -> Result<Vec<PathBuf>> {
        Ok(self
            .others(false)?
            .into_iter()
            .filter(|owner| remove_tree(owner).is_err() && owner.exists())
            .collect())
    }
}

async fn is_folder(path: &Path) -> bool {
    tokio::fs::metadata(path).await.is_ok_and(|found| found.is_dir())
}

fn locked(path: &Path) -> std::io::Result<File> {
    let file = File::open(path)?;
    file.lock()?;
    Ok(file)
}
