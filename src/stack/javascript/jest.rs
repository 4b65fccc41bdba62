//! Jest's output. It names passing tests with `--verbose`, or when there is one test file.

use crate::facts::{Naming, Outcome, TestReport};
use crate::stack::report::tally;

pub fn parse(lines: &[&str]) -> Option<TestReport> {
    let mut report = TestReport::default();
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
                _ => report.record(format!("{file} › {title}"), Outcome::Failed),
            }
        } else if in_listing && line.starts_with("  ") {
            let text = line.trim_start_matches(' ');
            groups.truncate(((line.len() - text.len()) / 2).saturating_sub(1));
            match listed_test(text) {
                Some((title, outcome)) => {
                    let path: Vec<_> =
                        std::iter::once(file).chain(groups.iter().copied()).chain([title]).collect();
                    named_passes += u64::from(outcome == Outcome::Passed);
                    report.record(path.join(" › "), outcome);
                }
                None if groups.len() < 32 => groups.push(text),
                None => {}
            }
        } else {
            in_listing = false;
        }
        previous = line;
    }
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

fn without_time(text: &str) -> &str {
    let is_time = |time: &str| {
        let unit = time.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
        unit.len() < time.len() && (matches!(unit.trim_start(), "ms)" | "s)") || unit.ends_with("heap size)"))
    };
    text.rsplit_once(" (").filter(|(_, time)| is_time(time)).map_or(text, |(title, _)| title)
}
