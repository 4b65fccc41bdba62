//! pytest's output: the lines of `-v`, the short summary, and the closing counts.

use crate::facts::{Naming, Outcome, TestReport};
use crate::stack::report::tally;

#[derive(Default, PartialEq)]
enum Part {
    #[default]
    Progress,
    /// Tracebacks and captured output, where a test may have printed anything.
    Details,
    Summary,
}

#[derive(Default)]
struct Session {
    report: TestReport,
    part: Part,
    seen: bool,
    interrupted: bool,
    /// Sessions that a test ran, and whose output it captured.
    nested: usize,
    passed_in_progress: u64,
    passed_in_summary: u64,
    skipped_in_summary: u64,
    /// One file can have several.
    load_errors: u64,
}

/// Also returns the lines that another runner may have written.
pub fn parse<'a>(lines: &[&'a str]) -> (Option<TestReport>, Vec<&'a str>) {
    let (mut reports, mut rest, mut session) = (Vec::new(), Vec::new(), Session::default());
    for line in lines {
        let title =
            line.strip_prefix('=').filter(|_| line.ends_with('=')).map(|it| it.trim_matches(['=', ' ']));
        let counts = closing_counts(title.unwrap_or(line));
        match (title, counts) {
            (Some("test session starts"), _) if session.part == Part::Details => session.nested += 1,
            (_, Some(_)) if session.nested > 0 => session.nested -= 1,
            _ if session.nested > 0 => {}
            (_, Some(counts)) => reports.push(std::mem::take(&mut session).close(Some(counts))),
            (Some("test session starts"), _) => {
                let earlier = std::mem::replace(&mut session, Session { seen: true, ..Session::default() });
                reports.extend(earlier.seen.then(|| earlier.close(None)));
            }
            (Some("short test summary info"), _) => (session.part, session.seen) = (Part::Summary, true),
            (Some("FAILURES" | "ERRORS" | "PASSES" | "XFAILURES"), _) if line.len() >= 40 => {
                session.part = Part::Details;
            }
            _ if line.starts_with("!!!") && (line.contains("KeyboardInterrupt") || line.contains("Exit")) => {
                session.interrupted = true;
            }
            _ if session.part == Part::Details => {}
            _ if line.starts_with("ImportError while loading conftest") => {
                let unloaded = ["conftest".to_string()].into();
                reports.push(TestReport { unloaded, naming: Naming::Failures, ..TestReport::default() });
            }
            _ => {
                session.read(line);
                rest.push(*line);
            }
        }
    }
    reports.extend(session.seen.then(|| session.close(None)));
    (crate::stack::report::merge(reports), rest)
}

/// "____ Cart.test_add[1] ____", or a line of the short summary.
pub fn heading(line: &str) -> Option<&str> {
    if closing_counts(line.trim_matches(['=', ' '])).is_some() {
        return Some("");
    }
    if let Some(summary) = line.strip_prefix("FAILED ").or(line.strip_prefix("ERROR ")) {
        return Some(node_id(summary).0).filter(|id| id.contains(".py"));
    }
    let title = line.strip_prefix('_')?.trim_start_matches('_').strip_prefix(' ')?;
    let title = title.strip_suffix('_')?.trim_end_matches('_').strip_suffix(' ')?;
    let title = title.split_once(" of ").filter(|_| title.starts_with("ERROR at ")).map_or(title, |it| it.1);
    // A row of "_ _ _" only parts two frames.
    Some(title).filter(|title| !title.starts_with("_ "))
}

/// "1 failed, 2 passed in 0.12s"
fn closing_counts(line: &str) -> Option<&str> {
    const WORDS: &[&str] = &[
        "passed",
        "failed",
        "skipped",
        "deselected",
        "xfailed",
        "xpassed",
        "error",
        "errors",
        "warning",
        "warnings",
    ];
    if !line.starts_with(|c: char| c.is_ascii_digit() || c == 'n') {
        return None;
    }
    let (counts, time) = line.rsplit_once(" in ")?;
    let (seconds, _) = time.split_once('s')?;
    (seconds.trim().parse::<f64>().is_ok() && (counts == "no tests ran" || tally(counts, WORDS) > 0))
        .then_some(counts)
}

