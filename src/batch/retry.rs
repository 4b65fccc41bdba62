//! Waiting out transient errors.

use std::panic::AssertUnwindSafe;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::time::{sleep, timeout};

use super::Batch;
use crate::error::{Problem, Result};
use crate::event::Event;

const PAUSES: [Duration; 2] = [Duration::from_millis(500), Duration::from_secs(2)];
/// Further pauses, as far as `--wait` allows, for a limit on the rate. They outlast one that counts by the minute.
const THROTTLED: [Duration; 3] = [Duration::from_secs(8), Duration::from_secs(20), Duration::from_secs(40)];
/// How long an engine that has worked gets to come back, as after a restart.
const OUTAGE: Duration = Duration::from_secs(60);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

pub struct Backoff<'a> {
    batch: &'a Batch,
    /// The trial, or the task that is being prepared.
    name: &'a str,
    retries: usize,
    waited: Duration,
}

impl<'a> Backoff<'a> {
    pub(super) fn new(batch: &'a Batch, name: &'a str) -> Self {
        Self { batch, name, retries: 0, waited: Duration::ZERO }
    }

    /// Waits and says yes, if another try is worth it.
    pub async fn again(&mut self, cause: &Problem) -> bool {
        let wait = self.batch.settings.wait;
        let longer = THROTTLED.iter().filter(|pause| cause.throttled.is_some() && **pause <= wait);
        let asked = cause.throttled.unwrap_or_default();
        let is_worth_it = cause.transient && asked <= wait.saturating_sub(self.waited);
        let pause = PAUSES.iter().chain(longer).nth(self.retries).filter(|_| is_worth_it);
        let Some(pause) = pause.map(|pause| asked.max(*pause)) else { return false };
        self.waited += pause;
        self.retries += 1;
        self.batch.resources.events.emit(Event::Retrying { trial: self.name.into(), cause: cause.clone() });
        sleep(pause).await;
        let trusted = &self.batch.engine_is_trusted;
        if trusted.load(Ordering::Relaxed) && timeout(OUTAGE, self.engine_answers()).await.is_err() {
            trusted.store(false, Ordering::Relaxed);
            return false;
        }
        true
    }

    async fn engine_answers(&self) {
        let mut pause = PAUSES[0];
        while !matches!(timeout(OUTAGE / 4, self.batch.resources.engine.check()).await, Ok(Ok(_))) {
            sleep(pause).await;
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    }
}

/// A bug that one trial meets must not end the night's run.
pub async fn without_panic<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let caught = AssertUnwindSafe(Box::pin(work)).catch_unwind().await;
    caught.unwrap_or_else(|_| Err(Problem::new("veridiff crashed on this trial").help("please report it")))
}
