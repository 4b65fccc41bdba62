//! Runs one command, streams its output, and leaves no process behind.

use std::collections::VecDeque;
use std::io::{self, PipeReader, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{Mode, OFlags};
use rustix::process::{Resource, Rlimit, setrlimit};

use super::children::{self, Children};
use super::clock::Stopwatch;
use super::limits::Meter;
use super::needs;
use super::protocol::{CHUNK, Flaw, Halt, Need, Obstacle, Outcome, Reply, Role, Run};
use super::users::{self, Identity};
use super::wire::{Sender, Wire};

/// Who a command runs as.
#[derive(Clone, Copy)]
pub struct Setting {
    pub identity: Identity,
    /// Whether the guest may make user namespaces, which the command then must be kept from.
    pub has_aliases: bool,
}

pub fn run(
    run: &Run,
    setting: Setting,
    children: &mut Children,
    mut meter: Meter,
    wire: &Wire,
) -> io::Result<Outcome> {
    let mut log = HeadAndTail::new(wire.output(), run.output_limit);
    let unmet = needs::unmet(run);
    let mut told = None;
    let mut tell_nearness = |meter: &mut Meter| match meter.take_nearness() {
        Some(near) if told.replace(near) != Some(near) => wire.reply(&Reply::NearMemoryLimit(near)),
        _ => Ok(()),
    };
    tell_nearness(&mut meter)?;
    let (pid, mut pipe) = match spawn(run, setting, false) {
        Ok(started) => started,
        Err(error) => return unstarted(run, error, &mut log),
    };
    let watch = Stopwatch::start();
    let mut outcome = Outcome { unmet, ..Outcome::default() };
    let mut pipe_is_open = true;
    while outcome.halt.is_none() {
        if let Some(status) = children.reap(Some(pid)) {
            (outcome.code, outcome.signal) = (status.exit_status(), status.terminating_signal());
            break;
        }
        let left = run.timeout.saturating_sub(watch.awake());
        let mut watched = [
            PollFd::from_borrowed_fd(wire.stop(), PollFlags::IN),
            PollFd::from_borrowed_fd(children.signals(), PollFlags::IN),
            PollFd::new(&pipe, PollFlags::IN),
        ];
        let pause = Timespec::try_from(left.min(meter.pause())).map_err(io::Error::other)?;
        let count = 2 + usize::from(pipe_is_open);
        rustix::io::retry_on_intr(|| poll(&mut watched[..count], Some(&pause)))?;
        let asked = !watched[0].revents().is_empty();
        pipe_is_open = pipe_is_open && log.take_from(&mut pipe)? != Some(0);
        outcome.halt = if asked {
            Some(Halt::Asked)
        } else if left.is_zero() {
            Some(Halt::Time)
        } else {
            meter.during()
        };
        if outcome.halt.is_none() {
            tell_nearness(&mut meter)?;
        }
    }

    outcome.halt = outcome.halt.or_else(|| meter.processes());
    let leaves_running = run.leave_running && outcome.halt.is_none();
    if !leaves_running {
        children.kill_all_but_services();
    }
    // Bounded, because what is left running may write for ever.
    for _ in 0..64 {
        if log.take_from(&mut pipe)?.unwrap_or(0) == 0 {
            break;
        }
    }
    if leaves_running {
        rustix::io::ioctl_fionbio(&pipe, false)?;
        std::thread::Builder::new().spawn(move || io::copy(&mut pipe, &mut io::sink()))?;
    }
    meter.after(&mut outcome, log.seen);
    outcome.frozen = watch.frozen();
    outcome.truncated = log.finish()?;
    Ok(outcome)
}

/// Returns the process, or for a service its keeper, and its output.
pub fn spawn(run: &Run, setting: Setting, is_service: bool) -> io::Result<(u32, PipeReader)> {
    let (program, arguments) = run.argv.split_first().ok_or_else(|| io::Error::other("an empty command"))?;
    let (reader, writer) = io::pipe()?;
    rustix::io::ioctl_fionbio(&reader, true)?;
    if let Some(user) = setting.identity.owner().filter(|_| !run.privileged) {
        // Or the command could not open /dev/stdout.
        std::os::unix::fs::fchown(&writer, Some(user.uid), Some(user.gid))?;
    }
    let mut command = Command::new(program);
    command.args(arguments).env_clear().envs(&run.env).current_dir(&run.folder);
    command.stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer);
    let (privileged, bounds) = (run.privileged, run.bounds);
    // Outside a user namespace, this limit would count the user's processes on the whole machine.
    let counts_only_ours =
        |_: &u64| std::fs::read_to_string("/proc/self/uid_map").is_ok_and(|map| !map.contains("4294967295"));
    // The kernel keeps no count of the forks that this refuses. So it only stops a runaway, and leaves
    // the meter time to see the real limit passed.
    let processes = bounds.pids.filter(counts_only_ours).map(|limit| limit.saturating_add(limit.max(512)));
    let (assume_identity, has_aliases) = (setting.identity.assumption(), setting.has_aliases);
    let confine = move || {
        if is_service {
            children::leave_a_keeper()?;
        }
        children::mask_sigchld(libc::SIG_UNBLOCK);
        rustix::process::setsid()?;
        // When memory runs out, the kernel should pick the command and spare the guest.
        let _ = rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::Dumpable);
        let _ =
            rustix::fs::open(c"/proc/self/oom_score_adj", OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty())
                .and_then(|score| rustix::io::write(score, b"1000"));
        // One block over, so that a file which hits this limit is also seen to pass the disk limit.
        let file_size = Some(bounds.disk.saturating_add(4096));
        for (resource, limit) in
            [(Resource::Core, Some(0)), (Resource::Fsize, file_size), (Resource::Nproc, processes)]
        {
            if limit.is_some() {
                let _ = setrlimit(resource, Rlimit { current: limit, maximum: limit });
            }
        }
        if !privileged {
            assume_identity()?;
        }
        // An emulator or gVisor may take no filter.
        users::forbid_namespaces().or_else(|error| if has_aliases { Err(error) } else { Ok(()) })
    };
    // SAFETY: the closure makes system calls only.
    let child = unsafe { command.pre_exec(confine) }.spawn()?;
    Ok((child.id(), reader))
}

