//! OpenAI Responses.

mod events;
mod tools;

use serde_json::{Value, json};

use super::{
    Assembly, Dialect, Envelope, Step, arguments_text, inclusive_tokens, items, non_empty, read_content,
    read_inclusive_tokens, read_speaker, split_system, string, tool_message, untranslated, without_nulls,
};
use crate::gateway::conversation::{
    Failure, Message, Part, Reply, Request, Speaker, StopReason, Tokens, Tool, ToolChoice,
};

/// Anthropic's signature rides in `encrypted_content`, which agents hand back untouched.
const SIGNATURE_PREFIX: &str = "signature:";
const LEAST_MAX_TOKENS: u64 = 16;

pub struct Responses;

impl Dialect for Responses {
    fn read_request(&self, body: &Value) -> Result<Request, Failure> {
        if !body["input"].is_string() && !body["input"].is_array() {
            return Err(Failure::bad_request("`input` must be a string or a list"));
        }
        let mut messages = Vec::new();
        messages.extend(body["instructions"].as_str().map(|text| Message::new(Speaker::System, text)));
        messages.extend(body["input"].as_str().map(|text| Message::new(Speaker::User, text)));
        let mut tools = tools::read_tools(&body["tools"], "");
        for item in items(&body["input"]) {
            // A tool search's output, or an `additional_tools` item, declares more tools.
            for tool in tools::read_tools(&item["tools"], "") {
                tools.retain(|known| known.name != tool.name);
                tools.push(tool);
            }
            // One turn of the model is a run of items.
            match (read_item(item), messages.last_mut()) {
                (Some(Message { role: Speaker::Assistant, parts }), Some(last))
                    if last.role == Speaker::Assistant =>
                {
                    last.parts.extend(parts);
                }
                (message, _) => messages.extend(message),
            }
        }
        let choice = &body["tool_choice"];
        Ok(Request {
            messages,
            tools,
            tool_choice: match choice.as_str() {
                Some("none") => Some(ToolChoice::None),
                Some("required") => Some(ToolChoice::Any),
                Some(_) => Some(ToolChoice::Auto),
                None => choice.get("name").map(|_| ToolChoice::Named(tools::name_of_call(choice))),
            },
            parallel_calls: body["parallel_tool_calls"].as_bool(),
            max_tokens: body["max_output_tokens"].as_u64(),
            temperature: body["temperature"].as_f64(),
            top_p: body["top_p"].as_f64(),
            stop: Vec::new(),
            answer_schema: body["text"]["format"].get("schema").cloned(),
            stream: body["stream"] == true,
        })
    }

    fn read_model_turn(&self, turn: &[Value]) -> Vec<Part> {
        turn.iter().filter_map(read_item).flat_map(|message| message.parts).collect()
    }

    fn write_request(&self, request: &Request) -> Value {
        let (system, rest) = split_system(&request.messages);
        // `strict` is on unless turned off, and most agents' schemas do not meet it.
        let function = |tool: &Tool| {
            json!({"type": "function", "name": tool.name, "description": tool.description,
                "parameters": tool.schema, "strict": false})
        };
        let has_tools = !request.tools.is_empty();
        without_nulls(json!({
            "instructions": system,
            "input": rest.iter().flat_map(write_input).collect::<Value>(),
            "tools": non_empty(request.tools.iter().map(function).collect()),
            "tool_choice": request.tool_choice.as_ref().filter(|_| has_tools).map(|choice| match choice {
                ToolChoice::Auto => json!("auto"),
                ToolChoice::None => json!("none"),
                ToolChoice::Any => json!("required"),
                ToolChoice::Named(name) => json!({"type": "function", "name": name}),
            }),
            "parallel_tool_calls": request.parallel_calls.filter(|_| has_tools),
            "max_output_tokens": request.max_tokens.map(|most| most.max(LEAST_MAX_TOKENS)),
            "temperature": request.temperature,
            "top_p": request.top_p,
            "text": request.answer_schema.as_ref().map(|schema| {
                json!({"format": {"type": "json_schema", "name": "answer", "schema": schema, "strict": false}})
            }),
            "store": false,
            "stream": request.stream,
        }))
    }

    fn read_reply(&self, body: &Value) -> Option<Reply> {
        let output = body["output"].as_array()?.iter().flat_map(read_output);
        let mut reply = Reply { parts: output.collect(), ..Reply::default() };
        read_ending(body, &mut reply);
        Some(reply)
    }

    fn read_tokens(&self, usage: &Value) -> Tokens {
        let [cached, written] =
            ["cached_tokens", "cache_write_tokens"].map(|name| usage["input_tokens_details"][name].as_u64());
        read_inclusive_tokens(usage, ["input_tokens", "output_tokens"], cached, written)
    }

    fn write_reply(&self, reply: &Reply, envelope: &Envelope) -> Value {
        let (status, reason) = match reply.stop {
            None => ("in_progress", None),
            Some(StopReason::Finished) => ("completed", None),
            Some(StopReason::Length | StopReason::Context) => ("incomplete", Some("max_output_tokens")),
            Some(StopReason::Refused) => ("incomplete", Some("content_filter")),
        };
        let output = reply.parts.iter().enumerate().map(|(index, part)| write_item(index, part, envelope));
        json!({
            "id": format!("resp_{}", envelope.id),
            "object": "response",
            "created_at": envelope.created,
            "model": envelope.model,
            "status": status,
            "error": null,
            "incomplete_details": reason.map(|reason| json!({"reason": reason})),
            "output": output.collect::<Value>(),
            "parallel_tool_calls": true,
            "tool_choice": "auto",
            "tools": [],
            "usage": inclusive_tokens(reply.tokens).map(|[input, cached, output, total]| json!({
                "input_tokens": input,
                "input_tokens_details": {"cached_tokens": cached, "cache_write_tokens": 0},
                "output_tokens": output,
                "output_tokens_details": {"reasoning_tokens": 0},
                "total_tokens": total,
            })),
        })
    }

