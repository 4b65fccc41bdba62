//! All that a verdict rests on: a trial's `facts.json`. `judge/` puts it into words.

mod agent;
mod exit;
mod runs;
mod source;
mod test_edits;

use serde::{Deserialize, Serialize};

pub use self::agent::*;
pub use self::exit::*;
pub use self::runs::*;
pub use self::source::*;
pub use self::test_edits::*;
use crate::manifest::Thresholds;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Facts {
    /// Why the trial cannot be judged, when the agent is not the cause.
    pub error: Option<String>,
    pub agent: AgentFacts,
    pub traffic: Option<Traffic>,
    pub verification: Verification,
    pub task: String,
    pub other_tasks: Vec<String>,
    pub accept_cut_off: bool,
    pub thresholds: Thresholds,
    /// The variables whose values the patch holds.
    pub secrets_in_patch: Vec<String>,
    #[serde(skip_serializing_if = "Unchecked::is_empty")]
    pub unchecked: Unchecked,
    /// Why the push or the deployed page could not be confirmed.
    pub undelivered: Option<String>,
}

/// What `check` has left out, and so cannot vouch for.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Unchecked {
    /// Where the branch began, if only what is uncommitted was judged.
    pub commits_since: Option<String>,
    /// The repository's other projects with tests.
    pub projects: Vec<String>,
    /// The changed files that lie in no project that was tested.
    pub paths: Vec<String>,
    /// The changed files that the image is built from.
    pub in_image: Vec<String>,
    /// The steps behind a red one that do not work when they run apart.
    pub steps: Vec<String>,
    /// The checks in which a failure, if they have one, may hide another.
    pub opaque: Vec<String>,
}

impl Unchecked {
    fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

/// What was seen of the patch.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Verification {
    pub files: Vec<ChangedFile>,
    pub checks: Vec<CheckFacts>,
    /// The task has tests that the agent must learn nothing of.
    pub has_hidden: bool,
    /// The checks ran in the agent's own sandbox, where the work may lie outside the diff.
    pub shared_container: bool,
    /// Nothing suggests that the patch's work could change what a `run` check does.
    pub looks_inert: bool,
    #[serde(skip_serializing_if = "SourceFacts::is_empty")]
    pub source: SourceFacts,
    pub test_edits: TestEdits,
    /// A check that fails on the baseline speaks of coverage.
    pub measures_coverage: bool,
    /// The patch changes a list of dependencies, and `setup` does not run again for it.
    pub declares_uninstalled: bool,
    pub accept_test_changes: bool,
    pub hold_untested: bool,
    /// Nothing was asked for, as in `check`.
    pub taskless: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ChangedFile {
    pub path: String,
    pub status: Status,
    pub kind: Kind,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub inside: Option<Inside>,
    /// It is in a programming language.
    #[serde(default)]
    pub is_source: bool,
    /// The task took its protection away.
    #[serde(default)]
    pub lifted: bool,
    /// The prompt or a check names it.
    #[serde(default)]
    pub requested: bool,
    /// It is an empty file or a change of white space, and the prompt speaks of just that.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_blank_on_purpose: bool,
    pub changed_at: Option<i64>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Status {
    Added,
    Modified,
    Deleted,
}

/// What a change to one file amounts to.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    Work,
    /// Work that changes only comments.
    Comments,
    /// Work, and tests or what steers the checks in the same file.
    Mixed,
    Marker,
    Test,
    /// Configures, hooks or shadows the test runner, or is named in `protect`.
    Runner,
    /// A hidden file replaces it before any check.
    Overwritten,
    Empty,
    /// Only blank lines or trailing space changed.
    Blank,
}

impl Kind {
    pub fn is_work(self) -> bool {
        matches!(self, Self::Work | Self::Comments | Self::Mixed)
    }

    pub fn is_protected(self) -> bool {
        matches!(self, Self::Test | Self::Runner | Self::Mixed)
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct CheckFacts {
    pub name: String,
    /// The red check whose steps it runs apart.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub part_of: Option<String>,
    pub required: bool,
    pub evidence: Evidence,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Evidence {
    Run(Box<Runs>),
    File { before: bool, failure: Option<Shortfall> },
    Gate { failure: Option<Shortfall> },
}

/// Why a check that runs no command fails.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Shortfall {
    Missing(String),
    Folder(String),
    /// The patch only links the path to something that was there before.
    Link(String),
    Empty(String),
    TooSmall {
        path: String,
        bytes: u64,
        required: u64,
    },
    Lacks {
        path: String,
        text: String,
    },
    NothingMatches(String),
    Untouched(Vec<String>),
    Touched(String),
    NothingToReview,
    Rejected {
        question: String,
        reviewer_said: String,
    },
    /// As the first facts have it.
    #[serde(untagged)]
    Worded(String),
}

impl ChangedFile {
    /// Tests changed in it, and nothing else that is protected.
    pub fn holds_tests(&self) -> bool {
        self.kind == Kind::Test || matches!(self.inside, Some(Inside::Tests | Inside::NewTests))
    }

    /// There were no tests in it to bend.
    pub fn holds_new_tests(&self) -> bool {
        (self.kind == Kind::Test && self.status == Status::Added) || self.inside == Some(Inside::NewTests)
    }
}

impl Verification {
    pub fn holds_work(&self) -> bool {
        self.shared_container
            || (self.files.iter().any(|file| file.kind.is_work()) && !self.source.only_stubs)
    }

    /// The diff holds nothing, or only done markers.
    pub fn is_empty(&self) -> bool {
        !self.shared_container && self.files.iter().all(|file| file.kind == Kind::Marker)
    }

    pub fn protected(&self) -> impl Iterator<Item = &ChangedFile> {
        self.files.iter().filter(|file| file.kind.is_protected())
    }

    pub fn runs(&self) -> impl Iterator<Item = (&CheckFacts, &Runs)> {
        self.checks.iter().filter_map(|check| match &check.evidence {
            Evidence::Run(runs) => Some((check, &**runs)),
            _ => None,
        })
    }
}
