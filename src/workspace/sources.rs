//! Pins repositories and images once per run, and keeps their clones in the cache.

use std::fs::{self, File};
use std::io::BufReader;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{clone, git};
use crate::cache::{Cache, Memo, Scratch, key};
use crate::error::{Context, Problem, Result, blocking};
use crate::event::Events;
use crate::guest::layer;
use crate::guest::protocol::Selection;
use crate::manifest::{ImageSource, Plan, Prebuilt, Repo, State, Task};
use crate::sandbox::{Engine, Image, Sandbox, Spec};

pub struct Sources {
    cache: Cache,
    /// What no agent may see, even if it lies in a task's folder.
    private: Vec<PathBuf>,
    images: Memo<Image>,
    baselines: Memo<Prebuilt>,
    mirrors: Memo<Arc<Scratch>>,
}

impl Sources {
    pub fn new(cache: &Cache, plan: &Plan) -> Self {
        let answers = plan.tasks.iter().flat_map(|task| task.hidden.iter().chain(&task.reference));
        let mut private: Vec<_> = answers.filter_map(|path| path.canonicalize().ok()).collect();
        private.push(cache.root().into());
        private.sort();
        private.dedup();
        Self {
            cache: cache.clone(),
            private,
            images: Memo::default(),
            baselines: Memo::default(),
            mirrors: Memo::default(),
        }
    }

    pub fn cache(&self) -> &Cache {
        &self.cache
    }

    pub(super) async fn image(&self, engine: &dyn Engine, source: &ImageSource) -> Result<Image> {
        self.images.get(key(source), engine.image(source)).await
    }

    pub(super) async fn baseline(
        &self,
        engine: &dyn Engine,
        image: &Image,
        task: &Task,
        events: &Events,
    ) -> Result<Prebuilt> {
        let rev = task.rev.as_deref();
        match &task.repo {
            Repo::Image => self
                .out_of_image(engine, image, task)
                .await
                .context(|| format!("cannot take {} from the image", task.workdir)),
            Repo::Url(url) => {
                let cloned = self.baselines.get(key(&(url, rev)), self.remote(url, rev, events)).await;
                cloned.context(|| format!("cannot clone {}", git::without_credentials(url)))
            }
            Repo::Path(path) => {
                let path =
                    path.canonicalize().context(|| format!("cannot read the repo {}", path.display()))?;
                let cloned =
                    self.baselines.get(key(&(path.to_string_lossy(), rev)), self.local(&path, rev, events));
                cloned.await.context(|| format!("cannot clone {}", path.display()))
            }
        }
    }

    async fn local(&self, path: &Path, rev: Option<&str>, events: &Events) -> Result<Prebuilt> {
        let private = self.private.iter().filter(|private| private.starts_with(path) && *private != path);
        let private: Vec<_> = private.cloned().collect();
        if !is_repository(path) {
            return self.plain(path, rev, private).await;
        }
        let commit = resolve(path, rev, events).await?;
        let base = self
            .checked_out(&commit, async { Ok(path.to_path_buf()) }, &path.to_string_lossy(), events)
            .await?;
        for seen in private
            .iter()
            .filter(|it| it.strip_prefix(path).is_ok_and(|inner| base.tree.join(inner).exists()))
        {
            let warning =
                format!("{} is committed in the repository, so the agent can read it", seen.display());
            events.warn(Problem::new(warning).help("keep `hidden` and `reference` outside `repo`"));
        }
        Ok(base)
    }

    async fn remote(&self, url: &str, rev: Option<&str>, events: &Events) -> Result<Prebuilt> {
        let mirror = || async {
            let (scratch, source) = (self.cache.scratch()?, url.to_string());
            let clone = async move {
                blocking(move || {
                    let options = ["clone", "-q", "--bare", "--", &source, "."];
                    git::output(git::user_command(scratch.path()).args(options)).map(|_| Arc::new(scratch))
                })
                .await
            };
            self.mirrors.get(url.into(), clone).await.map(|mirror| mirror.path().to_path_buf())
        };
        let name = git::without_credentials(url);
        // A pinned commit that the cache holds needs no network.
        if let Some(commit) = rev.filter(|rev| is_commit(rev)) {
            return self.checked_out(commit, mirror(), &name, events).await;
        }
        let (source, rev) = (mirror().await?, rev.map(String::from));
        let commit = blocking(move || clone::resolve(&source, rev.as_deref())).await?;
        self.checked_out(&commit, mirror(), &name, events).await
    }

    async fn checked_out(
        &self,
        commit: &str,
        source: impl Future<Output = Result<PathBuf>>,
        name: &str,
        events: &Events,
    ) -> Result<Prebuilt> {
        let build = |entry: PathBuf| async move {
            let (source, commit) = (source.await?, commit.to_string());
            blocking(move || {
                fs::create_dir(entry.join("tree"))?;
                let warnings = clone::check_out(&source, &commit, &entry.join("tree"))?;
                fs::write(entry.join("warnings"), warnings.join("\n"))?;
                Ok(fs::write(entry.join("commit"), commit)?)
            })
            .await
        };
        let entry = self.cache.entry("clone", commit, build).await?;
        for warning in fs::read_to_string(entry.join("warnings")).unwrap_or_default().lines() {
            events.warn(Problem::new(format!("{name}: {warning}")));
        }
        read(&entry)
    }

