//! The sandbox's processes: collecting those that end, and ending the rest.
//!
//! A service runs below a *keeper*, which adopts whatever it leaves in the background. So a service
//! is exactly its keeper's descendants, and lives as long as the keeper does.

use std::collections::HashMap;
use std::os::fd::{AsFd, BorrowedFd, FromRawFd, OwnedFd};
use std::time::Duration;
use std::{fs, io};

use bstr::ByteSlice;
use rustix::io::Errno;
use rustix::process::{WaitOptions, WaitStatus, wait};

pub struct Children {
    /// Readable when a child has ended.
    signals: OwnedFd,
    /// With each one's status as a shell would give it, once it has ended.
    keepers: HashMap<u32, Option<i32>>,
}

impl Children {
    /// Call it before any thread starts: they inherit the blocked signal.
    pub fn new() -> io::Result<Self> {
        let set = mask_sigchld(libc::SIG_BLOCK);
        // SAFETY: `set` is initialised, and nothing else owns the new descriptor.
        match unsafe { libc::signalfd(-1, &set, libc::SFD_CLOEXEC | libc::SFD_NONBLOCK) } {
            -1 => Err(io::Error::last_os_error()),
            descriptor => {
                Ok(Self { signals: unsafe { OwnedFd::from_raw_fd(descriptor) }, keepers: HashMap::new() })
            }
        }
    }

    pub fn signals(&self) -> BorrowedFd<'_> {
        self.signals.as_fd()
    }

    pub fn add_keeper(&mut self, pid: u32) {
        self.keepers.insert(pid, None);
    }

    pub fn status_of_keeper(&mut self, pid: u32) -> Option<i32> {
        self.reap(None);
        self.keepers.get(&pid).copied().flatten()
    }

    /// Collects the children that have ended, up to `main`, whose status it returns.
    pub fn reap(&mut self, main: Option<u32>) -> Option<WaitStatus> {
        let _ = rustix::io::read(&self.signals, &mut [0; 1024]);
        while let Ok(Some((pid, status))) = wait(WaitOptions::NOHANG) {
            let pid = pid.as_raw_pid().cast_unsigned();
            if Some(pid) == main {
                return Some(status);
            }
            if let Some(ended @ None) = self.keepers.get_mut(&pid) {
                *ended = Some(as_in_a_shell(status));
            }
        }
        None
    }

    /// Every orphan becomes a child of PID 1, so having no children means that nothing else runs.
    pub fn kill_all(&mut self) {
        self.keepers.clear();
        loop {
            signal(-1, libc::SIGKILL);
            if !matches!(wait(WaitOptions::empty()), Ok(_) | Err(Errno::INTR)) {
                return;
            }
            while let Ok(Some(_)) = wait(WaitOptions::NOHANG) {}
        }
    }

    pub fn kill_all_but_services(&mut self) {
        if self.keepers.is_empty() {
            return self.kill_all();
        }
        // A process that stands still cannot fork its way past the list.
        signal(-1, libc::SIGSTOP);
        loop {
            let all = processes();
            let is_kept = |pid: u32| {
                let line = std::iter::successors(Some(pid), |pid| all.get(pid).map(|it| it.parent));
                line.take(all.len()).any(|pid| self.keepers.get(&pid) == Some(&None))
            };
            let doomed: Vec<_> = all.iter().filter(|(pid, _)| **pid != 1 && !is_kept(**pid)).collect();
            doomed.iter().for_each(|(pid, _)| signal(pid.cast_signed(), libc::SIGKILL));
            self.reap(None);
            if doomed.iter().all(|(_, process)| process.is_zombie) {
                break;
            }
            std::thread::sleep(Duration::from_millis(1));
        }
        signal(-1, libc::SIGCONT);
    }
}

fn signal(pid: i32, signal: libc::c_int) {
    // SAFETY: no memory is involved, and the guest made sure that it is PID 1.
    unsafe { libc::kill(pid, signal) };
}

fn as_in_a_shell(status: WaitStatus) -> i32 {
    status.exit_status().or(status.terminating_signal().map(|signal| 128 + signal)).unwrap_or(0)
}

struct Process {
    parent: u32,
    is_zombie: bool,
}

fn processes() -> HashMap<u32, Process> {
    let read = |entry: fs::DirEntry| {
        let pid = entry.file_name().to_str()?.parse().ok()?;
        let stat = fs::read(entry.path().join("stat")).ok()?;
        // The name before these may hold anything.
        let mut fields = stat.rsplit_once_str(")")?.1.to_str().ok()?.split_whitespace();
        let is_zombie = fields.next()? == "Z";
        Some((pid, Process { parent: fields.next()?.parse().ok()?, is_zombie }))
    };
    fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(read).collect()
}

pub fn mask_sigchld(how: libc::c_int) -> libc::sigset_t {
    // SAFETY: `sigemptyset` initialises the set before it is read.
    unsafe {
        let mut set = std::mem::zeroed();
        libc::sigemptyset(&mut set);
        libc::sigaddset(&mut set, libc::SIGCHLD);
        libc::pthread_sigmask(how, &set, std::ptr::null_mut());
        set
    }
}

/// For a process that is about to execute a service. It returns in a child, and stays behind as the
/// keeper until that child fails or nothing of it is left. It makes system calls only.
pub fn leave_a_keeper() -> io::Result<()> {
    rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
    // SAFETY: this process has one thread.
    let main = match unsafe { libc::fork() } {
        -1 => return Err(io::Error::last_os_error()),
        0 => return Ok(()),
        pid => pid,
    };
    // SAFETY: it never returns, so nothing uses the descriptors again.
    unsafe {
        (0..1024).for_each(|descriptor| _ = libc::close(descriptor));
        loop {
            match wait(WaitOptions::empty()) {
                Ok(Some((pid, status))) if pid.as_raw_pid() == main && as_in_a_shell(status) != 0 => {
                    libc::_exit(as_in_a_shell(status))
                }
                Ok(_) | Err(Errno::INTR) => {}
                Err(_) => libc::_exit(0),
            }
        }
    }
}
