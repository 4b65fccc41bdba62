//! How one round's model calls have gone so far.

use std::time::{Duration, Instant};

use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::clock::{Clock, Pace};
use super::conversation::{Failure, FailureKind};
use super::outage::Availability;
use crate::error::Problem;
use crate::facts::CutOff;

/// Lets the agent log the error before it is stopped.
const GRACE: Duration = Duration::from_millis(300);

#[derive(Default)]
pub(super) struct Round {
    pub stop: CancellationToken,
    /// Ends the round's connections and calls.
    pub over: CancellationToken,
    /// Those that are not yet in the ledger.
    pub streams: TaskTracker,
    pub started: Option<Instant>,
    /// The model's, when the latest call began or failed. A pause after that is why it went unanswered.
    pub availability: Availability,
    /// Whether the provider has so much as begun a reply.
    pub heard: bool,
    pub asked: bool,
    pub was_answered: bool,
    /// A request with tools has been answered.
    pub uses_tools: bool,
    /// The model was last offered its tools and called none, so only asides can be left.
    pub has_finished: bool,
    /// The latest failure that no answer has followed.
    pub trouble: Option<Failure>,
    pub failures_in_a_row: u32,
    /// Once set, every further call gets this.
    pub halt: Option<Failure>,
    pub cut_off: Option<CutOff>,
    /// How the provider failed for good. Work that is complete by then stands.
    pub outage: Option<Problem>,
    pub error: Option<Problem>,
    pub clock: Clock,
    pub pace: Pace,
    /// The model's last reply neither said nor did anything.
    pub was_empty: bool,
}

impl Round {
    pub fn halt(&mut self, failure: Failure) -> Failure {
        let stop = self.stop.clone();
        tokio::spawn(async move {
            tokio::time::sleep(GRACE).await;
            stop.cancel();
        });
        self.halt.get_or_insert(failure).clone()
    }

    pub fn cut_off(&mut self, cut_off: CutOff) -> Failure {
        let message = format!("veridiff cut the agent off {cut_off}");
        self.cut_off.get_or_insert(cut_off);
        self.halt(Failure::new(FailureKind::Budget, 402, message))
    }

    /// How the provider held the agent up, if it did. Waiting is not the agent's time, up to `excusable`.
    pub fn stalled(&self, timed_out: bool, excusable: Duration) -> Option<String> {
        let (now, elapsed) = (self.clock.read(), self.started?.elapsed());
        let excused = now.waited.min(excusable);
        let own_time = elapsed.saturating_sub(excused);
        if timed_out && (now.waited - excused) * 2 > own_time {
            return Some(
                "most of the agent's time went on waiting for a retry or for a `concurrency` slot".into(),
            );
        }
        if timed_out && self.asked && !self.heard && now.streamed == 0 {
            return Some("the provider sent nothing before the agent's time ran out".into());
        }
        if timed_out && self.pace.wasted * 4 > own_time {
            let seconds = self.pace.wasted.as_secs();
            return Some(format!(
                "the provider stalled: it hung or trickled for {seconds}s of the agent's time"
            ));
        }
        let seconds = self.pace.stall(now, own_time)?.as_secs();
        Some(format!(
            "the provider stalled: it sent little or nothing in the last {seconds}s of waiting for a reply"
        ))
    }
}
