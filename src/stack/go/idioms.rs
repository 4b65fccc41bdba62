//! How Go source can cheat its tests.

use super::Go;
use crate::stack::idioms::Idioms;

impl Idioms for Go {}
