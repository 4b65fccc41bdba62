//! Scripted providers that refuse what the real ones refuse, by their manuals.
//!
//! Each has its model run `commands` through the agent's shell tool, one in each turn, and then say "All done."
#![allow(dead_code)]

use serde_json::{Value, json};

use crate::model_server::{ANTHROPIC, Answer, CHAT, ModelServer, RESPONSES, Received};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Dialect {
    Zai,
    DeepSeek,
    Gemini,
    OpenRouter,
    Anthropic,
    OpenAi,
    /// OpenAI's Chat Completions, which has no reasoning to give back.
    OpenAiChat,
    /// It counts reasoning in the total alone.
    XAi,
}

use Dialect::*;

pub const DIALECTS: [Dialect; 6] = [Zai, DeepSeek, Gemini, OpenRouter, Anthropic, OpenAi];

impl Dialect {
    pub fn start(self, commands: &'static [&'static str]) -> ModelServer {
        let protocol = match self {
            Anthropic => ANTHROPIC,
            OpenAi => RESPONSES,
            _ => CHAT,
        };
        ModelServer::start(protocol, move |request| match self.complaint(request) {
            Some(error) => Answer::raw(400, &json!({"error": error}).to_string()),
            None => self.answer(request, commands),
        })
    }

    /// An entry for a manifest's `models`.
    pub fn model(self, server: &ModelServer) -> Value {
        let mut model = server.model();
        model["model"] = json!(match self {
            Zai => "glm-5",
            DeepSeek => "deepseek-reasoner",
            Gemini => "gemini-3-pro",
            OpenRouter => "anthropic/claude-sonnet-4.5",
            Anthropic => "claude-sonnet-4-5",
            OpenAi | OpenAiChat => "gpt-5",
            XAi => "grok-4",
        });
        model["price"] = json!({"input": 1000, "cached": 100, "cache_write": 1250, "output": 5000});
        model
    }

    /// Of one reply, which reports 100 input, 50 cached and 10 output tokens, and what `answer` adds.
    pub fn cost(self) -> f64 {
        match self {
            Zai | DeepSeek | OpenAiChat => 0.155,
            Gemini | XAi => 0.305,
            OpenRouter => 0.25,
            Anthropic => 0.205,
            OpenAi => 0.165,
        }
    }

    fn answer(self, request: &Received, commands: &[&str]) -> Answer {
        let turn = request.tool_results().len();
        let shells = [
            ("shell", "command"),
            ("bash", "command"),
            ("Bash", "command"),
            ("exec_command", "cmd"),
            ("exec", "command"),
        ];
        let shell = shells.into_iter().find(|(tool, _)| request.tool_names().contains(tool));
        let answer = match shell.zip(commands.get(turn)) {
            Some(((tool, key), command)) => Answer::text("Next.").and_call(tool, json!({key: command})),
            None => Answer::text("All done."),
        };
        let (answer, thought, secret) = (answer.usage(100, 50, 10), thought(turn), secret(turn));
        match self {
            Zai => answer.reasoning(&thought),
            OpenAiChat => answer,
            XAi => answer.with("usage", json!({"total_tokens": 190})),
            DeepSeek if turn == 1 => answer.with("message", json!({"reasoning_content": ""})),
            DeepSeek => answer.reasoning(&thought),
            Gemini => answer
                .with("call", json!({"extra_content": {"google": {"thought_signature": secret}}}))
                .with("usage", json!({"total_tokens": 190})),
            OpenRouter => answer
                .with("message", json!({"reasoning": thought, "reasoning_details": details(turn)}))
                .with("usage", json!({"cost": 0.25})),
            Anthropic => answer
                .reasoning(&thought)
                .with("redacted", json!({"type": "redacted_thinking", "data": secret}))
                .with("usage", json!({"cache_creation_input_tokens": 40})),
            OpenAi => answer
                .reasoning(&thought)
                .with("reasoning", json!({"encrypted_content": encrypts(request).then_some(secret)}))
                .with(
                    "message",
                    json!({"phase": if turn < commands.len() { "commentary" } else { "final_answer" }}),
                )
                .with(
                    "usage",
                    json!({"input_tokens_details": {"cached_tokens": 50, "cache_write_tokens": 40}}),
                ),
        }
    }

    fn complaint(self, request: &Received) -> Option<Value> {
        let body = &request.body;
        let list = |value: &Value| value.as_array().cloned().unwrap_or_default();
        let turns = list(&body["messages"]).into_iter().filter(|message| message["role"] == "assistant");
        let lacks = |is_whole: &dyn Fn(usize, &Value) -> bool| {
            turns.clone().enumerate().any(|(turn, message)| !is_whole(turn, &message))
        };
        let message = match self {
            Zai if body.get("max_completion_tokens").is_some()
                || request.mentions(r#""type":"image_url""#) =>
            {
                return Some(json!({"code": "1210", "message": "Invalid API parameter"}));
            }
            // The real one takes this, and its model does worse.
            Zai if lacks(&|turn, it| it["reasoning_content"] == thought(turn)) => "the thinking was lost",
            DeepSeek
                if lacks(&|turn, it| {
                    it["reasoning_content"] == if turn == 1 { String::new() } else { thought(turn) }
                }) =>
            {
                "The `reasoning_content` in the thinking mode must be passed back to the API."
            }
            Gemini
                if lacks(&|turn, it| {
                    it["tool_calls"][0]["extra_content"]["google"]["thought_signature"] == secret(turn)
                }) =>
            {
                "Function call is missing a thought_signature in functionCall parts."
            }
            OpenRouter if lacks(&|turn, it| it["reasoning_details"] == details(turn)) => {
                "Reasoning details must be preserved."
            }
            Anthropic if !body["max_tokens"].is_u64() => "max_tokens: Field required",
            // The real one takes this, and charges for the whole prompt each time.
            Anthropic if !request.mentions("cache_control") => "nothing asks for caching",
            Anthropic
                if lacks(&|turn, it| {
                    let [first, second] = [&it["content"][0], &it["content"][1]];
                    first["thinking"] == thought(turn)
                        && first["signature"] == "signed"
                        && second["data"] == secret(turn)
                }) =>
            {
                "`thinking` or `redacted_thinking` blocks in an assistant message cannot be modified."
            }
            OpenAiChat if body.get("max_tokens").is_some() => {
                "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead."
            }
            OpenAi if body.get("max_tokens").is_some() => "Unknown parameter: 'max_tokens'.",
            OpenAi => {
                let input = list(&body["input"]);
                let reasoning = input.iter().filter(|item| item["type"] == "reasoning");
                let given: Vec<_> = reasoning.map(|item| item["encrypted_content"].clone()).collect();
                let wanted: Vec<_> =
                    (0..request.tool_results().len()).map(|turn| json!(secret(turn))).collect();
                let has_phases =
                    input.iter().all(|it| it["role"] != "assistant" || it["phase"] == "commentary");
                if given == wanted && has_phases {
                    return None;
                }
                "An item was provided without its required 'reasoning' item, or its phase."
            }
            _ => return None,
        };
        Some(json!({"type": "invalid_request_error", "message": message}))
    }
}

fn encrypts(request: &Received) -> bool {
    request.body["store"] != false
        || request.body["include"].to_string().contains("reasoning.encrypted_content")
}

fn thought(turn: usize) -> String {
    format!("I think about step {turn}.")
}

fn secret(turn: usize) -> String {
    format!("opaque/{turn}+==")
}

fn details(turn: usize) -> Value {
    json!([
        {"type": "reasoning.text", "text": thought(turn), "index": 0},
        {"type": "reasoning.encrypted", "data": secret(turn), "index": 1},
    ])
}
