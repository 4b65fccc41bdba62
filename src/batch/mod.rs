//! Scheduling, cancelling, resuming.

mod delivery;
mod mend;
mod pins;
mod preflight;
mod providers;
mod queue;
mod regrade;
mod retry;
mod selection;
mod spending;
mod task;
mod trial;
mod trials;

use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::sync::{OnceCell, Semaphore};
use tokio::task::JoinHandle;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tracing::{Instrument, debug_span};

use crate::agent::Installed;
use crate::cache::Lease;
use crate::deliver::Notifier;
use crate::error::{Result, blocking_here};
use crate::event::{Event, Stop};
use crate::facts::Usage;
use crate::manifest::{ImageSource, Platform};
use crate::store::{Outcome, Writer};
use crate::trial::Resources;
pub use delivery::check_delivery;
pub use mend::mended_plan;
use pins::Commits;
pub use preflight::{check_plan, warnings};
use providers::GLANCE;
use queue::Queue;
pub use regrade::{Source, plan_for_regrade, without_agents_secrets};
pub use selection::{keep_tasks, select, select_failed};
use task::PutOff;
pub use trials::{all_trials, find_trial, planned, trial_count, trials_of};

/// How long an engine that may be hung gets for tidying up.
const TIDYING: Duration = Duration::from_secs(30);
/// How long the last notifications get after an interrupt, and all else after a second one.
const HASTE: Duration = Duration::from_secs(2);

pub struct Settings {
    pub jobs: usize,
    pub notifier: Option<Notifier>,
    /// The run whose patches stand in for the agents.
    pub source: Option<Source>,
    /// Tasks that erred before. They go last, so that they cannot stop the others again.
    pub erred: HashSet<String>,
    /// For a provider that is down.
    pub wait: Duration,
}

/// The trials of one run that have no verdict yet.
struct Batch {
    resources: Resources,
    writer: Writer,
    settings: Settings,
    /// One for each job. Preparing a task takes one, and so does a trial until it is judged.
    slots: Arc<Semaphore>,
    /// Those that trials have given up while their model is paused.
    lent_slots: AtomicUsize,
    /// By the run's earlier processes.
    spent_before: OnceLock<Usage>,
    budget_is_spent: AtomicBool,
    /// By the agent's place in the plan, and by the platform of the image that it is to work in.
    installed: HashMap<(usize, Option<Platform>), OnceCell<Result<Installed>>>,
    commits: Commits,
    images: HashMap<(ImageSource, Option<Platform>), String>,
    /// The engine has worked, and has not since been given up on.
    engine_is_trusted: AtomicBool,
    /// The tasks whose baselines gave a warning.
    doubtful_tasks: AtomicUsize,
    spawned: TaskTracker,
    cancel: CancellationToken,
}

/// Runs what `writer` lacks, and says why if it stopped early. `interrupt` waits for the user.
pub async fn run(
    resources: Resources,
    writer: Writer,
    settings: Settings,
    mut interrupt: impl AsyncFnMut(),
) -> Outcome {
    let batch = Arc::new(Batch {
        slots: Arc::new(Semaphore::new(settings.jobs)),
        installed: (0..resources.plan.agents.len())
            .flat_map(|agent| {
                [None, Some(Platform::Amd64), Some(Platform::Arm64)].map(|it| ((agent, it), OnceCell::new()))
            })
            .collect(),
        commits: Commits::of(&writer.run.record),
        images: pins::images(&writer.run.record),
        lent_slots: 0.into(),
        spent_before: OnceLock::new(),
        budget_is_spent: false.into(),
        engine_is_trusted: false.into(),
        doubtful_tasks: 0.into(),
        spawned: TaskTracker::new(),
        cancel: CancellationToken::new(),
        resources,
        writer,
        settings,
    });
    batch.wait_for_providers();
    batch.count_earlier_spending();
    let mut stop = tokio::select! {
        biased;
        () = interrupt() => batch.announce(Stop::Interrupted),
        stop = batch.work() => stop,
    };
    batch.cancel.cancel();
    batch.count_unshown_warnings();
    batch.wind_down(&mut stop, &mut interrupt).await;
    let outcome = blocking_here(|| batch.conclude(stop));
    if let Some(notifier) = batch.settings.notifier.as_ref().filter(|_| stop < Some(Stop::InterruptedAgain)) {
        if stop < Some(Stop::Interrupted) {
            tokio::select! {
                () = notifier.finish() => {}
                () = interrupt() => stop = batch.announce(Stop::Interrupted),
            }
        }
        let _ = timeout(HASTE, notifier.finish()).await;
    }
    Outcome { stopped: stop, ..outcome }
}

