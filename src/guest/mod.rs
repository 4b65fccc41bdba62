//! PID 1 inside a sandbox: starts, reaps and relays.
