//! A trial with no agent: the patch is there already, and is only verified and judged.

use std::fs;
use std::time::Instant;

use super::{Conclusion, Resources, Trial, advance, conclude, prepare};
use crate::error::{Result, blocking_here};
use crate::event::{Event, Step};
use crate::facts::Unchecked;
use crate::patch::placeholders;
use crate::store::{self, Next, Pins, TaskPin, TrialFolder, Writer};
use crate::workspace::Patch;

/// Judges `patch`, which was made on the checkout at `base`, and stores the trial.
pub async fn judge(
    resources: &Resources,
    writer: &Writer,
    trial: &Trial,
    patch: &Patch,
    base: &std::path::Path,
    unchecked: Unchecked,
) -> Result<Conclusion> {
    let (task, started) = (&resources.plan.tasks[trial.task], Instant::now());
    let mut folder = TrialFolder::new(writer.run.path.join(&trial.dir), resources.secrets.clone());
    (folder.checkpoint.round, folder.checkpoint.base) = (1, task.rev.clone());
    folder.checkpoint.facts.unchecked = unchecked;
    resources.events.emit(Event::StepStarted { trial: trial.id.clone(), step: Step::Baseline });
    let logs = writer.baseline_folder(&task.id)?;
    let prepared = prepare(resources, task, &logs).await;
    blocking_here(|| {
        let tree = prepared.as_ref().map_or(base, |prepared| prepared.workspace.tree());
        let (patch, variables) = placeholders::conceal(&patch.onto(tree), tree, &resources.secrets)?;
        folder.checkpoint.facts.secrets_in_patch = variables;
        fs::create_dir_all(&folder.path)?;
        patch.write(&folder.path.join(store::PATCH))
    })?;
    folder.keep_work()?;
    let outcome = match prepared {
        Ok(prepared) => {
            let (commit, image) = prepared.pins();
            writer.pin(Pins {
                tasks: [(task.id.clone(), TaskPin { commit, image, services: [].into() })].into(),
                ..Pins::default()
            })?;
            advance(resources, trial, &prepared, &mut folder, None).await
        }
        Err(problem) => Err(resources.keep_log(problem, &logs)),
    };
    folder.checkpoint.seconds = started.elapsed().as_secs_f64();
    let conclusion = conclude(resources, trial, &mut folder, outcome.err().as_ref())?;
    blocking_here(|| {
        writer.finish_trial(&conclusion.result, &conclusion.facts, folder.checkpoint.next == Next::Finish)?;
        writer.close()
    })?;
    Ok(conclusion)
}

/// What an agent should be told of a trial that fell short.
pub async fn feedback(resources: &Resources, writer: &Writer, conclusion: &Conclusion) -> String {
    let logs = writer.run.folder(&conclusion.result).join(store::CHECKS);
    let printed = super::prompt::printed(&resources.plan.tasks[0], &conclusion.facts, &logs).await;
    crate::judge::retry_hint(&conclusion.facts) + &printed
}
