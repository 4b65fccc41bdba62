//! The run folder.

mod checkpoint;
mod format_1;
mod masked;
mod names;
mod reader;
mod record;
mod rounds;
mod running;
mod tail;
mod trial_folder;
mod writer;

pub use checkpoint::{Checkpoint, Handover, Judged, Next};
pub use masked::Mask;
pub use names::{slug, trial_dir, trial_id};
pub use reader::{Run, pick};
pub use record::*;
pub use running::RunningTrial;
pub use tail::Tail;
pub use trial_folder::TrialFolder;
pub use writer::Writer;

pub const PATCH: &str = "patch.diff";
pub const PROMPT: &str = "prompt.md";
pub const AGENT_LOG: &str = "agent.log";
pub const TRANSCRIPT: &str = "transcript.jsonl";
pub const CHECKS: &str = "checks";
pub const STRAYS: &str = "stray";
pub const OWN_CALLS: &str = "own-calls.json";

const RECORD: &str = "run.json";
const RESULTS: &str = "results.jsonl";
/// Pins made since `run.json` was last written.
const PINS: &str = "pins.jsonl";
const TRIALS: &str = "trials";
/// While the run goes on, an empty file for each trial that is running.
const RUNNING: &str = ".running";
const BASELINES: &str = "baselines";
const AGENTS: &str = "agents";
const CHECKPOINT: &str = "checkpoint.json";
const FACTS: &str = "facts.json";
const RESULT: &str = "result.json";
/// Among a round's files, the result that it had by itself.
const ROUND_RESULT: &str = "round.json";
/// In a folder without a checkpoint, the result that a trial will have once it is delivered.
const UNDELIVERED: &str = "undelivered.json";
