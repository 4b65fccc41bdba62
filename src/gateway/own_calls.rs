//! What the gateway has spent on calls that are no agent's. It is stored at each, so that a kill loses none.

use std::fs;
use std::path::PathBuf;
use std::sync::Mutex;

use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::facts::Usage;

/// Over all of a run's processes.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct OwnCalls {
    pub probes: Usage,
    pub reviews: Usage,
}

#[derive(Default)]
pub struct OwnAccount(Mutex<(OwnCalls, Option<PathBuf>)>);

impl OwnAccount {
    /// Goes on from what `file` holds, or else from `earlier`.
    pub fn keep_in(&self, file: PathBuf, earlier: OwnCalls) {
        let stored = fs::read(&file).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok());
        *self.0.lock().unwrap() = (stored.unwrap_or(earlier), Some(file));
    }

    pub fn totals(&self) -> OwnCalls {
        self.0.lock().unwrap().0
    }

    pub(super) fn add(&self, kind: fn(&mut OwnCalls) -> &mut Usage, usage: Usage) {
        let (totals, file) = &mut *self.0.lock().unwrap();
        let total = kind(totals);
        *total = *total + usage;
        let store = |file: &PathBuf| -> Result<()> {
            let draft = file.with_added_extension("tmp");
            fs::write(&draft, serde_json::to_vec(totals)?)?;
            Ok(fs::rename(draft, file)?)
        };
        // This process still has the totals, and the trials report a disk that is full.
        if let Some(Err(problem)) = file.as_ref().map(store) {
            tracing::debug!("cannot store what probes and reviews spent: {problem}");
        }
    }
}
