//! Splits a patch into work and what steers the checks. It needs no sandbox.

pub mod globs;
pub mod inline;
mod mixed;
pub mod placeholders;
mod protection;
mod scripts;
pub mod source;
mod split;
mod steering;
mod test_body;
mod test_edits;
mod test_file;
mod work;

pub use self::scripts::{is_the_check, resolve, script_of};
pub use self::split::{Split, split};
pub use self::test_edits::written_tests;
pub use self::work::{added_lines, is_marker, is_source, new_lines, text};
use crate::error::Result;
use crate::manifest::Task;
use crate::shell::{Step, file_name};
use crate::stack::checkers::Checkers;
use crate::stack::has_word;
use crate::workspace::Patch;

/// What is known of the task's `run` checks.
#[derive(Default)]
pub struct Checks {
    /// With those of the scripts that they run.
    pub steps: Vec<Step>,
    /// What they printed on the baseline, if one fails there with no test to explain it.
    pub failing_output: Option<String>,
}

impl Checks {
    /// Whether their commands hold the word, or what they echo as they fail.
    pub fn name(&self, word: &str) -> bool {
        let is_word = |text: &str| file_name(text.split('=').next().unwrap_or(text)) == word;
        self.steps.iter().flat_map(Step::texts).any(is_word)
            || self.failing_output.as_ref().is_some_and(|output| has_word(output, word))
    }

    pub fn checkers(&self) -> Checkers {
        Checkers::in_use(&|word| self.name(word))
    }
}

pub fn holds_work(task: &Task, patch: &Patch) -> Result<bool> {
    // One file of work settles it, so the rest need not be read.
    for change in &patch.files {
        let split =
            split(task, None, &Patch::default(), &Patch { files: vec![change.clone()] }, &Checks::default())?;
        if split.files.iter().any(|file| file.kind.is_work()) {
            return Ok(true);
        }
    }
    Ok(false)
}
