//! One file that holds a plan and all that it needs, ready to run: nothing is fetched or set up again.

mod container;
mod index;
mod listing;
mod make;
mod objects;
mod open;
mod reproducible;

pub use make::make;
pub use open::{is_bundle, open, restore};