    /// A folder that is no repository's top, as it is on disk.
    async fn plain(&self, folder: &Path, rev: Option<&str>, private: Vec<PathBuf>) -> Result<Prebuilt> {
        // A resumed run names the snapshot that it began with, which the folder may no longer match.
        if let Some(commit) = rev.filter(|rev| is_commit(rev))
            && let Ok(key) = fs::read_to_string(self.snapshot_note(commit))
            && let Ok(entry) =
                self.cache.entry("folder", &key, async |_| Err(Problem::new("not cached"))).await
        {
            return read(&entry);
        }
        let source = folder.to_path_buf();
        let (files, state) = blocking(move || {
            let files = clone::files_of(&source, private)?;
            let stamp = |file: &PathBuf| {
                let it = source.join(file).symlink_metadata().ok()?;
                Some((it.ino(), it.len(), it.mode(), it.ctime(), it.ctime_nsec()))
            };
            let state =
                key(&files.iter().map(|file| (file.to_string_lossy(), stamp(file))).collect::<Vec<_>>());
            Ok((files, state))
        })
        .await?;
        let source = folder.to_path_buf();
        let build = |entry: PathBuf| {
            blocking(move || {
                fs::create_dir(entry.join("tree"))?;
                Ok(fs::write(entry.join("commit"), clone::snapshot(&source, &files, &entry.join("tree"))?)?)
            })
        };
        let base = read(&self.cache.entry("folder", &state, build).await?)?;
        fs::write(self.snapshot_note(&base.commit), state)?;
        match rev {
            Some(rev) if rev != "HEAD" && !base.commit.starts_with(rev) => Err(Problem::new(format!(
                "it is a plain folder, and its files are not those of `{rev}`"
            ))
            .help(
                "point `repo` at the top of a git repository to use `rev`, or put the folder back as it was",
            )),
            _ => Ok(base),
        }
    }

    /// Holds the key of the entry with that snapshot.
    fn snapshot_note(&self, commit: &str) -> PathBuf {
        self.cache.root().join("entries/folder").join(format!("{commit}.note"))
    }

    async fn out_of_image(&self, engine: &dyn Engine, image: &Image, task: &Task) -> Result<Prebuilt> {
        // Its own `.git` may be the very subject of a task that lives in the container.
        let as_it_is = task.state == State::Container;
        let rev = task.rev.clone().filter(|_| !as_it_is);
        let key = key(&(&image.digest, &task.workdir, &rev, as_it_is));
        let build = |entry: PathBuf| async move {
            let (empty, aside) = (self.cache.scratch()?, self.cache.scratch()?);
            let archive = aside.path().join("tree.tar");
            let mut sandbox =
                Sandbox::start(engine, &Spec::new(image.clone(), empty.path().into(), "/veridiff/empty"))
                    .await?;
            sandbox.pack_all(&task.workdir, Selection::All, &mut File::create(&archive)?).await?;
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
        read(&self.cache.entry("image-tree", &key, build).await?)
    }
}

/// The commit that a task on a local repository would start from now.
pub async fn pin(task: &Task, events: &Events) -> Option<String> {
    match &task.repo {
        Repo::Path(path) if is_repository(path) => resolve(path, task.rev.as_deref(), events).await.ok(),
        _ => None,
    }
}

fn is_repository(path: &Path) -> bool {
    path.join(".git").exists() || (path.join("HEAD").is_file() && path.join("objects").is_dir())
}

async fn resolve(repository: &Path, rev: Option<&str>, events: &Events) -> Result<String> {
    let (path, rev, events) = (repository.to_path_buf(), rev.map(String::from), events.clone());
    blocking(move || {
        let commit = clone::resolve(&path, rev.as_deref())
            .map_err(|problem| problem.help("check `rev`, or commit the repository's files first"))?;
        let status = || git::output(git::user_command(&path).args(["status", "--porcelain"]));
        if rev.is_none_or(|rev| rev == "HEAD") && status().is_ok_and(|changes| !changes.is_empty()) {
            let warning = format!("{} has uncommitted changes, which are left out", path.display());
            events.warn(Problem::new(warning).help("commit them if the agent should see them"));
        }
        Ok(commit)
    })
    .await
}

fn is_commit(rev: &str) -> bool {
    matches!(rev.len(), 40 | 64) && rev.bytes().all(|digit| digit.is_ascii_hexdigit())
}

fn read(entry: &Path) -> Result<Prebuilt> {
    Ok(Prebuilt {
        commit: fs::read_to_string(entry.join("commit"))?,
        tree: entry.join("tree"),
        layers: Vec::new(),
    })
}
