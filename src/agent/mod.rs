//! How to install and start each agent, and how to read what it printed.

/// The first argument that makes the executable an agent, or the driver of one.
pub const ROLE: &str = "__agent";

pub fn main() -> std::process::ExitCode {
    std::process::ExitCode::from(2)
}
