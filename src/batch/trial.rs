//! One trial: tried until it ends, then delivered and stored.

use std::sync::Arc;

use futures_util::FutureExt;
use tokio::sync::OwnedSemaphorePermit;

use super::Batch;
use super::retry::{Backoff, without_panic};
use crate::agent::{self, Installed};
use crate::error::{Problem, Result, blocking_here};
use crate::event::{self, Activity, Event, Step};
use crate::judge::{TrialResult, Verdict};
use crate::manifest::Platform;
use crate::store::{self, Next, TrialFolder};
use crate::trial::{self, Conclusion, Installer, Prepared, Trial};

/// How often an agent starts again because it did not sit out a pause of its model.
const MOST_RESTARTS: usize = 5;

impl Batch {
    /// Finds where the trial stands. `Err` is why it would err, if that is known without starting anything.
    pub(super) fn take_up(&self, trial: &Trial, folder: &mut TrialFolder) -> Result<()> {
        folder.load()?;
        match (&self.settings.source, folder.checkpoint.next) {
            (Some(source), Next::Agent) => match source.work_of(trial) {
                Ok(work) => folder.import(&work),
                Err(problem) => {
                    source.result_of(trial).map(|result| folder.import_spending(result)).transpose()?;
                    Err(problem)
                }
            },
            (None, Next::Agent) => {
                if folder.holds_bare_patch() {
                    let message = format!(
                        "{} has a patch, but no record of how its agent ended, so the agent runs again",
                        trial.id
                    );
                    let help = "the patch is kept in a `try-N` folder of the trial";
                    self.resources.events.warn(Problem::new(message).help(help));
                }
                self.check_agent(trial, self.resources.plan.tasks[trial.task].platform.or(Platform::here()))
            }
            _ => Ok(()),
        }
    }

    fn check_agent(&self, trial: &Trial, platform: Option<Platform>) -> Result<()> {
        let refusal = match self.installed[&(trial.agent, platform)].get() {
            Some(Err(problem)) => Some(problem.clone()),
            _ => trial.model.as_deref().and_then(|model| self.resources.gateway.refused(model)),
        };
        refusal.map_or(Ok(()), Err)
    }

    /// Whether it got a verdict.
    pub(super) async fn run_trial(
        self: Arc<Self>,
        trial: Trial,
        mut folder: TrialFolder,
        prepared: Arc<Prepared>,
        slot: OwnedSemaphorePermit,
    ) -> bool {
        self.writer.begin_trial(&trial.id);
        let outcome = tokio::select! {
            outcome = self.advance(&trial, &mut folder, &prepared) => outcome,
            never = self.hold_slot(&trial, slot) => match never {},
        };
        let error =
            outcome.err().map(|problem| self.resources.keep_log(problem, &folder.path.join(store::CHECKS)));
        self.finish(&trial, folder, error.as_ref())
    }

    async fn advance(&self, trial: &Trial, folder: &mut TrialFolder, prepared: &Prepared) -> Result<()> {
        let install = || self.installed(trial, prepared.platform()).boxed();
        let installer = self.settings.source.is_none().then_some(&install as &Installer);
        let (mut backoff, mut restarts) = (Backoff::new(self, &trial.id), 0);
        loop {
            let before = self.availability(trial);
            let steps = trial::advance(&self.resources, trial, prepared, folder, installer);
            let outcome = without_panic(self.resources.events.reporting(&trial.id, steps)).await;
            let traffic = folder.checkpoint.facts.traffic.as_ref();
            let failed_alone = traffic.is_some_and(|traffic| traffic.could_go_on);
            let may_restart =
                folder.checkpoint.next == Next::Agent && !failed_alone && restarts < MOST_RESTARTS;
            match outcome {
                Err(problem) if backoff.again(&problem).await => {}
                Ok(()) if may_restart && self.model_came_back(trial, before).await => {
                    restarts += 1;
                    let cause = Problem::new("its agent ended while the model was down");
                    self.resources.events.emit(Event::Retrying { trial: trial.id.clone(), cause });
                }
                outcome => return outcome,
            }
        }
    }

