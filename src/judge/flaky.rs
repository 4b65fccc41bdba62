//! What differs between runs of one tree, and so measures nothing.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::reading::Reading;
use super::targets::Subject;
use crate::facts::{CommandRun, Runs, TestReport};

pub struct Flips<'a> {
    pub before: BTreeSet<Subject<'a>>,
    /// On the whole patch, or on its code.
    pub on_patch: BTreeSet<Subject<'a>>,
}

impl<'a> Flips<'a> {
    pub fn of(runs: &'a Runs) -> Self {
        let among = |first: Option<&'a Arc<CommandRun>>, again: &'a [Arc<CommandRun>]| {
            first
                .into_iter()
                .flat_map(move |first| again.iter().flat_map(move |other| flips(runs, first, other)))
        };
        Self {
            before: among(Some(&runs.baseline), &runs.baseline_again).collect(),
            on_patch: among(runs.whole.as_ref(), &runs.whole_again)
                .chain(among(runs.code.as_ref(), &runs.code_again))
                .collect(),
        }
    }
}

/// The tests whose outcome or name differs between two runs of one tree. `None` is the command itself.
pub fn differences<'a>(runs: &'a Runs, first: &'a CommandRun, other: &'a CommandRun) -> Vec<Option<&'a str>> {
    let name = |subject| if let Subject::Test(test) = subject { Some(test) } else { None };
    flips(runs, first, other).into_iter().map(name).collect()
}

fn flips<'a>(runs: &'a Runs, first: &'a CommandRun, other: &'a CommandRun) -> BTreeSet<Subject<'a>> {
    let (first, other) = (Reading::new(runs, first), Reading::new(runs, other));
    // A run that stopped early says nothing of the tests that it did not reach.
    let size = |report: &TestReport| report.finished.then(|| report.ran().saturating_add(report.skipped));
    let sizes = [first, other].map(|reading| reading.report().and_then(size));
    let both_reached_all = sizes[0].is_some() && sizes[0] == sizes[1];
    let differs = |test: &&str| match (first.outcome(test), other.outcome(test)) {
        (Some(one), Some(another)) => one != another,
        (one, another) => both_reached_all && one != another,
    };
    let tests = [first, other].into_iter().filter_map(Reading::report).flat_map(|report| report.tests.keys());
    let mut flips: BTreeSet<_> = tests.map(String::as_str).filter(differs).map(Subject::Test).collect();
    let exits_differ = flips.is_empty() && first.run.succeeded() != other.run.succeeded();
    if exits_differ || first.failure().is_some() != other.failure().is_some() {
        flips.insert(Subject::Command);
    }
    flips
}
