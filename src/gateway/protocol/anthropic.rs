//! Anthropic Messages.

use serde_json::{Value, json};

use super::{
    Assembly, Dialect, Envelope, Step, items, non_empty, read_content, read_cost, read_function,
    read_speaker, split_system, string, strings, tool_message, untranslated, without_nulls,
};
use crate::gateway::conversation::{
    Failure, FailureKind, Message, Part, Reply, Request, Speaker, StopReason, Tokens, ToolChoice,
};

/// This protocol requires a limit, which the others leave optional.
const DEFAULT_MAX_TOKENS: u64 = 16_384;
/// Clients drop reasoning that has no signature, and the model behind the gateway may want it back.
const NO_SIGNATURE: &str = "unsigned";

pub struct Anthropic;

impl Dialect for Anthropic {
    fn read_request(&self, body: &Value) -> Result<Request, Failure> {
        let turns = body["messages"].as_array().ok_or(Failure::bad_request("`messages` must be a list"))?;
        // Claude Code's billing line is for Anthropic alone, and would defeat another provider's cache.
        let system = read_content(&body["system"], read_block).into_iter();
        let system = system.filter(|part| !part.body().starts_with("x-anthropic-billing-header:"));
        let system = system.map(|part| Message { role: Speaker::System, parts: vec![part] });
        // A tool without a schema is one that Anthropic runs or defines itself.
        let tools = items(&body["tools"]).iter().filter(|tool| tool["input_schema"].is_object());
        let choice = &body["tool_choice"];
        Ok(Request {
            messages: system.chain(turns.iter().flat_map(read_turn)).collect(),
            tools: tools.map(|tool| read_function(tool, "input_schema")).collect(),
            tool_choice: choice["type"].as_str().map(|kind| match kind {
                "none" => ToolChoice::None,
                "any" => ToolChoice::Any,
                "tool" => ToolChoice::Named(string(&choice["name"]).into()),
                _ => ToolChoice::Auto,
            }),
            parallel_calls: choice["disable_parallel_tool_use"].as_bool().map(|disabled| !disabled),
            max_tokens: body["max_tokens"].as_u64(),
            temperature: body["temperature"].as_f64(),
            top_p: body["top_p"].as_f64(),
            stop: strings(&body["stop_sequences"]),
            answer_schema: body["output_config"]["format"].get("schema").cloned(),
            stream: body["stream"] == true,
        })
    }

    fn read_model_turn(&self, turn: &[Value]) -> Vec<Part> {
        turn.iter().flat_map(|message| read_content(&message["content"], read_block)).collect()
    }

    fn write_request(&self, request: &Request) -> Value {
        let (system, rest) = split_system(&request.messages);
        let tools = request.tools.iter();
        let tools = tools.map(
            |tool| json!({"name": tool.name, "description": tool.description, "input_schema": tool.schema}),
        );
        let mut choice = match &request.tool_choice {
            None | Some(ToolChoice::Auto) => json!({"type": "auto"}),
            Some(ToolChoice::None) => json!({"type": "none"}),
            Some(ToolChoice::Any) => json!({"type": "any"}),
            Some(ToolChoice::Named(name)) => json!({"type": "tool", "name": name}),
        };
        if request.parallel_calls == Some(false) && choice["type"] != "none" {
            choice["disable_parallel_tool_use"] = true.into();
        }
        without_nulls(json!({
            "system": system,
            "messages": write_turns(rest),
            "tools": non_empty(tools.collect()),
            "tool_choice": (!request.tools.is_empty()).then_some(choice),
            "max_tokens": request.max_tokens.unwrap_or(DEFAULT_MAX_TOKENS),
            "temperature": request.temperature.map(|temperature| temperature.min(1.0)),
            "top_p": request.top_p,
            "stop_sequences": non_empty(request.stop.clone()),
            "output_config": request.answer_schema.as_ref().map(|schema| {
                json!({"format": {"type": "json_schema", "schema": schema}})
            }),
            "stream": request.stream,
        }))
    }

    fn read_reply(&self, body: &Value) -> Option<Reply> {
        body["content"].as_array()?;
        let (parts, word) = (read_content(&body["content"], read_block), string(&body["stop_reason"]));
        let tokens = self.read_tokens(&body["usage"]);
        let mut reply = Reply { parts, stop: Some(read_stop(word)), tokens, ..Reply::default() };
        reply.ends_with(word);
        Some(reply)
    }

    fn read_tokens(&self, usage: &Value) -> Tokens {
        let mut tokens = Tokens::default();
        update_tokens(&mut tokens, usage);
        tokens
    }

    fn write_reply(&self, reply: &Reply, envelope: &Envelope) -> Value {
        json!({
            "id": format!("msg_{}", envelope.id),
            "type": "message",
            "role": "assistant",
            "model": envelope.model,
            "content": reply.parts.iter().map(write_block).collect::<Value>(),
            "stop_reason": reply.stop.map(|_| write_stop(reply)),
            "stop_sequence": null,
            "usage": write_tokens(reply.tokens),
        })
    }

