//! OpenAI Chat Completions, with the `reasoning_content` of GLM, DeepSeek and vLLM.

use serde_json::{Value, json};

use super::{
    Assembly, Dialect, Envelope, Step, arguments_text, inclusive_tokens, items, non_empty, read_content,
    read_function, read_inclusive_tokens, read_speaker, split_system, string, strings, tool_message,
    untranslated, without_nulls,
};
use crate::gateway::conversation::{
    Failure, Message, Part, Reply, Request, Speaker, StopReason, Tokens, ToolChoice,
};
use crate::gateway::quirks::{BROKE_DOWN, CACHE_READS, CACHE_WRITES, FILTERED, HOUR_CACHE_WRITES};

pub struct Chat;

impl Dialect for Chat {
    fn read_request(&self, body: &Value) -> Result<Request, Failure> {
        let messages =
            body["messages"].as_array().ok_or(Failure::bad_request("`messages` must be a list"))?;
        let functions = items(&body["tools"]).iter().filter_map(|tool| tool.get("function"));
        Ok(Request {
            messages: messages.iter().map(read_message).collect(),
            tools: functions.map(|function| read_function(function, "parameters")).collect(),
            tool_choice: match body["tool_choice"].as_str() {
                Some("none") => Some(ToolChoice::None),
                Some("required") => Some(ToolChoice::Any),
                Some(_) => Some(ToolChoice::Auto),
                None => body["tool_choice"]["function"]["name"]
                    .as_str()
                    .map(|name| ToolChoice::Named(name.into())),
            },
            parallel_calls: body["parallel_tool_calls"].as_bool(),
            max_tokens: body["max_completion_tokens"].as_u64().or(body["max_tokens"].as_u64()),
            temperature: body["temperature"].as_f64(),
            top_p: body["top_p"].as_f64(),
            stop: strings(&body["stop"]),
            answer_schema: body["response_format"]["json_schema"].get("schema").cloned(),
            stream: body["stream"] == true,
        })
    }

    fn read_model_turn(&self, turn: &[Value]) -> Vec<Part> {
        turn.iter().flat_map(read_parts).collect()
    }

