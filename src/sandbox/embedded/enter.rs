//! What a keeper does for each sandbox. Its child enters the namespaces and becomes the guest; it
//! stays outside and cleans up, so that even a killed runner leaves nothing.

use std::convert::Infallible;
use std::fs;
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::net::{AddressFamily, SocketType};
use rustix::process::{self, Pid, Signal, WaitOptions};
use rustix::thread::{self, CapabilitySet, CapabilitySets, UnshareFlags};

use super::cgroup::Cgroups;
use super::{Blueprint, mounts, seccomp};
use crate::error::{Context, Problem, Result};
use crate::guest::protocol::Halt;

/// How a sandbox ended. Only after the first does its keeper take another.
pub const CLEAN: u8 = 0;
pub const UNCLEAN: u8 = 1;
pub const OUT_OF_MEMORY: u8 = 10;
pub const HOST_OUT_OF_MEMORY: u8 = 11;

/// As a main thread has.
const STACK_BYTES: usize = 8 << 20;

/// The same as [`crate::sandbox::spec::GUEST_CAPABILITIES`], which the other engines give by name.
const KEPT: CapabilitySet = CapabilitySet::CHOWN
    .union(CapabilitySet::DAC_OVERRIDE)
    .union(CapabilitySet::FOWNER)
    .union(CapabilitySet::KILL)
    .union(CapabilitySet::SETGID)
    .union(CapabilitySet::SETUID)
    .union(CapabilitySet::SETPCAP);

pub(super) fn supervise(blueprint: &Blueprint, is_first: bool) -> Result<u8> {
    let cgroups = Cgroups::create(&blueprint.cgroups)?;
    if blueprint.rootless && is_first {
        become_root().map_err(with_remedy)?;
    }
    let guest = spawn_guest(blueprint, &cgroups).map_err(|error| match error.kind() {
        io::ErrorKind::WouldBlock | io::ErrorKind::OutOfMemory => {
            Problem::new(format!("cannot fork: {error}"))
        }
        _ => with_remedy(Problem::new(format!("cannot make a namespace: {error}"))),
    })?;
    // The runner learns of the guest's end when the last copy of its stdout closes.
    let null = fs::File::open("/dev/null")?;
    rustix::stdio::dup2_stdin(&null)?;
    rustix::stdio::dup2_stdout(&null)?;
    let ended = rustix::io::retry_on_intr(|| process::waitpid(guest, WaitOptions::empty()))?;
    if ended.is_some_and(|(_, status)| status.exit_status() == Some(0)) {
        return Ok(mounts::clear(&blueprint.scratch).map_or(UNCLEAN, |()| CLEAN));
    }
    let was_killed = ended.is_some_and(|(_, status)| status.signaled());
    Ok(match cgroups.memory_kill().filter(|_| was_killed) {
        None => UNCLEAN,
        Some(Halt::Memory) => OUT_OF_MEMORY,
        Some(_) => HOST_OUT_OF_MEMORY,
    })
}

/// The child borrows this process's memory until it starts the guest, which costs less than a copy.
fn spawn_guest(blueprint: &Blueprint, cgroups: &Cgroups) -> io::Result<Option<Pid>> {
    extern "C" fn child(given: *mut libc::c_void) -> libc::c_int {
        // SAFETY: this is the pair below, whose owner is waiting.
        let (blueprint, cgroups) = unsafe { *given.cast::<(&Blueprint, &Cgroups)>() };
        let Err(problem) = become_guest(blueprint, cgroups);
        let _ = writeln!(io::stderr(), "{}", problem.sentence());
        1
    }
    let (mut given, mut stack) = ((blueprint, cgroups), Box::<[u128]>::new_uninit_slice(STACK_BYTES / 16));
    let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::CLONE_NEWPID | libc::SIGCHLD;
    // SAFETY: this process has one thread, which stands still until the child has let go of the memory.
    match unsafe { libc::clone(child, stack.as_mut_ptr_range().end.cast(), flags, (&raw mut given).cast()) } {
        -1 => Err(io::Error::last_os_error()),
        pid => Ok(Pid::from_raw(pid)),
    }
}

fn unshare(namespaces: UnshareFlags) -> Result<()> {
    // SAFETY: the file table stays shared, and this process has one thread.
    unsafe { thread::unshare_unsafe(namespaces) }.context(|| "cannot make a namespace")
}

