//! Which trials are running now. The writer keeps `.running/` locked, so what a killed one left there
//! counts for nothing.

use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::{Checkpoint, Next, RUNNING, Run, trial_dir};
use crate::cache::remove_tree;

pub struct RunningTrial {
    pub id: String,
    pub elapsed: Duration,
    pub next: Next,
}

/// The writer's side. It only informs, so no failure of it stops a run.
pub(super) struct Running {
    folder: PathBuf,
    _lock: File,
}

impl Running {
    pub fn begin(run: &Path) -> Option<Self> {
        let folder = run.join(RUNNING);
        let _ = remove_tree(&folder);
        let _lock = fs::create_dir_all(&folder).and_then(|()| File::open(&folder)).ok()?;
        // A reader holds it for a moment only.
        _lock.lock().ok()?;
        Some(Self { folder, _lock })
    }

    pub fn add(&self, trial: &str) {
        let _ = File::create_new(self.folder.join(trial));
    }

    pub fn remove(&self, trial: &str) {
        let _ = fs::remove_file(self.folder.join(trial));
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = remove_tree(&self.folder);
    }
}

impl Run {
    /// Whether a `run`, `resume` or `regrade` is writing it now.
    pub fn is_live(&self) -> bool {
        let folder = File::open(self.path.join(RUNNING));
        folder.is_ok_and(|folder| matches!(folder.try_lock_shared(), Err(TryLockError::WouldBlock)))
    }

    /// The longest running first.
    pub fn running(&self) -> Vec<RunningTrial> {
        let files = fs::read_dir(self.path.join(RUNNING)).ok().filter(|_| self.is_live());
        let trials = files.into_iter().flatten().flatten().filter_map(|file| {
            let id = file.file_name().into_string().ok()?;
            let elapsed = file.metadata().ok()?.modified().ok()?.elapsed().unwrap_or_default();
            let next = Checkpoint::read(&self.path.join(trial_dir(&id))).unwrap_or_default().next;
            Some(RunningTrial { id, elapsed, next })
        });
        let mut trials: Vec<_> = trials.collect();
        trials.sort_by_key(|trial| std::cmp::Reverse(trial.elapsed));
        trials
    }

    /// Every trial that has a folder, finished or not.
    pub fn begun(&self) -> impl Iterator<Item = String> + use<> {
        let folders = fs::read_dir(self.path.join(super::TRIALS)).into_iter().flatten().flatten();
        folders.filter_map(|folder| folder.file_name().into_string().ok())
    }
}
