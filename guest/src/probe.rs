//! The role that tries a cluster's network. With no arguments it listens; with `ADDRESS SECONDS` it tries
//! for that long to reach one that listens.

pub const ROLE: &str = "__probe";
/// The exit status of a try that reached nothing.
pub const UNREACHED: u8 = 7;
