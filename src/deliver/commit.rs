//! Makes a commit of a stored patch, in a scratch repository.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use bstr::ByteSlice;

use super::one_line;
use super::source::{Remote, Source};
use crate::cache::{Cache, Scratch, copy_entry, remove_tree};
use crate::error::{Context, Problem, Result, blocking};
use crate::image::stream::copy_summed;
use crate::manifest::Task;
use crate::workspace::git::{Git, NO_CONVERSION, fields, joined};
use crate::workspace::{Diff, Globs, Unusable, lfs};

/// A trial's work, as one commit on its baseline.
pub struct Work {
    scratch: Scratch,
    identity: [String; 2],
    /// The commit of the source repository that the work belongs on. A plain folder has none.
    history: Option<String>,
    /// `history`, or a commit of ours where the trial started from files on disk that differ from it.
    parent: String,
    commit: String,
    /// The trailer that tells this patch's commit from any other.
    pub mark: String,
    /// The Git LFS objects that the commit adds.
    pub large_files: Vec<String>,
}

impl Work {
    pub async fn commit(
        cache: &Cache,
        source: &Source,
        task: &Task,
        base: &str,
        patch: &Path,
        trial: &str,
    ) -> Result<Self> {
        if !matches!(base.len(), 40 | 64) || !base.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            return Err(Problem::new(format!("the baseline `{}` is not a commit id", one_line(base, 70))));
        }
        let name = own_or(source, "GIT_AUTHOR_NAME", "user.name", "veridiff").await;
        let email = own_or(source, "GIT_AUTHOR_EMAIL", "user.email", "veridiff@localhost").await;
        let (file, start, shared) = (patch.to_path_buf(), base.to_owned(), cache.clone());
        let (digest, diff, scratch) = blocking(move || {
            let digest = digest(&start, &file).context(|| format!("cannot read {}", file.display()))?;
            let diff = Diff::read(&file, &shared).map_err(cause).context(|| "cannot read the patch")?;
            Ok((digest, diff, shared.scratch()?))
        })
        .await?;
        if diff.paths().is_empty() {
            return Err(Problem::new("the patch is empty, so there is nothing to commit"));
        }
        let mut work = Self {
            scratch,
            large_files: Vec::new(),
            identity: [format!("user.name={name}"), format!("user.email={email}")],
            history: None,
            parent: String::new(),
            commit: String::new(),
            mark: format!("Veridiff-Patch: {digest:.32}"),
        };
        let format = source.ask(&["rev-parse", "--show-object-format"]).await;
        let format = format.as_deref().unwrap_or(if base.len() == 64 { "sha256" } else { "sha1" });
        work.git(["init", "-q", "--template=", "--object-format", format]).bytes().await?;
        tokio::fs::create_dir_all(work.folder().join(".git/info")).await?;
        // git neither compares such files line by line nor searches them for deltas, which takes gigabytes.
        work.git(["config", "core.bigFileThreshold", "4m"]).bytes().await?;

        let prefix = match source {
            Source::Repository { prefix, .. } => prefix.as_path(),
            Source::Url(_) | Source::Folder(_) => Path::new(""),
        };
        let paths: Vec<PathBuf> = diff.paths().iter().map(|name| prefix.join(name)).collect();
        if let Some(path) = paths.iter().find(|path| !path.components().all(is_ordinary)) {
            return Err(Problem::new(format!(
                "the patch names {}, which no commit can hold",
                path.display()
            )));
        }

