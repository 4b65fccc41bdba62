//! How Rust source can cheat its tests.

use super::Rust;
use crate::stack::idioms::Idioms;

impl Idioms for Rust {}
