//! The one error type: what went wrong, and what to do next.

use std::error::Error;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

pub type Result<T, E = Problem> = std::result::Result<T, E>;

#[derive(Debug, Clone, PartialEq)]
pub struct Problem {
    pub message: String,
    pub help: Option<String>,
    /// The same step may well succeed a moment later, so it is worth a retry.
    pub transient: bool,
    /// Someone limits the rate of our requests, so a retry should wait longer, and at least this long.
    pub throttled: Option<Duration>,
    /// All that the command that failed printed, for the run folder.
    pub log: Option<Arc<[u8]>>,
}

impl Problem {
    pub fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), help: None, transient: false, throttled: None, log: None }
    }

    #[cfg(not(all(feature = "kubernetes", feature = "parquet")))]
    pub fn left_out(feature: &str) -> Self {
        Self::new(format!("this build of veridiff was made without the feature `{feature}`"))
            .help("install it again, without --no-default-features")
    }

    pub fn help(mut self, help: impl Into<String>) -> Self {
        self.help = Some(help.into());
        self
    }

    pub fn transient(mut self) -> Self {
        self.transient = true;
        self
    }

    pub fn throttled(self, asked: Option<Duration>) -> Self {
        Self { throttled: Some(asked.unwrap_or_default()), ..self.transient() }
    }

    pub fn log(mut self, log: Vec<u8>) -> Self {
        self.log = Some(log.into());
        self
    }

    /// Cause and remedy on one line, for a result's `reason`.
    pub fn sentence(&self) -> String {
        match &self.help {
            Some(help) => format!("{}; {help}", self.message.trim_end_matches('.')),
            None => self.message.clone(),
        }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

/// Keeps the chain of sources, where libraries tend to put the real cause.
impl<E: Error> From<E> for Problem {
    fn from(error: E) -> Self {
        let mut message = error.to_string();
        for cause in std::iter::successors(error.source(), |cause| (*cause).source()) {
            let cause = cause.to_string();
            if !message.contains(&cause) {
                message = format!("{message}: {cause}");
            }
        }
        Self::new(message)
    }
}

pub trait Context<T> {
    /// Puts what was being done in front of the cause.
    fn context<S: fmt::Display>(self, doing: impl FnOnce() -> S) -> Result<T>;
}

impl<T, E: Into<Problem>> Context<T> for Result<T, E> {
    fn context<S: fmt::Display>(self, doing: impl FnOnce() -> S) -> Result<T> {
        self.map_err(|error| {
            let cause = error.into();
            Problem { message: format!("{}: {}", doing(), cause.message), ..cause }
        })
    }
}

/// Runs file or process work off the async threads.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await?
}

/// The same for work that borrows, or that must not outlive its caller: the thread hands its other
/// tasks to a new one.
pub fn blocking_here<T>(work: impl FnOnce() -> T) -> T {
    tokio::task::block_in_place(work)
}
