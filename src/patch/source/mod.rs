//! Reads the source that a patch adds, for what stands in for the work.