/// Root of a new user namespace, which outside it is still the user who ran veridiff.
fn become_root() -> Result<()> {
    let (uid, gid) = (process::geteuid().as_raw(), process::getegid().as_raw());
    unshare(UnshareFlags::NEWUSER)?;
    for (file, line) in
        [("setgroups", "deny".into()), ("uid_map", format!("0 {uid} 1")), ("gid_map", format!("0 {gid} 1"))]
    {
        fs::write(format!("/proc/self/{file}"), line).context(|| "cannot make a user namespace")?;
    }
    Ok(())
}

fn with_remedy(problem: Problem) -> Problem {
    let restricted = fs::read_to_string("/proc/sys/kernel/apparmor_restrict_unprivileged_userns");
    problem.help(if restricted.is_ok_and(|setting| setting.trim() == "1") {
        "AppArmor restricts user namespaces here, as on Ubuntu 24.04: give veridiff a profile with `userns,` \
         (see docs/sandbox.md), or run `sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0`, \
         or use --engine docker"
    } else {
        "allow user namespaces (`user.max_user_namespaces`; a container needs --privileged), \
         or use --engine docker, which from a container takes an `image`"
    })
}

fn become_guest(blueprint: &Blueprint, cgroups: &Cgroups) -> Result<Infallible> {
    process::set_parent_process_death_signal(Some(Signal::KILL))?;
    // With no controlling terminal, there is none to push keystrokes into.
    process::setsid()?;
    process::umask(rustix::fs::Mode::from_raw_mode(0o022));
    // Before the limits apply, since a copy is not the command's doing.
    mounts::prepare_tree(blueprint)?;
    cgroups.join()?;
    let mut namespaces =
        UnshareFlags::NEWNS | UnshareFlags::NEWUTS | UnshareFlags::NEWIPC | UnshareFlags::NEWCGROUP;
    namespaces.set(UnshareFlags::NEWNET, !blueprint.open_network);
    unshare(namespaces).map_err(with_remedy)?;
    rustix::system::sethostname(b"veridiff")?;
    if !blueprint.open_network {
        raise_loopback().context(|| "cannot bring up the loopback interface")?;
        // For this namespace alone, as Docker does, so that a service can have port 80.
        let _ = fs::write("/proc/sys/net/ipv4/ip_unprivileged_port_start", "0");
    }
    mounts::build(blueprint, cgroups)?;

    // It takes this one to map root into a user namespace.
    let wanted = if blueprint.aliases { KEPT | CapabilitySet::SETFCAP } else { KEPT };
    for capability in
        (0..64).map(|bit| CapabilitySet::from_bits_retain(1 << bit)).filter(|it| !wanted.contains(*it))
    {
        match thread::remove_capability_from_bounding_set(capability) {
            // Past the last one that this kernel has.
            Err(rustix::io::Errno::INVAL) => break,
            other => other?,
        }
    }
    if !blueprint.rootless {
        thread::set_thread_groups(&[])?;
    }
    let kept = wanted & thread::capabilities(None)?.permitted;
    thread::set_capabilities(
        None,
        CapabilitySets { effective: kept, permitted: kept, inheritable: CapabilitySet::empty() },
    )?;
    // SAFETY: it only marks descriptors, such as those that the runner inherited, to close on exec.
    if unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC) } != 0 {
        return Err(io::Error::last_os_error()).context(|| "cannot close inherited files");
    }
    seccomp::install(blueprint.aliases).context(|| "cannot install the seccomp filter")?;
    let error = Command::new(&blueprint.argv[0]).args(&blueprint.argv[1..]).arg(crate::guest::ROLE).exec();
    Err(error).context(|| "cannot start the guest; is the cache on a noexec filesystem?")
}

fn raise_loopback() -> io::Result<()> {
    let socket = rustix::net::socket(AddressFamily::INET, SocketType::DGRAM, None)?;
    // SAFETY: all zeroes is a valid `ifreq`, and the call reads only that.
    unsafe {
        let mut request: libc::ifreq = std::mem::zeroed();
        request.ifr_name[..2].copy_from_slice(&[b'l' as libc::c_char, b'o' as libc::c_char]);
        request.ifr_ifru.ifru_flags = (libc::IFF_UP | libc::IFF_RUNNING) as libc::c_short;
        if libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &request) != 0 {
            return Err(io::Error::last_os_error());
        }
    }
    Ok(())
}
