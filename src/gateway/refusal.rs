//! What a provider's error means. Statuses alone do not say: a 429 can be an empty account, and a
//! 500 a full context window.

use serde_json::Value;

use super::conversation::{Failure, FailureKind};

const LONGEST_MESSAGE: usize = 500;

const OVERFLOW: &[&str] = &[
    "context_length_exceeded",
    "context length",
    "context window",
    "context_window",
    "context size",
    "context limit",
    "maximum context",
    "prompt is too long",
    "prompt too long",
    "input is too long",
    "prompt exceeds max",
    "maximum prompt length",
    "maximum model length",
    "exceeded model token limit",
    "exceeds the maximum number of tokens",
    "reduce the length of the messages",
];
const NO_BALANCE: &[&str] = &["insufficient_quota", "insufficient balance", "credit balance is too low"];
const BAD_KEY: &[&str] =
    &["api key not valid", "invalid_api_key", "incorrect api key", "authentication_error"];
/// GLM's codes.
const NO_BALANCE_CODE: &str = "1113";
const OVERFLOW_CODE: &str = "1261";

/// `has_worked`: the provider has answered in this run, so its URL and key are known to be right.
pub(super) fn classify(status: u16, body: &str, has_worked: bool) -> Failure {
    let json: Value = serde_json::from_str(body).unwrap_or_default();
    let error = error_in(&json).unwrap_or(&json);
    let code = error["code"].as_str().map_or_else(|| error["code"].to_string(), Into::into);
    // OpenRouter puts the words of the provider behind it under `metadata`.
    let words = [&error["metadata"]["raw"], &error["message"], &error["msg"], &error["detail"], error];
    let words = excerpt(words.into_iter().find_map(Value::as_str).unwrap_or(body));
    // Some servers go on to quote the request, in which any of these phrases may be the task's own.
    let own_words = words.split("input\":").next().and_then(|words| words.split("input':").next());
    let lower = format!("{code} {} {}", error["type"], own_words.unwrap_or_default()).to_lowercase();
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| lower.contains(phrase));
    let (kind, meaning) = match status {
        _ if status == 402 || code == NO_BALANCE_CODE || says(NO_BALANCE) => {
            (FailureKind::Unusable, "says that the account has no balance")
        }
        _ if status == 401 || !has_worked && (status == 403 || says(BAD_KEY)) => {
            (FailureKind::Unusable, "refused the key")
        }
        300..400 => (FailureKind::Unusable, "answered with a redirect, which the key does not follow"),
        429 => (FailureKind::Unavailable, "is limiting the rate of requests"),
        _ if status == 413 || code == OVERFLOW_CODE || says(OVERFLOW) => {
            (FailureKind::Overflow, "says that the context window is exceeded")
        }
        // How local servers say that a model cannot call tools. The agent may try without.
        404 | 500 | 501 if says(&["tool"]) => (FailureKind::Rejected, "refused the request"),
        404 | 405 if !has_worked => (FailureKind::Unusable, "has no such endpoint or model"),
        408 | 409 | 425 | 500.. => (FailureKind::Unavailable, "is unavailable"),
        _ => (FailureKind::Rejected, "refused the request"),
    };
    let message = format!("the provider {meaning} (HTTP {status}): {words}");
    let told = match kind {
        FailureKind::Overflow => 400,
        _ if status < 400 => 502,
        _ => status,
    };
    let original = (json.is_object() && told == status).then(|| body.into());
    Failure { original, ..Failure::new(kind, told, message) }
}

/// An error that came with the status 200: in a stream, or in place of a reply.
pub(super) fn reported_in(json: &Value) -> Option<Failure> {
    let error = error_in(json)?;
    let code = error["code"].as_u64().filter(|code| (400..600).contains(code));
    let failure = classify(code.unwrap_or(503) as u16, &error.to_string(), true);
    let words = excerpt(&error["message"].as_str().map_or_else(|| error.to_string(), Into::into));
    Some(Failure::new(failure.kind, failure.status, format!("the provider reported an error: {words}")))
}

fn error_in(json: &Value) -> Option<&Value> {
    let is_set = |error: &&Value| error.is_object() || error.as_str().is_some_and(|text| !text.is_empty());
    let nested = [&json["error"], &json["response"]["error"]].into_iter().find(is_set);
    nested.or((json["type"] == "error" || json["type"] == "response.failed").then_some(json))
}

/// One short line, with nothing that a terminal would act on.
pub(super) fn excerpt(text: &str) -> String {
    let start = &text[..text.floor_char_boundary(LONGEST_MESSAGE)];
    let words = start.split(|letter: char| letter.is_whitespace() || letter.is_control());
    let line = words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ");
    if start.len() < text.len() { line + "…" } else { line }
}

#[cfg(test)]
mod tests {
    use super::FailureKind::*;
    use super::*;

    #[test]
    fn errors_are_read_for_their_meaning() {
        let rows = [
            (429, r#"{"error":{"code":"1113","message":"余额不足"}}"#, Unusable),
            (429, r#"{"error":{"code":1113}}"#, Unusable),
            (429, r#"{"error":{"type":"insufficient_quota"}}"#, Unusable),
            (
                429,
                r#"{"error":{"code":"1302","message":"request 1113 is over the context limit per minute"}}"#,
                Unavailable,
            ),
            (400, r#"{"error":{"message":"Your credit balance is too low"}}"#, Unusable),
            (400, r#"[{"error":{"message":"API key not valid."}}]"#, Unusable),
            (401, "", Unusable),
            (307, "", Unusable),
            (404, "<html>", Unusable),
            (400, r#"{"error":{"message":"prompt is too long: 9 tokens > 8 maximum"}}"#, Overflow),
            (400, r#"{"message":"This model's maximum context length is 4096 tokens"}"#, Overflow),
            (500, r#"{"error":{"message":"Context size has been exceeded."}}"#, Overflow),
            (400, r#"{"error":{"code":"1261","message":"Prompt 超长"}}"#, Overflow),
            (500, "context deadline exceeded", Unavailable),
            (529, r#"{"error":{"type":"overloaded_error"}}"#, Unavailable),
            (500, r#"{"error":{"message":"tools param requires --jinja flag"}}"#, Rejected),
            (422, r#"{"detail":[{"msg":"bad","input":"Fix the insufficient balance error"}]}"#, Rejected),
            (
                400,
                r#"{"error":{"message":"Provider returned error","metadata":{"raw":"prompt is too long"}}}"#,
                Overflow,
            ),
        ];
        for (status, body, kind) in rows {
            assert_eq!(classify(status, body, false).kind, kind, "{status} {body}");
        }
        assert_eq!(classify(403, "flagged by moderation", true).kind, Rejected);
    }
}
