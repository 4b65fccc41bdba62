//! What is going on, on stderr: bars on a terminal, plain lines elsewhere.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use console::style;
use indicatif::{ProgressBar, ProgressStyle};

use super::table;
use super::terminal::{self, BARS, safe_line};
use crate::event::{Event, Events, Step, Stop};
use crate::judge::{Delivery, TrialResult};

const REDRAW: Duration = Duration::from_millis(120);
const MOST_ACTIVITIES: usize = 12;

#[derive(Clone)]
pub struct Progress(Arc<Mutex<State>>);

struct State {
    json: bool,
    done: usize,
    total: usize,
    warned: HashSet<String>,
    overall: Option<ProgressBar>,
    /// By trial, or by the task that is being prepared.
    activities: HashMap<String, ProgressBar>,
}

impl Progress {
    /// With `json`, each result goes to stdout as it comes.
    pub fn new(json: bool) -> Self {
        let (warned, activities) = Default::default();
        Self(Arc::new(Mutex::new(State { json, done: 0, total: 0, warned, overall: None, activities })))
    }

    pub fn start(&self, done: usize, total: usize) {
        let mut state = self.state();
        (state.done, state.total) = (done, total);
        if !BARS.is_hidden() {
            let look = template("{bar:30.cyan/dim} {pos}/{len} trials  {elapsed}");
            let bar = ProgressBar::new(total as u64).with_style(look.progress_chars("━╸─"));
            let bar = BARS.add(bar.with_position(done as u64));
            bar.enable_steady_tick(REDRAW * 4);
            state.overall = Some(bar);
        }
    }

    pub fn finish(&self) {
        let mut state = self.state();
        state.activities.drain().for_each(|(_, bar)| bar.finish_and_clear());
        state.overall.take().inspect(|bar| bar.finish_and_clear());
    }

    pub fn events(&self) -> Events {
        let progress = self.clone();
        Events::new(move |event| progress.state().event(event))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl State {
    fn event(&mut self, event: Event) {
        match event {
            Event::StepStarted { trial, step } => self.begin(&trial, doing(step)),
            Event::Prepared { task } => self.end(&task),
            Event::Pushed { trial, delivery: Delivery { commit, branch, remote }, already_there } => {
                let verb = if already_there { "is already in" } else { "was pushed as" };
                terminal::note(safe_line(&format!("{trial} {verb} {commit:.12} on {branch} of {remote}")));
            }
            Event::Finished(result) => self.finished(&result),
            Event::Retrying { trial, cause } => {
                terminal::note(format!("trying {} again: {}", safe_line(&trial), safe_line(&cause.message)));
            }
            Event::Warning(problem) => {
                if self.warned.insert(problem.message.clone()) {
                    terminal::note(terminal::warning(&problem));
                }
            }
            Event::Cancelling { why, in_flight } => terminal::note(match why {
                Stop::EverythingErrs => "Stopping early: every trial ends in an error.".into(),
                Stop::Interrupted => format!("Interrupted: ending {}.", terminal::count(in_flight, "job")),
                Stop::InterruptedAgain => "Interrupted again: leaving at once.".into(),
            }),
        }
    }

    fn finished(&mut self, result: &TrialResult) {
        self.done += 1;
        self.end(&result.trial);
        if let Some(bar) = &self.overall {
            bar.inc(1);
        }
        let verdict = table::colour(result.verdict).for_stderr().apply_to(result.verdict.as_str());
        let (done, total, trial) = (self.done, self.total.to_string(), safe_line(&result.trial));
        let counter = style(format!("[{done:>0$}/{total}]", total.len())).dim().for_stderr();
        terminal::note(format!("{counter} {verdict:8}  {trial}  {:.1}s", result.seconds));
        if self.json
            && let Ok(line) = serde_json::to_string(result)
        {
            terminal::print(line);
        }
    }

    fn begin(&mut self, name: &str, doing: &'static str) {
        let Some(overall) = &self.overall else { return };
        if let Some(bar) = self.activities.get(name) {
            bar.set_prefix(doing);
        } else if self.activities.len() < MOST_ACTIVITIES {
            let look = template("{spinner:.cyan} {prefix:10} {elapsed:>4.dim}  {wide_msg}");
            let bar =
                ProgressBar::new_spinner().with_style(look).with_prefix(doing).with_message(safe_line(name));
            let bar = BARS.insert_before(overall, bar);
            bar.enable_steady_tick(REDRAW);
            self.activities.insert(name.into(), bar);
        }
    }

    fn end(&mut self, name: &str) {
        if let Some(bar) = self.activities.remove(name) {
            bar.finish_and_clear();
            BARS.remove(&bar);
        }
    }
}

fn template(text: &str) -> ProgressStyle {
    ProgressStyle::with_template(text).expect("a valid template")
}

fn doing(step: Step) -> &'static str {
    match step {
        Step::Baseline => "preparing",
        Step::Agent => "working",
        Step::Capture => "capturing",
        Step::Verify => "verifying",
        Step::Deliver => "delivering",
    }
}
