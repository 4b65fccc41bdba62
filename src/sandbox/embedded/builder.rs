//! One process that forks another for each sandbox. The runner has threads, and so cannot; and to load the
//! program anew for each would cost as much as its mounts.

use std::fs::File;
use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::net::Shutdown;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::{ExitCode, Stdio};
use std::sync::{Mutex, MutexGuard, PoisonError};

use rustix::net::{
    self, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage,
    SendFlags,
};
use rustix::process::{self, Pid, Signal, WaitOptions};
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;
use tokio::process::{Child, Command};

use super::{Blueprint, enter};
use crate::error::Result;

/// The first argument that selects this role.
pub const ROLE: &str = "__enter";
/// An order is one byte with these: stdin, stdout, stderr, and a socket to the runner.
const DESCRIPTORS: usize = 4;

/// It ends when its socket closes, as when the runner dies.
#[derive(Default)]
pub(super) struct Builder(Mutex<Option<(Child, UnixStream)>>);

/// The process that builds one sandbox, waits for its guest, and cleans up.
pub(super) struct Keeper {
    socket: tokio::net::UnixStream,
    /// First its process id, and last its exit status.
    told: Vec<u8>,
    pub(super) stderr: pipe::Receiver,
}

impl Builder {
    fn running(&self) -> MutexGuard<'_, Option<(Child, UnixStream)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// With the keeper come the guest's input and output.
    pub(super) fn start(&self, blueprint: &Blueprint) -> Result<(Keeper, pipe::Sender, pipe::Receiver)> {
        let ((stdin, input), (output, stdout), (errors, stderr)) = (io::pipe()?, io::pipe()?, io::pipe()?);
        let (mut socket, theirs) = UnixStream::pair()?;
        self.order([stdin.into(), stdout.into(), stderr.into(), theirs.into()])?;
        socket.write_all(&serde_json::to_vec(blueprint)?)?;
        socket.shutdown(Shutdown::Write)?;
        socket.set_nonblocking(true)?;
        let keeper = Keeper {
            socket: tokio::net::UnixStream::from_std(socket)?,
            told: Vec::new(),
            stderr: pipe::Receiver::from_owned_fd(errors.into())?,
        };
        Ok((
            keeper,
            pipe::Sender::from_owned_fd(input.into())?,
            pipe::Receiver::from_owned_fd(output.into())?,
        ))
    }

    /// Lets it load while the first image and clone are made. If it cannot, the first order finds out why.
    pub(super) fn start_ahead(&self) {
        let mut running = self.running();
        *running = running.take().or_else(|| spawn().ok());
    }

    fn order(&self, descriptors: [OwnedFd; DESCRIPTORS]) -> io::Result<()> {
        let mut running = self.running();
        // One that was killed is replaced.
        running.take_if(|(child, _)| !matches!(child.try_wait(), Ok(None)));
        let (_, orders) = match &mut *running {
            Some(running) => running,
            None => running.insert(spawn()?),
        };
        let (descriptors, mut space) = (descriptors.each_ref().map(AsFd::as_fd), space());
        let mut control = SendAncillaryBuffer::new(&mut space);
        control.push(SendAncillaryMessage::ScmRights(&descriptors));
        let send = || net::sendmsg(&*orders, &[IoSlice::new(&[0])], &mut control, SendFlags::NOSIGNAL);
        Ok(rustix::io::retry_on_intr(send).map(drop)?)
    }

    pub(super) async fn stop(&self) {
        let child = self.running().take().map(|(child, _)| child);
        if let Some(mut child) = child {
            let _ = child.wait().await;
        }
    }
}

impl Keeper {
    /// Waits for its end. `None` if it was killed.
    pub(super) async fn status(&mut self) -> Option<u8> {
        self.socket.read_to_end(&mut self.told).await.ok()?;
        self.told.get(size_of::<i32>()).copied()
    }

    /// Only after a wait for its status has timed out, which shows that the id is still its own.
    pub(super) async fn kill(&mut self) {
        let pid = self.told.first_chunk().and_then(|id| Pid::from_raw(i32::from_ne_bytes(*id)));
        if pid.is_some_and(|pid| process::kill_process(pid, Signal::KILL).is_ok()) {
            self.status().await;
        }
    }
}

fn space() -> [MaybeUninit<u8>; rustix::cmsg_space!(ScmRights(DESCRIPTORS))] {
    [MaybeUninit::uninit(); _]
}

fn spawn() -> io::Result<(Child, UnixStream)> {
    let (ours, theirs) = UnixStream::pair()?;
    let child = Command::new(crate::os::this_executable())
        .arg0("veridiff")
        .arg(ROLE)
        .env_clear()
        // Out of the terminal's reach: Ctrl-C is for the runner, which then winds down.
        .process_group(0)
        .stdin(OwnedFd::from(theirs))
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()?;
    Ok((child, ours))
}

pub fn main() -> ExitCode {
    loop {
        let order = next_order();
        while let Ok(Some(_)) = process::wait(WaitOptions::NOHANG) {}
        let Some(descriptors) = order else { return ExitCode::SUCCESS };
        if let Ok(descriptors) = descriptors.try_into()
            // SAFETY: this process has one thread. If it fails, the runner finds the descriptors closed.
            && unsafe { libc::fork() } == 0
        {
            return keep(descriptors).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS);
        }
    }
}

fn next_order() -> Option<Vec<OwnedFd>> {
    let (mut space, mut byte) = (space(), [0]);
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let orders = rustix::stdio::stdin();
    let receive =
        || net::recvmsg(orders, &mut [IoSliceMut::new(&mut byte)], &mut control, RecvFlags::CMSG_CLOEXEC);
    rustix::io::retry_on_intr(receive).ok().filter(|received| received.bytes > 0)?;
    Some(match control.drain().next() {
        Some(RecvAncillaryMessage::ScmRights(descriptors)) => descriptors.collect(),
        _ => Vec::new(),
    })
}

fn keep([stdin, stdout, stderr, runner]: [OwnedFd; DESCRIPTORS]) -> Result<()> {
    rustix::stdio::dup2_stdin(stdin)?;
    rustix::stdio::dup2_stdout(stdout)?;
    rustix::stdio::dup2_stderr(stderr)?;
    let (mut runner, mut blueprint) = (File::from(runner), Vec::new());
    runner.write_all(&process::getpid().as_raw_pid().to_ne_bytes())?;
    runner.read_to_end(&mut blueprint)?;
    let status = enter::supervise(&serde_json::from_slice(&blueprint)?).unwrap_or_else(|problem| {
        let _ = writeln!(io::stderr(), "{}", problem.sentence());
        1
    });
    Ok(runner.write_all(&[status])?)
}
