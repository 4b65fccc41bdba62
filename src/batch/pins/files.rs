//! Holds a run to the `hidden`, `reference`, `inject` and agents' `files` that it started with.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, OnceLock, PoisonError};

use crate::batch::Batch;
use crate::cache::{Memo, key};
use crate::error::{Context, Problem, Result};
use crate::manifest::Task;
use crate::store::Pins;
use crate::workspace::{Original, Private, Snapshot};

#[derive(Clone, Copy, PartialEq, serde::Serialize)]
enum Use {
    /// For the checks, whole.
    Answer,
    /// For agents, without what is private.
    Handout,
}

#[derive(Default)]
pub struct Copies {
    private: OnceLock<Private>,
    by_original: Memo<PathBuf>,
    /// By name.
    of_agents: Mutex<HashMap<String, Result<PathBuf>>>,
}

impl Copies {
    pub fn of_agent(&self, name: &str) -> Option<Result<PathBuf>> {
        self.of_agents.lock().unwrap_or_else(PoisonError::into_inner).get(name).cloned()
    }
}

impl Batch {
    /// Before any trial starts. What cannot be pinned is an error of the trials that need it.
    pub(super) async fn pin_files(&self, tasks: &[usize]) {
        let plan = &self.resources.plan;
        for task in tasks {
            let _ = self.with_pinned_files(&plan.tasks[*task]).await;
        }
        for agent in plan.agents.iter().filter(|_| self.runs_agents()) {
            if let Some(files) = &agent.files {
                let copy = self.pinned_copy(files, Use::Handout).await;
                let copy = copy.context(|| format!("cannot use the `files` of agent `{}`", agent.name));
                let mut known = self.commits.copies.of_agents.lock().unwrap_or_else(PoisonError::into_inner);
                known.insert(agent.name.clone(), copy);
            }
        }
    }

    pub(super) async fn with_pinned_files(&self, task: &Task) -> Result<Task> {
        let mut task = task.clone();
        for (key, path) in [("hidden", &mut task.hidden), ("reference", &mut task.reference)] {
            if let Some(path) = path {
                *path =
                    self.pinned_copy(path, Use::Answer).await.context(|| format!("cannot use `{key}`"))?;
            }
        }
        for file in task.inject.iter_mut().filter(|_| self.runs_agents()) {
            file.host = self.pinned_copy(&file.host, Use::Handout).await.context(|| "cannot use `inject`")?;
        }
        Ok(task)
    }

    fn runs_agents(&self) -> bool {
        self.writer.run.record.options.regrade_of.is_none()
    }

    async fn pinned_copy(&self, path: &Path, usage: Use) -> Result<PathBuf> {
        let name = key(&(path.to_string_lossy(), usage));
        self.commits.copies.by_original.get(name, self.find_or_copy(path, usage)).await
    }

    async fn find_or_copy(&self, path: &Path, usage: Use) -> Result<PathBuf> {
        let (cache, pins) = (&self.resources.cache, &self.writer.run.record.pins);
        let private = self.commits.copies.private.get_or_init(|| Private::of(&self.resources.plan, cache));
        let original = Original::list(path, (usage == Use::Handout).then_some(private)).await;
        for file in original.iter().flat_map(|original| &original.env_files) {
            let message = format!("agents do not get {}, which git ignores", path.join(file).display());
            let help = "pass a variable with `env: { NAME: { from: NAME } }`, or name the file in `inject`";
            self.resources.events.warn(Problem::new(message).help(help));
        }
        let pinned = if usage == Use::Answer { &pins.answers } else { &pins.handouts }.get(path);
        let Some(pinned) = pinned else {
            let snapshot = original?.snapshot(cache).await?;
            let mut more = Pins::default();
            if usage == Use::Answer { &mut more.answers } else { &mut more.handouts }
                .insert(path.into(), snapshot.digest);
            self.writer.pin(more)?;
            return Ok(snapshot.path);
        };

        let changed = format!("{} has changed since the run started", path.display());
        let to_take_it = match usage {
            _ if !self.runs_agents() => "`veridiff regrade --manifest` takes the new version",
            Use::Answer => {
                "`veridiff resume --manifest` takes the new version; once a verdict rests on the old one, \
                 only `veridiff regrade --manifest` does"
            }
            Use::Handout => {
                "`veridiff resume --manifest` takes the new version; once a verdict rests on the old one, \
                 only a new run does"
            }
        };
        if let Some(snapshot) = Snapshot::find(cache, path, pinned).await? {
            if async { original?.digest(cache).await }.await.as_ref() != Ok(pinned) {
                let warning = Problem::new(format!("{changed}, which goes on with the version that it had"));
                self.resources.events.warn(warning.help(to_take_it));
            }
            return Ok(snapshot.path);
        }
        let snapshot = original?.snapshot(cache).await?;
        if snapshot.digest != *pinned {
            return Err(Problem::new(format!("{changed}, and the cache has lost the version that it had"))
                .help(format!("put it back as it was; {to_take_it}")));
        }
        Ok(snapshot.path)
    }
}
