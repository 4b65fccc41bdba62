//! The three wire protocols. Each is read into the neutral form and written from it, so any can be
//! translated to any other.

mod anthropic;
mod assembly;
mod chat;
mod opaque;
mod responses;
mod stream_writer;
#[cfg(test)]
mod tests;

use serde_json::{Value, json};

pub(super) use assembly::Assembly;
pub(super) use opaque::{Opaque, history_field, model_turns};
pub(super) use stream_writer::StreamWriter;

use super::conversation::{Failure, FailureKind, Message, Part, Reply, Request, Speaker, Tokens, Tool};
use super::quirks::FINISHED;
use super::refusal::excerpt;
use crate::manifest::Protocol;

pub(super) trait Dialect: Sync {
    fn read_request(&self, body: &Value) -> Result<Request, Failure>;
    /// What the model said and called, in one of its turns in a request's history.
    fn read_model_turn(&self, turn: &[Value]) -> Vec<Part>;
    /// All but `model`.
    fn write_request(&self, request: &Request) -> Value;
    /// `None` if the body is no reply of this protocol.
    fn read_reply(&self, body: &Value) -> Option<Reply>;
    fn read_tokens(&self, usage: &Value) -> Tokens;
    fn write_reply(&self, reply: &Reply, envelope: &Envelope) -> Value;
    fn read_event(&self, event: &Value, assembly: &mut Assembly);
    fn write_events(&self, step: Step, reply: &Reply, envelope: &Envelope) -> Vec<Value>;

    fn write_error(&self, failure: &Failure) -> Value {
        let (kind, code) = match failure.kind {
            FailureKind::Overflow => ("invalid_request_error", Some("context_length_exceeded")),
            FailureKind::Budget => ("insufficient_quota", Some("insufficient_quota")),
            _ if failure.status >= 500 => ("server_error", Some("server_error")),
            _ => ("invalid_request_error", None),
        };
        json!({"error": {"message": failure.message, "type": kind, "param": null, "code": code}})
    }
}

pub(super) fn dialect(protocol: Protocol) -> &'static dyn Dialect {
    match protocol {
        Protocol::OpenaiChat => &chat::Chat,
        Protocol::Anthropic => &anthropic::Anthropic,
        Protocol::OpenaiResponses => &responses::Responses,
    }
}

/// What a reply needs, besides its content, to be written for the agent that asked.
#[derive(Clone)]
pub(super) struct Envelope {
    pub id: String,
    pub model: String,
    pub created: u64,
    pub tools: Vec<Tool>,
    /// Chat Completions streams end with a usage chunk only on request.
    pub wants_usage: bool,
}

/// A moment in a streamed reply. Parts, named by index, open and close one after another.
#[derive(Clone, Copy)]
pub(super) enum Step<'a> {
    Start,
    Open(usize),
    Grow(usize, &'a str),
    Close(usize),
    End,
    Fail(&'a Failure),
}

fn string(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn strings(value: &Value) -> Vec<String> {
    std::iter::once(value).chain(items(value)).filter_map(Value::as_str).map(Into::into).collect()
}

/// Providers disagree on whether null means "unset", so unset fields are left out.
fn without_nulls(mut object: Value) -> Value {
    if let Some(fields) = object.as_object_mut() {
        fields.retain(|_, value| !value.is_null());
    }
    object
}

fn non_empty<T>(list: Vec<T>) -> Option<Vec<T>> {
    (!list.is_empty()).then_some(list)
}

/// Content is a string, or a list of blocks.
fn read_content(content: &Value, read_block: impl Fn(&Value) -> Option<Part>) -> Vec<Part> {
    let parts: Vec<_> = match content.as_str() {
        Some(text) => vec![Part::text(text)],
        None => items(content).iter().filter_map(read_block).collect(),
    };
    parts.into_iter().filter(|part| !matches!(part, Part::Text { text } if text.is_empty())).collect()
}

/// Stands in for a file or a sound, so that the model knows that something is missing.
fn untranslated(block: &Value) -> Part {
    Part::text(format!("[{} content, which cannot be shown here]", string(&block["type"])))
}

/// Some servers send a call's arguments as an object, where the protocol has JSON text.
fn arguments_text(arguments: &Value) -> String {
    match arguments {
        Value::String(text) => text.clone(),
        Value::Null => String::new(),
        object => object.to_string(),
    }
}

/// A provider's word for a reply's ending, unless it is a known word for success.
fn odd_ending(word: &str) -> Option<String> {
    (!FINISHED.contains(&word.to_lowercase().as_str())).then(|| excerpt(word))
}

fn read_speaker(role: &Value) -> Speaker {
    match string(role) {
        "system" | "developer" => Speaker::System,
        "assistant" => Speaker::Assistant,
        _ => Speaker::User,
    }
}

fn read_function(function: &Value, schema_field: &str) -> Tool {
    let schema = Some(&function[schema_field]).filter(|schema| schema.is_object());
    Tool {
        name: string(&function["name"]).into(),
        description: string(&function["description"]).into(),
        schema: schema.cloned().unwrap_or_else(|| json!({"type": "object", "properties": {}})),
        ..Tool::default()
    }
}

fn tool_message(id: &str, content: Vec<Part>, failed: bool) -> Message {
    let (images, said) = content.into_iter().partition(|part| matches!(part, Part::Image { .. }));
    let text = Message { role: Speaker::Tool, parts: said }.text();
    let mut parts: Vec<Part> = images;
    parts.insert(0, Part::ToolResult { id: id.into(), text, failed });
    Message { role: Speaker::Tool, parts }
}

/// The opening system messages as one text, and the rest.
fn split_system(messages: &[Message]) -> (Option<String>, &[Message]) {
    let count = messages.iter().take_while(|message| message.role == Speaker::System).count();
    let texts: Vec<_> = messages[..count].iter().map(Message::text).collect();
    (Some(texts.join("\n\n")).filter(|text| !text.is_empty()), &messages[count..])
}

/// Both OpenAI protocols count the cache's reads and writes as part of the input.
fn read_inclusive_tokens(
    usage: &Value,
    names: [&str; 2],
    cached: Option<u64>,
    written: Option<u64>,
) -> Tokens {
    let [all, output] = names.map(|name| usage[name].as_u64());
    let cached = all.map(|all| cached.unwrap_or(0).min(all));
    let input = all.zip(cached).map(|(all, cached)| all - cached);
    // Some count reasoning in the total alone.
    let rest = usage["total_tokens"].as_u64().zip(all).map(|(total, all)| total.saturating_sub(all));
    Tokens {
        input,
        cached,
        output: output.map(|output| output.max(rest.unwrap_or(0))),
        cache_write: written.min(input).filter(|written| *written > 0),
        cache_write_1h: None,
        cost: read_cost(usage),
    }
}

/// With a key of the user's own, a router's `cost` is only its fee.
fn read_cost(usage: &Value) -> Option<f64> {
    let behind =
        usage["cost_details"]["upstream_inference_cost"].as_f64().filter(|_| usage["is_byok"] == true);
    Some(usage["cost"].as_f64()? + behind.unwrap_or(0.0)).filter(|cost| *cost >= 0.0)
}

/// Input including cached, cached, output and total; `None` unless the provider reported them.
fn inclusive_tokens(tokens: Tokens) -> Option<[u64; 4]> {
    let cached = tokens.cached.unwrap_or(0);
    let (input, output) = (tokens.input?.saturating_add(cached), tokens.output?);
    Some([input, cached, output, input.saturating_add(output)])
}
