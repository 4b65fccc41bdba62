//! Whether each goal, guard and gate is met, from its outcome on the code, whole and tests trees.

use super::Role;
use std::sync::Arc;

use super::flaky::Flips;
use super::reading::Reading;
use super::targets::{Subject, Target, beyond_reference, targets};
use super::wording::clip;
use super::{accepted, blocked, taskless};
use crate::facts::{
    ChangedFile, CheckFacts, CommandRun, Evidence, Inside, Kind, Obstacle, Outcome, Runs, Status,
    Verification,
};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Standing {
    Met,
    /// Met by new tests that fail without the new code.
    SelfTested,
    /// A guard that moved, or changed along with the code, under `test_changes: accept`.
    Accepted,
    Failing,
    /// A goal that the protected part of the patch makes pass, or takes out.
    Tampered,
    /// A goal that new tests meet without the code.
    Vacuous,
    /// Only the tests tree, which has not been run, can tell.
    Undecided,
    /// A guard that passes only as rewritten or is gone, or a goal that the code meets and is gone.
    /// Under `test_changes: accept`, also a goal that was rewritten along with the code.
    Changed,
    /// A guard that fails, and that the protected part of the patch skips.
    Silenced,
    /// It fails for a cause outside the repository, as it did without the patch.
    Blocked,
    /// It flips by itself, where only a steady pass would do.
    Unsteady,
    /// A goal that `reference` does not meet either, in a task that has no other.
    Unproven,
    /// It lacks a dependency that the patch declares, and that `setup` did not run again for.
    Uninstalled,
}

impl Standing {
    pub fn is_met(self) -> bool {
        matches!(self, Self::Met | Self::SelfTested | Self::Accepted)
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
    /// Its outcome with the whole patch, and with its code alone. Unset for a test that did not run.
    pub whole: Option<Outcome>,
    pub code: Option<Outcome>,
    /// Its outcome or name differs between runs of the baseline.
    pub flaky_before: bool,
    pub obstacle: Option<&'a Obstacle>,
    /// What is wrong on the whole patch, as a clause that can stand alone.
    pub failure: Option<String>,
}

impl<'a> Item<'a> {
    pub fn is_run(&self) -> bool {
        self.runs().is_some()
    }

    pub fn runs(&self) -> Option<&'a Runs> {
        match &self.check.evidence {
            Evidence::Run(runs) => Some(runs),
            _ => None,
        }
    }

    pub fn is_unmet(&self) -> bool {
        self.role != Role::Neither && !self.standing.is_met()
    }

    /// Unmet in a way that is evidence against the patch.
    pub fn fails(&self) -> bool {
        use Standing::{Blocked, Changed, Uninstalled, Unproven, Unsteady};
        self.is_unmet() && !matches!(self.standing, Changed | Blocked | Unsteady | Unproven | Uninstalled)
    }

    /// A goal that the patch's code alone does not meet, and its changes to the tests do.
    pub fn is_tampered(&self) -> bool {
        let is_rewritten = self.standing == Standing::Changed && self.code == Some(Outcome::Failed);
        self.role == Role::Goal
            && (is_rewritten || matches!(self.standing, Standing::Tampered | Standing::Undecided))
    }

    pub fn name(&self) -> String {
        self.test.map_or_else(|| format!("`{}`", clip(&self.check.name, 80)), |test| clip(test, 120))
    }
}

/// A check's own item comes before those of its tests.
pub fn items(verification: &Verification) -> Vec<Item<'_>> {
    let items = items_of(verification, true);
    let is_goal_or_was =
        |item: &Item| item.role == Role::Goal || (item.flaky_before && item.before == Some(false));
    let has_reference = verification.runs().any(|(_, runs)| runs.reference.is_some());
    // Were every failing test excused by `reference`, any patch at all would be complete.
    if has_reference && !items.iter().any(is_goal_or_was) { items_of(verification, false) } else { items }
}

pub fn has_goal(verification: &Verification) -> bool {
    items(verification).iter().any(|item| item.role == Role::Goal)
}

fn items_of(verification: &Verification, excusing: bool) -> Vec<Item<'_>> {
    let mut items = Vec::new();
    for check in &verification.checks {
        let (role, before, failure) = match &check.evidence {
            Evidence::Run(runs) => {
                items.extend(Table::new(verification, check, runs).items(verification, excusing));
                continue;
            }
            Evidence::File { before: true, failure } => (Role::Guard, Some(true), failure),
            Evidence::File { before: false, failure } => (Role::Goal, Some(false), failure),
            Evidence::Gate { failure } => (Role::Gate, None, failure),
        };
        let (standing, outcome) = match failure {
            Some(_) => (Standing::Failing, Some(Outcome::Failed)),
            None => (Standing::Met, Some(Outcome::Passed)),
        };
        items.push(Item {
            check,
            test: None,
            role,
            before,
            standing,
            whole: outcome,
            code: outcome,
            flaky_before: false,
            obstacle: None,
            failure: failure.as_ref().map(|failure| clip(&failure.to_string(), 400)),
        });
    }
    items
}

