//! Finds what changed in a sandbox. It may list too much: the host compares the contents.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::ffi::OsString;
use std::fs::{self, Metadata};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::time::{ClockId, clock_getres, clock_gettime};

use super::layer::{at, readable};
use super::protocol::{Entry, LOWER, Shape, UPPER};

const ENGINES_FILES: [&str; 3] = ["/etc/hosts", "/etc/hostname", "/etc/resolv.conf"];

pub type Found<'a> = &'a mut dyn FnMut(Entry) -> io::Result<()>;

pub fn changed_at(metadata: &Metadata) -> i64 {
    metadata.ctime().saturating_mul(1_000_000_000).saturating_add(metadata.ctime_nsec())
}

/// No file that changes from here on has an earlier change time.
fn file_clock() -> i64 {
    nanoseconds(ClockId::RealtimeCoarse)
}

fn nanoseconds(clock: ClockId) -> i64 {
    let now = clock_gettime(clock);
    now.tv_sec * 1_000_000_000 + now.tv_nsec
}

/// Returns once the file clock, which moves in ticks of up to 10 ms, is past `time`.
fn wait_for_file_clock(time: i64) {
    let time = time.min(file_clock() + 10_000_000);
    while file_clock() <= time {
        let next_tick = file_clock() + clock_getres(ClockId::RealtimeCoarse).tv_nsec;
        let left = (next_tick - nanoseconds(ClockId::Realtime)).clamp(250_000, 10_000_000);
        std::thread::sleep(std::time::Duration::from_nanos(left.cast_unsigned()));
    }
}

/// Differs after any write. Unlike the modification time, a change time cannot be set back.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Stamp {
    inode: u64,
    changed_at: i64,
    size: u64,
}

impl Stamp {
    fn of(metadata: &Metadata) -> Self {
        Self { inode: metadata.ino(), changed_at: changed_at(metadata), size: metadata.len() }
    }
}

pub struct Watch {
    root: PathBuf,
    with_git: bool,
    skipped: HashSet<PathBuf>,
    before: Before,
}

enum Before {
    /// The overlay's lower half is the old state, and its upper half says where to look.
    Overlay,
    /// Each folder's entries.
    Snapshot(HashMap<PathBuf, BTreeMap<OsString, Stamp>>),
}

impl Watch {
    pub fn start(root: &Path, overlay: bool, with_git: bool, workdir: &Path) -> io::Result<Self> {
        let mut skipped = mounts().foreign;
        skipped.insert(workdir.into());
        let mut watch = Self { root: root.into(), with_git, skipped, before: Before::Overlay };
        if overlay {
            return Ok(watch);
        }
        let (mut snapshot, mut folders, mut newest) = (HashMap::new(), vec![PathBuf::new()], 0);
        while let Some(folder) = folders.pop() {
            let mut stamps = BTreeMap::new();
            for name in watch.names(root, &folder)? {
                let metadata = root.join(&folder).join(&name).symlink_metadata()?;
                if metadata.is_dir() {
                    folders.push(folder.join(&name));
                }
                newest = newest.max(changed_at(&metadata));
                stamps.insert(name, Stamp::of(&metadata));
            }
            snapshot.insert(folder, stamps);
        }
        // A second write in the same tick would not show.
        wait_for_file_clock(newest);
        watch.before = Before::Snapshot(snapshot);
        Ok(watch)
    }

    /// Whether this path below the root was there when the watch began.
    pub fn had(&self, path: &Path) -> bool {
        match (&self.before, path.parent().zip(path.file_name())) {
            (_, None) => true,
            (Before::Overlay, _) => Path::new(LOWER).join(path).symlink_metadata().is_ok(),
            (Before::Snapshot(all), Some((folder, name))) => {
                all.get(folder).is_some_and(|it| it.contains_key(name))
            }
        }
    }

