//! What an agent said of its own work, and the pieces that every reader of a log shares.

use serde_json::Value;

use crate::error::Problem;
use crate::facts::{AgentFailure, Exit};
pub use crate::guest::agent::text;
use crate::secrets::cut_after;

const MESSAGE_CHARS: usize = 4000;
const LINE_CHARS: usize = 400;
const LAST_LINES: usize = 20;

#[derive(Debug, Default, PartialEq)]
pub struct Report {
    /// The agent's last words.
    pub message: String,
    /// How it ended, if by itself and with a failure.
    pub failure: Option<AgentFailure>,
    /// The session that it says it used, if it was told which to use.
    pub session: Option<String>,
    /// Why the trial cannot be judged, when that is not the agent's doing.
    pub error: Option<Problem>,
}

impl Report {
    pub(super) fn new(message: &str, error: Option<&str>) -> Self {
        Self {
            message: last_chars(message.trim(), MESSAGE_CHARS),
            failure: error.map(|error| AgentFailure::Reported(one_line(error))),
            ..Self::default()
        }
    }

    /// For a program that gave no report of its own.
    pub(super) fn from_exit(log: &str, exit: &Exit) -> Self {
        let log = log.trim_end();
        let start = log.rmatch_indices('\n').nth(LAST_LINES - 1).map_or(0, |(index, _)| index);
        let failure =
            matches!(exit, Exit::Status(1..) | Exit::Signal(_)).then(|| AgentFailure::Exited(exit.clone()));
        Self { failure, ..Self::new(&log[start..], None) }
    }
}

/// The JSON objects of a log, last first. Other lines are the program's stderr.
pub fn events_backwards(log: &str) -> impl Iterator<Item = Value> {
    log.lines().rev().filter(|line| line.starts_with('{')).filter_map(|line| serde_json::from_str(line).ok())
}

pub fn one_line(text: &str) -> String {
    let words: Vec<_> = text.split_whitespace().collect();
    cut_after(&words.join(" "), LINE_CHARS - 1)
}

fn last_chars(text: &str, count: usize) -> String {
    let mut starts = text.char_indices().map(|(index, _)| index);
    match (starts.nth_back(count - 2), starts.nth_back(1)) {
        (Some(start), Some(_)) => format!("…{}", &text[start..]),
        _ => text.into(),
    }
}
