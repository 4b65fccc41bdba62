//! Every provider's peculiarities: how it words a refusal, what it wants back, and what it calls things.

use std::time::Duration;

use url::Url;

use Meaning::*;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Meaning {
    NoBalance,
    /// The account's plan has ended, or does not cover this.
    NoAccess,
    BadKey,
    NoModel,
    /// A limit that lifts by itself.
    Quota,
    Overflow,
    /// The request is over a limit that is not the context window.
    TooLarge,
    Filtered,
}

pub(super) struct Refusal {
    pub meaning: Meaning,
    pub codes: &'static [&'static str],
    /// In lower case.
    pub phrases: &'static [&'static str],
    pub remedy: Option<&'static str>,
}

const fn coded(meaning: Meaning, codes: &'static [&'static str]) -> Refusal {
    Refusal { meaning, codes, phrases: &[], remedy: None }
}

const fn worded(meaning: Meaning, phrases: &'static [&'static str]) -> Refusal {
    Refusal { meaning, codes: &[], phrases, remedy: None }
}

const CODING_PLAN: &str = "top up the account; a Z.ai Coding Plan's key works only with \
    `url: https://api.z.ai/api/coding/paas/v4`";

/// The first row that fits decides. A refusal that fits none is read by its status, and is still the provider's.
pub(super) const REFUSALS: &[Refusal] = &[
    // Z.ai
    Refusal { remedy: Some(CODING_PLAN), ..coded(NoBalance, &["1113"]) },
    coded(NoAccess, &["1110", "1111", "1112", "1121", "1309", "1311"]),
    coded(BadKey, &["1000", "1001", "1002", "1003", "1004"]),
    coded(NoModel, &["1211"]),
    coded(Quota, &["1304", "1308", "1310", "1313", "1316", "1317", "1318", "1319", "1320", "1321"]),
    coded(Overflow, &["1261"]),
    coded(Filtered, &["1301"]),
    // OpenRouter sends this with 402.
    worded(Quota, &["openrouter_in_flight_budget"]),
    worded(NoBalance, &["key limit exceeded"]),
    // Anthropic
    worded(
        NoBalance,
        &["credit balance is too low", "specified api usage limits", "enforced_spend_limit_reached"],
    ),
    // OpenAI, DeepSeek, LiteLLM
    worded(NoBalance, &["insufficient_quota", "insufficient balance", "budget_exceeded"]),
    worded(BadKey, &["api key not valid", "invalid_api_key", "incorrect api key", "authentication_error"]),
    worded(NoModel, &["model_not_found", "model not exist", "not a valid model id", "invalid model name"]),
    worded(Filtered, &["content_filter", "content_policy_violation", "content exists risk"]),
    // Gemini
    worded(BadKey, &["pass a valid api key"]),
    // LiteLLM with no database, of any key but its own.
    worded(BadKey, &["no connected db"]),
    // Groq sends this with 413.
    worded(TooLarge, &["tokens per minute"]),
    worded(
        Overflow,
        &[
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
        ],
    ),
];

/// Z.ai names the time at which a quota resets, in Beijing's zone and without saying so.
pub(super) const RESET_TIME: &str = r"(?:will reset at|将在) ?([0-9-]{10} [0-9:]{8})";
pub(super) const RESET_ZONE: Duration = Duration::from_secs(8 * 3600);

/// The words, in lower case, by which the protocols and their imitators say that a model has finished.
pub(super) const FINISHED: &[&str] = &[
    "",
    "stop",
    "stop_sequence",
    "end_turn",
    "end",
    "eos",
    "eos_token",
    "complete",
    "completed",
    "done",
    "finished",
    "normal",
];
/// Chat Completions' `finish_reason`s, in lower case, for a reply that a filter stopped.
pub(super) const FILTERED: &[&str] =
    &["content_filter", "sensitive", "safety", "recitation", "prohibited_content", "blocklist"];
/// And for a provider that broke down.
pub(super) const BROKE_DOWN: &[&str] = &["error", "network_error", "abort", "insufficient_system_resource"];

