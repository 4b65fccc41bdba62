//! What a run has spent, with what its results do not hold, and whether its budget allows more.

use std::collections::HashMap;
use std::sync::atomic::Ordering;

use super::{Batch, all_trials};
use crate::error::blocking_here;
use crate::event::Stop;
use crate::facts::{Overhead, Usage};
use crate::gateway::OwnCalls;
use crate::judge::{Bill, TrialResult};
use crate::manifest::Budget;
use crate::store::{OWN_CALLS, TRANSCRIPT};
use crate::trial::Trial;

impl Batch {
    /// Counts what the run's earlier processes spent. No trial may have started.
    pub(super) fn count_earlier_spending(&self) {
        let run = &self.writer.run;
        let earlier = OwnCalls { probes: run.record.outcome.overhead.probes, ..OwnCalls::default() };
        blocking_here(|| self.resources.gateway.own_account.keep_in(run.path.join(OWN_CALLS), earlier));
        if self.resources.plan.budget == Budget::default() {
            return;
        }
        let results = blocking_here(|| run.brief_results()).unwrap_or_default();
        self.spent_before.get_or_init(|| Bill::of(&results, self.overhead(&results)).total);
    }

    /// Once it says yes, the run is stopping.
    pub(super) fn is_over_budget(&self) -> bool {
        let spent = self.spent_before.get().copied().unwrap_or_default() + self.resources.gateway.spent();
        let is_over = spent.reaches(self.resources.plan.budget).is_some();
        if is_over && !self.budget_is_spent.swap(true, Ordering::Relaxed) {
            self.announce(Stop::BudgetSpent);
        }
        is_over
    }

    /// No trial may be running.
    pub(super) fn overhead(&self, results: &[TrialResult]) -> Overhead {
        let (plan, own) = (&self.resources.plan, self.resources.gateway.own_account.totals());
        let reviews = own.reviews.since(results.iter().filter_map(|result| result.review_usage).sum());
        let calls_models = !plan.models.is_empty() && self.settings.source.is_none();
        let listed: HashMap<_, _> = results.iter().map(|result| (&result.trial, result)).collect();
        let unlisted = |trial: Trial| match listed.get(&trial.id) {
            Some(result) if !self.writer.run.is_open(result) => None,
            // The result is of an earlier try, or of this one.
            Some(result) => Some(self.recorded(&trial)?.since(result.usage)),
            None => self.recorded(&trial),
        };
        let trials = all_trials(plan).take_while(|_| calls_models);
        let all = trials.filter_map(unlisted).chain([reviews]).filter(|it| it.requests > 0);
        Overhead { probes: own.probes, unfinished: blocking_here(|| all.sum()) }
    }

    /// By all the tries of a trial's agent.
    fn recorded(&self, trial: &Trial) -> Option<Usage> {
        let transcript =
            Some(self.writer.run.path.join(&trial.dir).join(TRANSCRIPT)).filter(|it| it.exists())?;
        self.resources.gateway.recorded_usage(trial.model.as_ref()?, &transcript)
    }
}
