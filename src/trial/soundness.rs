//! The audit of a task that may be thrown away: it stops at the first flaw, and says of what kind it is.

use std::path::Path;

use super::audit::{Audit, Repeat};
use super::{Prepared, Resources};
use crate::error::{Context, Result, blocking_here};
use crate::facts::{CommandRun, Facts, Outcome, Verification};
use crate::judge::{self, Code, Index, Verdict};
use crate::patch::written_tests;
use crate::verify;
use crate::workspace::Patch;

const USUAL_RUNS: u32 = 3;

pub enum Flaw {
    Unrunnable(String),
    NoGoal,
    Unsolved(String),
    Flaky(String),
}

/// For each `run` check that runs no test on the baseline, those that pass with the reference.
pub type Unseen = Vec<Vec<String>>;

impl Prepared {
    /// The checks run `repeat` times with and without `reference`.
    pub async fn prove(
        &self,
        resources: &Resources,
        reference: &Path,
        repeat: Option<u32>,
        logs: &Path,
    ) -> Result<Result<Unseen, Flaw>> {
        if let Some(problem) = self.baseline.unrunnable(&self.task).first() {
            return Ok(Err(Flaw::Unrunnable(problem.sentence())));
        }
        let (verifier, nothing) = (&self.verifier(resources), Patch::default());
        let before = verify::patch(verifier, &self.baseline, &nothing, logs).await?;
        if !judge::has_goal(&before) {
            return Ok(Err(Flaw::NoGoal));
        }
        let reference = self.workspace.load(reference).await.context(|| "cannot use `reference`")?;
        let after = verify::patch(verifier, &self.baseline, &reference, logs).await?;
        let judgement = judge::judge(&Facts { verification: after.clone(), ..Facts::default() });
        if let Some(flaky) = judgement.findings.iter().find(|finding| finding.code == Code::Flaky) {
            return Ok(Err(Flaw::Flaky(flaky.detail.clone())));
        }
        if judgement.verdict != Verdict::Complete {
            // As when the code is too old for this interpreter.
            let never_loads = |run: &CommandRun| run.report.is_some() && !run.has_loaded();
            let is_dead =
                after.runs().all(|(_, runs)| never_loads(&runs.baseline) && never_loads(runs.whole()));
            let why = judgement.problem.unwrap_or(judgement.reason);
            return Ok(Err(match judgement.verdict {
                _ if is_dead => Flaw::Unrunnable(why),
                Verdict::Partial if judgement.untested => Flaw::NoGoal,
                _ => Flaw::Unsolved(why),
            }));
        }
        if judgement.untested || blocking_here(|| self.only_loading_counts(&after)) {
            return Ok(Err(Flaw::NoGoal));
        }
        let mut audit = Audit::default();
        // A flake on the solved tree is what would fail a model.
        let trees = [
            (&after, &reference, "reference", Repeat::WhileQuick(USUAL_RUNS)),
            (&before, &nothing, "baseline", Repeat::Exactly(USUAL_RUNS)),
        ];
        for (first, patch, tree, usual) in trees {
            let repeat = repeat.map_or(usual, Repeat::Exactly);
            audit.look_for_flakes(verifier, first, patch, tree, repeat, logs).await?;
            if let Some(flaky) = audit.problems.pop() {
                return Ok(Err(Flaw::Flaky(flaky)));
            }
        }
        let unseen = after.runs().map(|(_, runs)| {
            let report = runs.whole().report.iter().filter(|_| runs.baseline.tests_ran() == 0);
            report.flat_map(|report| report.named(Outcome::Passed)).map(String::from).collect()
        });
        Ok(Ok(unseen.collect()))
    }

    /// Whether no test turns green, and none that `hidden` wrote passes. The only goal is then that the tests load,
    /// which any function of the right name meets.
    fn only_loading_counts(&self, solved: &Verification) -> bool {
        let written = written_tests(&self.workspace.hidden.files);
        let mut passes = Vec::new();
        for (_, runs) in solved.runs() {
            let Some(report) = &runs.whole().report else { continue };
            let has_passed = |test: &str| report.tests.get(test) == Some(&Outcome::Passed);
            if runs.baseline.report.iter().flat_map(|it| it.named(Outcome::Failed)).any(has_passed) {
                return false;
            }
            // An old test of the same name does not answer for a new one.
            let index = Index::new(report);
            let found = written.iter().map(|name| index.find(name)).filter(|tests| !tests.is_empty());
            passes.extend(found.map(|tests| tests.into_iter().all(has_passed)));
        }
        !passes.is_empty() && !passes.contains(&true)
    }
}
