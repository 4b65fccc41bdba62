//! What is going on, on stderr: bars on a terminal, plain lines elsewhere.

use std::collections::HashSet;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use console::{Term, style, truncate_str};
use indexmap::IndexMap;
use indicatif::{ProgressBar, ProgressStyle};

use super::activity::Status;
use super::table;
use super::terminal::{self, BARS, safe_line};
use crate::event::{Event, Events, ModelState, Stop};
use crate::judge::{Delivery, TrialResult};

const REDRAW: Duration = Duration::from_millis(120);
const MOST_SHOWN: usize = 12;

#[derive(Clone)]
pub struct Progress(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    json: bool,
    done: usize,
    total: usize,
    warned: HashSet<String>,
    is_shown: bool,
    /// On a terminal. Its message is the lines above it.
    bar: Option<ProgressBar>,
    /// By trial, or by the task that is being prepared.
    active: IndexMap<String, Status>,
    /// For each paused model, the line that says so.
    paused: IndexMap<String, String>,
}

impl Progress {
    /// With `json`, each result goes to stdout as it comes.
    pub fn new(json: bool) -> Self {
        Self(Arc::new(Mutex::new(State { json, ..State::default() })))
    }

    /// With a `total` of 0, no trials are counted.
    pub fn start(&self, done: usize, total: usize) {
        let mut state = self.state();
        (state.done, state.total, state.is_shown) = (done, total, true);
        if !BARS.is_hidden() {
            let look =
                if total > 0 { "{msg}{bar:30.cyan/dim} {pos}/{len} trials  {elapsed}" } else { "{msg}" };
            let look = ProgressStyle::with_template(look).expect("a valid template").progress_chars("━╸─");
            state.bar =
                Some(BARS.add(ProgressBar::new(total as u64).with_style(look).with_position(done as u64)));
        }
        let progress = Arc::downgrade(&self.0);
        // Without the thread, results are still printed.
        let _ = std::thread::Builder::new().spawn(move || {
            while progress.upgrade().is_some_and(|state| Self(state).state().draw()) {
                std::thread::sleep(REDRAW);
            }
        });
    }

    pub fn finish(&self) {
        let mut state = self.state();
        state.is_shown = false;
        if let Some(bar) = state.bar.take() {
            bar.finish_and_clear();
            BARS.remove(&bar);
        }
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
            Event::StepStarted { trial, step } => {
                self.active.entry(trial).or_insert_with(|| Status::new(step)).begin(step)
            }
            Event::Active { trial, activity } => {
                if let Some(status) = self.active.get_mut(&trial) {
                    status.note(activity);
                }
            }
            Event::Prepared { task } => _ = self.active.shift_remove(&task),
            Event::Pushed { trial, delivery: Delivery { commit, branch, remote }, already_there } => {
                let verb = if already_there { "is already in" } else { "was pushed as" };
                terminal::note(safe_line(&format!("{trial} {verb} {commit:.12} on {branch} of {remote}")));
            }
            Event::Finished(result) => self.finished(&result),
            Event::Retrying { trial, cause } => {
                terminal::note(format!("trying {} again: {}", safe_line(&trial), safe_line(&cause.message)));
            }
            Event::Model { name, state } => {
                terminal::note(style(safe_line(&state.describe(&name))).yellow().for_stderr());
                self.note_model(name, &state);
            }
            Event::Warning(problem) => {
                if self.warned.insert(problem.message.clone()) {
                    terminal::note(terminal::warning(&problem));
                }
            }
            Event::Cancelling { why, in_flight } => terminal::note(match why {
                Stop::BudgetSpent => "The run's `budget` is spent: no more trials start.".into(),
                Stop::EverythingErrs => "Stopping early: every trial ends in an error.".into(),
                Stop::Interrupted => format!("Interrupted: ending {}.", terminal::count(in_flight, "job")),
                Stop::InterruptedAgain => "Interrupted again: leaving at once.".into(),
            }),
        }
    }

    fn note_model(&mut self, name: String, state: &ModelState) {
        match state {
            ModelState::Paused { .. } => {
                _ = self.paused.insert(name.clone(), safe_line(&state.describe(&name)))
            }
            ModelState::Back { .. } | ModelState::Stopped(_) => _ = self.paused.shift_remove(&name),
            ModelState::Forgets { .. } => {}
        }
    }

    fn finished(&mut self, result: &TrialResult) {
        self.done += 1;
        self.active.shift_remove(&result.trial);
        if let Some(bar) = &self.bar {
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

    /// Whether there is still anything to draw on.
    fn draw(&mut self) -> bool {
        match &self.bar {
            Some(bar) => {
                let (rows, columns) = Term::stderr().size();
                // What is taller than the terminal cannot be drawn over.
                let room = (usize::from(rows).saturating_sub(3 + self.paused.len()) / 2).min(MOST_SHOWN);
                let shown = self.active.iter().take(room);
                let mut lines: String =
                    shown.map(|(name, status)| status.lines(name, columns.into())).collect();
                if self.active.len() > room {
                    lines += &format!("  and {} more\n", self.active.len() - room);
                }
                for line in self.paused.values() {
                    lines += &format!("{}\n", truncate_str(line, usize::from(columns).max(2) - 1, "…"));
                }
                bar.set_message(lines);
            }
            None if self.is_shown => {
                self.active
                    .iter_mut()
                    .filter_map(|(name, status)| status.due_line(name))
                    .for_each(terminal::note);
            }
            None => {}
        }
        self.is_shown
    }
}
