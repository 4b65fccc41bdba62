//! The host's end of `guest::terminal`: one command, with the user's input and output.

use std::io;
use std::path::Path;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::mpsc;

use super::{Exec, Sandbox, guest_argv};
use crate::error::{Problem, Result};
use crate::guest::protocol::{CHUNK, HEADER, Kind, frame, parse_header};
use crate::guest::terminal::ROLE;
pub use crate::guest::terminal::{STDERR, Size, Start};

/// What a shell makes of a writer whose reader has left.
const BROKEN_PIPE: u8 = 141;

pub enum Input {
    Bytes(Vec<u8>),
    Resized(Size),
    End,
}

/// Runs the command to its end, and gives its exit status. `show` takes each channel's output.
pub async fn attach(
    sandbox: &mut Sandbox,
    start: &Start,
    timeout: Duration,
    input: mpsc::Receiver<Input>,
    show: impl FnMut(u32, &[u8]) -> io::Result<()>,
) -> Result<u8> {
    let (connected, mut connections) = mpsc::channel(1);
    let port = sandbox.listen(move |connection| drop(connected.try_send(connection))).await?;
    let exec = Exec::new([guest_argv(), vec![ROLE.into(), port.to_string()]].concat(), timeout);
    let talk = async {
        let (reader, writer) = tokio::io::split(connections.recv().await?);
        let mut output = std::pin::pin!(receive(reader, show));
        tokio::select! {
            status = &mut output => status,
            _ = send(writer, start, input) => output.await,
        }
    };
    tokio::select! {
        biased;
        // If the connection is lost, the role's end says why.
        Some(status) = talk => status,
        ended = sandbox.run(exec, Path::new("/dev/null")) => {
            let ended = ended?;
            let said = String::from_utf8_lossy(&ended.output);
            let said = said.lines().next_back().map(|line| format!(": {line}")).unwrap_or_default();
            Err(Problem::new(format!("the sandbox's terminal {}{said}", ended.exit)))
        }
    }
}

async fn send(
    mut writer: impl AsyncWrite + Unpin,
    start: &Start,
    mut input: mpsc::Receiver<Input>,
) -> io::Result<()> {
    writer.write_all(&frame(Kind::Control, 0, &serde_json::to_vec(start)?)).await?;
    while let Some(input) = input.recv().await {
        let frame = match input {
            Input::Bytes(bytes) => frame(Kind::Data, 0, &bytes),
            Input::Resized(size) => frame(Kind::Control, 0, &serde_json::to_vec(&size)?),
            Input::End => frame(Kind::End, 0, &[]),
        };
        writer.write_all(&frame).await?;
    }
    Ok(())
}

async fn receive(
    mut reader: impl AsyncRead + Unpin,
    mut show: impl FnMut(u32, &[u8]) -> io::Result<()>,
) -> Option<Result<u8>> {
    let (mut header, mut buffer) = ([0; HEADER], vec![0; CHUNK]);
    loop {
        reader.read_exact(&mut header).await.ok()?;
        let Ok((kind, channel, length @ 1..=CHUNK)) = parse_header(header) else {
            return Some(Err(Problem::new("the sandbox's terminal sent nonsense")));
        };
        reader.read_exact(&mut buffer[..length]).await.ok()?;
        if kind == Kind::End {
            return Some(Ok(buffer[0]));
        }
        match show(channel, &buffer[..length]) {
            Ok(()) => {}
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => return Some(Ok(BROKEN_PIPE)),
            Err(error) => return Some(Err(Problem::new(format!("cannot write the output: {error}")))),
        }
    }
}
