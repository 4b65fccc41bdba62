//! Holds a run to the commits, images, agent versions and files that it started with.

mod files;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::atomic::Ordering;
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::Batch;
use crate::agent::Installed;
use crate::error::{Context, Problem, Result};
use crate::image;
use crate::manifest::{Agent, AgentKind, ImageSource, Platform, Preinstalled, Repo, Task};
use crate::sandbox::EngineKind;
use crate::store::{Pins, Record, TaskPin};
use crate::trial::{self, Prepared};
use crate::workspace;

/// A repository, a `rev`, and the Git LFS files that a plain folder's commit holds as pointers.
type Revision = (Repo, Option<String>, Vec<String>);

/// What each repository's revision meant when the run first looked, for all tasks that share it.
pub struct Commits {
    known: Mutex<HashMap<Revision, String>>,
    copies: files::Copies,
}

impl Commits {
    pub fn of(record: &Record) -> Self {
        let tasks = record.plan.tasks.iter();
        let pinned =
            tasks.filter_map(|task| Some((revision(task)?, record.pins.tasks.get(&task.id)?.commit.clone())));
        Self { known: Mutex::new(pinned.collect()), copies: files::Copies::default() }
    }

    fn known(&self) -> MutexGuard<'_, HashMap<Revision, String>> {
        self.known.lock().unwrap_or_else(PoisonError::into_inner)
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
    (task.repo != Repo::Image && task.prebuilt.is_none())
        .then(|| (task.repo.clone(), task.rev.clone(), task.lfs_skip.clone()))
}

/// The digest that each image had when the run first used it, for all tasks that share it.
pub fn images(record: &Record) -> HashMap<(ImageSource, Option<Platform>), String> {
    let pinned = record.plan.tasks.iter().filter(|task| task.tools.is_empty()).filter_map(|task| {
        let pin = record.pins.tasks.get(&task.id).filter(|pin| !pin.image.is_empty())?;
        Some(((task.image.clone(), task.platform), pin.image.clone()))
    });
    pinned.collect()
}

impl Batch {
    /// Pins local repositories and files before any trial starts, so that a change made during the run, or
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
                pins.tasks.insert(
                    task.id.clone(),
                    TaskPin { commit, image: String::new(), services: BTreeMap::new() },
                );
            }
        }
        if let Err(problem) = self.writer.pin(pins) {
            self.resources.events.warn(problem);
        }
        self.pin_files(tasks).await;
    }

    pub(super) async fn prepare_pinned(&self, place: usize) -> Result<Prepared> {
        let original = &self.resources.plan.tasks[place];
        let pin = self.writer.run.record.pins.tasks.get(&original.id);
        // Each set of `tools` makes another image of the host.
        let digest = match original.tools.is_empty() {
            true => self.images.get(&(original.image.clone(), original.platform)),
            false => pin.map(|pin| &pin.image).filter(|digest| !digest.is_empty()),
        };
        let mut task = self.with_pinned_files(original).await?;
        if revision(original).is_some() {
            task.rev = pin.map(|pin| pin.commit.clone()).or_else(|| self.commits.get(original)).or(task.rev);
        }
        if let Some(digest) = digest.filter(|_| self.resources.engine.kind() != EngineKind::Kubernetes) {
            task.image = image::pinned(&self.resources.cache, &task.image, digest).await;
        }
        let services = self.pin_services(&mut task, pin).await?;
        let prepared =
            trial::prepare(&self.resources, &task, &self.writer.baseline_folder(&task.id)?).await?;
        self.engine_is_trusted.store(true, Ordering::Relaxed);
        let (commit, image) = prepared.pins();
        if let Some(digest) = digest.filter(|digest| **digest != image) {
            self.image_changed(&original.image, digest, &image)?;
        }
        self.commits.note(original, &commit);
        let tasks = [(task.id, TaskPin { commit, image, services })].into();
        self.writer.pin(Pins { tasks, ..Pins::default() })?;
        Ok(prepared)
    }

    /// Points each service at the image that it had before, and returns the digests.
    async fn pin_services(&self, task: &mut Task, pin: Option<&TaskPin>) -> Result<BTreeMap<String, String>> {
        let (engine, mut digests) = (&self.resources.engine, BTreeMap::new());
        for service in &mut task.services {
            let Some(source) = &mut service.image else { continue };
            // A mended manifest may name another image, or have let go of the task's own.
            let name = format!("{} {}", service.name, image::describe(source));
            let pinned = pin.filter(|pin| !pin.image.is_empty()).and_then(|pin| pin.services.get(&name));
            if let Some(digest) = pinned.filter(|_| engine.kind() != EngineKind::Kubernetes) {
                *source = image::pinned(&self.resources.cache, source, digest).await;
            }
            let found = engine
                .image_for(source, task.platform)
                .await
                .context(|| format!("the service `{}`", service.name))?
                .digest;
            if let Some(digest) = pinned.filter(|digest| **digest != found) {
                self.image_changed(source, digest, &found)?;
            }
            digests.insert(name, found);
        }
        Ok(digests)
    }

    fn image_changed(&self, source: &ImageSource, pinned: &str, found: &str) -> Result<()> {
        // The host cannot be kept as it was, and engines may name one image differently.
        if *source == ImageSource::Host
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
        match self.commits.copies.of_agent(&agent.name) {
            Some(Ok(copy)) => agent.files = Some(copy),
            // Nothing is installed, and `pin_agent` says why.
            Some(Err(_)) => agent.installed = Some(Preinstalled { folder: None, version: None }),
            None => {}
        }
        agent
    }

    pub(super) fn pin_agent(&self, agent: &Agent, installed: &Installed) -> Result<()> {
        self.commits.copies.of_agent(&agent.name).transpose()?;
        let agents = installed.version.iter().map(|version| (agent.name.clone(), version.clone())).collect();
        self.writer.pin(Pins { agents, ..Pins::default() })
    }
}
