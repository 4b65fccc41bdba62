//! What the checks say before any agent has worked.

use std::path::{Path, PathBuf};
use std::time::Instant;

use tokio::sync::Mutex;

use super::anatomy::{Anatomy, TaskFiles};
use super::commands::{self, Tree, TreeRun, run_checks};
use super::obstacles::advice;
use super::remembered::Memory;
use super::reruns::{Allowance, badness};
use super::{Verifier, obstacles};
use crate::error::{Context, Problem, Result, blocking};
use crate::facts::{CheckFacts, CommandRun, Evidence, Obstacle, Runs, Shortfall, Verification};
use crate::judge;
use crate::manifest::{Check, CheckKind, Task};
use crate::patch::Split;
use crate::shell;
use crate::stack;
use crate::workspace::Patch;

/// Its runs are shared by a task's trials, so the baseline gets more of them than a patch.
const LEAST_RERUNS: u32 = 2;

pub struct Baseline {
    pub(super) runs: TreeRun,
    /// They are an earlier call's.
    is_recalled: bool,
    /// The first run, if it was cut off and so was run again.
    cut_off: Option<TreeRun>,
    reference: Option<TreeRun>,
    /// Why each `file` check fails, if it does.
    pub(super) files: Vec<Option<Shortfall>>,
    /// The scripts and the output of the checks that fail.
    pub(super) mentions: String,
    logs: PathBuf,
    /// The runs that trials' doubts have caused so far.
    again: Mutex<(Vec<TreeRun>, Allowance)>,
}

pub async fn baseline(verifier: &Verifier<'_>, logs: &Path, agent_is_next: bool) -> Result<Baseline> {
    let nothing = Patch::default();
    let memory = Memory::of(verifier, &nothing, "baseline", logs).await?;
    let recalled = memory.recall().await?;
    let is_recalled = recalled.is_some();
    let (mut runs, mentions) = match recalled {
        Some(ran) => ran,
        None => {
            let ran = Box::pin(commands::on_baseline(verifier, logs, agent_is_next)).await?;
            memory.keep(&ran).await?;
            ran
        }
    };
    let mut cut_off = None;
    // A busy machine is enough for that, and would make any patch look like a fix.
    if runs.iter().any(|run| run.exit.status().is_none()) {
        let mut second = commands::on_tree(verifier, Tree::new(&nothing, "baseline-second"), logs).await?;
        let broken = runs.iter_mut().zip(&mut second).filter(|(first, _)| first.is_broken());
        broken.for_each(|(first, second)| std::mem::swap(first, second));
        cut_off = Some(second);
    }
    let needs_reference = |run: &CommandRun| {
        !run.obstacles.is_empty() || run.report.as_ref().is_some_and(|it| it.has_failures())
    };
    let reference = match &verifier.task.reference {
        Some(path) if runs.iter().any(|run| needs_reference(run)) => {
            let reference = verifier.workspace.load(path).await.context(|| "cannot use `reference`")?;
            Some(super::rerun(verifier, &reference, "reference", logs).await?)
        }
        _ => None,
    };
    let files = super::check_files(verifier, &nothing, &Split::default(), None).await?;
    let (logs, again) = (logs.into(), Mutex::default());
    let baseline = Baseline { runs, is_recalled, cut_off, reference, files, mentions, logs, again };
    baseline.refuse_what_cannot_start(verifier).await?;
    Ok(baseline)
}

impl Baseline {
    /// One for each `run` check.
    pub fn runs(&self) -> impl Iterator<Item = &CommandRun> {
        self.runs.iter().map(|run| &**run)
    }

    /// The runs to judge by. A test may have been red by chance, and would then excuse whatever breaks it.
    /// So what an earlier call saw red runs again, and each check's better run counts.
    pub(super) async fn confirmed(&self, verifier: &Verifier<'_>) -> Result<TreeRun> {
        if !self.is_recalled || !self.runs().any(CommandRun::is_red) {
            return Ok(self.runs.clone());
        }
        let ran = commands::on_baseline(verifier, &self.logs, false).await?;
        Memory::of(verifier, &Patch::default(), "baseline", &self.logs).await?.keep(&ran).await?;
        let pairs = ran.0.into_iter().zip(self.runs.clone());
        Ok(pairs.map(|(now, then)| std::cmp::min_by_key(now, then, |run| badness(run))).collect())
    }

    async fn refuse_what_cannot_start(&self, verifier: &Verifier<'_>) -> Result<()> {
        for (at, (check, command)) in run_checks(verifier.task).enumerate() {
            if self.obstacle(at).is_none() {
                continue;
            }
            let (files, run, steps) = (TaskFiles::of(verifier), self.runs[at].clone(), shell::steps(command));
            let found =
                blocking(move || Ok(obstacles::beyond_any_patch(&run, &Anatomy::of(&files, steps)).cloned()));
            if let Some(obstacle) = found.await? {
                let message =
                    format!("the check `{}` cannot run: {}", check.name, self.explain(at, &obstacle));
                return Err(Problem::new(message).help(advice(verifier.task, &obstacle)));
            }
        }
        Ok(())
    }

    /// As a linter, a type checker or a coverage threshold does.
    pub(super) fn fails_beyond_its_tests(&self) -> bool {
        self.runs
            .iter()
            .any(|run| !run.succeeded() && run.report.as_ref().is_none_or(|report| report.failed == 0))
    }

    /// What a check meets on the baseline, unless `reference` gets past it.
    fn obstacle(&self, at: usize) -> Option<&Obstacle> {
        let reference = self.reference.as_ref().map(|runs| &runs[at]);
        let is_removed =
            reference.is_some_and(|run| run.all_obstacles().next().is_none() && !run.is_broken());
        self.runs[at].all_obstacles().next().filter(|_| !is_removed)
    }

