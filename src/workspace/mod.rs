//! The baseline, the clone and the diff. Only this folder makes patches.

mod ahead;
mod capture;
mod clone;
mod delta;
mod diff;
pub mod existing;
pub mod git;
mod globs;
mod history;
mod hunks;
mod ignored;
mod left_out;
pub mod lfs;
mod listing;
mod literal;
mod load;
mod parts;
mod patch;
mod shared_setup;
mod snapshot;
mod sources;
mod tree;

use std::path::Path;
use std::sync::Arc;

pub use capture::Captured;
pub use clone::tracked_files;
pub use diff::LARGEST_TO_COMPARE;
pub use globs::Globs;
pub use listing::Private;
pub use load::{Diff, Unusable};
pub use patch::{Blob, FileChange, Mode, Patch};
pub use snapshot::{Original, Snapshot};
pub use sources::{Sources, pin};

use crate::cache::Cache;
use crate::error::{Context, Result, blocking};
use crate::event::Events;
use crate::manifest::{Network, State, Task};
use crate::sandbox::{self, Engine, Sandbox, Spec};
use ahead::Ahead;
use ignored::Ignored;
use tree::Tree;

const TASK_VARIABLE: &str = "VERIDIFF_TASK";

/// A task's baseline: its pinned commit and image, after `setup`.
pub struct Workspace {
    pub commit: String,
    pub spec: Spec,
    pub hidden: Patch,
    engine: Arc<dyn Engine>,
    cache: Cache,
    ignored: Arc<Ignored>,
    for_checks: Ahead,
    for_agent: Ahead,
}

impl Workspace {
    /// Tasks that share `sources` share their pins and clones.
    pub async fn prepare(
        engine: &Arc<dyn Engine>,
        sources: &Sources,
        task: &Task,
        events: &Events,
    ) -> Result<Self> {
        let cache = sources.cache().clone();
        let base = async {
            match &task.prebuilt {
                Some(prebuilt) => Ok(prebuilt.clone()),
                None => Box::pin(sources.baseline(&**engine, task, events)).await,
            }
        };
        let (image, base) = tokio::join!(sources.image(&**engine, task), base);
        let (image, base) = (image?, base?);
        let mut spec = Spec::new(image, base.tree, &task.workdir);
        spec.layers = base.layers;
        spec.mounts.clone_from(&task.mounts);
        spec.open_network = task.network == Network::Open;
        spec.limits = task.limits;
        spec.privileged = task.state == State::Container;
        spec.lifetime =
            task.checks.iter().fold(task.timeout + task.setup_timeout, |sum, check| sum + check.timeout);
        spec.add_env(&task.env)?;
        spec.provide(task, &**engine, &cache, events).await?;
        if let Some(setup) = task.setup.as_ref().filter(|_| task.prebuilt.is_none()) {
            let shared = shared_setup::set_up(&**engine, sources, task, (&base.commit, &spec), setup, events);
            spec = match Box::pin(shared).await? {
                Some(spec) => spec,
                None => sandbox::set_up(&**engine, &cache, &spec, setup, task.setup_timeout).await?,
            };
        }
        spec.env.insert(TASK_VARIABLE.into(), task.id.clone());

        let (owned, tree) = (task.clone(), spec.tree.clone());
        let ignored = Arc::new(blocking(move || Ignored::new(&owned, &tree)).await?);
        let mut workspace = Self {
            commit: base.commit,
            spec,
            hidden: Patch::default(),
            engine: engine.clone(),
            cache,
            ignored,
            for_checks: Ahead::default(),
            for_agent: Ahead::default(),
        };
        if let Some(hidden) = &task.hidden {
            workspace.hidden = workspace.load(hidden).await.context(|| "cannot use `hidden`")?;
        }
        Ok(workspace)
    }

    /// The baseline's files on the host. They may hold links that lead anywhere.
    pub fn tree(&self) -> &Path {
        &self.spec.tree
    }

    pub fn engine(&self) -> &dyn Engine {
        &*self.engine
    }

    pub fn cache(&self) -> &Cache {
        &self.cache
    }

    /// A file of the baseline, unless a link lies on the way to it.
    pub fn baseline_file(&self, path: &Path) -> Option<Blob> {
        Tree::new(self.tree()).blob(path)
    }

    /// A fresh sandbox on the baseline plus `patch`.
    pub async fn start(&self, patch: &Patch) -> Result<Sandbox> {
        let mut sandbox = match self.for_checks.take() {
            Some(sandbox) => sandbox,
            None => Sandbox::start(self.engine(), &self.spec).await?,
        };
        patch.apply(&mut sandbox).await?;
        Ok(sandbox)
    }

    /// The same for an agent, whose changes can be captured afterwards. `spec` adds its mounts and variables.
    pub async fn start_watched(&self, spec: &Spec, patch: &Patch) -> Result<Sandbox> {
        let mut sandbox = match self.for_agent.take().and_then(|left| left.with_variables_of(spec)) {
            Some(sandbox) => sandbox,
            None => Sandbox::start(self.engine(), spec).await?,
        };
        sandbox.watch(&spec.workdir, false).await?;
        patch.apply(&mut sandbox).await?;
        Ok(sandbox)
    }

    /// A patch file, or a folder whose files are to be laid over the baseline.
    pub async fn load(&self, patch_or_folder: &Path) -> Result<Patch> {
        let (path, tree, cache) = (patch_or_folder.to_path_buf(), self.spec.tree.clone(), self.cache.clone());
        blocking(move || match path.is_dir() {
            true => Ok(load::folder(&path, &tree)),
            false => Diff::read(&path, &cache)
                .and_then(|diff| diff.against(&tree))
                .map_err(|why| why.problem(&path)),
        })
        .await
    }

    /// A diff that may well not fit, such as a model's.
    pub async fn load_text(&self, diff: String) -> Result<Patch, Unusable> {
        let (tree, cache) = (self.spec.tree.clone(), self.cache.clone());
        let loaded = blocking(move || {
            let scratch = cache.scratch()?;
            let path = scratch.path().join("diff");
            std::fs::write(&path, diff)?;
            Ok(Diff::read(&path, &cache).and_then(|diff| diff.against(&tree)))
        });
        loaded.await.map_err(Unusable::Broken)?
    }
}