        work.history = work.obtain_history(source, base).await?;
        work.parent = work.lay_out_baseline(source, &paths).await?;
        work.fill_large_files(source, task, &paths, prefix).await?;
        work.apply(diff, prefix)
            .await
            .context(|| format!("the patch does not apply to {base:.12}"))
            .map_err(|problem| {
                problem.help("if `setup` makes or changes those files, list them under `ignore`")
            })?;
        work.large_files = work.stage(&paths).await?;
        let tree = work.git(["write-tree"]).text().await?;
        let message =
            format!("{}\n\nVeridiff-Trial: {}\n{}\n", message(task), one_line(trial, 300), work.mark);
        work.commit = work.git(["commit-tree", &tree, "-p", &work.parent]).input(message).text().await?;
        Ok(work)
    }

    pub fn folder(&self) -> &Path {
        self.scratch.path()
    }

    pub fn git(&self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Git {
        Git::isolated(self.folder()).args(["-c", &self.identity[0], "-c", &self.identity[1]]).args(arguments)
    }

    /// The commit to start a new branch with.
    pub async fn on_its_own_history(&self) -> Result<String> {
        match &self.history {
            Some(history) if *history == self.parent => Ok(self.commit.clone()),
            Some(history) => {
                self.rebased(history).await.context(|| "the patch builds on uncommitted changes")
            }
            None => Err(Problem::new("a plain folder has no history to start a branch from")
                .help("create the branch on the remote first")),
        }
    }

    /// The same change on top of `tip`: `tip` itself if it holds the change already.
    pub async fn rebased(&self, tip: &str) -> Result<String> {
        tokio::fs::write(self.folder().join(".git/info/attributes"), NO_CONVERSION).await?;
        self.git(["checkout", "-q", "--force", "--detach", tip]).bytes().await?;
        let pick = ["-c", "merge.directoryRenames=false", "cherry-pick", "--keep-redundant-commits"];
        if let Err(problem) = self.git(pick).args(["--cleanup=verbatim", &self.commit]).bytes().await {
            let files = self.git(["diff", "--name-only", "--diff-filter=U", "-z"]).bytes().await?;
            let files: Vec<_> = fields(&files).map(ByteSlice::to_str_lossy).collect();
            return Err(match files.is_empty() {
                true => problem,
                false => Problem::new(format!("conflict in {}", one_line(&files.join(", "), 300))),
            });
        }
        let changed = self.git(["diff-tree", "--name-only", tip, "HEAD"]).bytes().await?;
        if changed.is_empty() { Ok(tip.into()) } else { self.git(["rev-parse", "HEAD"]).text().await }
    }

    /// Makes the commit that the work belongs on readable here, and returns it.
    async fn obtain_history(&self, source: &Source, base: &str) -> Result<Option<String>> {
        let mut base = base.to_owned();
        match source {
            Source::Repository { root, prefix } => {
                if !prefix.as_os_str().is_empty() {
                    base = Git::as_user(root).args(["rev-parse", "HEAD"]).text().await?;
                }
                let shared = Git::as_user(root).args(["rev-parse", "--git-common-dir"]).bytes().await?;
                let shared = root.join(OsStr::from_bytes(shared.trim_end_with(|c| c == '\n')));
                let alternates = self.folder().join(".git/objects/info/alternates");
                tokio::fs::write(alternates, shared.join("objects").as_os_str().as_bytes()).await?;
                if let Ok(shallow) = tokio::fs::read(shared.join("shallow")).await {
                    tokio::fs::write(self.folder().join(".git/shallow"), shallow).await?;
                }
                self.git(["update-ref", "refs/baseline", &base]).bytes().await.map_err(|_| {
                    Problem::new(format!("{} no longer has the commit {base:.12}", root.display()))
                })?;
            }
            Source::Url(url) => {
                let remote = Remote::new(url);
                let fetch = |what: String| {
                    let git = remote.git(self.folder());
                    git.args(["fetch", "-q", "--no-tags", "--update-shallow", Remote::NAME, &what]).bytes()
                };
                // Some servers hand out branches only, not commits by id.
                if fetch(format!("{base}:refs/baseline")).await.is_err() {
                    let fetched = fetch("refs/heads/*:refs/source/*".into()).await;
                    fetched.context(|| format!("cannot fetch {}", remote.shown()))?;
                }
            }
            Source::Folder(_) => return Ok(None),
        }
        Ok(Some(base))
    }

    /// Writes those of `paths` that the trial started with, for the patch to act on, and returns
    /// the commit that holds them.
    async fn lay_out_baseline(&self, source: &Source, paths: &[PathBuf]) -> Result<String> {
        let tracked = match &self.history {
            Some(history) => self.read_history(history, paths).await?,
            None => Vec::new(),
        };
        let on_disk = match source {
            Source::Repository { root, prefix } if !prefix.as_os_str().is_empty() => root,
            Source::Folder(folder) => folder,
            Source::Repository { .. } | Source::Url(_) => {
                self.git(["checkout-index", "-z", "--stdin"]).input(tracked).bytes().await?;
                return Ok(self.history.clone().unwrap_or_default());
            }
        };
        // The files that the patch touches are all that a rebase needs.
        let (from, to, wanted) = (on_disk.clone(), self.folder().to_path_buf(), paths.to_vec());
        blocking(move || {
            for path in wanted.iter().filter(|path| holds_file(&from, path)) {
                fs::create_dir_all(to.join(path).with_file_name(""))?;
                copy_entry(&from.join(path), &to.join(path))?;
            }
            Ok(())
        })
        .await?;
        self.stage(paths).await?;
        let tree = self.git(["write-tree"]).text().await?;
        match &self.history {
            Some(history) if self.git(["diff-tree", history, &tree]).bytes().await?.is_empty() => {
                Ok(history.clone())
            }
            _ => self.git(["commit-tree", &tree, "-m", "Baseline"]).text().await,
        }
    }

    /// Fills the index, and returns those of `paths` that are in it, as input for git.
    async fn read_history(&self, history: &str, paths: &[PathBuf]) -> Result<Vec<u8>> {
        self.git(["read-tree", history]).bytes().await?;
        let listed = self.git(["ls-files", "--stage", "-z"]).bytes().await?;
        let (mut files, mut submodules) = (HashSet::new(), HashSet::new());
        for (entry, path) in fields(&listed).filter_map(|line| line.split_once_str("\t")) {
            let set = if entry.starts_with(b"160000") { &mut submodules } else { &mut files };
            set.insert(Path::new(OsStr::from_bytes(path)));
        }
        if let Some(inside) =
            paths.iter().flat_map(|path| path.ancestors()).find(|up| submodules.contains(up))
        {
            return Err(Problem::new(format!("the patch changes the submodule {}", inside.display()))
                .help("one commit cannot hold that: give the submodule a task of its own"));
        }
        self.refuse_encrypted(paths).await?;
        Ok(joined(paths.iter().filter(|path| files.contains(path.as_path()))))
    }

    /// No filter is run, and without theirs these files would be pushed in the clear.
    async fn refuse_encrypted(&self, paths: &[PathBuf]) -> Result<()> {
        let ask = self.git(["check-attr", "--cached", "-z", "--stdin", "filter"]);
        let answer = ask.input(joined(paths)).bytes().await?;
        let answer: Vec<_> = answer.split_str("\0").map(ByteSlice::to_str_lossy).collect();
        match answer.chunks_exact(3).find(|row| row[2].contains("crypt")) {
            Some(row) => Err(Problem::new(format!("{} needs the git filter `{}`", row[0], row[2]))
                .help("veridiff runs no filter: `git apply` the trial's patch.diff in a clone of your own")),
            None => Ok(()),
        }
    }

    /// The trial had each Git LFS file's content, where the commit has a pointer.
    async fn fill_large_files(
        &self,
        source: &Source,
        task: &Task,
        paths: &[PathBuf],
        prefix: &Path,
    ) -> Result<()> {
        let (folder, mut paths, address) = (self.folder().to_path_buf(), paths.to_vec(), source.address());
        let (skipped, commit) = (Globs::at_any_depth(&task.lfs_skip)?, self.parent.clone());
        paths.retain(|path| !skipped.matches(path.strip_prefix(prefix).unwrap_or(path)));
        blocking(move || {
            let pointers = lfs::pointers(&folder, &paths, Git::isolated(&folder))?;
            lfs::fill(&folder, &pointers, &lfs::Origin { address: &address, commit: &commit }, Path::new(""))
        })
        .await
    }

    async fn apply(&self, diff: Diff, prefix: &Path) -> Result<()> {
        let top = self.folder().join(prefix);
        blocking(move || {
            let patch = diff.against(&top).map_err(cause)?;
            // Removals go first, since a file may have become a folder or a link, or the other way round.
            for file in patch.files.iter().filter(|file| file.before.is_some()) {
                fs::remove_file(top.join(&file.path))?;
            }
            for (path, blob) in patch.files.iter().filter_map(|file| Some((&file.path, file.after.as_ref()?)))
            {
                if path.ancestors().skip(1).any(|above| top.join(above).is_symlink()) {
                    return Err(Problem::new(format!("{} lies beyond a link", path.display())));
                }
                remove_tree(&top.join(path))?;
                blob.write_to(&top.join(path))?;
            }
            Ok(())
        })
        .await
    }

    /// The patch holds a working tree's bytes, and the commit gets them as the attributes would have
    /// them. Returns the Git LFS objects that this makes.
    async fn stage(&self, paths: &[PathBuf]) -> Result<Vec<String>> {
        let (folder, paths) = (self.folder().to_path_buf(), paths.to_vec());
        let (kept, gone, large_files) = blocking(move || {
            let (kept, gone): (Vec<_>, Vec<_>) =
                paths.into_iter().partition(|path| holds_file(&folder, path));
            let large_files = lfs::stow(&folder, &kept)?;
            Ok((kept, gone, large_files))
        })
        .await?;
        for (action, paths) in [("--force-remove", gone), ("--add", kept)] {
            self.git(["update-index", action, "-z", "--stdin"]).input(joined(&paths)).bytes().await?;
        }
        Ok(large_files)
    }
}

