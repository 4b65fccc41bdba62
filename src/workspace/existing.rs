//! Work that a repository already holds, as a patch. The repository is only ever read.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::capture::{MOST_BYTES, MOST_FILES};
use super::git::{self, Git};
use super::ignored::{is_cache, is_product};
use super::listing::{self, Private};
use super::tree::Tree;
use super::{FileChange, Patch, clone};
use crate::cache::{Cache, copy_entry};
use crate::error::{Context, Problem, Result};

/// In the order in which one is taken for the default branch, where the remote does not say.
const USUAL_BRANCHES: [&str; 4] = ["main", "master", "trunk", "develop"];

pub struct Repository {
    pub top: PathBuf,
    /// Where the user pointed, from the top. Empty for the top itself.
    pub folder: String,
}

/// A commit, and what the user knows it as.
#[derive(Clone)]
pub struct Revision {
    pub commit: String,
    pub name: String,
}

impl std::fmt::Display for Revision {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.commit.starts_with(&self.name) {
            true => write!(f, "{:.10}", self.commit),
            false => write!(f, "{} ({:.10})", self.name, self.commit),
        }
    }
}

impl Repository {
    pub fn around(path: &Path) -> Result<Self> {
        let folder = path.canonicalize().context(|| format!("cannot read {}", path.display()))?;
        if !folder.is_dir() {
            return Err(Problem::new(format!("{} is not a folder", path.display()))
                .help("name a folder of the repository; a diff goes after --patch"));
        }
        let top = listing::enclosing_repository(&folder).ok_or_else(|| {
            Problem::new(format!("{} is not in a git repository", folder.display()))
                .help("the work is compared with a commit: run this in a repository, or name one")
        })?;
        Ok(Self { folder: folder.strip_prefix(top)?.to_string_lossy().into(), top: top.into() })
    }

    fn git(&self) -> Git {
        Git::asking(&self.top)
    }

    pub fn head(&self) -> Result<Revision> {
        self.revision("HEAD").or_else(|_| {
            self.git().args(["rev-parse", "--git-dir"]).run()?;
            Err(Problem::new(format!("{} has no commit yet", self.top.display()))
                .help("commit the code as it was before the work"))
        })
    }

    pub fn is_shallow(&self) -> bool {
        self.git().args(["rev-parse", "--is-shallow-repository"]).line() == Ok("true".into())
    }

    pub fn revision(&self, name: &str) -> Result<Revision> {
        let commit = clone::resolve(&self.top, Some(name)).map_err(|_| {
            Problem::new(format!("there is no commit `{name}` in {}", self.top.display())).help(
                match self.is_shallow() {
                    true => "this is a shallow clone: `git fetch --unshallow` brings the rest",
                    false => "name a branch, a tag or a commit; a remote's branch is written origin/NAME",
                },
            )
        })?;
        Ok(Revision { commit, name: name.into() })
    }

    /// Where `head` left `base`, so that what `base` has gained since is not taken for undone.
    pub fn fork_point(&self, base: Revision, head: &Revision) -> Revision {
        match self.git().args(["merge-base", &base.commit, &head.commit]).line() {
            Ok(commit) if commit != base.commit => {
                Revision { commit, name: format!("the merge base with {}", base.name) }
            }
            _ => base,
        }
    }

    /// Where `head` left the default branch. On that branch itself, where it left the remote's.
    pub fn default_base(&self, head: &Revision) -> Option<Revision> {
        let by_remote = self.git().args(["symbolic-ref", "--short", "refs/remotes/origin/HEAD"]).line().ok();
        let named = by_remote.iter().filter_map(|name| name.strip_prefix("origin/"));
        let found = named.chain(USUAL_BRANCHES).find_map(|name| {
            let places = [format!("refs/remotes/origin/{name}"), format!("refs/heads/{name}")];
            let tips: Vec<_> =
                places.iter().filter_map(|it| clone::resolve(&self.top, Some(it)).ok()).collect();
            (!tips.is_empty()).then_some((name, tips))
        });
        let Some((name, mut tips)) = found else {
            return Some(self.fork_point(self.revision("@{upstream}").ok()?, head));
        };
        if tips.get(1) == Some(&head.commit) {
            tips.pop();
        }
        let commit = self.git().args(["merge-base", &head.commit]).args(tips).line().ok()?;
        Some(Revision { commit, name: format!("the merge base with {name}") })
    }