    fn explain(&self, at: usize, obstacle: &Obstacle) -> String {
        match obstacle {
            Obstacle::CannotStart | Obstacle::Unexplained => {
                format!("{obstacle} ({})", self.runs[at].last_line)
            }
            _ => obstacle.to_string(),
        }
    }

    /// The checks whose tests cannot run, on the baseline or with `reference`.
    pub fn unrunnable(&self, task: &Task) -> Vec<Problem> {
        let problem = |(at, (check, command)): (usize, (&Check, _))| {
            let run = &self.runs[at];
            let with_reference = self.reference.as_ref().map_or(0, |runs| runs[at].tests_ran());
            let finds_none = || {
                run.succeeded() && run.report.is_some() && shell::steps(command).iter().any(stack::runs_tests)
            };
            let (why, help) = match self.obstacle(at) {
                _ if run.tests_ran() + with_reference > 0 => return None,
                Some(obstacle) => (self.explain(at, obstacle), advice(task, obstacle)),
                None if finds_none() => (
                    "its runner finds none, or skips them all".into(),
                    "check its folder and its options".into(),
                ),
                None => return None,
            };
            Some(Problem::new(format!("no test could run in the check `{}`: {why}", check.name)).help(help))
        };
        let mut problems: Vec<_> = run_checks(task).enumerate().filter_map(problem).collect();
        for (at, (check, _)) in run_checks(task).enumerate().filter(|(at, _)| self.runs[*at].tests_ran() > 0)
        {
            // Named goals and `reference` already leave such tests out.
            let all_count =
                self.reference.is_none() && matches!(check.kind, CheckKind::Run { goals: None, .. });
            let run = &self.runs[at];
            let stops_a_test = !run.test_obstacles.is_empty()
                || run.is_broken()
                || run.report.iter().any(|it| !it.unloaded.is_empty());
            if let Some(obstacle) = self.obstacle(at).filter(|_| all_count && stops_a_test) {
                let message = format!("some tests cannot run in the check `{}`: {obstacle}", check.name);
                problems.push(Problem::new(message).help(advice(task, obstacle)));
            }
        }
        problems
    }

    /// What to say before any agent is paid for.
    pub fn warnings(&self, task: &Task) -> Vec<Problem> {
        let mut warnings = self.unrunnable(task);
        let failing = |runs: &TreeRun| {
            runs.iter().filter_map(|run| run.report.as_ref()).map(|it| it.failed).sum::<u64>()
        };
        if self.reference.as_ref().is_some_and(|runs| (1..=failing(runs)).contains(&failing(&self.runs)))
            && self.files.iter().all(Option::is_none)
        {
            let warning = Problem::new("as many tests fail with `reference` as without it");
            warnings.push(warning.help("`veridiff audit` says what is wrong with it"));
        }
        let evidence = self.evidence(task, self.files.clone()).into_iter();
        let checks = evidence.map(|evidence| CheckFacts {
            name: String::new(),
            part_of: None,
            required: false,
            evidence,
        });
        // Under `untested: hold`, the agent's own test is the goal.
        if warnings.is_empty()
            && !task.hold_untested
            && !judge::has_goal(&Verification { checks: checks.collect(), ..Verification::default() })
        {
            let warning = Problem::new(
                "it has no goal: no check fails on the baseline, so none can show that the work was done",
            );
            warnings.push(
                warning.help("add a failing test or a `file` check, unless the diff alone is to decide"),
            );
        }
        let of_task = |warning: Problem| Problem {
            message: format!("task `{}`: {}", task.id, warning.message),
            ..warning
        };
        warnings.into_iter().map(of_task).collect()
    }

    /// For each `run` and `file` check, in order. `files` says how the latter fail on the patch.
    pub(super) fn evidence(&self, task: &Task, files: Vec<Option<Shortfall>>) -> Vec<Evidence> {
        let (mut runs, mut files) = (self.runs.iter().enumerate(), self.files.iter().zip(files));
        let evidence = |check: &Check| match &check.kind {
            CheckKind::Run { goals, guards, .. } => runs.next().map(|(at, run)| {
                Evidence::Run(Box::new(Runs {
                    goals: goals.as_ref().map(|names| names.to_vec()),
                    guards: guards.as_ref().map(|names| names.to_vec()),
                    baseline: run.clone(),
                    baseline_again: self.cut_off.iter().map(|runs| runs[at].clone()).collect(),
                    reference: self.reference.as_ref().map(|runs| runs[at].clone()),
                    ..Runs::default()
                }))
            }),
            CheckKind::File { .. } => {
                files.next().map(|(before, failure)| Evidence::File { before: before.is_none(), failure })
            }
            _ => None,
        };
        task.checks.iter().filter_map(evidence).collect()
    }

    /// It does not wait for one that is under way.
    pub(super) fn known_reruns(&self) -> Vec<TreeRun> {
        self.again.try_lock().map(|again| again.0.clone()).unwrap_or_default()
    }

    /// One more run than the `known` ones, unless it has had its share. Trials that ask share it.
    pub(super) async fn again(&self, verifier: &Verifier<'_>, known: usize) -> Result<Option<TreeRun>> {
        let (runs, allowance) = &mut *self.again.lock().await;
        if runs.len() <= known && allowance.has_room(LEAST_RERUNS) {
            let (started, nothing, label) =
                (Instant::now(), Patch::default(), format!("baseline-again-{}", known + 1));
            runs.push(commands::on_tree(verifier, Tree::new(&nothing, &label), &self.logs).await?);
            allowance.spend(started);
        }
        Ok(runs.get(known).cloned())
    }
}
