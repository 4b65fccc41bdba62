//! A task's globs, compiled once for all its trials.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Mutex, PoisonError};

use crate::error::Result;
use crate::workspace::Globs;

const MOST_KEPT: usize = 128;

pub fn anchored(patterns: &[String]) -> Result<Arc<Globs>> {
    compiled(patterns, false)
}

pub fn at_any_depth(patterns: &[String]) -> Result<Arc<Globs>> {
    compiled(patterns, true)
}

fn compiled(patterns: &[String], floating: bool) -> Result<Arc<Globs>> {
    type Known = HashMap<(Vec<String>, bool), Arc<Globs>>;
    static KNOWN: LazyLock<Mutex<Known>> = LazyLock::new(Mutex::default);
    let mut known = KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
    let key = (patterns.to_vec(), floating);
    if let Some(globs) = known.get(&key) {
        return Ok(globs.clone());
    }
    let globs = Arc::new(if floating { Globs::at_any_depth(patterns) } else { Globs::new(patterns) }?);
    // Tasks run a few at a time, so the globs of earlier ones are not needed again.
    if known.len() >= MOST_KEPT {
        known.clear();
    }
    known.insert(key, globs.clone());
    Ok(globs)
}