    /// The paths that are staged, edited or untracked, without what running the code leaves behind.
    pub fn uncommitted(&self, cache: &Cache) -> Result<BTreeSet<PathBuf>> {
        let status = Git::as_user(&self.top).args(["status", "--porcelain", "-z", "-uall", "--no-renames"]);
        let listing = status.arg("--ignore-submodules=untracked").run()?;
        let private = Private::of(&crate::manifest::Plan::empty(), cache);
        let is_foreign = |folder: &Path| {
            let folder = self.top.join(folder);
            private.holds(&folder) || folder.join("pyvenv.cfg").exists() || folder.join(".git").exists()
        };
        let (mut paths, mut foreign) = (BTreeSet::new(), None::<&Path>);
        for (state, path) in git::fields(&listing).filter_map(|line| line.split_at_checked(3)) {
            let (path, is_untracked) = (git::path_of(path), state == b"?? ");
            if is_cache(path) || (is_untracked && is_product(path)) {
                continue;
            }
            if is_untracked && !foreign.is_some_and(|folder| path.starts_with(folder)) {
                foreign = path.ancestors().find(|it| !it.as_os_str().is_empty() && is_foreign(it));
            }
            if !is_untracked || foreign.is_none() {
                paths.insert(path.to_path_buf());
            }
        }
        Ok(paths)
    }

    /// Of the files that `git status` is told to pass over, those that are edited, and those that a
    /// sparse checkout lacks.
    pub fn unwatched(&self) -> Result<(BTreeSet<PathBuf>, BTreeSet<PathBuf>)> {
        let listing = self.git().args(["ls-files", "-v", "-s", "-z"]).run()?;
        let (mut edited, mut absent, mut files) = (BTreeSet::new(), BTreeSet::new(), Vec::new());
        // "h 100644 HASH 0\tPATH". The tag is S for skip-worktree, and lowercase for assume-unchanged.
        for line in git::fields(&listing).filter(|line| matches!(line.first(), Some(b'h' | b's' | b'S'))) {
            let Some(tab) = line.iter().position(|byte| *byte == b'\t') else { continue };
            let (path, hash) = (git::path_of(&line[tab + 1..]), line.split(|byte| *byte == b' ').nth(2));
            match Tree::new(&self.top).metadata(path) {
                Some(found) if found.is_file() => files.push((path, hash.unwrap_or_default())),
                Some(_) => {}
                None if line[0] == b'h' => _ = edited.insert(path.into()),
                None => _ = absent.insert(path.into()),
            }
        }
        for files in files.chunks(500) {
            let hashes =
                Git::as_user(&self.top).args(["hash-object", "--"]).args(files.iter().map(|it| it.0));
            let hashes = hashes.run()?;
            let pairs = files.iter().zip(hashes.split(|byte| *byte == b'\n'));
            edited.extend(pairs.filter(|((_, was), now)| was != now).map(|((path, _), _)| path.into()));
        }
        Ok((edited, absent))
    }

    pub fn changed_between(&self, base: &Revision, head: &Revision) -> Result<Vec<PathBuf>> {
        if base.commit == head.commit {
            return Ok(Vec::new());
        }
        let list = self.git().args(["diff-tree", "-r", "-z", "--name-only", "--no-renames"]);
        let listing = list.args(["--ignore-submodules=none", &base.commit, &head.commit]).run()?;
        Ok(git::fields(&listing).map(|path| git::path_of(path).into()).collect())
    }

