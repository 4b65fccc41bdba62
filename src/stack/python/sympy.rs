//! SymPy's own runner, `bin/test --verbose`, which SWE-bench's images use in place of pytest.

use crate::facts::{Outcome, TestReport};

pub fn parse(lines: &[&str]) -> Option<TestReport> {
    let start =
        lines.iter().position(|line| line.starts_with('=') && line.contains(" test process starts "))?;
    let mut report = TestReport::default();
    let (mut file, mut open) = ("", None);
    for line in &lines[start..] {
        let line = line.trim_end_matches("[OK]").trim_end_matches("[FAIL]").trim_end();
        if line.trim_start_matches(['=', ' ']).starts_with("tests finished:") {
            report.finished = true;
            let admitted = crate::stack::report::tally(
                line.rsplit(':').next().unwrap_or_default(),
                &["failed", "exceptions"],
            );
            report.failed = report.failed.max(admitted);
        } else if let Some((path, count)) = line.split_once(".py[").filter(|(path, _)| !path.contains(' ')) {
            file = &line[..path.len() + ".py".len()];
            if count.starts_with('?') {
                report.unloaded.insert(file.into());
            }
        } else if line.starts_with("____") {
            open = None;
        } else {
            // What a test prints comes between its name and its status.
            if line.starts_with("test_") {
                open = line.split(' ').next();
            }
            let outcome = match line.rsplit(' ').next() {
                Some("ok" | "X") => Outcome::Passed,
                Some("F" | "E") => Outcome::Failed,
                Some("f" | "s" | "w" | "T" | "K") => Outcome::Skipped,
                _ => continue,
            };
            if let Some(name) = open.take() {
                report.record(format!("{file}::{name}"), outcome);
            }
        }
    }
    let admitted = report.failed;
    crate::stack::report::count_names(&mut report);
    if !report.has_failures() {
        report.failed = admitted;
    }
    Some(report)
}
