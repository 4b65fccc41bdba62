//! How a command ended, unless the machine had a hand in it: that is an error, and never a fact.

use std::time::Duration;

use bstr::ByteSlice;

use super::Spec;
use crate::error::{Problem, Result};
use crate::facts::{CutOff, Exit};
use crate::guest::clock::LEAST_FREEZE;
use crate::guest::protocol::{Halt, Obstacle, Outcome};

/// In lower case. They count only from a command that wrote enough to fill the disk.
const FULL_DISK_COMPLAINTS: [&str; 4] = ["no space left", "enospc", "disk is full", "disk full"];

/// A bad exit, a timeout or a kill at the sandbox's own memory limit is a fact, not an error.
#[derive(Debug, Clone)]
pub struct Ended {
    pub exit: Exit,
    /// Its stdout and stderr, with secrets unmasked.
    pub output: Vec<u8>,
    /// The middle of the output was left out.
    pub truncated: bool,
    /// What kept the command's first program or script from starting. `exit` is what a shell makes of it.
    pub unstarted: Option<Obstacle>,
}

/// `frozen` is the time in which the runner itself did not run.
pub(super) fn exit(
    outcome: &Outcome,
    output: &[u8],
    spec: &Spec,
    timeout: Duration,
    frozen: Duration,
) -> Result<Exit> {
    let complains_of_disk = || {
        let output = output.to_ascii_lowercase();
        FULL_DISK_COMPLAINTS.iter().any(|complaint| output.contains_str(complaint))
    };
    let is_its_own_end = matches!(outcome.halt, None | Some(Halt::Time));
    if is_its_own_end && outcome.could_have_filled_disk && complains_of_disk() {
        return Err(host_out_of_space());
    }
    let Some(halt) = outcome.halt else {
        return Ok(outcome
            .code
            .map(Exit::Status)
            .or(outcome.signal.map(Exit::Signal))
            .unwrap_or(Exit::Stopped));
    };
    Ok(Exit::CutOff(match halt {
        Halt::Asked => return Ok(Exit::Stopped),
        Halt::NoSpace => return Err(host_out_of_space()),
        Halt::HostMemory => return Err(host_out_of_memory()),
        // Its clock ran on while nobody read its output or answered its calls.
        Halt::Time if frozen > outcome.frozen.saturating_add(LEAST_FREEZE) => {
            let message =
                format!("a command ran out of time while veridiff was stopped for {}s", frozen.as_secs());
            return Err(Problem::new(message).help("resume the run").transient());
        }
        Halt::Time => CutOff::Time { seconds: timeout.as_secs_f64() },
        Halt::Memory => CutOff::Memory { bytes: Some(spec.memory()) },
        Halt::Processes => CutOff::Processes(spec.pids()),
        Halt::Disk => CutOff::Disk { bytes: spec.disk() },
    }))
}

fn host_out_of_space() -> Problem {
    Problem::new("no space is left on the disk that holds the sandbox")
        .help("free some, with `veridiff clean` for one, then resume")
        .transient()
}

pub(super) fn host_out_of_memory() -> Problem {
    Problem::new("the host ran out of memory, and killed a process of a sandbox that was within its limit")
        .help("resume with fewer --jobs, or on a machine with more memory")
        .transient()
}
