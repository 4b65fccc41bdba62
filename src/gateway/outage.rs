//! Pauses a model whose provider is down, and probes it until it is back or the wait is over.
//!
//! One failed call says little: the request itself may be at fault. A *probe*, which is a request
//! of a few tokens, tells that from a provider that would fail any.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use tokio::sync::Notify;
use tokio::time::sleep;

use super::call::ask_once;
use super::conversation::{Failure, FailureKind, Message, Request, Speaker};
use super::meter::Meter;
use super::provider::{Provider, Setback};
use super::refusal::reset_time;
use crate::event::{Event, Events, ModelState};
use crate::manifest::Budget;

/// The pause between probes doubles from the first to the second.
const PAUSES: [Duration; 2] = [Duration::from_millis(500), Duration::from_secs(60)];
/// A probe gets as long as the wait, within these.
const PROBE_TIMEOUT: [Duration; 2] = [Duration::from_secs(5), Duration::from_secs(120)];
/// A provider that asks for a longer wait is taken at its word, unless it answers a probe.
pub(super) const LONG_RETRY_AFTER: Duration = Duration::from_secs(30);
/// A time in a message names no zone, so it may be off by this much.
const ZONE_DOUBT: Duration = Duration::from_secs(12 * 3600);
/// Keeps a wait for ever within what a date can say.
const A_YEAR: Duration = Duration::from_secs(365 * 86_400);

/// How a run waits for its providers.
#[derive(Clone)]
pub struct Patience {
    /// For one outage.
    pub longest: Duration,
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

impl Availability {
    pub fn was_paused_since(self, before: Self) -> bool {
        before.is_paused || self.pauses > before.pauses
    }
}

/// A plan that is only for certain agents may refuse every probe, in the words of its quota. So after a
/// probe is refused, one waiting call is let through as a *scout*.
#[derive(Default)]
pub(super) struct Scouting {
    is_wanted: Notify,
    was_answered: Notify,
}

impl Provider {
    pub fn longest_wait(&self) -> Duration {
        self.patience.get().map_or(Duration::ZERO, |patience| patience.longest)
    }

    pub fn available(&self) -> Availability {
        *self.availability.borrow()
    }

    /// Whether this is how it would fail if it were down. A proxy whose back end is gone may say
    /// "forbidden" or "not found".
    pub fn may_be_down(&self, failure: &Failure) -> bool {
        match failure.kind {
            FailureKind::Unavailable | FailureKind::Broken => true,
            FailureKind::Rejected => matches!(failure.status, 403..=405) && self.has_worked(),
            _ => false,
        }
    }

    /// Begins to find out whether it is down, unless it is not waited for. The probing outlives the
    /// call that starts it, whose agent may hang up.
    pub fn suspect(self: &Arc<Self>, setback: Setback) -> bool {
        let is_worth_asking = self.may_be_down(&setback.failure) && !self.longest_wait().is_zero();
        if !is_worth_asking || self.refusal.get().is_some() {
            return false;
        }
        if self.availability.send_if_modified(|now| !std::mem::replace(&mut now.is_probed, true)) {
            let provider = self.clone();
            tokio::spawn(async move {
                if let Err(failure) = provider.probe_until_back(setback).await {
                    provider.refuse(failure);
                }
                provider.availability.send_modify(|now| (now.is_paused, now.is_probed) = (false, false));
            });
        }
        true
    }

    /// Whether it has been down since `before`. Waits for the first probe, if that is under way.
    pub async fn was_down_since(&self, before: Availability) -> bool {
        let mut availability = self.availability.subscribe();
        let _ = availability.wait_for(|now| now.is_paused || !now.is_probed).await;
        self.available().was_paused_since(before) || self.refusal.get().is_some()
    }

    /// Waits for the end of a pause, or says that the call is to go ahead as a scout.
    pub async fn wait_or_scout(&self) -> bool {
        let mut availability = self.availability.subscribe();
        tokio::select! {
            biased;
            _ = availability.wait_for(|now| !now.is_paused) => false,
            () = self.scouting.is_wanted.notified() => true,
        }
    }

    pub fn note_scout_answered(&self) {
        self.scouting.was_answered.notify_waiters();
    }

    /// Whether a refusal that would stop the model holds for every request. Once the key has worked,
    /// it may be a slip of the provider's, or words that it quoted from the request.
    pub async fn refuses_all(self: &Arc<Self>) -> bool {
        !self.has_worked() || self.probe().await.is_err_and(|again| !self.may_be_down(&again.failure))
    }

