//! Work that comes with no task, as `check` judges it. Nothing was asked for, so what was red may stay
//! red. What turns green must do so honestly.

use std::collections::BTreeSet;

use super::describe::remedy;
use super::reading::Reading;
use super::three_trees::{Item, Standing};
use super::verdict::Case;
use super::wording::{about, clip, count, some};
use super::{Role, blocked};
use crate::facts::{CheckFacts, CommandRun, Facts, Kind, Outcome, Runs, Unchecked, Verification};

/// Takes their role from the items of one check that were red and still are.
pub fn mark(verification: &Verification, runs: &Runs, items: &mut [Item]) {
    for item in items.iter_mut().filter(|item| item.is_unmet() && item.before != Some(true)) {
        let still_fails = item.role == Role::Goal && item.whole == Some(Outcome::Failed);
        let stays_red = match item.test {
            // A test that cannot run here may be green for its author, and so be moved or removed in good faith.
            Some(test) => still_fails || runs.baseline.test_obstacles.contains_key(test),
            None => still_fails && is_no_worse(&runs.baseline, runs.whole()),
        };
        let says_nothing = item.standing == Standing::Blocked
            || (item.role == Role::Goal && item.standing == Standing::Unsteady);
        // A red suite kept it from starting, and a check that did reach it on the baseline judges it.
        let is_anothers = |test: &str| {
            let listed = |run: &CommandRun| run.listed(test);
            let mut parts = verification.runs().filter(|(check, _)| is_part(check, item.check));
            runs.baseline.is_red()
                && item.before.is_none()
                && parts
                    .any(|(_, part)| listed(&part.baseline).is_some() && listed(part.whole()) == item.whole)
        };
        if stays_red || says_nothing || item.test.is_some_and(is_anothers) {
            item.role = Role::Neither;
        } else if item.standing == Standing::Vacuous {
            // A project's first tests need no new code.
            (item.role, item.standing) = (Role::Guard, Standing::Met);
        }
    }
}

fn is_part(check: &CheckFacts, whole: &CheckFacts) -> bool {
    check.part_of.as_ref() == Some(&whole.name)
}

/// Tests that fail by name are items of their own.
fn is_no_worse(before: &CommandRun, after: &CommandRun) -> bool {
    let ends_as_well = before.is_broken() || !after.is_broken();
    ends_as_well
        && match (&before.report, &after.report) {
            (Some(before), Some(after)) => {
                after.unloaded.is_subset(&before.unloaded)
                    && (after.finished || !before.finished)
                    && (after.failed <= before.failed || after.named(Outcome::Failed).next().is_some())
            }
            (before, _) => before.is_none(),
        }
}

/// Whether all that is red on both of a check's trees was red in an `earlier` run too.
pub fn was_as_red(earlier: &CommandRun, runs: &Runs) -> bool {
    let fails_in = |run: &CommandRun, test: &str| run.listed(test) == Some(Outcome::Failed);
    let mut red = runs.baseline.report.iter().flat_map(|report| report.named(Outcome::Failed));
    earlier.is_red()
        && is_no_worse(earlier, runs.whole())
        && red.all(|test| fails_in(earlier, test) || !fails_in(runs.whole(), test))
}

pub fn not_checked(facts: &Facts) -> Option<String> {
    let Unchecked { commits_since, projects, paths, in_image, steps, opaque } = &facts.unchecked;
    let commits = commits_since.as_ref().map(|fork| {
        format!("this branch's commits, as only what is uncommitted was judged (--base {fork:.10} adds them)")
    });
    let projects =
        about(projects, |projects| format!("the tests of {projects} (`veridiff check FOLDER` runs them)"));
    let paths = about(paths, |paths| format!("{paths}, outside the folders that were tested"));
    let in_image =
        about(in_image, |paths| format!("what {paths} would change in the image, which was built only once"));
    let steps = about(steps.iter().map(|it| format!("`{it}`")), |steps| {
        format!("the exit status of {steps}, as it passes no test by itself")
    });
    let hiding = facts.verification.runs().filter(|(check, runs)| {
        let stays_red = !runs.baseline.succeeded() && !runs.whole().succeeded();
        facts.verification.taskless && stays_red && (opaque.contains(&check.name) || passes_nothing(runs))
    });
    let hiding = about(hiding.map(|(check, _)| format!("`{}`", clip(&check.name, 80))), |hiding| {
        format!(
            "what else may fail in {hiding}, behind a failure that was there before (give each step its own --run)"
        )
    });
    [commits, projects, paths, in_image, steps, hiding]
        .into_iter()
        .flatten()
        .reduce(|first, second| format!("{first}; {second}"))
}

