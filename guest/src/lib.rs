//! What the host and the guest share. The guest's program is in `inside/`.

pub mod agent;
pub mod clock;
pub mod layer;
pub mod memory;
pub mod probe;
pub mod proof;
pub mod protocol;
pub mod terminal;

/// The first argument that makes the program PID 1 of a sandbox.
pub const ROLE: &str = "__guest";

/// The program holds these words, so that a host can tell a guest of its own version from any other file.
pub const EDITION: &str = concat!("the guest of veridiff ", env!("CARGO_PKG_VERSION"), ".");
