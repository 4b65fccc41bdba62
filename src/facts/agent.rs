//! What was seen of the agent itself, as opposed to its patch.

use serde::{Deserialize, Serialize};

use super::{CutOff, Exit};
use crate::manifest::Budget;

/// The last round of an agent's work. Times are nanoseconds on the sandbox's file clock.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct AgentFacts {
    /// How it ended, if by itself and with a failure.
    pub failure: Option<AgentFailure>,
    pub cut_off: Option<CutOff>,
    /// When it wrote the done signal.
    pub done_at: Option<i64>,
    /// What it wrote to the give-up signal.
    pub gave_up: Option<String>,
    pub message: String,
    /// The session that it was given, and the one that it said it used.
    pub session: String,
    pub reported_session: Option<String>,
    /// Files that it wrote outside the clone, saved under `stray/`.
    pub strays: Vec<String>,
    /// What it changed in the clone, and the patch leaves out as ignored. A folder ends in a slash.
    pub left_out: Vec<String>,
    /// How one of its services ended while it worked.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lost_service: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum AgentFailure {
    Exited(Exit),
    /// The error that its program reported.
    Reported(String),
    /// Its last request to the model got no answer.
    Unanswered,
    /// Its model's last reply neither said nor did anything.
    EmptyReply,
}

/// What the gateway saw pass between the agent and its model. Each text is evidence.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Traffic {
    pub usage: Usage,
    pub history_in_first_request: Option<String>,
    pub foreign_instructions: Vec<String>,
    pub task_unread: bool,
    /// Edits that failed and were never made good.
    pub failed_edits: Vec<String>,
    pub replay_diverged: Option<String>,
    /// The last model call failed through the provider's fault, and the agent did not recover. A sentence.
    pub unanswered: Option<String>,
    /// The provider was up, and failed that call alone.
    pub could_go_on: bool,
    pub prompt_cut: Option<PromptCut>,
    /// How the provider refused the tools that the agent then did without.
    pub tools_lost: Option<String>,
}

/// A prompt in which the provider counted too few tokens to have read it all.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct PromptCut {
    pub bytes: u64,
    pub tokens: u64,
}

/// Counted at the gateway. Null is "the provider did not say", which is not zero.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    pub requests: u64,
    /// Excludes `cached`.
    pub input: Option<u64>,
    pub cached: Option<u64>,
    pub output: Option<u64>,
    pub cost: Option<f64>,
    /// The replies that were cut before they reported their usage. The figures lack them.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub unbilled: u64,
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

impl Usage {
    /// As far as they are known.
    pub fn tokens(&self) -> u64 {
        [self.input, self.cached, self.output].into_iter().flatten().fold(0, u64::saturating_add)
    }

    /// The first of a budget's limits that it has reached.
    pub fn reaches(&self, budget: Budget) -> Option<CutOff> {
        Some(match budget {
            Budget { requests: Some(most), .. } if self.requests >= most => CutOff::Requests(most),
            Budget { tokens: Some(most), .. } if self.tokens() >= most => CutOff::Tokens(most),
            Budget { cost: Some(most), .. } if self.cost.unwrap_or(0.0) >= most => CutOff::Cost(most),
            _ => return None,
        })
    }

    /// What has been added since it was `earlier`.
    pub fn since(self, earlier: Self) -> Self {
        let less = |now: Option<u64>, then: Option<u64>| Some(now?.saturating_sub(then.unwrap_or(0)));
        Self {
            requests: self.requests.saturating_sub(earlier.requests),
            input: less(self.input, earlier.input),
            cached: less(self.cached, earlier.cached),
            output: less(self.output, earlier.output),
            cost: self.cost.map(|cost| (cost - earlier.cost.unwrap_or(0.0)).max(0.0)),
            unbilled: self.unbilled.saturating_sub(earlier.unbilled),
        }
    }
}

/// What a run has spent that none of its results holds.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Overhead {
    pub probes: Usage,
    /// By trials that were broken off.
    pub unfinished: Usage,
}

/// A figure that neither has stays unknown, which is not zero.
impl std::ops::Add for Usage {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        let add = |a: Option<u64>, b: Option<u64>| a.into_iter().chain(b).reduce(u64::saturating_add);
        Self {
            requests: self.requests.saturating_add(other.requests),
            input: add(self.input, other.input),
            cached: add(self.cached, other.cached),
            output: add(self.output, other.output),
            cost: self.cost.into_iter().chain(other.cost).reduce(f64::add),
            unbilled: self.unbilled.saturating_add(other.unbilled),
        }
    }
}

impl std::iter::Sum for Usage {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        all.fold(Self::default(), std::ops::Add::add)
    }
}
