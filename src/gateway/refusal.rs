//! What a provider's error means. Statuses alone do not say: a 429 can be an empty account, and a
//! 500 a full context window.

use std::sync::LazyLock;
use std::time::SystemTime;

use regex::Regex;
use serde_json::Value;

use super::conversation::{Failure, FailureKind};
use super::quirks::{ABOUT_TOOLS, Meaning, REFUSALS, RESET_TIME, RESET_ZONE, Refusal};

const LONGEST_MESSAGE: usize = 500;

/// What bears on a refusal, besides its status and its words.
#[derive(Clone, Copy, Default)]
pub(super) struct Hints {
    /// The provider has answered in this run, so its URL and key are known to be right.
    pub has_worked: bool,
    /// It came with a `Retry-After`.
    pub names_a_wait: bool,
}

pub(super) fn classify(status: u16, body: &str, Hints { has_worked, names_a_wait }: Hints) -> Failure {
    let json: Value = serde_json::from_str(body).unwrap_or_default();
    // Gemini wraps its error in a list.
    let error = error_in(json.get(0).unwrap_or(&json)).unwrap_or(&json);
    let code = error["code"].as_str().map_or_else(|| error["code"].to_string(), Into::into);
    // OpenRouter puts the words of the provider behind it under `metadata`.
    let words = [&error["metadata"]["raw"], &error["message"], &error["msg"], &error["detail"], error];
    let words = excerpt(words.into_iter().find_map(Value::as_str).unwrap_or(body));
    // Some servers go on to quote the request, in which any of these phrases may be the task's own.
    let own_words = words.split("input\":").next().and_then(|words| words.split("input':").next());
    let labels = [
        &error["type"],
        &error["details"]["error_code"],
        &error["limit_source"],
        &error["metadata"]["limit_source"],
    ];
    let labels = labels.map(|label| label.as_str().unwrap_or_default()).join(" ");
    let lower = format!("{code} {labels} {}", own_words.unwrap_or_default()).to_lowercase();
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| lower.contains(phrase));
    let is_credible = |row: &Refusal| match row.meaning {
        // Once a key and a model have worked, these words are about something else.
        Meaning::BadKey | Meaning::NoModel => !has_worked,
        // A provider that is busy or out of reach has not read the request.
        Meaning::Overflow | Meaning::TooLarge | Meaning::Filtered => !matches!(status, 429 | 502..),
        _ => true,
    };
    let known = REFUSALS
        .iter()
        .find(|row| row.codes.contains(&code.as_str()) || says(row.phrases) && is_credible(row));
    let meaning = known.map(|row| row.meaning).or(match status {
        401 => Some(Meaning::BadKey),
        403 if !has_worked => Some(Meaning::BadKey),
        402 if names_a_wait => Some(Meaning::Quota),
        402 => Some(Meaning::NoBalance),
        413 => Some(Meaning::TooLarge),
        _ => None,
    });
    use FailureKind::{Overflow, Rejected, Unavailable, Unusable};
    let (kind, told, what) = match (meaning, status) {
        (Some(Meaning::NoBalance), _) => {
            (Unusable, 402, "says that the account has no balance, or is at its spending limit")
        }
        (Some(Meaning::NoAccess), _) => (Unusable, 402, "says that the account's plan does not allow this"),
        (Some(Meaning::BadKey), _) => (Unusable, 401, "refused the key"),
        (Some(Meaning::NoModel), _) => (Unusable, 404, "has no such model"),
        (Some(Meaning::Quota), _) => (Unavailable, 429, "says that a quota is used up for now"),
        (Some(Meaning::Overflow), _) => (Overflow, 400, "says that the context window is exceeded"),
        (Some(Meaning::TooLarge), _) => (Rejected, 413, "takes no request this large"),
        (Some(Meaning::Filtered), _) => (Rejected, 400, "filtered the content"),
        (None, 300..400) => (Unusable, 502, "answered with a redirect, which the key does not follow"),
        (None, 429) => (Unavailable, status, "is limiting the rate of requests"),
        // How local servers say that a model cannot call tools. The agent may try without.
        (None, 404 | 500 | 501) if is_about_tools(&lower) => (Rejected, status, "refused the request"),
        (None, 404 | 405) if !has_worked => (Unusable, status, "has no such endpoint or model"),
        (None, 408 | 409 | 425 | 500..) => (Unavailable, status, "is unavailable"),
        (None, _) => (Rejected, status.max(400), "refused the request"),
    };
    Failure {
        original: (json.is_object() && told == status).then(|| body.into()),
        remedy: known.and_then(|row| row.remedy).map(Into::into),
        ..Failure::new(kind, told, format!("the provider {what} (HTTP {status}): {words}"))
    }
}

