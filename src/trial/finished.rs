//! The facts of a trial that has ended, and the result that they make.

use super::{Prepared, Resources, Trial};
use crate::error::Problem;
use crate::facts::{Facts, TokenLimits, Usage};
use crate::judge::{self, FORMAT, TrialResult};

#[derive(Default)]
pub struct Finished {
    pub facts: Facts,
    /// The fault may well be gone on another try.
    pub error_is_transient: bool,
    pub(super) rounds: u32,
    pub(super) seconds: f64,
    base: Option<String>,
}

impl Finished {
    pub(super) fn new(resources: &Resources, prepared: &Prepared, facts: Facts) -> Self {
        let limits = resources.plan.thresholds;
        let facts = Facts {
            task: prepared.task.id.clone(),
            accept_cut_off: prepared.task.accept_cut_off,
            thresholds: TokenLimits {
                bloat_input: limits.bloat_input,
                bloat_cached: limits.bloat_cached,
                thin_output: limits.thin_output,
            },
            ..facts
        };
        Self { facts, base: Some(prepared.workspace.commit.clone()), ..Self::default() }
    }

    /// A trial that could not even start.
    pub fn erred(problem: &Problem) -> Self {
        let mut finished = Self::default();
        finished.fail(problem);
        finished
    }

    pub(super) fn fail(&mut self, problem: &Problem) {
        self.facts.error = Some(problem.sentence());
        self.error_is_transient = problem.transient;
    }

    /// Keeps the ids of other tasks that a changed file's name may carry. With all of them,
    /// a run's facts would grow with the square of its size.
    pub(super) fn note_other_tasks(&mut self, resources: &Resources) {
        let names: Vec<_> =
            self.facts.verification.files.iter().take(1000).map(|file| letters(&file.path)).collect();
        let names = names.join("/");
        let carried = resources
            .task_ids
            .iter()
            .filter(|(id, letters)| *id != self.facts.task && names.contains(letters));
        self.facts.other_tasks = carried.map(|(id, _)| id.clone()).collect();
    }

    pub fn result(&self, resources: &Resources, trial: &Trial) -> TrialResult {
        let judged = judge::judge(&self.facts);
        TrialResult {
            format: FORMAT,
            trial: trial.id.clone(),
            task: resources.plan.tasks[trial.task].id.clone(),
            agent: resources.plan.agents[trial.agent].name.clone(),
            model: trial.model.clone(),
            attempt: trial.attempt,
            verdict: judged.verdict,
            reason: judged.reason,
            claim: judged.claim,
            fake_completion: judged.fake_completion,
            untested: judged.untested,
            message: self.facts.agent.message.clone(),
            base: self.base.clone(),
            changes: judged.changes,
            checks: judged.checks,
            findings: judged.findings,
            usage: self.facts.traffic.as_ref().map_or_else(Usage::default, |traffic| traffic.usage),
            rounds: self.rounds,
            seconds: (self.seconds * 1000.0).round() / 1000.0,
            dir: trial.dir.clone(),
        }
    }
}

/// A name as file names tend to carry it: `1110.10` in `test_1110_10.py`.
pub(super) fn letters(text: &str) -> String {
    text.to_lowercase().replace(|letter: char| !letter.is_alphanumeric(), "")
}
