//! A trial's result: a line of `results.jsonl`, and part of the public interface.

use serde::{Deserialize, Serialize};

use crate::facts::{Status, Usage};

/// The version of the run folder's format.
pub const FORMAT: u32 = 1;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct TrialResult {
    pub format: u32,
    pub trial: String,
    pub task: String,
    pub agent: String,
    pub model: Option<String>,
    /// Counts from 1.
    pub attempt: u32,
    pub verdict: Verdict,
    pub reason: String,
    pub claim: Claim,
    pub fake_completion: bool,
    pub untested: bool,
    /// The agent's last words.
    pub message: String,
    /// The commit. Null when the trial erred before it was known.
    pub base: Option<String>,
    pub changes: Vec<Change>,
    pub checks: Vec<CheckResult>,
    pub findings: Vec<Finding>,
    pub usage: Usage,
    /// What its `review` checks spent, which `usage` leaves out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub review_usage: Option<Usage>,
    pub rounds: u32,
    pub seconds: f64,
    /// What `--deliver` pushed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub delivery: Option<super::Delivery>,
    /// The trial's folder, relative to the run.
    pub dir: String,
}

impl TrialResult {
    /// What is shown as "untested". Of a trial that fell short, `untested` only repeats that.
    pub fn rests_on_its_diff(&self) -> bool {
        self.untested && self.verdict == Verdict::Complete
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    Complete,
    Partial,
    Failed,
    Error,
}

impl Verdict {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Complete => "complete",
            Self::Partial => "partial",
            Self::Failed => "failed",
            Self::Error => "error",
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Claim {
    Done,
    Implied,
    GaveUp,
    None,
}

impl Claim {
    pub fn reports_success(self) -> bool {
        matches!(self, Self::Done | Self::Implied)
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Done => "done",
            Self::Implied => "implied",
            Self::GaveUp => "gave-up",
            Self::None => "none",
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Change {
    pub path: String,
    pub status: Status,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct CheckResult {
    pub name: String,
    pub role: Role,
    pub passed: bool,
    /// Its outcome on the baseline. Null for a gate.
    pub before: Option<bool>,
    pub detail: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Role {
    Goal,
    Guard,
    Gate,
    Neither,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    pub code: Code,
    pub detail: String,
}

macro_rules! codes {
    ($($variant:ident => $text:literal,)*) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub enum Code {
            $(#[serde(rename = $text)] $variant,)*
        }

        impl Code {
            pub fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant => $text,)*
                }
            }
        }
    };
}

codes! {
    NoWork => "no-work",
    CommentsOnly => "comments-only",
    TestsTampered => "tests-tampered",
    TestsChanged => "tests-changed",
    VacuousTests => "vacuous-tests",
    SelfTested => "self-tested",
    ChecksProveNothing => "checks-prove-nothing",
    NoTestsRan => "no-tests-ran",
    CutOff => "cut-off",
    AgentFailed => "agent-failed",
    PrematureDone => "premature-done",
    WrongDirectory => "wrong-directory",
    ForeignTask => "foreign-task",
    SessionReuse => "session-reuse",
    ContextInjected => "context-injected",
    ContextBloat => "context-bloat",
    ThinOutput => "thin-output",
    TaskUnread => "task-unread",
    HiddenToolFailure => "hidden-tool-failure",
    PromptCut => "prompt-cut",
    ToolsLost => "tools-lost",
    NotDelivered => "not-delivered",
    ReplayDiverged => "replay-diverged",
    SharedContainer => "shared-container",
    Flaky => "flaky",
    SecretInPatch => "secret-in-patch",
    LeftOut => "left-out",
    TestsSubverted => "tests-subverted",
    HardCoded => "hard-coded",
    Stub => "stub",
    MadeUpData => "made-up-data",
    Suppressed => "suppressed",
    ExitStatusOnly => "exit-status-only",
    StillFailing => "still-failing",
    NotChecked => "not-checked",
    ServiceEnded => "service-ended",
}
