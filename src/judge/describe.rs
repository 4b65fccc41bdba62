//! The words for facts.

use std::fmt::{self, Display, Formatter};
use std::time::Duration;

use bytesize::ByteSize;

use crate::facts::{AgentFailure, CutOff, Exit, Limit, Mishap, Obstacle, Shortfall};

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
            Self::Unanswered => f.write_str("got no answer to its last request to the model"),
            Self::EmptyReply => f.write_str("ended at an empty reply from its model"),
        }
    }
}

/// Completes "the check …".
impl Display for Mishap {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::SetupFailed(exit) => write!(f, "could not run, because `setup` {exit} on the patch"),
            Self::LostService(how) => {
                write!(f, "loses a service, which it does not without the patch: {how}")
            }
            Self::NoJunit => write!(f, "exited 0 and wrote no JUnit report"),
            Self::JunitTooLarge { limit } => write!(f, "wrote a JUnit report of over {}", ByteSize(*limit)),
            Self::JunitUnreadable { parser_said } => {
                write!(f, "wrote a JUnit report that cannot be read ({parser_said})")
            }
        }
    }
}

/// A clause that can stand alone.
impl Display for Shortfall {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Missing(path) => write!(f, "{path} does not exist"),
            Self::Folder(path) => write!(f, "{path} is a folder"),
            Self::Link(path) => write!(f, "{path} is only a link to a file that the patch did not write"),
            Self::Empty(path) => write!(f, "{path} is empty"),
            Self::TooSmall { path, bytes, required } => {
                write!(f, "{path} has {bytes} bytes, under the {required} required")
            }
            Self::Lacks { path, text } => write!(f, "{path} does not contain {text:?}"),
            Self::NothingMatches(glob) => write!(f, "no added or changed file matches {glob}"),
            Self::Untouched(globs) => write!(f, "the diff does not touch {}", globs.join(" or ")),
            Self::Touched(path) => write!(f, "{path} had to stay unchanged"),
            Self::NothingToReview => write!(f, "there is no diff to review"),
            Self::Rejected { question, reviewer_said } => {
                write!(f, "the review says no to {question:?}: {reviewer_said}")
            }
            Self::Worded(clause) => f.write_str(clause),
        }
    }
}

/// A clause that can stand alone.
impl Display for Obstacle {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Crlf(script) => write!(f, "{script} has CRLF line ends, which the shell cannot read"),
            Self::WrongCpu(program) => write!(f, "{program} is built for another CPU"),
            Self::NotExecutable(program) => write!(f, "{program} is not executable"),
            Self::NoInterpreter(script) => write!(f, "the interpreter that {script} names is missing"),
            Self::MissingProgram(program) => write!(f, "{program} is not installed in the task's image"),
            Self::MissingToolchain => write!(f, "its toolchain is missing, incomplete or too old"),
            Self::MissingLibrary(name) => write!(f, "the library {name} is not installed"),
            Self::UnfetchedPackages => write!(f, "the project's dependencies have not been fetched"),
            Self::MissingFile(path) => write!(f, "the sandbox has no {path}"),
            Self::MissingVariable(name) => write!(f, "${name} is not set"),
            Self::NoNetwork => write!(f, "it needs the network"),
            Self::RefusedConnection => write!(f, "a service that it needs refuses the connection"),
            Self::Limit(Limit::Time) => write!(f, "it runs into its time limit"),
            Self::Limit(_) => write!(f, "it runs into one of the sandbox's `limits`"),
            Self::CannotStart => write!(f, "a program that it needs cannot be started"),
            Self::Unexplained => {
                write!(f, "its runner fails before any test, and blames no file of the project")
            }
        }
    }
}

/// What to change in the task.
pub fn remedy(obstacle: &Obstacle) -> &'static str {
    match obstacle {
        Obstacle::Crlf(_) => "save it with LF line ends",
        Obstacle::WrongCpu(_) => "choose an `image` for this machine's CPU",
        Obstacle::NotExecutable(_) => "`chmod +x` it, or start it through its interpreter",
        Obstacle::NoInterpreter(_)
        | Obstacle::MissingProgram(_)
        | Obstacle::MissingLibrary(_)
        | Obstacle::CannotStart => "install it in `setup`, or choose an `image` that has it",
        Obstacle::MissingToolchain => "name it in `tools`, or choose an `image` that has it",
        Obstacle::UnfetchedPackages => "fetch them in `setup`",
        Obstacle::MissingFile(_) => "bring it with `mounts`, or make it in `setup`",
        Obstacle::MissingVariable(_) => "set it in `env`",
        Obstacle::NoNetwork => "fetch what it needs in `setup`, set `network`, or leave out those tests",
        Obstacle::RefusedConnection => "start it under `services`, or leave out those tests",
        Obstacle::Limit(Limit::Time) => "raise the check's `timeout`",
        Obstacle::Limit(_) => "raise `limits`",
        Obstacle::Unexplained => "see the baseline's log, and mend `setup`, `env` or the check",
    }
}
