//! Settles the judge's doubts about a patch by running the checks once more.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::anatomy::{Anatomy, TaskFiles};
use super::commands::{Tree, TreeRun, on_tree, run_checks};
use super::{Baseline, Verifier, obstacles, record, remembered, run_facts};
use crate::error::{Result, blocking};
use crate::facts::{CommandRun, Obstacle, Verification, WithoutHidden};
use crate::judge::{self, Doubt};
use crate::patch::Split;
use crate::shell;
use crate::workspace::Patch;

/// A test that fails half the time escapes this many further runs once in 256 times.
const MOST_RERUNS: u32 = 8;
/// Most goals that still fail are simply not met, so they get few, and none if the checks are slow.
const MOST_FOR_A_GOAL: u32 = 2;
const QUICK: Duration = Duration::from_secs(10);

/// The further runs that one tree has had.
#[derive(Default)]
pub struct Allowance {
    pub runs: u32,
    spent: Duration,
}

impl Allowance {
    /// Past the `least` runs, there is room only while they have been quick.
    pub fn has_room(&self, least: u32) -> bool {
        self.runs < least || (self.runs < MOST_RERUNS && self.spent < QUICK)
    }

    pub fn spend(&mut self, started: Instant) {
        self.runs += 1;
        self.spent += started.elapsed();
    }
}

struct Reruns<'a> {
    verifier: &'a Verifier<'a>,
    baseline: &'a Baseline,
    patch: &'a Patch,
    split: Split,
    logs: &'a Path,
    whole: Allowance,
    code: Allowance,
    baseline_runs: usize,
}

pub async fn settle_doubts(
    verifier: &Verifier<'_>,
    baseline: &Baseline,
    patch: &Patch,
    split: Split,
    first_run: Duration,
    verification: &mut Verification,
    logs: &Path,
) -> Result<()> {
    let (whole, code) = Default::default();
    let mut reruns = Reruns { verifier, baseline, patch, split, logs, whole, code, baseline_runs: 0 };
    // What other trials found out about the baseline costs this one nothing.
    for again in baseline.known_reruns() {
        reruns.note_baseline(again, verification);
    }
    let mut exhausted = BTreeSet::from_iter((first_run > QUICK).then_some(Doubt::GoalFlaky));
    while let Some(doubt) = judge::doubts(verification).into_iter().find(|doubt| !exhausted.contains(doubt)) {
        tracing::debug!(?doubt, "running the checks again");
        if !reruns.try_to_settle(doubt, verification).await? {
            exhausted.insert(doubt);
        }
    }
    Ok(())
}

