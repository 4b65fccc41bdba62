//! The exit statuses, by name.

use std::process::ExitCode;

use crate::judge::Verdict;
use crate::manifest::FailOn;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Exit {
    Success,
    /// Some trials are partial or failed, or some task did not pass its audit.
    Incomplete,
    /// Nothing ran.
    BadInput,
    /// Some trials could not be judged.
    Errors,
    Interrupted,
    /// That of the command that `shell` ran.
    Status(u8),
}

impl Exit {
    pub fn of(verdicts: impl IntoIterator<Item = Verdict>, fail_on: FailOn) -> Self {
        match (verdicts.into_iter().max(), fail_on) {
            (Some(Verdict::Error), _) => Self::Errors,
            (Some(Verdict::Failed), FailOn::Partial | FailOn::Failed) => Self::Incomplete,
            (Some(Verdict::Partial), FailOn::Partial) => Self::Incomplete,
            _ => Self::Success,
        }
    }
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(match exit {
            Exit::Success => 0,
            Exit::Incomplete => 1,
            Exit::BadInput => 2,
            Exit::Errors => 3,
            Exit::Interrupted => 130,
            Exit::Status(status) => status,
        })
    }
}
