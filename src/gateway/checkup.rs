//! The one small tool call by which `doctor` tries a model.

use std::time::{Duration, Instant};

use serde_json::json;

use super::Gateway;
use super::call::ask_once;
use super::conversation::{FailureKind, Message, Request, Speaker, StopReason, Tool};
use super::refusal::is_about_tools;
use crate::error::{Problem, Result};

const PATIENCE: Duration = Duration::from_secs(120);
/// Leaves a model room to reason first.
const MOST_TOKENS: u64 = 4096;

pub struct Tried {
    pub took: Duration,
    pub called_tool: bool,
    pub reports_usage: bool,
}

impl Gateway {
    /// Without `needs_tools`, or if the manifest says that it calls none, any answer will do.
    pub async fn try_model(&self, model: &str, needs_tools: bool) -> Result<Tried> {
        let provider = self.provider(model)?;
        let schema =
            json!({"type": "object", "properties": {"word": {"type": "string"}}, "required": ["word"]});
        let echo =
            Tool { name: "echo".into(), description: "Repeats a word.".into(), schema, ..Tool::default() };
        let has_tools = needs_tools && provider.model.tools != Some(false);
        let text = if has_tools { "Call the tool `echo` with the word `ready`." } else { "Reply with OK." };
        let request = Request {
            messages: vec![Message::new(Speaker::User, text)],
            tools: Vec::from_iter(has_tools.then_some(echo)),
            max_tokens: Some(MOST_TOKENS),
            stream: true,
            ..Request::default()
        };
        let started = Instant::now();
        let reply = ask_once(provider, request, PATIENCE).await.map_err(|setback| {
            let problem = provider.problem(&setback.failure);
            match setback.failure.kind {
                _ if setback.failure.is_busy() => problem.help("try again later; a run would wait for it"),
                FailureKind::Unavailable | FailureKind::Broken => problem
                    .help(format!("check `url` and `protocol`: the request went to {}", provider.place())),
                FailureKind::Rejected if is_about_tools(&setback.failure.message) => {
                    problem.help("try another `protocol`, or set `tools: false` and use the `builtin` agent")
                }
                _ => problem,
            }
        })?;
        let flaw = |what: &str, help: &str| Err(Problem::new(format!("model `{model}` {what}")).help(help));
        if has_tools && !reply.calls_tools() || reply.is_empty() {
            return match (reply.stop, reply.interruption()) {
                (Some(StopReason::Length), _) => {
                    flaw("reached its token limit before it answered", "raise the limit in `params`")
                }
                (_, Some(failure)) => Err(provider.problem(&failure)),
                _ if reply.is_empty() => flaw("gave an empty reply", "check `model` and `params`"),
                _ => flaw(
                    "answered, but did not call the tool it was asked to",
                    "turn on the server's tool calling, or set `tools: false` and use the `builtin` agent",
                ),
            };
        }
        Ok(Tried {
            took: started.elapsed(),
            called_tool: has_tools,
            reports_usage: reply.tokens.input.and(reply.tokens.output).is_some(),
        })
    }
}
