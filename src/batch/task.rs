//! One task: prepared once, then its trials, each stored as it ends.

use std::panic::AssertUnwindSafe;
use std::path::Path;
use std::sync::Arc;

use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::sync::OwnedSemaphorePermit;

use super::queue::Outcome;
use super::retry::Backoff;
use super::trials::candidate_count;
use super::{Batch, Update, trials_of};
use crate::agent::{self, Installed};
use crate::error::{Problem, Result};
use crate::facts::Facts;
use crate::judge::{TrialResult, Verdict};
use crate::trial::{self, Finished, Prepared, Trial};

/// A task whose trials all err is left after this many, once each agent and model has had a turn.
const FRUITLESS_TRIALS: usize = 12;

impl Batch {
    pub(super) fn pending(&self, task: usize) -> impl Iterator<Item = Trial> + Send {
        trials_of(&self.resources.plan, task).filter(|trial| {
            !self.writer.judged.contains(&trial.id)
                && self.settings.source.as_ref().is_none_or(|source| source.holds(trial))
        })
    }

    pub(super) async fn run_task(self: Arc<Self>, task: usize) -> Outcome {
        let patience = FRUITLESS_TRIALS + candidate_count(&self.resources.plan);
        let mut outcome = Outcome::default();
        let mut ended = 0;
        let mut prepared = None;
        let mut running = FuturesUnordered::new();
        for trial in self.pending(task) {
            if let Some((result, facts)) = self.held(&trial) {
                self.deliver(task, result, facts);
                outcome.judged = true;
                continue;
            }
            if let Some(problem) = self.doomed(&trial) {
                self.store_error(&trial, &problem);
                continue;
            }
            while running.len() >= self.settings.jobs || (!outcome.judged && ended >= patience) {
                let Some(judged) = running.next().await else {
                    return Outcome { abandoned: true, ..outcome };
                };
                outcome.judged |= matches!(judged, Ok(Some(true)));
                ended += 1;
            }
            let slot = self.slots.clone().acquire_owned().await.expect("the semaphore is never closed");
            let ready = match &prepared {
                Some(ready) => ready,
                None => prepared.insert(self.prepare(task).await.map(Arc::new)),
            };
            match ready {
                Ok(ready) => running.push(self.spawn(self.clone().run_trial(trial, ready.clone(), slot))),
                Err(problem) => self.store_error(&trial, problem),
            }
        }
        drop(prepared);
        while let Some(judged) = running.next().await {
            outcome.judged |= matches!(judged, Ok(Some(true)));
        }
        outcome
    }

    /// Why the trial would err, if that is known without starting anything.
    fn doomed(&self, trial: &Trial) -> Option<Problem> {
        match (&self.settings.source, self.installed[trial.agent].get()) {
            (Some(source), _) => source.patch_of(trial).err(),
            (None, Some(Err(problem))) if !problem.transient => Some(problem.clone()),
            (None, _) => self.resources.gateway.refused(trial.model.as_deref()?),
        }
    }

    async fn prepare(&self, task: usize) -> Result<Prepared> {
        let id = &self.resources.plan.tasks[task].id;
        self.tell(Update::Preparing { task: id });
        let mut backoff = Backoff::new(self, id);
        let prepared = loop {
            match without_panic(self.prepare_pinned(task)).await {
                Err(problem) if backoff.again(&problem).await => {}
                prepared => break prepared,
            }
        };
        self.tell(Update::Prepared { task: id });
        prepared
    }

    /// Whether it got a verdict.
    async fn run_trial(
        self: Arc<Self>,
        trial: Trial,
        prepared: Arc<Prepared>,
        slot: OwnedSemaphorePermit,
    ) -> bool {
        let mut backoff = Backoff::new(&self, &trial.id);
        let finished = loop {
            let finished = without_panic(self.try_trial(&trial, &prepared)).await;
            let finished = finished.unwrap_or_else(|problem| Finished::erred(&problem));
            let cause = Problem::new(finished.facts.error.clone().unwrap_or_default()).transient();
            if !(finished.error_is_transient && backoff.again(&cause).await) {
                break finished;
            }
        };
        drop(slot);
        let mut result = finished.result(&self.resources, &trial);
        if let Some(source) = &self.settings.source {
            source.restore(&mut result);
        }
        let stored = if self.is_to_be_delivered(trial.task, &result) {
            let held = self.writer.hold(&result, &finished.facts);
            held.map(|()| self.deliver(trial.task, result.clone(), finished.facts))
        } else {
            self.store(&result, &finished.facts).map(|()| self.notify(&result))
        };
        if let Err(problem) = &stored {
            self.store_error(&trial, problem);
        }
        stored.is_ok() && result.verdict != Verdict::Error
    }

    async fn try_trial(&self, trial: &Trial, prepared: &Prepared) -> Result<Finished> {
        let folder = self.writer.trial_folder(&trial.dir)?;
        match &self.settings.source {
            Some(source) => source.regrade(&self.resources, trial, prepared, &folder).await,
            None => self.run_agent(trial, prepared, &folder).await,
        }
    }

    async fn run_agent(&self, trial: &Trial, prepared: &Prepared, folder: &Path) -> Result<Finished> {
        // The key may have been refused while this trial waited for its slot.
        if let Some(problem) = self.doomed(trial) {
            return Err(problem);
        }
        // A transient fault leaves the cell empty, for the next try.
        let installed = self.installed[trial.agent].get_or_try_init(|| async {
            match self.install(trial.agent).await {
                Err(problem) if problem.transient => Err(problem),
                settled => Ok(settled),
            }
        });
        let installed = installed.await?.as_ref().map_err(Problem::clone)?;
        Ok(trial::run(&self.resources, trial, prepared, installed, folder).await)
    }

    async fn install(&self, place: usize) -> Result<Installed> {
        let agent = self.pinned_agent(place);
        let installed = agent::install(&*self.resources.engine, &self.resources.cache, &agent).await?;
        self.pin_agent(&agent, &installed)?;
        Ok(installed)
    }

    pub(super) fn store(&self, result: &TrialResult, facts: &Facts) -> Result<()> {
        self.writer.finish_trial(result, facts)?;
        self.tell(Update::Finished(result));
        Ok(())
    }

    /// Emptying the trial's folder first makes room for the result on a full disk.
    fn store_error(&self, trial: &Trial, problem: &Problem) {
        let finished = Finished::erred(problem);
        let result = finished.result(&self.resources, trial);
        if self.writer.trial_folder(&trial.dir).and_then(|_| self.store(&result, &finished.facts)).is_err() {
            let message = format!("{} erred, and its result cannot be stored: {}", trial.id, problem.message);
            self.resources
                .events
                .warn(Problem::new(message).help("make room for the run folder, then resume"));
            self.tell(Update::Finished(&result));
        }
        self.notify(&result);
    }

    pub(super) fn notify(&self, result: &TrialResult) {
        if let Some(notifier) = &self.settings.notifier {
            notifier.send(result);
        }
    }
}

/// A bug that one trial meets must not end the night's run.
async fn without_panic<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let caught = AssertUnwindSafe(Box::pin(work)).catch_unwind().await;
    caught.unwrap_or_else(|_| Err(Problem::new("veridiff crashed on this trial").help("please report it")))
}
