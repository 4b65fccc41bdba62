//! How Python source can cheat its tests.

use super::Python;
use crate::stack::idioms::Idioms;

impl Idioms for Python {}
