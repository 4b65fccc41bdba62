//! What the host shares with the guest, which is a crate of its own, in `guest/`.

pub use veridiff_guest::{EDITION, ROLE, agent, layer, memory, probe, proof, protocol, terminal};

pub mod clock {
    use std::time::Duration;

    pub use veridiff_guest::clock::*;

    /// As tokio's, on this clock.
    pub async fn timeout<T>(
        limit: Duration,
        work: impl Future<Output = T>,
    ) -> Result<T, tokio::time::error::Elapsed> {
        let (watch, mut work) = (Stopwatch::start(), std::pin::pin!(work));
        loop {
            let outcome = tokio::time::timeout(limit.saturating_sub(watch.awake()), &mut work).await;
            if outcome.is_ok() || watch.awake() >= limit {
                return outcome;
            }
        }
    }
}
