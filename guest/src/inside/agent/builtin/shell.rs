//! Runs one command of the model's, bounded in time and in what it prints.

use std::collections::VecDeque;
use std::io::{self, PipeReader, Read};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::thread;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, Signal, kill_process_group};

use crate::agent::Result;
use crate::clock::Stopwatch;

const KEPT_AT_EACH_END: usize = 8000;
/// A job in the background holds the pipe open, so the end of the output is not waited for long.
const LINGER: Duration = Duration::from_millis(200);
/// How long a silent command may have ended unnoticed.
const TICK: Duration = Duration::from_millis(5);

pub fn run(command: &str, limit: Duration) -> Result<String> {
    let (mut reader, writer) = io::pipe()?;
    // Models write bash, whatever they are told.
    let shell = if Path::new("/bin/bash").exists() { "/bin/bash" } else { "/bin/sh" };
    let mut child = Command::new(shell)
        .args(["-c", command])
        .stdin(Stdio::null())
        .stdout(writer.try_clone()?)
        .stderr(writer)
        .process_group(0)
        .spawn()?;
    let (mut output, watch) = (Output::default(), Stopwatch::start());
    let verdict = loop {
        if let Some(status) = child.try_wait()? {
            break status.to_string();
        }
        if watch.awake() >= limit {
            // Fails only if the group has just ended by itself.
            let _ = kill_process_group(Pid::from_child(&child), Signal::KILL);
            child.wait()?;
            break format!("killed after {} seconds", limit.as_secs());
        }
        if !output.take_from(&mut reader)? {
            thread::sleep(TICK);
        }
    };
    let watch = Stopwatch::start();
    while output.take_from(&mut reader)? {
        if watch.awake() >= LINGER {
            // With no thread to spare, the job loses its output's reader.
            let _ = thread::Builder::new().spawn(move || io::copy(&mut reader, &mut io::sink()));
            break;
        }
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
    /// Reads once, if anything comes within a tick. Says whether the pipe is still open.
    fn take_from(&mut self, reader: &mut PipeReader) -> Result<bool> {
        let tick = Timespec::try_from(TICK)?;
        if rustix::io::retry_on_intr(|| poll(&mut [PollFd::new(reader, PollFlags::IN)], Some(&tick)))? == 0 {
            return Ok(true);
        }
        let mut buffer = [0; 1 << 16];
        let count = reader.read(&mut buffer)?;
        let (head, tail) = buffer[..count].split_at(count.min(KEPT_AT_EACH_END - self.head.len()));
        self.head.extend(head);
        self.tail.extend(tail);
        let excess = self.tail.len().saturating_sub(KEPT_AT_EACH_END);
        self.tail.drain(..excess);
        self.left_out += excess;
        Ok(count > 0)
    }

    fn into_text(mut self) -> String {
        if self.left_out > 0 {
            self.head.extend(format!("\n[{} bytes left out]\n", self.left_out).bytes());
        }
        self.head.extend(self.tail);
        String::from_utf8_lossy(&self.head).into()
    }
}
