//! A result's `checks`: a row for each check, then rows for its most telling tests.

use super::three_trees::{Item, Standing};
use super::wording::{clip, count};
use super::{CheckResult, Role};
use crate::facts::Outcome;

/// Rows for the tests of one check. `facts.json` has them all.
const TEST_ROWS: usize = 100;

pub fn checks(items: &[Item]) -> Vec<CheckResult> {
    let mut rows = Vec::new();
    for group in items.chunk_by(|_, next| next.test.is_some()) {
        let mut tests: Vec<_> = group[1..].iter().collect();
        tests.sort_by_key(|test| {
            let fails = test.whole == Some(Outcome::Failed);
            (!test.is_unmet(), test.role != Role::Goal, !fails, test.role != Role::Guard)
        });
        rows.push(check_row(group));
        rows.extend(tests.into_iter().take(TEST_ROWS).map(|test| CheckResult {
            name: clip(test.test.unwrap_or_default(), 300),
            role: test.role,
            passed: test.standing.is_met(),
            before: test.before,
            detail: detail(test),
        }));
    }
    rows
}

fn check_row(group: &[Item]) -> CheckResult {
    let (own, tests) = (&group[0], &group[1..]);
    let has_goal = group.iter().any(|item| item.role == Role::Goal);
    let mut details = vec![detail(own)];
    if let (Some(runs), Some(_)) = (own.runs(), &own.failure) {
        details.push(clip(&runs.whole().last_line, 200));
    }
    if own.runs().is_some_and(|runs| runs.collided.is_some()) {
        details.push("judged without the agent's own tests, which collide with hidden ones".into());
    }
    for (role, noun) in [(Role::Goal, "goal"), (Role::Guard, "guard")] {
        let with_role = || tests.iter().filter(|test| test.role == role);
        if with_role().next().is_some() {
            let met = with_role().filter(|test| test.standing.is_met()).count();
            details.push(format!("{met} of {} met", count(with_role().count(), noun)));
        }
    }
    if tests.len() > TEST_ROWS {
        details.push(format!("{} only in facts.json", count(tests.len() - TEST_ROWS, "test")));
    }
    details.retain(|detail| !detail.is_empty());
    CheckResult {
        name: own.check.name.clone(),
        role: if has_goal { Role::Goal } else { own.role },
        passed: !group.iter().any(Item::is_unmet),
        before: own.before.map(|before| before && !has_goal),
        detail: details.join("; "),
    }
}

fn detail(item: &Item) -> String {
    if item.standing == Standing::Accepted {
        return "moved, or changed along with the code".into();
    }
    if let (Some(failure), Some(obstacle)) = (&item.failure, item.obstacle) {
        return clip(&format!("{failure}: {obstacle}"), 600);
    }
    let passes_but = match item.standing {
        Standing::Tampered | Standing::Undecided | Standing::Changed => {
            "passes only with the patch's changes to the tests"
        }
        Standing::Vacuous => "passes with the new tests alone, without the code",
        Standing::SelfTested => "passes by the agent's own tests",
        _ if item.flaky_before || item.standing == Standing::Unsteady => "passes or fails by chance",
        _ => "",
    };
    item.failure.clone().unwrap_or_else(|| passes_but.into())
}
