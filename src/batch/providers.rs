//! What a run does about its providers: it goes on around a paused model, and keeps to its budget.

use std::convert::Infallible;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, watch};

use super::{Batch, planned};
use crate::error::blocking_here;
use crate::event::{Event, Events, Stop};
use crate::facts::Usage;
use crate::gateway::{Availability, Patience};
use crate::trial::Trial;

/// How soon the scheduler notices that a model was paused, or is back.
pub(super) const GLANCE: Duration = Duration::from_millis(250);
const DEFAULT_WAIT: Duration = Duration::from_secs(6 * 3600);

/// A slot that a waiting trial has given up.
struct Loan<'a>(&'a AtomicUsize);

impl Drop for Loan<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}

impl Batch {
    pub(super) fn wait_for_providers(&self) {
        let (listener, notifier) = (self.resources.events.clone(), self.settings.notifier.clone());
        let secrets = self.resources.secrets.clone();
        let events = Events::new(move |event| {
            if let (Event::Model { name, state }, Some(notifier)) = (&event, &notifier) {
                notifier.tell(&secrets.mask_text(&state.describe(name)));
            }
            listener.emit(event);
        });
        let (longest, from_the_start) =
            (self.settings.wait.unwrap_or(DEFAULT_WAIT), self.settings.wait.is_some());
        self.resources.gateway.wait_for_providers(&Patience { longest, from_the_start, events });
    }

    fn watch_model(&self, trial: &Trial) -> Option<watch::Receiver<Availability>> {
        let model = trial.model.as_deref().filter(|_| self.settings.source.is_none())?;
        self.resources.gateway.availability(model)
    }

    pub(super) fn availability(&self, trial: &Trial) -> Availability {
        self.watch_model(trial).map(|model| *model.borrow()).unwrap_or_default()
    }

    /// How many trials or tasks may be open: those that wait for a model take no job's place.
    pub(super) fn room(&self) -> usize {
        self.settings.jobs + self.lent_slots.load(Ordering::Relaxed)
    }

    /// Holds a trial's slot, but for the times when its model is paused.
    pub(super) async fn hold_slot(&self, trial: &Trial, mut slot: OwnedSemaphorePermit) -> Infallible {
        let Some(mut model) = self.watch_model(trial) else { return std::future::pending().await };
        loop {
            let _ = model.wait_for(|now| now.is_paused).await;
            self.lent_slots.fetch_add(1, Ordering::Relaxed);
            let _loan = Loan(&self.lent_slots);
            drop(slot);
            let _ = model.wait_for(|now| !now.is_paused).await;
            slot = self.slots.clone().acquire_owned().await.expect("the semaphore is never closed");
        }
    }

    /// Whether the trial's model has been down since `before`, and is back. Waits to know.
    pub(super) async fn model_came_back(&self, trial: &Trial, before: Availability) -> bool {
        let (Some(mut model), Some(name)) = (self.watch_model(trial), &trial.model) else { return false };
        let now = model.wait_for(|now| !now.is_probed).await.map_or(before, |now| *now);
        (before.is_paused || now.pauses > before.pauses) && self.resources.gateway.refused(name).is_none()
    }

    /// Once it says yes, the run is stopping.
    pub(super) fn is_over_budget(&self) -> bool {
        let spent: Usage = [self.settings.spent_before, self.resources.gateway.spent()].into_iter().sum();
        let budget = self.resources.plan.budget;
        let is_over = budget.requests.is_some_and(|most| spent.requests >= most)
            || budget.tokens.is_some_and(|most| spent.tokens() >= most)
            || budget.cost.is_some_and(|most| spent.cost >= Some(most));
        if is_over && !self.budget_is_spent.swap(true, Ordering::Relaxed) {
            self.announce(Stop::BudgetSpent);
        }
        is_over
    }

    /// A run that has nothing to add to its trials' notifications sends none.
    pub(super) fn notify_of_ending(&self, stop: Option<Stop>) {
        let Some(notifier) = &self.settings.notifier else { return };
        let plan = &self.resources.plan;
        if (stop.is_some() || !plan.models.is_empty())
            && let Ok(results) = blocking_here(|| self.writer.run.brief_results())
        {
            notifier.tell_of_ending(&results, planned(plan, self.settings.source.as_ref()), stop);
        }
    }
}
