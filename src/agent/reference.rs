//! `use: reference` applies the task's own solution.

use super::start::Start;
use super::{Turn, role};
use crate::error::{Context, Problem, Result};
use crate::guest::agent::Outcome;
use crate::sandbox::Sandbox;

pub async fn apply(turn: &Turn<'_>, sandbox: &mut Sandbox) -> Result<Start> {
    let task = turn.task;
    let reference = task.reference.as_ref().ok_or_else(|| {
        Problem::new(format!("task `{}` has no `reference` to apply", task.id))
            .help("give it one, or leave it out with --task")
    })?;
    let patch = turn.workspace.load(reference).await.context(|| "applying `reference`")?;
    patch.apply(sandbox).await?;
    Ok(role::say(Outcome::Finished, "Applied the reference."))
}
