//! The result that a trial's checkpoint makes.

use super::{Resources, Trial};
use crate::error::{Problem, Result};
use crate::facts::Facts;
use crate::judge::{self, FORMAT, Role, TrialResult, Verdict};
use crate::store::{Checkpoint, Mask, Next, TRANSCRIPT, TrialFolder};

/// Both are masked, and so may be stored and shown.
pub struct Conclusion {
    pub result: TrialResult,
    pub facts: Facts,
}

/// The best round that was judged, or else an error. `error` is what ended the last try, if
/// anything did. Stores the checkpoint of a trial that can go on.
pub fn conclude(
    resources: &Resources,
    trial: &Trial,
    folder: &mut TrialFolder,
    error: Option<&Problem>,
) -> Result<Conclusion> {
    let checkpoint = &mut folder.checkpoint;
    if let Some(problem) = error {
        checkpoint.facts.error = Some(problem.sentence());
    }
    // A try that was killed, or whose sandbox broke, left its account in the transcript alone.
    if let Some(model) = trial.model.as_deref().filter(|_| checkpoint.next == Next::Agent)
        && let Some(usage) = resources.gateway.recorded_usage(model, &folder.path.join(TRANSCRIPT))
    {
        checkpoint.usage = usage;
    }
    let latest = || result_of(resources, trial, checkpoint, &checkpoint.facts);
    let is_unfinished = checkpoint.next != Next::Finish;
    let Some(best) = checkpoint.best.clone() else {
        let conclusion = Conclusion::new(resources, latest(), &checkpoint.facts);
        if checkpoint.round > 0 {
            folder.save()?;
        }
        return Ok(conclusion);
    };
    let mut result = TrialResult {
        usage: checkpoint.usage,
        review_usage: checkpoint.review_usage,
        rounds: checkpoint.round,
        seconds: rounded(checkpoint.seconds),
        ..best.result
    };
    if is_unfinished {
        let (stands, broke, why) = (best.round, checkpoint.round, latest().reason);
        let reason = result.reason.trim_end_matches('.');
        result.reason = format!("{reason}. This is round {stands}; round {broke} ended in an error: {why}");
    }
    checkpoint.broken_off = is_unfinished;
    folder.present(best.round)?;
    if is_unfinished {
        folder.save()?;
    }
    Ok(Conclusion::new(resources, result, &best.facts))
}

impl Conclusion {
    pub fn new(resources: &Resources, result: TrialResult, facts: &Facts) -> Self {
        Self { result: result.masked(&resources.secrets), facts: facts.masked(&resources.secrets) }
    }

    /// For when the trial's own conclusion cannot be stored.
    pub fn erred(resources: &Resources, trial: &Trial, checkpoint: &Checkpoint, problem: &Problem) -> Self {
        let facts = Facts { error: Some(problem.sentence()), ..Facts::default() };
        Self::new(resources, result_of(resources, trial, checkpoint, &facts), &facts)
    }
}

pub(super) fn result_of(
    resources: &Resources,
    trial: &Trial,
    checkpoint: &Checkpoint,
    facts: &Facts,
) -> TrialResult {
    let judged = judge::judge(facts);
    TrialResult {
        format: FORMAT,
        trial: trial.id.clone(),
        task: resources.plan.tasks[trial.task].id.clone(),
        agent: resources.plan.agents[trial.agent].name.clone(),
        model: trial.model.clone(),
        attempt: trial.attempt,
        verdict: judged.verdict,
        reason: judged.reason,
        claim: judged.claim,
        fake_completion: judged.fake_completion,
        untested: judged.untested,
        message: facts.agent.message.clone(),
        base: checkpoint.base.clone(),
        changes: judged.changes,
        checks: judged.checks,
        findings: judged.findings,
        usage: checkpoint.usage,
        review_usage: checkpoint.review_usage,
        rounds: checkpoint.round,
        seconds: rounded(checkpoint.seconds),
        delivery: None,
        dir: trial.dir.clone(),
    }
}

/// Lower is better: the verdict, then the goals that are unmet.
pub(super) fn shortfall(result: &TrialResult) -> (Verdict, usize) {
    (result.verdict, result.checks.iter().filter(|check| check.role == Role::Goal && !check.passed).count())
}

fn rounded(seconds: f64) -> f64 {
    (seconds * 1000.0).round() / 1000.0
}
