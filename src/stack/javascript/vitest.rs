//! Vitest's output. The verbose reporter names every test; the others name failures in full.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use regex::Regex;

use crate::facts::{Naming, Outcome, TestReport};
use crate::stack::report::{merge, tally, with_failures};

#[derive(Default)]
struct Run {
    listed: Vec<(String, Outcome)>,
    failures: BTreeSet<String>,
    unloaded: BTreeSet<String>,
    in_failed_suites: bool,
}

/// Removes the lines that Jest's parser would take for its own.
pub fn parse(lines: &mut Vec<&str>) -> Option<TestReport> {
    let (mut reports, mut open, mut previous) = (Vec::new(), None::<Run>, "");
    lines.retain(|line| {
        let counts = line.strip_prefix("      Tests  ").filter(|_| previous.starts_with(" Test Files  "));
        previous = line;
        if line.starts_with(" RUN  v") || line.starts_with(" DEV  v") {
            reports.extend(open.replace(Run::default()).map(|run| run.close(None)));
        } else if let Some(counts) = counts.or(line.starts_with("No test files found").then_some("")) {
            reports.extend(open.take().map(|run| run.close(Some(counts))));
        } else if let Some(run) = &mut open {
            run.read(line);
            return !line.starts_with(" FAIL ");
        }
        true
    });
    // Without a summary, a reporter that writes only to a file looks like a run that stopped short.
    reports.extend(open.filter(|run| !run.listed.is_empty()).map(|run| run.close(None)));
    merge(reports)
}

pub fn heading(line: &str) -> Option<&str> {
    let listed = line.strip_prefix(" × ").map(without_notes);
    listed.or(line.strip_prefix(" FAIL  ")).or(line.starts_with(" Test Files  ").then_some(""))
}

fn without_notes(title: &str) -> &str {
    static NOTES: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"( +[0-9]+ ?ms| \((retry|repeat) x[0-9]+\)| [0-9]+ MB heap used)+$")
            .expect("a valid pattern")
    });
    NOTES.find(title).map_or(title, |notes| &title[..notes.start()])
}

/// A title may itself end like a duration, and the list of failures gives it without one.
fn name(title: &str) -> String {
    without_notes(title).replace(" > ", " › ")
}

impl Run {
    fn read(&mut self, line: &str) {
        if line.starts_with('⎯') && line.contains(" Failed ") {
            self.in_failed_suites = line.contains(" Failed Suites ");
        } else if let Some(title) = line.strip_prefix(" FAIL  ") {
            match self.in_failed_suites {
                true => self.unloaded.insert(name(title.split(" [ ").next().unwrap_or(title))),
                false => self.failures.insert(name(title)),
            };
        } else if let Some((mark, title)) = line.strip_prefix(' ').and_then(|text| text.split_once(' '))
            && title.contains(" > ")
        {
            let outcome = match mark {
                "✓" => Outcome::Passed,
                "×" => Outcome::Failed,
                "↓" | "□" => Outcome::Skipped,
                _ => return,
            };
            self.listed.push((name(title), outcome));
        }
    }

    /// `counts` is "1 failed | 2 passed (3)".
    fn close(self, counts: Option<&str>) -> TestReport {
        let mut report = TestReport::of(with_failures(self.listed, self.failures));
        report.unloaded = self.unloaded;
        if let Some(counts) = counts.and_then(|counts| counts.split(" (").next()) {
            let (counts, named) = (counts.replace('|', ","), report.passed);
            report.finished = true;
            report.passed = tally(&counts, &["passed"]);
            report.failed = tally(&counts, &["failed"]);
            report.skipped = tally(&counts, &["skipped", "todo"]);
            report.naming = if named < report.passed { Naming::FailuresThisTime } else { Naming::All };
        }
        report
    }
}
