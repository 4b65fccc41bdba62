//! What differs between Linux and macOS as the host. Only `sandbox/embedded/` is not compiled on both.

use std::path::PathBuf;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// Only then are this machine's programs of any use in a sandbox.
pub const IS_LINUX: bool = cfg!(target_os = "linux");

/// On Linux, still this very program after an upgrade has replaced its file.
pub fn this_executable() -> PathBuf {
    if IS_LINUX { "/proc/self/exe".into() } else { std::env::current_exe().unwrap_or_default() }
}

/// The same for the processes of one user that see the same files.
pub fn machine() -> impl serde::Serialize {
    let boot = match IS_LINUX {
        true => std::fs::read_to_string("/proc/sys/kernel/random/boot_id").ok(),
        false => Some(rustix::system::uname().nodename().to_string_lossy().into()),
    };
    (boot, std::fs::read_link("/proc/self/ns/mnt").ok(), rustix::process::getuid().as_raw())
}

/// The usual soft limit is 1024 open files on Linux, and 256 on macOS.
pub fn allow_many_files() {
    /// macOS has no hard limit, and refuses a soft one above this.
    const OPEN_MAX: u64 = 10240;
    let files = getrlimit(Resource::Nofile);
    let wanted = files.maximum.unwrap_or(OPEN_MAX);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: files.current.map(|it| it.max(wanted)), ..files });
}
