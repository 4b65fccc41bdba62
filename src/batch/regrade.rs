//! An earlier run's patches, standing in for its agents.

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::sync::Arc;

use super::all_trials;
use crate::error::{Problem, Result, blocking_here};
use crate::event::Events;
use crate::judge::TrialResult;
use crate::manifest::{self, Agent, Env, Plan};
use crate::store::{self, Checkpoint, Next, Pins, Run, TrialFolder};
use crate::trial::Trial;

pub struct Source {
    run: Run,
    results: HashMap<String, TrialResult>,
    /// The trials that were stopped with a patch stored, and have no result.
    unfinished: HashSet<String>,
}

impl Source {
    pub fn open(path: &Path) -> Result<Self> {
        let run = Run::open(path)?;
        let results: HashMap<_, _> =
            run.brief_results()?.into_iter().map(|result| (result.trial.clone(), result)).collect();
        let unfinished = all_trials(&run.record.plan).filter(|trial| {
            !results.contains_key(&trial.id)
                && Checkpoint::read(&run.path.join(&trial.dir)).is_ok_and(|it| it.holds_work())
        });
        let unfinished = unfinished.map(|trial| trial.id).collect();
        Ok(Self { run, results, unfinished })
    }

    pub fn is_empty(&self) -> bool {
        self.results.is_empty() && self.unfinished.is_empty()
    }

    pub(super) fn holds(&self, trial: &Trial) -> bool {
        self.results.contains_key(&trial.id) || self.unfinished.contains(&trial.id)
    }

    pub(super) fn result_of(&self, trial: &Trial) -> Option<&TrialResult> {
        self.results.get(&trial.id)
    }

    /// The trial's folder, with a checkpoint at the round to verify. A trial that erred with no
    /// patch errs again, for the same reason.
    pub(super) fn work_of(&self, trial: &Trial) -> Result<TrialFolder> {
        blocking_here(|| {
            let mut folder = TrialFolder::new(self.run.path.join(&trial.dir), Arc::default());
            let result = self.result_of(trial);
            let facts = result.map(|result| self.run.facts(result)).transpose()?;
            folder.checkpoint = match result.zip(facts) {
                Some((result, facts)) if facts.error.is_none() => Checkpoint::captured(result, facts),
                erred => {
                    let error = erred.and_then(|(_, facts)| facts.error).unwrap_or_default();
                    last_work(Checkpoint::read(&folder.path)?).ok_or_else(|| Problem::new(error))?
                }
            };
            let files = folder.of_round(folder.checkpoint.round);
            if !files.join(store::PATCH).is_file() {
                return Err(Problem::new(format!("{} has no {}", files.display(), store::PATCH)));
            }
            Ok(folder)
        })
    }
}

/// The round that awaits verifying, or else the best one.
fn last_work(mut checkpoint: Checkpoint) -> Option<Checkpoint> {
    let best = checkpoint.best.take();
    if checkpoint.next != Next::Verify {
        let best = best?;
        let times = Checkpoint::captured(&best.result, best.facts.clone()).changed_at;
        (checkpoint.round, checkpoint.facts, checkpoint.changed_at) = (best.round, best.facts, times);
    }
    checkpoint.handover = None;
    Some(checkpoint)
}

/// No agent starts in a regrade, so it needs neither their variables nor their models' keys.
pub fn without_agents_secrets(plan: &Plan) -> Plan {
    let mut plan = plan.clone();
    let agents = std::mem::take(&mut plan.agents);
    manifest::drop_unused_models(&mut plan);
    plan.agents = agents.into_iter().map(|agent| Agent { env: Env::new(), ..agent }).collect();
    plan
}

/// The run's plan and pins, with the tasks of `newer` in place of its own.
pub fn plan_for_regrade(run: &Run, newer: Option<Plan>, events: &Events) -> Result<(Plan, Pins)> {
    let mut plan = Plan::clone(&run.record.plan);
    let mut pins = run.record.pins.clone();
    let Some(mut newer) = newer else { return Ok((plan, pins)) };
    // The manifest's `hidden` and `reference` are taken as they are now.
    pins.answers.clear();
    let mut offered: HashMap<_, _> = newer.tasks.drain(..).map(|task| (task.id.clone(), task)).collect();
    for old in std::mem::take(&mut plan.tasks) {
        let Some(task) = offered.remove(&old.id) else {
            events.warn(Problem::new(format!("task `{}` is not in the manifest, and is left out", old.id)));
            pins.tasks.remove(&old.id);
            continue;
        };
        // The commit stays whatever `rev` says: the patches were made on it.
        if let Some(pin) = pins.tasks.get_mut(&task.id).filter(|_| task.image != old.image) {
            pin.image.clear();
        }
        plan.tasks.push(task);
    }
    if plan.tasks.is_empty() {
        return Err(
            Problem::new("the manifest has none of the run's tasks").help("tasks are matched by `id`")
        );
    }
    let redefined: HashSet<_> = newer.models.iter().map(|model| model.name.clone()).collect();
    plan.models.retain(|model| !redefined.contains(&model.name));
    plan.models.extend(newer.models);
    manifest::drop_unused_models(&mut plan);
    (plan.fail_on, plan.thresholds, plan.engines) = (newer.fail_on, newer.thresholds, newer.engines);
    Ok((plan, pins))
}