    async fn installed(&self, trial: &Trial, platform: Option<Platform>) -> Result<&Installed> {
        // The key may have been refused while this trial waited for its slot.
        self.check_agent(trial, platform)?;
        if !self.installed[&(trial.agent, platform)].initialized() {
            self.resources.events.emit(Event::StepStarted { trial: trial.id.clone(), step: Step::Install });
            event::report(|| {
                Activity::Awaiting(format!("agent {}", self.resources.plan.agents[trial.agent].name))
            });
        }
        // A transient error leaves the cell empty, for the next try.
        let installed = self.installed[&(trial.agent, platform)].get_or_try_init(|| async {
            match self.install(trial.agent, platform).await {
                Err(problem) if problem.transient => Err(problem),
                settled => Ok(settled),
            }
        });
        installed.await?.as_ref().map_err(Problem::clone)
    }

    async fn install(&self, place: usize, platform: Option<Platform>) -> Result<Installed> {
        let agent = self.pinned_agent(place);
        let installed =
            agent::install(&*self.resources.engine, &self.resources.cache, &agent, platform).await;
        let installed = installed
            .map_err(|problem| self.resources.keep_log(problem, &self.writer.agent_logs(&agent.name)))?;
        self.pin_agent(&agent, &installed)?;
        Ok(installed)
    }

    /// Delivers and stores what the trial has come to. Whether that is a verdict.
    pub(super) fn finish(
        self: &Arc<Self>,
        trial: &Trial,
        mut folder: TrialFolder,
        error: Option<&Problem>,
    ) -> bool {
        let stored = trial::conclude(&self.resources, trial, &mut folder, error).and_then(|conclusion| {
            let verdict = conclusion.result.verdict;
            if self.is_to_be_delivered(trial, &conclusion) {
                folder.save()?;
                self.writer.begin_trial(&trial.id);
                self.deliver(trial.task, conclusion, folder.clone());
            } else {
                self.store(&conclusion, folder.checkpoint.next == Next::Finish)?;
                self.notify(&conclusion.result);
            }
            Ok(verdict)
        });
        match stored {
            Ok(_) if folder.checkpoint.broken_off => {
                let message =
                    format!("a later round of {} ended in an error, so an earlier one stands", trial.id);
                self.resources.events.warn(Problem::new(message).help("`resume` goes on with its rounds"));
                true
            }
            Ok(verdict) => verdict != Verdict::Error,
            Err(problem) => {
                self.store_error(trial, &folder, error.unwrap_or(&problem));
                false
            }
        }
    }

    pub(super) fn store(&self, conclusion: &Conclusion, is_final: bool) -> Result<()> {
        blocking_here(|| self.writer.finish_trial(&conclusion.result, &conclusion.facts, is_final))?;
        self.resources.events.emit(Event::Finished(Box::new(conclusion.result.clone())));
        Ok(())
    }

    /// A bare error is small enough for a disk that is all but full. The trial's work stays.
    fn store_error(&self, trial: &Trial, folder: &TrialFolder, problem: &Problem) {
        let erred = Conclusion::erred(&self.resources, trial, &folder.checkpoint, problem);
        if self.store(&erred, false).is_err() {
            let message = format!("{} erred, and its result cannot be stored: {}", trial.id, problem.message);
            let events = &self.resources.events;
            events.warn(Problem::new(message).help("make room for the run folder, then resume"));
            events.emit(Event::Finished(Box::new(erred.result.clone())));
        }
        self.notify(&erred.result);
    }

    pub(super) fn notify(&self, result: &TrialResult) {
        if let Some(notifier) = &self.settings.notifier {
            notifier.send(result);
        }
    }
}
