//! How Java source can cheat its tests.

use super::Java;
use crate::stack::idioms::Idioms;

impl Idioms for Java {}