    fn read_event(&self, event: &Value, assembly: &mut Assembly) {
        let slot = event["index"].as_u64().unwrap_or(0);
        let (block, delta) = (&event["content_block"], &event["delta"]);
        match string(&event["type"]) {
            "message_start" => {
                // Its output count is a placeholder. So is an input of zero, as GLM-5 sends.
                let tokens = self.read_tokens(&event["message"]["usage"]);
                if tokens.input > Some(0) || tokens.cached > Some(0) {
                    assembly.reply.tokens = Tokens { output: None, ..tokens };
                }
            }
            "content_block_start" if block["type"] == "tool_use" => {
                assembly.start_call(slot, string(&block["id"]), string(&block["name"]));
                if block["input"].as_object().is_some_and(|input| !input.is_empty()) {
                    assembly.arguments(slot, &block["input"].to_string());
                }
            }
            "content_block_start" | "content_block_delta" => {
                let piece = if block.is_object() { block } else { delta };
                assembly.text(string(&piece["text"]));
                assembly.reasoning(string(&piece["thinking"]));
                assembly.sign(read_signature(piece));
                assembly.arguments(slot, string(&piece["partial_json"]));
            }
            "content_block_stop"
                if assembly.call(slot).is_some_and(|(_, _, arguments)| arguments.is_empty()) =>
            {
                assembly.arguments(slot, "{}");
            }
            "message_delta" => {
                update_tokens(&mut assembly.reply.tokens, &event["usage"]);
                assembly.reply.stop = delta["stop_reason"].as_str().map(read_stop).or(assembly.reply.stop);
                assembly.reply.ends_with(string(&delta["stop_reason"]));
            }
            "message_stop" => {
                assembly.reply.stop.get_or_insert(StopReason::Finished);
                assembly.ended = true;
            }
            _ => {}
        }
    }

    fn write_events(&self, step: Step, reply: &Reply, envelope: &Envelope) -> Vec<Value> {
        let grow = |index: usize, delta: Value| json!({"type": "content_block_delta", "index": index, "delta": delta});
        match step {
            Step::Start => vec![
                json!({"type": "message_start", "message": self.write_reply(&Reply::default(), envelope)}),
            ],
            Step::Open(index) => {
                let block = match &reply.parts[index] {
                    Part::Reasoning { .. } => json!({"type": "thinking", "thinking": "", "signature": ""}),
                    Part::ToolCall { id, name, .. } => write_block(&Part::call(id, name, "{}")),
                    _ => write_block(&Part::text("")),
                };
                vec![json!({"type": "content_block_start", "index": index, "content_block": block})]
            }
            Step::Grow(index, piece) => vec![match reply.parts[index] {
                Part::Reasoning { .. } => grow(index, json!({"type": "thinking_delta", "thinking": piece})),
                Part::ToolCall { .. } => {
                    grow(index, json!({"type": "input_json_delta", "partial_json": piece}))
                }
                _ => grow(index, json!({"type": "text_delta", "text": piece})),
            }],
            Step::Close(index) => {
                let mut events = Vec::new();
                if let Part::Reasoning { signature, .. } = &reply.parts[index] {
                    events.push(grow(
                        index,
                        json!({"type": "signature_delta", "signature": signed(signature)}),
                    ));
                }
                events.push(json!({"type": "content_block_stop", "index": index}));
                events
            }
            Step::End => {
                let delta = json!({"stop_reason": write_stop(reply), "stop_sequence": null});
                let usage = write_tokens(reply.tokens);
                vec![
                    json!({"type": "message_delta", "delta": delta, "usage": usage}),
                    json!({"type": "message_stop"}),
                ]
            }
            Step::Fail(failure) => vec![self.write_error(failure)],
        }
    }

    fn write_error(&self, failure: &Failure) -> Value {
        let kind = match failure.status {
            401 => "authentication_error",
            402 => "billing_error",
            403 => "permission_error",
            404 => "not_found_error",
            413 => "request_too_large",
            429 => "rate_limit_error",
            500.. => "api_error",
            _ => "invalid_request_error",
        };
        // These are the words on which Claude Code compacts its conversation.
        let prefix = if failure.kind == FailureKind::Overflow { "prompt is too long: " } else { "" };
        json!({"type": "error", "error": {"type": kind, "message": format!("{prefix}{}", failure.message)}})
    }
}

/// Tool results arrive inside a user's turn.
fn read_turn(turn: &Value) -> Vec<Message> {
    let results = items(&turn["content"]).iter().filter(|block| block["type"] == "tool_result");
    let results = results.map(|result| {
        let content = read_content(&result["content"], read_block);
        tool_message(string(&result["tool_use_id"]), content, result["is_error"] == true)
    });
    let rest = non_empty(read_content(&turn["content"], read_block));
    results.chain(rest.map(|parts| Message { role: read_speaker(&turn["role"]), parts })).collect()
}

