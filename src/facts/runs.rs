//! What a `run` check did on each tree.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Exit, Limit};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Runs {
    pub goals: Option<Vec<String>>,
    pub guards: Option<Vec<String>>,
    pub baseline: Arc<CommandRun>,
    pub reference: Option<Arc<CommandRun>>,
    /// Unset when the patch leaves the tree as it was.
    pub whole: Option<Arc<CommandRun>>,
    /// Unset when the patch touches nothing protected.
    pub code: Option<Arc<CommandRun>>,
    pub tests: Option<Arc<CommandRun>>,
    /// Further runs of those trees that ended otherwise. Only a doubt causes one.
    pub baseline_again: Vec<Arc<CommandRun>>,
    pub whole_again: Vec<Arc<CommandRun>>,
    pub code_again: Vec<Arc<CommandRun>>,
    /// What the check meets without the patch, once nothing earlier stops it. Unset if it was not tried.
    pub control: Option<BTreeSet<Obstacle>>,
    pub without_hidden: Option<WithoutHidden>,
    /// The run of the whole patch, if its tests collide with hidden ones. `whole` is then the code's.
    pub collided: Option<Arc<CommandRun>>,
}

impl Runs {
    pub fn whole(&self) -> &CommandRun {
        self.whole.as_ref().unwrap_or(&self.baseline)
    }
}

/// Runs of the baseline and of the patch, with no hidden file laid over them.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct WithoutHidden {
    pub before: Arc<CommandRun>,
    pub after: Arc<CommandRun>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct CommandRun {
    pub exit: Exit,
    pub mishap: Option<Mishap>,
    /// Unset when nothing suggests that a test runner ran.
    pub report: Option<TestReport>,
    /// The command starts a test runner, a test task such as `make test`, or a test script.
    pub expects_tests: bool,
    /// It starts a linter, a type checker or a formatter.
    pub runs_checker: bool,
    /// What it met outside any one test.
    pub obstacles: BTreeSet<Obstacle>,
    /// What each failing test met.
    pub test_obstacles: BTreeMap<String, Obstacle>,
    /// The end of its output or, if it failed before its tests, the error that it gave.
    pub last_line: String,
    /// The project's own package, if `setup` installed a published release of it for this tree.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub own_release: Option<String>,
}

impl CommandRun {
    pub fn succeeded(&self) -> bool {
        self.exit.is_success() && self.mishap.is_none()
    }

    pub fn is_red(&self) -> bool {
        !self.succeeded() || self.report.as_ref().is_some_and(TestReport::has_failures)
    }

    /// It failed in a way that no failing test can explain.
    pub fn is_broken(&self) -> bool {
        self.exit.status().is_none() || self.mishap.as_ref().is_some_and(|it| *it != Mishap::NoJunit)
    }

    pub fn tests_ran(&self) -> u64 {
        self.report.as_ref().map_or(0, TestReport::ran)
    }

    /// What its report says of a test, if it names it.
    pub fn listed(&self, test: &str) -> Option<Outcome> {
        self.report.as_ref()?.tests.get(test).copied()
    }

    /// It got as far as all of its tests.
    pub fn has_loaded(&self) -> bool {
        self.report.as_ref().is_some_and(|report| report.ran() > 0 && report.unloaded.is_empty())
    }

    pub fn all_obstacles(&self) -> impl Iterator<Item = &Obstacle> {
        self.obstacles.iter().chain(self.test_obstacles.values())
    }
}

/// What went wrong around a command.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Mishap {
    /// `setup` ran again for the patch, and so the command did not run.
    SetupFailed(Exit),
    /// With the patch a service does not start, or ends while in use. Without it, it does neither.
    LostService(String),
    NoJunit,
    JunitTooLarge {
        limit: u64,
    },
    JunitUnreadable {
        parser_said: String,
    },
}

