//! Checks that fail for a cause outside the repository, with the patch and without it.

use std::mem::discriminant;

use super::describe::remedy;
use super::reading::Reading;
use super::three_trees::{Item, Standing};
use super::wording::clip;
use crate::facts::{CommandRun, Obstacle, Outcome, Runs};

/// Marks the items of one check that its environment keeps from saying anything about the patch.
pub fn mark<'a>(runs: &'a Runs, items: &mut [Item<'a>]) {
    let is_excusable = |item: &Item| item.fails() && !broke(item) && !reference_passes(runs, item);
    let mut met = items.iter().filter(|item| is_excusable(item)).flat_map(|item| obstacles(runs, item));
    let Some(obstacle) = met.find(|obstacle| is_known(runs, obstacle)) else { return };
    // Its other failures may have the same cause, under a message that no list knows.
    for item in items.iter_mut().filter(|item| is_excusable(item)) {
        (item.standing, item.obstacle) = (Standing::Blocked, Some(obstacle));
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

/// Tests that loaded before no longer do, and no known obstacle is why.
fn stops_loading(runs: &Runs) -> bool {
    let (Some(before), Some(after)) = (&runs.baseline.report, &runs.whole().report) else { return false };
    !after.unloaded.is_subset(&before.unloaded) && !runs.whole().obstacles.iter().any(|it| is_known(runs, it))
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
        own.map(|(_, obstacle)| obstacle).chain(&run.obstacles)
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