fn cause(why: Unusable) -> Problem {
    let (Unusable::Misfit(problem) | Unusable::Broken(problem)) = why;
    problem
}

fn digest(base: &str, patch: &Path) -> io::Result<String> {
    copy_summed(base.as_bytes().chain(fs::File::open(patch)?), io::sink())
}

/// A part of the user's identity. CI machines often have none.
async fn own_or(source: &Source, variable: &str, key: &str, default: &str) -> String {
    match std::env::var(variable) {
        Ok(value) if !value.is_empty() => value,
        _ => source.ask(&["config", key]).await.unwrap_or_else(|| default.into()),
    }
}

fn is_ordinary(part: Component) -> bool {
    matches!(part, Component::Normal(name) if !name.eq_ignore_ascii_case(".git"))
}

/// Whether `path` is a file or a link in `root`, and not reached through a link.
fn holds_file(root: &Path, path: &Path) -> bool {
    let is_file = |path: &Path| root.join(path).symlink_metadata().is_ok_and(|found| !found.is_dir());
    is_file(path) && !path.ancestors().skip(1).any(is_file)
}

/// Nothing in it comes from the agent.
pub(super) fn message(task: &Task) -> String {
    match task.deliver.as_ref().and_then(|deliver| deliver.message.as_deref()) {
        Some(message) if !message.trim().is_empty() => message.trim().into(),
        _ => {
            let first = task.prompt.lines().find(|line| !line.trim().is_empty()).unwrap_or_default();
            one_line(&format!("{}: {}", task.id, first.trim_start_matches(['#', ' '])), 72)
        }
    }
}
