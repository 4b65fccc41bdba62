//! Where a round's time goes: waiting for the provider, being served by it, or neither.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

#[derive(Clone, Default)]
pub(super) struct Clock(Arc<Mutex<State>>);

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Reading {
    /// While some call waited for a slot, a retry or a paused model, and no other was served.
    pub waited: Duration,
    /// While some call was with the provider.
    pub served: Duration,
    /// The bytes that streams have added to replies.
    pub streamed: usize,
}

#[derive(Default)]
struct State {
    waiting: u32,
    serving: u32,
    changed: Option<Instant>,
    reading: Reading,
}

/// One call's stay in a state.
pub(super) struct Span {
    pub clock: Clock,
    count: fn(&mut State) -> &mut u32,
}

impl Clock {
    pub fn waiting(&self) -> Span {
        self.enter(|state| &mut state.waiting)
    }

    pub fn serving(&self) -> Span {
        self.enter(|state| &mut state.serving)
    }

    pub fn read(&self) -> Reading {
        self.state().reading
    }

    pub fn add_streamed(&self, bytes: usize) {
        self.state().reading.streamed += bytes;
    }

    /// The attempt that began at `before` came to nothing, so its time was spent waiting.
    pub fn write_off(&self, before: Reading) {
        let mut state = self.state();
        if state.serving == 0 {
            let lost = state.reading.served.saturating_sub(before.served);
            state.reading.waited += lost;
            state.reading.served -= lost;
        }
    }

    fn enter(&self, count: fn(&mut State) -> &mut u32) -> Span {
        *count(&mut self.state()) += 1;
        Span { clock: self.clone(), count }
    }

    /// Brought up to now.
    fn state(&self) -> MutexGuard<'_, State> {
        let mut state = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let now = Instant::now();
        let passed = now - state.changed.replace(now).unwrap_or(now);
        if state.serving > 0 {
            state.reading.served += passed;
        } else if state.waiting > 0 {
            state.reading.waited += passed;
        }
        state
    }
}

impl Drop for Span {
    fn drop(&mut self) {
        *(self.count)(&mut self.clock.state()) -= 1;
    }
}

/// Tells a provider that has stalled from one that was only in mid-reply when the round ended.
#[derive(Default)]
pub(super) struct Pace {
    last_outcome: Reading,
    slowest: Duration,
}

/// A stall is longer than the first, and than a quarter of the round or else the second.
const STALL: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(120)];
/// About five tokens.
const TRICKLE_BYTES_PER_SECOND: f64 = 20.0;

impl Pace {
    pub fn note_outcome(&mut self, now: Reading) {
        self.slowest = self.slowest.max(now.served.saturating_sub(self.last_outcome.served));
        self.last_outcome = now;
    }

    /// How long it has been stalled, in a round that has taken `round`.
    pub fn stall(&self, now: Reading, round: Duration) -> Option<Duration> {
        let unanswered = now.served.saturating_sub(self.last_outcome.served);
        let streamed = (now.streamed - self.last_outcome.streamed) as f64;
        let is_long = unanswered > (round / 4).clamp(STALL[0], STALL[1]).max(self.slowest * 3);
        (is_long && streamed < unanswered.as_secs_f64() * TRICKLE_BYTES_PER_SECOND).then_some(unanswered)
    }
}
