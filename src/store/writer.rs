//! Writes a run folder, in an order that a kill at any moment leaves readable.
//!
//! A trial is finished once its `result.json` is renamed into place. Its line in `results.jsonl`
//! follows, and is restored from that file if the writer died in between.

use std::collections::HashSet;
use std::fs::{self, File, TryLockError};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use serde::Serialize;

use super::reader::{each_line, folder_of, read_json};
use super::running::Running;
use super::{
    AGENTS, BASELINES, CHECKPOINT, FACTS, OWN_CALLS, Outcome, PINS, Pins, RECORD, RESULT, RESULTS, Record,
    Run, TRIALS, UNDELIVERED, slug,
};
use crate::cache::remove_tree;
use crate::error::{Context, Problem, Result, blocking_here};
use crate::facts::{Facts, Usage};
use crate::judge::TrialResult;

pub struct Writer {
    /// As it was when it was opened.
    pub run: Run,
    /// The trials that need not run: those that had a verdict when it was opened.
    pub judged: HashSet<String>,
    /// The pins made since.
    pins: Mutex<Pins>,
    /// The trials that have a line. Held while one is appended.
    listed: Mutex<HashSet<String>>,
    running: Option<Running>,
    /// The system releases it, however this process ends.
    _lock: File,
}

impl Writer {
    /// Says early what [`Writer::create`] would refuse.
    pub fn check_unused(path: &Path) -> Result<()> {
        if path.join(RECORD).exists() {
            return Err(Problem::new(format!("{} already holds a run", path.display()))
                .help(format!("choose another --out, or go on with `veridiff resume {}`", path.display())));
        }
        match [RESULTS, PINS, OWN_CALLS, TRIALS, BASELINES].iter().find(|name| path.join(name).exists()) {
            Some(name) => Err(Problem::new(format!("{} already holds `{name}`", path.display()))
                .help("choose another --out")),
            None => Ok(()),
        }
    }

    /// Takes a closed run out of its folder, so that another can be made there.
    pub fn empty(path: &Path) -> Result<()> {
        let parts = [RECORD, RESULTS, PINS, OWN_CALLS, TRIALS, BASELINES];
        Ok(parts.iter().try_for_each(|name| remove_tree(&path.join(name)))?)
    }

    pub fn create(path: &Path, record: Record) -> Result<Self> {
        fs::create_dir_all(path).context(|| format!("cannot create the run folder {}", path.display()))?;
        let lock = lock(path)?;
        Self::check_unused(path)?;
        let run = Run { path: path.canonicalize()?, record };
        let running = Running::begin(&run.path);
        write_record(&run.path, &run.record)?;
        append(&run.path.join(RESULTS), b"")?;
        Ok(Self { running, ..Self::holding(run, lock) })
    }

    /// Changes nothing until [`Writer::forget_errors`].
    pub fn reopen(path: &Path) -> Result<Self> {
        let lock = lock(&folder_of(path)?)?;
        let run = Run::open(path)?;
        Ok(Self::holding(run, lock))
    }

    fn holding(run: Run, _lock: File) -> Self {
        Self {
            run,
            judged: HashSet::new(),
            pins: Mutex::default(),
            listed: Mutex::default(),
            running: None,
            _lock,
        }
    }

    /// Leaves one whole line for each trial that is settled. Returns the tasks that had errors.
    pub fn forget_errors(&mut self) -> Result<HashSet<String>> {
        self.running = Running::begin(&self.run.path);
        let file = self.run.path.join(RESULTS);
        let (mut listed, mut erred) = (HashSet::new(), HashSet::new());
        replace(&file, true, |kept| {
            each_line(&file, |result: TrialResult, line| {
                if self.run.is_open(&result) {
                    erred.insert(result.task);
                } else if listed.insert(result.trial) {
                    kept.write_all(&[line.trim_ascii_end(), b"\n"].concat())?;
                }
                Ok(())
            })
        })?;
        self.listed = listed.into();
        self.list_unlisted(|result| !self.run.is_open(result))?;
        self.judged = self.listed.get_mut().unwrap_or_else(PoisonError::into_inner).clone();
        let before = self.run.record.outcome;
        let outcome = &mut self.run.record.outcome;
        (outcome.stopped, outcome.overhead.unfinished) = (None, Usage::default());
        // This also ends the pins' journal, so that a torn last line cannot run into the next one.
        self.update_record(self.run.record.outcome, before)?;
        Ok(erred)
    }

    /// Stores `run.record` after its plan, pins or options were changed.
    pub fn save_record(&self) -> Result<()> {
        write_record(&self.run.path, &self.run.record)
    }

    /// Notes the pins in a journal, because `run.json` grows with the number of tasks.
    pub fn pin(&self, more: Pins) -> Result<()> {
        if more == Pins::default() {
            return Ok(());
        }
        let mut pins = self.pins.lock().unwrap_or_else(PoisonError::into_inner);
        blocking_here(|| append(&self.run.path.join(PINS), &line(&more)?))?;
        pins.extend(more);
        Ok(())
    }

    /// An empty folder for the logs of a task's `setup` and baseline.
    pub fn baseline_folder(&self, task: &str) -> Result<PathBuf> {
        blocking_here(|| emptied(self.baseline_logs(task)))
    }

    pub fn baseline_logs(&self, task: &str) -> PathBuf {
        self.run.path.join(BASELINES).join(slug(task))
    }

    pub fn agent_logs(&self, agent: &str) -> PathBuf {
        self.run.path.join(AGENTS).join(slug(agent))
    }

