//! Carries connections to a loopback port of the sandbox over the guest's stdio.

use std::collections::HashMap;
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc};
use std::thread;

use super::protocol::{CHUNK, Kind, WINDOW};
use super::wire::Sender;

#[derive(Clone)]
pub struct Relays {
    sender: Sender,
    connections: Arc<Mutex<HashMap<u32, Connection>>>,
    last_channel: Arc<AtomicU32>,
}

struct Connection {
    from_host: mpsc::Sender<(Kind, Vec<u8>)>,
    acks: mpsc::Sender<()>,
}

pub fn listen(relays: Relays, port: u16) -> io::Result<u16> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port))?;
    let port = listener.local_addr()?.port();
    thread::Builder::new().spawn(move || {
        for socket in listener.incoming().flatten() {
            relays.carry(socket, port);
        }
    })?;
    Ok(port)
}

impl Relays {
    pub fn new(sender: Sender) -> Self {
        Self { sender, connections: Arc::default(), last_channel: Arc::default() }
    }

    fn connections(&self) -> MutexGuard<'_, HashMap<u32, Connection>> {
        self.connections.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The host knows the connection by `port`.
    pub fn carry(&self, socket: TcpStream, port: u16) {
        let channel = self.last_channel.fetch_add(1, Ordering::Relaxed) + 1;
        if self.open(socket, channel, port).is_err() {
            self.reset(channel);
        }
    }

    pub fn receive(&self, kind: Kind, channel: u32, payload: Vec<u8>) {
        let mut connections = self.connections();
        let Some(connection) = connections.get(&channel) else { return };
        match kind {
            Kind::Ack => drop(connection.acks.send(())),
            Kind::Reset => drop(connections.remove(&channel)),
            _ => drop(connection.from_host.send((kind, payload))),
        }
    }

    fn reset(&self, channel: u32) {
        self.connections().remove(&channel);
        let _ = self.sender.send(Kind::Reset, channel, &[]);
    }

    fn open(&self, socket: TcpStream, channel: u32, port: u16) -> io::Result<()> {
        socket.set_nodelay(true)?;
        let (from_host, downstream) = mpsc::channel();
        let (acks, acked) = mpsc::channel();
        self.connections().insert(channel, Connection { from_host, acks });
        self.sender.send(Kind::Open, channel, &port.to_be_bytes())?;

        let (relays, reader) = (self.clone(), socket.try_clone()?);
        thread::Builder::new().spawn(move || {
            if send_up(reader, &relays.sender, channel, &acked).is_err() {
                relays.reset(channel);
            }
        })?;
        let relays = self.clone();
        thread::Builder::new().spawn(move || {
            if send_down(&socket, &relays.sender, channel, &downstream).is_err() {
                relays.reset(channel);
            }
            let _ = socket.shutdown(Shutdown::Both);
        })?;
        Ok(())
    }
}

fn send_up(
    mut socket: TcpStream,
    sender: &Sender,
    channel: u32,
    acked: &mpsc::Receiver<()>,
) -> io::Result<()> {
    let mut buffer = vec![0; CHUNK];
    for sent in 0.. {
        let length = socket.read(&mut buffer)?;
        if length == 0 {
            break;
        }
        if sent >= WINDOW && acked.recv().is_err() {
            return Ok(());
        }
        sender.send(Kind::Data, channel, &buffer[..length])?;
    }
    sender.send(Kind::End, channel, &[])
}

fn send_down(
    mut socket: &TcpStream,
    sender: &Sender,
    channel: u32,
    downstream: &mpsc::Receiver<(Kind, Vec<u8>)>,
) -> io::Result<()> {
    for (kind, bytes) in downstream {
        if kind == Kind::Data {
            socket.write_all(&bytes)?;
            sender.send(Kind::Ack, channel, &[])?;
        } else {
            socket.shutdown(Shutdown::Write)?;
        }
    }
    Ok(())
}
