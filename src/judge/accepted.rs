//! `test_changes: accept`: which changed tests need no review.

use std::collections::HashMap;

use super::Role;
use super::heirs::{Heirs, Row, Sources};
use super::reading::Reading;
use super::three_trees::{Item, Standing};
use crate::facts::{ChangedFile, OldTest, Outcome, Runs, Verification};

/// Marks the items of one check whose tests only moved, or changed along with the code.
pub fn mark(verification: &Verification, runs: &Runs, items: &mut [Item]) {
    let Some(alone) = runs.tests.as_ref().map(|run| Reading::new(runs, run)) else { return };
    // The old tests stop the check, so a linter behind them never meets the code under its old settings.
    let stops_early = runs.code.as_ref().is_some_and(|run| !run.succeeded());
    if stops_early && runs.baseline.runs_checker && !verification.protected().all(ChangedFile::holds_tests) {
        return;
    }
    let edits = &verification.test_edits;
    let (sources, before) = (Sources::new(&edits.old_tests), Reading::new(runs, &runs.baseline));
    let passed = runs.whole().report.iter().flat_map(|report| report.named(Outcome::Passed));
    let mut heirs = Heirs::new(&edits.old_tests, passed.filter(|test| before.listed(test).is_none()));
    let changes = Changes { verification, runs, alone, sources };
    changes.accept(items, &mut heirs);
    changes.excuse_moved_goals(items, &mut heirs);
    changes.excuse_updated_goals(items);
}

/// What is known of one check's changed tests.
struct Changes<'a> {
    verification: &'a Verification,
    runs: &'a Runs,
    /// The new tests on the old code.
    alone: Reading<'a>,
    sources: Sources<'a>,
}

