//! Per-test results from what a test runner printed. All of it is untrusted.

use std::collections::BTreeSet;

use super::{ALL, Project, among, expects_tests, tap, tasks};
use crate::facts::{Naming, Outcome, TestReport, printed_name};
use crate::shell::Step;

/// No test's name is longer. Skipping such lines bounds the work that one line can cause.
pub(super) const LONGEST_LINE: usize = 4096;
/// Groups of tests that lie deeper are left out of names, for the same reason.
pub(super) const DEEPEST: usize = 16;

/// `None` when no known runner shows in the output of `steps`. They may have run several.
pub fn from_output(output: &str, truncated: bool, steps: &[Step]) -> Option<TestReport> {
    let mut lines = output.lines().filter(|line| line.len() <= LONGEST_LINE).map(str::trim_end).collect();
    let mut reports: Vec<_> = ALL.iter().flat_map(|stack| stack.read(&mut lines, steps)).collect();
    // Any program can print TAP, the product too.
    if steps.iter().any(tasks::may_print_tap) {
        reports.extend(tap::parse(&lines));
    }
    let mut report = merge(reports)?;
    if tries_again(steps) {
        for (name, outcome) in std::mem::take(&mut report.tests) {
            report.record(printed_name(&name).into(), outcome);
        }
    }
    // A summary cannot take back a failure that was named.
    report.failed = report.failed.max(report.named(Outcome::Failed).count() as u64);
    if truncated {
        report.naming = report.naming.max(Naming::FailuresThisTime);
    }
    Some(report)
}

/// Corrects a report with what the project's files tell.
pub fn review(report: &mut TestReport, project: &dyn Project) {
    ALL.iter().for_each(|stack| stack.review(report, project));
}

/// After `pytest || pytest --lf`, or a loop that ends at a success, a name that comes twice is one test.
fn tries_again(steps: &[Step]) -> bool {
    steps.iter().any(|step| (step.is_fallback && expects_tests(step)) || among("break retry", step.program()))
}

/// Of separate runs, whose tests of one name are different tests.
pub(super) fn merge(reports: Vec<TestReport>) -> Option<TestReport> {
    let tests = reports.iter().flat_map(|report| &report.tests);
    let tests = TestReport::of(tests.map(|(name, outcome)| (printed_name(name).into(), *outcome))).tests;
    let merged = reports.into_iter().reduce(|mut first, second| {
        first.aliases.extend(second.aliases);
        first.in_order.extend(second.in_order);
        first.expected_failures.extend(second.expected_failures);
        first.unloaded.extend(second.unloaded);
        first.finished &= second.finished;
        first.naming = first.naming.max(second.naming);
        first.passed = first.passed.saturating_add(second.passed);
        first.failed = first.failed.saturating_add(second.failed);
        first.skipped = first.skipped.saturating_add(second.skipped);
        first
    })?;
    Some(TestReport { tests, ..merged })
}

/// The listed tests, and those `failures` of the details that the list lacks.
pub(super) fn with_failures(
    mut listed: Vec<(String, Outcome)>,
    mut failures: BTreeSet<String>,
) -> Vec<(String, Outcome)> {
    for (name, _) in listed.iter().filter(|(_, outcome)| *outcome == Outcome::Failed) {
        failures.remove(name);
    }
    listed.extend(failures.into_iter().map(|name| (name, Outcome::Failed)));
    listed
}

/// For a runner whose only counts are its names.
pub(super) fn count_names(report: &mut TestReport) {
    let count = |outcome| report.named(outcome).count() as u64;
    let counts = (count(Outcome::Passed), count(Outcome::Failed), count(Outcome::Skipped));
    (report.passed, report.failed, report.skipped) = counts;
}

/// The sum of the numbers before any of `words`, in a summary such as "1 failed, 2 passed".
pub(super) fn tally(summary: &str, words: &[&str]) -> u64 {
    let counts = summary.split([',', ';']).filter_map(|part| {
        let (number, word) = part.trim().split_once(' ')?;
        number.parse::<u32>().ok().filter(|_| words.contains(&word))
    });
    counts.map(u64::from).sum()
}
