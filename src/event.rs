//! What the runner tells its listener. Events carry data; the listener chooses the words.

use std::sync::Arc;

use crate::error::Problem;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Step {
    Baseline,
    Agent,
    Capture,
    Verify,
    Deliver,
}

/// Why a run is ending early. It only ever rises.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stop {
    EverythingErrs,
    Interrupted,
    InterruptedAgain,
}

#[derive(Debug, Clone)]
pub enum Event {
    StepStarted { trial: String, step: Step },
    Retrying { trial: String, cause: Problem },
    Warning(Problem),
    Cancelling { why: Stop, in_flight: usize },
}

#[derive(Clone)]
pub struct Events(Arc<dyn Fn(Event) + Send + Sync>);

impl Events {
    pub fn new(listener: impl Fn(Event) + Send + Sync + 'static) -> Self {
        Self(Arc::new(listener))
    }

    pub fn emit(&self, event: Event) {
        (self.0)(event);
    }

    pub fn warn(&self, problem: Problem) {
        self.emit(Event::Warning(problem));
    }
}
