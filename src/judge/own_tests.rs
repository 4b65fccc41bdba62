//! What the agent's own tests prove, in a task whose checks have no goal.

use super::Role;
use super::accepted::may_be_mended;
use super::reading::Reading;
use super::three_trees::{Item, Standing};
use crate::facts::{ChangedFile, CheckFacts, Outcome, Runs, Status, Verification};

/// What the patch's tests say of its code.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum OwnTests<'a> {
    /// In this check, new ones pass without it.
    Vacuous(&'a str),
    /// In this check, some fail without it.
    Vouch(&'a str),
}

/// The `run` checks in which tests that the patch changed pass, when no `run` goal can speak for the work.
fn with_changed_tests<'a>(verification: &'a Verification, items: &[Item]) -> Vec<(&'a CheckFacts, &'a Runs)> {
    let has_run_goal = items.iter().any(|item| item.role == Role::Goal && item.is_run());
    if has_run_goal || changed_tests(verification).all(|file| file.status == Status::Deleted) {
        return Vec::new();
    }
    let passes = |check: &CheckFacts| !items.iter().any(|item| item.check.name == check.name && item.fails());
    verification.runs().filter(|(check, _)| passes(check)).collect()
}

fn changed_tests(verification: &Verification) -> impl Iterator<Item = &ChangedFile> {
    let has_code = verification.files.iter().any(|file| file.kind.is_work() && !file.lifted);
    verification.files.iter().filter(move |file| file.holds_tests() || (file.lifted && has_code))
}

fn has_new_tests(verification: &Verification, runs: &Runs) -> bool {
    let (Some(before), Some(after)) = (&runs.baseline.report, &runs.whole().report) else {
        return changed_tests(verification).any(|file| file.status == Status::Added);
    };
    after.passed > before.passed
        || (!before.has_unnamed_passes()
            && after.named(Outcome::Passed).any(|test| !before.tests.contains_key(test)))
}

/// Unset where a `run` goal speaks for the work.
pub fn own_tests<'a>(verification: &'a Verification, items: &[Item]) -> Option<OwnTests<'a>> {
    let verdicts = with_changed_tests(verification, items).into_iter().filter_map(|(check, runs)| {
        let alone = Reading::new(runs, runs.tests.as_ref()?);
        let whole = Reading::new(runs, runs.whole());
        let is_flaky = |test: &str| items.iter().any(|item| item.flaky_before && item.test == Some(test));
        let mut failing = alone.report().into_iter().flat_map(|report| report.named(Outcome::Failed));
        let needs_the_code = alone.failure().is_some()
            || failing.any(|test| whole.outcome(test) == Some(Outcome::Passed) && !is_flaky(test));
        // An import of a new name fails without the code, whatever the tests below it assert.
        if needs_the_code && !verification.test_edits.all_vacuous {
            return Some(OwnTests::Vouch(&check.name));
        }
        has_new_tests(verification, runs).then_some(OwnTests::Vacuous(&check.name))
    });
    verdicts.max()
}

/// Whether running the protected part alone could change the judgement.
pub fn needs_tests_tree(verification: &Verification, items: &[Item]) -> bool {
    let may_be_accepted = |item: &Item| {
        verification.accept_test_changes
            && (item.standing == Standing::Changed || may_be_mended(verification, item))
    };
    items.iter().any(|item| item.standing == Standing::Undecided || may_be_accepted(item))
        || !with_changed_tests(verification, items).is_empty()
}
