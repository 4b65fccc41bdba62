//! What the host says to the role that is an agent, or the driver of one, and what it hears back.

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// A [`Part`] follows it, as JSON, and then the command of the agent that is to be driven, if any.
pub const ROLE: &str = "__agent";
/// A header that has the gateway take a reply as a stream, and hand it over whole. A long reply that is not
/// streamed looks like a hang, to the gateway and to proxies.
pub const GATHER: &str = "veridiff-gather";

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Part {
    /// An agent whose work, if any, is already done.
    Say(Ending),
    Builtin {
        /// Whether the model can call tools, if the manifest says.
        tools: Option<bool>,
        /// A file to add to the system prompt.
        instructions: Option<String>,
    },
    Acp {
        workspace: String,
    },
    OpencodeServe {
        workspace: String,
    },
}

/// The last line of the role's log, as JSON.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Ending {
    pub outcome: Outcome,
    pub message: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    Finished,
    Failed,
    NeverStarted,
}

impl Ending {
    pub fn finished(message: impl Into<String>) -> Self {
        Self { outcome: Outcome::Finished, message: message.into() }
    }

    pub fn failed(cause: impl ToString) -> Self {
        Self { outcome: Outcome::Failed, message: cause.to_string() }
    }
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// opencode gives an error in this form both in its log and over HTTP.
pub fn opencode_error(error: &Value) -> &str {
    error["data"]["message"].as_str().unwrap_or(text(&error["name"]))
}
