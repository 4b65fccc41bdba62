//! The host's end of the guest's protocol. Nothing that arrives is trusted to be well formed or small.

use std::collections::HashMap;
use std::io::{self, Write};
use std::sync::{Arc, Mutex, PoisonError};

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader, DuplexStream};
use tokio::sync::{Semaphore, mpsc};
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

use crate::guest::clock::timeout;
use crate::guest::protocol::{CHUNK, HEADER, Kind, MOST_CONNECTIONS, WINDOW, frame, parse_header};

pub type Serve = Arc<dyn Fn(DuplexStream) + Send + Sync>;
type Frame = (Kind, Vec<u8>);
type Listeners = Arc<Mutex<HashMap<u16, Serve>>>;

/// Dropping it closes the guest's input.
pub struct Link {
    to_guest: mpsc::Sender<Vec<u8>>,
    from_guest: mpsc::Receiver<Frame>,
    listeners: Listeners,
    _pumps: [AbortOnDropHandle<io::Result<()>>; 2],
}

impl Link {
    pub fn new(
        mut input: Box<dyn AsyncWrite + Send + Unpin>,
        output: Box<dyn AsyncRead + Send + Unpin>,
    ) -> Self {
        let (to_guest, mut outgoing) = mpsc::channel::<Vec<u8>>(4);
        let (incoming, from_guest) = mpsc::channel(4);
        let listeners = Listeners::default();
        let writer = tokio::spawn(async move {
            while let Some(frame) = outgoing.recv().await {
                timeout(super::patience(), async { input.write_all(&frame).await.and(input.flush().await) })
                    .await??;
            }
            Ok(())
        });
        let reader = tokio::spawn(route(output, incoming, to_guest.clone(), listeners.clone()));
        Self { to_guest, from_guest, listeners, _pumps: [writer, reader].map(AbortOnDropHandle::new) }
    }

    /// A failure to send shows as the end of `receive`.
    pub async fn send(&self, kind: Kind, payload: &[u8]) {
        let _ = self.to_guest.send(frame(kind, 0, payload)).await;
    }

    /// `None` once the guest is gone, hung or talking nonsense.
    pub async fn receive(&mut self) -> Option<Frame> {
        tokio::select! {
            biased;
            frame = self.from_guest.recv() => frame,
            () = self.to_guest.closed() => None,
        }
    }

    /// Sends the current request's data, from a blocking thread.
    pub fn data_writer(&self) -> impl Write + Send + use<> {
        io::BufWriter::with_capacity(CHUNK, DataWriter(self.to_guest.clone()))
    }

    pub fn serve(&self, port: u16, serve: Serve) {
        self.listeners.lock().unwrap_or_else(PoisonError::into_inner).insert(port, serve);
    }
}

struct DataWriter(mpsc::Sender<Vec<u8>>);

impl Write for DataWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let chunk = &bytes[..bytes.len().min(CHUNK)];
        self.0.blocking_send(frame(Kind::Data, 0, chunk)).map_err(|_| io::ErrorKind::BrokenPipe)?;
        Ok(chunk.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

struct Connection {
    from_guest: mpsc::Sender<Frame>,
    credit: Arc<Semaphore>,
    task: tokio::task::AbortHandle,
}

async fn route(
    output: impl AsyncRead + Unpin,
    incoming: mpsc::Sender<Frame>,
    to_guest: mpsc::Sender<Vec<u8>>,
    listeners: Listeners,
) -> io::Result<()> {
    let (mut output, patience) = (BufReader::new(output), super::patience());
    let mut connections = HashMap::<u32, Connection>::new();
    let mut tasks = JoinSet::new();
    loop {
        let (kind, channel, payload) = timeout(patience, read_frame(&mut output)).await??;
        while let Some(ended) = tasks.try_join_next() {
            ended.map(|channel| connections.remove(&channel)).ok();
        }
        match (kind, connections.get(&channel)) {
            (Kind::Heartbeat, _) => {}
            _ if channel == 0 => incoming.send((kind, payload)).await.map_err(io::Error::other)?,
            (Kind::Open, None) => {
                let port = u16::from_be_bytes(payload.try_into().unwrap_or_default());
                let serve = listeners.lock().unwrap_or_else(PoisonError::into_inner).get(&port).cloned();
                let to_guest = to_guest.clone();
                let Some(serve) = serve.filter(|_| connections.len() < MOST_CONNECTIONS) else {
                    let _ = to_guest.send(frame(Kind::Reset, channel, &[])).await;
                    continue;
                };
                let (ours, theirs) = tokio::io::duplex(CHUNK);
                let (from_guest, frames) = mpsc::channel(WINDOW + 1);
                let credit = Arc::new(Semaphore::new(WINDOW));
                let task = tasks.spawn(relay(channel, ours, frames, credit.clone(), to_guest));
                connections.insert(channel, Connection { from_guest, credit, task });
                serve(theirs);
            }
            (Kind::Ack, Some(connection)) => connection.credit.add_permits(1),
            (Kind::Data | Kind::End, Some(connection)) => {
                drop(connection.from_guest.try_send((kind, payload)))
            }
            (_, Some(connection)) => {
                connection.task.abort();
                connections.remove(&channel);
            }
            (_, None) => {}
        }
    }
}

async fn read_frame(output: &mut (impl AsyncRead + Unpin)) -> io::Result<(Kind, u32, Vec<u8>)> {
    let mut header = [0; HEADER];
    output.read_exact(&mut header).await?;
    let (kind, channel, length) = parse_header(header)?;
    if length > CHUNK {
        return Err(io::Error::other("an oversized frame"));
    }
    let mut payload = vec![0; length];
    output.read_exact(&mut payload).await?;
    Ok((kind, channel, payload))
}

/// Carries one connection until the host's side closes it.
async fn relay(
    channel: u32,
    stream: DuplexStream,
    mut frames: mpsc::Receiver<Frame>,
    credit: Arc<Semaphore>,
    to_guest: mpsc::Sender<Vec<u8>>,
) -> u32 {
    let (mut reader, mut writer) = tokio::io::split(stream);
    let send = async |frame| drop(to_guest.send(frame).await);
    let up = async {
        while let Some((Kind::Data, bytes)) = frames.recv().await {
            let _ = writer.write_all(&bytes).await;
            send(frame(Kind::Ack, channel, &[])).await;
        }
        let _ = writer.shutdown().await;
        std::future::pending().await
    };
    let down = async {
        let mut buffer = Vec::with_capacity(CHUNK);
        while let (Ok(1..), Ok(permit)) = (reader.read_buf(&mut buffer).await, credit.acquire().await) {
            permit.forget();
            send(frame(Kind::Data, channel, &buffer)).await;
            buffer.clear();
        }
    };
    tokio::select! {
        () = up => {}
        () = down => {}
    }
    send(frame(Kind::Reset, channel, &[])).await;
    channel
}
