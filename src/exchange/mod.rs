//! Bundles; SWE-bench and Harbor in and out.

mod output;

pub use output::write_whole;
