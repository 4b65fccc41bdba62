//! Gets one request answered: from the recording, or from the provider with retries.

use std::sync::Arc;
use std::time::{Duration, Instant};

use hyper::HeaderMap;
use serde_json::Value;

use super::clock::Clock;
use super::conversation::{Failure, FailureKind, Reply, Request};
use super::fields::{self, Mend};
use super::ledger::Ticket;
use super::outage::LONG_RETRY_AFTER;
use super::protocol::{dialect, history_field};
use super::provider::{Provider, Setback};
use super::replay::Recorded;
use super::session::Account;
use super::upstream::{self, Answer};
use crate::event::ModelState;

const FIRST_WAIT: Duration = Duration::from_millis(500);
const LONGEST_BACKOFF: Duration = Duration::from_secs(20);
/// A provider that asks for more than this is down, as far as one trial is concerned.
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(300);
/// After this many, the provider is probed.
const RETRIES_BEFORE_PROBING: u32 = 3;

/// A whole answer and a failure are entered in the ledger. A stream is left for its reader to enter.
/// `verbatim` is the request's body, if that is already in the provider's protocol.
pub(super) async fn ask(
    account: &Account,
    request: &Request,
    size: usize,
    verbatim: Option<Value>,
    headers: HeaderMap,
) -> Result<(Ticket, Answer), Failure> {
    let (ticket, recorded) = account.ledger().admit(request, size)?;
    let answer = match recorded {
        Some(Recorded::Outcome(outcome)) => outcome.map(|reply| Answer::Whole(reply, None)),
        // The recorded call was never answered: the agent gave up on it or was stopped, and will be again.
        Some(_) => std::future::pending().await,
        None => {
            let mut outgoing = Outgoing::new(&account.provider, request, verbatim, headers);
            outgoing.restore(account);
            persist(account, ticket, outgoing).await
        }
    };
    match &answer {
        Ok(Answer::Whole(reply, _)) => account.ledger().answered(ticket, reply),
        Ok(Answer::Streamed(..)) => account.ledger().round.heard = true,
        Err(failure) => account.ledger().failed(ticket, failure),
    }
    Ok((ticket, answer?))
}

/// A request of the gateway's own, which is neither retried nor recorded.
pub(super) async fn ask_once(provider: &Arc<Provider>, request: &Request) -> Result<Reply, Setback> {
    match Outgoing::new(provider, request, None, HeaderMap::new()).send(&Clock::default()).await? {
        Answer::Whole(reply, _) => Ok(reply),
        Answer::Streamed(mut stream, _) => {
            while stream.next_event().await?.is_some() {}
            Ok(stream.assembly.reply)
        }
    }
}

async fn persist(account: &Account, ticket: Ticket, mut outgoing: Outgoing<'_>) -> Result<Answer, Failure> {
    let (provider, clock) = (&account.provider, account.ledger().round.clock.clone());
    let _waiting = clock.waiting();
    let (started, mut retries, mut broken) = (Instant::now(), 0, 0);
    loop {
        provider.unpaused(|failure| account.ledger().retrying(ticket, failure)).await;
        let before = clock.read();
        let setback = match outgoing.send(&clock).await {
            Ok(answer) => return Ok(answer),
            Err(setback) => setback,
        };
        let Setback { mut failure, wait } = setback.clone();
        broken += u32::from(failure.kind == FailureKind::Broken);
        let gives_up = match failure.kind {
            FailureKind::Unusable => return Err(provider.refuse(failure)),
            FailureKind::Unavailable if provider.refusal.get().is_some() => return Err(failure),
            FailureKind::Unavailable if failure.status == 429 => retries >= 7,
            FailureKind::Unavailable => retries >= 5,
            // These may be paid for.
            FailureKind::Broken => broken >= 3,
            _ => return Err(failure),
        };
        clock.write_off(before);
        account.ledger().retrying(ticket, &failure);
        let seems_down = failure.kind == FailureKind::Unavailable
            && (retries >= RETRIES_BEFORE_PROBING || wait > Some(LONG_RETRY_AFTER));
        let has_time = started.elapsed() < provider.longest_wait();
        if seems_down && has_time && provider.is_waited_for() {
            let was_down = provider.wait_out(setback).await;
            if was_down || provider.refusal.get().is_some() {
                retries = 0;
                continue;
            }
        }
        if gives_up || wait > Some(LONGEST_RETRY_AFTER) {
            failure.message += &match wait.filter(|wait| *wait > LONGEST_RETRY_AFTER) {
                Some(wait) => format!(" (it asks for a wait of {} seconds)", wait.as_secs()),
                None => format!(" (tried {} times)", retries + 1),
            };
            return Err(failure);
        }
        let backoff = (FIRST_WAIT * 2u32.pow(retries)).min(LONGEST_BACKOFF);
        // The jitter keeps trials that were refused together from returning together.
        tokio::time::sleep(wait.unwrap_or(backoff).mul_f64(1.0 + fastrand::f64() / 5.0)).await;
        retries += 1;
    }
}