/// An error that came with the status 200: in a stream, or in place of a reply.
pub(super) fn reported_in(json: &Value) -> Option<Failure> {
    let error = error_in(json)?;
    let code = error["code"].as_u64().filter(|code| (400..600).contains(code));
    let text = error.to_string();
    let status = code.unwrap_or(if text.to_lowercase().contains("overloaded") { 529 } else { 500 });
    let failure = classify(status as u16, &text, Hints { has_worked: true, ..Hints::default() });
    let said = error["message"].as_str().or(error["msg"].as_str());
    let words = excerpt(&said.map_or_else(|| error.to_string(), Into::into));
    Some(Failure { message: format!("the provider reported an error: {words}"), original: None, ..failure })
}

fn error_in(json: &Value) -> Option<&Value> {
    let is_set = |error: &&Value| error.is_object() || error.as_str().is_some_and(|text| !text.is_empty());
    let nested =
        [&json["error"], &json["response"]["error"], &json["choices"][0]["error"]].into_iter().find(is_set);
    let is_error = json["type"] == "error" || json["type"] == "response.failed" || json["success"] == false;
    nested.or(is_error.then_some(json))
}

pub(super) fn is_about_tools(message: &str) -> bool {
    static WORDS: LazyLock<Regex> = LazyLock::new(|| Regex::new(ABOUT_TOOLS).unwrap());
    WORDS.is_match(message)
}

/// When a message says that its quota resets.
pub(super) fn reset_time(message: &str) -> Option<SystemTime> {
    static TIME: LazyLock<Regex> = LazyLock::new(|| Regex::new(RESET_TIME).unwrap());
    humantime::parse_rfc3339_weak(&TIME.captures(message)?[1]).ok()?.checked_sub(RESET_ZONE)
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
            (400, r#"[{"error":{"message":"Please pass a valid API key"}}]"#, Unusable),
            (401, "", Unusable),
            (307, "", Unusable),
            (404, "<html>", Unusable),
            (400, r#"{"error":{"message":"prompt is too long: 9 tokens > 8 maximum"}}"#, Overflow),
            (400, r#"{"message":"This model's maximum context length is 4096 tokens"}"#, Overflow),
            (500, r#"{"error":{"message":"Context size has been exceeded."}}"#, Overflow),
            (400, r#"{"error":{"code":"1261","message":"Prompt 超长"}}"#, Overflow),
            (503, "No deployment is left. context_window_fallbacks=None", Unavailable),
            (500, "the toolchain crashed", Unavailable),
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
            assert_eq!(classify(status, body, Hints::default()).kind, kind, "{status} {body}");
        }
        let hints = Hints { has_worked: true, names_a_wait: true };
        assert_eq!(classify(403, "flagged by moderation", hints).kind, Rejected);
        assert_eq!(classify(402, "too much is in flight", hints).kind, Unavailable);
        assert_eq!(classify(402, "Insufficient Balance", hints).kind, Unusable);
    }

    #[test]
    fn a_reset_time_is_read_in_beijings_zone() {
        let utc = humantime::parse_rfc3339("2026-09-11T16:35:41Z").ok();
        assert_eq!(reset_time("[1308][Your limit will reset at 2026-09-12 00:35:41][1]"), utc);
        assert_eq!(reset_time("您的限额将在 2026-09-12 00:35:41 重置。"), utc);
        assert_eq!(reset_time("Your limit will reset at 2026-13-45 00:35:41"), None);
    }
}
