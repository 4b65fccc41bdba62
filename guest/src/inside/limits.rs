//! Notices that a command has hit a limit, and enforces those that the kernel cannot.

use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use super::disk::Disk;
use super::memory::{self, Cgroup, Counts, field};
use super::protocol::{Bounds, Halt, Outcome};

/// How often a running command is measured. Its end is seen at once.
pub const TICK: Duration = Duration::from_millis(100);

/// About the least that a new thread takes, and so how fast a command can near its limit on them.
const ONE_FORK: Duration = Duration::from_micros(25);

/// At most, before a command starts.
const GUEST_THREADS: u64 = 16;

const REFUSED_FORKS: [&str; 2] = ["/sys/fs/cgroup/pids/pids.events", "/sys/fs/cgroup/pids.events"];

pub struct Meter<'a> {
    bounds: Bounds,
    disk: Disk<'a>,
    /// With its counts at the start.
    cgroup: Option<(Cgroup, Counts)>,
    /// At the start. Only read where there is no cgroup to ask.
    machine_kills: Option<u64>,
    refused_forks: u64,
    next_tick: Instant,
    /// The threads at the last count, and the newest process id then.
    counted: (u64, u64),
    /// Whether the memory limit was near at the last tick, unless that has been asked since.
    nearness: Option<bool>,
}

impl<'a> Meter<'a> {
    pub fn new(bounds: Bounds, disk: Disk<'a>) -> Self {
        let cgroup = Cgroup::of_this_sandbox();
        Self {
            bounds,
            machine_kills: cgroup.is_none().then(memory::machine_kills),
            nearness: cgroup.as_ref().map(Cgroup::is_near_limit),
            cgroup: cgroup.map(|cgroup| {
                let counts = cgroup.counts();
                (cgroup, counts)
            }),
            refused_forks: refused_forks(),
            counted: (GUEST_THREADS, bounds.pids.map_or(0, |_| newest_pid())),
            next_tick: Instant::now() + disk.pause(),
            disk,
        }
    }

    pub fn pause(&self) -> Duration {
        let room = self.bounds.pids.map_or(u64::MAX, |limit| limit.saturating_sub(self.counted.0));
        let to_fill_it = ONE_FORK * room.clamp(80, 1 << 20) as u32;
        self.next_tick.saturating_duration_since(Instant::now()).min(to_fill_it)
    }

    pub fn take_nearness(&mut self) -> Option<bool> {
        self.nearness.take()
    }

    pub fn during(&mut self) -> Option<Halt> {
        if Instant::now() < self.next_tick {
            // A burst can come and go between two ticks. Ids are given out in order, which bounds it cheaply.
            let (limit, (threads, newest)) = (self.bounds.pids?, self.counted);
            let at_most = threads.saturating_add(newest_pid().wrapping_sub(newest));
            return if at_most >= limit { self.processes() } else { None };
        }
        let halt = self.processes().or_else(|| self.kernels_limits()).or_else(|| self.disk.look());
        self.nearness = self.cgroup.as_ref().map(|(cgroup, _)| cgroup.is_near_limit());
        self.next_tick = Instant::now() + self.disk.pause();
        halt
    }

    /// Completes the outcome of a command that printed `output` bytes.
    pub fn after(&mut self, outcome: &mut Outcome, output: u64) {
        let was_killed = outcome.signal == Some(libc::SIGKILL) || outcome.code == Some(128 + libc::SIGKILL);
        let by_machine =
            was_killed && self.machine_kills.is_some_and(|before| memory::machine_kills() > before);
        outcome.halt =
            outcome.halt.or_else(|| self.kernels_limits()).or(by_machine.then_some(Halt::HostMemory));
        self.disk.review(outcome, output);
    }

    fn kernels_limits(&self) -> Option<Halt> {
        let kill = self.cgroup.as_ref().and_then(|(cgroup, before)| cgroup.kill_since(*before));
        kill.or_else(|| (refused_forks() > self.refused_forks).then_some(Halt::Processes))
    }

    /// Adds up the processes, where no cgroup does.
    pub fn processes(&mut self) -> Option<Halt> {
        self.bounds.memory.or(self.bounds.pids)?;
        // A cgroup's count would include the process that holds the sandbox's namespaces.
        let (mut resident, mut threads, newest) = (Vec::new(), 1, newest_pid());
        let is_pid = |entry: &fs::DirEntry| entry.file_name().as_encoded_bytes()[0].is_ascii_digit();
        for process in fs::read_dir("/proc").ok()?.flatten().filter(is_pid) {
            let status = fs::read(process.path().join("status")).unwrap_or_default();
            let status = String::from_utf8_lossy(&status);
            resident
                .push((process.path(), 1024 * (field(&status, "RssAnon:") + field(&status, "RssShmem:"))));
            threads += field(&status, "Threads:");
        }
        self.counted = (threads, newest);
        // The first sum is cheap, but counts a shared page once for each process.
        if let Some(limit) = self.bounds.memory
            && resident.iter().map(|(_, bytes)| bytes).sum::<u64>() > limit
            && resident.iter().map(|(process, bytes)| share(process, *bytes)).sum::<u64>() > limit
        {
            return Some(Halt::Memory);
        }
        self.bounds.pids.is_some_and(|limit| threads >= limit).then_some(Halt::Processes)
    }
}

/// A process's part of the pages that it holds. One that hides them is charged all that is `resident`.
fn share(process: &Path, resident: u64) -> u64 {
    match fs::read_to_string(process.join("smaps_rollup")) {
        Ok(pages) if pages.contains("Pss_Anon:") => {
            1024 * (field(&pages, "Pss_Anon:") + field(&pages, "Pss_Shmem:"))
        }
        Err(_) if !process.exists() => 0,
        _ => resident,
    }
}

/// In this sandbox's namespace.
fn newest_pid() -> u64 {
    let load = fs::read_to_string("/proc/loadavg").unwrap_or_default();
    load.split_whitespace().last().and_then(|id| id.parse().ok()).unwrap_or(0)
}

fn refused_forks() -> u64 {
    REFUSED_FORKS.iter().find_map(|file| fs::read_to_string(file).ok()).map_or(0, |text| field(&text, "max "))
}
