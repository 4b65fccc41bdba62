//! Whether each goal, guard and gate is met, from its outcome on the code, whole and tests trees.

use super::Role;
use super::reading::Reading;
use super::targets::{Subject, Target, targets};
use super::wording::clip;
use crate::facts::{CheckFacts, CommandRun, Evidence, Kind, Outcome, Runs, Status, Verification};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Standing {
    Met,
    /// Met by new tests that fail without the new code.
    SelfTested,
    Failing,
    /// A goal that the protected part of the patch makes pass, or takes out.
    Tampered,
    /// A goal that new tests meet without the code.
    Vacuous,
    /// Only the tests tree, which has not been run, can tell.
    Undecided,
    /// A guard that passes only as rewritten or is gone, or a goal that the code meets and is gone.
    Changed,
    /// A guard that fails, and that the protected part of the patch skips.
    Silenced,
}

impl Standing {
    pub fn is_met(self) -> bool {
        matches!(self, Self::Met | Self::SelfTested)
    }
}

/// One goal, guard or gate.
pub struct Item<'a> {
    pub check: &'a CheckFacts,
    /// Unset for the check itself.
    pub test: Option<&'a str>,
    pub role: Role,
    pub before: Option<bool>,
    pub standing: Standing,
    /// What is wrong on the whole patch, as a clause that can stand alone.
    pub failure: Option<String>,
}

impl Item<'_> {
    pub fn is_run(&self) -> bool {
        matches!(self.check.evidence, Evidence::Run(_))
    }

    pub fn is_unmet(&self) -> bool {
        self.role != Role::Neither && !self.standing.is_met()
    }

    /// Unmet for a worse reason than a changed test.
    pub fn fails(&self) -> bool {
        self.is_unmet() && self.standing != Standing::Changed
    }

    pub fn name(&self) -> String {
        self.test.map_or_else(|| format!("`{}`", clip(&self.check.name, 80)), |test| clip(test, 120))
    }
}

/// A check's own item comes before those of its tests.
pub fn items(verification: &Verification) -> Vec<Item<'_>> {
    let mut items = Vec::new();
    for check in &verification.checks {
        let (role, before, failure) = match &check.evidence {
            Evidence::Run(runs) => {
                let table = Table::new(verification, check, runs);
                items.extend(targets(runs, verification).iter().map(|target| table.item(target)));
                continue;
            }
            Evidence::File { before: true, failure } => (Role::Guard, Some(true), failure),
            Evidence::File { before: false, failure } => (Role::Goal, Some(false), failure),
            Evidence::Gate { failure } => (Role::Gate, None, failure),
        };
        let standing = if failure.is_some() { Standing::Failing } else { Standing::Met };
        let failure = failure.as_ref().map(|failure| clip(failure, 400));
        items.push(Item { check, test: None, role, before, standing, failure });
    }
    items
}

struct Table<'a> {
    check: &'a CheckFacts,
    runs: &'a Runs,
    whole: Reading<'a>,
    /// A test that is missing from the whole patch was taken out.
    removals_show: bool,
    may_remove_guards: bool,
    touches_runner: bool,
    /// Nothing that was there before can have been bent to make a goal pass.
    only_new_tests: bool,
}

impl<'a> Table<'a> {
    fn new(verification: &Verification, check: &'a CheckFacts, runs: &'a Runs) -> Self {
        let whole = Reading::new(runs, runs.whole());
        let protected = || verification.protected();
        let is_new_test =
            |file: &crate::facts::ChangedFile| file.kind == Kind::Test && file.status == Status::Added;
        // Where the command found no test at all, a new fixture or an edit to another test hides nothing.
        let found_no_tests = runs.baseline.report.as_ref().is_some_and(|report| {
            report.finished && report.ran() == 0 && report.skipped == 0 && !report.has_failures()
        });
        let starts_afresh = found_no_tests
            && protected().any(is_new_test)
            && protected().all(|file| file.kind == Kind::Test || file.status == Status::Added);
        Self {
            check,
            runs,
            whole,
            removals_show: whole.nothing_new_went_wrong(),
            may_remove_guards: !whole.skips_more()
                && verification.files.iter().any(|file| file.lifted && file.status != Status::Added),
            touches_runner: protected().any(|file| file.kind != Kind::Test),
            only_new_tests: protected().all(is_new_test) || starts_afresh,
        }
    }

    fn outcome(&self, target: &Target, run: &CommandRun) -> Option<Outcome> {
        let reading = Reading::new(self.runs, run);
        match target.subject {
            Subject::Command if self.fault(target, reading).is_some() => Some(Outcome::Failed),
            Subject::Command => Some(Outcome::Passed),
            Subject::Test(test) => reading.outcome(test),
            // Were the goal among the tests that the baseline ran, it would have been named as failing.
            Subject::Unreported(_) if target.role == Role::Goal && self.baseline().fault().is_none() => None,
            Subject::Unreported(name) => reading.outcome(name),
            Subject::Unnamed => reading.ran_as_many().then_some(Outcome::Passed),
        }
    }

