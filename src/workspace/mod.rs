//! The baseline, the clone and the diff.
