//! A complete trial's way to its remote. It holds no slot, and is stored only once it is confirmed.

use std::sync::Arc;

use tracing::Instrument;

use super::{Batch, trial_count};
use crate::deliver::{self, Pushed, Then};
use crate::error::{Problem, Result};
use crate::event::{Event, Step};
use crate::judge::{self, Delivery, TrialResult, Verdict};
use crate::manifest::{Plan, Task};
use crate::store::{self, Checkpoint, TrialFolder};
use crate::trial::{Conclusion, Trial};

/// Refuses a `--deliver` that cannot work, before an agent is paid for.
pub async fn check_delivery(plan: &Plan) -> Result<()> {
    if plan.tasks.iter().all(|task| task.deliver.is_none()) {
        return Err(Problem::new("--deliver was given, but no task has `deliver`")
            .help("add `deliver: { branch: main }` to the tasks that are to be pushed"));
    }
    let each = trial_count(plan) / plan.tasks.len();
    for task in &plan.tasks {
        if each > 1 && task.deliver.as_ref().is_some_and(|deliver| !deliver.has_branch_per_trial()) {
            let message = format!("--deliver needs one trial for each task, and `{}` has {each}", task.id);
            return Err(Problem::new(message).help(
                "pick one with --agent, --model and --attempts 1, or put {trial} in `deliver.branch`",
            ));
        }
        deliver::check(task).await?;
    }
    Ok(())
}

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

    pub(super) fn deliver(
        self: &Arc<Self>,
        task: usize,
        mut conclusion: Conclusion,
        mut folder: TrialFolder,
    ) {
        let batch = self.clone();
        let delivery = async move {
            let Conclusion { result, facts } = &mut conclusion;
            let task = &batch.resources.plan.tasks[task];
            if let Err(problem) = batch.push_and_confirm(task, result, &mut folder).await {
                facts.undelivered = Some(batch.resources.secrets.mask_text(&problem.sentence()));
                let lowered = judge::judge(facts);
                result.verdict = lowered.verdict;
                result.reason = lowered.reason;
                result.fake_completion = lowered.fake_completion;
                result.findings = lowered.findings;
                batch.notify(result);
            }
            if let Err(problem) = batch.store(&conclusion, !folder.checkpoint.then_failed) {
                batch.resources.events.warn(problem);
            }
        };
        self.spawn(delivery.in_current_span());
    }

    async fn push_and_confirm(
        &self,
        task: &Task,
        result: &mut TrialResult,
        folder: &mut TrialFolder,
    ) -> Result<()> {
        let Some(settings) = &task.deliver else { return Ok(()) };
        self.resources.events.emit(Event::StepStarted { trial: result.trial.clone(), step: Step::Deliver });
        // A branch that has been merged and deleted since must not come back.
        let delivery = match folder.checkpoint.delivery.clone() {
            Some(delivery) => delivery,
            None => self.push(task, result).await?,
        };
        result.delivery = Some(delivery.clone());
        self.note_in(folder, |checkpoint| checkpoint.delivery = Some(delivery.clone()));
        // On disk it stays until the result is final, or an interrupt would make the failure final.
        folder.checkpoint.then_failed = false;
        if let Some(command) = &settings.then {
            let (workdir, secrets) = (&self.resources.plan.folder, &self.resources.secrets);
            let then =
                Then { command, task, result, delivery: &delivery, workdir, folder: &folder.path, secrets };
            if let Err(problem) = then.run().await {
                self.note_in(folder, |checkpoint| checkpoint.then_failed = true);
                return Err(problem);
            }
        }
        self.notify(result);
        deliver::confirm_pages(settings).await
    }

    async fn push(&self, task: &Task, result: &TrialResult) -> Result<Delivery> {
        let patch = self.writer.run.folder(result).join(store::PATCH);
        let (trial, base) = (result.trial.clone(), result.base.as_deref().unwrap_or_default());
        let Pushed { commit, branch, remote, already_there } =
            deliver::push(&self.resources.cache, task, base, &patch, &trial).await?;
        let delivery = Delivery { commit, branch, remote };
        self.resources.events.emit(Event::Pushed { trial, delivery: delivery.clone(), already_there });
        Ok(delivery)
    }

    /// A checkpoint that cannot be written is no reason to call a delivery failed.
    fn note_in(&self, folder: &mut TrialFolder, change: impl FnOnce(&mut Checkpoint)) {
        change(&mut folder.checkpoint);
        folder.save().unwrap_or_else(|problem| self.resources.events.warn(problem));
    }
}
