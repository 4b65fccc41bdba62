//! Tells a memory kill at a cgroup's own limit from one for a shortage above it.

use std::fs;
use std::path::{Path, PathBuf};

use super::protocol::Halt;

/// The kernel charges in batches, so a cgroup can be full a little below its limit.
const SLACK: u64 = 4 << 20;
/// A command can take this much between two measurements.
const QUICK_GROWTH: u64 = 512 << 20;

/// What each version calls its files.
struct Files {
    events: &'static str,
    used: &'static str,
    limit: &'static str,
}

const VERSION_1: Files =
    Files { events: "memory.oom_control", used: "memory.usage_in_bytes", limit: "memory.limit_in_bytes" };
const VERSION_2: Files = Files { events: "memory.events", used: "memory.current", limit: "memory.max" };

/// A memory cgroup of either version. Counts that it lacks are zero.
pub struct Cgroup {
    folder: PathBuf,
    files: Files,
}

#[derive(Clone, Copy, Default)]
pub struct Counts {
    kills: u64,
    /// How often it needed more than its limit.
    refusals: u64,
}

impl Cgroup {
    pub fn at(folder: &Path) -> Option<Self> {
        let files = [VERSION_1, VERSION_2].into_iter().find(|files| folder.join(files.events).exists())?;
        Some(Self { folder: folder.into(), files })
    }

    pub fn of_this_sandbox() -> Option<Self> {
        ["/sys/fs/cgroup/memory", "/sys/fs/cgroup"].iter().find_map(|folder| Self::at(folder.as_ref()))
    }

    fn read(&self, file: &str) -> Option<String> {
        fs::read_to_string(self.folder.join(file)).ok()
    }

    fn number(&self, file: &str) -> Option<u64> {
        self.read(file)?.trim().parse().ok()
    }

    pub fn counts(&self) -> Counts {
        Counts { kills: self.event("oom_kill "), refusals: self.refusals() }
    }

    fn event(&self, name: &str) -> u64 {
        field(&self.read(self.files.events).unwrap_or_default(), name)
    }

    fn refusals(&self) -> u64 {
        if self.files.events == VERSION_2.events {
            return self.event("oom ");
        }
        ["memory.failcnt", "memory.memsw.failcnt"].iter().filter_map(|file| self.number(file)).sum()
    }

    /// Why a process was killed since `before`, if one was.
    pub fn kill_since(&self, before: Counts) -> Option<Halt> {
        let refusals = (self.event("oom_kill ") > before.kills).then(|| self.refusals())?;
        // Recent kernels count no refusals in version 1, where swap is limited too.
        let was_full = refusals > before.refusals || refusals == 0 && self.peaked_at_limit();
        Some(if was_full { Halt::Memory } else { Halt::HostMemory })
    }

    pub fn has_been_full(&self) -> bool {
        self.refusals() > 0 || self.peaked_at_limit()
    }

    fn peaked_at_limit(&self) -> bool {
        ["memory", "memory.memsw"].iter().any(|counter| {
            let peak = self.number(&format!("{counter}.max_usage_in_bytes"));
            let limit = self.number(&format!("{counter}.limit_in_bytes"));
            peak.zip(limit).is_some_and(|(peak, limit)| peak.saturating_add(SLACK) >= limit)
        })
    }

    /// Whether it could be at its limit before the next look.
    pub fn is_near_limit(&self) -> bool {
        let (used, limit) = (self.number(self.files.used), self.number(self.files.limit));
        used.zip(limit).is_some_and(|(used, limit)| limit.saturating_sub(used) <= QUICK_GROWTH.max(limit / 4))
    }
}

/// The memory kills of the whole machine.
pub fn machine_kills() -> u64 {
    field(&fs::read_to_string("/proc/vmstat").unwrap_or_default(), "oom_kill ")
}

/// The number after `name`, in a file of the kernel's with one on each line.
pub fn field(text: &str, name: &str) -> u64 {
    let value = text.lines().find_map(|line| line.strip_prefix(name));
    value.and_then(|value| value.split_whitespace().next()?.parse().ok()).unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_full_cgroup_is_to_blame_for_its_kill() {
        let version_1 = |peak, refusals| {
            vec![
                ("memory.oom_control", "oom_kill_disable 0\noom_kill 1\n"),
                ("memory.limit_in_bytes", "134217728\n"),
                ("memory.max_usage_in_bytes", peak),
                ("memory.failcnt", refusals),
            ]
        };
        let rows = [
            (vec![("memory.events", "max 9\noom 0\noom_kill 0\n")], None),
            (vec![("memory.events", "max 9\noom 1\noom_kill 1\n")], Some(Halt::Memory)),
            (vec![("memory.events", "max 9\noom 0\noom_kill 1\n")], Some(Halt::HostMemory)),
            (version_1("134217728\n", "0\n"), Some(Halt::Memory)),
            (version_1("134217728\n", "30\n"), Some(Halt::Memory)),
            (version_1("90000000\n", "0\n"), Some(Halt::HostMemory)),
        ];
        for (files, expected) in rows {
            let folder = tempfile::tempdir().unwrap();
            files.iter().for_each(|(name, text)| fs::write(folder.path().join(name), text).unwrap());
            assert_eq!(
                Cgroup::at(folder.path()).unwrap().kill_since(Counts::default()),
                expected,
                "{files:?}"
            );
        }
    }
}
