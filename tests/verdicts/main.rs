//! Right verdicts, end to end, with scripted agents on real sandboxes.

#[macro_use]
#[path = "../common/mod.rs"]
mod common;

mod audit;
mod checks;
mod incidents;
mod labelled;
mod predictions;
mod runners;
mod shop;
