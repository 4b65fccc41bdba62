//! The fields of a request that the gateway forces, and how it mends a request that a provider refuses.

use serde_json::{Value, json};

use super::conversation::Failure;
use super::quirks::{Habits, TAKES_NO_IMAGES, WANTS_REASONING};
use crate::manifest::{Model, Protocol};

/// The gateway adds this one to any streamed Chat Completions request.
const USAGE_OPTION: &str = "stream_options";
pub(super) const STREAM: &str = "stream";
const CACHE: &str = "cache_control";
const INCLUDE: &str = "include";
const THINKING: &str = "thinking";
const REASONING: &str = "reasoning_content";
const ENCRYPTED_REASONING: &str = "reasoning.encrypted_content";
const LIMITS: [&str; 2] = ["max_tokens", "max_completion_tokens"];
/// What a translation may carry, and some providers refuse.
const OPTIONAL: &[&str] = &[
    REASONING,
    "parallel_tool_calls",
    "max_tokens",
    "max_completion_tokens",
    "max_output_tokens",
    "temperature",
    "top_p",
];

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Mend {
    /// Gives the token limit this name.
    RenameLimit(&'static str),
    /// Gives each of the model's turns a `reasoning_content`, if only an empty one.
    FillReasoning,
    LeaveOut(&'static str),
    LeaveOutImages,
    /// Where it was the gateway that asked for a stream.
    StopStreaming,
}

/// Forces the model and its `params` on a request, and asks for usage, caching and reasoning.
/// Returns the mends that are the gateway's to make: never to the user's `params`.
pub(super) fn force(model: &Model, habits: Habits, translated: bool, body: &mut Value) -> Vec<Mend> {
    let is_chat = model.protocol == Protocol::OpenaiChat;
    let mut optional = if translated { OPTIONAL.to_vec() } else { Vec::new() };
    optional.retain(|field| *field != "max_tokens" || model.protocol != Protocol::Anthropic);
    optional.push(USAGE_OPTION);
    if let Some(name) = habits.limit_field.filter(|_| is_chat) {
        Mend::RenameLimit(name).apply(body);
    }
    // An agent that speaks Anthropic's protocol itself places its own markers.
    let wants_cache = translated && model.protocol == Protocol::Anthropic
        || habits.caches_on_request && !blocks(body).any(|block| block.get(CACHE).is_some());
    let Some(fields) = body.as_object_mut() else { return Vec::new() };
    if is_chat && model.params.get(STREAM).or(fields.get(STREAM)) == Some(&Value::Bool(true)) {
        match fields.get_mut(USAGE_OPTION) {
            Some(Value::Object(options)) => options.insert("include_usage".into(), true.into()),
            _ => fields.insert(USAGE_OPTION.into(), json!({"include_usage": true})),
        };
    }
    if wants_cache {
        fields.entry(CACHE).or_insert_with(|| json!({"type": "ephemeral"}));
        optional.push(CACHE);
    }
    if model.protocol == Protocol::OpenaiResponses {
        let mut included = fields.get(INCLUDE).and_then(Value::as_array).cloned().unwrap_or_default();
        if !included.iter().any(|name| name == ENCRYPTED_REASONING) {
            included.push(ENCRYPTED_REASONING.into());
            fields.insert(INCLUDE.into(), included.into());
            optional.push(INCLUDE);
        }
    }
    let keeps_thinking = habits.clears_thinking && is_chat;
    if keeps_thinking && !fields.contains_key(THINKING) {
        fields.insert(THINKING.into(), json!({"type": "enabled"}));
        optional.push(THINKING);
    }
    // Routers read `models` as others to fall back on.
    fields.shift_remove("models");
    let is_limited = LIMITS.iter().any(|name| model.params.contains_key(*name));
    if is_limited {
        fields.retain(|name, _| !LIMITS.contains(&name.as_str()));
    }
    fields.extend(model.params.clone());
    fields.retain(|name, _| model.params.get(name) != Some(&Value::Null));
    fields.insert("model".into(), model.model.as_str().into());
    if let Some(Value::Object(thinking)) = fields.get_mut(THINKING).filter(|_| keeps_thinking) {
        thinking.entry("clear_thinking").or_insert(false.into());
    }

    let renames = LIMITS.map(Mend::RenameLimit).into_iter().filter(|_| is_chat && !is_limited);
    let of_chat = [Mend::FillReasoning, Mend::LeaveOutImages].into_iter().filter(|_| is_chat);
    let left_out = optional.into_iter().filter(|field| !model.params.contains_key(*field));
    renames.chain(of_chat).chain(left_out.map(Mend::LeaveOut)).collect()
}

impl Mend {
    pub fn answers(self, failure: &Failure) -> bool {
        let original = failure.original.as_deref().unwrap_or_default();
        let message = failure.message.to_lowercase();
        let says = |words: &str| message.contains(words);
        let names = |field: &str| says(field) || failure.parameter().is_some_and(|name| name == field);
        let wants_reasoning = || says(REASONING) && WANTS_REASONING.iter().any(|it| says(it));
        matches!(failure.status, 400 | 422)
            && match self {
                Self::RenameLimit(name) => LIMITS.iter().any(|other| *other != name && names(other)),
                Self::FillReasoning => wants_reasoning(),
                Self::LeaveOut(REASONING | THINKING) if wants_reasoning() => false,
                Self::LeaveOut(field) => names(field),
                Self::StopStreaming => names(STREAM),
                Self::LeaveOutImages => TAKES_NO_IMAGES.iter().any(|it| says(it) || original.contains(it)),
            }
    }

    /// One bad image must not blind a model for the rest of the run.
    pub fn is_lasting(self) -> bool {
        self != Self::LeaveOutImages
    }

    /// False if it changes nothing.
    pub fn apply(self, body: &mut Value) -> bool {
        let take = |object: &mut Value, field: &str| object.as_object_mut()?.shift_remove(field);
        match self {
            Self::RenameLimit(name) => {
                let limit = LIMITS.iter().filter(|other| **other != name).find_map(|other| take(body, other));
                limit.map(|limit| body[name] = limit).is_some()
            }
            Self::FillReasoning => {
                let bare = messages(body).filter(|it| it["role"] == "assistant" && it[REASONING].is_null());
                bare.map(|message| message[REASONING] = "".into()).count() > 0
            }
            Self::LeaveOut(field) => {
                let taken = messages(body).filter_map(|message| take(message, field)).count();
                take(body, field).is_some() || taken > 0
            }
            Self::StopStreaming => take(body, USAGE_OPTION).into_iter().chain(take(body, STREAM)).count() > 0,
            Self::LeaveOutImages => {
                let note = json!({"type": "text", "text": "[an image, which this model cannot be shown]"});
                let images = blocks(body).filter(|block| block["type"] == "image_url");
                images.map(|image| *image = note.clone()).count() > 0
            }
        }
    }
}

fn messages(body: &mut Value) -> impl Iterator<Item = &mut Value> {
    body.get_mut("messages").and_then(Value::as_array_mut).into_iter().flatten()
}

fn blocks(body: &mut Value) -> impl Iterator<Item = &mut Value> {
    messages(body).filter_map(|message| message.get_mut("content")?.as_array_mut()).flatten()
}
