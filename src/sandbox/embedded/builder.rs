//! One process that forks the keepers, each of which builds one sandbox after another. The runner has threads,
//! and so cannot; and a new process for each sandbox would cost as much as its mounts.

use std::io::{self, BufRead, BufReader, IoSlice, IoSliceMut, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::{ExitCode, Stdio};
use std::sync::{Mutex, MutexGuard, PoisonError};

use futures_util::future::join_all;
use rustix::net::{
    self, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage,
    SendFlags,
};
use rustix::process::{self, Pid, Signal, WaitOptions};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::unix::pipe;
use tokio::process::{Child, Command};

use super::{Blueprint, enter};
use crate::cache::{Cache, Scratch, remove_tree};
use crate::error::{Result, blocking};
use crate::guest::clock::timeout;
use crate::sandbox::patience;

/// The first argument that selects this role.
pub const ROLE: &str = "__enter";
/// An order is one byte with descriptors. The builder's has a new keeper's socket. A keeper's has the guest's
/// stdin, stdout and stderr, and a blueprint follows in one line.
const MOST_DESCRIPTORS: usize = 3;

/// It ends when its socket closes, as when the runner dies. So does a keeper.
#[derive(Default)]
pub(super) struct Builder {
    running: Mutex<Option<(Child, UnixStream)>>,
    idle: Mutex<Vec<Keeper>>,
}

/// The process that builds a sandbox, waits for its guest, and cleans up.
pub(super) struct Keeper {
    socket: tokio::net::UnixStream,
    /// For each sandbox: the keeper's process id, and then how the sandbox ended.
    told: Vec<u8>,
    pub(super) scratch: Scratch,
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Builder {
    pub(super) async fn keeper(&self, cache: &Cache) -> Result<Keeper> {
        if let Some(idle) = std::iter::from_fn(|| locked(&self.idle).pop()).find(Keeper::is_ready) {
            return Ok(idle);
        }
        let ((socket, theirs), cache) = (UnixStream::pair()?, cache.clone());
        self.order(theirs)?;
        socket.set_nonblocking(true)?;
        let scratch = blocking(move || cache.scratch()).await?;
        Ok(Keeper { socket: tokio::net::UnixStream::from_std(socket)?, told: Vec::new(), scratch })
    }

    /// Waits until its sandbox is gone. The guest's input is closed by now, so it ends by itself unless it hangs.
    pub(super) async fn take_back(&self, mut keeper: Keeper) {
        match timeout(patience(), keeper.status()).await {
            Ok(Some(enter::CLEAN)) => return locked(&self.idle).push(keeper),
            Ok(_) => {}
            Err(_) => keeper.kill(),
        }
        keeper.dismiss().await;
    }

    /// Lets it load while the first image and clone are made. If it cannot, the first order finds out why.
    pub(super) fn start_ahead(&self) {
        let mut running = locked(&self.running);
        *running = running.take().or_else(|| spawn().ok());
    }

    fn order(&self, socket: UnixStream) -> io::Result<()> {
        let mut running = locked(&self.running);
        // One that was killed is replaced.
        running.take_if(|(child, _)| !matches!(child.try_wait(), Ok(None)));
        let (_, orders) = match &mut *running {
            Some(running) => running,
            None => running.insert(spawn()?),
        };
        send_order(orders, &[socket.as_fd()])
    }

    pub(super) async fn stop(&self) {
        let idle = std::mem::take(&mut *locked(&self.idle));
        join_all(idle.into_iter().map(Keeper::dismiss)).await;
        let child = locked(&self.running).take().map(|(child, _)| child);
        if let Some(mut child) = child {
            let _ = child.wait().await;
        }
    }
}

impl Keeper {
    /// An idle one may have been killed, or have lost its folder.
    fn is_ready(&self) -> bool {
        let is_silent = net::recv(&self.socket, &mut [0], RecvFlags::PEEK) == Err(rustix::io::Errno::AGAIN);
        is_silent && self.scratch.path().is_dir()
    }

    /// Returns the guest's input, output and errors.
    pub(super) async fn start(
        &mut self,
        blueprint: &Blueprint,
    ) -> Result<(pipe::Sender, pipe::Receiver, pipe::Receiver)> {
        let ((stdin, input), (output, stdout), (errors, stderr)) = (io::pipe()?, io::pipe()?, io::pipe()?);
        self.told.clear();
        send_order(&self.socket, &[stdin.as_fd(), stdout.as_fd(), stderr.as_fd()])?;
        self.socket.write_all((serde_json::to_string(blueprint)? + "\n").as_bytes()).await?;
        let receiver = |pipe: io::PipeReader| pipe::Receiver::from_owned_fd(pipe.into());
        Ok((pipe::Sender::from_owned_fd(input.into())?, receiver(output)?, receiver(errors)?))
    }

    /// Waits for its sandbox's end. `None` if the keeper was killed.
    pub(super) async fn status(&mut self) -> Option<u8> {
        while self.told.len() <= size_of::<i32>() {
            self.socket.read_buf(&mut self.told).await.ok().filter(|bytes| *bytes > 0)?;
        }
        self.told.last().copied()
    }

    /// Only after a wait for its status has timed out, which shows that the id is still its own.
    fn kill(&self) {
        if let Some(pid) = self.told.first_chunk().and_then(|id| Pid::from_raw(i32::from_ne_bytes(*id))) {
            let _ = process::kill_process(pid, Signal::KILL);
        }
    }

    async fn dismiss(mut self) {
        let _ = self.socket.shutdown().await;
        let _ = timeout(patience(), self.socket.read_to_end(&mut self.told)).await;
        self.scratch.remove().await;
    }
}

fn space() -> [MaybeUninit<u8>; rustix::cmsg_space!(ScmRights(MOST_DESCRIPTORS))] {
    [MaybeUninit::uninit(); _]
}

fn send_order(socket: impl AsFd, descriptors: &[BorrowedFd]) -> io::Result<()> {
    let mut space = space();
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(descriptors));
    let send = || net::sendmsg(&socket, &[IoSlice::new(&[0])], &mut control, SendFlags::NOSIGNAL);
    Ok(rustix::io::retry_on_intr(send).map(drop)?)
}

fn next_order(socket: impl AsFd) -> Option<Vec<OwnedFd>> {
    let (mut space, mut byte) = (space(), [0]);
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let receive =
        || net::recvmsg(&socket, &mut [IoSliceMut::new(&mut byte)], &mut control, RecvFlags::CMSG_CLOEXEC);
    rustix::io::retry_on_intr(receive).ok().filter(|received| received.bytes > 0)?;
    Some(match control.drain().next() {
        Some(RecvAncillaryMessage::ScmRights(descriptors)) => descriptors.collect(),
        _ => Vec::new(),
    })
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
        let order = next_order(rustix::stdio::stdin());
        while let Ok(Some(_)) = process::wait(WaitOptions::NOHANG) {}
        let Some(mut descriptors) = order else { return ExitCode::SUCCESS };
        if let Some(runner) = descriptors.pop()
            // SAFETY: this process has one thread. If it fails, the runner finds the socket closed.
            && unsafe { libc::fork() } == 0
        {
            let (runner, mut scratch) = (UnixStream::from(runner), None);
            let kept = keep(&runner, &mut scratch);
            // The runner may have been killed.
            let _ = scratch.map(|scratch| remove_tree(&scratch));
            return kept.map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS);
        }
    }
}

fn keep(mut runner: &UnixStream, scratch: &mut Option<PathBuf>) -> Result<()> {
    while let Some(Ok([stdin, stdout, stderr])) = next_order(runner).map(<[OwnedFd; 3]>::try_from) {
        rustix::stdio::dup2_stdin(stdin)?;
        rustix::stdio::dup2_stdout(stdout)?;
        rustix::stdio::dup2_stderr(stderr)?;
        runner.write_all(&process::getpid().as_raw_pid().to_ne_bytes())?;
        let mut line = String::new();
        BufReader::new(runner).read_line(&mut line)?;
        let blueprint: Blueprint = serde_json::from_str(&line)?;
        let is_first = scratch.replace(blueprint.scratch.clone()).is_none();
        let status = enter::supervise(&blueprint, is_first).unwrap_or_else(|problem| {
            let _ = writeln!(io::stderr(), "{}", problem.sentence());
            enter::UNCLEAN
        });
        runner.write_all(&[status])?;
        if status != enter::CLEAN {
            break;
        }
        // The runner reads it to its end.
        rustix::stdio::dup2_stderr(rustix::stdio::stdin())?;
    }
    Ok(())
}
