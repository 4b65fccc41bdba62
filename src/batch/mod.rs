//! Scheduling, cancelling and resuming.
