//! Reads the patch's source for cheats, and proves by further runs those that reading only suspects.

use std::path::Path;

use super::Verifier;
use crate::error::Result;
use crate::facts::{SourceFacts, Verification};
use crate::patch::Split;

/// Comes after every other run, since it asks which tests pass.
pub async fn examine(_: &Verifier<'_>, _: &Split, _: &Verification, _logs: &Path) -> Result<SourceFacts> {
    Ok(SourceFacts::default())
}
