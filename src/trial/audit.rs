//! Tests a task instead of an agent: doing nothing fails, `reference` passes, and no check is flaky.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use super::Resources;

use crate::error::{Context, Result};
use crate::facts::{CommandRun, Facts, Outcome, Verification};
use crate::judge::{self, Role, Verdict};
use crate::manifest::{CheckKind, State, Task};
use crate::verify::{self, Verifier};
use crate::workspace::Patch;

#[derive(Debug, Default)]
pub struct Audit {
    /// Each makes the task's verdicts unsound.
    pub problems: Vec<String>,
    /// What could not be tested, or does not count.
    pub notes: Vec<String>,
}

/// Runs the checks `repeat` times on the baseline, and as often with the reference.
pub async fn audit(resources: &Resources, task: &Task, repeat: u32, logs: &Path) -> Result<Audit> {
    let mut audit = Audit::default();
    let prepared = super::prepare(resources, task, logs).await?;
    let verifier = &prepared.verifier(resources);
    let mut trees = vec![("baseline", Patch::default())];
    match &verifier.task.reference {
        Some(path) => trees
            .push(("reference", verifier.workspace.load(path).await.context(|| "cannot use `reference`")?)),
        None => {
            audit.notes.push("there is no `reference`, so nothing shows that the task can be solved".into())
        }
    }
    for (tree, patch) in trees {
        let mut verification = verify::patch(verifier, &prepared.baseline, &patch, logs).await?;
        verification.shared_container = verifier.task.state == State::Container;
        audit.look_for_flakes(verifier, &verification, &patch, tree, repeat, logs).await?;
        let judgement = judge::judge(&Facts { verification, ..Facts::default() });
        if tree == "baseline" {
            audit.judge_doing_nothing(verifier, &judgement.checks);
        } else if judgement.verdict != Verdict::Complete {
            let why = judgement.reason.trim_start_matches("The agent reported success, but ");
            audit.problems.push(format!("`reference` is {}: {why}", judgement.verdict.as_str()));
        }
    }
    Ok(audit)
}

impl Audit {
    pub fn is_sound(&self) -> bool {
        self.problems.is_empty()
    }

    fn judge_doing_nothing(&mut self, verifier: &Verifier, checks: &[judge::CheckResult]) {
        let wants_a_change =
            |kind: &CheckKind| matches!(kind, CheckKind::Changed { .. } | CheckKind::Review { .. });
        if !checks.iter().any(|check| check.role == Role::Goal) {
            if verifier.task.checks.iter().any(|check| wants_a_change(&check.kind)) {
                self.notes
                    .push("there is no goal: only a gate stands between any edit and `complete`".into());
            } else {
                self.problems
                    .push("doing nothing passes every check that counts (checks-prove-nothing)".into());
            }
        }
        let ignored = checks.iter().filter(|check| check.role == Role::Neither && !check.passed);
        let ignored: Vec<_> = ignored.map(|check| &check.name).collect();
        if !ignored.is_empty() {
            self.notes.push(format!("neither goals nor guards, and not passing: {}", judge::some(ignored)));
        }
    }

    async fn look_for_flakes(
        &mut self,
        verifier: &Verifier<'_>,
        first: &Verification,
        patch: &Patch,
        tree: &str,
        repeat: u32,
        logs: &Path,
    ) -> Result<()> {
        let mut rounds: Vec<Vec<Arc<CommandRun>>> = Vec::new();
        for round in 2..=repeat {
            rounds.push(verify::rerun(verifier, patch, &format!("{tree}-again-{round}"), logs).await?);
        }
        for (at, (check, runs)) in first.runs().enumerate() {
            let changed: BTreeSet<_> =
                rounds.iter().flat_map(|round| differences(runs.whole(), &round[at])).collect();
            if !changed.is_empty() {
                let changed = judge::some(changed);
                self.problems
                    .push(format!("`{}` is flaky on the {tree}: {changed} changed between runs", check.name));
            }
        }
        Ok(())
    }
}

/// The tests whose outcome differs or, failing that, the command's own.
fn differences<'a>(first: &'a CommandRun, second: &'a CommandRun) -> Vec<&'a str> {
    let outcome =
        |run: &CommandRun, test: &str| -> Option<Outcome> { run.report.as_ref()?.tests.get(test).copied() };
    let tests =
        [first, second].into_iter().flat_map(|run| &run.report).flat_map(|report| report.tests.keys());
    let mut changed: Vec<_> =
        tests.map(String::as_str).filter(|test| outcome(first, test) != outcome(second, test)).collect();
    let ending = |run: &CommandRun| (run.failure.is_some(), run.broken.is_some());
    if changed.is_empty() && ending(first) != ending(second) {
        changed.push("its exit status");
    }
    changed
}
