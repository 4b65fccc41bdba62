//! Pins repositories and images once per run, and keeps their clones in the cache.

use std::fs::{self, File};
use std::io::BufReader;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::git::Git;
use super::globs::Globs;
use super::lfs::Origin;
use super::listing::{self, Private};
use super::{clone, history};
use crate::cache::{Cache, Memo, Scratch, key};
use crate::error::{Context, Problem, Result, blocking};
use crate::event::Events;
use crate::guest::layer;
use crate::guest::protocol::Selection;
use crate::manifest::{Plan, Prebuilt, Repo, State, Task};
use crate::sandbox::{Engine, Image, Sandbox, Spec, paths};
use crate::secrets::without_credentials;

const CHECKOUT: &str = "checkout";
/// Where earlier releases kept their clones, by commit, with Git LFS files as pointers.
const OLD_CHECKOUT: &str = "clone";
const FOLDER: &str = "folder";

pub struct Sources {
    cache: Cache,
    private: Private,
    images: Memo<Image>,
    /// What each image first was. One that was evicted is fetched again.
    digests: Memo<String>,
    baselines: Memo<Prebuilt>,
    mirrors: Memo<Arc<Scratch>>,
    /// Whether each shared `setup` succeeds.
    pub(super) installs: Memo<bool>,
}

impl Sources {
    pub fn new(cache: &Cache, plan: &Plan) -> Self {
        Self {
            cache: cache.clone(),
            private: Private::of(plan, cache),
            images: Memo::default(),
            digests: Memo::default(),
            baselines: Memo::default(),
            mirrors: Memo::default(),
            installs: Memo::default(),
        }
    }

    pub fn cache(&self) -> &Cache {
        &self.cache
    }

    pub(super) async fn image(&self, engine: &dyn Engine, task: &Task) -> Result<Image> {
        let name = key(&(&task.image, task.platform));
        let image = self.images.get(name.clone(), engine.image_for(&task.image, task.platform)).await?;
        let first = self.digests.get(name, async { Ok(image.digest.clone()) }).await?;
        if first != image.digest {
            return Err(Problem::new(format!("the image was {first}, and is now {}", image.digest))
                .help("bring that image back and resume, or start a new run"));
        }
        Ok(image)
    }

    pub(super) async fn baseline(
        &self,
        engine: &dyn Engine,
        task: &Task,
        events: &Events,
    ) -> Result<Prebuilt> {
        let name = key(&(&task.repo, &task.rev, &task.lfs_skip));
        match &task.repo {
            Repo::Image => self
                .out_of_image(engine, &self.image(engine, task).await?, task)
                .await
                .context(|| format!("cannot take {} from the image", task.workdir)),
            Repo::Url(url) => {
                let cloned = self.baselines.get(name, self.remote(url, task, events)).await;
                cloned.context(|| format!("cannot clone {}", without_credentials(url)))
            }
            Repo::Path(path) => {
                let cloned = self.baselines.get(name, self.local(path, task, events)).await;
                cloned.context(|| format!("cannot clone {}", path.display()))
            }
        }
    }

    /// The files of a local repository's commit, as a task on it starts from them.
    pub async fn tree_at(
        &self,
        path: &Path,
        commit: &str,
        lfs_skip: &[String],
        events: &Events,
    ) -> Result<PathBuf> {
        let origin = Origin { address: &path.to_string_lossy(), commit };
        let base = self.checked_out(&origin, async { Ok(path.to_path_buf()) }, lfs_skip, events).await;
        Ok(base.context(|| format!("cannot clone {}", path.display()))?.tree)
    }

    async fn local(&self, path: &Path, task: &Task, events: &Events) -> Result<Prebuilt> {
        // The cache is asked first for a pinned commit, which the source may have lost since.
        let commit = match pinned(task) {
            Some(commit) if let Some(base) = self.snapshot_with(commit).await? => return Ok(base),
            Some(commit) if self.holds(commit, task).await? => commit.into(),
            _ if is_repository(path).await? => resolve(path, task.rev.as_deref(), events).await?,
            _ => return self.plain(path, task).await,
        };
        let origin = Origin { address: &path.to_string_lossy(), commit: &commit };
        let base =
            self.checked_out(&origin, async { Ok(path.to_path_buf()) }, &task.lfs_skip, events).await?;
        for private in self.private.inside(path) {
            if tokio::fs::symlink_metadata(base.tree.join(private.strip_prefix(path)?)).await.is_ok() {
                let warning =
                    format!("{} is committed in the repository, so the agent can read it", private.display());
                events.warn(Problem::new(warning).help("keep `hidden` and `reference` outside `repo`"));
            }
        }
        Ok(base)
    }

