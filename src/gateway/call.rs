//! Gets one request answered: from the recording, or from the provider with retries.

use std::time::Duration;

use hyper::HeaderMap;
use serde_json::Value;

use super::conversation::{Failure, FailureKind, Request};
use super::fields;
use super::ledger::Ticket;
use super::protocol::dialect;
use super::provider::Setback;
use super::replay::Recorded;
use super::session::Account;
use super::upstream::{self, Answer};

const FIRST_WAIT: Duration = Duration::from_millis(500);
const LONGEST_BACKOFF: Duration = Duration::from_secs(20);
/// A provider that asks for more than this is down, as far as one trial is concerned.
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(300);

/// A request that is already in the provider's protocol.
pub(super) struct Verbatim {
    pub body: Value,
    pub headers: HeaderMap,
}

/// A whole answer and a failure are entered in the ledger. A stream is left for its reader to enter.
pub(super) async fn ask(
    account: &Account,
    request: &Request,
    size: usize,
    verbatim: Option<Verbatim>,
) -> Result<(Ticket, Answer), Failure> {
    let (ticket, recorded) = account.ledger().admit(request, size, verbatim.is_none())?;
    let answer = match recorded {
        Some(Recorded::Outcome(outcome)) => outcome.map(|reply| Answer::Whole(reply, None)),
        // The recorded call was never answered: the agent gave up on it or was stopped, and will be again.
        Some(_) => std::future::pending().await,
        None => {
            let translate = || dialect(account.provider.model.protocol).write_request(request);
            let verbatim =
                verbatim.unwrap_or_else(|| Verbatim { body: translate(), headers: HeaderMap::new() });
            persist(account, ticket, verbatim).await
        }
    };
    match &answer {
        Ok(Answer::Whole(reply, _)) => account.ledger().answered(ticket, reply),
        Ok(Answer::Streamed(..)) => account.ledger().round.heard = true,
        Err(failure) => account.ledger().failed(ticket, failure),
    }
    Ok((ticket, answer?))
}

async fn persist(account: &Account, ticket: Ticket, mut outgoing: Verbatim) -> Result<Answer, Failure> {
    let provider = &account.provider;
    let optional = || fields::optional(&provider.model, ticket.translated);
    fields::force(&provider.model, &mut outgoing.body);
    let mut left_out = provider.refused_fields.lock().unwrap().clone();
    for field in optional().filter(|field| left_out.contains(field)) {
        fields::remove(field, &mut outgoing.body);
    }
    let (mut retries, mut broken) = (0, 0);
    loop {
        let Setback { mut failure, wait } = match attempt(account, &outgoing).await {
            Ok(answer) => {
                provider.refused_fields.lock().unwrap().extend(left_out);
                return Ok(answer);
            }
            Err(setback) => setback,
        };
        let drop_if_blamed =
            |field: &&str| fields::is_blamed(field, &failure) && fields::remove(field, &mut outgoing.body);
        if let Some(field) = optional().find(drop_if_blamed) {
            left_out.insert(field);
            continue;
        }
        broken += u32::from(failure.kind == FailureKind::Broken);
        let gives_up = match failure.kind {
            FailureKind::Unusable => return Err(provider.refusal.get_or_init(|| failure).clone()),
            FailureKind::Unavailable if failure.status == 429 => retries >= 7,
            FailureKind::Unavailable => retries >= 5,
            // These may be paid for.
            FailureKind::Broken => broken >= 3,
            _ => return Err(failure),
        };
        if gives_up || wait > Some(LONGEST_RETRY_AFTER) {
            failure.message += &match wait.filter(|wait| *wait > LONGEST_RETRY_AFTER) {
                Some(wait) => format!(" (it asks for a wait of {} seconds)", wait.as_secs()),
                None => format!(" (tried {} times)", retries + 1),
            };
            return Err(failure);
        }
        account.ledger().retrying(ticket, &failure);
        let backoff = (FIRST_WAIT * 2u32.pow(retries)).min(LONGEST_BACKOFF);
        let _waiting = Waiting::start(account);
        // The jitter keeps trials that were refused together from returning together.
        tokio::time::sleep(wait.unwrap_or(backoff).mul_f64(1.0 + fastrand::f64() / 5.0)).await;
        retries += 1;
    }
}

async fn attempt(account: &Account, outgoing: &Verbatim) -> Result<Answer, Setback> {
    let provider = &account.provider;
    let waiting = Waiting::start(account);
    let slot = provider.slots.clone().acquire_owned().await.expect("the semaphore is never closed");
    drop(waiting);
    if let Some(refusal) = provider.refusal.get() {
        return Err(refusal.clone().into());
    }
    let response = provider.send(&outgoing.body, &outgoing.headers).await?;
    Ok(upstream::read(provider, response, outgoing.body["stream"] == true, slot).await?)
}

/// Time that the agent loses through no fault of its model.
struct Waiting<'a>(&'a Account);

impl<'a> Waiting<'a> {
    fn start(account: &'a Account) -> Self {
        account.ledger().round.start_waiting();
        Self(account)
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.ledger().round.stop_waiting();
    }
}