/// A program that cannot be run ends as it would in a shell.
fn unstarted(run: &Run, error: io::Error, log: &mut HeadAndTail) -> io::Result<Outcome> {
    let (code, why, flaw) = match error.raw_os_error() {
        Some(libc::ENOENT | libc::ENOTDIR | libc::ELOOP) => (127, "not found".to_string(), Flaw::Missing),
        Some(libc::EACCES | libc::EISDIR) => (126, error.to_string(), Flaw::NotExecutable),
        Some(libc::ENOEXEC | libc::ELIBBAD) => (126, error.to_string(), Flaw::UnknownFormat),
        _ => return Err(error),
    };
    writeln!(log.output, "sh: {}: {why}", run.argv[0])?;
    let need = Need { name: run.argv[0].clone(), folder: run.folder.clone(), role: Role::Program };
    let refused = needs::refusal(&need, run).unwrap_or(Obstacle { need, flaw });
    Ok(Outcome { code: Some(code), refused: Some(refused), ..Outcome::default() })
}

/// Sends the first half of the limit as it comes, and the last half at the end.
struct HeadAndTail {
    output: Sender,
    half: usize,
    seen: u64,
    tail: VecDeque<u8>,
    buffer: Vec<u8>,
}

impl HeadAndTail {
    fn new(output: Sender, limit: u64) -> Self {
        Self {
            output,
            half: (limit / 2) as usize,
            seen: 0,
            tail: VecDeque::new(),
            buffer: vec![0; 2 * CHUNK],
        }
    }

    /// Reads once. `None` means nothing for now, and `Some(0)` the end.
    fn take_from(&mut self, pipe: &mut PipeReader) -> io::Result<Option<usize>> {
        let length = match pipe.read(&mut self.buffer) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(None),
            other => other?,
        };
        let room = (self.half as u64).saturating_sub(self.seen) as usize;
        let (head, tail) = self.buffer[..length].split_at(room.min(length));
        self.output.write_all(head)?;
        self.tail.write_all(tail)?;
        self.tail.drain(..self.tail.len().saturating_sub(self.half));
        self.seen += length as u64;
        Ok(Some(length))
    }

    /// Says whether anything was left out.
    fn finish(mut self) -> io::Result<bool> {
        let left_out = self.seen.saturating_sub(2 * self.half as u64);
        if left_out > 0 {
            write!(self.output, "\n[veridiff: {left_out} bytes of output left out]\n")?;
        }
        self.output.write_all(self.tail.make_contiguous())?;
        Ok(left_out > 0)
    }
}
