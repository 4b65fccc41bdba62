//! Checks that fail for a cause outside the repository, with the patch and without it.

use std::mem::discriminant;

use super::Role;
use super::describe::remedy;
use super::reading::Reading;
use super::three_trees::{Item, Standing};
use super::wording::clip;
use crate::facts::{CommandRun, Obstacle, Outcome, Runs};

/// Marks the items of one check that its environment keeps from saying anything about the patch.
pub fn mark<'a>(runs: &'a Runs, items: &mut [Item<'a>]) {
    // Loading is no goal met, while the tests that it brings cannot run.
    let passed = |run: &CommandRun| run.report.as_ref().map_or(0, |report| report.passed);
    let mut newly_met = runs
        .whole()
        .test_obstacles
        .iter()
        .filter(|(test, _)| !runs.baseline.test_obstacles.contains_key(*test));
    if let Some((_, obstacle)) = newly_met.find(|(_, obstacle)| is_known(runs, obstacle))
        && (items[0].role, items[0].standing) == (Role::Goal, Standing::Met)
        && passed(runs.whole()) <= passed(&runs.baseline)
    {
        (items[0].standing, items[0].obstacle) = (Standing::Blocked, Some(obstacle));
    }
    let is_excusable = |item: &Item| item.fails() && !broke(item) && !reference_passes(runs, item);
    let known = |item: &Item<'a>| obstacles(runs, item).find(|obstacle| is_known(runs, obstacle));
    let Some(shared) = items.iter().filter(|item| is_excusable(item)).find_map(known) else { return };
    for item in items.iter_mut().filter(|item| is_excusable(item)) {
        // A test that failed in its own way is evidence. One that never ran is not.
        let failed_itself = item.test.is_some() && [item.whole, item.code].contains(&Some(Outcome::Failed));
        if let Some(obstacle) = known(item).or((!failed_itself).then_some(shared)) {
            (item.standing, item.obstacle) = (Standing::Blocked, Some(obstacle));
        }
    }
}

/// Whether a failing item met an obstacle that the baseline may only have been too broken to reach.
pub fn needs_control(runs: &Runs, item: &Item) -> bool {
    let is_named = |obstacle: &Obstacle| !matches!(obstacle, Obstacle::Limit(_) | Obstacle::Unexplained);
    runs.control.is_none()
        && item.fails()
        && !broke(item)
        && !reference_passes(runs, item)
        && obstacles(runs, item).any(is_named)
}

/// The reason of a trial that a blocked check keeps from being judged.
pub fn explanation(items: &[Item]) -> Option<String> {
    let (item, obstacle) = items.iter().find_map(|item| Some((item, item.obstacle?)))?;
    let said = match obstacle {
        Obstacle::Unexplained | Obstacle::CannotStart => {
            format!(" ({})", clip(&item.runs()?.whole().last_line, 200))
        }
        _ => String::new(),
    };
    Some(format!(
        "the check `{}` fails with the patch and without it: {obstacle}{said}; {}",
        clip(&item.check.name, 80),
        remedy(obstacle)
    ))
}

/// It passed in this very environment. A command passes even where tests fail that explain its status.
fn broke(item: &Item) -> bool {
    let passed = item.before == Some(true)
        && (item.test.is_some() || item.runs().is_some_and(|it| it.baseline.succeeded()));
    let is_lost = || item.test.is_some() && item.whole.is_none() && item.runs().is_some_and(stops_loading);
    passed && ([item.whole, item.code].contains(&Some(Outcome::Failed)) || is_lost())
}

/// Tests that loaded before no longer do.
fn stops_loading(runs: &Runs) -> bool {
    let (Some(before), Some(after)) = (&runs.baseline.report, &runs.whole().report) else { return false };
    !after.unloaded.is_subset(&before.unloaded)
}

fn reference_passes(runs: &Runs, item: &Item) -> bool {
    let Some(reference) = runs.reference.as_ref().map(|run| Reading::new(runs, run)) else { return false };
    match item.test {
        Some(test) => reference.outcome(test) == Some(Outcome::Passed),
        None => {
            reference.failure_as_goal().is_none()
                && (reference.run.succeeded() || reference.run.obstacles.is_empty())
        }
    }
}

/// What the item met with the patch.
fn obstacles<'a>(runs: &'a Runs, item: &Item<'a>) -> impl Iterator<Item = &'a Obstacle> + use<'a> {
    let test = item.test;
    let of_run = move |run: &'a CommandRun| {
        let own = run.test_obstacles.iter().filter(move |(name, _)| test.is_none_or(|test| test == *name));
        let has_outcome = test.is_some_and(|test| run.listed(test) == Some(Outcome::Failed));
        own.map(|(_, obstacle)| obstacle).chain(run.obstacles.iter().filter(move |_| !has_outcome))
    };
    std::iter::once(runs.whole()).chain(runs.code.as_deref()).flat_map(of_run)
}

/// Only a tree that the agent had no hand in can show an obstacle, since its code can print any message.
fn is_known(runs: &Runs, obstacle: &Obstacle) -> bool {
    // Where no test could run at all, one missing library may have hidden the next.
    let kind_is_enough = runs.baseline.tests_ran() == 0 && !matches!(obstacle, Obstacle::Limit(_));
    let is_alike = |known: &Obstacle| {
        known == obstacle || (kind_is_enough && discriminant(known) == discriminant(obstacle))
    };
    std::iter::once(&runs.baseline).chain(&runs.reference).flat_map(|run| run.all_obstacles()).any(is_alike)
        || runs.control.as_ref().is_some_and(|control| control.contains(obstacle))
}
