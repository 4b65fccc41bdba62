//! Which of the host's paths the daemon can bind. It may be on another machine, or outside the runner's
//! container, where the same path leads nowhere or to another folder.
//!
//! Most daemons see everything, so the first sandbox binds it all and is asked what it got. Only if that
//! fails is each path tried in a container of its own.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::layout::Layout;
use super::{Docker, container};
use crate::cache::Cache;
use crate::error::{Problem, Result, blocking};
use crate::guest::proof::Inodes;
use crate::manifest::Mount;
use crate::sandbox::{Image, Sandbox, Spec, paths};

const TRIED: &str = "/veridiff/tried";

pub struct Sight {
    cache: PathBuf,
    known: Mutex<HashMap<PathBuf, bool>>,
    /// Whether a container with no bind mount has been seen to start.
    control: tokio::sync::Mutex<bool>,
}

impl Sight {
    pub fn new(cache: &Cache) -> Self {
        Self { cache: cache.root().into(), known: Mutex::default(), control: Default::default() }
    }

    fn known(&self) -> MutexGuard<'_, HashMap<PathBuf, bool>> {
        self.known.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The cache is seen as a whole, or not at all.
    fn unit<'a>(&'a self, path: &'a Path) -> &'a Path {
        if path.starts_with(&self.cache) { &self.cache } else { path }
    }

    fn note(&self, path: &Path, is_seen: bool) {
        self.known().entry(self.unit(path).into()).or_insert(is_seen);
    }

    pub fn is_known(&self, path: &Path) -> bool {
        self.known().contains_key(self.unit(path))
    }

    pub fn is_blind_to(&self, path: &Path) -> bool {
        self.known().get(self.unit(path)) == Some(&false)
    }

    pub fn lacks_cache(&self) -> bool {
        self.is_blind_to(&self.cache)
    }

    pub fn give_up_on_cache(&self) {
        self.note(&self.cache, false);
    }

    /// Whether the sandbox has the host's very files at these mounts. If so, that is kept.
    pub async fn confirm(&self, sandbox: &mut Sandbox, mounts: &[Mount]) -> Result<bool> {
        let theirs = sandbox.identify(mounts.iter().map(|it| it.path.clone().into()).collect()).await?;
        let hosts: Vec<_> = mounts.iter().map(|it| it.host.clone()).collect();
        let is_same = theirs == blocking(move || Ok(Inodes::at(&hosts))).await?;
        mounts.iter().filter(|_| is_same).for_each(|mount| self.note(&mount.host, true));
        Ok(is_same)
    }

    /// Tries the cache, and then each mount that is not known yet.
    pub async fn find_out(&self, engine: &Docker, image: &Image, mounts: &[Mount]) -> Result<()> {
        let mut control = self.control.lock().await;
        // No other machine has a folder of this name.
        let own = engine.cache.owner();
        for path in [own].into_iter().chain(mounts.iter().map(|mount| &*mount.host)) {
            if self.is_known(path) {
                continue;
            }
            let host = path.to_path_buf();
            let ours = blocking(move || Ok(Inodes::at(&[host]))).await?;
            if ours.numbers.contains(&None) {
                return Err(Problem::new(format!("cannot mount {}, which is not there", path.display())));
            }
            // A Mac's daemon is in a virtual machine, whose shared folders are slow and fold case.
            if ours.boot.is_none() {
                self.note(path, false);
                continue;
            }
            let mut theirs = look(engine, image, Some(path)).await;
            if theirs.is_err() {
                // A daemon that is down, or an image that cannot start, says nothing of the path.
                if !*control {
                    look(engine, image, None).await?;
                    *control = true;
                }
                theirs = look(engine, image, Some(path)).await;
            }
            // LXC gives the runner a boot id of its own.
            let is_this_machine = path == own || !self.lacks_cache();
            let is_seen = theirs
                .is_ok_and(|it| it.numbers == ours.numbers && (is_this_machine || it.boot == ours.boot));
            tracing::debug!(path = %self.unit(path).display(), is_seen, "tried a bind mount");
            self.note(path, is_seen);
        }
        Ok(())
    }
}

/// What a container gets for a bind mount of `path`.
async fn look(engine: &Docker, image: &Image, path: Option<&Path>) -> Result<Inodes> {
    let empty = engine.cache.scratch()?;
    let spec = Spec::new(image.clone(), empty.path().into(), paths::EMPTY);
    let mut layout = Layout::errand(engine, &spec).await?;
    let mut place = PathBuf::from(TRIED);
    match path {
        // Podman makes a source that is missing. Its root is always there.
        Some(path) if engine.daemon().await?.is_podman => {
            place.push(path.canonicalize()?.strip_prefix("/")?);
            layout.binds_recursively = true;
            layout.bind(Path::new("/"), TRIED, true);
        }
        Some(path) => layout.bind(path, TRIED, true),
        None => {}
    }
    let (_, launched) = container::start(engine, layout).await?;
    Sandbox::open(launched, &spec).await?.identify(vec![place]).await
}