fn read_block(block: &Value) -> Option<Part> {
    let source = &block["source"];
    Some(match string(&block["type"]) {
        "text" => Part::text(string(&block["text"])),
        "thinking" => Part::reasoning(string(&block["thinking"]), read_signature(block)),
        "tool_use" => Part::call(string(&block["id"]), string(&block["name"]), block["input"].to_string()),
        "image" if source["type"] == "base64" => Part::Image {
            url: format!("data:{};base64,{}", string(&source["media_type"]), string(&source["data"])),
        },
        "image" if source["type"] == "url" => Part::Image { url: string(&source["url"]).into() },
        "document" if source["type"] == "text" => Part::text(string(&source["data"])),
        "tool_reference" => Part::text(format!("The tool {} is available.", string(&block["tool_name"]))),
        "image" | "document" => untranslated(block),
        _ => return None,
    })
}

/// Turns alternate, a turn's tool results come first, and blank text is an error.
fn write_turns(messages: &[Message]) -> Vec<Value> {
    let mut turns: Vec<(&str, Vec<Value>)> = Vec::new();
    for message in messages {
        let role = if message.role == Speaker::Assistant { "assistant" } else { "user" };
        let accepted = message.parts.iter().filter(|part| match part {
            Part::Text { text } => !text.trim().is_empty(),
            Part::Reasoning { signature, .. } => !signature.is_empty(),
            _ => true,
        });
        for block in accepted.map(write_block) {
            match turns.last_mut() {
                Some((last, blocks)) if *last == role => blocks.push(block),
                _ => turns.push((role, vec![block])),
            }
        }
    }
    let write = |(role, mut blocks): (&str, Vec<Value>)| {
        blocks.sort_by_key(|block| block["type"] != "tool_result");
        json!({"role": role, "content": blocks})
    };
    turns.into_iter().map(write).collect()
}

fn write_block(part: &Part) -> Value {
    let plain = |id: &str| id.replace(|letter: char| !letter.is_ascii_alphanumeric() && letter != '-', "_");
    match part {
        Part::Text { text } => json!({"type": "text", "text": text}),
        Part::Image { url } => match url.strip_prefix("data:").and_then(|rest| rest.split_once(";base64,")) {
            Some((kind, data)) => {
                json!({"type": "image", "source": {"type": "base64", "media_type": kind, "data": data}})
            }
            None => json!({"type": "image", "source": {"type": "url", "url": url}}),
        },
        Part::Reasoning { text, signature } => {
            json!({"type": "thinking", "thinking": text, "signature": signed(signature)})
        }
        Part::ToolCall { id, name, arguments } => {
            let input = match serde_json::from_str(arguments) {
                Ok(Value::Object(input)) => input.into(),
                _ if arguments.trim().is_empty() => json!({}),
                _ => json!({"malformed_arguments": arguments}),
            };
            json!({"type": "tool_use", "id": plain(id), "name": name, "input": input})
        }
        Part::ToolResult { id, text, failed } => {
            json!({"type": "tool_result", "tool_use_id": plain(id), "content": text, "is_error": failed})
        }
    }
}

fn read_signature(block: &Value) -> &str {
    block["signature"].as_str().filter(|signature| *signature != NO_SIGNATURE).unwrap_or_default()
}

fn signed(signature: &str) -> &str {
    if signature.is_empty() { NO_SIGNATURE } else { signature }
}

fn read_stop(reason: &str) -> StopReason {
    match reason {
        "max_tokens" => StopReason::Length,
        "model_context_window_exceeded" => StopReason::Context,
        "refusal" => StopReason::Refused,
        _ => StopReason::Finished,
    }
}

fn write_stop(reply: &Reply) -> &'static str {
    match reply.stop {
        Some(StopReason::Length) => "max_tokens",
        Some(StopReason::Context) => "model_context_window_exceeded",
        Some(StopReason::Refused) => "refusal",
        _ if reply.calls_tools() => "tool_use",
        _ => "end_turn",
    }
}

/// Counts are cumulative, and a later event may repeat only some. Writes to the cache count as input.
fn update_tokens(tokens: &mut Tokens, usage: &Value) {
    let written = usage["cache_creation_input_tokens"].as_u64().filter(|written| *written > 0);
    tokens.cache_write = tokens.cache_write.max(written);
    let for_an_hour = usage["cache_creation"]["ephemeral_1h_input_tokens"].as_u64().filter(|it| *it > 0);
    tokens.cache_write_1h = tokens.cache_write_1h.max(for_an_hour).min(tokens.cache_write);
    tokens.cost = read_cost(usage).or(tokens.cost);
    let written = tokens.cache_write.unwrap_or(0);
    tokens.input =
        tokens.input.max(usage["input_tokens"].as_u64().map(|input| input.saturating_add(written)));
    tokens.cached =
        tokens.cached.max(usage["cache_read_input_tokens"].as_u64()).or(tokens.input.and(Some(0)));
    tokens.output = tokens.output.max(usage["output_tokens"].as_u64());
}

/// The protocol has no way to say "unknown", so the agent sees zero. The meter does not.
fn write_tokens(tokens: Tokens) -> Value {
    json!({
        "input_tokens": tokens.input.unwrap_or(0),
        "cache_creation_input_tokens": 0,
        "cache_read_input_tokens": tokens.cached.unwrap_or(0),
        "output_tokens": tokens.output.unwrap_or(0),
    })
}
