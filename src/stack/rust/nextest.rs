//! The output of `cargo nextest run`.

use std::collections::BTreeMap;

use crate::facts::{Naming, Outcome, TestReport};
use crate::stack::report::{merge, tally};

/// Removes its lines, since it quotes libtest's output for each failure.
pub fn parse(lines: &mut Vec<&str>) -> Option<TestReport> {
    let (mut reports, mut open) = (Vec::new(), None::<BTreeMap<String, Outcome>>);
    lines.retain(|line| {
        if line.starts_with("    Starting ") && line.contains(" across ") {
            reports.extend(open.replace(BTreeMap::new()).map(TestReport::of));
        } else if let Some((_, counts)) =
            line.strip_prefix("     Summary [").and_then(|it| it.split_once(": "))
        {
            reports.extend(open.take().map(|tests| close(tests, counts)));
        } else if let Some((tests, (status, test))) = open.as_mut().zip(status(line)) {
            let name = test.replacen(' ', "::", 1);
            match (status.rsplit(' ').next().and_then(outcome), status.starts_with("TRY ")) {
                // Of a test that is tried again, the last try counts.
                (Some(outcome), true) => drop(tests.insert(name, outcome)),
                (Some(outcome), false) => {
                    let known = tests.entry(name).or_insert(outcome);
                    *known = outcome.max(*known);
                }
                (None, _) => {}
            }
        }
        open.is_none()
    });
    reports.extend(open.map(TestReport::of));
    merge(reports)
}

pub fn heading(line: &str) -> Option<&str> {
    status(line).map(|(status, test)| if status == "Summary" { "" } else { test })
}

/// "        PASS [   0.004s] (1/3) shop::api total"
fn status(line: &str) -> Option<(&str, &str)> {
    let (status, rest) = line.split_once(" [").filter(|(status, _)| status.len() == 12)?;
    let (_, test) = rest.split_once("] ")?;
    let after_count = test.strip_prefix('(').and_then(|test| test.split_once(") "));
    Some((status.trim_start(), after_count.map_or(test, |(_, test)| test).trim_start()))
}

fn outcome(status: &str) -> Option<Outcome> {
    match status {
        "PASS" | "LEAK" => Some(Outcome::Passed),
        "SKIP" => Some(Outcome::Skipped),
        "TIMEOUT" | "TMT" | "ABORT" | "ABRT" | "SEGV" | "FL+LK" => Some(Outcome::Failed),
        _ => (status.contains("FAIL") || status.starts_with("SIG")).then_some(Outcome::Failed),
    }
}

/// `counts` is "2 passed (1 flaky), 1 failed, 1 skipped".
fn close(tests: BTreeMap<String, Outcome>, counts: &str) -> TestReport {
    let mut report = TestReport { finished: true, ..TestReport::of(tests) };
    let counts = counts.replace(" (", ",(");
    let passed = tally(&counts, &["passed"]);
    report.naming = if report.passed < passed { Naming::FailuresThisTime } else { Naming::All };
    report.passed = passed;
    report.failed = tally(&counts, &["failed", "timed out", "exec failed"]);
    report.skipped = tally(&counts, &["skipped"]);
    report
}