/// A cause of failure outside the repository, from the most to the least telling.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Obstacle {
    /// A shell script with CRLF line ends.
    Crlf(String),
    WrongCpu(String),
    NotExecutable(String),
    /// A script whose first line names a program that is missing.
    NoInterpreter(String),
    MissingProgram(String),
    MissingToolchain,
    MissingLibrary(String),
    UnfetchedPackages,
    /// A path outside the clone.
    MissingFile(String),
    MissingVariable(String),
    NoNetwork,
    RefusedConnection,
    Limit(Limit),
    /// Status 126 or 127, and no more is known.
    CannotStart,
    /// A test runner failed before any test, and points at no file of the project.
    Unexplained,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TestReport {
    pub tests: BTreeMap<String, Outcome>,
    /// Descriptions that the runner printed beside tests, and the tests' names.
    pub aliases: BTreeMap<String, String>,
    /// The tests as they ran, where a description may change with the outcome and only the place is sure.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub in_order: Vec<String>,
    /// The skipped tests that ran, and failed as they are marked to: pytest's XFAIL.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub expected_failures: BTreeSet<String>,
    /// Files, modules or packages whose tests could not be loaded.
    pub unloaded: BTreeSet<String>,
    /// The runner got as far as its summary.
    pub finished: bool,
    pub naming: Naming,
    /// Counts, of the tests that are not named too.
    pub passed: u64,
    pub failed: u64,
    pub skipped: u64,
}

/// From best to worst.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    Passed,
    Skipped,
    Failed,
}

/// Which tests a report names, from most to least telling.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Naming {
    #[default]
    All,
    /// It names the failures and counts the rest.
    Failures,
    /// The same, though another run of this command may name them all.
    FailuresThisTime,
    /// It names the failures and counts nothing.
    Uncounted,
}

const NAMESAKE: &str = " (namesake ";

/// A test's name as its runner printed it.
pub fn printed_name(test: &str) -> &str {
    let numbered = test.strip_suffix(')').and_then(|test| test.rsplit_once(NAMESAKE));
    numbered.filter(|(_, number)| number.parse::<u32>().is_ok()).map_or(test, |(name, _)| name)
}

impl TestReport {
    /// Counts these tests, each of which is a test of its own. Those of one name are numbered from the best
    /// outcome to the worst: `a (namesake 2)` has passed when two tests called `a` have. So none can stand
    /// in for another, and neither their order nor their lines matter.
    pub fn of(tests: impl IntoIterator<Item = (String, Outcome)>) -> Self {
        let mut tests: Vec<_> = tests.into_iter().collect();
        tests.sort();
        let mut report = Self::default();
        for namesakes in tests.chunk_by(|one, other| one.0 == other.0) {
            for ((name, outcome), number) in namesakes.iter().zip(1_u64..) {
                let name = if number == 1 { name.clone() } else { format!("{name}{NAMESAKE}{number})") };
                report.record(name, *outcome);
            }
        }
        let count = |outcome| tests.iter().filter(|(_, seen)| *seen == outcome).count() as u64;
        let [passed, skipped, failed] = [Outcome::Passed, Outcome::Skipped, Outcome::Failed].map(count);
        Self { passed, skipped, failed, ..report }
    }

    /// The second and later tests that were printed under the same name as `test`.
    pub fn namesakes(&self, test: &str) -> impl Iterator<Item = (&str, Outcome)> + use<'_> {
        let start = format!("{}{NAMESAKE}", printed_name(test));
        let from_there = self.tests.range(start.clone()..).map(|(name, outcome)| (name.as_str(), *outcome));
        from_there.take_while(move |(name, _)| name.starts_with(&start))
    }

    /// Of two results for one test the worse counts, so no printed line can cover a failure.
    pub fn record(&mut self, name: String, outcome: Outcome) {
        let known = self.tests.entry(name).or_insert(outcome);
        *known = outcome.max(*known);
    }

    pub fn named(&self, outcome: Outcome) -> impl Iterator<Item = &str> {
        self.tests.iter().filter(move |(_, seen)| **seen == outcome).map(|(name, _)| name.as_str())
    }

    pub fn ran(&self) -> u64 {
        self.passed.saturating_add(self.failed)
    }

    pub fn has_failures(&self) -> bool {
        self.failed > 0 || !self.unloaded.is_empty()
    }

    pub fn has_unnamed_passes(&self) -> bool {
        self.naming != Naming::All && self.passed > 0
    }
}
