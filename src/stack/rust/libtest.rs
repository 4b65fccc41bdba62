//! The output of `cargo test`: one libtest run for each test binary.

use crate::facts::{Naming, Outcome, TestReport};
use crate::stack::report::tally;

pub fn parse(lines: &[&str]) -> Option<TestReport> {
    // `report` holds the tests of the running binary, with their line numbers.
    let (mut report, mut tests) = (TestReport::default(), Vec::new());
    let (mut seen, mut running, mut crashed) = (false, false, false);
    let (mut binary, mut failures, mut in_details) = (String::new(), Vec::new(), false);
    let (mut named_passes, mut unsettled) = (0, None);
    for line in lines {
        if let Some(name) = binary_name(line) {
            tests.extend(std::mem::take(&mut report.tests));
            (binary, seen) = (format!("{name}::"), true);
        } else if let Some((_, summary)) =
            line.strip_prefix("test result: ").and_then(|it| it.split_once(". "))
        {
            // With --nocapture, a test's own output can hide its "ok".
            if let Some(name) = unsettled.take() {
                report.record(name, Outcome::Passed);
            }
            for name in failures.drain(..) {
                let name = test_name(&binary, name);
                // The list of failures may leave out that a doctest is only compiled.
                let mut compiled =
                    [" - compile", " - compile fail"].into_iter().map(|mode| format!("{name}{mode}"));
                let name = compiled.find(|name| report.tests.contains_key(name)).unwrap_or(name);
                report.record(name, Outcome::Failed);
            }
            tests.extend(std::mem::take(&mut report.tests));
            report.passed += tally(summary, &["passed"]);
            report.failed += tally(summary, &["failed"]);
            report.skipped += tally(summary, &["ignored"]);
            (seen, running, in_details) = (true, false, false);
        } else if *line == "failures:" {
            // The second of these lists the names.
            failures.clear();
            in_details = true;
        } else if in_details {
            failures.extend(line.strip_prefix("    "));
        } else if line.strip_prefix("running ").is_some_and(|count| tally(count, &["test", "tests"]) > 0) {
            crashed |= running;
            running = true;
        } else if let Some((name, status)) = line.strip_prefix("test ").and_then(|it| it.split_once(" ...")) {
            let outcome = match status.trim() {
                "ok" => Some(Outcome::Passed),
                "FAILED" => Some(Outcome::Failed),
                status if status.starts_with("ignored") => Some(Outcome::Skipped),
                _ => None,
            };
            named_passes += u64::from(outcome.is_none_or(|outcome| outcome == Outcome::Passed));
            if let Some(name) = unsettled.take() {
                report.record(name, Outcome::Passed);
            }
            match outcome {
                Some(outcome) => report.record(test_name(&binary, name), outcome),
                None => unsettled = Some(test_name(&binary, name)),
            }
        }
    }
    let tests = tests.into_iter().chain(report.tests).map(|(name, outcome)| (without_line(&name), outcome));
    report.tests = TestReport::of(tests).tests;
    report.finished = !running && !crashed && lines.iter().any(|line| line.starts_with("test result: "));
    report.naming = match named_passes {
        0 => Naming::Failures,
        named if named < report.passed => Naming::FailuresThisTime,
        _ => Naming::All,
    };
    seen.then_some(report)
}

/// From "Running tests/api.rs (target/debug/deps/api-0f3a)", or "Doc-tests shop".
fn binary_name(line: &str) -> Option<&str> {
    let line = line.strip_prefix("   ")?.trim_start();
    line.strip_prefix("Doc-tests ").or_else(|| {
        let (_, file) = line.strip_prefix("Running ")?.rsplit_once("/deps/")?;
        Some(file.rsplit_once('-')?.0).filter(|_| !line.contains('`'))
    })
}

fn test_name(binary: &str, name: &str) -> String {
    format!("{binary}{}", name.trim_end_matches(" - should panic"))
}

/// Any edit above a doctest moves its line. One that is only compiled keeps " - compile", and so is
/// not the test that was run.
fn without_line(name: &str) -> String {
    let parts = name.split_once(" (line ").and_then(|(item, rest)| Some((item, rest.split_once(')')?.1)));
    parts.map_or(name.into(), |(item, mode)| format!("{item}{mode}"))
}