fn outcome(word: &str) -> Option<Outcome> {
    match word {
        "PASSED" | "XPASS" => Some(Outcome::Passed),
        "SKIPPED" | "XFAIL" => Some(Outcome::Skipped),
        "FAILED" | "ERROR" => Some(Outcome::Failed),
        _ => None,
    }
}

/// Splits a node id from what follows it. Only its path and its parameters can hold a space.
fn node_id(text: &str) -> (&str, &str) {
    let before_message = text.split(" - ").next().unwrap_or(text);
    let name = before_message.find("::").unwrap_or(0);
    let end = match text[name..].find([' ', '[']).map(|at| name + at) {
        Some(at) if text[at..].starts_with('[') => {
            let is_end = |end: &usize| {
                let after = &text[*end..];
                after.starts_with(" - ")
                    || after.split(' ').nth(1).and_then(outcome).is_some() && after.starts_with(' ')
            };
            let mut ends = text[at..].match_indices(']').map(|(end, _)| at + end + 1);
            ends.find(is_end).or(text.rfind(']').filter(|end| *end > at).map(|end| end + 1))
        }
        space => space,
    };
    let (id, after) = text.split_at(end.unwrap_or(text.len()));
    (id, after.trim_start())
}

impl Session {
    fn read(&mut self, line: &str) {
        if self.part == Part::Summary {
            self.read_summary(line);
        } else if line.contains("::") && !line.starts_with(' ') {
            let (id, after) = node_id(line);
            if let Some(outcome) = after.split(' ').next().and_then(outcome) {
                self.report.expected_failures.extend(after.starts_with("XFAIL").then(|| id.into()));
                self.passed_in_progress += u64::from(outcome == Outcome::Passed);
                self.report.record(id.into(), outcome);
            }
        }
    }

    fn read_summary(&mut self, line: &str) {
        let Some((word, text)) = line.split_once(' ') else { return };
        if word.starts_with("SUBFAIL") {
            if let Some(id) = text.split(' ').find(|word| word.contains("::")) {
                self.report.record(id.into(), Outcome::Failed);
            }
            return;
        }
        let Some(outcome) = outcome(word) else { return };
        let (id, _) = node_id(text);
        // Skips are folded by place, as "[3] file:line: reason", and so go unnamed.
        if let Some((count, _)) = text.strip_prefix('[').and_then(|text| text.split_once(']')) {
            self.skipped_in_summary += u64::from(count.parse::<u32>().unwrap_or(1));
        } else if word == "ERROR" && !id.contains("::") {
            self.report.unloaded.insert(id.into());
            self.load_errors += 1;
        } else {
            self.report.expected_failures.extend((word == "XFAIL").then(|| id.into()));
            self.passed_in_summary += u64::from(outcome == Outcome::Passed);
            self.report.record(id.into(), outcome);
        }
    }

    /// `-qq` prints no counts, so reaching the short summary is an end too.
    fn close(self, counts: Option<&str>) -> TestReport {
        let mut report = self.report;
        report.finished = !self.interrupted && (counts.is_some() || self.part == Part::Summary);
        crate::stack::report::count_names(&mut report);
        report.skipped += self.skipped_in_summary;
        if let Some(counts) = counts {
            let errors = tally(counts, &["error", "errors"]).saturating_sub(self.load_errors);
            report.passed = tally(counts, &["passed", "xpassed"]);
            report.failed = tally(counts, &["failed"]) + errors;
            report.skipped = tally(counts, &["skipped", "xfailed"]);
        }
        report.naming = match self.passed_in_progress.max(self.passed_in_summary) {
            0 => Naming::Failures,
            named if named < report.passed => Naming::FailuresThisTime,
            _ => Naming::All,
        };
        report
    }
}
