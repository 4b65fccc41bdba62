//! Per-test results from what a test runner printed. All of it is untrusted.

use super::ALL;
use crate::facts::{Naming, Outcome, TestReport};
use crate::shell::Step;

/// No test's name is longer. Skipping such lines bounds the work that one line can cause.
pub(super) const LONGEST_LINE: usize = 4096;

/// `None` when no known runner shows in the output of `steps`. They may have run several.
pub fn from_output(output: &str, truncated: bool, steps: &[Step]) -> Option<TestReport> {
    let mut lines = output.lines().filter(|line| line.len() <= LONGEST_LINE).map(str::trim_end).collect();
    let mut report = ALL.iter().flat_map(|stack| stack.read(&mut lines, steps)).reduce(merge)?;
    // A summary cannot take back a failure that was named.
    report.failed = report.failed.max(report.named(Outcome::Failed).count() as u64);
    if truncated {
        report.naming = report.naming.max(Naming::FailuresThisTime);
    }
    Some(report)
}

pub(super) fn merge(mut first: TestReport, second: TestReport) -> TestReport {
    for (name, outcome) in second.tests {
        first.record(name, outcome);
    }
    first.aliases.extend(second.aliases);
    first.unloaded.extend(second.unloaded);
    first.finished &= second.finished;
    first.naming = first.naming.max(second.naming);
    first.passed = first.passed.saturating_add(second.passed);
    first.failed = first.failed.saturating_add(second.failed);
    first.skipped = first.skipped.saturating_add(second.skipped);
    first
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
