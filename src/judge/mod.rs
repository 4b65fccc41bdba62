//! Facts to verdict, and facts to words. No I/O.

mod describe;
mod findings;
mod listing;
mod names;
mod reading;
mod reason;
mod result;
mod targets;
#[cfg(test)]
mod tests;
mod three_trees;
mod verdict;
mod wording;

pub use reason::retry_hint;
pub use result::*;
pub use three_trees::needs_tests_tree;
pub use verdict::judge;
pub use wording::some;
