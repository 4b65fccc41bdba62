//! The output of `go test`: tests first, then the line that names their package.

use crate::facts::{Naming, Outcome, TestReport};

pub fn parse(lines: &[&str]) -> Option<TestReport> {
    let mut report = TestReport::default();
    let (mut seen, mut verbose, mut ended, mut silent_passes) = (false, false, true, 0);
    let mut pending: Vec<(&str, Outcome)> = Vec::new();
    // Two modules can give their packages one path.
    let mut tests = Vec::new();
    for line in lines {
        if line.starts_with("=== RUN   ") {
            (seen, verbose, ended) = (true, true, false);
        } else if let Some(result) = test_result(line) {
            pending.push(result);
        } else if matches!(*line, "PASS" | "FAIL") {
            ended = true;
        } else if let Some((status, package, note)) = package_result(line) {
            let explained = pending.iter().any(|(_, outcome)| *outcome == Outcome::Failed);
            if status == "FAIL" && !explained {
                report.unloaded.insert(package.into());
            }
            // os.Exit(0) in the middle of the tests still gets an "ok".
            if status == "ok" && !ended {
                report.unloaded.insert(package.into());
            }
            silent_passes +=
                u64::from(status == "ok" && pending.is_empty() && !note.contains("no tests to run"));
            let mut of_package = TestReport::default();
            for (name, outcome) in pending.drain(..) {
                of_package.record(format!("{package}.{name}"), outcome);
            }
            tests.extend(of_package.tests);
            (seen, ended) = (true, true);
        }
    }
    report.tests = TestReport::of(tests).tests;
    for (name, outcome) in pending {
        report.record(name.into(), outcome);
    }
    report.finished = ended;
    crate::stack::report::count_names(&mut report);
    if !verbose {
        report.naming = Naming::Uncounted;
        report.passed += silent_passes;
    }
    seen.then_some(report)
}

/// "--- FAIL: TestX (0.00s)", maybe after output that lacked a newline.
fn test_result(line: &str) -> Option<(&str, Outcome)> {
    let (_, result) = line.strip_suffix("s)")?.rsplit_once("--- ")?;
    let (status, rest) = result.split_once(": ")?;
    let outcome = match status {
        "PASS" => Outcome::Passed,
        "SKIP" => Outcome::Skipped,
        "FAIL" => Outcome::Failed,
        _ => return None,
    };
    Some((rest.split_once(" (")?.0, outcome))
}

/// "ok  \tpackage\t0.01s", "FAIL\tpackage [build failed]", "?   \tpackage\t[no test files]"
fn package_result(line: &str) -> Option<(&str, &str, &str)> {
    let status = ["ok  \t", "FAIL\t", "?   \t"].into_iter().find(|status| line.starts_with(status))?;
    let (package, note) = line[status.len()..].split_once(['\t', ' '])?;
    let is_note = note.starts_with(|c: char| c.is_ascii_digit() || c == '[' || c == '(');
    is_note.then_some((status.trim_end(), package, note))
}
