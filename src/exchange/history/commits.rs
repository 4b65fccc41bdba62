//! The commits to try, and what can be told of one without checking it out.

use std::path::PathBuf;

use super::examine::{Dropped, Why};
use super::message;
use crate::error::{Problem, Result};
use crate::patch::{inline, is_source};
use crate::stack::recipe::{inside, is_test_file};
use crate::workspace::existing::{Repository, Revision};
use crate::workspace::git::Git;

/// A larger change is no single task.
const MOST_FILES: usize = 100;
const MOST_MERGED: usize = 10;

#[derive(Clone)]
pub struct Commit {
    pub id: String,
    pub subject: String,
    /// The first is the baseline. The oldest commit has none.
    parents: Vec<String>,
    /// The commits that a merge brings.
    merged: Vec<String>,
    /// The merge that brought it, which is tried first.
    pub merged_by: Option<String>,
}

fn list(repository: &Repository, range: &[&str]) -> Result<Vec<Commit>> {
    let list = Git::asking(&repository.top).args(["rev-list", "--encoding=UTF-8", "--format=%H %P%x09%s"]);
    let list = list.args(range).arg("--").line()?;
    let commits = list.lines().filter_map(|line| line.split_once('\t')).map(|(ids, subject)| {
        let mut ids = ids.split_whitespace().map(String::from);
        let (id, subject) = (ids.next().unwrap_or_default(), subject.into());
        Commit { id, subject, parents: ids.collect(), merged: Vec::new(), merged_by: None }
    });
    Ok(commits.collect())
}

/// The first-parent line from `head` back to, and without, `since`.
pub fn line(repository: &Repository, head: &Revision, since: Option<&str>) -> Result<Vec<Commit>> {
    let since = since.map(|since| repository.revision(since)).transpose()?;
    let range = since.as_ref().map_or(head.commit.clone(), |it| format!("{}..{}", it.commit, head.commit));
    let line = list(repository, &["--first-parent", &range])?;
    match since.filter(|_| line.is_empty()) {
        Some(since) => Err(Problem::new(format!("{head} has no commit after {since}"))
            .help("give --since an older commit, or leave it out")),
        None => Ok(line),
    }
}

fn revision(commit: &str) -> Revision {
    Revision { commit: commit.into(), name: commit.into() }
}

impl Commit {
    /// Itself, and then a merge's own commits, unless one of them is all there is to it.
    pub fn and_merged(&self, repository: &Repository) -> Vec<Self> {
        let [first, _, ..] = &self.parents[..] else { return vec![self.clone()] };
        let range = format!("{first}..{}", self.id);
        let mut merged = list(repository, &["--no-merges", "--topo-order", &range]).unwrap_or_default();
        let whole = Self { merged: merged.iter().map(|it| it.id.clone()).collect(), ..self.clone() };
        merged.retain(|_| whole.merged.len() > 1);
        let parts = merged.into_iter().map(|part| Self { merged_by: Some(self.id.clone()), ..part });
        std::iter::once(whole).chain(parts).collect()
    }

    /// Only for one that has passed [`Commit::glance`].
    pub fn baseline(&self) -> Revision {
        revision(&self.parents[0])
    }

    /// Whether it may change both source and tests in `folder`.
    pub fn glance(&self, repository: &Repository, folder: &str) -> Result<(), Dropped> {
        if self.parents.is_empty() {
            return Err(Why::NoParent.into());
        }
        let (before, after) = (self.baseline(), revision(&self.id));
        let paths = repository.changed_between(&before, &after).map_err(|it| Why::Unreadable.because(it))?;
        let names = paths.iter().map(|path| path.to_string_lossy()).filter(|it| inside(folder, it).is_some());
        let (tests, rest): (Vec<_>, Vec<_>) = names.partition(|path| is_test_file(path));
        let changes_own_tests = |path: &str| {
            let text =
                |at| String::from_utf8_lossy(&repository.read_at(at, path).unwrap_or_default()).into_owned();
            is_source(&PathBuf::from(path)) && inline::changes_tests(path, &text(&before), &text(&after))
        };
        if paths.len() > MOST_FILES {
            Err(Why::TooLarge.because(format!("it changes {} files", paths.len())))
        } else if self.merged.len() > MOST_MERGED {
            Err(Why::TooLarge.because(format!("it merges {} commits", self.merged.len())))
        } else if tests.is_empty() && !rest.iter().any(|path| changes_own_tests(path)) {
            Err(Why::NoTests.into())
        } else if rest.is_empty() {
            Err(Why::NoSource.into())
        } else {
            Ok(())
        }
    }

    /// Its message, and for a merge those of the commits that it brings.
    pub fn prompt(&self, repository: &Repository) -> Result<String> {
        let show = Git::asking(&repository.top).args(["rev-list", "--no-walk=unsorted", "--encoding=UTF-8"]);
        let show =
            show.args(["--format=%x00%B%x00", &self.id]).args(self.merged.iter().rev()).arg("--").line()?;
        Ok(message::prompt(show.split('\0').skip(1).step_by(2)))
    }

    /// A plain diff, whatever the user's settings.
    pub fn write_diff(&self, repository: &Repository, file: std::fs::File) -> Result<()> {
        let diff =
            Git::asking(&repository.top).args(["diff-tree", "-r", "--patch", "--binary", "--no-renames"]);
        let diff =
            diff.args(["--unified=3", "--src-prefix=a/", "--dst-prefix=b/", &self.parents[0], &self.id]);
        diff.output_to(file).run().map(drop)
    }
}
