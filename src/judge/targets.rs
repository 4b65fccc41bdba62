//! Splits a `run` check into goals and guards: the command itself, and each test that counts.

use std::collections::{BTreeMap, BTreeSet};

use super::Role;
use super::names::{self, Index};
use super::reading::Reading;
use crate::facts::{CommandRun, Outcome, Runs, TestReport, Verification};
use crate::shell::file_stem;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Subject<'a> {
    Command,
    Test(&'a str),
    /// A name in `goals` or `guards` that no run reported.
    Unreported(&'a str),
    /// A name in `goals` that neither the baseline nor `reference` has, so that no test of the agent's answers to it.
    Unknown(&'a str),
    /// The passing tests of a runner that only counts them.
    Unnamed,
}

pub struct Target<'a> {
    pub subject: Subject<'a>,
    pub role: Role,
    /// Unset for a test that the baseline does not have.
    pub before: Option<bool>,
}

pub fn command_role(runs: &Runs) -> Role {
    let fails = Reading::new(runs, &runs.baseline).failure().is_some();
    if fails && runs.goals.as_ref().is_none_or(Vec::is_empty) { Role::Goal } else { Role::Guard }
}

/// The command comes first. With `excusing`, a test that fails with `reference` too is no goal.
pub fn targets<'a>(runs: &'a Runs, verification: &Verification, excusing: bool) -> Vec<Target<'a>> {
    let baseline = Reading::new(runs, &runs.baseline);
    let mut roles = BTreeMap::new();
    for (test, outcome) in baseline.report().into_iter().flat_map(|report| &report.tests) {
        let role = match outcome {
            Outcome::Passed if runs.guards.is_none() => Role::Guard,
            Outcome::Failed if runs.goals.is_none() && !(excusing && beyond_reference(runs, test)) => {
                Role::Goal
            }
            _ => Role::Neither,
        };
        roles.insert(test.as_str(), role);
    }
    for test in failing_newcomers(runs, verification).into_iter().chain(dropped_unseen(runs)) {
        roles.entry(test).or_insert(Role::Guard);
    }
    let unreported = assign_named(runs, &mut roles);

    let mut targets = vec![Target {
        subject: Subject::Command,
        role: command_role(runs),
        before: Some(baseline.failure().is_none()),
    }];
    targets.extend(roles.into_iter().map(|(test, role)| Target {
        subject: Subject::Test(test),
        role,
        before: baseline.listed(test).map(|outcome| outcome == Outcome::Passed),
    }));
    targets.extend(unreported);
    if runs.guards.is_none() && baseline.report().is_some_and(|report| report.has_unnamed_passes()) {
        targets.push(Target { subject: Subject::Unnamed, role: Role::Guard, before: Some(true) });
    }
    targets
}

/// Whether even `reference` does not make the test pass. A reference that crashed excuses nothing.
pub fn beyond_reference(runs: &Runs, test: &str) -> bool {
    let Some(reference) = runs.reference.as_ref().map(|run| Reading::new(runs, run)) else { return false };
    match reference.outcome(test) {
        Some(outcome) => outcome != Outcome::Passed,
        None => reference.failure().is_none() && reference.nothing_new_went_wrong(),
    }
}

/// The agent's own tests that fail, and those that the baseline did not name or never reached.
fn failing_newcomers<'a>(runs: &'a Runs, verification: &Verification) -> Vec<&'a str> {
    let baseline = Reading::new(runs, &runs.baseline);
    let loaded = baseline.report().is_some_and(|report| report.finished && report.unloaded.is_empty());
    if runs.guards.is_some() || (runs.goals.is_some() && !loaded) {
        return Vec::new();
    }
    let failing =
        |report: Option<&'a TestReport>| report.into_iter().flat_map(|it| it.named(Outcome::Failed));
    // A test that the task asked for may lean on a fixture that the code tree lacks.
    let asked_for: BTreeSet<_> =
        verification.files.iter().filter(|file| file.lifted).map(|file| file_stem(&file.path)).collect();
    let on_code = failing(runs.code.as_ref().and_then(|run| run.report.as_ref()))
        .filter(|test| !names::words(test).iter().any(|word| asked_for.contains(word)));
    let reference = runs.reference.as_ref().map(|run| Reading::new(runs, run));
    failing(runs.whole().report.as_ref())
        .chain(on_code)
        .filter(|test| reference.and_then(|it| it.listed(test)) != Some(Outcome::Failed))
        .collect()
}

