//! Notices that a command has hit a limit, and enforces those that the kernel cannot.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::protocol::{Bounds, Halt};
use super::scan;

/// How often a running command is measured. Its end is seen at once.
pub const TICK: Duration = Duration::from_millis(100);
/// An empty file counts as this much, so the disk limit also bounds their number.
const LEAST_FILE: u64 = 16 * 1024;
/// With less than this free, a command's failure may be the disk's.
const LEAST_FREE: u64 = 256 * 1024;

const MEMORY_KILLS: [&str; 2] = ["/sys/fs/cgroup/memory/memory.oom_control", "/sys/fs/cgroup/memory.events"];
const REFUSED_FORKS: [&str; 2] = ["/sys/fs/cgroup/pids/pids.events", "/sys/fs/cgroup/pids.events"];

pub struct Meter {
    bounds: Bounds,
    workdir: PathBuf,
    starts: scan::Starts,
    memory_kills: u64,
    refused_forks: u64,
    next_tick: Instant,
    next_walk: Instant,
    /// At the last walk: what the sandbox held, and what its filesystem had free.
    walked: (u64, u64),
}

impl Meter {
    pub fn new(bounds: Bounds, workdir: &Path, starts: scan::Starts) -> Self {
        let soon = Instant::now() + TICK;
        Self {
            bounds,
            workdir: workdir.into(),
            starts,
            memory_kills: counter(MEMORY_KILLS, "oom_kill "),
            refused_forks: counter(REFUSED_FORKS, "max "),
            next_tick: soon,
            next_walk: soon,
            walked: (0, free_space(workdir)),
        }
    }

    pub fn during(&mut self) -> Option<Halt> {
        if Instant::now() < self.next_tick {
            return None;
        }
        let halt = self.processes().or_else(|| self.after());
        self.next_tick = Instant::now() + TICK;
        halt
    }

    pub fn after(&mut self) -> Option<Halt> {
        if counter(MEMORY_KILLS, "oom_kill ") > self.memory_kills {
            Some(Halt::Memory)
        } else if counter(REFUSED_FORKS, "max ") > self.refused_forks {
            Some(Halt::Processes)
        } else {
            self.disk()
        }
    }

    /// Walks the sandbox's files for at most 2% of the time, or when the filesystem has lost
    /// enough space for the limit to be in reach.
    fn disk(&mut self) -> Option<Halt> {
        let free = free_space(&self.workdir);
        let could_hold = self.walked.0.saturating_add(self.walked.1.saturating_sub(free));
        let started = Instant::now();
        if started >= self.next_walk
            || could_hold > self.bounds.disk / 2 + self.walked.0 / 2
            || free < LEAST_FREE
        {
            let mut held = 0;
            scan::walk_written(self.starts, None, |_, metadata| {
                held += (metadata.blocks() * 512).max(LEAST_FILE);
                held <= self.bounds.disk
            });
            self.walked = (held, free);
            self.next_walk = Instant::now() + started.elapsed() * 50;
        }
        if self.walked.0 > self.bounds.disk {
            Some(Halt::Disk)
        } else {
            (free < LEAST_FREE).then_some(Halt::NoSpace)
        }
    }

    fn processes(&self) -> Option<Halt> {
        self.bounds.memory.or(self.bounds.pids)?;
        let (mut memory, mut threads) = (0, 0);
        let is_pid = |entry: &fs::DirEntry| entry.file_name().as_encoded_bytes()[0].is_ascii_digit();
        for process in fs::read_dir("/proc").ok()?.flatten().filter(is_pid) {
            let status = fs::read(process.path().join("status")).unwrap_or_default();
            let status = String::from_utf8_lossy(&status);
            memory += 1024 * (field(&status, "RssAnon:") + field(&status, "RssShmem:"));
            threads += field(&status, "Threads:");
        }
        if self.bounds.memory.is_some_and(|limit| memory > limit) {
            return Some(Halt::Memory);
        }
        // The kernel's count includes the process that holds the sandbox's namespaces.
        self.bounds.pids.is_some_and(|limit| threads + 1 >= limit).then_some(Halt::Processes)
    }
}

fn field(text: &str, name: &str) -> u64 {
    let value = text.lines().find_map(|line| line.strip_prefix(name));
    value.and_then(|value| value.split_whitespace().next()?.parse().ok()).unwrap_or(0)
}

/// A count from whichever version of cgroups is mounted.
fn counter(files: [&str; 2], name: &str) -> u64 {
    files.iter().find_map(|file| fs::read_to_string(file).ok()).map_or(0, |text| field(&text, name))
}

fn free_space(workdir: &Path) -> u64 {
    let free = |path| match rustix::fs::statvfs(path) {
        Ok(stats) if stats.f_files > 0 && stats.f_ffree == 0 => 0,
        Ok(stats) if stats.f_blocks > 0 => stats.f_bavail.saturating_mul(stats.f_frsize),
        _ => u64::MAX,
    };
    free(workdir).min(free(Path::new("/tmp")))
}
