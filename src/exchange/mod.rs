//! Bundles; tasks from a git history; SWE-bench and Harbor in and out.

pub mod atif;
pub mod bundle;
mod draft;
pub mod harbor;
pub mod history;
mod output;
pub mod swebench;

pub use draft::Draft;
pub use output::{Pending, write_whole};
