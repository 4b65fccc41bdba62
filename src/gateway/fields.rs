//! The fields of a request that the gateway forces, and those that it can do without.

use serde_json::{Value, json};

use super::conversation::Failure;
use crate::manifest::{Model, Protocol};

/// The gateway adds this one to any streamed Chat Completions request.
const USAGE_OPTION: &str = "stream_options";
/// What a translation may carry, and some providers refuse.
const OPTIONAL: &[&str] =
    &["reasoning_content", "parallel_tool_calls", "max_tokens", "max_output_tokens", "temperature", "top_p"];

/// Forces the model and its `params` on a request, and asks for the usage of a stream.
pub(super) fn force(model: &Model, body: &mut Value) {
    let Some(fields) = body.as_object_mut() else { return };
    if model.protocol == Protocol::OpenaiChat && fields.get("stream") == Some(&Value::Bool(true)) {
        match fields.get_mut(USAGE_OPTION) {
            Some(Value::Object(options)) => options.insert("include_usage".into(), true.into()),
            _ => fields.insert(USAGE_OPTION.into(), json!({"include_usage": true})),
        };
    }
    // Routers read `models` as others to fall back on.
    fields.shift_remove("models");
    let limits = ["max_tokens", "max_completion_tokens"];
    if limits.iter().any(|name| model.params.contains_key(*name)) {
        fields.retain(|name, _| !limits.contains(&name.as_str()));
    }
    fields.extend(model.params.clone());
    fields.retain(|name, _| model.params.get(name) != Some(&Value::Null));
    fields.insert("model".into(), model.model.as_str().into());
}

/// The fields that are the gateway's to leave out: never the user's, nor those of an untranslated request.
pub(super) fn optional(model: &Model, translated: bool) -> impl Iterator<Item = &'static str> {
    let is_required = |field| field == "max_tokens" && model.protocol == Protocol::Anthropic;
    let candidates = OPTIONAL.iter().copied().filter(move |_| translated).chain([USAGE_OPTION]);
    candidates.filter(move |&field| !is_required(field) && !model.params.contains_key(field))
}

pub(super) fn is_blamed(field: &str, failure: &Failure) -> bool {
    matches!(failure.status, 400 | 422) && failure.message.contains(field)
}

/// Takes a field out of the request and out of its messages. False if it was in neither.
pub(super) fn remove(field: &str, body: &mut Value) -> bool {
    let take = |object: &mut Value| object.as_object_mut().and_then(|fields| fields.shift_remove(field));
    let messages = body.get_mut("messages").and_then(Value::as_array_mut).into_iter().flatten();
    messages.filter_map(take).count() + usize::from(take(body).is_some()) > 0
}
