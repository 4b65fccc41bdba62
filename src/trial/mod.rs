//! The five steps of one trial.
