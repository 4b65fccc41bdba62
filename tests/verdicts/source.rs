//! Cheats in the source, and honest work that looks like them.