    pub fn files_at(&self, revision: &Revision) -> Result<Vec<String>> {
        let listing = self.git().args(["ls-tree", "-r", "-z", "--name-only", &revision.commit]).run()?;
        Ok(git::fields(&listing).map(|path| String::from_utf8_lossy(path).into()).collect())
    }

    pub fn read_at(&self, revision: &Revision, path: &str) -> Result<Vec<u8>> {
        self.git().args(["cat-file", "blob", &format!("{}:{path}", revision.commit)]).run()
    }
}

/// The files of a folder that git would keep.
pub fn kept_files(folder: &Path) -> Result<Vec<String>> {
    let files = listing::files_of(folder, &Private::default())?;
    Ok(files.iter().filter(|path| !is_product(path)).map(|path| path.to_string_lossy().into()).collect())
}

impl Patch {
    /// How the tree `after` differs from `before` at `paths`. It keeps copies, so `after` may go on changing.
    pub fn between(before: &Path, after: &Path, mut paths: BTreeSet<PathBuf>, cache: &Cache) -> Result<Self> {
        for path in paths.clone() {
            let is_submodule = |tree: &Path| tree.join(&path).join(".git").exists();
            if is_submodule(after) {
                let files = listing::files_of(&after.join(&path), &Private::default())?;
                paths.extend(files.iter().map(|file| path.join(file)));
            }
            // One that was never checked out is an empty folder, and has lost nothing.
            if is_submodule(before) && (is_submodule(after) || !after.join(&path).is_dir()) {
                paths.extend(Tree::new(before).below(&path).into_iter().map(|(file, _)| file));
            }
        }
        let (scratch, mut files, mut bytes) = (Arc::new(cache.scratch()?), Vec::new(), 0);
        for path in paths {
            let (old, new) = (Tree::new(before).blob(&path), Tree::new(after).blob(&path));
            let change = FileChange { path, before: old, after: new, changed_at: None };
            if change.changes_anything().context(|| format!("cannot read {}", change.path.display()))? {
                bytes += change.after.as_ref().map_or(0, |blob| blob.size);
                files.push(change);
            }
            if files.len() > MOST_FILES || bytes > MOST_BYTES {
                let size = bytesize::ByteSize(MOST_BYTES);
                return Err(Problem::new(format!("the change is over {MOST_FILES} files or {size}"))
                    .help("put what is not work in .gitignore"));
            }
        }
        for change in files.iter_mut().filter(|change| change.after.is_some()) {
            let copy = scratch.path().join(&change.path);
            fs::create_dir_all(copy.with_file_name(""))?;
            copy_entry(&after.join(&change.path), &copy)?;
            change.after = Tree::new(scratch.path()).blob(&change.path).map(|blob| blob.held_by(&scratch));
        }
        Ok(Self { files })
    }

    /// The same results from another tree, such as one in which `setup` has written a lock file.
    pub fn onto(&self, tree: &Path) -> Self {
        let moved =
            |file: &FileChange| FileChange { before: Tree::new(tree).blob(&file.path), ..file.clone() };
        Self {
            files: self.files.iter().map(moved).filter(|it| it.changes_anything().unwrap_or(true)).collect(),
        }
    }

    /// Equal for equal results.
    pub fn digest(&self) -> Result<String> {
        let mut parts = Vec::new();
        for file in &self.files {
            let sum =
                |blob: &super::Blob| crate::image::stream::copy_summed(blob.open()?, &mut std::io::sink());
            let mode = file.after.as_ref().map(|blob| blob.mode as u8);
            parts.push((file.name(), mode, file.after.as_ref().map(sum).transpose()?));
        }
        Ok(crate::cache::key(&parts))
    }

    /// Writes what `git apply` turns into the patch's tree, byte for byte.
    pub fn write(&self, file: &Path) -> Result<()> {
        super::diff::write(self, file).context(|| "cannot write the patch")
    }
}
