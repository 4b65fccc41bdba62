//! The trials of a plan, made as they are needed.

use super::Source;
use crate::error::{Problem, Result};
use crate::manifest::{Plan, did_you_mean};
use crate::store;
use crate::trial::Trial;

pub fn trial_count(plan: &Plan) -> usize {
    plan.tasks.len() * candidate_count(plan) * plan.attempts as usize
}

/// A regrade has only the trials for which its source has a result or a stored patch.
pub fn planned(plan: &Plan, source: Option<&Source>) -> usize {
    let Some(source) = source else { return trial_count(plan) };
    all_trials(plan).filter(|trial| source.holds(trial)).count()
}

pub(super) fn candidate_count(plan: &Plan) -> usize {
    plan.agents.iter().map(|agent| agent.models.len().max(1)).sum()
}

/// Attempt by attempt, so that a run that is stopped has sampled every agent and model alike.
pub fn trials_of(plan: &Plan, task: usize) -> impl Iterator<Item = Trial> + Send {
    let mut candidates = Vec::new();
    for (place, agent) in plan.agents.iter().enumerate() {
        candidates.extend(agent.models.iter().map(|model| (place, Some(model.clone()))));
        candidates.extend(agent.models.is_empty().then_some((place, None)));
    }
    (0..candidates.len() * plan.attempts as usize).map(move |number| {
        let (agent, model) = candidates[number % candidates.len()].clone();
        let attempt = (number / candidates.len()) as u32 + 1;
        let numbered = (plan.attempts > 1).then_some(attempt);
        let id = store::trial_id(&plan.tasks[task].id, &plan.agents[agent].name, model.as_deref(), numbered);
        Trial { dir: store::trial_dir(&id), id, task, agent, model, attempt }
    })
}

pub fn all_trials(plan: &Plan) -> impl Iterator<Item = Trial> {
    (0..plan.tasks.len()).flat_map(move |task| trials_of(plan, task))
}

/// The trial that `name` means, whether or not it has started.
pub fn find_trial(plan: &Plan, name: &str) -> Result<Trial> {
    let trials: Vec<_> = all_trials(plan).collect();
    let found =
        store::pick(name, &trials, |it| [&it.id, &plan.tasks[it.task].id, &plan.agents[it.agent].name])?;
    found.cloned().ok_or_else(|| Problem {
        help: did_you_mean(name, trials.iter().map(|trial| trial.id.as_str())),
        ..Problem::new(format!("the run has no trial `{name}`"))
    })
}
