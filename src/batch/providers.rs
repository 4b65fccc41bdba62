//! What a run does about its providers: it goes on around a paused model.

use std::convert::Infallible;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, watch};
use tokio::time::sleep;

use super::Batch;
use crate::event::{Event, Events, Step};
use crate::gateway::{Availability, Patience};
use crate::manifest::CheckKind;
use crate::trial::Trial;

/// How soon the scheduler notices that a model was paused, or is back.
pub(super) const GLANCE: Duration = Duration::from_millis(250);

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
        self.resources.gateway.wait_for_providers(&Patience { longest: self.settings.wait, events });
    }

    /// A regrade runs no agent.
    fn agents_model<'a>(&self, trial: &'a Trial) -> Option<&'a String> {
        trial.model.as_ref().filter(|_| self.settings.source.is_none())
    }

    fn watch_model(&self, trial: &Trial) -> Option<watch::Receiver<Availability>> {
        self.resources.gateway.availability(self.agents_model(trial)?)
    }

    pub(super) fn availability(&self, trial: &Trial) -> Availability {
        self.watch_model(trial).map(|model| *model.borrow()).unwrap_or_default()
    }

    /// Whether its agent's model is, or one that reviews it.
    pub(super) fn is_paused(&self, trial: &Trial) -> bool {
        let reviewers = self.resources.plan.tasks[trial.task].checks.iter().filter_map(|it| match &it.kind {
            CheckKind::Review { model, .. } => Some(model),
            _ => None,
        });
        reviewers.chain(self.agents_model(trial)).any(|model| self.resources.gateway.is_paused(model))
    }

    /// How many trials or tasks may be open: those that wait for a model take no job's place.
    pub(super) fn room(&self) -> usize {
        self.settings.jobs + self.lent_slots.load(Ordering::Relaxed)
    }

    /// Holds a trial's slot, but for the times when it is paused.
    pub(super) async fn hold_slot(&self, trial: &Trial, mut slot: OwnedSemaphorePermit) -> Infallible {
        loop {
            while !self.is_paused(trial) {
                sleep(GLANCE).await;
            }
            self.lent_slots.fetch_add(1, Ordering::Relaxed);
            let _loan = Loan(&self.lent_slots);
            drop(slot);
            while self.is_paused(trial) {
                sleep(GLANCE).await;
            }
            slot = self.slots.clone().acquire_owned().await.expect("the semaphore is never closed");
        }
    }

    /// Whether the trial's model has been down since `before`, and is back. Waits to know.
    pub(super) async fn model_came_back(&self, trial: &Trial, before: Availability) -> bool {
        let (Some(mut model), Some(name)) = (self.watch_model(trial), &trial.model) else { return false };
        if model.borrow().is_probed {
            self.resources.events.emit(Event::StepStarted { trial: trial.id.clone(), step: Step::Wait });
        }
        let now = model.wait_for(|now| !now.is_probed).await.map_or(before, |now| *now);
        now.was_paused_since(before) && self.resources.gateway.refused(name).is_none()
    }
}