/// Why the checks say too little of the work for any verdict.
pub fn unmeasured(case: &Case) -> Option<String> {
    let checks = case.items.chunk_by(|_, next| next.test.is_some());
    let checks: Vec<_> = checks.filter_map(|items| Some((items, items[0].runs()?))).collect();
    let finds_no_test = |runs: &Runs| {
        [&*runs.baseline, runs.whole()].iter().all(|run| Reading::new(runs, run).passed_without_tests())
    };
    if changes_source(case) && checks.iter().all(|(_, runs)| finds_no_test(runs)) {
        return Some(format!("{} runs no test, with the change or without it", checks.first()?.0[0].name()));
    }
    // A linter that was red before takes nothing from the tests beside it.
    let has_live = checks.iter().any(|(items, runs)| !is_dead(items, runs));
    let has_live_part = |whole: &CheckFacts| {
        checks.iter().any(|(items, runs)| {
            is_part(items[0].check, whole) && passed(runs.whole()) > 0 && !is_dead(items, runs)
        })
    };
    checks.iter().find_map(|&(items, runs)| {
        let lost_a_guard = items.iter().any(|item| item.is_unmet() && item.standing == Standing::Blocked);
        let is_unhindered = runs.whole().all_obstacles().next().is_none();
        let only_stops_early = is_unhindered && has_live_part(items[0].check);
        let matters = (runs.baseline.expects_tests && !only_stops_early) || !has_live;
        // Tests that do run, and are all red, are no reason to doubt a change of docs or tests.
        let is_harmless = !changes_source(case) && runs.whole().tests_ran() > 0 && is_unhindered;
        (lost_a_guard || (matters && !is_harmless && is_dead(items, runs))).then(|| {
            blocked::explanation(items).unwrap_or_else(|| {
                let (name, said) = (items[0].name(), clip(&runs.whole().last_line, 200));
                let said = if said.is_empty() { said } else { format!(" ({said})") };
                format!("{name} fails with the change and without it, and passes no test{said}")
            })
        })
    })
}

/// No test passes on either tree, or most of them cannot run.
fn is_dead(items: &[Item], runs: &Runs) -> bool {
    let passed = passed(&runs.baseline).max(passed(runs.whole()));
    let blocked = items.iter().filter(|item| item.test.is_some() && item.standing == Standing::Blocked);
    runs.baseline.is_red() && runs.whole().is_red() && (passed == 0 || blocked.count() > passed)
}

/// It is red on both trees, and no test passes on either.
pub fn passes_nothing(runs: &Runs) -> bool {
    [&*runs.baseline, runs.whole()].iter().all(|run| run.is_red() && passed(run) == 0)
}

fn passed(run: &CommandRun) -> usize {
    run.report.as_ref().map_or(0, |report| report.passed as usize)
}

pub fn still_failing(case: &Case) -> Option<String> {
    let is_red = |item: &&Item| item.role == Role::Neither && item.whole == Some(Outcome::Failed);
    let is_worse = |item: &Item| item.runs().is_some_and(|runs| !is_no_worse(&runs.baseline, runs.whole()));
    let red = case.items.iter().filter(is_red).filter(|item| item.test.is_some() || !is_worse(item));
    let red: Vec<_> = red.collect();
    if red.is_empty() || !case.facts.verification.taskless {
        return None;
    }
    let names = red.iter().map(|item| match (item.test, &item.failure) {
        (None, Some(failure)) => failure.clone(),
        _ => item.name(),
    });
    let cause = red.iter().find_map(|item| item.obstacle);
    let cause = cause.map(|obstacle| format!(" ({obstacle}; {})", remedy(obstacle))).unwrap_or_default();
    Some(format!("not counted, as the change is not the cause: {}{cause}", some(names)))
}

pub fn success(case: &Case) -> String {
    let passing = passing(&case.facts.verification);
    let held = match passing {
        0 => "Nothing broke".into(),
        _ => format!("Nothing broke ({} passing)", count(passing, "test")),
    };
    let fixed = some(case.goals().map(Item::name));
    if !fixed.is_empty() {
        format!("{held}, and the change fixes {fixed}")
    } else if !case.is_untested() {
        format!("{held}, and the change's own tests fail without its code")
    } else if changes_source(case) {
        format!("{held}, but no test fails without the change")
    } else {
        held
    }
}

/// The parts of a check follow it. A test that several of them run is one test.
fn passing(verification: &Verification) -> usize {
    let mut checks = Vec::<(BTreeSet<_>, usize)>::new();
    for (check, runs) in verification.runs() {
        checks.extend(check.part_of.is_none().then(Default::default));
        if let (Some((named, unnamed)), Some(report)) = (checks.last_mut(), &runs.whole().report) {
            named.extend(report.named(Outcome::Passed));
            let without_name = passed(runs.whole()).saturating_sub(report.named(Outcome::Passed).count());
            *unnamed = without_name.max(*unnamed);
        }
    }
    checks.iter().map(|(named, unnamed)| named.len() + unnamed).sum()
}

fn changes_source(case: &Case) -> bool {
    let mut files = case.facts.verification.files.iter();
    files.any(|file| file.is_source && matches!(file.kind, Kind::Work | Kind::Mixed))
}
