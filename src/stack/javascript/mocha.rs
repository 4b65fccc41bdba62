//! The reporters of Mocha that are meant for people: spec names every test, dot only the failures.
//!
//! A test goes by its own title. What tests print is indented like a suite's, and would get into names.

use std::collections::HashMap;

use crate::facts::{Naming, Outcome, TestReport};
use crate::stack::report::merge;

pub fn parse(lines: &[&str]) -> Option<TestReport> {
    let summaries: Vec<_> = (0..lines.len()).filter(|at| passing(lines[*at]).is_some()).collect();
    let starts = std::iter::once(0).chain(summaries.iter().copied());
    let ends = summaries.iter().copied().skip(1).chain([lines.len()]);
    let runs = starts.zip(&summaries).zip(ends);
    merge(runs.map(|((start, at), end)| run(&lines[start..*at], &lines[*at..end])).collect())
}

/// The last line of a failure's title, which stands on one line for each suite around it.
pub fn heading(line: &str) -> Option<&str> {
    let text = line.trim_start_matches(' ');
    let indent = line.len() - text.len();
    match numbered(text) {
        Some((_, title)) if indent == 2 => Some(title.strip_suffix(':').unwrap_or_default()),
        _ => text.strip_suffix(':').filter(|_| indent >= 7 && indent % 2 == 1),
    }
}

/// `"before all" hook for "adds"`, which is reported like a test only while it fails.
pub fn is_hook(title: &str) -> bool {
    let hooks = ["\"before all\" hook", "\"before each\" hook", "\"after all\" hook", "\"after each\" hook"];
    hooks.iter().any(|hook| title.contains(hook)) || title.contains("Uncaught error outside test suite")
}

fn run<'a>(listing: &[&'a str], summary: &[&'a str]) -> TestReport {
    let count = |word: &str| {
        let counts = summary.iter().take(3).filter_map(|line| line.trim_start().strip_suffix(word));
        counts.filter_map(|count| count.parse::<u32>().ok()).map(u64::from).sum::<u64>()
    };
    let (passed, skipped, failed) = (passing(summary[0]).unwrap_or(0), count(" pending"), count(" failing"));
    // Marks that do not add up to the summary are partly the tests' own output.
    let marked = |marks: &[&str], expected: u64| {
        let texts = listing.iter().filter_map(|line| line.strip_prefix("  ")).map(str::trim_start);
        let titles: Vec<_> =
            texts.filter_map(|text| marks.iter().find_map(|mark| text.strip_prefix(mark))).collect();
        Some(titles).filter(|titles| titles.len() as u64 == expected).unwrap_or_default()
    };
    let (passes, skips) = (marked(&["✔ ", "✓ ", "√ "], passed), marked(&["- "], skipped));
    // Before version 4, the summary puts a failure's suites on the line of its title.
    let listed: HashMap<_, _> = listing.iter().filter_map(|line| numbered(line.trim_start())).collect();
    let own_title = |(title, number): (&'a str, u64)| {
        let is_end = |own: &&str| title.strip_suffix(own).is_some_and(|suites| suites.ends_with(' '));
        listed.get(&number).copied().filter(is_end).unwrap_or(title)
    };
    let (hooks, failures): (Vec<_>, Vec<_>) =
        failures(summary, failed).into_iter().zip(1..).map(own_title).partition(|title| is_hook(title));

    let tests = (passes.iter().map(|title| (super::without_time(title), Outcome::Passed)))
        .chain(skips.iter().map(|title| (*title, Outcome::Skipped)))
        .chain(failures.iter().map(|title| (*title, Outcome::Failed)));
    TestReport {
        unloaded: hooks.iter().map(|hook| hook.to_string()).collect(),
        finished: true,
        naming: if (passes.len() as u64) < passed { Naming::FailuresThisTime } else { Naming::All },
        passed,
        skipped,
        failed: failed.saturating_sub(hooks.len() as u64),
        ..TestReport::of(tests.map(|(title, outcome)| (title.to_string(), outcome)))
    }
}

fn failures<'a>(summary: &[&'a str], count: u64) -> Vec<&'a str> {
    let (mut titles, mut is_open) = (Vec::new(), false);
    for line in summary {
        let next = line.strip_prefix("  ").and_then(numbered);
        let next = next.filter(|(number, _)| *number == titles.len() as u64 + 1 && *number <= count);
        is_open |= next.is_some();
        let text = next.map_or(line.trim_start(), |(_, title)| title);
        if let Some(title) = text.strip_suffix(':').filter(|_| is_open) {
            titles.push(title);
            is_open = false;
        }
    }
    titles
}

fn numbered(text: &str) -> Option<(u64, &str)> {
    let (number, title) = text.split_once(") ")?;
    Some((number.parse().ok()?, title))
}

/// "  3 passing (7ms)"
fn passing(line: &str) -> Option<u64> {
    let (count, time) = line.strip_prefix("  ")?.split_once(" passing (")?;
    count.parse::<u32>().ok().filter(|_| time.ends_with(')')).map(u64::from)
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_old_summary_names_a_failure_as_the_listing_does() {
        let lines = ["  fare", "    1) is long", "  0 passing (1ms)", "  1 failing", "  1) fare is long:"];
        let report = super::parse(&lines).unwrap();
        assert_eq!(report.named(super::Outcome::Failed).collect::<Vec<_>>(), ["is long"]);
    }
}
