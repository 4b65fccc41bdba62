//! Sandboxes that were started before they were asked for. Nothing has run in them, and each is given out once.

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
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn take(&self) -> Option<Sandbox> {
        let mut waiting = self.waiting();
        waiting.retain(|(since, _)| since.elapsed() < FRESH_FOR);
        waiting.pop().map(|(_, sandbox)| sandbox)
    }
}

impl Workspace {
    /// Starts the sandbox that the next [`Workspace::start`] will take. If it fails, that one finds out why.
    pub async fn start_ahead(&self) {
        if let Ok(sandbox) = Sandbox::start(self.engine(), &self.spec).await {
            tracing::debug!("the next sandbox is ready");
            self.ahead.waiting().push((Instant::now(), sandbox));
        }
    }
}
