//! Runs one command of the model's, bounded in time and in what it prints.

use std::collections::VecDeque;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;
use tokio::process::Command;

use crate::error::Result;
use crate::guest::clock::timeout;

const KEPT_AT_EACH_END: usize = 8000;
/// A job in the background holds the pipe open, so the end of the output is not waited for long.
const LINGER: Duration = Duration::from_millis(200);

pub async fn run(command: &str, limit: Duration) -> Result<String> {
    let (reader, writer) = std::io::pipe()?;
    // Models write bash, whatever they are told.
    let shell = if Path::new("/bin/bash").exists() { "/bin/bash" } else { "/bin/sh" };
    let mut child = Command::new(shell)
        .args(["-c", command])
        .stdin(Stdio::null())
        .stdout(writer.try_clone()?)
        .stderr(writer)
        .process_group(0)
        .spawn()?;
    let group = child.id().and_then(|id| Pid::from_raw(id.cast_signed()));
    let mut reader = pipe::Receiver::from_owned_fd(reader.into())?;
    let mut output = Output::default();
    let ended = timeout(limit, async {
        tokio::select! {
            status = child.wait() => status,
            () = output.read_all(&mut reader) => child.wait().await,
        }
    });
    let verdict = match ended.await {
        Ok(status) => status?.to_string(),
        Err(_) => {
            // Fails only if the group has just ended by itself.
            let _ = group.map(|group| kill_process_group(group, Signal::KILL));
            format!("killed after {} seconds", limit.as_secs())
        }
    };
    if timeout(LINGER, output.read_all(&mut reader)).await.is_err() {
        tokio::spawn(async move { tokio::io::copy(&mut reader, &mut tokio::io::sink()).await });
    }
    Ok(format!("{}\n[{verdict}]", output.into_text().trim_end()).trim_start_matches('\n').into())
}

#[derive(Default)]
struct Output {
    head: Vec<u8>,
    tail: VecDeque<u8>,
    left_out: usize,
}

impl Output {
    async fn read_all(&mut self, reader: &mut pipe::Receiver) {
        let mut buffer = vec![0; 1 << 16];
        while let Ok(count @ 1..) = reader.read(&mut buffer).await {
            let (head, tail) = buffer[..count].split_at(count.min(KEPT_AT_EACH_END - self.head.len()));
            self.head.extend(head);
            self.tail.extend(tail);
            let excess = self.tail.len().saturating_sub(KEPT_AT_EACH_END);
            self.tail.drain(..excess);
            self.left_out += excess;
        }
    }

    fn into_text(mut self) -> String {
        if self.left_out > 0 {
            self.head.extend(format!("\n[{} bytes left out]\n", self.left_out).bytes());
        }
        self.head.extend(self.tail);
        String::from_utf8_lossy(&self.head).into()
    }
}
