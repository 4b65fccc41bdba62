//! `test_changes: accept`: which changed tests need no review.

use std::collections::HashMap;

use super::Role;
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
    let sources = Sources::new(&verification.test_edits.old_tests);
    let before = Reading::new(runs, &runs.baseline);
    // Each test that is gone needs a new one that passes in its place.
    let mut heirs = HashMap::<_, Vec<_>>::new();
    for test in runs.whole().report.iter().flat_map(|report| report.named(Outcome::Passed)) {
        if before.listed(test).is_none() {
            heirs.entry(sources.new_name(test)).or_default().push(test);
        }
    }
    let needs_the_code = |test: &str| alone.outcome(test) != Some(Outcome::Passed);
    // Tests that moved with their code are not in the code tree, and each is judged by itself.
    let all_moved = runs.code.as_ref().is_some_and(|run| Reading::new(runs, run).passed_without_tests());
    let mut spare_rows = spare_rows(runs, alone, &sources);

    for item in
        items.iter_mut().filter(|item| item.standing == Standing::Changed && item.role != Role::Neither)
    {
        let old = item.test.map(|test| sources.of(test)).unwrap_or_default();
        let (edited, weakened) = (old.iter().any(|it| it.edited), old.iter().any(|it| it.weakened));
        let is_accepted = match (item.test, item.whole) {
            _ if weakened || (edited && item.role == Role::Goal) => false,
            (None, _) => (all_moved || !alone.run.succeeded()) && verification.test_edits.cut_down.is_empty(),
            (Some(test), Some(Outcome::Passed)) => {
                // Old tests that no longer compile take the unchanged ones with them. One that a fixture
                // mended must be seen to fail on the old code, since a mock would mend it as well.
                let follows = match edited {
                    true => needs_the_code(test),
                    false => item.code.is_none() || alone.outcome(test) == Some(Outcome::Failed),
                };
                follows || sources.table_of(test).and_then(|it| spare_rows.get_mut(&it)?.pop()).is_some()
            }
            (Some(_), None) => {
                let heir = old
                    .iter()
                    .filter_map(|it| it.now.as_deref())
                    .find_map(|name| heirs.get_mut(&Some(name))?.pop());
                let kept_its_promise = item.code == Some(Outcome::Passed) || (item.code.is_none() && !edited);
                heir.is_some_and(|heir| kept_its_promise || needs_the_code(heir))
            }
            (Some(_), Some(_)) => false,
        };
        if is_accepted {
            item.standing = Standing::Accepted;
        }
    }

    // A test that was red may have been wrong too. Rewriting it is never accepted, but accuses nobody
    // where the patch is seen to update its tests along with its code.
    let is_updated = |item: &Item| {
        let old = item.test.map(|test| sources.of(test)).unwrap_or_default();
        let edits = &verification.test_edits;
        let is_rewritten = match item.test {
            Some(_) => old.iter().any(|it| it.edited) && !old.iter().any(|it| it.weakened),
            // The command may have failed in no test, as over an empty table of cases.
            None => {
                edits.cut_down.is_empty() && edits.old_tests.iter().all(|it| it.now.is_some() && !it.weakened)
            }
        };
        item.whole == Some(Outcome::Passed) && item.code == Some(Outcome::Failed) && is_rewritten
    };
    let follows_the_code = |item: &Item| {
        (is_updated(item) || item.standing == Standing::Accepted)
            && item.test.is_some_and(|test| alone.outcome(test) == Some(Outcome::Failed))
    };
    if items.iter().any(follows_the_code) {
        for item in items.iter_mut().filter(|item| may_be_mended(verification, item) && is_updated(item)) {
            item.standing = Standing::Changed;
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
        && item.runs().is_some_and(|runs| runs.goals.is_none() && runs.reference.is_none())
        && !verification.has_hidden
        && verification.holds_work()
        && verification.protected().all(ChangedFile::holds_tests)
}

/// Finds the definition of a test by the name that its runner prints.
struct Sources<'a> {
    by_old_name: HashMap<&'a str, Vec<&'a OldTest>>,
    new_names: HashMap<&'a str, &'a str>,
}

impl<'a> Sources<'a> {
    fn new(tests: &'a [OldTest]) -> Self {
        let mut by_old_name = HashMap::<_, Vec<_>>::new();
        tests.iter().for_each(|test| by_old_name.entry(test.name.as_str()).or_default().push(test));
        Self {
            by_old_name,
            new_names: tests.iter().filter_map(|it| it.now.as_deref()).map(|name| (name, name)).collect(),
        }
    }

    fn of(&self, test: &str) -> Vec<&'a OldTest> {
        candidates(test).find_map(|name| self.by_old_name.get(name)).cloned().unwrap_or_default()
    }

    /// A row's name without its number. `test_1` is no row, and `test[2-7]` is known by its values.
    fn table_of(&self, test: &str) -> Option<String> {
        let behind_definition =
            || self.of(test).first().and_then(|it| Some(test.rfind(&it.name)? + it.name.len()));
        let (name, row) = test.split_at(test.find('[').or_else(behind_definition)?);
        let mut numbers = row.split(|it: char| !it.is_ascii_digit()).filter(|it| !it.is_empty());
        let number = numbers.next()?;
        numbers.all(|it| it == number).then(|| format!("{name}{}", row.replace(number, "")))
    }

    fn new_name(&self, test: &str) -> Option<&'a str> {
        candidates(test).find_map(|name| self.new_names.get(name)).copied()
    }
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.rsplit(|it: char| !it.is_alphanumeric() && it != '_')
}

/// Its titles and then its words, the innermost first. Mocha joins titles with a mere space, and JUnit 4 puts
/// a row's number before the name.
fn candidates(test: &str) -> impl Iterator<Item = &str> {
    let without_parameters = test.split('[').next().unwrap_or(test);
    let endings = test.match_indices(' ').map(|(at, _)| &test[at + 1..]);
    endings.chain(test.rsplit(" › ")).chain([without_parameters, test].into_iter().flat_map(words))
}