/// A request in the provider's protocol, and the ways in which it may still be changed.
struct Outgoing<'a> {
    provider: &'a Arc<Provider>,
    body: Value,
    headers: HeaderMap,
    untried: Vec<Mend>,
    made: Vec<Mend>,
    /// The history as the agent gave it, if the gateway has put anything back.
    unrestored: Option<Value>,
}

impl<'a> Outgoing<'a> {
    fn new(
        provider: &'a Arc<Provider>,
        request: &Request,
        verbatim: Option<Value>,
        headers: HeaderMap,
    ) -> Self {
        let translated = verbatim.is_none();
        let mut body = verbatim.unwrap_or_else(|| dialect(provider.model.protocol).write_request(request));
        let mut untried = fields::force(&provider.model, provider.habits, translated, &mut body);
        let mut made = provider.mends.lock().unwrap().clone();
        made.retain(|mend| untried.contains(mend));
        untried.retain(|mend| !made.contains(mend));
        let mut outgoing = Self { provider, body, headers, untried, made, unrestored: None };
        outgoing.mend_again();
        outgoing
    }

    fn restore(&mut self, account: &Account) {
        let protocol = self.provider.model.protocol;
        if let Some(history) = self.body.get_mut(history_field(protocol))
            && let Some(restored) = account.ledger().memory.restore(protocol, history)
        {
            self.unrestored = Some(std::mem::replace(history, restored));
            self.mend_again();
        }
    }

    fn mend_again(&mut self) {
        self.made.iter().for_each(|mend| _ = mend.apply(&mut self.body));
    }

    /// One attempt, and one more for each mend that a refusal calls for.
    async fn send(&mut self, clock: &Clock) -> Result<Answer, Setback> {
        let mut refused_history: Option<Setback> = None;
        loop {
            let setback = match self.attempt(clock).await {
                Ok(answer) => {
                    self.learn(refused_history.map(|setback| setback.failure.message));
                    return Ok(answer);
                }
                Err(setback) if setback.failure.kind == FailureKind::Rejected => setback,
                Err(setback) => return Err(setback),
            };
            let helps = |mend: &Mend| mend.answers(&setback.failure) && mend.apply(&mut self.body);
            if let Some(place) = self.untried.iter().position(helps) {
                self.made.push(self.untried.remove(place));
            } else if let Some(history) = self.unrestored.take() {
                self.body[history_field(self.provider.model.protocol)] = history;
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

    async fn attempt(&self, clock: &Clock) -> Result<Answer, Setback> {
        let provider = self.provider;
        let slot = provider.slots.clone().acquire_owned().await.expect("the semaphore is never closed");
        if let Some(refusal) = provider.refusal.get() {
            return Err(refusal.clone().into());
        }
        let serving = clock.serving();
        let response = provider.send(&self.body, &self.headers).await?;
        Ok(upstream::read(provider, response, self.body["stream"] == true, slot, serving).await?)
    }
}
