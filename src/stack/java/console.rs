//! JUnit without a build tool: the tree of the console launcher, and JUnit 4's `JUnitCore`.

use crate::facts::{Naming, Outcome, TestReport};
use crate::stack::report::{DEEPEST, merge};

const MARKS: &[(&str, Outcome)] = &[
    (" ✔", Outcome::Passed),
    (" ✘", Outcome::Failed),
    (" ↷", Outcome::Skipped),
    (" ■", Outcome::Skipped),
    (" [OK]", Outcome::Passed),
    (" [X]", Outcome::Failed),
    (" [S]", Outcome::Skipped),
    (" [A]", Outcome::Skipped),
];

struct Node<'a> {
    depth: usize,
    title: &'a str,
    outcome: Outcome,
}

pub fn launcher(lines: &[&str]) -> Option<TestReport> {
    let (mut reports, mut nodes) = (Vec::new(), Vec::new());
    for (at, line) in lines.iter().enumerate() {
        if line.starts_with("Test run finished after ") {
            reports.extend(close(&std::mem::take(&mut nodes), &lines[at..lines.len().min(at + 13)]));
        } else {
            nodes.extend(node(line));
        }
    }
    merge(reports)
}

/// "  JUnit Jupiter:ShopTest:total()" or "1) total(ShopTest)", before what went wrong.
pub fn heading(line: &str) -> Option<&str> {
    if line.starts_with("Test run finished after ") || line == "FAILURES!!!" {
        return Some("");
    }
    let in_list = line.strip_prefix("  JUnit ").and_then(|path| path.split_once(':')).map(|(_, test)| test);
    in_list.or(node(line).map(|node| node.title)).or(core_failure(line).map(|(method, _)| method))
}

/// "   │  ├─ total() ✘ expected 3", or "| | +-- total() [X] expected 3"
fn node(line: &str) -> Option<Node<'_>> {
    let branch = line.trim_start_matches([' ', '│', '|']);
    let width = line[..line.len() - branch.len()].chars().count();
    let (text, depth) = match branch.strip_prefix("├─ ").or(branch.strip_prefix("└─ ")) {
        Some(text) => (text, width / 3),
        None => (branch.strip_prefix("+-- ").or(branch.strip_prefix("'-- "))?, width / 2),
    };
    let (at, outcome) =
        MARKS.iter().filter_map(|(mark, outcome)| Some((text.find(mark)?, *outcome))).min()?;
    (depth < DEEPEST).then_some(Node { depth, title: &text[..at], outcome })
}

/// `summary` has lines such as "[   3 tests successful   ]".
fn close(nodes: &[Node], summary: &[&str]) -> Option<TestReport> {
    let count = |words: &str| {
        let mut counts = summary.iter().filter_map(|it| it.trim_matches(['[', ']', ' ']).strip_suffix(words));
        counts.find_map(|count| count.parse::<u32>().ok()).map(u64::from)
    };
    let (mut path, mut tests, mut unloaded) = (Vec::new(), Vec::new(), Vec::new());
    for (at, node) in nodes.iter().enumerate().filter(|(_, node)| node.depth > 0) {
        path.truncate(node.depth - 1);
        path.push(node.title);
        let is_test = node.depth > 1 && nodes.get(at + 1).is_none_or(|next| next.depth <= node.depth);
        match (is_test && node.title != "initializationError", node.outcome) {
            (true, outcome) => tests.push((path.join("."), outcome)),
            (false, Outcome::Failed) => unloaded.push(path.join(".")),
            (false, _) => {}
        }
    }
    let mut report = TestReport { finished: true, ..TestReport::of(tests) };
    let (passed, failed) = (count(" tests successful")?, count(" tests failed")?);
    // Without the tree, not even the failures have names.
    if report.passed < passed || (nodes.is_empty() && failed > 0) {
        return None;
    }
    report.unloaded.extend(unloaded);
    Some(report)
}

pub fn core(lines: &[&str]) -> Option<TestReport> {
    let (mut reports, mut open) = (Vec::new(), None::<TestReport>);
    for line in lines {
        if line.starts_with("JUnit version ") {
            reports.extend(open.replace(TestReport { naming: Naming::Failures, ..TestReport::default() }));
        } else if let Some((report, (method, class))) = open.as_mut().zip(core_failure(line)) {
            match method {
                "initializationError" => drop(report.unloaded.insert(class.into())),
                _ => report.record(format!("{class}.{method}"), Outcome::Failed),
            }
        } else if let Some((ran, failed)) = core_counts(line)
            && let Some(report) = open.take()
        {
            let passed = ran.saturating_sub(failed);
            let failed = failed.saturating_sub(report.unloaded.len() as u64);
            reports.push(TestReport { finished: true, passed, failed, ..report });
        }
    }
    reports.extend(open);
    merge(reports)
}

/// "1) total(shop.ShopTest)"
fn core_failure(line: &str) -> Option<(&str, &str)> {
    let (number, test) = line.strip_suffix(')')?.split_once(") ")?;
    test.rsplit_once('(').filter(|_| number.parse::<u32>().is_ok())
}

/// "OK (3 tests)", or "Tests run: 3,  Failures: 1"
fn core_counts(line: &str) -> Option<(u64, u64)> {
    let passing = line.strip_prefix("OK (").and_then(|it| it.split_once(" test")).map(|(ran, _)| (ran, "0"));
    let (ran, failed) = passing.or_else(|| line.strip_prefix("Tests run: ")?.split_once(",  Failures: "))?;
    Some((ran.parse::<u32>().ok()?.into(), failed.parse::<u32>().ok()?.into()))
}
