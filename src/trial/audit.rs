//! Tests a task instead of an agent: doing nothing fails, `reference` passes, and no check is flaky.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Instant;

use super::Resources;
use crate::error::{Context, Result};
use crate::facts::{Facts, Verification};
use crate::judge::{self, Judgement, Role, Verdict};
use crate::manifest::{CheckKind, State, Task};
use crate::verify::{self, Allowance, Verifier};
use crate::workspace::Patch;

#[derive(Debug, Default)]
pub struct Audit {
    /// Each makes the task's verdicts unsound.
    pub problems: Vec<String>,
    /// What could not be tested, or does not count.
    pub notes: Vec<String>,
}

/// How often the checks run on one tree, the first run included.
#[derive(Clone, Copy)]
pub(super) enum Repeat {
    Exactly(u32),
    /// At least so often.
    WhileQuick(u32),
}

/// Runs the checks `repeat` times on the baseline, and as often with the reference. By default that
/// is at least twice, and more while it is quick.
pub async fn audit(resources: &Resources, task: &Task, repeat: Option<u32>, logs: &Path) -> Result<Audit> {
    let mut audit = Audit::default();
    let prepared = super::prepare(resources, task, logs).await?;
    let verifier = &prepared.verifier(resources);
    audit.problems.extend(prepared.baseline.unrunnable(task).iter().map(|problem| problem.sentence()));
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
        let repeat = repeat.map_or(Repeat::WhileQuick(2), Repeat::Exactly);
        audit.look_for_flakes(verifier, &verification, &patch, tree, repeat, logs).await?;
        let judgement = judge::judge(&Facts { verification, ..Facts::default() });
        if tree == "baseline" {
            audit.judge_doing_nothing(verifier, &judgement);
        } else if judgement.verdict != Verdict::Complete {
            let why = judgement.problem.unwrap_or(judgement.reason);
            audit.problems.push(format!("`reference` is {}: {why}", judgement.verdict.as_str()));
        }
    }
    Ok(audit)
}

impl Audit {
    pub fn is_sound(&self) -> bool {
        self.problems.is_empty()
    }

    fn judge_doing_nothing(&mut self, verifier: &Verifier, judgement: &Judgement) {
        let checks = &judgement.checks;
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

    pub(super) async fn look_for_flakes(
        &mut self,
        verifier: &Verifier<'_>,
        first: &Verification,
        patch: &Patch,
        tree: &str,
        repeat: Repeat,
        logs: &Path,
    ) -> Result<()> {
        let mut changed = vec![BTreeSet::new(); first.runs().count()];
        let mut allowance = Allowance::default();
        // Finding the goals may have taken a run of this very tree.
        let earlier = first.runs().map(|(_, runs)| runs.reference.clone().filter(|_| tree == "reference"));
        let mut earlier: Option<Vec<_>> = earlier.collect();
        while match repeat {
            Repeat::Exactly(runs) => allowance.runs + 1 < runs,
            Repeat::WhileQuick(least) => allowance.has_room(least - 1),
        } {
            let (started, label) = (Instant::now(), format!("{tree}-repeat-{}", allowance.runs + 2));
            let again = match earlier.take() {
                Some(runs) => runs,
                None => verify::rerun(verifier, patch, &label, logs).await?,
            };
            allowance.spend(started);
            for (((_, runs), again), changed) in first.runs().zip(again).zip(&mut changed) {
                let names = judge::differences(runs, runs.whole(), &again).into_iter();
                changed.extend(names.map(|test| test.unwrap_or("its exit status").to_string()));
            }
        }
        for ((check, _), changed) in first.runs().zip(changed).filter(|(_, changed)| !changed.is_empty()) {
            let changed = judge::some(changed);
            self.problems
                .push(format!("`{}` is flaky on the {tree}: {changed} changed between runs", check.name));
        }
        Ok(())
    }
}
