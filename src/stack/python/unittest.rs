//! The output of Python's unittest, and so of Django's runner, with or without `-v`.

use crate::facts::{Naming, Outcome, TestReport};

#[derive(Default)]
struct Session {
    report: TestReport,
    /// What `-v` announced, each with the first status that followed it.
    started: Vec<(String, Option<Outcome>)>,
    /// Modules that could not be imported, which unittest counts as tests.
    stand_ins: u64,
    /// The one whose traceback is being read.
    importing: Option<String>,
    has_details: bool,
}

pub fn parse(lines: &[&str]) -> Option<TestReport> {
    let (mut reports, mut session) = (Vec::new(), Session::default());
    let line = |at: usize| lines.get(at).copied().unwrap_or_default();
    for (at, text) in lines.iter().enumerate() {
        if let Some(ran) = ran(text) {
            // Django may say that it is destroying its databases first.
            let verdict = (at + 1..at + 6).map(line).find(|line| {
                ["OK", "FAILED", "NO TESTS RAN"].contains(&line.split(" (").next().unwrap_or_default())
            });
            reports.extend(verdict.map(|verdict| std::mem::take(&mut session).close(ran, verdict)));
        } else if text.len() == 70 && text.bytes().all(|byte| byte == b'=') {
            session.read_heading(line(at + 1));
        } else if session.has_details {
            session.read_traceback(text);
        } else {
            session.read_progress(text, line(at + 1));
        }
    }
    if session.started.iter().any(|(name, _)| name.contains(".test")) {
        for (name, status) in session.started {
            session.report.record(name, status.unwrap_or(Outcome::Failed));
        }
        crate::stack::report::count_names(&mut session.report);
        reports.push(session.report);
    }
    crate::stack::report::merge(reports)
}

/// A line of `-v`, or the title of a failure's details.
pub fn heading(line: &str) -> Option<&str> {
    if ran(line).is_some() {
        return Some("");
    }
    let text = line.strip_prefix("FAIL: ").or(line.strip_prefix("ERROR: ")).unwrap_or(line);
    let heading = Heading::of(text).filter(|heading| !heading.method.ends_with(':'))?;
    Some(&text[..text.len() - heading.rest.len()])
}

/// "Ran 3 tests in 0.001s"
fn ran(line: &str) -> Option<u64> {
    let (count, rest) = line.strip_prefix("Ran ")?.split_once(" test")?;
    count.parse::<u32>().ok().filter(|_| rest.contains(" in ")).map(u64::from)
}

/// "test_x (module.Class)", which Python 3.11 writes "test_x (module.Class.test_x)".
struct Heading<'a> {
    method: &'a str,
    class: &'a str,
    rest: &'a str,
}

impl<'a> Heading<'a> {
    fn of(text: &'a str) -> Option<Self> {
        let (method, text) = text.split_once(" (")?;
        let (path, rest) = text.split_once(')')?;
        let class = path.strip_suffix(method).and_then(|class| class.strip_suffix('.')).unwrap_or(path);
        // "FAILED (failures=1)" ends a run, and may stand before the next one's first line.
        let is_name =
            |name: &str| !name.is_empty() && !name.contains(' ') && !["OK", "FAILED"].contains(&name);
        (is_name(method) && is_name(class)).then_some(Self { method, class, rest })
    }

    fn name(&self) -> String {
        format!("{}.{}", self.class, self.method)
    }

    fn is_module(&self) -> bool {
        self.class.starts_with("unittest.loader.")
    }

    fn is_fixture(&self) -> bool {
        ["setUpClass", "setUpModule", "tearDownClass", "tearDownModule"].contains(&self.method)
    }
}

fn status(text: &str) -> Option<Outcome> {
    match text {
        "ok" => Some(Outcome::Passed),
        "FAIL" | "ERROR" | "unexpected success" => Some(Outcome::Failed),
        _ if text.ends_with("expected failure")
            || text.contains("skipped '")
            || text.contains("skipped \"") =>
        {
            Some(Outcome::Skipped)
        }
        _ => None,
    }
}

/// Splits at the dots that come before a status.
fn at_dots(text: &str) -> Option<(&str, &str)> {
    text.split_once(" ... ").or_else(|| Some((text.strip_suffix(" ...")?, "")))
}

impl Session {
    fn read_progress(&mut self, mut text: &str, next: &str) {
        // A test with subtests leaves its line open, and the next test starts on it.
        while let Some(heading) = Heading::of(text) {
            match (at_dots(heading.rest), at_dots(next)) {
                (Some(("", after)), _) => text = after,
                (None, Some((description, _))) if heading.rest.is_empty() => {
                    self.report.aliases.insert(description.trim().into(), heading.name());
                    text = "";
                }
                _ => return,
            }
            if !heading.is_module() && !heading.is_fixture() {
                self.started.push((heading.name(), None));
            }
        }
        if let Some((name, seen @ None)) = self.started.last_mut() {
            match at_dots(text) {
                Some((description, after)) if self.report.aliases.get(description.trim()) == Some(name) => {
                    *seen = status(after);
                    if !after.contains(" ... ") || Heading::of(after).is_some() {
                        self.read_progress(after, next);
                    }
                }
                _ => *seen = status(text),
            }
        }
    }

    fn read_heading(&mut self, line: &str) {
        let text =
            ["FAIL: ", "ERROR: ", "UNEXPECTED SUCCESS: "].iter().find_map(|start| line.strip_prefix(start));
        let Some(heading) = text.and_then(Heading::of) else { return };
        self.has_details = true;
        self.importing = heading.is_module().then(|| heading.method.into());
        if heading.is_module() {
            self.stand_ins += 1;
            self.report.unloaded.insert(heading.method.into());
        } else if heading.is_fixture() {
            self.report.unloaded.insert(heading.class.into());
        } else {
            self.report.record(heading.name(), Outcome::Failed);
        }
    }

    /// A test module that does not exist yet holds no failing test.
    fn read_traceback(&mut self, line: &str) {
        if let Some(module) = &self.importing
            && let Some(missing) = line.strip_prefix("ModuleNotFoundError: No module named '")
            && missing.trim_end_matches('\'').rsplit('.').next() == Some(module)
        {
            self.report.unloaded.remove(module);
        }
    }

    fn close(self, ran: u64, verdict: &str) -> TestReport {
        let count = |word: &str| -> u64 {
            let parts = verdict.split(['(', ',', ')']).filter_map(|part| part.trim().split_once('='));
            parts
                .filter(|(name, _)| *name == word)
                .filter_map(|(_, count)| count.parse::<u32>().ok())
                .map(u64::from)
                .sum()
        };
        let mut report = self.report;
        report.naming = if self.started.is_empty() { Naming::Failures } else { Naming::All };
        let has_failed = verdict.starts_with("FAILED");
        for (name, status) in self.started {
            // A test's own output can cover its "ok", or look like "ERROR". The details tell.
            let status =
                status.filter(|status| *status != Outcome::Failed || (has_failed && !self.has_details));
            report.record(name, status.unwrap_or(Outcome::Passed));
        }
        report.finished = true;
        report.failed = report.named(Outcome::Failed).count() as u64;
        if has_failed && report.failed == 0 && !self.has_details {
            report.failed = (count("failures") + count("errors")).max(1);
        }
        report.skipped = count("skipped") + count("expected failures");
        report.passed = match report.naming {
            Naming::All => report.named(Outcome::Passed).count() as u64,
            _ => 0,
        }
        .max(ran.saturating_sub(report.failed + report.skipped + self.stand_ins));
        report
    }
}
