//! The parts of a reply that only its provider can read, and wants back: reasoning, signatures and the like.
//!
//! They are kept as the provider sent them, so no translation and no agent can change them.

use std::ops::Range;

use serde_json::{Value, json};

use super::{dialect, items, string};
use crate::gateway::conversation::Part;
use crate::gateway::quirks::OPAQUE_FIELDS;
use crate::manifest::Protocol;

/// Fields that a stream delivers piece by piece.
const GROWING: &[&str] = &["reasoning_content", "reasoning", "text", "summary", "thinking", "signature"];

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Opaque {
    /// Chat Completions: the message's own fields.
    fields: Value,
    /// By their place in the reply: Chat Completions' calls, Anthropic's thinking, or Responses' items.
    pieces: Vec<(usize, Value)>,
    /// Roughly the memory that it takes.
    pub size: usize,
}

pub fn history_field(protocol: Protocol) -> &'static str {
    if protocol == Protocol::OpenaiResponses { "input" } else { "messages" }
}

/// Where each of the model's turns lies in a history, and what it said and called.
pub fn model_turns(protocol: Protocol, history: &[Value]) -> Vec<(Range<usize>, Vec<Part>)> {
    let is_models = |item: &Value| {
        let kind = string(&item["type"]);
        item["role"] == "assistant"
            || kind.ends_with("_call")
            || ["reasoning", "item_reference"].contains(&kind)
    };
    let is_one_turn =
        |a: &Value, b: &Value| protocol == Protocol::OpenaiResponses && is_models(a) && is_models(b);
    let (mut turns, mut end) = (Vec::new(), 0);
    for turn in history.chunk_by(is_one_turn) {
        end += turn.len();
        if is_models(&turn[0]) {
            turns.push((end - turn.len()..end, dialect(protocol).read_model_turn(turn)));
        }
    }
    turns
}

impl Opaque {
    pub fn of_reply(protocol: Protocol, body: &Value) -> Self {
        let mut opaque = Self::default();
        match protocol {
            Protocol::OpenaiChat => {
                let message = &body["choices"][0]["message"];
                opaque.read_fields(message, true);
                items(&message["tool_calls"])
                    .iter()
                    .enumerate()
                    .for_each(|(at, it)| opaque.read_call(at, it));
            }
            Protocol::Anthropic => {
                let blocks = items(&body["content"]).iter().enumerate();
                blocks.filter(|(_, it)| is_thinking(it)).for_each(|(at, it)| opaque.push(at, it.clone()));
            }
            Protocol::OpenaiResponses => items(&body["output"]).iter().for_each(|it| opaque.read_item(it)),
        }
        opaque
    }

    /// `calls` is how many tool calls the stream has begun.
    pub fn read_event(&mut self, protocol: Protocol, event: &Value, calls: usize) {
        let place = event["index"].as_u64().unwrap_or(0) as usize;
        match (protocol, string(&event["type"])) {
            (Protocol::OpenaiChat, _) => {
                let delta = &event["choices"][0]["delta"];
                self.read_fields(delta, false);
                // Gemini numbers no calls, so a signed one is known by how many came before it.
                let begun = items(&delta["tool_calls"]);
                for (after, call) in begun.iter().rev().enumerate() {
                    self.read_call(calls.saturating_sub(after + 1), call);
                }
            }
            (_, "content_block_start") if is_thinking(&event["content_block"]) => {
                self.push(place, event["content_block"].clone());
            }
            (_, "content_block_delta") => {
                if let Some((_, block)) = self.pieces.last_mut().filter(|(at, _)| *at == place) {
                    for name in ["thinking", "signature"] {
                        self.size += grow(block, name, &event["delta"][name]);
                    }
                }
            }
            (_, "response.output_item.done") => self.read_item(&event["item"]),
            (_, "response.completed") if self.pieces.is_empty() => {
                *self = Self::of_reply(protocol, &event["response"]);
            }
            _ => {}
        }
    }

    pub fn is_empty(&self) -> bool {
        self.fields.is_null() && self.pieces.is_empty()
    }

    /// One of the model's turns with all this in its place. `None` if it lacks nothing.
    /// `places` say where the agent has put each of the reply's calls.
    pub fn restore(&self, protocol: Protocol, turn: &[Value], places: &[usize]) -> Option<Vec<Value>> {
        match protocol {
            Protocol::OpenaiChat => Some(vec![self.restore_message(&turn[0], places)?]),
            Protocol::Anthropic => Some(vec![self.restore_blocks(&turn[0])?]),
            Protocol::OpenaiResponses => self.restore_items(turn),
        }
    }

    fn push(&mut self, place: usize, piece: Value) {
        self.size += piece.to_string().len();
        self.pieces.push((place, piece));
    }

    fn read_fields(&mut self, message: &Value, is_whole: bool) {
        for (name, piece) in opaque_fields(message) {
            match piece {
                Value::Array(pieces) if !is_whole => {
                    pieces.iter().for_each(|piece| self.size += grow_list(&mut self.fields[name], piece));
                }
                _ => self.size += grow(&mut self.fields, name, piece),
            }
        }
    }