    /// No request can succeed from now on. Returns the first reason that was given.
    pub fn refuse(&self, failure: Failure) -> Failure {
        if self.refusal.set(failure.clone()).is_ok() {
            self.announce(ModelState::Stopped(self.problem(&failure)));
        }
        self.refusal.get().cloned().unwrap_or(failure)
    }

    async fn probe_until_back(self: &Arc<Self>, mut setback: Setback) -> Result<(), Failure> {
        match self.probe().await {
            Ok(()) => return Ok(()),
            Err(again) if self.is_still_down(&setback, &again) => {
                setback = Setback { wait: again.wait.or(setback.wait), ..again };
            }
            Err(_) if setback.wait > Some(LONG_RETRY_AFTER) => {}
            Err(_) => return Ok(()),
        }
        let (started, longest, mut pause) = (Instant::now(), self.longest_wait(), PAUSES[0]);
        // Whether the pause has been announced, and if so, whether with a time for its end.
        let mut announced: Option<bool> = None;
        let mut scout_answered = std::pin::pin!(self.scouting.was_answered.notified());
        loop {
            let (left, asked) = (longest.saturating_sub(started.elapsed()), setback.wait.unwrap_or_default());
            let now = SystemTime::now();
            let resets = reset_time(&setback.failure.message).filter(|time| *time > now);
            let until_reset = resets.and_then(|time| time.duration_since(now).ok());
            let hopeless = if left.is_zero() {
                Some(format!("waited {}", humantime::format_duration(longest)))
            } else if asked > left {
                Some(format!("it asks for a wait of {} seconds, past --wait", asked.as_secs()))
            } else {
                (until_reset > Some(left.saturating_add(ZONE_DOUBT))).then(|| "that is past --wait".into())
            };
            if let Some(why) = hopeless {
                setback.failure.message += &format!(" ({why})");
                return Err(Failure { kind: FailureKind::Unavailable, ..setback.failure });
            }
            let expected = (asked > LONG_RETRY_AFTER).then(|| now + asked.min(A_YEAR)).or(resets);
            if announced.is_none() {
                self.availability.send_modify(|now| (now.is_paused, now.pauses) = (true, now.pauses + 1));
            }
            if announced < Some(expected.is_some()) {
                announced = Some(expected.is_some());
                let cause = self.cause_of_pause(&setback.failure);
                self.announce(ModelState::Paused { cause, expected, until: now + left.min(A_YEAR) });
            }
            let probing = async {
                sleep(pause.min(until_reset.unwrap_or(pause)).max(asked).min(left)).await;
                self.probe().await.err().filter(|again| self.is_still_down(&setback, again))
            };
            let again = tokio::select! {
                again = probing => again,
                () = &mut scout_answered => None,
            };
            let Some(again) = again else {
                self.announce(ModelState::Back { after: started.elapsed() });
                return Ok(());
            };
            if again.failure.status < 500 && again.wait.is_none() {
                self.scouting.is_wanted.notify_one();
            }
            (setback, pause) = (again, (pause * 2).min(PAUSES[1]));
        }
    }

    /// A wrong address cannot be told from a server that is down, so the user is asked to look.
    fn cause_of_pause(&self, failure: &Failure) -> String {
        if self.has_worked() {
            return failure.message.clone();
        }
        format!("it has not worked yet, so check that {} is right; {}", self.place(), failure.message)
    }

    /// A provider that refuses the probe in a way of its own is up, and the next call will say more.
    fn is_still_down(&self, before: &Setback, Setback { failure, .. }: &Setback) -> bool {
        let is_own_refusal = failure.kind == FailureKind::Rejected && failure.status != before.failure.status;
        self.may_be_down(failure) && !is_own_refusal
    }

    async fn probe(self: &Arc<Self>) -> Result<(), Setback> {
        let messages = vec![Message::new(Speaker::User, "Reply with OK.")];
        let request = Request { messages, max_tokens: Some(16), ..Request::default() };
        let patience = self.longest_wait().clamp(PROBE_TIMEOUT[0], PROBE_TIMEOUT[1]);
        let reply = ask_once(self, request, patience).await?;
        let mut alone = Meter::new(Budget::default(), self.model.price);
        for meter in [&mut alone, &mut self.meter.lock().unwrap()] {
            meter.requests += 1;
            meter.add(reply.tokens, None);
        }
        self.own_account.add(|calls| &mut calls.probes, alone.usage());
        Ok(())
    }

    pub fn announce(&self, state: ModelState) {
        if let Some(patience) = self.patience.get() {
            patience.events.emit(Event::Model { name: self.model.name.clone(), state });
        }
    }
}
