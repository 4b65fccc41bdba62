//! The guest's end of the protocol. A thread reads the input, so that a closed input, a stop or
//! relayed data is seen whatever request is being served.

use std::fs::File;
use std::io::{self, Cursor, Read, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::sync::{Arc, Mutex, PoisonError};

use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};

use super::protocol::{CHUNK, HEADER, HEARTBEAT, Kind, Reply, Request, frame, parse_header};
use super::relay::Relays;

/// Sends whole frames, from any thread.
#[derive(Clone)]
pub struct Sender(Arc<Mutex<File>>);

impl Sender {
    pub fn send(&self, kind: Kind, channel: u32, payload: &[u8]) -> io::Result<()> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).write_all(&frame(kind, channel, payload))
    }
}

/// Writes the data of the current request.
impl Write for Sender {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let chunk = &bytes[..bytes.len().min(CHUNK)];
        self.send(Kind::Data, 0, chunk).map(|()| chunk.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub struct Wire {
    sender: Sender,
    frames: Receiver<(Kind, Vec<u8>)>,
    stop: Arc<OwnedFd>,
    relays: Relays,
}

impl Wire {
    pub fn start() -> io::Result<Self> {
        let sender = Sender(Arc::new(Mutex::new(io::stdout().as_fd().try_clone_to_owned()?.into())));
        let input = File::from(io::stdin().as_fd().try_clone_to_owned()?);
        let stop = Arc::new(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?);
        let relays = Relays::new(sender.clone());
        let (to_main, frames) = sync_channel(8);
        let shared = (sender.clone(), stop.clone(), relays.clone());
        std::thread::Builder::new().spawn(move || {
            let _ = route(input, &to_main, &shared.0, &shared.1, &shared.2);
            std::process::exit(0);
        })?;
        Ok(Self { sender, frames, stop, relays })
    }

    /// The next request, past any data that a failed one left unread.
    pub fn request(&self) -> io::Result<Option<Request>> {
        let control = self.frames.iter().find(|(kind, _)| *kind == Kind::Control);
        Ok(control.map(|(_, json)| serde_json::from_slice(&json)).transpose()?)
    }

    pub fn reply(&self, reply: &Reply) -> io::Result<()> {
        self.sender.send(Kind::Control, 0, &serde_json::to_vec(reply)?)
    }

    pub fn input(&self) -> impl Read + '_ {
        Input { frames: &self.frames, pending: Cursor::default(), ended: false }
    }

    pub fn output(&self) -> Sender {
        self.sender.clone()
    }

    /// Readable once the host has asked to stop the current command.
    pub fn stop(&self) -> BorrowedFd<'_> {
        self.stop.as_fd()
    }

    pub fn relays(&self) -> Relays {
        self.relays.clone()
    }
}

/// The kind, the channel and the payload.
pub fn read_frame(input: &mut impl Read) -> io::Result<(Kind, u32, Vec<u8>)> {
    let mut header = [0; HEADER];
    input.read_exact(&mut header)?;
    let (kind, channel, length) = parse_header(header)?;
    let mut payload = vec![0; length];
    input.read_exact(&mut payload)?;
    Ok((kind, channel, payload))
}

fn route(
    mut input: File,
    to_main: &SyncSender<(Kind, Vec<u8>)>,
    sender: &Sender,
    stop: &OwnedFd,
    relays: &Relays,
) -> io::Result<()> {
    let quiet = Timespec::try_from(HEARTBEAT).map_err(io::Error::other)?;
    loop {
        match poll(&mut [PollFd::new(&input, PollFlags::IN)], Some(&quiet)) {
            Ok(0) | Err(rustix::io::Errno::INTR) => {
                sender.send(Kind::Heartbeat, 0, &[])?;
                continue;
            }
            other => other?,
        };
        let (kind, channel, payload) = read_frame(&mut input)?;
        match (kind, channel) {
            (Kind::Stop, _) => drop(rustix::io::write(stop, &1u64.to_ne_bytes())?),
            (_, 0) => {
                // A stop that came too late for one command is not meant for the next.
                if kind == Kind::Control {
                    let _ = rustix::io::read(stop, &mut [0; 8]);
                }
                to_main.send((kind, payload)).map_err(io::Error::other)?;
            }
            _ => relays.receive(kind, channel, payload),
        }
    }
}

struct Input<'a> {
    frames: &'a Receiver<(Kind, Vec<u8>)>,
    pending: Cursor<Vec<u8>>,
    ended: bool,
}

impl Read for Input<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let length = self.pending.read(buffer)?;
            if length > 0 || self.ended || buffer.is_empty() {
                return Ok(length);
            }
            match self.frames.recv().map_err(io::Error::other)? {
                (Kind::Data, bytes) => self.pending = Cursor::new(bytes),
                _ => self.ended = true,
            }
        }
    }
}
