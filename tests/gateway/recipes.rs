//! Each row of the manual's table of providers, against the strict server of its dialect.
//!
//! The server is also the run's HTTP proxy, so it answers under the provider's own host name.

use serde_json::{Value, json};
use url::Url;

use crate::model_server::Received;
use crate::strict_server::Dialect::{self, *};
use crate::{KEY, assert_nowhere, manifest, project};

const TOKEN: &str = "sk-ant-oat01-0123456789";
const BEARER: &str = "authorization";

/// A row's name, its dialect, the path and the key's header by its provider's manual, and what else it needs.
type Expected = (&'static str, Dialect, &'static str, &'static str, fn(&Received) -> bool);

const EXPECTED: &[Expected] = &[
    ("Z.ai", Zai, "/api/paas/v4/chat/completions", BEARER, keeps_thinking),
    ("Z.ai Coding Plan", Zai, "/api/coding/paas/v4/chat/completions", BEARER, keeps_thinking),
    ("DeepSeek", DeepSeek, "/v1/chat/completions", BEARER, |_| true),
    ("Kimi", DeepSeek, "/v1/chat/completions", BEARER, |_| true),
    ("Kimi Code plan", DeepSeek, "/coding/v1/chat/completions", BEARER, |it| {
        it.headers["user-agent"] == "riddler/1"
    }),
    ("Gemini", Gemini, "/v1beta/openai/chat/completions", BEARER, |_| true),
    ("OpenRouter", OpenRouter, "/api/v1/chat/completions", BEARER, |it| it.mentions("cache_control")),
    ("xAI", XAi, "/v1/chat/completions", BEARER, |_| true),
    ("Groq", OpenAiChat, "/openai/v1/chat/completions", BEARER, |_| true),
    ("Anthropic", Anthropic, "/v1/messages", "x-api-key", |it| it.headers.contains_key("anthropic-version")),
    ("A Claude plan", Anthropic, "/v1/messages", BEARER, |it| it.headers["anthropic-beta"].contains("oauth")),
    ("OpenAI", OpenAi, "/v1/responses", BEARER, |_| true),
    ("OpenAI's older models", OpenAiChat, "/v1/chat/completions", BEARER, |_| true),
    ("Azure OpenAI", OpenAi, "/openai/v1/responses", "api-key", |_| true),
    ("LiteLLM, llama.cpp, Ollama", DeepSeek, "/v1/chat/completions", BEARER, |_| true),
];

fn keeps_thinking(request: &Received) -> bool {
    request.body["thinking"] == json!({"type": "enabled", "clear_thinking": false})
}

/// The name, `url` and `protocol` of each.
fn recipes() -> Vec<[&'static str; 3]> {
    let table =
        include_str!("../../docs/models.md").split("| provider | `url` | `protocol` |").nth(1).unwrap();
    let rows = table.lines().skip(2).take_while(|line| line.starts_with('|'));
    let cells = rows.map(|row| row.split('|').map(|cell| cell.trim().trim_matches('`')).collect::<Vec<_>>());
    cells.map(|cells| [cells[1], cells[2], cells[3]]).collect()
}

#[test]
fn every_recipe_of_the_manual_works_at_the_first_try() {
    let recipes = recipes();
    assert!(recipes.iter().map(|[name, ..]| name).eq(EXPECTED.iter().map(|(name, ..)| name)), "{recipes:?}");
    let script =
        "from forgetful import converse\nconverse('chat', False); converse('anthropic', True); solve()";
    let project = project("embedded");
    for ([name, url, protocol], (_, dialect, path, key_header, is_right)) in recipes.into_iter().zip(EXPECTED)
    {
        let server = dialect.start(&["true", "true"]);
        let url = url.replace("https:", "http:").replace("PORT", &server.port.to_string());
        let mut model = dialect.model(&server);
        (model["url"], model["key_env"]) = (json!(url), json!("TEST_KEY"));
        model["protocol"] = if protocol.is_empty() { "openai-chat" } else { protocol }.into();
        let key = if name == "A Claude plan" { TOKEN } else { KEY };
        let run = project.run_with(manifest(model, &[("agent", script)]), |command| {
            let proxy = format!("http://127.0.0.1:{}", server.port);
            command.env("TEST_KEY", key).envs([("HTTP_PROXY", &proxy), ("http_proxy", &proxy)]);
            command.env_remove("NO_PROXY").env_remove("no_proxy").args(["--wait", "0"]);
        });
        let result: &Value = run.result("agent");
        assert_eq!(
            (&result["verdict"], server.requests().len()),
            (&json!("complete"), 6),
            "{name}: {result:#}"
        );
        assert!((result["usage"]["cost"].as_f64().unwrap() - 6.0 * dialect.cost()).abs() < 1e-9, "{name}");
        for request in server.requests() {
            assert_eq!(Url::parse(&url).unwrap().join(&request.path).unwrap().path(), *path, "{name}");
            let with_key: Vec<_> = request.headers.iter().filter(|(_, value)| value.ends_with(key)).collect();
            assert!(with_key.len() == 1 && with_key[0].0 == key_header, "{name}: {with_key:?}");
            assert!(is_right(&request), "{name}: {request:?}");
        }
        assert_nowhere(&run, key);
    }
}
