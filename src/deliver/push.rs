//! Rebases a trial's commit on a remote branch, pushes it, and confirms that the branch holds it.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Mutex;

use super::commit::Work;
use super::source::{Remote, Source};
use crate::cache::Cache;
use crate::error::{Context, Problem, Result};
use crate::manifest::Task;
use crate::store::slug;
use crate::workspace::git::Git;

const TRIES: u64 = 10;
/// Listing branches moves little data, so a remote that is silent for this long is not there.
const LISTING_TIME: Duration = Duration::from_secs(60);

#[derive(Debug, Clone, PartialEq)]
pub struct Pushed {
    pub commit: String,
    pub branch: String,
    /// Without credentials.
    pub remote: String,
    /// The branch held the change before, so nothing was pushed.
    pub already_there: bool,
}

/// Refuses a `deliver` that cannot work, before an agent is paid for. Uses no network.
pub async fn check(task: &Task) -> Result<()> {
    let Some(deliver) = &task.deliver else { return Ok(()) };
    let checked = async {
        Source::of(task).await?.remote(deliver.remote.as_deref()).await?;
        match deliver.branch_for(&slug(&task.id), "trial") {
            Some(branch) => branch_name(&branch).await.map(drop),
            None => Ok(()),
        }
    };
    checked.await.context(|| format!("task `{}` cannot be delivered", task.id))
}

pub(super) async fn branch_name(typed: &str) -> Result<String> {
    let name = typed.strip_prefix("refs/heads/").unwrap_or(typed);
    let valid = Git::isolated(Path::new("/")).args(["check-ref-format", "--branch", name]).text().await;
    valid.map_err(|_| Problem::new(format!("`{typed}` is not a valid branch name")))
}

/// Delivers `patch`, a diff against the commit `base`. An `Err` is the evidence for `not-delivered`.
pub async fn push(cache: &Cache, task: &Task, base: &str, patch: &Path, trial: &str) -> Result<Pushed> {
    let deliver = task.deliver.as_ref().ok_or_else(|| Problem::new("the task has no `deliver`"))?;
    let source = Source::of(task).await?;
    let remote = source.remote(deliver.remote.as_deref()).await?;
    let work = Work::commit(cache, &source, task, base, patch, trial).await?;
    let branch = match deliver.branch_for(&slug(&task.id), trial) {
        Some(branch) => branch_name(&branch).await?,
        None => default_branch(&work, &remote, &source).await?,
    };
    let target = Target { work: &work, remote: &remote, branch };
    let turn = turn_at(target.shown()).await;
    let _turn = turn.lock().await;

    let mut tip = target.tip().await?;
    let mut tries = 0;
    loop {
        let commit = match &tip {
            Some(tip) => match target.rebase_on(tip).await? {
                Rebased::New(commit) => commit,
                Rebased::AlreadyThere(commit) => return Ok(target.pushed(commit, true)),
            },
            None => {
                work.on_its_own_history().await.context(|| format!("cannot create {}", target.shown()))?
            }
        };
        let sent = send(&work, &remote, &commit, &target.branch).await;
        // Whatever git said, the remote decides: a push can arrive and still lose its connection.
        let now = match target.tip().await {
            Ok(now) => now,
            Err(unreachable) => return Err(sent.err().unwrap_or(unreachable)),
        };
        if let Some(now) = &now
            && work.git(["merge-base", "--is-ancestor", &commit, now]).bytes().await.is_ok()
        {
            return Ok(target.pushed(commit, false));
        }
        let Err(refusal) = sent else {
            let lost = format!("the push was accepted, but {} does not hold {commit:.12}", target.shown());
            return Err(Problem::new(lost));
        };
        tries += 1;
        let lost_a_race = now != tip || refusal.message.contains("cannot lock ref");
        if !lost_a_race || tries == TRIES {
            return Err(refusal);
        }
        tip = now;
        tokio::time::sleep(Duration::from_millis(fastrand::u64(..100 * tries))).await;
    }
}

