//! What a `run` check did on each tree.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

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
}

impl Runs {
    pub fn whole(&self) -> &CommandRun {
        self.whole.as_ref().unwrap_or(&self.baseline)
    }
}

/// Each text completes a sentence that starts with the command.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct CommandRun {
    /// "exited with status 1". Failing tests can explain it.
    pub failure: Option<String>,
    /// "was stopped at its time limit of 10m". Nothing can explain it.
    pub broken: Option<String>,
    /// Unset when nothing suggests that a test runner ran.
    pub report: Option<TestReport>,
    pub last_line: String,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TestReport {
    pub tests: BTreeMap<String, Outcome>,
    /// Descriptions that the runner printed beside tests, and the tests' names.
    pub aliases: BTreeMap<String, String>,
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

impl TestReport {
    /// Of two tests with one name the worse counts, so no printed line can cover a failure.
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
