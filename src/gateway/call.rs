//! Gets one request answered: from the recording, or from the provider with retries.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::clock::{Clock, Reading};
use super::conversation::{Failure, FailureKind, Reply, Request};
use super::ledger::Ticket;
use super::metered::Metered;
use super::outage::{Availability, LONG_RETRY_AFTER};
use super::outgoing::{Form, Outgoing};
use super::provider::{Provider, Setback};
use super::replay::Recorded;
use super::session::Account;
use super::upstream::Answer;

/// The pause between tries doubles from the first to the second.
const BACKOFF: [Duration; 2] = [Duration::from_millis(500), Duration::from_secs(20)];
/// A provider that asks for more than this is down, as far as one trial is concerned.
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(300);
/// After this many, the provider is probed.
const RETRIES_BEFORE_PROBING: u32 = 3;
/// A busy provider may have room for a probe and none for a real request, which is tried for this long.
const LONGEST_BUSY: Duration = Duration::from_secs(600);

/// A whole answer and a failure are entered in the ledger. A stream is left for its reader to enter.
pub(super) async fn ask(
    account: &Account,
    request: &Request,
    size: usize,
    form: Form,
) -> Result<(Ticket, Answer), Failure> {
    let (ticket, recorded) = account.ledger().admit(request, size)?;
    let answer = match recorded {
        Some(Recorded::Outcome(outcome)) => outcome.map(|reply| Answer::Whole(reply, None)),
        // The recorded call was never answered: the agent gave up on it or was stopped, and will be again.
        Some(_) => std::future::pending().await,
        None => {
            let mut outgoing = Outgoing::new(&account.provider, request, form);
            outgoing.restore(&account.ledger().memory);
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

/// A request of the gateway's own, which is neither retried nor recorded. The wait for a
/// `concurrency` slot takes none of the `patience`.
pub(super) async fn ask_once(
    provider: &Arc<Provider>,
    request: Request,
    patience: Duration,
) -> Result<Reply, Setback> {
    let clock = Clock::default();
    let mut asking = std::pin::pin!(ask_plainly(provider, request, &clock));
    while let Some(left) = patience.checked_sub(clock.read().served) {
        if let Ok(outcome) = tokio::time::timeout(left, &mut asking).await {
            return outcome;
        }
    }
    let message = format!("the provider gave no reply in {}s", patience.as_secs());
    Err(Failure::new(FailureKind::Unavailable, 504, message).into())
}

async fn ask_plainly(
    provider: &Arc<Provider>,
    mut request: Request,
    clock: &Clock,
) -> Result<Reply, Setback> {
    loop {
        match Outgoing::new(provider, &request, Form::default()).send(clock).await {
            Ok(Answer::Whole(reply, _)) => return Ok(*reply),
            Ok(Answer::Streamed(stream, _)) => return Ok(stream.gather().await?),
            // Its small limit may be below the reasoning budget in `params`.
            Err(Setback { failure, .. })
                if failure.kind == FailureKind::Rejected
                    && failure.message.contains("_tokens")
                    && request.max_tokens.take().is_some() => {}
            Err(setback) => return Err(setback),
        }
    }
}

async fn persist(account: &Account, ticket: Ticket, mut outgoing: Outgoing<'_>) -> Result<Answer, Failure> {
    let (provider, clock) = (&account.provider, account.ledger().round.clock.clone());
    let _waiting = clock.waiting();
    let mut delay = Delay { provider, clock: &clock, before: provider.available(), since: None };
    let (started, mut tries) = (Instant::now(), Tries::default());
    loop {
        let mut is_scout = false;
        if provider.available().is_paused {
            let waiting = Failure::new(FailureKind::Unavailable, 503, "the provider is down");
            account.ledger().retrying(ticket, &waiting);
            is_scout = provider.wait_or_scout().await;
        }
        let (before, available) = (clock.read(), provider.available());
        let hang_up = clock.on_hang_up();
        let mut outcome = outgoing.send(&clock).await;
        if is_scout && outcome.is_ok() {
            provider.note_scout_answered();
        }
        if outgoing.gathers
            && let Ok(Answer::Streamed(stream, _)) = outcome
        {
            let reply = Metered::new(account, ticket.size, stream).gather().await;
            outcome = reply.map(|reply| Answer::Whole(Box::new(reply), None)).map_err(Setback::from);
        }
        hang_up.never_mind();
        let setback = match outcome {
            Ok(answer) => {
                delay.since = None;
                return Ok(answer);
            }
            Err(setback) => setback,
        };
        let Setback { mut failure, wait } = setback.clone();
        failure.tokens.take().into_iter().for_each(|tokens| account.ledger().spent(*tokens, None));
        let is_unusable = failure.kind == FailureKind::Unusable;
        if provider.refusal.get().is_some() || !(is_unusable || provider.may_be_down(&failure)) {
            return Err(failure);
        }
        delay.since.get_or_insert_with(|| clock.read());
        clock.write_off(before);
        account.ledger().retrying(ticket, &failure);
        let time_left = |limit: Duration| started.elapsed() < limit.min(provider.longest_wait());
        let is_last = tries.note(&failure) && !(failure.is_busy() && time_left(LONGEST_BUSY));
        // What is left of a balance may still pay for a probe.
        if is_unusable && (is_last && failure.is_payment_required() || provider.refuses_all().await) {
            return Err(provider.refuse(failure));
        }
        let seems_down = is_last || tries.all > RETRIES_BEFORE_PROBING || wait > Some(LONG_RETRY_AFTER);
        if seems_down
            && time_left(Duration::MAX)
            && provider.suspect(setback)
            && provider.was_down_since(available).await
        {
            tries = Tries::default();
        } else if is_last || wait > Some(LONGEST_RETRY_AFTER) {
            return Err(tries.give_up(failure, wait));
        } else {
            tokio::time::sleep(tries.pause(wait)).await;
        }
    }
}

/// The failed attempts at one request.
#[derive(Default)]
struct Tries {
    all: u32,
    /// Those that failed in the same way as the latest, one after another.
    alike: u32,
    latest: Option<FailureKind>,
}

impl Tries {
    const MOST: u32 = 8;

    /// Whether that was the last.
    fn note(&mut self, failure: &Failure) -> bool {
        self.all += 1;
        self.alike = if self.latest.replace(failure.kind) == Some(failure.kind) { self.alike + 1 } else { 1 };
        let most_alike = match failure.kind {
            FailureKind::Unavailable if failure.status == 429 => Self::MOST,
            FailureKind::Unavailable => 6,
            // These may be paid for.
            FailureKind::Broken => 3,
            FailureKind::Unusable => 2,
            _ => 1,
        };
        self.alike >= most_alike || self.all >= Self::MOST
    }

    fn pause(&self, asked: Option<Duration>) -> Duration {
        let backoff = (BACKOFF[0] * 2u32.pow(self.all.min(Self::MOST) - 1)).min(BACKOFF[1]);
        let pause = asked.filter(|asked| self.all < Self::MOST || *asked > backoff).unwrap_or(backoff);
        // The jitter keeps trials that were refused together from returning together.
        pause.mul_f64(1.0 + fastrand::f64() / 5.0)
    }

    fn give_up(&self, mut failure: Failure, asked: Option<Duration>) -> Failure {
        match (failure.kind, asked.filter(|asked| *asked > LONGEST_RETRY_AFTER)) {
            (FailureKind::Rejected, _) => {}
            (FailureKind::Unusable, _) => {
                failure.kind = FailureKind::Rejected;
                failure.message += " (but only of this request)";
            }
            (_, Some(wait)) => {
                failure.message += &format!(" (it asks for a wait of {} seconds)", wait.as_secs());
            }
            (_, None) => failure.message += &format!(" (tried {} times)", self.all),
        }
        failure
    }
}

/// The time that a call spends on retries. It is the agent's after all if the call is never answered
/// and the provider was up, or an agent could stop its clock with a request that cannot succeed.
struct Delay<'a> {
    provider: &'a Provider,
    clock: &'a Clock,
    before: Availability,
    since: Option<Reading>,
}

impl Drop for Delay<'_> {
    fn drop(&mut self) {
        if let Some(since) = self.since.filter(|_| !self.provider.available().was_paused_since(self.before)) {
            self.clock.take_back(since);
        }
    }
}
