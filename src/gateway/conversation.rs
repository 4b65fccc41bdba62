//! A conversation in no provider's dialect. Every protocol is read into this and written from it.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::protocol::Opaque;

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Message {
    pub role: Speaker,
    pub parts: Vec<Part>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Speaker {
    System,
    User,
    Assistant,
    /// Holds one `ToolResult`, then the images that came with it.
    Tool,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "kebab-case")]
pub enum Part {
    Text {
        text: String,
    },
    /// Usually a `data:` URL, and large.
    Image {
        url: String,
    },
    Reasoning {
        text: String,
        /// Anthropic's signature, without which it refuses to be shown its own reasoning again.
        #[serde(default, skip_serializing_if = "String::is_empty")]
        signature: String,
    },
    /// `arguments` is JSON text, unless the model got it wrong.
    ToolCall {
        id: String,
        name: String,
        arguments: String,
    },
    ToolResult {
        id: String,
        text: String,
        failed: bool,
    },
}

impl Part {
    pub fn text(text: impl Into<String>) -> Self {
        Self::Text { text: text.into() }
    }

    pub(super) fn call(id: &str, name: &str, arguments: impl Into<String>) -> Self {
        Self::ToolCall { id: id.into(), name: name.into(), arguments: arguments.into() }
    }

    pub(super) fn reasoning(text: impl Into<String>, signature: &str) -> Self {
        Self::Reasoning { text: text.into(), signature: signature.into() }
    }

    /// A tool call as a person would tell of it: the tool, and its main argument if it has one.
    pub fn action(&self) -> Option<String> {
        const MAIN: &[&str] =
            &["command", "cmd", "pattern", "file_path", "filePath", "path", "query", "url", "input"];
        let Self::ToolCall { name, arguments, .. } = self else { return None };
        let parsed: Value = serde_json::from_str(arguments).unwrap_or_default();
        let main = MAIN.iter().find_map(|key| match &parsed[key] {
            Value::String(text) => Some(text.clone()),
            Value::Array(words) => Some(words.iter().filter_map(Value::as_str).collect::<Vec<_>>().join(" ")),
            _ => None,
        });
        Some(format!("{name}: {}", main.as_ref().unwrap_or(arguments)))
    }

    /// The text that a stream delivers piece by piece.
    pub(super) fn body(&self) -> &str {
        match self {
            Self::Text { text } | Self::Reasoning { text, .. } | Self::ToolResult { text, .. } => text,
            Self::ToolCall { arguments, .. } => arguments,
            Self::Image { .. } => "",
        }
    }
}

impl Message {
    pub fn new(role: Speaker, text: impl Into<String>) -> Self {
        Self { role, parts: vec![Part::text(text)] }
    }

    /// What was said or what a tool returned; no reasoning and no calls.
    pub fn text(&self) -> String {
        let said =
            self.parts.iter().filter(|part| matches!(part, Part::Text { .. } | Part::ToolResult { .. }));
        said.map(Part::body).collect::<Vec<_>>().join("\n")
    }
}

/// One reply's tokens. `None` is "the provider did not say".
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Tokens {
    /// Excludes `cached`.
    pub input: Option<u64>,
    pub cached: Option<u64>,
    pub output: Option<u64>,
    /// The part of `input` that was written to the cache.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cache_write: Option<u64>,
    /// The part of `cache_write` that is kept for an hour, at a higher rate.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cache_write_1h: Option<u64>,
    /// What the provider says that it charged.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cost: Option<f64>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct Request {
    pub messages: Vec<Message>,
    pub tools: Vec<Tool>,
    pub tool_choice: Option<ToolChoice>,
    pub parallel_calls: Option<bool>,
    pub max_tokens: Option<u64>,
    pub temperature: Option<f64>,
    pub top_p: Option<f64>,
    pub stop: Vec<String>,
    /// The JSON Schema that the answer must fit.
    pub answer_schema: Option<Value>,
    pub stream: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Hash, Serialize, Deserialize)]
pub(super) struct Tool {
    /// With its namespace, if it has one: only Responses can keep the two apart.
    pub name: String,
    pub description: String,
    pub schema: Value,
    #[serde(skip)]
    pub kind: ToolKind,
    /// Its namespace, and its name in there.
    #[serde(skip)]
    pub nested: Option<(String, String)>,
}

