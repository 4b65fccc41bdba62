//! Jest's output. It names passing tests with `--verbose`, or when there is one test file.

use std::collections::BTreeSet;

use super::without_time;
use crate::facts::{Naming, Outcome, TestReport};
use crate::stack::report::{merge, tally, with_failures};

pub fn parse(lines: &[&str]) -> Option<TestReport> {
    let runs = lines.split_inclusive(|line| line.starts_with("Tests:") && line.ends_with(" total"));
    merge(runs.filter_map(run).collect())
}

fn run(lines: &[&str]) -> Option<TestReport> {
    let (mut report, mut listed, mut failures) = (TestReport::default(), Vec::new(), BTreeSet::new());
    let (mut file, mut groups, mut in_listing, mut named_passes) = ("", Vec::new(), false, 0);
    let mut previous = "";
    for line in lines {
        if let Some(path) = file_heading(line) {
            (file, in_listing) = (path, true);
            groups.clear();
        } else if let Some(counts) =
            line.strip_prefix("Tests:").filter(|_| previous.starts_with("Test Suites:"))
        {
            report.passed += tally(counts, &["passed"]);
            report.failed += tally(counts, &["failed"]);
            report.skipped += tally(counts, &["skipped", "todo"]);
            report.finished = true;
        } else if line.starts_with("No tests found, exiting with code") {
            report.finished = true;
        } else if let Some(title) = line.strip_prefix("  ● ") {
            in_listing = false;
            match title {
                "Console" => {}
                "Test suite failed to run" => drop(report.unloaded.insert(file.into())),
                _ if title.starts_with("Cannot log after tests are done") => {}
                _ => drop(failures.insert(format!("{file} › {title}"))),
            }
        } else if in_listing && line.starts_with("  ") {
            let text = line.trim_start_matches(' ');
            groups.truncate(((line.len() - text.len()) / 2).saturating_sub(1));
            match listed_test(text) {
                Some((title, outcome)) => {
                    let path: Vec<_> =
                        std::iter::once(file).chain(groups.iter().copied()).chain([title]).collect();
                    named_passes += u64::from(outcome == Outcome::Passed);
                    listed.push((path.join(" › "), outcome));
                }
                None if groups.len() < 32 => groups.push(text),
                None => {}
            }
        } else {
            in_listing = false;
        }
        previous = line;
    }
    report.tests = TestReport::of(with_failures(listed, failures)).tests;
    if named_passes < report.passed {
        report.naming = Naming::FailuresThisTime;
    }
    report.finished.then_some(report)
}

/// "PASS ./a.test.js (5.1 s)"; in colour, with a space on each side of the word.
fn file_heading(line: &str) -> Option<&str> {
    let line = line.strip_prefix(' ').unwrap_or(line);
    let path = line.strip_prefix("PASS ").or(line.strip_prefix("FAIL "))?.trim_start();
    Some(without_time(path).trim_start_matches("./"))
}

fn listed_test(text: &str) -> Option<(&str, Outcome)> {
    let (mark, title) = text.split_once(' ')?;
    match mark {
        "✓" | "√" => Some((without_time(title), Outcome::Passed)),
        "✕" | "×" => Some((without_time(title), Outcome::Failed)),
        "○" | "✎" => Some((title.split_once(' ')?.1, Outcome::Skipped)),
        _ => None,
    }
}