impl Batch {
    async fn work(self: &Arc<Self>) -> Option<Stop> {
        // A dead engine is reported by the trials, each with its remedy.
        let sweep = timeout(TIDYING, self.resources.engine.sweep());
        let (_, stop) = tokio::join!(sweep, self.dispatch());
        // What is left are deliveries.
        self.spawned.close();
        self.spawned.wait().await;
        self.resources.cache.settle().await;
        stop
    }

    /// Stores how the run ended, and tells of it, unless that adds nothing to its trials' notifications.
    fn conclude(&self, stopped: Option<Stop>) -> Outcome {
        let closed = self.writer.close();
        let results = self.writer.run.brief_results().unwrap_or_default();
        let outcome = Outcome { stopped, overhead: self.overhead(&results) };
        if let Err(problem) = closed.and(self.writer.conclude(outcome)) {
            self.resources.events.warn(problem);
        }
        let plan = &self.resources.plan;
        if let Some(notifier) = &self.settings.notifier
            && (stopped.is_some() || !plan.models.is_empty())
        {
            notifier.tell_of_ending(&results, planned(plan, self.settings.source.as_ref()), outcome);
        }
        outcome
    }

    /// Keeps at most `jobs` tasks open, so that memory does not grow with the run.
    async fn dispatch(self: &Arc<Self>) -> Option<Stop> {
        let tasks = &self.resources.plan.tasks;
        let mut waiting: Vec<_> =
            (0..tasks.len()).filter(|task| self.pending(*task).next().is_some()).collect();
        waiting.sort_by_key(|task| self.settings.erred.contains(&tasks[*task].id));
        self.pin_commits(&waiting).await;
        let mut queue = Queue::new(waiting);
        let mut open = FuturesUnordered::new();
        let mut put_off: Vec<PutOff> = Vec::new();
        loop {
            let may_start = !self.budget_is_spent.load(Ordering::Relaxed);
            while may_start && open.len() < self.room() {
                let can_go_on = |task: &PutOff| task.trials.iter().any(|trial| !self.is_paused(trial));
                let again = put_off.iter().position(can_go_on).map(|place| put_off.remove(place));
                let Some(task) = again.as_ref().map(|it| it.trials[0].task).or_else(|| queue.next()) else {
                    break;
                };
                let span = debug_span!("task", id = %tasks[task].id);
                open.push(self.spawn(Lease::over(self.clone().run_task(task, again).instrument(span))));
            }
            match timeout(GLANCE, open.next()).await {
                Ok(Some(ended)) => {
                    let (outcome, left) = ended.ok().flatten().unwrap_or_default();
                    if outcome.judged || left.trials.is_empty() {
                        queue.note(outcome);
                    }
                    put_off.extend((!left.trials.is_empty()).then_some(left));
                }
                Ok(None) if !may_start => return Some(Stop::BudgetSpent),
                Ok(None) if !put_off.is_empty() => tokio::time::sleep(GLANCE).await,
                Ok(None) if queue.gave_up() => return self.announce(Stop::EverythingErrs),
                Ok(None) => return None,
                Err(_) => {}
            }
        }
    }

    /// Waits until every sandbox is gone. A second interrupt cuts the wait short: a sandbox ends
    /// by itself once its runner has.
    async fn wind_down(&self, stop: &mut Option<Stop>, mut interrupt: impl AsyncFnMut()) {
        let mut tidy = std::pin::pin!(timeout(TIDYING, async {
            self.spawned.close();
            self.spawned.wait().await;
            self.resources.shutdown().await;
        }));
        while *stop < Some(Stop::InterruptedAgain) {
            let next =
                if *stop < Some(Stop::Interrupted) { Stop::Interrupted } else { Stop::InterruptedAgain };
            tokio::select! {
                _ = &mut tidy => return,
                () = interrupt() => *stop = self.announce(next),
            }
        }
        let _ = timeout(HASTE, tidy).await;
    }

    fn announce(&self, why: Stop) -> Option<Stop> {
        let in_flight = self.room() - self.slots.available_permits();
        self.resources.events.emit(Event::Cancelling { why, in_flight });
        Some(why)
    }

    /// Cancelling drops the work, and dropping a sandbox ends it.
    fn spawn<T: Send + 'static>(
        &self,
        work: impl Future<Output = T> + Send + 'static,
    ) -> JoinHandle<Option<T>> {
        self.spawned.spawn(self.cancel.clone().run_until_cancelled_owned(Lease::carried(Box::pin(work))))
    }
}