/// The Responses API's kinds of tool. To any other protocol, each is shown as a function.
#[derive(Debug, Clone, Copy, Default, PartialEq, Hash)]
pub(super) enum ToolKind {
    #[default]
    Function,
    /// Takes free text, which travels as the argument `input`.
    Freeform,
    LocalShell,
    Search,
}

#[derive(Debug, Clone, PartialEq)]
pub(super) enum ToolChoice {
    Auto,
    None,
    Any,
    Named(String),
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Reply {
    pub parts: Vec<Part>,
    pub stop: Option<StopReason>,
    /// The provider's word for how it ended, if that is not known to mean that the model had finished.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub odd_ending: Option<String>,
    pub tokens: Tokens,
    #[serde(skip)]
    pub opaque: Opaque,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum StopReason {
    Finished,
    Length,
    /// The context window filled up while the model was writing.
    Context,
    Refused,
}

impl Reply {
    pub fn calls_tools(&self) -> bool {
        self.parts.iter().any(|part| matches!(part, Part::ToolCall { .. }))
    }

    /// The bytes that the model wrote.
    pub fn size(&self) -> usize {
        self.parts.iter().map(|part| part.body().len()).sum()
    }

    /// It neither says nor does anything.
    pub fn is_empty(&self) -> bool {
        !self.calls_tools() && self.message().text().trim().is_empty()
    }

    /// How the provider kept the model from finishing, if it did. An agent goes on from a tool call.
    pub fn interruption(&self) -> Option<Failure> {
        let (kind, message) = match (self.stop, &self.odd_ending) {
            (Some(StopReason::Context), _) => (FailureKind::Overflow, "it filled up during a reply".into()),
            (Some(StopReason::Refused), _) => {
                (FailureKind::Rejected, "the provider filtered the reply".into())
            }
            (_, Some(word)) if !self.calls_tools() => {
                (FailureKind::Rejected, format!("the provider broke the reply off with `{word}`"))
            }
            _ => return None,
        };
        Some(Failure::new(kind, 400, message))
    }

    pub fn message(&self) -> Message {
        Message { role: Speaker::Assistant, parts: self.parts.clone() }
    }
}

/// Why a call got no answer, as the agent is told.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Failure {
    pub kind: FailureKind,
    pub status: u16,
    pub message: String,
    /// The provider's own JSON, for an agent that speaks its protocol.
    #[serde(skip)]
    pub original: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub remedy: Option<String>,
    /// What the provider charged for it.
    #[serde(skip)]
    pub tokens: Option<Box<Tokens>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum FailureKind {
    /// The gateway itself turned the request down.
    BadRequest,
    Budget,
    Overflow,
    /// The provider turned this request down; it may take another.
    Rejected,
    /// A bad key, an empty account or a wrong URL: the provider will take no request.
    Unusable,
    /// No connection, a 429 or a 5xx.
    Unavailable,
    /// A reply that is malformed or cut short.
    Broken,
    /// A replay has no answer to give.
    Unrecorded,
}

impl Failure {
    pub fn new(kind: FailureKind, status: u16, message: impl Into<String>) -> Self {
        Self { kind, status, message: message.into(), original: None, remedy: None, tokens: None }
    }

    /// The provider says that it has too much to do, which is no fault of the request.
    pub fn is_busy(&self) -> bool {
        self.kind == FailureKind::Unavailable && matches!(self.status, 429 | 503 | 529)
    }

    /// The provider's own status was 402, so it is not only its words that say so.
    pub fn is_payment_required(&self) -> bool {
        self.status == 402 && self.original.is_some()
    }

    /// The field that an error in OpenAI's form blames.
    pub fn parameter(&self) -> Option<String> {
        let original: Value = serde_json::from_str(self.original.as_deref()?).ok()?;
        original["error"]["param"].as_str().map(Into::into)
    }

    pub fn bad_request(message: impl Into<String>) -> Self {
        Self::new(FailureKind::BadRequest, 400, message)
    }

    pub fn broken(message: impl Into<String>) -> Self {
        Self::new(FailureKind::Broken, 502, message)
    }
}