/// Where Chat Completions' usage counts cached tokens: OpenAI, DeepSeek, Moonshot.
pub(super) const CACHE_READS: &[&str] =
    &["/prompt_tokens_details/cached_tokens", "/prompt_cache_hit_tokens", "/cached_tokens"];
/// And writes to the cache: OpenAI and OpenRouter, LiteLLM.
pub(super) const CACHE_WRITES: &[&str] =
    &["/prompt_tokens_details/cache_write_tokens", "/cache_creation_input_tokens"];

/// And those of them that are kept for an hour: LiteLLM.
pub(super) const HOUR_CACHE_WRITES: &[&str] =
    &["/prompt_tokens_details/cache_creation_token_details/ephemeral_1h_input_tokens"];

/// What a Chat Completions message, or one of its tool calls, has to bring back: Z.ai and DeepSeek,
/// vLLM and Ollama, OpenRouter, Gemini, LiteLLM.
pub(super) const OPAQUE_FIELDS: &[&str] =
    &["reasoning_content", "reasoning", "reasoning_details", "extra_content", "thinking_blocks"];

/// How DeepSeek and Moonshot ask for `reasoning_content` on a turn that has none, in lower case.
pub(super) const WANTS_REASONING: &[&str] = &["passed back", "missing"];
/// How a server says that its model cannot call tools.
pub(super) const ABOUT_TOOLS: &str = r"(?i)\btools?(\b|_)|function.?call";
/// How a model that reads only text refuses an image. Z.ai gives only its code for a bad parameter.
pub(super) const TAKES_NO_IMAGES: &[&str] = &["image", "\"1210\""];

/// The protocols' names for the limit on a reply's tokens.
pub(super) const OUTPUT_LIMITS: &[&str] = &["max_tokens", "max_completion_tokens", "max_output_tokens"];
/// And those that only turn up in a refusal, in lower case: Gemini, TGI.
pub(super) const OUTPUT_LIMITS_BEHIND_PROXIES: &[&str] = &["maxoutputtokens", "max_new_tokens"];

/// A token from `claude setup-token`, which goes as a bearer and needs this beta.
pub(super) const OAUTH_TOKEN: &str = "sk-ant-oat";
pub(super) const OAUTH_BETA: &str = "oauth-2025-04-20";

/// What is known of a provider before it is called. The rest is learnt from its refusals.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(super) struct Habits {
    /// Chat Completions' name for the token limit.
    pub limit_field: Option<&'static str>,
    /// The one header that takes the key.
    pub key_header: Option<&'static str>,
    /// It caches a Chat Completions prompt only when asked to.
    pub caches_on_request: bool,
    /// It drops the reasoning of earlier turns unless `thinking.clear_thinking` is false.
    pub clears_thinking: bool,
}

const PLAIN: Habits =
    Habits { limit_field: None, key_header: None, caches_on_request: false, clears_thinking: false };
const OLD_LIMIT: Habits = Habits { limit_field: Some("max_tokens"), ..PLAIN };
const NEW_LIMIT: Habits = Habits { limit_field: Some("max_completion_tokens"), ..PLAIN };

/// By the end of the host's name and the start of the model's.
const HABITS: &[(&str, &str, Habits)] = &[
    ("api.anthropic.com", "", Habits { key_header: Some("x-api-key"), ..PLAIN }),
    ("api.openai.com", "", NEW_LIMIT),
    ("api.groq.com", "", NEW_LIMIT),
    (".openai.azure.com", "", Habits { key_header: Some("api-key"), ..NEW_LIMIT }),
    ("openrouter.ai", "anthropic/", Habits { caches_on_request: true, ..PLAIN }),
    ("api.z.ai", "", Habits { clears_thinking: true, ..OLD_LIMIT }),
    ("open.bigmodel.cn", "", Habits { clears_thinking: true, ..OLD_LIMIT }),
    ("", "glm-", OLD_LIMIT),
    ("", "deepseek-", OLD_LIMIT),
];

pub(super) fn habits(url: &Url, model: &str) -> Habits {
    let (host, model) = (url.host_str().unwrap_or_default(), model.to_lowercase());
    let row = HABITS.iter().find(|(end, start, _)| host.ends_with(end) && model.starts_with(start));
    row.map_or(PLAIN, |(.., habits)| *habits)
}