/// A plain push, which the remote takes only if it loses nothing by it.
pub(super) async fn send(work: &Work, remote: &Remote, commit: &str, branch: &str) -> Result<()> {
    super::large_files::send(work, remote).await?;
    let git = remote.git(work.folder()).args([
        "push",
        "-q",
        "--no-verify",
        "--no-signed",
        "--no-recurse-submodules",
    ]);
    let sent = git.args([Remote::NAME, &format!("{commit}:refs/heads/{branch}")]).bytes().await;
    let Err(problem) = sent else { return Ok(()) };
    let refused = format!("the push to `{branch}` of {} was refused", remote.shown());
    Err(if problem.message.contains("branch is currently checked out") {
        Problem::new(format!("{refused}: that branch is checked out there"))
            .help("set `deliver.remote`, or another `deliver.branch`")
    } else {
        Problem::new(format!("{refused}: {problem}"))
    })
}

/// The remote's branches, and the one that its `HEAD` names.
pub(super) async fn branches(work: &Work, remote: &Remote) -> Result<(Vec<String>, Option<String>)> {
    let git = remote.git(work.folder()).args(["ls-remote", "--symref", Remote::NAME, "HEAD", "refs/heads/*"]);
    let listed =
        git.within(LISTING_TIME).text().await.context(|| format!("cannot reach {}", remote.shown()))?;
    let rows = || listed.lines().filter_map(|line| line.split_once('\t'));
    let head = rows().find_map(|(to, name)| to.strip_prefix("ref: refs/heads/").filter(|_| name == "HEAD"));
    let names = rows().filter_map(|(_, name)| name.strip_prefix("refs/heads/"));
    Ok((names.map(String::from).collect(), head.map(String::from)))
}

async fn default_branch(work: &Work, remote: &Remote, source: &Source) -> Result<String> {
    let (names, head) = branches(work, remote).await?;
    match (head, names.as_slice()) {
        (Some(head), _) => Ok(head),
        (None, [only]) => Ok(only.clone()),
        (None, []) => {
            Ok(source.ask(&["symbolic-ref", "--short", "HEAD"]).await.unwrap_or_else(|| "main".into()))
        }
        (None, _) => Err(Problem::new(format!("{} has no default branch", remote.shown()))
            .help("name one in `deliver.branch`")),
    }
}

/// Trials of one run take turns at a branch, so that they race with other writers only.
async fn turn_at(target: String) -> Arc<Mutex<()>> {
    static TURNS: Mutex<BTreeMap<String, Arc<Mutex<()>>>> = Mutex::const_new(BTreeMap::new());
    TURNS.lock().await.entry(target).or_default().clone()
}

struct Target<'a> {
    work: &'a Work,
    remote: &'a Remote,
    branch: String,
}

enum Rebased {
    New(String),
    AlreadyThere(String),
}

impl Target<'_> {
    fn shown(&self) -> String {
        format!("branch `{}` of {}", self.branch, self.remote.shown())
    }

    fn pushed(&self, commit: String, already_there: bool) -> Pushed {
        Pushed { commit, branch: self.branch.clone(), remote: self.remote.shown(), already_there }
    }

    /// Fetches the branch as it is now.
    async fn tip(&self) -> Result<Option<String>> {
        if !branches(self.work, self.remote).await?.0.contains(&self.branch) {
            return Ok(None);
        }
        let git = self.remote.git(self.work.folder()).args(["fetch", "-q", "--no-tags", "--update-shallow"]);
        let git = git.args([
            "--no-recurse-submodules",
            Remote::NAME,
            &format!("+refs/heads/{}:refs/tip", self.branch),
        ]);
        git.bytes().await.context(|| format!("cannot fetch {}", self.shown()))?;
        self.work.git(["rev-parse", "refs/tip"]).text().await.map(Some)
    }

    async fn rebase_on(&self, tip: &str) -> Result<Rebased> {
        let unchanged = match self.work.rebased(tip).await {
            Ok(commit) if commit != tip => return Ok(Rebased::New(commit)),
            unchanged_or_conflict => unchanged_or_conflict,
        };
        // The tip may be a later commit, and a patch conflicts with later edits to its own delivery.
        let earlier = self.work.git(["rev-list", "-1", "-F", "--grep", &self.work.mark, tip]).text().await?;
        let commit = if earlier.is_empty() { unchanged } else { Ok(earlier) };
        commit.map(Rebased::AlreadyThere).context(|| format!("cannot rebase on {}", self.shown()))
    }
}
