//! Lets the clones of neighbouring commits share the history that they have in common.
//!
//! A clone's history is a few packs, each ending at an ancestor whose distance from the first commit is a
//! round number. So neighbours choose the same ancestors, in whatever order they come, and link the same files.

use std::fs;
use std::path::{Path, PathBuf};

use super::clone;
use super::git::Git;
use crate::cache::Cache;
use crate::error::{Result, blocking};

/// Fewer commits than this are not worth a pack of their own.
const LEAST_STEP: usize = 16;

/// A repository in the cache that holds the history of an ancestor of `commit`, and nothing else.
pub async fn shared(cache: &Cache, source: &Path, commit: &str) -> Result<Option<PathBuf>> {
    let (folder, commit) = (source.to_path_buf(), commit.to_string());
    let mut shared = None;
    for stop in blocking(move || Ok(stops(&folder, &commit).unwrap_or_default())).await? {
        let (source, commit, before) = (source.to_string_lossy().into_owned(), stop.clone(), shared.take());
        let build = |entry: PathBuf| {
            blocking(move || {
                fs::create_dir(entry.join("tree"))?;
                clone::fetch_history(&source, &commit, before.as_deref(), &entry.join("tree"))
            })
        };
        shared = Some(cache.entry("history", &stop, build).await?.join("tree"));
    }
    Ok(shared)
}

/// Oldest first. A source that cannot be read is for the fetch to complain of.
fn stops(source: &Path, commit: &str) -> Result<Vec<String>> {
    let git = || Git::asking(source).arg("--no-replace-objects");
    let line = git().args(["rev-list", "--first-parent", "--reverse", commit, "--"]).line()?;
    let line: Vec<_> = line.lines().collect();
    let counts = round_counts(line.len());
    // Another copy of the repository would have more behind the same commit.
    if counts.is_empty() || git().args(["rev-parse", "--is-shallow-repository"]).line()? == "true" {
        return Ok(Vec::new());
    }
    Ok(counts.into_iter().map(|count| line[count - 1].into()).collect())
}

/// `count`, rounded down to a power of two and then in ever finer steps.
fn round_counts(count: usize) -> Vec<usize> {
    let steps = std::iter::successors(count.checked_ilog2().map(|power| 1 << power), |step| Some(step / 16));
    let mut counts: Vec<_> =
        steps.take_while(|step| *step >= LEAST_STEP).map(|step| count / step * step).collect();
    counts.dedup();
    counts
}

#[test]
fn neighbours_stop_at_the_same_ancestors() {
    assert_eq!(round_counts(15), [0; 0]);
    assert_eq!(round_counts(300), [256, 288]);
    assert_eq!(round_counts(260), [256]);
    assert_eq!(round_counts(20_000), [16_384, 19_456, 19_968]);
    assert_eq!(round_counts(20_004), round_counts(20_000));
}
