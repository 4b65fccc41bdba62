//! The words for facts.

use std::fmt::{self, Display, Formatter};
use std::time::Duration;

use bytesize::ByteSize;

use crate::facts::{AgentFailure, CutOff, Exit};

/// Completes "the command …".
impl Display for Exit {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Status(status) => write!(f, "exited with status {status}"),
            Self::Signal(signal) => write!(f, "was killed by signal {signal}"),
            Self::CutOff(cut_off) => write!(f, "was cut off {cut_off}"),
            Self::Stopped => write!(f, "was stopped"),
        }
    }
}

/// Completes "it was cut off …".
impl Display for CutOff {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        const TOO_MUCH: &str = "which is more than a patch may hold; `ignore` what is not work";
        match self {
            Self::Time { seconds } => {
                let time = Duration::from_millis((seconds * 1000.0).round() as u64);
                write!(f, "at its time limit of {}", humantime::format_duration(time))
            }
            Self::Memory { bytes: Some(bytes) } => write!(f, "at its memory limit of {}", ByteSize(*bytes)),
            Self::Memory { bytes: None } => write!(f, "at its memory limit"),
            Self::Processes(most) => write!(f, "at its limit of {most} processes"),
            Self::Disk { bytes } => write!(f, "at its disk limit of {}", ByteSize(*bytes)),
            Self::Requests(most) => write!(f, "at its budget of {most} requests"),
            Self::DefaultRequests(most) => write!(f, "at the default budget of {most} requests"),
            Self::Tokens(most) => write!(f, "at its budget of {most} tokens"),
            Self::Cost(most) => write!(f, "at its cost budget of {most}"),
            Self::Transcript { bytes } => write!(f, "after sending its model {} MiB", bytes >> 20),
            Self::Context { provider_said } => {
                write!(f, "at the end of the model's context window ({provider_said})")
            }
            Self::PatchFiles(most) => write!(f, "because it changed over {most} files, {TOO_MUCH}"),
            Self::PatchSize { bytes } => {
                write!(f, "because the files that it changed hold over {}, {TOO_MUCH}", ByteSize(*bytes))
            }
            Self::PatchPath { bytes, folders } => {
                write!(f, "because it made a path of over {bytes} bytes or {folders} folders, {TOO_MUCH}")
            }
            Self::Worded { detail, .. } => f.write_str(detail),
        }
    }
}

/// Completes "the agent …".
impl Display for AgentFailure {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exited(exit) => exit.fmt(f),
            Self::Reported(error) => write!(f, "reported an error: {error}"),
        }
    }
}
