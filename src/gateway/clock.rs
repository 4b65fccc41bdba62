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
    /// Those two, when the agent last hung up on a call.
    abandoned_at: (Duration, usize),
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

    /// A call whose agent hangs up is dropped, and this with it.
    pub fn on_hang_up(&self) -> HangUp<'_> {
        HangUp(Some(self))
    }

    pub fn note_abandoned(&self) {
        let reading = &mut self.state().reading;
        reading.abandoned_at = (reading.served, reading.streamed);
    }

    /// What was waited after `since` does not count as waiting.
    pub fn take_back(&self, since: Reading) {
        let waited = &mut self.state().reading.waited;
        *waited = since.waited.min(*waited);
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

pub(super) struct HangUp<'a>(Option<&'a Clock>);

impl HangUp<'_> {
    pub fn never_mind(mut self) {
        self.0 = None;
    }
}

impl Drop for HangUp<'_> {
    fn drop(&mut self) {
        self.0.inspect(|clock| clock.note_abandoned());
    }
}

impl Drop for Span {
    fn drop(&mut self) {
        *(self.count)(&mut self.clock.state()) -= 1;
    }
}

/// Tells a provider that hangs or trickles from one that was only in mid-reply when the round ended.
#[derive(Default)]
pub(super) struct Pace {
    /// The time served and the bytes streamed, at the last outcome.
    mark: (Duration, usize),
    slowest: Duration,
    /// Spent on earlier calls that hung until the agent left them, or crawled to their end.
    pub wasted: Duration,
}

/// A stall is longer than the first, and than a quarter of the round or else the second.
const STALL: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(120)];
/// In bytes a second: about five tokens. A reply that does end gets more slack, as its prompt took time too.
const TRICKLE: f64 = 20.0;
const CRAWL: f64 = 4.0;

fn is_slower(rate: f64, time: Duration, bytes: usize) -> bool {
    time > STALL[0] && (bytes as f64) < time.as_secs_f64() * rate
}

impl Pace {
    /// `size` is that of the reply, with reasoning that was not shown. None if the call failed.
    pub fn note_outcome(&mut self, now: Reading, size: Option<usize>) {
        if now.abandoned_at.0 > self.mark.0 {
            self.wasted += self.silence_until(now.abandoned_at).unwrap_or_default();
            self.mark = now.abandoned_at;
        }
        let took = now.served.saturating_sub(self.mark.0);
        match size {
            Some(size) if is_slower(CRAWL, took, size) => self.wasted += took,
            _ => self.slowest = self.slowest.max(took),
        }
        self.mark = (now.served, now.streamed);
    }

    /// For how long it has sent little or nothing since its last reply.
    pub fn silence(&self, now: Reading) -> Option<Duration> {
        self.silence_until((now.served, now.streamed))
    }

    /// The same, if that is too long to be a slow reply, in a round that has taken `round`.
    pub fn stall(&self, now: Reading, round: Duration) -> Option<Duration> {
        let usual = (self.slowest * 3).min(self.slowest.max(round / 2));
        self.silence(now).filter(|silence| *silence > (round / 4).min(STALL[1]).max(usual))
    }

    fn silence_until(&self, (served, streamed): (Duration, usize)) -> Option<Duration> {
        let time = served.saturating_sub(self.mark.0);
        is_slower(TRICKLE, time, streamed.saturating_sub(self.mark.1)).then_some(time)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn served(seconds: u64) -> Reading {
        Reading { served: Duration::from_secs(seconds), ..Reading::default() }
    }

    #[test]
    fn one_slow_reply_excuses_another_but_not_a_hang() {
        let (mut pace, round) = (Pace::default(), Duration::from_secs(900));
        pace.note_outcome(served(240), Some(20_000));
        assert_eq!((pace.wasted, pace.stall(served(600), round)), (Duration::ZERO, None));
        assert_eq!(pace.stall(served(880), round), Some(Duration::from_secs(640)));
    }

    #[test]
    fn calls_that_were_abandoned_or_crawled_add_up() {
        let mut pace = Pace::default();
        pace.note_outcome(Reading { abandoned_at: (Duration::from_secs(300), 0), ..served(305) }, Some(500));
        pace.note_outcome(served(405), Some(50));
        assert_eq!((pace.wasted.as_secs(), pace.slowest.as_secs()), (400, 5));
    }
}
