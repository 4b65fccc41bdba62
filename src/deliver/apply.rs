//! Puts a trial's commit on a new branch of the repository that the task came from.

use std::path::Path;

use super::commit::Work;
use super::push::{Pushed, branch_name, branches, send};
use super::source::{Remote, Source};
use crate::cache::Cache;
use crate::error::{Context, Problem, Result};
use crate::manifest::Task;
use crate::workspace::git::Git;

/// No branch that exists is moved. Without `wanted`, the name comes from the trial's id.
pub async fn apply(
    cache: &Cache,
    task: &Task,
    base: &str,
    patch: &Path,
    trial: &str,
    wanted: Option<&str>,
) -> Result<Pushed> {
    let source = Source::of(task).await?;
    if let Source::Folder(folder) = &source {
        return Err(Problem::new(format!("{} is a plain folder, so it has no branches", folder.display()))
            .help(format!("the changes are in {}, for `git apply`", patch.display())));
    }
    let remote = source.remote(None).await?;
    let work = Work::commit(cache, &source, task, base, patch, trial).await?;
    let (taken, _) = branches(&work, &remote).await?;
    let on = |branch, commit, already_there| Pushed { commit, branch, remote: remote.shown(), already_there };

    let first = match wanted {
        Some(wanted) => branch_name(wanted).await?,
        // No name can start with `veridiff/` beside a branch called `veridiff`.
        None if taken.iter().any(|name| name == "veridiff") => format!("veridiff-{}", slug(trial)),
        None => format!("veridiff/{}", slug(trial)),
    };
    let mut branch = first.clone();
    for number in 2.. {
        if !taken.contains(&branch) {
            break;
        }
        if let Some(commit) = same_work_on(&work, &remote, &branch).await? {
            return Ok(on(branch, commit, true));
        }
        if wanted.is_some() {
            return Err(Problem::new(format!("{} has a branch `{branch}` already", remote.shown()))
                .help("choose another name with --branch"));
        }
        branch = format!("{first}-{number}");
    }

    let commit = work.on_its_own_history().await?;
    if let Source::Repository { root, .. } = &source {
        super::large_files::send(&work, &remote).await?;
        // A push would set off the repository's receive hooks, which may deploy.
        work.git(["update-ref", "refs/heads/work", &commit]).bytes().await?;
        let fetch = ["fetch", "-q", "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules"];
        Git::as_user(root).args(fetch).args([work.folder()]).args(["refs/heads/work"]).bytes().await?;
        let create = Git::as_user(root).args(["branch", "--no-track", &branch, &commit]);
        create.bytes().await.context(|| format!("cannot create the branch `{branch}`"))?;
    } else {
        send(&work, &remote, &commit, &branch).await?;
    }
    Ok(on(branch, commit, false))
}

/// The branch's last commit, if that is this very patch.
async fn same_work_on(work: &Work, remote: &Remote, branch: &str) -> Result<Option<String>> {
    let fetch =
        remote.git(work.folder()).args(["fetch", "-q", "--no-tags", "--update-shallow", Remote::NAME]);
    fetch.args([format!("+refs/heads/{branch}:refs/tip")]).bytes().await?;
    let found = work.git(["rev-list", "--no-walk", "-F", "--grep", &work.mark, "refs/tip"]).text().await?;
    Ok(Some(found).filter(|commit| !commit.is_empty()))
}

/// One part of a branch name, short enough for a file name.
fn slug(trial: &str) -> String {
    let words = trial.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty());
    let slug = words.collect::<Vec<_>>().join("-");
    slug[..slug.floor_char_boundary(200)].into()
}