    async fn remote(&self, url: &str, task: &Task, events: &Events) -> Result<Prebuilt> {
        let mirror = || async {
            let (cache, source) = (self.cache.clone(), url.to_string());
            let clone = blocking(move || {
                let scratch = cache.scratch()?;
                Git::as_user(scratch.path()).args(["clone", "-q", "--bare", "--", &source, "."]).run()?;
                Ok(Arc::new(scratch))
            });
            self.mirrors.get(url.into(), clone).await.map(|mirror| mirror.path().to_path_buf())
        };
        // A pinned commit that the cache holds needs no network.
        let commit = match pinned(task) {
            Some(commit) => commit.into(),
            None => {
                let (source, rev) = (mirror().await?, task.rev.clone());
                blocking(move || clone::resolve(&source, rev.as_deref())).await?
            }
        };
        self.checked_out(&Origin { address: url, commit: &commit }, mirror(), &task.lfs_skip, events).await
    }

    async fn holds(&self, commit: &str, task: &Task) -> Result<bool> {
        Ok(self.cache.existing(CHECKOUT, &key(&(commit, &task.lfs_skip))).await?.is_some()
            || self.cache.existing(OLD_CHECKOUT, commit).await?.is_some())
    }

    async fn checked_out(
        &self,
        origin: &Origin<'_>,
        source: impl Future<Output = Result<PathBuf>>,
        lfs_skip: &[String],
        events: &Events,
    ) -> Result<Prebuilt> {
        let build = |entry: PathBuf| async move {
            let (source, old) = (source.await, self.cache.existing(OLD_CHECKOUT, origin.commit).await?);
            let (address, commit) = (origin.address.to_string(), origin.commit.to_string());
            let lfs_skip = Globs::at_any_depth(lfs_skip)?;
            let shared = match &source {
                Ok(source) => history::shared(&self.cache, source, origin.commit).await?,
                Err(_) => None,
            };
            blocking(move || {
                let has_commit = |source: &PathBuf| clone::resolve(source, Some(&commit)).is_ok();
                let source = match old {
                    Some(old) if !source.as_ref().is_ok_and(has_commit) => old.join("tree"),
                    _ => source?,
                };
                let (origin, tree) = (Origin { address: &address, commit: &commit }, entry.join("tree"));
                fs::create_dir(&tree)?;
                let warnings = clone::check_out(&source, &origin, shared.as_deref(), &lfs_skip, &tree)?;
                fs::write(entry.join("warnings"), warnings.join("\n"))?;
                Ok(fs::write(entry.join("commit"), commit)?)
            })
            .await
        };
        let entry = self.cache.entry(CHECKOUT, &key(&(origin.commit, lfs_skip)), build).await?;
        for warning in tokio::fs::read_to_string(entry.join("warnings")).await.unwrap_or_default().lines() {
            events.warn(Problem::new(format!("{}: {warning}", without_credentials(origin.address))));
        }
        read(&entry).await
    }

    /// The snapshot of a plain folder that a run began with, which the folder may no longer match.
    async fn snapshot_with(&self, commit: &str) -> Result<Option<Prebuilt>> {
        let Ok(key) = tokio::fs::read_to_string(self.cache.note(FOLDER, commit)).await else {
            return Ok(None);
        };
        match self.cache.existing(FOLDER, &key).await?.filter(|_| !key.is_empty()) {
            Some(entry) => read(&entry).await.map(Some),
            None => Ok(None),
        }
    }

    /// A folder that is no repository's top, as it is on disk.
    async fn plain(&self, folder: &Path, task: &Task) -> Result<Prebuilt> {
        let (source, private, lfs_skip) =
            (folder.to_path_buf(), self.private.within(folder), task.lfs_skip.clone());
        let (files, state) = blocking(move || {
            let files = listing::files_of(&source, &private)?;
            let stamp = |file: &PathBuf| {
                let it = source.join(file).symlink_metadata().ok()?;
                Some((it.ino(), it.len(), it.mode(), it.ctime(), it.ctime_nsec()))
            };
            let stamps: Vec<_> = files.iter().map(|file| (file.to_string_lossy(), stamp(file))).collect();
            let state = key(&(stamps, lfs_skip));
            Ok((files, state))
        })
        .await?;
        let (source, lfs_skip) = (folder.to_path_buf(), Globs::at_any_depth(&task.lfs_skip)?);
        let build = |entry: PathBuf| {
            blocking(move || {
                let tree = entry.join("tree");
                fs::create_dir(&tree)?;
                Ok(fs::write(entry.join("commit"), clone::snapshot(&source, &files, &lfs_skip, &tree)?)?)
            })
        };
        let base = read(&self.cache.entry(FOLDER, &state, build).await?).await?;
        tokio::fs::write(self.cache.note(FOLDER, &base.commit), state).await?;
        match task.rev.as_deref() {
            Some(rev) if rev != "HEAD" && !base.commit.starts_with(rev) => Err(Problem::new(format!(
                "it is a plain folder, and its files are not those of `{rev}`"
            ))
            .help(
                "point `repo` at the top of a git repository to use `rev`, or put the folder back as it was",
            )),
            _ => Ok(base),
        }
    }

