//! A sandbox for a person: a task's baseline, or what a trial made of it.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use crate::cache::Cache;
use crate::error::{Context, Problem, Result, blocking};
use crate::event::Events;
use crate::judge::TrialResult;
use crate::manifest::{Plan, Repo, Task};
use crate::patch::placeholders;
use crate::sandbox::{Engine, EngineKind, Sandbox};
use crate::store::{PATCH, Run};
use crate::workspace::{Patch, Snapshot, Sources, Workspace};
use crate::{gateway, image};

pub struct Visit {
    pub task: Task,
    /// A trial's `patch.diff`.
    pub patch: Option<PathBuf>,
    secrets_in_patch: Vec<String>,
    /// The digest that a run pinned.
    image: Option<String>,
}

impl Visit {
    /// After this a pod that was forgotten ends, and so does any other sandbox.
    pub const LONGEST: Duration = Duration::from_secs(24 * 3600);

    pub fn to_baseline(task: Task) -> Self {
        Self { task, patch: None, secrets_in_patch: Vec::new(), image: None }
    }

    /// With the commit, image and `hidden` that the run pinned.
    pub async fn to_trial(run: &Run, result: &TrialResult, cache: &Cache) -> Result<Self> {
        let task = run.record.plan.tasks.iter().find(|task| task.id == result.task);
        let mut task =
            task.cloned().ok_or_else(|| Problem::new(format!("the run has no task `{}`", result.task)))?;
        let pins = &run.record.pins;
        let pin = pins.tasks.get(&task.id);
        if task.repo != Repo::Image && task.prebuilt.is_none() {
            task.rev = result.base.clone().or(pin.map(|pin| pin.commit.clone())).or(task.rev);
        }
        if let Some(hidden) = &mut task.hidden
            && let Some(digest) = pins.answers.get(hidden)
            && let Some(snapshot) = Snapshot::find(cache, hidden, digest).await?
        {
            *hidden = snapshot.path;
        }
        let patch = run.folder(result).join(PATCH);
        let has_changes = tokio::fs::metadata(&patch).await.is_ok_and(|file| file.len() > 0);
        Ok(Self {
            task,
            patch: has_changes.then_some(patch),
            secrets_in_patch: run.facts(result).map(|facts| facts.secrets_in_patch).unwrap_or_default(),
            image: pin.map(|pin| pin.image.clone()).filter(|digest| !digest.is_empty()),
        })
    }

    /// The workspace must outlive the sandbox.
    pub async fn start(
        mut self,
        plan: &Plan,
        engine: &Arc<dyn Engine>,
        cache: &Cache,
        events: &Events,
    ) -> Result<(Workspace, Sandbox)> {
        if let Some(digest) = self.image.as_ref().filter(|_| engine.kind() != EngineKind::Kubernetes) {
            self.task.image = image::pinned(cache, &self.task.image, digest).await;
        }
        let mut workspace =
            Workspace::prepare(engine, &Sources::new(cache, plan), &self.task, events).await?;
        workspace.spec.lifetime = Self::LONGEST;
        let found = &workspace.spec.image.digest;
        if let Some(pinned) = self.image.filter(|pinned| pinned != found) {
            events.warn(Problem::new(format!("the trial ran on the image {pinned}, and this is {found}")));
        }
        let patch = match &self.patch {
            Some(file) => workspace.load(file).await.context(|| "cannot use the trial's patch")?,
            None => Patch::default(),
        };
        let patch = blocking(move || placeholders::reveal(patch, &self.secrets_in_patch)).await?;
        let mut sandbox = workspace.start(&patch).await?;
        sandbox.start_services(&**engine, |name| cache.note("service-log", name)).await?;
        sandbox.folder = self.task.start_folder();
        crate::verify::hidden_over(&workspace, &patch).await?.apply(&mut sandbox).await?;
        gateway::allow_hosts(&mut sandbox, &self.task.network).await?;
        Ok((workspace, sandbox))
    }
}
