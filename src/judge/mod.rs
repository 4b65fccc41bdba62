//! The facts' types, and facts to verdict. No I/O.

mod agent_facts;
mod facts;
mod findings;
mod listing;
mod names;
mod reading;
mod reason;
mod result;
mod run_facts;
mod targets;
#[cfg(test)]
mod tests;
mod three_trees;
mod verdict;
mod wording;

pub use agent_facts::*;
pub use facts::*;
pub use reason::retry_hint;
pub use result::*;
pub use run_facts::*;
pub use three_trees::needs_tests_tree;
pub use verdict::judge;
pub use wording::some;
