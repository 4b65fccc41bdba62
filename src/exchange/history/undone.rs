//! Looks in the history that an agent can read for a commit that took out what the reference puts in.

use std::collections::HashSet;
use std::path::Path;

use crate::error::Result;
use crate::patch::{is_source, new_lines};
use crate::workspace::Patch;
use crate::workspace::git::Git;

/// Of the commits that changed the same files.
const MOST_COMMITS: &str = "--max-count=100";
const LARGEST_FILE: u64 = 1 << 20;

/// The commit, before `baseline`, that `reference` mostly undoes.
pub fn commit(repository: &Path, baseline: &str, reference: &Patch) -> Result<Option<String>> {
    let files = reference.filter(|change| {
        is_source(&change.path) && change.before.iter().chain(&change.after).all(|it| it.size <= LARGEST_FILE)
    });
    let (mut added, mut removed) = (HashSet::new(), HashSet::new());
    let has_words = |line: &String| line.contains(char::is_alphanumeric);
    for change in &files.files {
        added.extend(new_lines(&change.before, &change.after).into_iter().filter(has_words));
        removed.extend(new_lines(&change.after, &change.before).into_iter().filter(has_words));
    }
    if added.is_empty() {
        return Ok(None);
    }
    let ask = |command: &[&str]| {
        let git = Git::asking(repository).arg("--literal-pathspecs").args(command);
        git.arg("--").args(files.files.iter().map(|change| &change.path))
    };
    let commits = ask(&["rev-list", "--no-merges", MOST_COMMITS, baseline]).run()?;
    let diffs = ask(&["diff-tree", "--stdin", "-r", "--patch", "--unified=0", "--format=%x00%h"]);
    let diffs = diffs.input(commits).line()?;
    let is_undone = |diff: &&str| {
        let lines = |sign| diff.lines().filter_map(|it| Some(it.strip_prefix(sign)?.trim())).collect();
        let (put_in, taken_out): (HashSet<_>, HashSet<_>) = (lines('+'), lines('-'));
        let back_in = added.iter().filter(|line| taken_out.contains(line.as_str())).count();
        let back_out = removed.iter().filter(|line| put_in.contains(line.as_str())).count();
        back_in * 2 > added.len() && (back_in + back_out) * 2 > added.len() + removed.len()
    };
    Ok(diffs.split('\0').find(is_undone).and_then(|diff| diff.lines().next()).map(String::from))
}