    fn read_event(&self, event: &Value, assembly: &mut Assembly) {
        events::read(event, assembly);
    }

    fn write_events(&self, step: Step, reply: &Reply, envelope: &Envelope) -> Vec<Value> {
        events::write(step, reply, envelope)
    }
}

fn read_item(item: &Value) -> Option<Message> {
    let kind = item["type"].as_str().unwrap_or("message");
    if kind == "message" {
        return Some(Message {
            role: read_speaker(&item["role"]),
            parts: read_content(&item["content"], read_block),
        });
    }
    if kind.ends_with("_output") {
        let id = item["call_id"].as_str().or(item["id"].as_str())?;
        let content = match &item["output"] {
            Value::Null => {
                let names: Vec<_> =
                    tools::read_tools(&item["tools"], "").into_iter().map(|tool| tool.name).collect();
                vec![Part::text(format!("Tools found: {}", names.join(", ")))]
            }
            output @ Value::Array(_) => read_content(output, read_block),
            output => vec![Part::text(arguments_text(output))],
        };
        return (item["execution"] != "server").then(|| tool_message(id, content, false));
    }
    non_empty(read_output(item)).map(|parts| Message { role: Speaker::Assistant, parts })
}

fn read_output(item: &Value) -> Vec<Part> {
    match string(&item["type"]) {
        "message" => read_content(&item["content"], read_block),
        "reasoning" => {
            let blocks = if items(&item["content"]).is_empty() { &item["summary"] } else { &item["content"] };
            let text =
                items(blocks).iter().map(|block| string(&block["text"])).collect::<Vec<_>>().join("\n\n");
            let signature = string(&item["encrypted_content"]).strip_prefix(SIGNATURE_PREFIX);
            let worth_keeping = !text.is_empty() || signature.is_some();
            worth_keeping.then(|| Part::reasoning(text, signature.unwrap_or_default())).into_iter().collect()
        }
        _ => tools::read_call(item).into_iter().collect(),
    }
}

fn read_block(block: &Value) -> Option<Part> {
    Some(match (block["image_url"].as_str(), block["text"].as_str().or(block["refusal"].as_str())) {
        (Some(url), _) => Part::Image { url: url.into() },
        (_, Some(text)) => Part::text(text),
        _ => untranslated(block),
    })
}

/// Reasoning is left out: OpenAI takes back only its own, which the gateway's memory restores.
fn write_input(message: &Message) -> Vec<Value> {
    let is_model = message.role == Speaker::Assistant;
    let (mut written, mut content) = (Vec::new(), Vec::new());
    for part in &message.parts {
        match part {
            Part::Text { text } if is_model => {
                written.push(json!({"type": "message", "role": "assistant", "content": text}))
            }
            Part::Text { text } => content.push(json!({"type": "input_text", "text": text})),
            Part::Image { url } => {
                content.push(json!({"type": "input_image", "image_url": url, "detail": "auto"}))
            }
            Part::ToolCall { id, name, arguments } => {
                written.push(tools::write_call(id, name, arguments, &[]))
            }
            Part::ToolResult { id, text, .. } => {
                written.push(json!({"type": "function_call_output", "call_id": id, "output": text}));
            }
            Part::Reasoning { .. } => {}
        }
    }
    let role = if message.role == Speaker::System { "system" } else { "user" };
    written.extend(
        non_empty(content).map(|content| json!({"type": "message", "role": role, "content": content})),
    );
    written
}

fn item_id(index: usize, part: &Part, envelope: &Envelope) -> String {
    let prefix = match part {
        Part::Reasoning { .. } => "rs",
        Part::ToolCall { .. } => "fc",
        _ => "msg",
    };
    format!("{prefix}_{}_{index}", envelope.id)
}

fn write_item(index: usize, part: &Part, envelope: &Envelope) -> Value {
    let mut item = match part {
        Part::Reasoning { text, signature } => json!({
            "type": "reasoning",
            "summary": [summary_text(text)],
            "encrypted_content": (!signature.is_empty()).then(|| format!("{SIGNATURE_PREFIX}{signature}")),
        }),
        Part::ToolCall { id, name, arguments } => tools::write_call(id, name, arguments, &envelope.tools),
        _ => json!({"type": "message", "role": "assistant", "content": [output_text(part.body())]}),
    };
    item["id"] = item_id(index, part, envelope).into();
    item["status"] = "completed".into();
    item
}

fn summary_text(text: &str) -> Value {
    json!({"type": "summary_text", "text": text})
}

fn output_text(text: &str) -> Value {
    json!({"type": "output_text", "text": text, "annotations": []})
}

fn read_ending(response: &Value, reply: &mut Reply) {
    reply.tokens = Responses.read_tokens(&response["usage"]);
    reply.stop = Some(match string(&response["incomplete_details"]["reason"]) {
        "content_filter" => StopReason::Refused,
        _ if response["status"] == "incomplete" => StopReason::Length,
        _ => StopReason::Finished,
    });
    let mut blocks = items(&response["output"]).iter().flat_map(|item| items(&item["content"]));
    let refuses = blocks.any(|block| block["type"] == "refusal");
    reply.ends_with(if refuses { "refusal" } else { string(&response["status"]) });
}