    /// It counts as running until it is finished, or this process ends.
    pub fn begin_trial(&self, trial: &str) {
        blocking_here(|| self.running.as_ref().inspect(|running| running.add(trial)));
    }

    /// A trial whose result is not final keeps its checkpoint.
    pub fn finish_trial(&self, result: &TrialResult, facts: &Facts, is_final: bool) -> Result<()> {
        let folder = self.run.folder(result);
        fs::create_dir_all(&folder).context(|| writing(&folder))?;
        write_json(&folder.join(FACTS), facts)?;
        write_json(&folder.join(RESULT), result)?;
        if is_final {
            // One that stays does no harm.
            [CHECKPOINT, UNDELIVERED].iter().for_each(|name| drop(fs::remove_file(folder.join(name))));
        }
        self.list(result)?;
        self.running.as_ref().inspect(|running| running.remove(&result.trial));
        Ok(())
    }

    /// Lists again the errors that were not run again, and puts the results on the disk.
    pub fn close(&self) -> Result<()> {
        self.list_unlisted(|_| true)?;
        let results = self.run.path.join(RESULTS);
        File::open(&results).and_then(|file| file.sync_data()).context(|| writing(&results))
    }

    /// Notes how the run ended, and moves the pins into `run.json`.
    pub fn conclude(&self, outcome: Outcome) -> Result<()> {
        self.update_record(outcome, self.run.record.outcome)
    }

    fn list(&self, result: &TrialResult) -> Result<()> {
        let line = line(result)?;
        let mut listed = self.listed.lock().unwrap_or_else(PoisonError::into_inner);
        append(&self.run.path.join(RESULTS), &line)?;
        listed.insert(result.trial.clone());
        Ok(())
    }

    fn list_unlisted(&self, wanted: impl Fn(&TrialResult) -> bool) -> Result<()> {
        for folder in fs::read_dir(self.run.path.join(TRIALS)).into_iter().flatten().flatten() {
            let id = folder.file_name().to_string_lossy().into_owned();
            if !self.listed.lock().unwrap_or_else(PoisonError::into_inner).contains(&id)
                && let Ok(result) = read_json::<TrialResult>(&folder.path().join(RESULT))
                && result.trial == id
                && wanted(&result)
            {
                self.list(&result)?;
            }
        }
        Ok(())
    }

    /// `stored` is the outcome that `run.json` has now.
    fn update_record(&self, outcome: Outcome, stored: Outcome) -> Result<()> {
        let journal = self.run.path.join(PINS);
        let has_pins = journal.exists();
        if has_pins || outcome != stored {
            let mut record = Record { outcome, ..self.run.record.clone() };
            record.pins.extend(self.pins.lock().unwrap_or_else(PoisonError::into_inner).clone());
            write_record(&self.run.path, &record)?;
        }
        if has_pins { fs::remove_file(&journal).context(|| writing(&journal)) } else { Ok(()) }
    }
}

fn lock(folder: &Path) -> Result<File> {
    let locking = || format!("cannot lock {}", folder.display());
    let handle = File::open(folder).context(locking)?;
    match handle.try_lock() {
        Ok(()) => Ok(handle),
        Err(TryLockError::WouldBlock) => {
            Err(Problem::new(format!("{} is locked: another veridiff is writing that run", folder.display()))
                .help("wait for it to end, or stop it"))
        }
        Err(TryLockError::Error(error)) => Err(error).context(locking),
    }
}

fn emptied(folder: PathBuf) -> Result<PathBuf> {
    remove_tree(&folder).and_then(|()| fs::create_dir_all(&folder)).context(|| writing(&folder))?;
    Ok(folder)
}

fn line(value: &impl Serialize) -> Result<Vec<u8>> {
    let mut line = serde_json::to_vec(value)?;
    line.push(b'\n');
    Ok(line)
}

/// Takes back a part of a line, which a full disk can leave.
fn append(path: &Path, line: &[u8]) -> Result<()> {
    let attempt = || -> io::Result<()> {
        let mut file = File::options().create(true).append(true).open(path)?;
        let length = file.metadata()?.len();
        file.write_all(line).or_else(|error| file.set_len(length).and(Err(error)))
    };
    attempt().context(|| writing(path))
}

fn write_record(run: &Path, record: &Record) -> Result<()> {
    replace(&run.join(RECORD), true, |file| pretty(file, record))
}

pub(super) fn write_json(path: &Path, value: &impl Serialize) -> Result<()> {
    replace(path, false, |file| pretty(file, value))
}

fn pretty(file: &mut impl Write, value: &impl Serialize) -> Result<()> {
    serde_json::to_writer_pretty(&mut *file, value)?;
    Ok(file.write_all(b"\n")?)
}

/// Writes the file whole or not at all. A `precious` one survives a power cut too.
fn replace(path: &Path, precious: bool, fill: impl FnOnce(&mut BufWriter<File>) -> Result<()>) -> Result<()> {
    // One fixed name: the lock keeps others out, and the next writer reuses what a killed one left.
    let draft = path.with_added_extension("tmp");
    let attempt = || -> Result<()> {
        let mut file = BufWriter::new(File::create(&draft)?);
        fill(&mut file)?;
        file.flush()?;
        if precious {
            file.get_ref().sync_data()?;
        }
        Ok(fs::rename(&draft, path)?)
    };
    attempt().inspect_err(|_| drop(fs::remove_file(&draft))).context(|| writing(path))
}

pub(super) fn writing(path: &Path) -> String {
    format!("cannot write {}", path.display())
}
