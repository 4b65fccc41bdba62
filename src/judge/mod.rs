//! Facts to verdict, and facts to words. No I/O.

mod accepted;
mod bill;
mod blocked;
mod delivery;
mod describe;
mod doubts;
mod findings;
mod flaky;
mod heirs;
mod held;
mod listing;
mod names;
mod own_tests;
mod reading;
mod reason;
mod result;
mod source;
mod targets;
mod taskless;
#[cfg(test)]
mod tests;
mod three_trees;
mod verdict;
mod wording;

pub use bill::Bill;
pub use delivery::Delivery;
pub use describe::remedy;
pub use doubts::{Doubt, collides, doubts};
pub use flaky::differences;
pub use names::Index;
pub use reason::retry_hint;
pub use result::*;
pub use source::passed_before;
pub use taskless::{passes_nothing, was_as_red};
pub use three_trees::has_goal;
pub use verdict::{Judgement, judge};
pub use wording::{count, some};
