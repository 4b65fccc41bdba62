//! How JavaScript source can cheat its tests.

use super::JavaScript;
use crate::stack::idioms::Idioms;

impl Idioms for JavaScript {}
