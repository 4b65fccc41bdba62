//! One unfinished trial's folder. A kill at any moment leaves the files where its checkpoint can find them.

use std::ffi::OsString;
use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::writer::{write_json, writing};
use super::{AGENT_LOG, CHECKPOINT, CHECKS, FACTS, PATCH, PROMPT, RESULT, STRAYS, TRANSCRIPT, UNDELIVERED};
use super::{Checkpoint, Mask, Next};
use crate::cache::{copy_entry, remove_tree};
use crate::error::{Context, Result, blocking_here};
use crate::judge::TrialResult;
use crate::secrets::Secrets;

pub(super) const ROUND: &str = "round-";
const TRY: &str = "try-";

#[derive(Clone)]
pub struct TrialFolder {
    pub path: PathBuf,
    /// Unmasked, as far as this process saw it happen.
    pub checkpoint: Checkpoint,
    secrets: Arc<Secrets>,
}

impl TrialFolder {
    /// With no regard for what the folder holds.
    pub fn new(path: PathBuf, secrets: Arc<Secrets>) -> Self {
        Self { path, checkpoint: Checkpoint::default(), secrets }
    }

    pub fn load(&mut self) -> Result<()> {
        blocking_here(|| {
            self.checkpoint = Checkpoint::read(&self.path)?;
            // The last writer may have died between two renames.
            self.raise().context(|| writing(&self.path))
        })
    }

    pub fn save(&self) -> Result<()> {
        blocking_here(|| write_json(&self.path.join(CHECKPOINT), &self.checkpoint.masked(&self.secrets)))
    }

    /// Where the files of a round are.
    pub fn of_round(&self, round: u32) -> PathBuf {
        if self.checkpoint.on_top == Some(round) { self.path.clone() } else { self.aside(round) }
    }

    /// Clears the folder for an agent.
    pub fn begin_agent(&mut self) -> Result<()> {
        self.rearrange(|folder| {
            fs::create_dir_all(&folder.path)?;
            folder.withdraw_result()?;
            folder.put_on_top(None)
        })
    }

    /// The files in the folder are the round's work from now on.
    pub fn keep_work(&mut self) -> Result<()> {
        let before = (self.checkpoint.next, self.checkpoint.on_top);
        (self.checkpoint.next, self.checkpoint.on_top) = (Next::Verify, Some(self.checkpoint.round));
        self.save().inspect_err(|_| (self.checkpoint.next, self.checkpoint.on_top) = before)
    }

    /// The round's work cannot be judged, so its agent has to run again.
    pub fn reject_work(&mut self) -> Result<()> {
        self.rearrange(|folder| {
            folder.put_on_top(Some(folder.checkpoint.round))?;
            (folder.checkpoint.next, folder.checkpoint.on_top) = (Next::Agent, None);
            folder.save()
        })
    }

    /// Returns the folder for the checks' logs.
    pub fn begin_verifying(&mut self) -> Result<PathBuf> {
        let logs = self.path.join(CHECKS);
        self.rearrange(|folder| {
            folder.withdraw_result()?;
            folder.put_on_top(Some(folder.checkpoint.round))?;
            Ok(remove_tree(&logs)?)
        })?;
        Ok(logs)
    }

    /// Makes that round's files the trial's own.
    pub fn present(&mut self, round: u32) -> Result<()> {
        self.rearrange(|folder| folder.put_on_top(Some(round)))
    }

    /// Takes over a round's work from the same trial of another run.
    pub fn import(&mut self, from: &TrialFolder) -> Result<()> {
        let round = from.of_round(from.checkpoint.round);
        let files = [PATCH, PROMPT, AGENT_LOG, STRAYS].map(|name| (round.join(name), name));
        self.rearrange(|folder| {
            remove_tree(&folder.path)?;
            fs::create_dir_all(&folder.path)?;
            let files = files.into_iter().chain([(from.path.join(TRANSCRIPT), TRANSCRIPT)]);
            for (file, name) in files.filter(|(file, _)| file.exists()) {
                copy_entry(&file, &folder.path.join(name))?;
            }
            Ok(())
        })?;
        self.checkpoint =
            Checkpoint { on_top: None, next: Next::Agent, review_usage: None, ..from.checkpoint.clone() };
        self.keep_work()
    }

    /// Takes over what the same trial of another run spent, when it left no work.
    pub fn import_spending(&mut self, from: &TrialResult) -> Result<()> {
        let (round, usage, seconds, base) = (from.rounds, from.usage, from.seconds, from.base.clone());
        self.checkpoint = Checkpoint { round, usage, seconds, base, ..Checkpoint::default() };
        self.rearrange(|folder| Ok(fs::create_dir_all(&folder.path)?))
    }

    /// Whether a kill left a patch, but nothing of what was seen of its agent.
    pub fn holds_bare_patch(&self) -> bool {
        let holds = |name| self.path.join(name).exists();
        self.checkpoint.round == 0 && blocking_here(|| holds(PATCH) && !holds(RESULT))
    }

    fn rearrange(&mut self, work: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        blocking_here(|| work(self)).context(|| writing(&self.path))
    }

    fn aside(&self, round: u32) -> PathBuf {
        self.path.join(format!("{ROUND}{round}"))
    }

    /// A result would no longer describe the folder. A spoiled try's is set aside with its files.
    fn withdraw_result(&mut self) -> Result<()> {
        self.checkpoint.broken_off = false;
        if self.checkpoint.on_top.is_some() && self.path.join(RESULT).exists() {
            // An inferred checkpoint rests on these files.
            self.save()?;
            [RESULT, FACTS].iter().try_for_each(|name| remove_tree(&self.path.join(name)))?;
        }
        Ok(())
    }

    /// Each step can be done again: until the checkpoint names another, a round's files are either
    /// on top or in its own folder.
    fn put_on_top(&mut self, round: Option<u32>) -> Result<()> {
        let was = self.checkpoint.on_top;
        if was.is_some() && was == round {
            return Ok(());
        }
        let mut leaving = names(&self.path)?;
        // With no work to go on from, the rounds in the folder are an earlier try's.
        let keeps_rounds = self.checkpoint.holds_work();
        leaving.retain(|name| {
            let name = name.to_string_lossy();
            let is_the_trials = name == TRANSCRIPT || name.starts_with(CHECKPOINT) || name == UNDELIVERED;
            !(is_the_trials || name.starts_with(TRY) || (keeps_rounds && name.starts_with(ROUND)))
        });
        if !leaving.is_empty() {
            let mut tries = (1..).map(|number| self.path.join(format!("{TRY}{number}")));
            let free = || tries.find(|folder| !folder.exists()).expect("some name is free");
            move_all(&self.path, &leaving, &was.map_or_else(free, |was| self.aside(was)))?;
        }
        if was != round {
            self.checkpoint.on_top = round;
            self.save()?;
        }
        Ok(self.raise()?)
    }

    fn raise(&self) -> io::Result<()> {
        let Some(aside) = self.checkpoint.on_top.map(|round| self.aside(round)) else { return Ok(()) };
        match names(&aside) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            names => move_all(&aside, &names?, &self.path).and_then(|()| fs::remove_dir(&aside)),
        }
    }
}

fn names(folder: &Path) -> io::Result<Vec<OsString>> {
    fs::read_dir(folder)?.map(|entry| Ok(entry?.file_name())).collect()
}

fn move_all(from: &Path, names: &[OsString], to: &Path) -> io::Result<()> {
    fs::create_dir_all(to)?;
    names.iter().try_for_each(|name| fs::rename(from.join(name), to.join(name)))
}