    async fn out_of_image(&self, engine: &dyn Engine, image: &Image, task: &Task) -> Result<Prebuilt> {
        // Its own `.git` may be the very subject of a task that lives in the container.
        let as_it_is = task.state == State::Container;
        let rev = task.rev.clone().filter(|_| !as_it_is);
        let key = key(&(&image.digest, image.platform, &task.workdir, &rev, as_it_is));
        let build = |entry: PathBuf| async move {
            let cache = self.cache.clone();
            let (empty, aside) = blocking(move || Ok((cache.scratch()?, cache.scratch()?))).await?;
            let archive = aside.path().join("tree.tar");
            let mut sandbox =
                Sandbox::start(engine, &Spec::new(image.clone(), empty.path().into(), paths::EMPTY)).await?;
            let mut file = tokio::fs::File::create(&archive).await?.into_std().await;
            sandbox.pack_all(&task.workdir, Selection::All, &mut file).await?;
            if let Some(limit) = sandbox.killed() {
                return Err(Problem::new(format!("the sandbox was cut off {limit}")));
            }
            let digest = image.digest.clone();
            blocking(move || {
                let tree = entry.join("tree");
                layer::apply(BufReader::new(File::open(archive)?), &tree, layer::Into::Tree, |_| {})?;
                let commit =
                    if as_it_is { digest } else { clone::adopt(&tree, rev.as_deref(), aside.path())? };
                Ok(fs::write(entry.join("commit"), commit)?)
            })
            .await
        };
        read(&self.cache.entry("image-tree", &key, build).await?).await
    }
}

/// The commit that a task on a local repository would start from now.
pub async fn pin(task: &Task, events: &Events) -> Option<String> {
    match &task.repo {
        Repo::Path(path) if is_repository(path).await == Ok(true) => {
            resolve(path, task.rev.as_deref(), events).await.ok()
        }
        _ => None,
    }
}

async fn is_repository(path: &Path) -> Result<bool> {
    let path = path.to_path_buf();
    blocking(move || {
        path.metadata().context(|| "cannot read the repo")?;
        Ok(path.join(".git").exists() || (path.join("HEAD").is_file() && path.join("objects").is_dir()))
    })
    .await
}

async fn resolve(repository: &Path, rev: Option<&str>, events: &Events) -> Result<String> {
    let (path, rev, events) = (repository.to_path_buf(), rev.map(String::from), events.clone());
    blocking(move || {
        let commit = clone::resolve(&path, rev.as_deref())
            .map_err(|problem| problem.help("check `rev`, or commit the repository's files first"))?;
        // The manifest is read as it is on disk, and is not for the agent.
        let but_the_manifest = format!(":(exclude,glob)**/{}", crate::manifest::DEFAULT_FILE);
        let status = || Git::as_user(&path).args(["status", "--porcelain", "--", &but_the_manifest]).run();
        if rev.is_none_or(|rev| rev == "HEAD") && status().is_ok_and(|changes| !changes.is_empty()) {
            let warning = format!("{} has uncommitted changes, which are left out", path.display());
            events.warn(Problem::new(warning).help("commit them if the agent should see them"));
        }
        Ok(commit)
    })
    .await
}

/// The task's `rev`, if that is a whole commit id.
fn pinned(task: &Task) -> Option<&str> {
    let is_commit =
        |rev: &&str| matches!(rev.len(), 40 | 64) && rev.bytes().all(|digit| digit.is_ascii_hexdigit());
    task.rev.as_deref().filter(is_commit)
}

async fn read(entry: &Path) -> Result<Prebuilt> {
    Ok(Prebuilt {
        commit: tokio::fs::read_to_string(entry.join("commit")).await?,
        tree: entry.join("tree"),
        layers: Vec::new(),
    })
}
