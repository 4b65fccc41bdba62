//! Right verdicts, end to end, with scripted agents on real sandboxes.

#[macro_use]
#[path = "../common/mod.rs"]
mod common;

mod audit;
mod changed_tests;
mod checks;
mod environment;
mod incidents;
mod labelled;
mod luck;
mod predictions;
mod runners;
mod shop;
mod source;
