//! One task: prepared once, then its trials, each stored as it ends.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::time::timeout;
use tracing::{Instrument, debug_span};

use super::providers::GLANCE;
use super::queue::Outcome;
use super::retry::{Backoff, without_panic};
use super::trials::candidate_count;
use super::{Batch, trials_of};
use crate::error::{Problem, Result};
use crate::event::{Event, Step};
use crate::store::{Next, TrialFolder};
use crate::trial::{Prepared, Trial};

/// A task whose trials all err is left after this many, once each agent and model has had a turn.
const FRUITLESS_TRIALS: usize = 12;
/// The warnings of any further tasks go to the debug log alone.
const MOST_WARNED_TASKS: usize = 5;

/// The trials of one task that were passed over while a model was paused.
#[derive(Default)]
pub(super) struct PutOff {
    pub trials: Vec<Trial>,
    /// Another of its trials got a verdict, so the task is not fruitless, whatever becomes of these.
    judged: bool,
}

impl Batch {
    pub(super) fn pending(&self, task: usize) -> impl Iterator<Item = Trial> + Send {
        trials_of(&self.resources.plan, task).filter(|trial| {
            !self.writer.judged.contains(&trial.id)
                && self.settings.source.as_ref().is_none_or(|source| source.holds(trial))
        })
    }

    /// Runs the task's pending trials, or `only` those that were put off.
    pub(super) async fn run_task(self: Arc<Self>, task: usize, only: Option<PutOff>) -> (Outcome, PutOff) {
        let patience = FRUITLESS_TRIALS + candidate_count(&self.resources.plan);
        let mut outcome = Outcome { judged: only.as_ref().is_some_and(|it| it.judged), abandoned: false };
        let mut ended = 0;
        let mut prepared = None;
        let mut running = FuturesUnordered::new();
        let mut put_off = Vec::new();
        let all = only.is_none().then(|| self.pending(task));
        for trial in only.into_iter().flat_map(|it| it.trials).chain(all.into_iter().flatten()) {
            let span = debug_span!("trial", id = %trial.id);
            let mut folder =
                TrialFolder::new(self.writer.run.path.join(&trial.dir), self.resources.secrets.clone());
            let error = self.take_up(&trial, &mut folder).err();
            if error.is_some() || folder.checkpoint.next == Next::Finish {
                outcome.judged |= span.in_scope(|| self.finish(&trial, folder, error.as_ref()));
                continue;
            }
            while running.len() >= self.room() || (!outcome.judged && ended >= patience) {
                let Ok(next) = timeout(GLANCE, running.next()).await else { continue };
                let Some(judged) = next else {
                    return (
                        Outcome { abandoned: true, ..outcome },
                        PutOff { trials: put_off, judged: false },
                    );
                };
                outcome.judged |= matches!(judged, Ok(Some(true)));
                ended += 1;
            }
            let slot = self.slots.clone().acquire_owned().await.expect("the semaphore is never closed");
            if folder.checkpoint.next == Next::Agent && self.is_over_budget() {
                break;
            }
            if self.is_paused(&trial) {
                put_off.push(trial);
                continue;
            }
            let ready = match &prepared {
                Some(ready) => ready,
                None => prepared.insert(self.prepare(task).await.map(Arc::new)),
            };
            match ready {
                Ok(ready) => {
                    let work = self.clone().run_trial(trial, folder, ready.clone(), slot);
                    running.push(self.spawn(work.instrument(span)));
                }
                Err(problem) => _ = span.in_scope(|| self.finish(&trial, folder, Some(problem))),
            }
        }
        drop(prepared);
        while let Some(judged) = running.next().await {
            outcome.judged |= matches!(judged, Ok(Some(true)));
        }
        (outcome, PutOff { trials: put_off, judged: outcome.judged })
    }

    async fn prepare(&self, task: usize) -> Result<Prepared> {
        let id = &self.resources.plan.tasks[task].id;
        self.resources.events.emit(Event::StepStarted { trial: id.clone(), step: Step::Baseline });
        let started = Instant::now();
        let mut backoff = Backoff::new(self, id);
        let prepared = loop {
            match without_panic(self.resources.events.reporting(id, self.prepare_pinned(task))).await {
                Err(problem) if backoff.again(&problem).await => {}
                prepared => break prepared,
            }
        };
        tracing::debug!(took = ?started.elapsed(), ok = prepared.is_ok(), "baseline ended");
        self.resources.events.emit(Event::Prepared { task: id.clone() });
        let prepared =
            prepared.map_err(|problem| self.resources.keep_log(problem, &self.writer.baseline_logs(id)))?;
        self.warn_of_task(prepared.warnings());
        Ok(prepared)
    }

    fn warn_of_task(&self, warnings: Vec<Problem>) {
        if !warnings.is_empty() && self.doubtful_tasks.fetch_add(1, Ordering::Relaxed) < MOST_WARNED_TASKS {
            warnings.into_iter().for_each(|warning| self.resources.events.warn(warning));
        } else {
            warnings.iter().for_each(|warning| tracing::debug!("warning: {}", warning.sentence()));
        }
    }

    pub(super) fn count_unshown_warnings(&self) {
        let all = self.doubtful_tasks.load(Ordering::Relaxed);
        if all > MOST_WARNED_TASKS {
            let message =
                format!("the baselines of {all} tasks gave warnings, and only the first were shown");
            self.resources.events.warn(Problem::new(message).help("the run's debug.log has them all"));
        }
    }
}