/// Old tests that the baseline never reached, that the code passes, and that the patch takes out.
fn dropped_unseen(runs: &Runs) -> impl Iterator<Item = &str> {
    let (baseline, whole) = (Reading::new(runs, &runs.baseline), Reading::new(runs, runs.whole()));
    let may_hide_some = !runs.baseline.succeeded() && runs.guards.is_none() && whole.finished();
    let code = runs.code.as_ref().and_then(|run| run.report.as_ref()).filter(|_| may_hide_some);
    let passed = code.into_iter().flat_map(|report| report.named(Outcome::Passed));
    passed.filter(move |test| {
        baseline.outcome(test).is_none() && matches!(whole.outcome(test), None | Some(Outcome::Skipped))
    })
}

/// Gives the tests in `goals` and `guards` their roles, and returns the names that match no test.
fn assign_named<'a>(runs: &'a Runs, roles: &mut BTreeMap<&'a str, Role>) -> Vec<Target<'a>> {
    if runs.goals.is_none() && runs.guards.is_none() {
        return Vec::new();
    }
    let baseline = Reading::new(runs, &runs.baseline);
    // The trees that the agent had no hand in come first, so it cannot supply a namesake.
    let trees = [Some(&runs.baseline), runs.reference.as_ref(), runs.code.as_ref(), runs.whole.as_ref()];
    let indexes: Vec<_> = trees.into_iter().filter_map(|run| run?.report.as_ref()).map(Index::new).collect();
    let find =
        |name| indexes.iter().map(|it| it.find(name)).find(|tests| !tests.is_empty()).unwrap_or_default();
    let mut unreported = Vec::new();
    // Then a guard that was never reported is no test, or one that pytest skips without naming it.
    let loaded = |report: &&TestReport| report.finished && report.unloaded.is_empty() && report.ran() > 0;
    let all_tests_were_seen =
        trees[..2].iter().any(|run| run.and_then(|run| run.report.as_ref().filter(loaded)).is_some())
            || runs.whole().report.as_ref().filter(loaded).is_some_and(|report| report.skipped == 0);

    for name in runs.guards.iter().flatten() {
        let tests = find(name);
        if tests.is_empty() {
            let role = if all_tests_were_seen { Role::Neither } else { Role::Guard };
            unreported.push(Target { subject: Subject::Unreported(name), role, before: None });
        }
        let some_pass = tests.iter().any(|test| baseline.listed(test) == Some(Outcome::Passed));
        for test in tests {
            let on = |run: Option<&'a CommandRun>| Reading::new(runs, run?).listed(test);
            let with_reference = on(runs.reference.as_deref());
            // A test that a sound tree skips need not pass, but must not come to fail.
            let comes_to_fail =
                on(Some(runs.whole())) == Some(Outcome::Failed) && with_reference != Some(Outcome::Failed);
            let counts = match baseline.listed(test) {
                Some(Outcome::Passed) => with_reference != Some(Outcome::Skipped) || comes_to_fail,
                Some(Outcome::Skipped) => comes_to_fail,
                _ => !some_pass && !beyond_reference(runs, test) && roles.get(test) != Some(&Role::Goal),
            };
            if counts {
                roles.insert(test, Role::Guard);
            }
        }
    }

    let mut goals = Vec::new();
    let sound = &indexes[..trees[..2].iter().flatten().filter(|run| run.report.is_some()).count()];
    for name in runs.goals.iter().flatten() {
        if sound.iter().all(|it| it.find(name).is_empty()) && beyond_reference(runs, name) {
            unreported.push(Target { subject: Subject::Unknown(name), role: Role::Goal, before: None });
            continue;
        }
        let tests = find(name);
        if tests.is_empty() {
            unreported.push(Target { subject: Subject::Unreported(name), role: Role::Goal, before: None });
        }
        for test in tests {
            if baseline.listed(test) == Some(Outcome::Passed) {
                roles.insert(test, Role::Guard);
            } else {
                goals.push(test);
            }
        }
    }
    // Were every named goal excused, any patch at all would be complete.
    let fair = |test: &str| baseline.listed(test) != Some(Outcome::Skipped) && !beyond_reference(runs, test);
    let some_fair = goals.iter().any(|test| fair(test));
    roles.extend(goals.into_iter().filter(|test| !some_fair || fair(test)).map(|test| (test, Role::Goal)));
    unreported
}
