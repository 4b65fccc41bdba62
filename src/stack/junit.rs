//! JUnit XML, in the dialects that test runners write.

use std::collections::BTreeMap;

use quick_xml::events::{BytesStart, Event};
use quick_xml::{Reader, XmlVersion};

use crate::error::{Problem, Result};
use crate::facts::{Outcome, TestReport};

struct Case {
    name: String,
    outcome: Outcome,
    /// It stands for a file or package that could not be loaded.
    unloaded: bool,
    /// Surefire and Gradle report a class that could not be set up under such a name.
    is_set_up: bool,
    depth: usize,
}

pub fn from_junit(xml: &str) -> Result<TestReport> {
    let mut reader = Reader::from_str(xml);
    reader.config_mut().expand_empty_elements = true;
    let mut report = TestReport::default();
    let (mut depth, mut admits_failure, mut open) = (0, false, None::<Case>);
    // A name that comes twice in a suite is one test: tried again, or with an error after its failure.
    let (mut suite, mut cases) = (0_usize, BTreeMap::new());
    let mut suites = BTreeMap::new();
    loop {
        match reader.read_event()? {
            Event::Start(element) => {
                depth += 1;
                match (element.local_name().as_ref(), &mut open) {
                    ("testsuite" | "testsuites", _) => {
                        let next = suites.len();
                        suite = *suites.entry(attribute(&element, "name")?).or_insert(next);
                        let count =
                            |name| attribute(&element, name).map(|count| count.parse().unwrap_or(0_u64));
                        admits_failure |= count("failures")? > 0 || count("errors")? > 0;
                    }
                    _ if depth == 1 => return Err(Problem::new("its root is not a test suite")),
                    ("testcase", None) => open = Some(Case::new(&element, depth)?),
                    ("failure" | "error", Some(case)) => {
                        case.outcome = Outcome::Failed;
                        case.unloaded |=
                            attribute(&element, "message")? == "collection failure" || case.is_set_up;
                    }
                    ("failure" | "error", None) => admits_failure = true,
                    ("skipped", Some(case)) => {
                        case.outcome = case.outcome.max(Outcome::Skipped);
                        // Before version 5, pytest says so in the message.
                        if attribute(&element, "type")? == "pytest.xfail"
                            || attribute(&element, "message")? == "expected test failure"
                        {
                            report.expected_failures.insert(case.name.clone());
                        }
                    }
                    _ => {}
                }
            }
            Event::End(_) => {
                match open.take_if(|case| case.depth == depth) {
                    Some(case) if case.unloaded => drop(report.unloaded.insert(case.name)),
                    Some(case) => {
                        let known = cases.entry((case.name, suite)).or_insert(case.outcome);
                        *known = case.outcome.max(*known);
                    }
                    None => {}
                }
                depth = depth.saturating_sub(1);
                report.finished = true;
            }
            Event::Eof if depth > 0 => return Err(Problem::new("it ends inside an element")),
            Event::Eof if !report.finished => return Err(Problem::new("it holds no test suite")),
            Event::Eof => break,
            _ => {}
        }
    }
    let tests = TestReport::of(cases.into_iter().map(|((name, _), outcome)| (name, outcome)));
    let mut report = TestReport {
        finished: true,
        unloaded: report.unloaded,
        expected_failures: report.expected_failures,
        ..tests
    };
    if admits_failure && !report.has_failures() {
        report.failed = 1;
    }
    Ok(report)
}

impl Case {
    fn new(element: &BytesStart, depth: usize) -> Result<Self> {
        let (class, name) = (attribute(element, "classname")?, attribute(element, "name")?);
        let outcome = match attribute(element, "status")?.as_str() {
            "fail" | "failed" | "error" => Outcome::Failed,
            "notrun" | "disabled" | "skipped" => Outcome::Skipped,
            _ => Outcome::Passed,
        };
        let unloaded = class.ends_with("._FailedTest") || name.ends_with("[build failed]");
        let is_set_up = ["", "initializationError", "classMethod"].contains(&name.as_str())
            || (class == name && name.ends_with("Test") && !name.contains(' '));
        let name = if class.is_empty() || class == name { name } else { format!("{class}.{name}") };
        Ok(Self { name, outcome, unloaded, is_set_up, depth })
    }
}

fn attribute(element: &BytesStart, name: &str) -> Result<String> {
    match element.try_get_attribute(name)? {
        Some(attribute) => Ok(attribute.normalized_value(XmlVersion::Explicit1_0)?.trim().into()),
        None => Ok(String::new()),
    }
}
