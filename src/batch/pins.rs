//! Holds a run to the commits, images and agent versions that it started with.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::sync::atomic::Ordering;
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::Batch;
use crate::agent::Installed;
use crate::error::{Problem, Result};
use crate::image;
use crate::manifest::{Agent, AgentKind, ImageSource, Repo, Task};
use crate::sandbox::EngineKind;
use crate::store::{Pins, Record, TaskPin};
use crate::trial::{self, Prepared};
use crate::workspace;

/// A repository, a `rev`, and the paths that a plain folder's snapshot leaves out.
type Revision = (Repo, Option<String>, Vec<PathBuf>);

/// What each repository's revision meant when the run first looked, for all tasks that share it.
pub struct Commits(Mutex<HashMap<Revision, String>>);

impl Commits {
    pub fn of(record: &Record) -> Self {
        let tasks = record.plan.tasks.iter();
        let pinned =
            tasks.filter_map(|task| Some((revision(task)?, record.pins.tasks.get(&task.id)?.commit.clone())));
        Self(Mutex::new(pinned.collect()))
    }

    fn known(&self) -> MutexGuard<'_, HashMap<Revision, String>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn get(&self, task: &Task) -> Option<String> {
        self.known().get(&revision(task)?).cloned()
    }

    fn note(&self, task: &Task, commit: &str) {
        if let Some(revision) = revision(task) {
            self.known().entry(revision).or_insert_with(|| commit.into());
        }
    }
}

/// None where the image or the bundle decides the commit.
fn revision(task: &Task) -> Option<Revision> {
    let inside = |path: &&PathBuf| matches!(&task.repo, Repo::Path(repo) if path.starts_with(repo));
    let private = task.hidden.iter().chain(&task.reference).filter(inside).cloned().collect();
    (task.repo != Repo::Image && task.prebuilt.is_none())
        .then(|| (task.repo.clone(), task.rev.clone(), private))
}

/// The digest that each image had when the run first used it, for all tasks that share it.
pub fn images(record: &Record) -> HashMap<ImageSource, String> {
    let pinned = record.plan.tasks.iter().filter_map(|task| {
        let pin = record.pins.tasks.get(&task.id).filter(|pin| !pin.image.is_empty())?;
        Some((task.image.clone(), pin.image.clone()))
    });
    pinned.collect()
}

impl Batch {
    /// Pins local repositories before any trial starts, so that a commit made during the run, or
    /// before it is resumed, moves no task.
    pub(super) async fn pin_commits(&self, tasks: &[usize]) {
        let mut asked = HashSet::new();
        let mut pins = Pins::default();
        for task in tasks.iter().map(|task| &self.resources.plan.tasks[*task]) {
            if self.commits.get(task).is_none()
                && revision(task).is_some_and(|revision| asked.insert(revision))
                && let Some(commit) = workspace::pin(task, &self.resources.events).await
            {
                self.commits.note(task, &commit);
                pins.tasks.insert(task.id.clone(), TaskPin { commit, image: String::new() });
            }
        }
        if let Err(problem) = self.writer.pin(pins) {
            self.resources.events.warn(problem);
        }
    }

    pub(super) async fn prepare_pinned(&self, place: usize) -> Result<Prepared> {
        let original = &self.resources.plan.tasks[place];
        let pin = self.writer.run.record.pins.tasks.get(&original.id);
        let digest = self.images.get(&original.image);
        let mut task = original.clone();
        if revision(original).is_some() {
            task.rev = pin.map(|pin| pin.commit.clone()).or_else(|| self.commits.get(original)).or(task.rev);
        }
        if let Some(digest) = digest.filter(|_| self.resources.engine.kind() != EngineKind::Kubernetes) {
            task.image = image::pinned(&self.resources.cache, &task.image, digest).await?;
        }
        let prepared =
            trial::prepare(&self.resources, &task, &self.writer.baseline_folder(&task.id)?).await?;
        self.engine_is_trusted.store(true, Ordering::Relaxed);
        let (commit, image) = prepared.pins();
        if let Some(digest) = digest.filter(|digest| **digest != image) {
            self.image_changed(original, digest, &image)?;
        }
        self.commits.note(original, &commit);
        let tasks = [(task.id, TaskPin { commit, image })].into();
        self.writer.pin(Pins { tasks, ..Pins::default() })?;
        Ok(prepared)
    }

    fn image_changed(&self, task: &Task, pinned: &str, found: &str) -> Result<()> {
        // The host cannot be kept as it was, and engines may name one image differently.
        if task.image == ImageSource::Host
            || self.resources.engine.kind().as_str() != self.writer.run.record.engine
        {
            self.resources
                .events
                .warn(Problem::new(format!("the run was pinned to {pinned}, and goes on with {found}")));
            return Ok(());
        }
        Err(Problem::new(format!(
            "the run is pinned to the image {pinned}, but the task's image is now {found}"
        ))
        .help("bring that image back, or start a new run"))
    }

    pub(super) fn pinned_agent(&self, place: usize) -> Agent {
        let mut agent = self.resources.plan.agents[place].clone();
        if matches!(
            agent.kind,
            AgentKind::Openclaw | AgentKind::Opencode | AgentKind::ClaudeCode | AgentKind::Codex
        ) {
            agent.version = self.writer.run.record.pins.agents.get(&agent.name).cloned().or(agent.version);
        }
        agent
    }

    pub(super) fn pin_agent(&self, agent: &Agent, installed: &Installed) -> Result<()> {
        let agents = installed.version.iter().map(|version| (agent.name.clone(), version.clone())).collect();
        self.writer.pin(Pins { agents, ..Pins::default() })
    }
}
