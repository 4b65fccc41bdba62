//! What the agent's own tests prove, in a task whose checks have no goal.

use super::Role;
use super::reading::Reading;
use super::three_trees::{Item, Standing};
use crate::facts::{CheckFacts, Kind, Outcome, Runs, Status, Verification};

/// The `run` checks in which tests of the agent's own pass, when no `run` goal can speak for the work.
fn with_new_tests<'a>(verification: &'a Verification, items: &[Item]) -> Vec<(&'a CheckFacts, &'a Runs)> {
    let files = || verification.files.iter();
    let has_code = files().any(|file| file.kind.is_work() && !file.lifted);
    let tests = || files().filter(|file| file.kind == Kind::Test || (file.lifted && has_code));
    if items.iter().any(|item| item.role == Role::Goal && item.is_run())
        || tests().all(|file| file.status == Status::Deleted)
    {
        return Vec::new();
    }
    let has_new_tests = |runs: &Runs| match (&runs.baseline.report, &runs.whole().report) {
        (Some(before), Some(after)) => {
            after.passed > before.passed
                || (!before.has_unnamed_passes()
                    && after.named(Outcome::Passed).any(|test| !before.tests.contains_key(test)))
        }
        _ => tests().any(|file| file.status == Status::Added),
    };
    let passes = |check: &CheckFacts| !items.iter().any(|item| item.check.name == check.name && item.fails());
    verification.runs().filter(|(check, runs)| has_new_tests(runs) && passes(check)).collect()
}

/// With no `run` goal: whether the agent's new tests fail without its code, and in which check.
pub fn new_tests_need_the_code<'a>(
    verification: &'a Verification,
    items: &[Item],
) -> Option<(bool, &'a str)> {
    let verdicts = with_new_tests(verification, items).into_iter().filter_map(|(check, runs)| {
        let alone = Reading::new(runs, runs.tests.as_ref()?);
        let before = Reading::new(runs, &runs.baseline);
        let mut failing = alone.report().into_iter().flat_map(|report| report.named(Outcome::Failed));
        let fails = alone.failure().is_some() || failing.any(|test| before.listed(test).is_none());
        Some((fails, check.name.as_str()))
    });
    verdicts.max_by_key(|(fails, _)| *fails)
}

/// Whether running the protected part alone could change the judgement.
pub fn needs_tests_tree(verification: &Verification, items: &[Item]) -> bool {
    items.iter().any(|item| item.standing == Standing::Undecided)
        || !with_new_tests(verification, items).is_empty()
}
