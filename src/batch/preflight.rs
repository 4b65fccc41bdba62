//! What is wrong with a plan that only shows once it is to be run.

use std::path::Path;

use super::trial_count;
use crate::error::{Problem, Result};
use crate::manifest::Plan;
use crate::{agent, deliver};

const MOST_TRIALS: usize = 1_000_000;

pub fn check_plan(plan: &Plan) -> Result<()> {
    if plan.agents.is_empty() {
        return Err(
            Problem::new("the manifest has no `agents`").help("add `agents: { mine: { run: COMMAND } }`")
        );
    }
    if trial_count(plan) > MOST_TRIALS {
        return Err(Problem::new(format!(
            "{} trials are more than a run's {MOST_TRIALS}",
            trial_count(plan)
        ))
        .help("lower `attempts`, or pick some with --task"));
    }
    plan.agents.iter().try_for_each(agent::validate)
}

pub async fn check_delivery(plan: &Plan) -> Result<()> {
    let Some(first) = plan.tasks.iter().find(|task| task.deliver.is_some()) else {
        return Err(Problem::new("--deliver was given, but no task has `deliver`")
            .help("add `deliver: { branch: main }` to the tasks that are to be pushed"));
    };
    let each = trial_count(plan) / plan.tasks.len();
    if each > 1 {
        return Err(Problem::new(format!(
            "--deliver needs one trial for each task, and `{}` has {each}",
            first.id
        ))
        .help("pick one with --agent, --model and --attempts 1"));
    }
    for task in &plan.tasks {
        deliver::check(task).await?;
    }
    Ok(())
}

/// Settings that will not do what they seem to. The first of each kind.
pub fn warnings(plan: &Plan) -> Vec<Problem> {
    let unpriced = plan.models.iter().find(|model| model.price.is_none());
    let costed = plan.tasks.iter().any(|task| task.budget.cost.is_some());
    let unenforced = unpriced.filter(|_| costed).map(|model| {
        Problem::new(format!("`budget.cost` cannot limit model `{}`, which has no `price`", model.name))
    });
    let exposed = plan.tasks.iter().find_map(|task| {
        let mut seen: Vec<&Path> = task.mounts.iter().map(|mount| &*mount.host).collect();
        seen.extend(task.inject.iter().map(|file| &*file.host));
        seen.extend(plan.agents.iter().filter_map(|agent| agent.files.as_deref()));
        let secret = task.hidden.as_ref()?;
        let folder = seen.iter().find(|folder| secret.starts_with(folder))?;
        let message = format!("task `{}`: `hidden` lies in {}, which agents see", task.id, folder.display());
        Some(Problem::new(message).help("move it out of there"))
    });
    unenforced.into_iter().chain(exposed).collect()
}
