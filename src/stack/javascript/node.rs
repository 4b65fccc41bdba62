//! `node --test`: its spec reporter, and the files that either reporter lists as if they were tests.

use crate::facts::{Outcome, TestReport};
use crate::stack::Project;
use crate::stack::report::{DEEPEST, merge};

pub fn parse(lines: &[&str]) -> Option<TestReport> {
    let (mut reports, mut tests, mut groups) = (Vec::new(), Vec::new(), Vec::new());
    let (mut in_recap, mut previous) = (false, "");
    for line in lines {
        // A test may print without a newline, and so push the mark off the start of the line.
        let (start, text) = line.split_at(line.find(['▶', '✔', '✖', '﹣', '⚠', 'ℹ']).unwrap_or(0));
        let depth = (start.len() - start.trim_end_matches(' ').len()) / 2;
        if text.starts_with("ℹ duration_ms ") {
            reports.push(TestReport { finished: true, ..TestReport::of(tests.drain(..)) });
        } else if *line == "✖ failing tests:" || line.starts_with("> ") {
            // npm announces the next package's script with ">".
            in_recap = line.starts_with('✖');
        } else if let Some(title) = text.strip_prefix("▶ ").filter(|_| depth <= groups.len()) {
            groups.truncate(depth);
            groups.extend((groups.len() < DEEPEST && without_time(title).is_none()).then_some(title));
            in_recap = false;
        } else if let Some((title, outcome)) = result(text).filter(|_| depth <= groups.len()) {
            in_recap &= previous.is_empty() || previous.starts_with("test at ");
            if !in_recap || !text.starts_with(['✖', '⚠']) {
                groups.truncate(depth);
                let path: Vec<_> = groups.iter().copied().chain([title]).collect();
                tests.push((path.join(" › "), outcome));
            }
        }
        previous = line;
    }
    merge(reports)
}

pub fn heading(line: &str) -> Option<&str> {
    let (title, outcome) = result(line.trim_start())?;
    Some(if outcome == Outcome::Failed { title } else { "" })
}

/// A file that reports no test is listed as one. For a plain script of assertions that is right. A file
/// that uses `node:test` has failed to load, or was made to exit before its tests.
pub fn discount_files(report: &mut TestReport, project: &dyn Project) {
    let is_file = |name: &&String| {
        let prefix = format!("{name} › ");
        name.rsplit_once('.').is_some_and(|(_, end)| crate::stack::among(super::EXTENSIONS, end))
            && !name.contains('›')
            && report.tests.range(prefix.clone()..).next().is_none_or(|(next, _)| !next.starts_with(&prefix))
            && project.read(name).is_some_and(|text| text.contains("node:test"))
    };
    let files: Vec<_> = report.tests.keys().filter(is_file).cloned().collect();
    for file in files {
        match report.tests.remove(&file) {
            Some(Outcome::Failed) => {
                report.failed = report.failed.saturating_sub(1);
                report.unloaded.insert(file);
            }
            _ => {
                report.passed = report.passed.saturating_sub(1);
                report.skipped += 1;
                report.record(file, Outcome::Skipped);
            }
        }
    }
}

/// "✔ adds (3.07ms)", "﹣ slow (0.2ms) # SKIP"
fn result(text: &str) -> Option<(&str, Outcome)> {
    let (mark, rest) = text.split_once(' ')?;
    let outcome = match mark {
        "✔" => Outcome::Passed,
        "✖" => Outcome::Failed,
        "﹣" | "⚠" => Outcome::Skipped,
        _ => return None,
    };
    match rest.rfind("ms) # ") {
        Some(at) => Some((without_time(&rest[..at + "ms)".len()])?, Outcome::Skipped)),
        None => Some((without_time(rest)?, outcome)),
    }
}

fn without_time(text: &str) -> Option<&str> {
    let (title, time) = text.strip_suffix("ms)")?.rsplit_once(" (")?;
    time.parse::<f64>().is_ok().then_some(title)
}
