//! The one small tool call by which `doctor` tries a model.

use std::time::{Duration, Instant};

use serde_json::json;

use super::Gateway;
use super::call::ask_once;
use super::conversation::{FailureKind, Message, Request, Speaker, Tool};
use crate::error::{Problem, Result};

const PATIENCE: Duration = Duration::from_secs(120);
/// Leaves a model room to reason first.
const MOST_TOKENS: u64 = 2048;

pub struct Tried {
    pub took: Duration,
    /// None if the manifest says that it cannot.
    pub called_tool: Option<bool>,
    pub reports_usage: bool,
}

impl Gateway {
    pub async fn try_model(&self, model: &str) -> Result<Tried> {
        let provider = self.provider(model)?;
        let schema =
            json!({"type": "object", "properties": {"word": {"type": "string"}}, "required": ["word"]});
        let echo =
            Tool { name: "echo".into(), description: "Repeats a word.".into(), schema, ..Tool::default() };
        let has_tools = provider.model.tools != Some(false);
        let request = Request {
            messages: vec![Message::new(Speaker::User, "Call the tool `echo` with the word `ready`.")],
            tools: Vec::from_iter(has_tools.then_some(echo)),
            max_tokens: Some(MOST_TOKENS),
            stream: true,
            ..Request::default()
        };
        let started = Instant::now();
        let outcome = tokio::time::timeout(PATIENCE, ask_once(provider, &request)).await;
        let outcome = outcome
            .map_err(|_| Problem::new(format!("model `{model}` gave no reply in {}s", PATIENCE.as_secs())))?;
        let reply = outcome.map_err(|setback| {
            let problem = provider.problem(&setback.failure);
            match setback.failure.kind {
                FailureKind::Unavailable => problem.help("check `url`, or try again later"),
                FailureKind::Rejected if setback.failure.message.contains("tool") => {
                    problem.help("try another `protocol`, or set `tools: false` and use the `builtin` agent")
                }
                _ => problem,
            }
        })?;
        Ok(Tried {
            took: started.elapsed(),
            called_tool: has_tools.then(|| reply.calls_tools()),
            reports_usage: reply.tokens.input.and(reply.tokens.output).is_some(),
        })
    }
}
