//! Runs checks, reads test results and returns facts.
