//! A complete trial's way to its remote. It holds no slot, and is stored only once it is confirmed.

use std::sync::Arc;

use tracing::Instrument;

use super::Batch;
use crate::deliver::{self, Pushed};
use crate::error::{Problem, Result};
use crate::event::{Event, Step};
use crate::judge::{self, TrialResult, Verdict};
use crate::manifest::Task;
use crate::store;
use crate::trial::{Conclusion, Trial};

impl Batch {
    pub(super) fn is_to_be_delivered(&self, trial: &Trial, conclusion: &Conclusion) -> bool {
        let is_due = self.writer.run.record.options.deliver
            && self.resources.plan.tasks[trial.task].deliver.is_some()
            && conclusion.result.verdict == Verdict::Complete;
        match conclusion.facts.secrets_in_patch.first() {
            Some(variable) if is_due => {
                let message =
                    format!("{} is not delivered: its patch holds the value of ${variable}", trial.id);
                let help = "`veridiff apply --placeholders` commits it without the value";
                self.resources.events.warn(Problem::new(message).help(help));
                false
            }
            _ => is_due,
        }
    }

    pub(super) fn deliver(self: &Arc<Self>, task: usize, mut conclusion: Conclusion) {
        let batch = self.clone();
        let delivery = async move {
            let Conclusion { result, facts } = &mut conclusion;
            if let Err(problem) = batch.push_and_confirm(&batch.resources.plan.tasks[task], result).await {
                facts.undelivered = Some(batch.resources.secrets.mask_text(&problem.sentence()));
                let lowered = judge::judge(facts);
                result.verdict = lowered.verdict;
                result.reason = lowered.reason;
                result.fake_completion = lowered.fake_completion;
                result.findings = lowered.findings;
                batch.notify(result);
            }
            if let Err(problem) = batch.store(&conclusion, true) {
                batch.resources.events.warn(problem);
            }
        };
        self.spawn(delivery.in_current_span());
    }

    async fn push_and_confirm(&self, task: &Task, result: &TrialResult) -> Result<()> {
        let trial = &result.trial;
        self.resources.events.emit(Event::StepStarted { trial: trial.clone(), step: Step::Deliver });
        let patch = self.writer.run.folder(result).join(store::PATCH);
        let base = result.base.as_deref().unwrap_or_default();
        let Pushed { commit, branch, remote, already_there } =
            deliver::push(&self.resources.cache, task, base, &patch, trial).await?;
        self.resources.events.emit(Event::Pushed {
            trial: trial.clone(),
            commit,
            branch,
            remote,
            already_there,
        });
        self.notify(result);
        match &task.deliver {
            Some(settings) => deliver::confirm_pages(settings).await,
            None => Ok(()),
        }
    }
}