impl Reruns<'_> {
    /// Returns whether the same doubt may be tried again.
    async fn try_to_settle(&mut self, doubt: Doubt, verification: &mut Verification) -> Result<bool> {
        match doubt {
            Doubt::Collision => self.without_hidden(verification).await?,
            Doubt::TestsAlone => self.tests_alone(verification).await?,
            Doubt::Environment => self.control(verification).await?,
            Doubt::GoalFlaky if self.whole.runs >= MOST_FOR_A_GOAL => {}
            Doubt::WholeFlaky | Doubt::GoalFlaky => {
                let again = again(self.verifier, &self.split.whole, "whole", &mut self.whole, self.logs);
                let Some(again) = again.await? else { return Ok(false) };
                record(verification, again, |runs, run| {
                    add_keeping_best(&mut runs.whole, &mut runs.whole_again, run)
                });
                return Ok(true);
            }
            Doubt::CodeFlaky => {
                let again = again(self.verifier, &self.split.code, "code", &mut self.code, self.logs);
                let Some(again) = again.await? else { return Ok(false) };
                record(verification, again, |runs, run| {
                    add_keeping_best(&mut runs.code, &mut runs.code_again, run)
                });
                return Ok(true);
            }
            Doubt::BaselineFlaky => {
                let Some(again) = self.baseline.again(self.verifier, self.baseline_runs).await? else {
                    return Ok(false);
                };
                self.note_baseline(again, verification);
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn note_baseline(&mut self, again: TreeRun, verification: &mut Verification) {
        self.baseline_runs += 1;
        record(verification, again, |runs, run| add(&runs.baseline, &mut runs.baseline_again, run));
    }

    async fn tests_alone(&self, verification: &mut Verification) -> Result<()> {
        if self.split.code.files.is_empty() {
            run_facts(verification).for_each(|runs| runs.tests = runs.whole.clone());
        } else if self.split.tests.files.is_empty() {
            run_facts(verification).for_each(|runs| runs.tests = Some(runs.baseline.clone()));
        } else {
            let tests = remembered::on_part(self.verifier, &self.split.tests, "tests", self.logs).await?;
            record(verification, tests, |runs, run| runs.tests = Some(run));
        }
        Ok(())
    }

    async fn without_hidden(&mut self, verification: &mut Verification) -> Result<()> {
        let nothing = Patch::default();
        let before =
            on_tree(self.verifier, Tree::new(&nothing, "unhidden-baseline").without_hidden(), self.logs)
                .await?;
        let after =
            on_tree(self.verifier, Tree::new(self.patch, "unhidden").without_hidden(), self.logs).await?;
        for ((runs, before), after) in run_facts(verification).zip(before).zip(after) {
            runs.without_hidden = Some(WithoutHidden { before, after });
            if judge::collides(runs) {
                runs.collided = std::mem::replace(&mut runs.whole, runs.code.clone());
                self.split.whole = self.split.code.clone();
            }
        }
        Ok(())
    }

    /// Hidden tests that cannot load yet would stop it as they stopped the baseline.
    async fn control(&self, verification: &mut Verification) -> Result<()> {
        let met: Vec<_> = verification.runs().map(|(_, runs)| runs.whole().clone()).collect();
        let files = TaskFiles::of(self.verifier);
        let commands = blocking(move || {
            let control = |((_, command), met)| {
                obstacles::control(command, &Anatomy::of(&files, shell::steps(command)), met)
            };
            Ok(run_checks(&files.task).zip(&met).map(control).collect::<Vec<_>>())
        });
        let (commands, nothing) = (commands.await?, Patch::default());
        let control = on_tree(
            self.verifier,
            Tree::new(&nothing, "control").without_hidden().running(&commands),
            self.logs,
        )
        .await?;
        let is_real = |obstacle: &&_| **obstacle != Obstacle::CannotStart;
        for (runs, control) in run_facts(verification).zip(control) {
            let mut known: BTreeSet<_> = control.all_obstacles().filter(is_real).cloned().collect();
            // No tree without the patch gets into tests that load only with it.
            if runs.baseline.report.as_ref().is_some_and(|report| !report.unloaded.is_empty()) {
                let (met, patch): (BTreeSet<_>, _) =
                    (runs.whole().all_obstacles().cloned().collect(), self.split.whole.clone());
                let not_its_doing = move |obstacle: &Obstacle| !obstacles::is_spelled_in(&patch, obstacle);
                known.extend(
                    blocking(move || Ok(met.into_iter().filter(not_its_doing).collect::<Vec<_>>())).await?,
                );
            }
            runs.control = Some(known);
        }
        Ok(())
    }
}

async fn again(
    verifier: &Verifier<'_>,
    patch: &Patch,
    tree: &str,
    allowance: &mut Allowance,
    logs: &Path,
) -> Result<Option<TreeRun>> {
    if !allowance.has_room(1) {
        return Ok(None);
    }
    let (started, label) = (Instant::now(), format!("{tree}-again-{}", allowance.runs + 1));
    let runs = on_tree(verifier, Tree::new(patch, &label), logs).await?;
    allowance.spend(started);
    Ok(Some(runs))
}

/// Only a run that ended otherwise is worth its place in the facts.
fn add(first: &CommandRun, others: &mut Vec<Arc<CommandRun>>, run: Arc<CommandRun>) {
    let is_same = |known: &CommandRun| {
        (&known.exit, &known.mishap, &known.report) == (&run.exit, &run.mishap, &run.report)
    };
    if !is_same(first) && !others.iter().any(|known| is_same(known)) {
        others.push(run);
    }
}

/// The run that flakes spoiled least speaks for the tree.
fn add_keeping_best(
    first: &mut Option<Arc<CommandRun>>,
    others: &mut Vec<Arc<CommandRun>>,
    mut run: Arc<CommandRun>,
) {
    let Some(first) = first else { return };
    if badness(&run) < badness(first) {
        std::mem::swap(first, &mut run);
    }
    add(first, others, run);
}

pub fn badness(run: &CommandRun) -> impl Ord + use<> {
    let tests = run.report.as_ref().map(|report| (!report.finished, report.unloaded.len(), report.failed));
    (run.is_broken(), !run.succeeded(), tests.is_none(), tests)
}
