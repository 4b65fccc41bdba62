//! One request on its way to the provider: completed, and mended where it is refused.

use std::sync::Arc;

use hyper::HeaderMap;
use serde_json::Value;

use super::clock::Clock;
use super::conversation::{FailureKind, Request};
use super::fields::{self, Mend};
use super::memory::{Memory, Restored};
use super::meter::estimate_tokens;
use super::output_limit;
use super::protocol::{dialect, history_field};
use super::provider::{Provider, Setback};
use super::upstream::{self, Answer};
use crate::event::ModelState;

const MOST_LOWER_LIMITS: usize = 8;

/// How a request was put, beyond what it asks.
#[derive(Default)]
pub(super) struct Form {
    /// Its body, if that is already in the provider's protocol.
    pub verbatim: Option<Value>,
    /// Those that the provider is to see.
    pub headers: HeaderMap,
    /// The reply is to be taken as a stream, and given whole.
    pub gathers: bool,
}

/// A request in the provider's protocol, and the ways in which it may still be changed.
pub(super) struct Outgoing<'a> {
    provider: &'a Arc<Provider>,
    body: Value,
    headers: HeaderMap,
    pub gathers: bool,
    untried: Vec<Mend>,
    made: Vec<Mend>,
    restored: Restored,
}

impl<'a> Outgoing<'a> {
    pub fn new(provider: &'a Arc<Provider>, request: &Request, form: Form) -> Self {
        let Form { verbatim, headers, gathers } = form;
        let translated = verbatim.is_none();
        let mut body = verbatim.unwrap_or_else(|| dialect(provider.model.protocol).write_request(request));
        if gathers {
            body[fields::STREAM] = true.into();
        }
        let mut untried = fields::force(&provider.model, provider.habits, translated, &mut body);
        if gathers && !provider.model.params.contains_key(fields::STREAM) {
            untried.push(Mend::StopStreaming);
        }
        let mut made = provider.mends.lock().unwrap().clone();
        made.retain(|mend| untried.contains(mend));
        untried.retain(|mend| !made.contains(mend));
        let mut outgoing =
            Self { provider, body, headers, gathers, untried, made, restored: Restored::default() };
        outgoing.mend_again();
        outgoing
    }

    pub fn restore(&mut self, memory: &Memory) {
        let protocol = self.provider.model.protocol;
        if let Some(history) = self.history() {
            self.restored = memory.restore(protocol, history);
            self.mend_again();
        }
    }

    fn history(&mut self) -> Option<&mut Vec<Value>> {
        self.body.get_mut(history_field(self.provider.model.protocol))?.as_array_mut()
    }

    fn mend_again(&mut self) {
        self.made.iter().for_each(|mend| _ = mend.apply(&mut self.body));
    }

    /// One attempt, and one more for each mend that a refusal calls for.
    pub async fn send(&mut self, clock: &Clock) -> Result<Answer, Setback> {
        let mut refused_history: Option<Setback> = None;
        loop {
            let setback = match self.attempt_within_limit(clock).await {
                Ok(answer) => {
                    self.provider.note_reply();
                    self.learn(refused_history.map(|setback| setback.failure.message));
                    return Ok(answer);
                }
                Err(setback) if setback.failure.kind == FailureKind::Rejected => setback,
                Err(setback) => return Err(setback),
            };
            let helps = |mend: &Mend| mend.answers(&setback.failure) && mend.apply(&mut self.body);
            if let Some(place) = self.untried.iter().position(helps) {
                self.made.push(self.untried.remove(place));
            } else if !self.restored.is_empty() {
                let restored = std::mem::take(&mut self.restored);
                self.history().into_iter().for_each(|history| restored.undo(history));
                self.mend_again();
                refused_history = Some(setback);
            } else {
                // A second refusal may be only for the lack of what was taken out.
                return Err(refused_history.unwrap_or(setback));
            }
        }
    }

    fn learn(&self, refused_history: Option<String>) {
        let mut known = self.provider.mends.lock().unwrap();
        for mend in self.made.iter().filter(|mend| mend.is_lasting()) {
            if !known.contains(mend) {
                known.push(*mend);
            }
        }
        if let Some(cause) = refused_history {
            self.provider.said_it_forgets.call_once(|| self.provider.announce(ModelState::Forgets { cause }));
        }
    }

    /// Asks for a shorter reply for as long as the provider has no room for the one that was asked for.
    async fn attempt_within_limit(&mut self, clock: &Clock) -> Result<Answer, Setback> {
        let mut first = match self.attempt(clock).await {
            Err(setback) => setback,
            answer => return answer,
        };
        let Some(asked) = output_limit::get(&self.body) else { return Err(first) };
        let Some(mut limit) = output_limit::lower(asked, &first.failure) else { return Err(first) };
        let is_overflow = first.failure.kind == FailureKind::Overflow;
        if output_limit::is_in_params(&self.provider.model) {
            // It takes more of the window than the conversation does.
            if !is_overflow || asked > estimate_tokens(self.body.to_string().len()) {
                first.failure.remedy = Some("lower the token limit in `params`".into());
            }
            return Err(first);
        }
        for _ in 0..MOST_LOWER_LIMITS {
            output_limit::set(&mut self.body, limit);
            let outcome = self.attempt(clock).await;
            output_limit::set(&mut self.body, asked);
            let Err(again) = outcome else { return outcome };
            match output_limit::lower(limit, &again.failure) {
                Some(lower) => limit = lower,
                // The limit may now be below the budget for reasoning.
                None if is_overflow && again.failure.kind == FailureKind::Rejected => break,
                None => return Err(again),
            }
        }
        Err(first)
    }

    async fn attempt(&self, clock: &Clock) -> Result<Answer, Setback> {
        let provider = self.provider;
        let slot = provider.slots.clone().acquire_owned().await.expect("the semaphore is never closed");
        if let Some(refusal) = provider.refusal.get() {
            return Err(refusal.clone().into());
        }
        let serving = clock.serving();
        let response = provider.send(&self.body, &self.headers).await?;
        Ok(upstream::read(provider, response, slot, serving).await?)
    }
}
