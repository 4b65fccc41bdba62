//! What a run has spent, with what its results do not hold, and whether its budget allows more.

use std::collections::HashMap;
use std::sync::atomic::Ordering;

use super::{Batch, trials_of};
use crate::error::blocking_here;
use crate::event::Stop;
use crate::facts::{Overhead, Usage};
use crate::judge::{Bill, TrialResult};
use crate::manifest::Budget;
use crate::store::{Checkpoint, TRANSCRIPT};
use crate::trial::Trial;

impl Batch {
    /// Counts what the run's earlier processes spent, if it has a budget. No trial may have started.
    pub(super) fn count_earlier_spending(&self) {
        if self.resources.plan.budget == Budget::default() {
            return;
        }
        let results = blocking_here(|| self.writer.run.brief_results()).unwrap_or_default();
        self.spent_before.get_or_init(|| Bill::of(&results, self.overhead(&results)).total);
    }

    /// Once it says yes, the run is stopping.
    pub(super) fn is_over_budget(&self) -> bool {
        let spent = self.spent_before.get().copied().unwrap_or_default() + self.resources.gateway.spent();
        let budget = self.resources.plan.budget;
        let is_over = budget.requests.is_some_and(|most| spent.requests >= most)
            || budget.tokens.is_some_and(|most| spent.tokens() >= most)
            || budget.cost.is_some_and(|most| spent.cost.unwrap_or(0.0) >= most);
        if is_over && !self.budget_is_spent.swap(true, Ordering::Relaxed) {
            self.announce(Stop::BudgetSpent);
        }
        is_over
    }

    /// No trial may be running.
    pub(super) fn overhead(&self, results: &[TrialResult]) -> Overhead {
        let (plan, run) = (&self.resources.plan, &self.writer.run);
        let probes = run.record.outcome.overhead.probes + self.resources.gateway.spent_on_probes();
        if plan.models.is_empty() || self.settings.source.is_some() {
            return Overhead { probes, ..Overhead::default() };
        }
        let listed: HashMap<_, _> = results.iter().map(|result| (&result.trial, result)).collect();
        let unlisted = |trial: Trial| match listed.get(&trial.id) {
            Some(result) if !self.writer.is_open(result) => None,
            // The result is of an earlier try, or of this one.
            Some(result) => {
                Some(self.recorded(&trial)?.since(result.usage + result.review_usage.unwrap_or_default()))
            }
            None => self.recorded(&trial),
        };
        let trials = (0..plan.tasks.len()).flat_map(|task| trials_of(plan, task));
        let unfinished = blocking_here(|| trials.filter_map(unlisted).filter(|it| it.requests > 0).sum());
        Overhead { probes, unfinished }
    }

    /// By all of a trial's tries, from its folder.
    fn recorded(&self, trial: &Trial) -> Option<Usage> {
        let folder = Some(self.writer.run.path.join(&trial.dir)).filter(|folder| folder.exists())?;
        let gateway = &self.resources.gateway;
        let agent = trial.model.as_ref().and_then(|it| gateway.recorded_usage(it, &folder.join(TRANSCRIPT)));
        let reviews = Checkpoint::read(&folder).ok().and_then(|checkpoint| checkpoint.review_usage);
        Some(agent.into_iter().chain(reviews).sum())
    }
}
