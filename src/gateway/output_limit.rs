//! A request's limit on the tokens of its reply, where that is more than the provider has room for.
//!
//! An agent asks for as many as its usual model can write. Some servers refuse that, and word it as a full
//! context window, however short the conversation is.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use super::conversation::{Failure, FailureKind};
use super::quirks::{OUTPUT_LIMITS, OUTPUT_LIMITS_BEHIND_PROXIES};
use crate::manifest::Model;

/// A window without room for this many is full, and the agent had better compact its history.
const LEAST_ROOM: u64 = 4096;
/// A smaller number in a refusal is not a model's limit.
const LEAST_LIMIT: u64 = 1024;

pub(super) fn get(body: &Value) -> Option<u64> {
    OUTPUT_LIMITS.iter().find_map(|name| body[name].as_u64())
}

pub(super) fn set(body: &mut Value, limit: u64) {
    for name in OUTPUT_LIMITS {
        if body[name].is_u64() {
            body[name] = limit.into();
        }
    }
}

pub(super) fn is_in_params(model: &Model) -> bool {
    OUTPUT_LIMITS.iter().any(|name| model.params.get(*name).is_some_and(Value::is_u64))
}

/// The one to try next, if the refusal blames `limit`.
pub(super) fn lower(limit: u64, refusal: &Failure) -> Option<u64> {
    static NUMBER: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(?-u)\b(\d+)\b(-| \(exclusive\))?").unwrap());
    let message = refusal.message.to_lowercase();
    let mut numbers = NUMBER.captures_iter(&message).filter_map(|found| {
        let number: u64 = found[1].parse().ok()?;
        match found.get(2).map(|sequel| sequel.as_str()) {
            None => Some(number),
            // The year in a model's name.
            Some("-") => None,
            Some(_exclusive) => number.checked_sub(1),
        }
    });
    let mut names = OUTPUT_LIMITS.iter().chain(OUTPUT_LIMITS_BEHIND_PROXIES);
    match refusal.kind {
        // Its other numbers are no guide: vLLM counts a prompt only until it is one token too long.
        FailureKind::Overflow if limit > LEAST_ROOM => {
            numbers.any(|number| number == limit).then_some((limit / 2).max(LEAST_ROOM))
        }
        FailureKind::Rejected
            if matches!(refusal.status, 400 | 422) && names.any(|it| message.contains(it)) =>
        {
            numbers.filter(|number| (LEAST_LIMIT..limit).contains(number)).max()
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::gateway::refusal::{Hints, classify};

    #[test]
    fn a_limit_is_lowered_only_where_the_refusal_blames_it() {
        let rows = [
            ("'max_tokens' is too large: 32000. The maximum context length is 32768", Some(16_000)),
            (
                "Maximum context length: 32768. Asked for 32000 output tokens, and at least 769 input",
                Some(16_000),
            ),
            ("max_tokens must be in [1, 8192]", Some(8192)),
            ("max_tokens: 32000 > 4096, the most for claude-3-haiku-20240307", Some(4096)),
            ("maxOutputTokens is 32000, not from 1 (inclusive) to 8193 (exclusive)", Some(8192)),
            ("max_tokens is too large for gpt-4o-2024-08-06", None),
            ("prompt is too long: 210000 tokens > 200000 maximum", None),
            ("max_completion_tokens is not permitted, input: 32000", None),
            ("a tool's description is over 1024 letters", None),
        ];
        for (words, next) in rows {
            assert_eq!(lower(32_000, &classify(400, words, Hints::default())), next, "{words}");
        }
        assert_eq!(
            lower(LEAST_ROOM, &classify(400, "context length: 9000 + 4096 > 9999", Hints::default())),
            None
        );
    }
}
