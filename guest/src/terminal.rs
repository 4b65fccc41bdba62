//! What the host says to the role that joins one command in a sandbox to the user's terminal.
//!
//! The guest runs it as any command, and it reaches the host through a relayed port. The host sends a
//! [`Start`], then input and each new [`Size`]. It gets the output, and last the exit status.

use serde::{Deserialize, Serialize};

pub const ROLE: &str = "__terminal";
/// The channels of the output.
pub const STDOUT: u32 = 1;
pub const STDERR: u32 = 2;

#[derive(Serialize, Deserialize)]
pub struct Start {
    pub argv: Vec<String>,
    /// Without a terminal, the command gets three pipes.
    pub terminal: Option<Size>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Size {
    pub rows: u16,
    pub columns: u16,
}
