//! Holds a command to its disk limit, and notices when the host's disk fills first.

use std::fs::{File, Metadata};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use super::limits::TICK;
use super::memory::field;
use super::protocol::{Halt, Outcome};
use super::{renames, scan};

/// An empty file counts as this much, so the disk limit also bounds their number.
const LEAST_FILE: u64 = 16 * 1024;
/// With less than this free, a command's failure may be the disk's.
const LEAST_FREE: u64 = 256 * 1024;
/// Less than this can be filled and freed again within a tick.
const TIGHT: u64 = 256 << 20;

static EXCUSED: AtomicU64 = AtomicU64::new(0);

/// For a file that the guest itself is about to copy, which is not the command's doing.
pub fn excuse(file: &Metadata) {
    EXCUSED.fetch_add(weight(file), Ordering::Relaxed);
}

fn weight(file: &Metadata) -> u64 {
    (file.blocks() * 512).max(LEAST_FILE)
}

/// The kernel's count of what the guest and its ended children wrote, to files or elsewhere.
pub struct Writes(Option<File>);

impl Writes {
    /// Call it while the guest may still open its own entries in /proc.
    pub fn open() -> Self {
        Self(File::open("/proc/self/io").ok())
    }

    fn bytes(&self) -> u64 {
        let mut text = [0; 512];
        let length = self.0.as_ref().and_then(|file| file.read_at(&mut text, 0).ok()).unwrap_or(0);
        field(&String::from_utf8_lossy(&text[..length]), "wchar:")
    }
}

pub struct Disk<'a> {
    limit: u64,
    workdir: PathBuf,
    starts: scan::Starts,
    writes: &'a Writes,
    written_before: u64,
    free_before: u64,
    free: u64,
    least_free: u64,
    next_walk: Instant,
    /// What the sandbox held at the last walk, and what its filesystem had free then.
    held: u64,
    free_at_walk: u64,
}

impl<'a> Disk<'a> {
    pub fn new(limit: u64, workdir: &Path, starts: scan::Starts, writes: &'a Writes) -> Self {
        let free = free_space(workdir);
        Self {
            limit,
            workdir: workdir.into(),
            starts,
            writes,
            written_before: writes.bytes(),
            free_before: free,
            free,
            least_free: free,
            next_walk: Instant::now() + TICK,
            held: 0,
            free_at_walk: free,
        }
    }

    /// How long until the next look: the less room is left, the sooner.
    pub fn pause(&self) -> Duration {
        TICK.mul_f64((self.free as f64 / TIGHT as f64).clamp(0.02, 1.0))
    }

    /// Walks the sandbox's files for at most 2% of the time, or when the filesystem has lost
    /// enough space for the limit to be in reach.
    pub fn look(&mut self) -> Option<Halt> {
        self.free = free_space(&self.workdir);
        self.least_free = self.least_free.min(self.free);
        let could_hold = self.held.saturating_add(self.free_at_walk.saturating_sub(self.free));
        let (started, is_full) = (Instant::now(), self.free < LEAST_FREE);
        let is_due = started >= self.next_walk || could_hold > self.limit / 2 + self.held / 2 || is_full;
        // A folder that is being rebuilt stands under two names.
        if is_due && let Some(_whole) = renames::hold_off() {
            let mut held = 0u64;
            let own = |held: u64| held.saturating_sub(EXCUSED.load(Ordering::Relaxed));
            scan::walk_written(self.starts, None, |_, metadata| {
                held += weight(metadata);
                own(held) <= self.limit
            });
            (self.held, self.free_at_walk) = (own(held), self.free);
            self.next_walk = Instant::now() + (started.elapsed() * 50).max(TICK / 2);
        }
        if self.held > self.limit { Some(Halt::Disk) } else { is_full.then_some(Halt::NoSpace) }
    }

    /// Counts only processes that have ended. `output` was written twice: by them, and by the guest.
    fn written(&self, output: u64) -> u64 {
        self.writes.bytes().saturating_sub(self.written_before).saturating_sub(2 * output)
    }

    /// Has the last word on a command whose processes are gone, and which printed `output` bytes.
    pub fn review(&mut self, outcome: &mut Outcome, output: u64) {
        outcome.halt = outcome.halt.or_else(|| self.look());
        let written = self.written(output);
        // It had room for its whole limit and wrote more, though the files may be gone by now.
        if self.free_before > self.limit && written > self.limit {
            outcome.halt = outcome.halt.map(|halt| if halt == Halt::NoSpace { Halt::Disk } else { halt });
            return;
        }
        // A program that meets a full disk often deletes its file at once, so that no look finds it full.
        let reach = written.saturating_add(LEAST_FREE);
        outcome.could_have_filled_disk = reach >= self.least_free;
        let saw_room_go = self.least_free < self.free_before / 4;
        let failed_on_tight_disk = outcome.code != Some(0) && self.free_before < TIGHT;
        if outcome.halt.is_none() && reach >= self.free_before && (saw_room_go || failed_on_tight_disk) {
            outcome.halt = Some(Halt::NoSpace);
        }
    }
}

fn free_space(workdir: &Path) -> u64 {
    let free = |path| match rustix::fs::statvfs(path) {
        Ok(stats) if stats.f_files > 0 && stats.f_ffree == 0 => 0,
        Ok(stats) if stats.f_blocks > 0 => stats.f_bavail.saturating_mul(stats.f_frsize),
        _ => u64::MAX,
    };
    free(workdir).min(free(Path::new("/tmp")))
}
