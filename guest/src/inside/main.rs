//! The program that runs inside every sandbox, on Linux. Its first argument names its role.
//!
//! It is linked statically, so that it starts in any image. A static glibc cannot load the image's name
//! services: read `/etc/passwd` as a file, and connect to addresses, not names.

mod agent;
mod children;
mod command;
mod disk;
mod init;
mod limits;
mod needs;
mod probe;
mod proof;
mod relay;
mod renames;
mod scan;
mod services;
mod terminal;
mod users;
mod wire;

use std::io::{self, Write};
use std::process::ExitCode;

use veridiff_guest::{EDITION, clock, layer, memory, protocol};

fn main() -> ExitCode {
    let played = match std::env::args_os().nth(1).as_ref().and_then(|role| role.to_str()) {
        Some(veridiff_guest::ROLE) => init::serve(),
        Some(veridiff_guest::terminal::ROLE) => terminal::serve(),
        Some(veridiff_guest::agent::ROLE) => return agent::main(),
        Some(veridiff_guest::probe::ROLE) => return probe::main(),
        _ => Err(io::Error::other(format!("This is {EDITION} veridiff starts it inside a sandbox."))),
    };
    let Err(error) = played else { return ExitCode::SUCCESS };
    let _ = writeln!(io::stderr(), "{error}");
    ExitCode::FAILURE
}
