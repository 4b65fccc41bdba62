//! Pauses a model whose provider is down, and probes it until it is back or the wait is over.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant, SystemTime};

use tokio::time::{sleep, timeout};

use super::call::ask_once;
use super::conversation::{Failure, FailureKind, Message, Request, Speaker};
use super::provider::{Provider, Setback};
use crate::event::{Event, Events, ModelState};

/// The pause between probes doubles from the first to the second.
const PAUSES: [Duration; 2] = [Duration::from_millis(500), Duration::from_secs(60)];
const PROBE_TIMEOUT: Duration = Duration::from_secs(120);
/// A provider that asks for a longer wait is taken at its word, with no probe.
pub(super) const LONG_RETRY_AFTER: Duration = Duration::from_secs(30);
/// A provider that hangs or breaks off refuses nothing, so only the rounds that it ends show that it is down.
const MOST_STALLS_IN_A_ROW: u32 = 3;
/// Keeps a wait for ever within what a date can say.
const A_YEAR: Duration = Duration::from_secs(365 * 86_400);

/// How a run waits for its providers.
#[derive(Clone)]
pub struct Patience {
    /// For one outage.
    pub longest: Duration,
    /// Also for an address that has never answered, which is more likely wrong than down.
    pub from_the_start: bool,
    pub events: Events,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Availability {
    pub is_paused: bool,
    /// How many pauses have begun.
    pub pauses: u32,
    /// From the first probe to the end of the pause, if there is one.
    pub is_probed: bool,
}

impl Provider {
    pub fn longest_wait(&self) -> Duration {
        self.patience.get().map_or(Duration::ZERO, |patience| patience.longest)
    }

    pub fn is_waited_for(&self) -> bool {
        let is_known =
            |patience: &Patience| patience.from_the_start || self.was_reached.load(Ordering::Relaxed);
        self.patience.get().is_some_and(|patience| !patience.longest.is_zero() && is_known(patience))
    }

    /// Finds out whether the provider is down, and if so waits. False if it answers other requests.
    pub async fn wait_out(self: &Arc<Self>, setback: Setback) -> bool {
        let mut availability = self.availability.subscribe();
        let before = *availability.borrow();
        self.suspect(setback);
        let after = availability.wait_for(|now| !now.is_probed).await.map_or(before, |now| *now);
        before.is_paused || after.pauses > before.pauses
    }

    /// `on_pause` is told why, if there is a pause to sit out.
    pub async fn unpaused(&self, on_pause: impl FnOnce(&Failure)) {
        let mut availability = self.availability.subscribe();
        if availability.borrow().is_paused {
            on_pause(&Failure::new(
                FailureKind::Unavailable,
                503,
                "the provider is down, and the agent did not wait",
            ));
            let _ = availability.wait_for(|now| !now.is_paused).await;
        }
    }

    pub fn note_stall(self: &Arc<Self>, failure: Failure) {
        if self.stalls.fetch_add(1, Ordering::Relaxed) + 1 >= MOST_STALLS_IN_A_ROW && self.is_waited_for() {
            self.suspect(failure.into());
        }
    }

    /// No request can succeed from now on. Returns the first reason that was given.
    pub fn refuse(&self, failure: Failure) -> Failure {
        if self.refusal.set(failure.clone()).is_ok() {
            self.announce(ModelState::Stopped(self.problem(&failure)));
        }
        self.refusal.get().cloned().unwrap_or(failure)
    }

    /// The probing outlives the call that starts it, whose agent may hang up.
    fn suspect(self: &Arc<Self>, setback: Setback) {
        if self.availability.send_if_modified(|now| !std::mem::replace(&mut now.is_probed, true)) {
            let provider = self.clone();
            tokio::spawn(async move {
                if let Err(failure) = provider.probe_until_back(setback).await {
                    provider.refuse(failure);
                }
                provider.availability.send_modify(|now| (now.is_paused, now.is_probed) = (false, false));
            });
        }
    }

    async fn probe_until_back(self: &Arc<Self>, mut setback: Setback) -> Result<(), Failure> {
        if setback.wait <= Some(LONG_RETRY_AFTER) {
            let Some(again) = self.probe().await? else { return Ok(()) };
            setback = again;
        }
        let (started, longest, mut pause) = (Instant::now(), self.longest_wait(), PAUSES[0]);
        let mut is_announced = false;
        loop {
            let (left, asked) = (longest.saturating_sub(started.elapsed()), setback.wait.unwrap_or_default());
            if left.is_zero() || asked > left {
                setback.failure.message += &match left.is_zero() {
                    true => format!(" (waited {})", humantime::format_duration(longest)),
                    false => format!(" (it asks for a wait of {} seconds, past --wait)", asked.as_secs()),
                };
                return Err(Failure { kind: FailureKind::Unavailable, ..setback.failure });
            }
            if !std::mem::replace(&mut is_announced, true) {
                self.availability.send_modify(|now| (now.is_paused, now.pauses) = (true, now.pauses + 1));
                let (cause, now) = (setback.failure.message.clone(), SystemTime::now());
                let expected = (asked > LONG_RETRY_AFTER).then(|| now + asked.min(A_YEAR));
                self.announce(ModelState::Paused { cause, expected, until: now + left.min(A_YEAR) });
            }
            sleep(pause.max(asked).min(left)).await;
            pause = (pause * 2).min(PAUSES[1]);
            let Some(again) = self.probe().await? else {
                self.announce(ModelState::Back { after: started.elapsed() });
                return Ok(());
            };
            setback = again;
        }
    }

    /// Why the provider is still down, if it is. One that refuses the probe itself is up.
    async fn probe(self: &Arc<Self>) -> Result<Option<Setback>, Failure> {
        let messages = vec![Message::new(Speaker::User, "Reply with OK.")];
        let request = Request { messages, max_tokens: Some(16), ..Request::default() };
        let patience = PROBE_TIMEOUT.min(self.longest_wait()).max(PAUSES[0] * 10);
        let Ok(outcome) = timeout(patience, ask_once(self, &request)).await else {
            return Ok(Some(
                Failure::new(FailureKind::Unavailable, 504, "the provider does not answer").into(),
            ));
        };
        let Err(setback) = outcome else { return Ok(None) };
        match setback.failure.kind {
            FailureKind::Unusable => Err(setback.failure),
            FailureKind::Unavailable | FailureKind::Broken => Ok(Some(setback)),
            _ => Ok(None),
        }
    }

    pub fn announce(&self, state: ModelState) {
        if let Some(patience) = self.patience.get() {
            patience.events.emit(Event::Model { name: self.model.name.clone(), state });
        }
    }
}
