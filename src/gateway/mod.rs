//! The model proxy: keys, metering, budgets and recording.
