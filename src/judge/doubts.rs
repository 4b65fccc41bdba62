//! Which further run of the checks could change the verdict. An honest patch on a sound task needs none
//! but that of its own tests.

use super::reading::Reading;
use super::three_trees::{Item, Standing, items};
use super::{Role, blocked, own_tests};
use crate::facts::{Outcome, Runs, TestReport, Verification};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Doubt {
    /// Do the patch's tests fail only beside the hidden ones?
    Collision,
    /// Do its tests pass without its code?
    TestsAlone,
    /// Is the obstacle there without the patch?
    Environment,
    /// Does the tree give the same result again?
    WholeFlaky,
    CodeFlaky,
    BaselineFlaky,
    /// Does a goal that still fails do so every time?
    GoalFlaky,
}

/// The most pressing first. Those about flakes stay until a run shows one.
pub fn doubts(verification: &Verification) -> Vec<Doubt> {
    let items = items(verification);
    let mut doubts = Vec::new();
    if verification.has_hidden && verification.runs().any(|(_, runs)| may_collide(runs)) {
        doubts.push(Doubt::Collision);
    }
    if verification.runs().all(|(_, runs)| runs.tests.is_none())
        && own_tests::needs_tests_tree(verification, &items)
    {
        doubts.push(Doubt::TestsAlone);
    }
    let goal_fails = items.iter().any(|item| item.role == Role::Goal && item.fails());
    for (item, runs) in items.iter().filter_map(|item| Some((item, item.runs()?))) {
        doubts.extend(blocked::needs_control(runs, item).then_some(Doubt::Environment));
        match item.role {
            Role::Goal => doubts.extend(about_goal(verification, runs, item)),
            // While a goal fails, a guard's flake decides nothing.
            Role::Guard if !goal_fails => doubts.extend(about_guard(runs, item)),
            _ => {}
        }
    }
    doubts.sort();
    doubts.dedup();
    doubts
}

fn about_goal(verification: &Verification, runs: &Runs, goal: &Item) -> Vec<Doubt> {
    // Code that does not compile or load fails every time.
    let may_flake =
        runs.baseline.report.as_ref().is_none_or(|report| report.unloaded.is_empty() || goal.test.is_some());
    let is_luck = goal.standing == Standing::Met && verification.looks_inert;
    let is_bad_luck = (goal.fails() || goal.standing == Standing::Unproven)
        && verification.holds_work()
        && runs.goals.is_none();
    let still_fails = goal.standing == Standing::Failing
        && goal.test.is_some()
        && goal.whole == Some(Outcome::Failed)
        && !verification.looks_inert;
    let was_cut_off = goal.fails() && runs.whole().exit.status().is_none() && !runs.baseline.is_broken();
    let doubts = [
        (was_cut_off, Doubt::WholeFlaky),
        (still_fails, Doubt::GoalFlaky),
        (may_flake && (is_luck || is_bad_luck), Doubt::BaselineFlaky),
    ];
    doubts.into_iter().filter_map(|(holds, doubt)| holds.then_some(doubt)).collect()
}

fn about_guard(runs: &Runs, guard: &Item) -> Vec<Doubt> {
    let is_settled = guard.standing == Standing::Unsteady && guard.before.is_none();
    if !guard.is_unmet() || guard.standing == Standing::Blocked || is_settled {
        return Vec::new();
    }
    let code_passes = guard.code == Some(Outcome::Passed);
    // A test that the code passes and the whole patch lacks was taken out.
    let on_whole = guard.whole == Some(Outcome::Failed) || (guard.fails() && guard.whole.is_none());
    let doubts = [
        (on_whole || (runs.code.is_none() && !code_passes), Doubt::WholeFlaky),
        (runs.code.is_some() && !code_passes, Doubt::CodeFlaky),
        (!guard.flaky_before && (on_whole || !code_passes), Doubt::BaselineFlaky),
    ];
    doubts.into_iter().filter_map(|(holds, doubt)| holds.then_some(doubt)).collect()
}

fn may_collide(runs: &Runs) -> bool {
    runs.without_hidden.is_none() && tests_break_the_command(runs)
}

/// The command works on the code, and not once the patch's tests join the hidden ones.
fn tests_break_the_command(runs: &Runs) -> bool {
    let Some(code) = runs.code.as_deref() else { return false };
    let fails = |run| Reading::new(runs, run).failure().is_some();
    let loads_less = code.report.as_ref().zip(runs.whole().report.as_ref());
    loads_less.is_some_and(|(code, whole)| !whole.unloaded.is_subset(&code.unloaded))
        || (!fails(code) && fails(runs.whole()))
}

/// Whether the patch's tests are sound by themselves, so that only the hidden ones can have broken them.
pub fn collides(runs: &Runs) -> bool {
    let Some(seen) = &runs.without_hidden else { return false };
    // An old test that fails is judged on the code, unless a hidden one replaces it.
    let is_sound = |before: &TestReport, after: &TestReport| {
        after.finished
            && after.unloaded.is_subset(&before.unloaded)
            && after.ran() >= before.ran()
            && after.named(Outcome::Failed).all(|test| before.tests.contains_key(test))
            && before
                .named(Outcome::Passed)
                .all(|test| after.tests.get(test).is_some_and(|now| *now != Outcome::Skipped))
    };
    let sound_alone = match (&seen.before.report, &seen.after.report) {
        (Some(before), Some(after)) => !seen.after.is_broken() && is_sound(before, after),
        _ => seen.after.succeeded(),
    };
    sound_alone && tests_break_the_command(runs)
}
