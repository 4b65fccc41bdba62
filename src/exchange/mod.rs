//! Bundles, and SWE-bench and Harbor in and out.
