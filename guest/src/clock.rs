//! A clock that stands still while this process is frozen: stopped, or in a paused container or machine.
//!
//! A thread wakes ten times a second. When it wakes much too late, and was not kept waiting for a
//! processor or for memory, as a busy command could make it, the gap is left out.

use std::fs;
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

const TICK: Duration = Duration::from_millis(100);
/// A shorter gap is ordinary delay.
pub const LEAST_FREEZE: Duration = Duration::from_secs(1);

#[cfg(target_os = "linux")]
const WHOSE_USAGE: libc::c_int = libc::RUSAGE_THREAD;
#[cfg(not(target_os = "linux"))]
const WHOSE_USAGE: libc::c_int = libc::RUSAGE_SELF;

struct Clock {
    last_tick: Instant,
    /// Up to that tick.
    awake: Duration,
}

fn clock() -> MutexGuard<'static, Clock> {
    static CLOCK: LazyLock<Mutex<Clock>> = LazyLock::new(|| {
        std::thread::spawn(keep_time);
        Mutex::new(Clock { last_tick: Instant::now(), awake: Duration::ZERO })
    });
    CLOCK.lock().unwrap_or_else(PoisonError::into_inner)
}

fn keep_time() {
    let mut before = Effort::of_this_thread();
    loop {
        std::thread::sleep(TICK);
        let mut clock = clock();
        let now = Instant::now();
        let (gap, after) = (now - clock.last_tick, Effort::of_this_thread());
        let explained = 2 * TICK + after.runnable.saturating_sub(before.runnable);
        let was_frozen = gap > explained + LEAST_FREEZE && after.page_loads == before.page_loads;
        *clock = Clock { last_tick: now, awake: clock.awake + if was_frozen { explained } else { gap } };
        before = after;
    }
}

struct Effort {
    /// On a processor, or waiting for one.
    runnable: Duration,
    page_loads: libc::c_long,
}

impl Effort {
    fn of_this_thread() -> Self {
        let times = fs::read_to_string("/proc/thread-self/schedstat").unwrap_or_default();
        let nanoseconds = times.split(' ').take(2).filter_map(|time| time.parse::<u64>().ok()).sum();
        // SAFETY: all zeroes is a valid `rusage`, and the call writes only to that.
        let usage = unsafe {
            let mut usage = std::mem::zeroed();
            libc::getrusage(WHOSE_USAGE, &mut usage);
            usage
        };
        Self { runnable: Duration::from_nanos(nanoseconds), page_loads: usage.ru_majflt }
    }
}

#[derive(Clone, Copy)]
pub struct Stopwatch {
    started: Instant,
    awake_before: Duration,
}

impl Stopwatch {
    /// The first call starts the clock's thread.
    pub fn start() -> Self {
        Self { awake_before: awake(), started: Instant::now() }
    }

    pub fn awake(self) -> Duration {
        awake().saturating_sub(self.awake_before)
    }

    pub fn frozen(self) -> Duration {
        self.started.elapsed().saturating_sub(self.awake())
    }
}

fn awake() -> Duration {
    let clock = clock();
    // After a freeze, the caller may run before the thread has seen the gap.
    clock.awake + clock.last_tick.elapsed().min(2 * TICK)
}
