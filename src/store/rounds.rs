//! What each round of a retried trial came to.

use std::path::PathBuf;

use super::reader::read_json;
use super::trial_folder::ROUND;
use super::writer::write_json;
use super::{ROUND_RESULT, Run, TrialFolder};
use crate::error::{Result, blocking_here};
use crate::judge::TrialResult;

pub struct Round {
    pub number: u32,
    pub folder: PathBuf,
    /// Unset if it ended in an error, or an earlier release ran it.
    pub result: Option<TrialResult>,
}

impl TrialFolder {
    /// The result moves aside with the round's files, once another round takes their place.
    pub fn keep_round_result(&self, masked: &TrialResult) -> Result<()> {
        blocking_here(|| write_json(&self.path.join(ROUND_RESULT), masked))
    }
}

impl Run {
    /// In order, without the round whose result is the trial's. No link is followed out of the run.
    pub fn other_rounds(&self, result: &TrialResult) -> Vec<Round> {
        let entries = (result.rounds > 1).then(|| self.folder(result).read_dir().ok()).flatten();
        let round = |entry: std::fs::DirEntry| {
            let number = entry.file_name().to_str()?.strip_prefix(ROUND)?.parse().ok()?;
            let (folder, file) = (entry.path(), entry.path().join(ROUND_RESULT));
            let is_file = file.symlink_metadata().is_ok_and(|it| it.is_file());
            let result = is_file.then(|| read_json(&file).ok()).flatten();
            entry.file_type().ok()?.is_dir().then_some(Round { number, folder, result })
        };
        let mut rounds: Vec<_> = entries.into_iter().flatten().flatten().filter_map(round).collect();
        rounds.sort_by_key(|round| round.number);
        rounds
    }
}
