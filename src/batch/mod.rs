//! Scheduling, cancelling, resuming.

mod selection;

pub use selection::select;

pub fn trial_count(plan: &crate::manifest::Plan) -> usize {
    let candidates: usize = plan.agents.iter().map(|agent| agent.models.len().max(1)).sum();
    plan.tasks.len() * candidates * plan.attempts as usize
}
