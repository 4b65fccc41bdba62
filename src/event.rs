//! What the runner tells its listener. Events carry data; the listener chooses the words.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bstr::ByteSlice;
use serde::{Deserialize, Serialize};

use crate::error::Problem;
use crate::facts::Usage;
use crate::judge::{Delivery, TrialResult};
use crate::secrets::{Secrets, cut_after};

/// More of an activity than any line shows.
const ACTIVITY_CHARS: usize = 400;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Step {
    Baseline,
    /// Of the agent.
    Install,
    Agent,
    /// For its model, after which its agent starts again.
    Wait,
    Capture,
    Verify,
    Deliver,
}

/// What is going on within a step.
#[derive(Debug, Clone)]
pub enum Activity {
    /// What the step is busy with, such as an image.
    Awaiting(String),
    /// A `setup` command.
    SettingUp(String),
    /// The latest line of a command's output.
    Printed(String),
    /// A model's latest tool call, or else its words.
    Acted(String),
    /// All that the trial has spent so far.
    Spent(Usage),
}

/// Why a run is ending early. It only ever rises.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Stop {
    BudgetSpent,
    EverythingErrs,
    Interrupted,
    InterruptedAgain,
}

impl Stop {
    /// Completes "the run …".
    pub fn describe(self) -> &'static str {
        match self {
            Self::BudgetSpent => "stopped early, at its `budget`",
            Self::EverythingErrs => "stopped early, as every trial ended in an error",
            Self::Interrupted | Self::InterruptedAgain => "was interrupted",
        }
    }
}

/// What has become of a model.
#[derive(Debug, Clone)]
pub enum ModelState {
    /// Its provider is down. `expected` is when that said to come back, and `until` the end of the wait.
    Paused {
        cause: String,
        expected: Option<SystemTime>,
        until: SystemTime,
    },
    Back {
        after: Duration,
    },
    /// None of its trials can succeed.
    Stopped(Problem),
    /// Its provider refused a history with the reasoning put back, and took it without.
    Forgets {
        cause: String,
    },
}

impl ModelState {
    /// The terminal, the log and a notification say the same.
    pub fn describe(&self, model: &str) -> String {
        let time = |time: &SystemTime| humantime::format_rfc3339_seconds(*time);
        match self {
            Self::Paused { cause, expected, until } => {
                let next = expected
                    .map(|at| format!(", and expecting it back at {}", time(&at)))
                    .unwrap_or_default();
                format!("Waiting for model `{model}` until {} at the latest{next}: {cause}", time(until))
            }
            Self::Back { after } => {
                let after = humantime::format_duration(Duration::from_secs(after.as_secs().max(1)));
                format!("Model `{model}` answers again, after {after}.")
            }
            Self::Stopped(problem) => format!("Stopped calling {}", problem.sentence()),
            Self::Forgets { cause } => {
                format!("Model `{model}` goes on without its earlier reasoning: {cause}")
            }
        }
    }
}

#[derive(Debug, Clone)]
pub enum Event {
    /// For [`Step::Baseline`], `trial` is the task's id.
    StepStarted {
        trial: String,
        step: Step,
    },
    Active {
        trial: String,
        activity: Activity,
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
    Model {
        name: String,
        state: ModelState,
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

    /// Whatever `work` [`report`]s, however deep down, is an activity of `trial`.
    pub fn reporting<F: Future>(&self, trial: &str, work: F) -> impl Future<Output = F::Output> + use<F> {
        REPORTER.scope(Reporter { events: self.clone(), trial: trial.into() }, Box::pin(work))
    }
}

tokio::task_local! {
    static REPORTER: Reporter;
}

/// Tells of one trial's activities.
#[derive(Clone)]
pub struct Reporter {
    events: Events,
    trial: String,
}

impl Reporter {
    /// For work that goes on in another task.
    pub fn current() -> Option<Self> {
        REPORTER.try_with(Self::clone).ok()
    }

    pub fn send(&self, activity: Activity) {
        self.events.emit(Event::Active { trial: self.trial.clone(), activity });
    }
}

/// Does nothing outside [`Events::reporting`].
pub fn report(activity: impl FnOnce() -> Activity) {
    let _ = REPORTER.try_with(|reporter| reporter.send(activity()));
}

pub fn report_output(output: &[u8]) {
    let mut lines = output.rsplit(|byte| matches!(byte, b'\n' | b'\r'));
    if let Some(line) = lines.find(|line| !line.trim_ascii().is_empty()) {
        report(|| Activity::Printed(line.to_str_lossy().into()));
    }
}

/// For a run: each event goes to the debug log too, and none holds a secret.
pub fn logged_and_masked(events: Events, secrets: Arc<Secrets>) -> Events {
    Events::new(move |mut event| {
        if let Event::Model {
            state: ModelState::Paused { cause, .. } | ModelState::Forgets { cause }, ..
        } = &mut event
        {
            *cause = secrets.mask_text(cause);
        }
        if let Event::Warning(problem)
        | Event::Retrying { cause: problem, .. }
        | Event::Model { state: ModelState::Stopped(problem), .. } = &mut event
        {
            problem.message = secrets.mask_text(&problem.message);
            problem.help = problem.help.as_deref().map(|help| secrets.mask_text(help));
            problem.log = None;
        }
        if let Event::Active { activity, .. } = &mut event
            && let Activity::Awaiting(text)
            | Activity::SettingUp(text)
            | Activity::Printed(text)
            | Activity::Acted(text) = activity
        {
            // Colours go first, as they may lie within a secret.
            *text = secrets.mask_text(&cut_after(&console::strip_ansi_codes(text), ACTIVITY_CHARS));
        }
        log(&event);
        events.emit(event);
    })
}

/// The span says which task and trial.
fn log(event: &Event) {
    match event {
        Event::StepStarted { step, .. } => tracing::debug!(?step, "started"),
        Event::Active { .. } | Event::Prepared { .. } => {}
        Event::Pushed { delivery: Delivery { commit, branch, .. }, already_there, .. } => {
            tracing::debug!(%commit, %branch, already_there, "pushed");
        }
        Event::Finished(result) => {
            let (verdict, seconds, requests) =
                (result.verdict.as_str(), result.seconds, result.usage.requests);
            tracing::debug!(%verdict, seconds, requests, "finished: {}", result.reason);
        }
        Event::Retrying { cause, .. } => tracing::debug!("trying again: {cause}"),
        Event::Model { name, state } => tracing::debug!("{}", state.describe(name)),
        Event::Warning(problem) => tracing::debug!("warning: {}", problem.sentence()),
        Event::Cancelling { why, in_flight } => tracing::debug!(?why, in_flight, "cancelling"),
    }
}
