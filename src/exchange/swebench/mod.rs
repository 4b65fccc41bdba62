//! SWE-bench: the dataset's rows in, a predictions file out.

mod export;
mod harness;
mod import;
mod instance;
mod recipe;
mod rows;
mod sets;

pub use export::{Predictions, predictions};
pub use import::{Options, import};
