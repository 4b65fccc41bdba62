//! The user's own input and output, handed as they are to a command in a sandbox.

use std::io::{self, IsTerminal, Read, Write};

use console::Term;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;

use crate::error::{Context, Result, blocking_here};
use crate::sandbox::terminal::{Input, STDERR, Size};

/// None unless both input and output are a terminal.
pub fn size() -> Option<Size> {
    let (rows, columns) = Term::stdout().size();
    (io::stdin().is_terminal() && io::stdout().is_terminal()).then_some(Size { rows, columns })
}

/// A `TERM` with the same keys as the user's own, which few images would know.
pub fn family() -> &'static str {
    match std::env::var("TERM").unwrap_or_default().split(['-', '.']).next() {
        Some("screen" | "tmux") => "screen-256color",
        Some("linux") => "linux",
        Some("dumb") => "dumb",
        _ => "xterm-256color",
    }
}

/// While it lives, every key goes to the sandbox, Ctrl-C too.
pub struct Raw(libc::termios);

impl Raw {
    pub fn enter() -> Result<Self> {
        // SAFETY: all zeros are a valid `termios`, and each call is given one.
        unsafe {
            let mut usual = std::mem::zeroed();
            if libc::tcgetattr(libc::STDIN_FILENO, &mut usual) == 0 {
                let mut raw = usual;
                libc::cfmakeraw(&mut raw);
                if libc::tcsetattr(libc::STDIN_FILENO, libc::TCSADRAIN, &raw) == 0 {
                    return Ok(Self(usual));
                }
            }
        }
        Err(io::Error::last_os_error()).context(|| "cannot take over the terminal")
    }
}

impl Drop for Raw {
    fn drop(&mut self) {
        // SAFETY: these are the modes that `enter` read.
        unsafe { libc::tcsetattr(libc::STDIN_FILENO, libc::TCSADRAIN, &self.0) };
    }
}

/// What is typed or piped in and, on a terminal, each new size.
pub fn listen(on_terminal: bool) -> Result<mpsc::Receiver<Input>> {
    let (sender, receiver) = mpsc::channel(4);
    if on_terminal {
        let (sender, mut resized) = (sender.clone(), signal(SignalKind::window_change())?);
        tokio::spawn(async move {
            while let Some(size) = resized.recv().await.and_then(|()| size()) {
                let _ = sender.send(Input::Resized(size)).await;
            }
        });
    }
    // A thread of its own, as the runtime would wait for this read when it shuts down.
    std::thread::Builder::new().spawn(move || {
        let mut buffer = vec![0; 16 << 10];
        while let Ok(length @ 1..) = io::stdin().read(&mut buffer) {
            sender.blocking_send(Input::Bytes(buffer[..length].into()))?;
        }
        sender.blocking_send(Input::End)
    })?;
    Ok(receiver)
}

pub fn show(channel: u32, bytes: &[u8]) -> io::Result<()> {
    blocking_here(|| match channel {
        STDERR => io::stderr().write_all(bytes),
        _ => io::stdout().write_all(bytes).and_then(|()| io::stdout().flush()),
    })
}
