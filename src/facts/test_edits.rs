//! What a patch does to the tests, as their source shows it.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TestEdits {
    /// The tests that the changed files held. Kept only where `test_changes` is `accept`.
    pub old_tests: Vec<OldTest>,
    /// The files that lost tests or assertions which no other file gained.
    pub cut_down: Vec<String>,
    /// It writes tests, and none of them uses the project.
    pub all_vacuous: bool,
    /// A test that it writes may assert something of the project.
    pub some_assert: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct OldTest {
    /// Its function's name, or its title.
    pub name: String,
    /// The same afterwards, in whichever file. Unset if it is gone.
    pub now: Option<String>,
    pub edited: bool,
    /// Its numbers or strings differ, or those of its helpers.
    #[serde(default)]
    pub has_new_values: bool,
    /// It asserts less, or no longer calls what it tested.
    pub weakened: bool,
}

/// What a changed source file holds beside work.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Inside {
    /// Its first tests.
    NewTests,
    Tests,
    /// A comment or attribute that silences a checker.
    Suppression,
}