    fn read_call(&mut self, place: usize, call: &Value) {
        for (name, piece) in opaque_fields(call) {
            self.push(place, json!({name: piece}));
        }
    }

    /// Reasoning that is only a summary cannot be given back. Of a call, the agent's copy is used.
    fn read_item(&mut self, item: &Value) {
        let is_readable = item["encrypted_content"].is_string() || !items(&item["content"]).is_empty();
        match string(&item["type"]) {
            "reasoning" if !is_readable => {}
            _ if is_call(item) => {
                self.push(0, json!({"type": item["type"], "id": item["id"], "call_id": ""}))
            }
            _ => self.push(0, item.clone()),
        }
    }

    fn restore_message(&self, message: &Value, places: &[usize]) -> Option<Value> {
        let mut restored = message.clone();
        // A translation gives reasoning our name for it, which need not be the provider's.
        if self.fields.get("reasoning") == message.get("reasoning_content")
            && self.fields["reasoning_content"].is_null()
        {
            restored.as_object_mut()?.shift_remove("reasoning_content");
        }
        opaque_fields(&self.fields).for_each(|(name, value)| restored[name] = value.clone());
        for (place, fields) in &self.pieces {
            let place = places.get(*place).unwrap_or(place);
            let call = restored.get_mut("tool_calls").and_then(|calls| calls.get_mut(place));
            if let Some(call) = call.filter(|call| call.is_object()) {
                opaque_fields(fields).for_each(|(name, value)| call[name] = value.clone());
            }
        }
        (restored != *message).then_some(restored)
    }

    fn restore_blocks(&self, message: &Value) -> Option<Value> {
        let has = items(&message["content"]).iter().filter(|block| is_thinking(block));
        if has.eq(self.pieces.iter().map(|(_, block)| block)) {
            return None;
        }
        let mut blocks = match &message["content"] {
            Value::String(text) => vec![json!({"type": "text", "text": text})],
            content => items(content).iter().filter(|block| !is_thinking(block)).cloned().collect(),
        };
        for (place, block) in &self.pieces {
            // A turn may not end in thinking.
            let last = blocks.iter().rposition(|block| !is_thinking(block)).unwrap_or(blocks.len());
            blocks.insert(last.min(*place), block.clone());
        }
        Some(Value::from_iter([("role", Value::from("assistant")), ("content", blocks.into())]))
    }

    fn restore_items(&self, turn: &[Value]) -> Option<Vec<Value>> {
        let own = || self.pieces.iter().map(|(_, item)| item);
        let is_there = |item: &Value| match string(&item["type"]) {
            "reasoning" => turn
                .iter()
                .any(|it| it["type"] == "reasoning" && it["encrypted_content"] == item["encrypted_content"]),
            _ => item["phase"].is_null() || turn.iter().any(|it| it["phase"] == item["phase"]),
        };
        let mut calls = turn.iter().filter(|item| is_call(item));
        let has_same_calls = calls.clone().count() == own().filter(|item| is_call(item)).count();
        if own().all(is_there) || !has_same_calls || turn.iter().any(|item| item["type"] == "item_reference")
        {
            return None;
        }
        let restored = own().map(|item| {
            if !is_call(item) {
                return Some(item.clone());
            }
            // OpenAI wants the item that followed a reasoning item to have its id again.
            let mut call = calls.next()?.clone();
            if call["type"] == item["type"] && item["id"].is_string() {
                call["id"] = item["id"].clone();
            }
            Some(call)
        });
        restored.collect()
    }
}

fn is_thinking(block: &Value) -> bool {
    matches!(string(&block["type"]), "thinking" | "redacted_thinking")
}

fn is_call(item: &Value) -> bool {
    item["call_id"].is_string()
}

fn opaque_fields(object: &Value) -> impl Iterator<Item = (&'static str, &Value)> {
    OPAQUE_FIELDS.iter().map(move |name| (*name, &object[name])).filter(|(_, value)| !value.is_null())
}

/// Adds a stream's piece to a field, and returns its size.
fn grow(object: &mut Value, name: &str, piece: &Value) -> usize {
    match (object.get_mut(name), piece) {
        (_, Value::Null) => return 0,
        (Some(Value::String(text)), Value::String(more)) if GROWING.contains(&name) => text.push_str(more),
        _ => object[name] = piece.clone(),
    }
    piece.as_str().map_or_else(|| piece.to_string().len(), str::len)
}

/// OpenRouter streams one detail of its reasoning as many, with one type and index.
fn grow_list(list: &mut Value, piece: &Value) -> usize {
    let goes_on = |last: &&mut Value| {
        let is_open = last.is_object() && last["data"].is_null() && string(&last["signature"]).is_empty();
        is_open && last["type"] == piece["type"] && last["index"] == piece["index"]
    };
    let Value::Array(details) = list else {
        *list = json!([piece]);
        return piece.to_string().len();
    };
    if let Some((last, fields)) = details.last_mut().filter(goes_on).zip(piece.as_object()) {
        return fields.iter().map(|(name, more)| grow(last, name, more)).sum();
    }
    details.push(piece.clone());
    piece.to_string().len()
}
