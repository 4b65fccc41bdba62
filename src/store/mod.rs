//! The run folder.

mod format_1;
mod names;
mod reader;
mod record;
mod writer;

pub use names::{slug, trial_dir, trial_id};
pub use reader::Run;
pub use record::*;
pub use writer::Writer;

pub const PATCH: &str = "patch.diff";

const RECORD: &str = "run.json";
const RESULTS: &str = "results.jsonl";
/// Pins made since `run.json` was last written.
const PINS: &str = "pins.jsonl";
const TRIALS: &str = "trials";
const BASELINES: &str = "baselines";
const FACTS: &str = "facts.json";
const RESULT: &str = "result.json";
/// The result that a trial will have once its delivery is confirmed.
const UNDELIVERED: &str = "undelivered.json";
