//! How a command ended, and the limits that can end one.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Exit {
    Status(i32),
    Signal(i32),
    CutOff(CutOff),
    /// veridiff asked it to stop.
    Stopped,
}

impl Default for Exit {
    fn default() -> Self {
        Self::Status(0)
    }
}

impl Exit {
    pub fn is_success(&self) -> bool {
        *self == Self::Status(0)
    }

    /// The statuses by which a shell says that a program is missing, or cannot be executed.
    pub fn could_not_start(&self) -> bool {
        matches!(self, Self::Status(126 | 127))
    }

    pub fn status(&self) -> Option<i32> {
        match self {
            Self::Status(status) => Some(*status),
            _ => None,
        }
    }

    pub fn cut_off(&self) -> Option<&CutOff> {
        match self {
            Self::CutOff(cut_off) => Some(cut_off),
            _ => None,
        }
    }
}

/// The limit that was reached, with its value.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum CutOff {
    Time {
        seconds: f64,
    },
    Memory {
        bytes: Option<u64>,
    },
    Processes(u64),
    Disk {
        bytes: u64,
    },
    Requests(u64),
    /// The task set no `budget.requests`.
    DefaultRequests(u64),
    Tokens(u64),
    Cost(f64),
    Transcript {
        bytes: u64,
    },
    Context {
        provider_said: String,
    },
    PatchFiles(usize),
    PatchSize {
        bytes: u64,
    },
    PatchPath {
        bytes: usize,
        folders: usize,
    },
    /// As the first facts and transcripts have it, with the value in words.
    #[serde(untagged)]
    Worded {
        limit: Limit,
        detail: String,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Limit {
    Time,
    Memory,
    Processes,
    Disk,
    Budget,
    Context,
    /// The changes were too many or too large to capture, so the patch is empty.
    Diff,
}

impl CutOff {
    pub fn limit(&self) -> Limit {
        match self {
            Self::Time { .. } => Limit::Time,
            Self::Memory { .. } => Limit::Memory,
            Self::Processes(_) => Limit::Processes,
            Self::Disk { .. } => Limit::Disk,
            Self::Requests(_)
            | Self::DefaultRequests(_)
            | Self::Tokens(_)
            | Self::Cost(_)
            | Self::Transcript { .. } => Limit::Budget,
            Self::Context { .. } => Limit::Context,
            Self::PatchFiles(_) | Self::PatchSize { .. } | Self::PatchPath { .. } => Limit::Diff,
            Self::Worded { limit, .. } => *limit,
        }
    }
}
