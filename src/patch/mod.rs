//! Splits a patch into work and what steers the checks. It needs no sandbox.

pub mod globs;
mod mixed;
pub mod placeholders;
mod protection;
mod scripts;
pub mod source;
mod split;
mod work;

pub use self::scripts::{is_the_check, resolve, script_of};
pub use self::split::{Split, split};
pub use self::work::is_marker;
use crate::error::Result;
use crate::manifest::Task;
use crate::workspace::Patch;

pub fn holds_work(task: &Task, patch: &Patch) -> Result<bool> {
    // One file of work settles it, so the rest need not be read.
    for change in &patch.files {
        let split = split(task, None, &Patch::default(), &Patch { files: vec![change.clone()] })?;
        if split.files.iter().any(|file| file.kind.is_work()) {
            return Ok(true);
        }
    }
    Ok(false)
}