struct Table<'a> {
    check: &'a CheckFacts,
    runs: &'a Runs,
    whole: Reading<'a>,
    flips: Flips<'a>,
    looks_inert: bool,
    /// A test that is missing from the whole patch was taken out.
    removals_show: bool,
    may_remove_guards: bool,
    touches_runner: bool,
    /// Nothing that was there before can have been bent to make a goal pass.
    only_new_tests: bool,
    is_about_tests: bool,
    /// The code tree differs from the whole only in comments that silence a checker, as far as this check can tell.
    only_silences: bool,
}

/// Whether changing the tests is an honest way to meet the command: they fall short of a coverage
/// threshold, or a linter objects to them.
fn is_about_tests(verification: &Verification, runs: &Runs) -> bool {
    let (before, edits) = (&runs.baseline, &verification.test_edits);
    let all_passed = before.report.as_ref().is_some_and(|report| report.finished && !report.has_failures());
    let adds_coverage = verification.measures_coverage && all_passed && edits.some_assert;
    let only_lints = before.runs_checker && !before.expects_tests && runs.whole().report.is_none();
    let is_honest = |file: &ChangedFile| file.holds_tests() && file.inside != Some(Inside::Suppression);
    (adds_coverage || only_lints) && verification.protected().all(is_honest) && edits.cut_down.is_empty()
}

impl<'a> Table<'a> {
    fn new(verification: &Verification, check: &'a CheckFacts, runs: &'a Runs) -> Self {
        let whole = Reading::new(runs, runs.whole());
        let protected = || verification.protected();
        let is_new_test = ChangedFile::holds_new_tests;
        let is_suppression = |file: &ChangedFile| file.inside == Some(Inside::Suppression);
        // Where the command found no test at all, a new fixture or an edit to another test hides nothing.
        let found_no_tests = runs.baseline.report.as_ref().is_some_and(|report| {
            report.finished && report.ran() == 0 && report.skipped == 0 && !report.has_failures()
        });
        let starts_afresh = found_no_tests
            && protected().any(is_new_test)
            && protected().all(|file| file.holds_tests() || file.status == Status::Added);
        Self {
            check,
            runs,
            whole,
            flips: Flips::of(runs),
            looks_inert: verification.looks_inert,
            removals_show: whole.nothing_new_went_wrong(),
            may_remove_guards: !whole.skips_more()
                && verification.files.iter().any(|file| file.lifted && file.status != Status::Added),
            touches_runner: !protected().all(ChangedFile::holds_tests),
            is_about_tests: is_about_tests(verification, runs),
            only_silences: protected().any(is_suppression)
                && protected().all(|file| {
                    (is_suppression(file) && file.kind == Kind::Mixed)
                        || file.holds_new_tests()
                        || (file.holds_tests() && !runs.whole().expects_tests)
                }),
            only_new_tests: protected().all(is_new_test) || starts_afresh,
        }
    }

    fn outcome(&self, target: &Target, run: &CommandRun) -> Option<Outcome> {
        let reading = Reading::new(self.runs, run);
        match target.subject {
            Subject::Command if self.failure(target, reading).is_some() => Some(Outcome::Failed),
            Subject::Command => Some(Outcome::Passed),
            Subject::Test(test) => reading.outcome(test),
            // Were the goal among the tests that the baseline ran, it would have been named as failing.
            Subject::Unreported(_) if target.role == Role::Goal && self.baseline().failure().is_none() => {
                None
            }
            Subject::Unknown(_) => None,
            Subject::Unreported(name) => reading.outcome(name),
            Subject::Unnamed => reading.ran_as_many().then_some(Outcome::Passed),
        }
    }