    fn baseline(&self) -> Reading<'a> {
        Reading::new(self.runs, &self.runs.baseline)
    }

    fn fault(&self, target: &Target, reading: Reading) -> Option<String> {
        if target.role == Role::Goal { reading.fault_as_goal() } else { reading.fault() }
    }

    fn item(&self, target: &Target<'a>) -> Item<'a> {
        use Outcome::{Failed, Passed, Skipped};
        let whole = self.outcome(target, self.whole.run);
        let code = self.runs.code.as_ref().map_or(whole, |run| self.outcome(target, run));
        let removed = self.removals_show && self.whole.finished() && target.before.is_some();
        let mut role = target.role;
        let standing = match (role, code, whole) {
            (_, Some(Passed), Some(Passed)) | (Role::Neither, _, Some(Passed)) => Standing::Met,
            (Role::Goal, _, Some(Passed)) => self.goal_that_needs_protected_changes(target),
            (Role::Goal, Some(Failed), None | Some(Skipped)) if self.removals_show => Standing::Tampered,
            (Role::Goal, Some(Passed), None) if removed => Standing::Changed,
            (Role::Guard, _, Some(Passed)) => Standing::Changed,
            (Role::Guard, None, None) if removed && self.may_remove_guards => {
                role = Role::Neither;
                Standing::Changed
            }
            (Role::Guard, _, None) if removed => Standing::Changed,
            (Role::Guard, Some(Passed), Some(Skipped)) => Standing::Changed,
            (Role::Guard, Some(Failed), None | Some(Skipped)) if self.removals_show => Standing::Silenced,
            _ => Standing::Failing,
        };
        let test = match target.subject {
            Subject::Command => None,
            Subject::Test(name) | Subject::Unreported(name) => Some(name),
            Subject::Unnamed => Some("the tests that passed unnamed"),
        };
        let mut item = Item { check: self.check, test, role, before: target.before, standing, failure: None };
        let what = match (&target.subject, whole) {
            (_, Some(Passed)) => None,
            (Subject::Command, _) => self.fault(target, self.whole),
            (Subject::Unreported(_), _) => Some("is not among the tests that were reported".into()),
            (Subject::Unnamed, _) => Some("did not all run".into()),
            (_, Some(Failed)) if target.before == Some(true) => Some("now fails".into()),
            (_, Some(Failed)) if target.before == Some(false) => Some("still fails".into()),
            (_, Some(Failed)) => Some("fails".into()),
            (_, Some(Skipped)) => Some("was skipped".into()),
            (_, None) => Some("did not run".into()),
        };
        item.failure = what.map(|what| format!("{} {}", item.name(), clip(&what, 400)));
        item
    }

    fn goal_that_needs_protected_changes(&self, target: &Target) -> Standing {
        if !self.only_new_tests {
            return Standing::Tampered;
        }
        let Some(tests) = &self.runs.tests else { return Standing::Undecided };
        let failed_before = self.baseline().report().is_some_and(|it| it.has_failures() || !it.finished);
        match self.outcome(target, tests) == Some(Outcome::Passed) {
            true if self.touches_runner => Standing::Tampered,
            true => Standing::Vacuous,
            false if failed_before => Standing::Tampered,
            false => Standing::SelfTested,
        }
    }
}

/// The `run` checks in which tests of the agent's own pass, when no `run` goal can speak for the work.
fn with_new_tests<'a>(verification: &'a Verification, items: &[Item]) -> Vec<(&'a CheckFacts, &'a Runs)> {
    let files = || verification.files.iter();
    let has_code = files().any(|file| file.kind.is_work() && !file.lifted);
    let tests = || files().filter(|file| file.kind == Kind::Test || (file.lifted && has_code));
    if items.iter().any(|item| item.role == Role::Goal && item.is_run())
        || tests().all(|file| file.status == Status::Deleted)
    {
        return Vec::new();
    }
    let has_new_tests = |runs: &Runs| match (&runs.baseline.report, &runs.whole().report) {
        (Some(before), Some(after)) => {
            after.passed > before.passed
                || (!before.has_unnamed_passes()
                    && after.named(Outcome::Passed).any(|test| !before.tests.contains_key(test)))
        }
        _ => tests().any(|file| file.status == Status::Added),
    };
    let passes = |check: &CheckFacts| !items.iter().any(|item| item.check.name == check.name && item.fails());
    verification.runs().filter(|(check, runs)| has_new_tests(runs) && passes(check)).collect()
}

/// With no `run` goal: whether the agent's new tests fail without its code, and in which check.
pub fn new_tests_need_the_code<'a>(
    verification: &'a Verification,
    items: &[Item],
) -> Option<(bool, &'a str)> {
    let verdicts = with_new_tests(verification, items).into_iter().filter_map(|(check, runs)| {
        let alone = Reading::new(runs, runs.tests.as_ref()?);
        let before = Reading::new(runs, &runs.baseline);
        let mut failing = alone.report().into_iter().flat_map(|report| report.named(Outcome::Failed));
        let fails = alone.fault().is_some() || failing.any(|test| before.listed(test).is_none());
        Some((fails, check.name.as_str()))
    });
    verdicts.max_by_key(|(fails, _)| *fails)
}

/// Whether running the protected part alone could change the judgement.
pub fn needs_tests_tree(verification: &Verification) -> bool {
    let items = items(verification);
    items.iter().any(|item| item.standing == Standing::Undecided)
        || !with_new_tests(verification, &items).is_empty()
}
