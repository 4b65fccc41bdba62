//! A complete trial's way to its remote. It holds no slot, and is stored only once it is confirmed.

use std::sync::Arc;

use super::{Batch, Update};
use crate::deliver;
use crate::error::Result;
use crate::event::{Event, Step};
use crate::facts::Facts;
use crate::judge::{self, TrialResult, Verdict};
use crate::manifest::Task;
use crate::store;
use crate::trial::Trial;

impl Batch {
    pub(super) fn is_to_be_delivered(&self, task: usize, result: &TrialResult) -> bool {
        self.writer.run.record.options.deliver
            && self.resources.plan.tasks[task].deliver.is_some()
            && result.verdict == Verdict::Complete
    }

    /// A trial that was judged, but whose delivery an earlier process did not see to its end.
    pub(super) fn held(&self, trial: &Trial) -> Option<(TrialResult, Facts)> {
        let result = self.writer.held(&trial.dir)?;
        let facts = self.writer.run.facts(&result).ok()?;
        Some((result, facts))
    }

    pub(super) fn deliver(self: &Arc<Self>, task: usize, mut result: TrialResult, mut facts: Facts) {
        let batch = self.clone();
        self.spawn(async move {
            if let Err(problem) = batch.push_and_confirm(&batch.resources.plan.tasks[task], &result).await {
                facts.undelivered = Some(problem.sentence());
                let lowered = judge::judge(&facts);
                result.verdict = lowered.verdict;
                result.reason = lowered.reason;
                result.fake_completion = lowered.fake_completion;
                result.findings = lowered.findings;
                batch.notify(&result);
            }
            if let Err(problem) = batch.store(&result, &facts) {
                batch.resources.events.warn(problem);
            }
        });
    }

    async fn push_and_confirm(&self, task: &Task, result: &TrialResult) -> Result<()> {
        let trial = &result.trial;
        self.resources.events.emit(Event::StepStarted { trial: trial.clone(), step: Step::Deliver });
        let patch = self.writer.run.folder(result).join(store::PATCH);
        let base = result.base.as_deref().unwrap_or_default();
        let pushed = deliver::push(&self.resources.cache, task, base, &patch, trial).await?;
        self.tell(Update::Pushed { trial, pushed: &pushed });
        self.notify(result);
        match &task.deliver {
            Some(settings) => deliver::confirm_pages(settings).await,
            None => Ok(()),
        }
    }
}
