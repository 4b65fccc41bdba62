//! What is known of each ecosystem.

pub mod results;