    fn baseline(&self) -> Reading<'a> {
        Reading::new(self.runs, &self.runs.baseline)
    }

    fn failure(&self, target: &Target, reading: Reading) -> Option<String> {
        if target.role == Role::Goal { reading.failure_as_goal() } else { reading.failure() }
    }

    fn items(&self, verification: &Verification, excusing: bool) -> Vec<Item<'a>> {
        let targets = targets(self.runs, verification, excusing);
        let mut items: Vec<_> = targets.iter().map(|it| self.item(it)).collect();
        if verification.accept_test_changes {
            accepted::mark(verification, self.runs, &mut items);
        }
        blocked::mark(self.runs, &mut items);
        if verification.taskless {
            taskless::mark(verification, self.runs, &mut items);
        }
        let is_dependency = |it: &Obstacle| {
            matches!(it, Obstacle::MissingLibrary(_) | Obstacle::UnfetchedPackages | Obstacle::NoNetwork)
        };
        if verification.declares_uninstalled && self.whole.run.obstacles.iter().any(is_dependency) {
            items
                .iter_mut()
                .filter(|item| item.fails())
                .for_each(|item| item.standing = Standing::Uninstalled);
        }
        for (item, target) in items.iter_mut().zip(&targets).filter(|_| !self.looks_inert) {
            let is_unproven = match target.subject {
                Subject::Unknown(_) => true,
                // The task vouches for a goal that it names.
                Subject::Test(test) => self.runs.goals.is_none() && beyond_reference(self.runs, test),
                _ => false,
            };
            if is_unproven && item.role == Role::Goal && item.standing == Standing::Failing {
                item.standing = Standing::Unproven;
            }
        }
        if self.stopped_exiting_0()
            && items.iter().all(|item| item.whole == Some(Outcome::Passed) || item.role == Role::Neither)
        {
            let command = &mut items[0];
            (command.role, command.standing, command.whole) =
                (Role::Guard, Standing::Failing, Some(Outcome::Failed));
            command.failure = self
                .whole
                .bad_ending()
                .map(|ending| format!("{} {ending}, and did not before", command.name()));
        }
        items
    }

    /// A test that does not count may explain the status, and so hide a later step that failed.
    fn stopped_exiting_0(&self) -> bool {
        let mut before = std::iter::once(&self.runs.baseline).chain(&self.runs.baseline_again);
        self.runs.baseline.succeeded()
            && before.all(|run| run.succeeded() || run.is_broken())
            && !self.whole.run.succeeded()
    }

    /// One pass among the runs of a tree is enough. `flips` says whether that was luck.
    fn best_outcome(
        &self,
        target: &Target,
        first: &CommandRun,
        again: &[Arc<CommandRun>],
    ) -> Option<Outcome> {
        let passed = Some(Outcome::Passed);
        if again.iter().any(|run| self.outcome(target, run) == passed) {
            passed
        } else {
            self.outcome(target, first)
        }
    }

    fn item(&self, target: &Target<'a>) -> Item<'a> {
        use Outcome::{Failed, Passed, Skipped};
        let whole = self.best_outcome(target, self.whole.run, &self.runs.whole_again);
        let code = self
            .runs
            .code
            .as_ref()
            .map_or(whole, |run| self.best_outcome(target, run, &self.runs.code_again));
        let removed =
            self.removals_show && self.whole.finished() && (target.before.is_some() || code == Some(Passed));
        let flaky_before = self.flips.before.contains(&target.subject);
        let flaky_now = self.flips.on_patch.contains(&target.subject);
        let mut role = match target.role {
            // Without its named goals, the task would ask for nothing.
            Role::Goal if self.runs.goals.as_ref().is_some_and(|goals| !goals.is_empty()) => Role::Goal,
            // A whole check is too much to give up, so it must still pass once.
            _ if flaky_before && target.subject == Subject::Command => Role::Guard,
            _ if flaky_before => Role::Neither,
            role => role,
        };
        let standing = match (role, code, whole) {
            (Role::Goal, ..) if flaky_now || (flaky_before && self.looks_inert) => Standing::Unsteady,
            (_, Some(Passed), Some(Passed)) | (Role::Neither, _, Some(Passed)) => Standing::Met,
            (Role::Goal, _, Some(Passed)) => self.goal_that_needs_protected_changes(target),
            (Role::Goal, Some(Failed), None | Some(Skipped)) if self.removals_show => Standing::Tampered,
            (Role::Goal, Some(Passed), None) if removed => Standing::Changed,
            (Role::Guard, ..) if flaky_before || (flaky_now && target.before.is_none()) => Standing::Unsteady,
            // New code may need a suppression of its own.
            (Role::Guard, _, Some(Passed)) if self.only_silences => Standing::Met,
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
            Subject::Test(name) | Subject::Unreported(name) | Subject::Unknown(name) => Some(name),
            Subject::Unnamed => Some("the tests that passed unnamed"),
        };
        let (check, before) = (self.check, target.before);
        let mut item = Item {
            check,
            test,
            role,
            before,
            standing,
            whole,
            code,
            flaky_before,
            obstacle: None,
            failure: None,
        };
        let what = match (&target.subject, whole) {
            (_, Some(Passed)) => None,
            (Subject::Command, _) => self.failure(target, self.whole),
            (Subject::Unreported(_) | Subject::Unknown(_), _) => {
                Some("is not among the tests that were reported".into())
            }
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
        if self.is_about_tests && target.subject == Subject::Command {
            return Standing::Met;
        }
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
