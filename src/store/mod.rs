//! The run folder.

mod reader;
mod record;

pub use reader::Run;
pub use record::*;

const RECORD: &str = "run.json";
const RESULTS: &str = "results.jsonl";
/// Pins made since `run.json` was last written.
const PINS: &str = "pins.jsonl";
const FACTS: &str = "facts.json";