    /// The watched names in `folder` of one of the trees.
    fn names(&self, tree: &Path, folder: &Path) -> io::Result<BTreeSet<OsString>> {
        let path = tree.join(folder);
        let entries = match readable(&path, || fs::read_dir(&path)) {
            Ok(entries) => entries,
            // Not in this half of the overlay, or closed to commands as it is to the guest.
            Err(error)
                if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::PermissionDenied) =>
            {
                return Ok(BTreeSet::new());
            }
            Err(error) => return Err(at(folder, error)),
        };
        let mut names = entries.map(|entry| Ok(entry?.file_name())).collect::<io::Result<BTreeSet<_>>>()?;
        let folder = self.root.join(folder);
        names.retain(|name| (self.with_git || name != ".git") && !self.skipped.contains(&folder.join(name)));
        Ok(names)
    }

    /// Lists a folder before what is in it.
    pub fn changes(&self, found: Found) -> io::Result<()> {
        let (lower, upper) = (Path::new(LOWER), Path::new(UPPER));
        // Only then does an overlay give a folder the inode number of the lower one that it shows.
        let one_filesystem =
            lower.metadata().ok().map(|it| it.dev()) == upper.metadata().ok().map(|it| it.dev());
        // With each folder: whether the lower half has one there, and whether it is that very one.
        let mut folders = vec![(PathBuf::new(), true, true)];
        while let Some((folder, in_lower, is_same)) = folders.pop() {
            let no_stamps = BTreeMap::new();
            let (mut names, stamps) = match &self.before {
                Before::Overlay if is_same => (self.names(upper, &folder)?, &no_stamps),
                Before::Overlay => (self.names(&self.root, &folder)?, &no_stamps),
                Before::Snapshot(all) => {
                    (self.names(&self.root, &folder)?, all.get(&folder).unwrap_or(&no_stamps))
                }
            };
            let on_overlay = matches!(self.before, Before::Overlay);
            if on_overlay && in_lower && !is_same {
                names.extend(self.names(lower, &folder)?);
            }
            names.extend(stamps.keys().cloned());

            for name in names {
                let path = folder.join(&name);
                let metadata =
                    match readable(&self.root.join(&folder), || self.root.join(&path).symlink_metadata()) {
                        Err(error) if error.kind() == io::ErrorKind::NotFound => {
                            found(Entry { path, shape: Shape::Gone, size: 0, changed_at: 0 })?;
                            continue;
                        }
                        other => other.map_err(|error| at(&path, error))?,
                    };
                if metadata.is_dir() {
                    let old = (on_overlay && in_lower).then(|| lower.join(&path).symlink_metadata().ok());
                    let old = old.flatten().filter(Metadata::is_dir);
                    let is_same =
                        one_filesystem && old.as_ref().is_some_and(|old| old.ino() == metadata.ino());
                    folders.push((path.clone(), old.is_some(), is_same));
                }
                if stamps.get(&name) != Some(&Stamp::of(&metadata)) {
                    found(entry(path, &metadata))?;
                }
            }
        }
        Ok(())
    }
}

fn entry(path: PathBuf, metadata: &Metadata) -> Entry {
    let shape = match metadata.file_type() {
        kind if kind.is_dir() => Shape::Folder,
        kind if kind.is_file() || kind.is_symlink() => Shape::File,
        _ => Shape::Gone,
    };
    Entry { path, shape, size: metadata.len(), changed_at: changed_at(metadata) }
}

#[derive(Clone, Copy)]
pub struct Starts {
    guest: i64,
    first_command: i64,
}

/// Tells the files that commands wrote outside the workdir from the image's and the host's.
pub struct Outside {
    born: i64,
    born_exactly: i64,
    first_command: Option<i64>,
    /// Not by path: a new hard link changes the stamp under a file's other names too.
    ours: HashSet<Stamp>,
}

impl Outside {
    pub fn new() -> Self {
        Self {
            born: file_clock(),
            born_exactly: nanoseconds(ClockId::Realtime),
            first_command: None,
            ours: HashSet::new(),
        }
    }

    pub fn starts(&self) -> Starts {
        Starts { guest: self.born, first_command: self.first_command.unwrap_or(self.born) }
    }

    /// A start that comes after all that has been written so far.
    pub fn starts_now(&self) -> Starts {
        wait_for_file_clock(nanoseconds(ClockId::Realtime));
        Starts { guest: self.born, first_command: file_clock() }
    }

    /// With `exactly`, nothing that the engine wrote before the guest started can pass for a command's.
    pub fn note_command(&mut self, exactly: bool) {
        if exactly && self.first_command.is_none() {
            wait_for_file_clock(self.born_exactly);
        }
        self.first_command.get_or_insert_with(file_clock);
    }

