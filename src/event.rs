//! What the runner tells its listener. Events carry data; the listener chooses the words.

use std::sync::Arc;

use crate::error::Problem;
use crate::judge::{Delivery, TrialResult};
use crate::secrets::Secrets;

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
    /// For [`Step::Baseline`], `trial` is the task's id.
    StepStarted {
        trial: String,
        step: Step,
    },
    /// The task's baseline is known, or cannot be.
    Prepared {
        task: String,
    },
    Pushed {
        trial: String,
        delivery: Delivery,
        already_there: bool,
    },
    Finished(Box<TrialResult>),
    Retrying {
        trial: String,
        cause: Problem,
    },
    Warning(Problem),
    Cancelling {
        why: Stop,
        in_flight: usize,
    },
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

/// For a run: each event goes to the debug log too, and none holds a secret.
pub fn logged_and_masked(events: Events, secrets: Arc<Secrets>) -> Events {
    Events::new(move |mut event| {
        if let Event::Warning(problem) | Event::Retrying { cause: problem, .. } = &mut event {
            problem.message = secrets.mask_text(&problem.message);
            problem.help = problem.help.as_deref().map(|help| secrets.mask_text(help));
            problem.log = None;
        }
        log(&event);
        events.emit(event);
    })
}

/// The span says which task and trial.
fn log(event: &Event) {
    match event {
        Event::StepStarted { step, .. } => tracing::debug!(?step, "started"),
        Event::Prepared { .. } => {}
        Event::Pushed { delivery: Delivery { commit, branch, .. }, already_there, .. } => {
            tracing::debug!(%commit, %branch, already_there, "pushed");
        }
        Event::Finished(result) => {
            let (verdict, seconds, requests) =
                (result.verdict.as_str(), result.seconds, result.usage.requests);
            tracing::debug!(%verdict, seconds, requests, "finished: {}", result.reason);
        }
        Event::Retrying { cause, .. } => tracing::debug!("trying again: {cause}"),
        Event::Warning(problem) => tracing::debug!("warning: {}", problem.sentence()),
        Event::Cancelling { why, in_flight } => tracing::debug!(?why, in_flight, "cancelling"),
    }
}