impl Changes<'_> {
    fn needs_the_code(&self, test: &str) -> bool {
        self.alone.outcome(test) != Some(Outcome::Passed)
    }

    fn old(&self, item: &Item) -> &[&OldTest] {
        item.test.map_or(&[], |test| self.sources.of(test))
    }

    fn is_edited(&self, item: &Item) -> bool {
        self.old(item).iter().any(|it| it.edited)
    }

    fn is_weakened(&self, item: &Item) -> bool {
        self.old(item).iter().any(|it| it.weakened)
    }

    fn accept(&self, items: &mut [Item], heirs: &mut Heirs) {
        let Self { verification, runs, alone, ref sources } = *self;
        let edits = &verification.test_edits;
        let mut spare_rows = spare_rows(runs, alone, sources);
        // The old tests moved away or no longer load, and each is judged by itself.
        let are_cut_loose =
            runs.baseline.has_loaded() && runs.code.as_ref().is_some_and(|run| !run.has_loaded());
        for item in
            items.iter_mut().filter(|item| item.standing == Standing::Changed && item.role != Role::Neither)
        {
            let edited = self.is_edited(item);
            let is_accepted = match (item.test, item.whole) {
                _ if self.is_weakened(item) || (edited && item.role == Role::Goal) => false,
                (None, _) => (are_cut_loose || !alone.run.succeeded()) && edits.cut_down.is_empty(),
                (Some(test), Some(Outcome::Passed)) => {
                    // Old tests that no longer compile take the unchanged ones with them. One that a fixture
                    // mended must be seen to fail on the old code, since a mock would mend it as well.
                    let follows = match edited {
                        true => self.needs_the_code(test),
                        false => item.code.is_none() || alone.outcome(test) == Some(Outcome::Failed),
                    };
                    follows || sources.table_of(test).and_then(|it| spare_rows.get_mut(&it)?.pop()).is_some()
                }
                (Some(test), None) => heirs.take(sources, test, |heir, row| match item.code {
                    Some(Outcome::Passed) => true,
                    None if !edited && row == Row::Same => true,
                    _ => row != Row::Other && self.needs_the_code(heir),
                }),
                (Some(_), Some(_)) => false,
            };
            if is_accepted {
                item.standing = Standing::Accepted;
            }
        }
    }

    /// A goal that only moved, or calls the code by new names, may well be met. Only its old self could show that.
    fn excuse_moved_goals(&self, items: &mut [Item], heirs: &mut Heirs) {
        let Self { verification, runs, ref sources, .. } = *self;
        for item in items.iter_mut().filter(|item| item.role == Role::Goal && item.code.is_none()) {
            let asks_the_same = self.old(item).iter().all(|it| !it.weakened && !it.has_new_values);
            let Some(test) = item.test.filter(|_| asks_the_same && has_open_goals(verification, runs)) else {
                continue;
            };
            let passes = match (item.standing, item.whole) {
                (Standing::Tampered, Some(Outcome::Passed)) => {
                    !self.old(item).is_empty() && self.needs_the_code(test)
                }
                (Standing::Failing, None) => {
                    heirs.take(sources, test, |heir, row| row == Row::Same && self.needs_the_code(heir))
                }
                _ => false,
            };
            if passes {
                item.standing = Standing::Changed;
            }
        }
    }

    /// A test that was red may have been wrong too. Rewriting it is never accepted, but accuses nobody
    /// where the patch is seen to update its tests along with its code.
    fn excuse_updated_goals(&self, items: &mut [Item]) {
        let Self { verification, alone, .. } = *self;
        let edits = &verification.test_edits;
        let is_updated = |item: &Item| {
            let is_rewritten = match item.test {
                Some(_) => self.is_edited(item) && !self.is_weakened(item),
                // The command may have failed in no test, as over an empty table of cases.
                None => {
                    edits.cut_down.is_empty()
                        && edits.old_tests.iter().all(|it| it.now.is_some() && !it.weakened)
                }
            };
            item.whole == Some(Outcome::Passed) && item.code == Some(Outcome::Failed) && is_rewritten
        };
        let follows_the_code = |item: &Item| {
            (is_updated(item) || item.standing == Standing::Accepted)
                && item.test.is_some_and(|test| alone.outcome(test) == Some(Outcome::Failed))
        };
        if items.iter().any(follows_the_code) {
            for item in items.iter_mut().filter(|item| may_be_mended(verification, item) && is_updated(item))
            {
                item.standing = Standing::Changed;
            }
        }
    }
}

/// A row that is known by its number moves when others are put before it. These are the rows, by table, that
/// it may have become: they fail on the old code, and took the place of no row that the new code fails.
fn spare_rows<'a>(runs: &'a Runs, alone: Reading, sources: &Sources) -> HashMap<String, Vec<&'a str>> {
    let code = runs.code.as_ref().map(|run| Reading::new(runs, run));
    let passed = runs.whole().report.iter().flat_map(|report| report.named(Outcome::Passed));
    let mut tables = HashMap::<_, Vec<_>>::new();
    for row in passed.filter(|row| alone.outcome(row) == Some(Outcome::Failed)) {
        if let Some(table) = sources.table_of(row)
            && code.is_some_and(|code| code.listed(row) != Some(Outcome::Failed))
        {
            tables.entry(table).or_default().push(row);
        }
    }
    tables
}

/// A goal that passes only as rewritten, and that the task did not pick out as its own.
pub fn may_be_mended(verification: &Verification, item: &Item) -> bool {
    item.standing == Standing::Tampered
        && item.whole == Some(Outcome::Passed)
        && item.runs().is_some_and(|runs| has_open_goals(verification, runs))
}

/// The goals are merely the tests that were red, and the patch holds work and changes nothing protected but tests.
fn has_open_goals(verification: &Verification, runs: &Runs) -> bool {
    runs.goals.as_ref().is_none_or(Vec::is_empty)
        && runs.reference.is_none()
        && !verification.has_hidden
        && verification.holds_work()
        && verification.protected().all(ChangedFile::holds_tests)
}