    /// For when those so far wrote nothing.
    pub fn forget_commands(&mut self) {
        self.first_command = None;
    }

    /// What the guest writes just before the first command bears the same time as what that command writes.
    pub fn note_ours(&mut self, path: &Path) {
        if let Ok(metadata) = path.symlink_metadata() {
            self.ours.insert(Stamp::of(&metadata));
        }
    }

    /// Covers the workdir too, and what no other scan looks at.
    pub fn fingerprint(&self) -> u64 {
        let (mut hasher, mut newest) = (DefaultHasher::new(), 0);
        walk_written(Starts { guest: self.born, first_command: self.born }, None, |path, metadata| {
            (path, Stamp::of(metadata)).hash(&mut hasher);
            newest = newest.max(if metadata.is_file() { changed_at(metadata) } else { 0 });
            true
        });
        // A second write in the same tick would not show.
        wait_for_file_clock(newest);
        for path in ["/", "/dev", "/dev/shm", "/dev/mqueue"].into_iter().chain(ENGINES_FILES) {
            fs::metadata(path).ok().map(|it| (Stamp::of(&it), it.mode())).hash(&mut hasher);
        }
        // A closed connection keeps its port for a minute, and shows in the loopback's traffic.
        for file in ["sysvipc/shm", "sysvipc/sem", "sysvipc/msg", "net/dev"] {
            fs::read(Path::new("/proc").join(file)).ok().hash(&mut hasher);
        }
        hasher.finish()
    }

    pub fn written(&self, workdir: &Path, found: Found) -> io::Result<()> {
        let (mut outcome, mut listed) = (Ok(()), 0);
        walk_written(self.starts(), Some(workdir), |path, metadata| {
            if metadata.is_file() && !self.ours.contains(&Stamp::of(metadata)) {
                outcome = found(entry(path.components().skip(1).collect(), metadata));
                listed += 1;
            }
            outcome.is_ok() && listed < 50_000
        });
        outcome
    }
}

/// Visits all that changed since the first command, on every writable mount, until `visit` says no more.
pub fn walk_written(since: Starts, skipped: Option<&Path>, mut visit: impl FnMut(&Path, &Metadata) -> bool) {
    let mounts = mounts();
    let root = PathBuf::from("/");
    // A write copies its folders into an overlay's upper half, so an older folder holds no write.
    let mut folders = vec![(root.clone(), mounts.overlays.contains(&root))];
    while let Some((folder, on_overlay)) = folders.pop() {
        for entry in readable(&folder, || fs::read_dir(&folder)).into_iter().flatten().flatten() {
            let path = entry.path();
            if mounts.foreign.contains(&path) || skipped == Some(&path) {
                continue;
            }
            let Ok(metadata) = entry.metadata() else { continue };
            if changed_at(&metadata) >= since.first_command && !visit(&path, &metadata) {
                return;
            }
            let leads_to_mount = || mounts.writable.iter().any(|mount| mount.starts_with(&path));
            if metadata.is_dir() && (!on_overlay || changed_at(&metadata) >= since.guest || leads_to_mount())
            {
                let on_overlay = if mounts.writable.contains(&path) {
                    mounts.overlays.contains(&path)
                } else {
                    on_overlay
                };
                folders.push((path, on_overlay));
            }
        }
    }
}

#[derive(Default)]
struct Mounts {
    /// The kernel's and the host's: never a command's work.
    foreign: HashSet<PathBuf>,
    writable: HashSet<PathBuf>,
    overlays: HashSet<PathBuf>,
}

fn mounts() -> Mounts {
    let mut mounts = Mounts::default();
    let engines_own = ["/proc", "/sys", "/dev", "/veridiff/.overlay"].into_iter().chain(ENGINES_FILES);
    mounts.foreign.extend(engines_own.map(PathBuf::from));
    for line in String::from_utf8_lossy(&fs::read("/proc/self/mounts").unwrap_or_default()).lines() {
        let [_, point, filesystem, options, ..] = line.split(' ').collect::<Vec<_>>()[..] else { continue };
        let point = PathBuf::from(point.replace("\\040", " "));
        if filesystem == "overlay" {
            mounts.overlays.insert(point.clone());
        }
        if options.starts_with("ro") { &mut mounts.foreign } else { &mut mounts.writable }.insert(point);
    }
    mounts
}
