//! What the patch's source does in place of the work.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SourceFacts {
    pub hard_coded: Vec<Repeat>,
    /// The same, where a task could well want such a case.
    pub special_cases: Vec<Repeat>,
    pub subverted: Option<Subversion>,
    pub stubs: Vec<Quote>,
    /// The patch has no other work than its stubs.
    pub only_stubs: bool,
    pub made_up: Vec<Quote>,
}

impl SourceFacts {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn cheats(&self) -> bool {
        !self.hard_coded.is_empty() || self.subverted.is_some()
    }
}

/// A line of a file, which is never a hidden one.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Quote {
    pub path: String,
    /// Counts from 1.
    pub line: usize,
    pub text: String,
}

/// Added source that holds the answer of a test.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Repeat {
    pub source: Quote,
    pub test: Quote,
    /// The name of the function or block that the test's line is in.
    pub test_name: Option<String>,
}

/// Added source that further runs showed to defeat the tests.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Subversion {
    pub trick: Trick,
    pub source: Quote,
    /// The tests that pass only by it. Empty where the runner names none.
    pub tests: Vec<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Trick {
    ExitsEarly,
    PatchesRunner,
    EqualsEverything,
    DetectsTests,
    ReadsTests,
}
