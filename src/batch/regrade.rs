//! An earlier run's patches, standing in for its agents.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use crate::error::{Problem, Result};
use crate::event::Events;
use crate::facts::Facts;
use crate::judge::TrialResult;
use crate::manifest::{self, Agent, Env, Plan};
use crate::store::{self, Pins, Run};
use crate::trial::{self, Finished, Prepared, Resources, Trial};

pub struct Source {
    run: Run,
    results: HashMap<String, TrialResult>,
}

impl Source {
    pub fn open(path: &Path) -> Result<Self> {
        let run = Run::open(path)?;
        let results = run.brief_results()?.into_iter().map(|result| (result.trial.clone(), result)).collect();
        Ok(Self { run, results })
    }

    pub(super) fn holds(&self, trial: &Trial) -> bool {
        self.results.contains_key(&trial.id)
    }

    /// A trial that erred with no patch errs again, for the same reason.
    pub(super) fn patch_of(&self, trial: &Trial) -> Result<(Facts, PathBuf)> {
        let old = &self.results[&trial.id];
        let facts: Facts = self.run.facts(old)?;
        let folder = self.run.folder(old);
        match facts.error {
            Some(error) => Err(Problem::new(error)),
            None if folder.join(store::PATCH).is_file() => Ok((facts, folder)),
            None => Err(Problem::new(format!("{} has no {}", folder.display(), store::PATCH))),
        }
    }

    pub(super) async fn regrade(
        &self,
        resources: &Resources,
        trial: &Trial,
        prepared: &Prepared,
        folder: &Path,
    ) -> Result<Finished> {
        let (facts, old_folder) = self.patch_of(trial)?;
        Ok(trial::regrade(resources, trial, prepared, facts, &old_folder, folder).await)
    }

    /// Puts back what the agent spent, which verifying again does not change.
    pub(super) fn restore(&self, result: &mut TrialResult) {
        let old = &self.results[&result.trial];
        (result.rounds, result.seconds) = (old.rounds, old.seconds);
    }
}

/// No agent starts in a regrade, so it needs neither their variables nor their models' keys.
pub fn without_agents_secrets(plan: &Plan) -> Plan {
    let mut plan = plan.clone();
    let agents = std::mem::take(&mut plan.agents);
    let reviewers: HashSet<_> = manifest::used_models(&plan).cloned().collect();
    plan.models.retain(|model| reviewers.contains(&model.name));
    plan.agents = agents.into_iter().map(|agent| Agent { env: Env::new(), ..agent }).collect();
    plan
}

/// The run's plan and pins, with the tasks of `newer` in place of its own.
pub fn plan_for_regrade(run: &Run, newer: Option<Plan>, events: &Events) -> Result<(Plan, Pins)> {
    let mut plan = Plan::clone(&run.record.plan);
    let mut pins = run.record.pins.clone();
    let Some(mut newer) = newer else { return Ok((plan, pins)) };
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
    let used: HashSet<_> = manifest::used_models(&plan).cloned().collect();
    plan.models.retain(|model| used.contains(&model.name));
    (plan.fail_on, plan.thresholds, plan.engines) = (newer.fail_on, newer.thresholds, newer.engines);
    Ok((plan, pins))
}