    fn write_request(&self, request: &Request) -> Value {
        let tools = request.tools.iter().map(|tool| {
            let function =
                json!({"name": tool.name, "description": tool.description, "parameters": tool.schema});
            json!({"type": "function", "function": function})
        });
        let has_tools = !request.tools.is_empty();
        without_nulls(json!({
            "messages": write_messages(&request.messages),
            "tools": non_empty(tools.collect()),
            "tool_choice": request.tool_choice.as_ref().filter(|_| has_tools).map(|choice| match choice {
                ToolChoice::Auto => json!("auto"),
                ToolChoice::None => json!("none"),
                ToolChoice::Any => json!("required"),
                ToolChoice::Named(name) => json!({"type": "function", "function": {"name": name}}),
            }),
            "parallel_tool_calls": request.parallel_calls.filter(|_| has_tools),
            "max_tokens": request.max_tokens,
            "temperature": request.temperature,
            "top_p": request.top_p,
            "stop": non_empty(request.stop.clone()),
            "response_format": request.answer_schema.as_ref().map(|schema| {
                json!({"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}})
            }),
            "stream": request.stream,
        }))
    }

    fn read_reply(&self, body: &Value) -> Option<Reply> {
        let choice = &body["choices"][0];
        let stop = read_stop(choice["finish_reason"].as_str().unwrap_or("stop"))?;
        // A reply that was filtered, or that Gemini could not read itself, has only its reason.
        if !choice["message"].is_object() && !choice["finish_reason"].is_string() {
            return None;
        }
        let parts = read_parts(&choice["message"]);
        let tokens = self.read_tokens(&body["usage"]);
        let mut reply = Reply { parts, stop: Some(stop), tokens, ..Reply::default() };
        note_refusal(&choice["message"], &mut reply);
        reply.ends_with(string(&choice["finish_reason"]));
        Some(reply)
    }

    fn read_tokens(&self, usage: &Value) -> Tokens {
        let count = |places: &[&str]| places.iter().find_map(|place| usage.pointer(place)?.as_u64());
        let names = ["prompt_tokens", "completion_tokens"];
        let tokens = read_inclusive_tokens(usage, names, count(CACHE_READS), count(CACHE_WRITES));
        Tokens { cache_write_1h: count(HOUR_CACHE_WRITES).min(tokens.cache_write), ..tokens }
    }

    fn write_reply(&self, reply: &Reply, envelope: &Envelope) -> Value {
        let message = write_assistant(&reply.parts);
        let choice = json!({"index": 0, "message": message, "finish_reason": write_stop(reply)});
        wrap("chat.completion", json!([choice]), write_tokens(reply.tokens), envelope)
    }

    fn read_event(&self, event: &Value, assembly: &mut Assembly) {
        if event["usage"].is_object() {
            assembly.reply.tokens = self.read_tokens(&event["usage"]);
        }
        let is_first = |choice: &&Value| choice["index"].as_u64().unwrap_or(0) == 0;
        let Some(choice) = items(&event["choices"]).iter().find(is_first) else { return };
        let delta = &choice["delta"];
        assembly.reasoning(read_reasoning(delta));
        for part in read_content(&delta["content"], read_block) {
            assembly.text(part.body());
        }
        assembly.text(string(&delta["refusal"]));
        note_refusal(delta, &mut assembly.reply);
        for call in items(&delta["tool_calls"]) {
            let slot = call["index"].as_u64().unwrap_or(0);
            let (id, name) = (string(&call["id"]), string(&call["function"]["name"]));
            match assembly.call(slot) {
                // Some servers give every call the index 0, and only the id tells them apart.
                Some((known, known_name, _)) if id.is_empty() || id == known || name.is_empty() => {
                    if known_name != name {
                        known_name.push_str(name);
                    }
                }
                _ => assembly.start_call(slot, id, name),
            }
            assembly.arguments(slot, &arguments_text(&call["function"]["arguments"]));
        }
        if let Some(reason) = choice["finish_reason"].as_str().filter(|reason| !reason.is_empty()) {
            assembly.reply.stop = read_stop(reason);
            assembly.reply.ends_with(reason);
            assembly.ended = assembly.reply.stop.is_none();
        }
    }

    fn write_events(&self, step: Step, reply: &Reply, envelope: &Envelope) -> Vec<Value> {
        let chunk = |delta: Value, finish: Option<&str>| {
            let choice = json!({"index": 0, "delta": delta, "finish_reason": finish});
            wrap("chat.completion.chunk", json!([choice]), None, envelope)
        };
        let calls_before = |index: usize| {
            reply.parts[..index].iter().filter(|part| matches!(part, Part::ToolCall { .. })).count()
        };
        let delta = match step {
            Step::Start => json!({"role": "assistant", "content": ""}),
            Step::Open(index) => {
                let Part::ToolCall { id, name, .. } = &reply.parts[index] else { return Vec::new() };
                let function = json!({"name": name, "arguments": ""});
                json!({"tool_calls": [{"index": calls_before(index), "id": id, "type": "function", "function": function}]})
            }
            Step::Grow(index, piece) => match reply.parts[index] {
                Part::Reasoning { .. } => json!({"reasoning_content": piece}),
                Part::ToolCall { .. } => {
                    json!({"tool_calls": [{"index": calls_before(index), "function": {"arguments": piece}}]})
                }
                _ => json!({"content": piece}),
            },
            Step::Close(_) => return Vec::new(),
            Step::End => {
                let usage = write_tokens(reply.tokens).filter(|_| envelope.wants_usage);
                let last = usage.map(|usage| wrap("chat.completion.chunk", json!([]), Some(usage), envelope));
                return [chunk(json!({}), Some(write_stop(reply)))].into_iter().chain(last).collect();
            }
            Step::Fail(failure) => return vec![self.write_error(failure)],
        };
        vec![chunk(delta, None)]
    }
}

fn wrap(object: &str, choices: Value, usage: Option<Value>, envelope: &Envelope) -> Value {
    without_nulls(json!({
        "id": format!("chatcmpl-{}", envelope.id),
        "object": object,
        "created": envelope.created,
        "model": envelope.model,
        "choices": choices,
        "usage": usage,
    }))
}

fn read_message(message: &Value) -> Message {
    if message["role"] == "tool" {
        return tool_message(string(&message["tool_call_id"]), read_parts(message), false);
    }
    Message { role: read_speaker(&message["role"]), parts: read_parts(message) }
}

fn read_parts(message: &Value) -> Vec<Part> {
    let reasoning = Some(read_reasoning(message)).filter(|text| !text.is_empty());
    let mut parts: Vec<_> = reasoning.map(|text| Part::reasoning(text, "")).into_iter().collect();
    parts.extend(read_content(&message["content"], read_block));
    parts.extend(read_content(&message["refusal"], read_block));
    parts.extend(items(&message["tool_calls"]).iter().map(|call| {
        let function = &call["function"];
        Part::call(string(&call["id"]), string(&function["name"]), arguments_text(&function["arguments"]))
    }));
    parts
}

fn note_refusal(message: &Value, reply: &mut Reply) {
    if !string(&message["refusal"]).is_empty() {
        reply.odd_ending = Some("refusal".into());
    }
}

fn read_reasoning(message: &Value) -> &str {
    message["reasoning_content"].as_str().unwrap_or(string(&message["reasoning"]))
}

fn read_block(block: &Value) -> Option<Part> {
    Some(match string(&block["type"]) {
        "image_url" => {
            let image = &block["image_url"];
            Part::Image { url: image["url"].as_str().unwrap_or(string(image)).into() }
        }
        "thinking" => return None,
        _ => block["text"]
            .as_str()
            .or(block["refusal"].as_str())
            .map_or_else(|| untranslated(block), Part::text),
    })
}

/// Local servers' chat templates take one system message, at the start, and no two user messages in a
/// row. A tool message takes no image, so images wait for the next user message.
fn write_messages(messages: &[Message]) -> Vec<Value> {
    let (system, rest) = split_system(messages);
    let mut written: Vec<_> = system.iter().map(|text| json!({"role": "system", "content": text})).collect();
    let mut from_user: Vec<&Part> = Vec::new();
    for message in rest {
        if message.role == Speaker::Assistant {
            written.extend(write_user(&std::mem::take(&mut from_user)));
            written.push(write_assistant(&message.parts));
            continue;
        }
        for part in &message.parts {
            match part {
                Part::ToolResult { id, text, .. } => {
                    written.push(json!({"role": "tool", "tool_call_id": id, "content": text}));
                }
                _ => from_user.push(part),
            }
        }
    }
    written.extend(write_user(&from_user));
    written
}

fn write_user(parts: &[&Part]) -> Option<Value> {
    let content = if parts.iter().any(|part| matches!(part, Part::Image { .. })) {
        let block = |part: &&Part| match part {
            Part::Image { url } => json!({"type": "image_url", "image_url": {"url": url}}),
            _ => json!({"type": "text", "text": part.body()}),
        };
        parts.iter().map(block).collect()
    } else {
        Value::from(non_empty(parts.iter().map(|part| part.body()).collect())?.join("\n\n"))
    };
    Some(json!({"role": "user", "content": content}))
}

fn write_assistant(parts: &[Part]) -> Value {
    let (mut said, mut thought, mut calls) = (String::new(), String::new(), Vec::new());
    for part in parts {
        match part {
            Part::Reasoning { text, .. } => thought += text,
            Part::ToolCall { id, name, arguments } => {
                calls.push(
                    json!({"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}),
                );
            }
            _ => said += part.body(),
        }
    }
    without_nulls(json!({
        "role": "assistant",
        "content": said,
        "reasoning_content": (!thought.is_empty()).then_some(thought),
        "tool_calls": non_empty(calls),
    }))
}

/// `None` for the reasons by which a provider says that it broke down.
fn read_stop(reason: &str) -> Option<StopReason> {
    match reason.to_lowercase().as_str() {
        reason if BROKE_DOWN.contains(&reason) => None,
        "length" => Some(StopReason::Length),
        "model_context_window_exceeded" => Some(StopReason::Context),
        reason if FILTERED.iter().any(|known| reason.starts_with(known)) => Some(StopReason::Refused),
        _ => Some(StopReason::Finished),
    }
}

fn write_stop(reply: &Reply) -> &'static str {
    match reply.stop {
        Some(StopReason::Length | StopReason::Context) => "length",
        Some(StopReason::Refused) => "content_filter",
        _ if reply.calls_tools() => "tool_calls",
        _ => "stop",
    }
}

fn write_tokens(tokens: Tokens) -> Option<Value> {
    let [input, cached, output, total] = inclusive_tokens(tokens)?;
    Some(json!({
        "prompt_tokens": input,
        "completion_tokens": output,
        "total_tokens": total,
        "prompt_tokens_details": {"cached_tokens": cached},
    }))
}
