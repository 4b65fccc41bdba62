//! What one run of a command proves, read against the baseline's run of it.

use super::wording::{count, some};
use crate::facts::{CommandRun, Naming, Outcome, Runs, TestReport, printed_name};

#[derive(Clone, Copy)]
pub struct Reading<'a> {
    runs: &'a Runs,
    pub run: &'a CommandRun,
}

impl<'a> Reading<'a> {
    pub fn new(runs: &'a Runs, run: &'a CommandRun) -> Self {
        Self { runs, run }
    }

    pub fn report(self) -> Option<&'a TestReport> {
        self.run.report.as_ref()
    }

    fn baseline(self) -> Option<&'a TestReport> {
        self.runs.baseline.report.as_ref()
    }

    fn reference(self) -> Option<&'a TestReport> {
        self.runs.reference.as_ref()?.report.as_ref()
    }

    pub fn listed(self, test: &str) -> Option<Outcome> {
        match self.report()?.tests.get(test)? {
            Outcome::Skipped if self.fails_as_it_should(test) => Some(Outcome::Passed),
            outcome => Some(*outcome),
        }
    }

    /// SWE-bench counts XFAIL as a pass. Any code can bring one about, so `reference` must vouch for it.
    fn fails_as_it_should(self, test: &str) -> bool {
        let expects = |report: Option<&TestReport>| {
            report.is_some_and(|it| {
                it.expected_failures.contains(test) && it.tests.get(test) == Some(&Outcome::Skipped)
            })
        };
        self.runs.goals.is_some()
            && expects(self.report())
            && expects(self.reference())
            && !expects(self.baseline())
    }

    /// `None` is a missing test. A run that never reached its summary has passed nothing.
    pub fn outcome(self, test: &str) -> Option<Outcome> {
        match self.listed(test).or_else(|| self.in_its_place(test)) {
            Some(Outcome::Passed) if self.stopped_short() => None,
            Some(Outcome::Passed) => self.new_namesake_that_did_not_pass(test).or(Some(Outcome::Passed)),
            None if self.unnamed_tests_passed() || self.succeeds_silently() => Some(Outcome::Passed),
            listed => listed,
        }
    }

    /// A plain TAP script may print "not ok 2 - total: got 4", and later "ok 2 - total".
    fn in_its_place(self, test: &str) -> Option<Outcome> {
        let (before, now) = (self.baseline()?, self.report()?);
        let same_count = before.in_order.len() == now.in_order.len();
        let place = before.in_order.iter().position(|name| same_count && name == test)?;
        Some(&now.in_order[place])
            .filter(|name| !before.tests.contains_key(*name))
            .and_then(|it| self.listed(it))
    }

    /// Namesakes are numbered from the best. So a new one that passes would take a failing test's name.
    fn new_namesake_that_did_not_pass(self, test: &str) -> Option<Outcome> {
        let before = self.baseline().filter(|before| before.tests.get(test) == Some(&Outcome::Failed))?;
        let not_passed = |report: &'a TestReport, wanted| {
            let first = report.tests.get(printed_name(test)).copied();
            report.namesakes(test).map(|it| it.1).chain(first).filter(|outcome| *outcome == wanted).count()
        };
        let now = self.report().filter(|now| now.namesakes(test).count() > before.namesakes(test).count())?;
        if not_passed(now, Outcome::Failed) > 0 {
            return Some(Outcome::Failed);
        }
        (not_passed(now, Outcome::Skipped) > not_passed(before, Outcome::Skipped)).then_some(Outcome::Skipped)
    }

    /// A script may show the runner's output only on failure. Nothing but `reference` can vouch for that.
    fn succeeds_silently(self) -> bool {
        let is_silent = |run: &CommandRun| run.succeeded() && run.report.is_none();
        is_silent(self.run) && self.runs.reference.as_deref().is_some_and(is_silent)
    }

    fn stopped_short(self) -> bool {
        // A command such as `pytest | head` never shows the summary.
        let never_ends =
            self.runs.baseline.succeeded() && self.baseline().is_some_and(|report| !report.finished);
        !never_ends
            && !self.succeeds_silently()
            && self.report().map_or(self.baseline().is_some(), |report| !report.finished)
    }

    /// A runner that names only failures vouches for the rest, if no test has gone.
    fn unnamed_tests_passed(self) -> bool {
        let Some(report) = self.report() else { return false };
        let named_all_before = self.baseline().is_some_and(|before| before.naming == Naming::All);
        report.has_unnamed_passes()
            && (!named_all_before || report.naming == Naming::FailuresThisTime)
            && self.ran_as_many()
    }

    pub fn ran_as_many(self) -> bool {
        let Some(report) = self.report().filter(|report| report.finished) else {
            return self.succeeds_silently();
        };
        let Some(before) = self.baseline() else { return true };
        report.unloaded.is_subset(&before.unloaded)
            && (report.naming == Naming::Uncounted || (report.ran() >= before.ran() && !self.skips_more()))
    }

    pub fn skips_more(self) -> bool {
        self.report().map_or(0, |report| report.skipped) > self.baseline().map_or(0, |report| report.skipped)
    }

    /// Whether a missing test was taken out, as opposed to lost in a crash or an early stop.
    pub fn nothing_new_went_wrong(self) -> bool {
        let before = Self::new(self.runs, &self.runs.baseline);
        let known = |report: &TestReport| {
            report.named(Outcome::Failed).all(|test| before.listed(test) == Some(Outcome::Failed))
                && report
                    .unloaded
                    .iter()
                    .all(|name| self.baseline().is_some_and(|it| it.unloaded.contains(name)))
        };
        !self.run.is_broken()
            && (self.run.succeeded() || !self.stopped_short())
            && self.report().is_none_or(known)
    }

    pub fn finished(self) -> bool {
        self.report().is_some_and(|report| report.finished)
    }

    pub fn passed_without_tests(self) -> bool {
        !self.succeeds_silently()
            && self.run.succeeded()
            && self
                .report()
                .map_or(self.baseline().is_some(), |report| report.ran() == 0 && report.unloaded.is_empty())
    }

    /// How it ended, unless that was well.
    pub fn bad_ending(self) -> Option<String> {
        match &self.run.mishap {
            Some(mishap) if self.run.is_broken() || self.run.exit.is_success() => Some(mishap.to_string()),
            _ => (!self.run.exit.is_success()).then(|| self.run.exit.to_string()),
        }
    }

    /// Why the command fails, apart from the tests that count on their own.
    pub fn failure(self) -> Option<String> {
        if self.run.is_broken() {
            return self.bad_ending();
        }
        if self.stopped_short() {
            return self.bad_ending().or_else(|| Some("exited 0 before its tests finished".into()));
        }
        let Some(report) = self.report() else { return self.bad_ending() };
        let unloaded: Vec<_> = report.unloaded.iter().filter(|name| !self.may_stay_unloaded(name)).collect();
        if !unloaded.is_empty() {
            Some(format!("cannot load {}", some(unloaded)))
        } else if !report.unloaded.is_empty() || report.named(Outcome::Failed).next().is_some() {
            None
        } else if report.failed > 0 {
            Some(format!("reports {}", count(report.failed as usize, "failure")))
        } else if report.ran() == 0 && self.baseline().is_some_and(|before| before.ran() > 0) {
            Some("ran no test".into())
        } else {
            self.bad_ending()
        }
    }

    fn may_stay_unloaded(self, name: &str) -> bool {
        let before = self.baseline().is_some_and(|report| report.unloaded.contains(name));
        let with_reference = self.reference().is_some_and(|it| it.passed > 0 && it.unloaded.contains(name));
        let only_named_goals = self.runs.goals.as_ref().is_some_and(|goals| !goals.is_empty());
        with_reference || (only_named_goals && (before || self.runs.guards.is_some()))
    }

    /// The same for a command that is one goal: it also answers for the tests that the baseline never ran.
    pub fn failure_as_goal(self) -> Option<String> {
        if let Some(failure) = self.failure() {
            return Some(failure);
        }
        let report = self.report()?;
        let before = Self::new(self.runs, &self.runs.baseline);
        let with_reference = |test: &str| self.reference().and_then(|it| it.tests.get(test).copied());
        let unknown = |outcome| report.named(outcome).filter(move |test| before.listed(test).is_none());

        let failing: Vec<_> =
            unknown(Outcome::Failed).filter(|test| with_reference(test) != Some(Outcome::Failed)).collect();
        let skipped: Vec<_> =
            unknown(Outcome::Skipped).filter(|test| with_reference(test) == Some(Outcome::Passed)).collect();
        let unloaded = || self.baseline().into_iter().flat_map(|report| &report.unloaded);
        // pytest names the file that it could not load, and starts its tests' names with that.
        let silent: Vec<_> = unloaded()
            .filter(|file| file.ends_with(".py") && report.naming == Naming::All && report.skipped > 0)
            .filter(|file| !report.tests.keys().any(|test| test.starts_with(file.as_str())))
            .collect();
        let passed_before = self.baseline().map_or(0, |report| report.passed);
        let skipped_instead =
            unloaded().next().is_some() && report.passed <= passed_before && self.skips_more();

        if !failing.is_empty() {
            Some(format!("fails {}", some(failing)))
        } else if !skipped.is_empty() {
            Some(format!("skips {}", some(skipped)))
        } else if report.passed == 0 && self.reference().is_none_or(|it| it.passed > 0 || it.has_failures()) {
            Some("passes no test".into())
        } else if skipped_instead || !silent.is_empty() {
            Some(format!("skips the tests of {}", some(unloaded())))
        } else {
            None
        }
    }
}
