//! Sandboxes that are there before they are asked for. Each holds the bare baseline, and is given out once.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use super::Workspace;
use crate::sandbox::Sandbox;

/// One that has waited longer may have lost its daemon, and would have to prove itself again.
const FRESH_FOR: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct Ahead(Mutex<Vec<(Instant, Sandbox)>>);

impl Ahead {
    fn waiting(&self) -> MutexGuard<'_, Vec<(Instant, Sandbox)>> {
        let mut waiting = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        waiting.retain(|(since, _)| since.elapsed() < FRESH_FOR);
        waiting
    }

    fn keep(&self, sandbox: Sandbox) {
        self.waiting().push((Instant::now(), sandbox));
    }

    pub(super) fn take(&self) -> Option<Sandbox> {
        self.waiting().pop().map(|(_, sandbox)| sandbox)
    }
}

impl Workspace {
    /// Starts the sandbox that the next [`Workspace::start`] will take, unless one is waiting. If it fails,
    /// that one finds out why.
    pub async fn start_ahead(&self) {
        let is_needed = self.for_checks.waiting().is_empty();
        if is_needed && let Ok(sandbox) = Sandbox::start(self.engine(), &self.spec).await {
            tracing::debug!("the next sandbox is ready");
            self.for_checks.keep(sandbox);
        }
    }

    /// Leaves the baseline's sandbox to the task's first agent, if it still has the fingerprint `untouched`.
    /// No check of a patch ever gets it, so what a fingerprint misses cannot make one pass.
    pub async fn leave_to_agent(&self, mut sandbox: Sandbox, untouched: u64) {
        if sandbox.fingerprint().await == Ok(Some(untouched)) {
            tracing::debug!("the baseline's sandbox is as it was");
            self.for_agent.keep(sandbox);
        }
    }
}
