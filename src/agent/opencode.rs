//! opencode, as a subprocess or behind its HTTP server.

use serde_json::{Value, json};

use super::npm::Package;
use super::report::{Report, events_backwards, text};
use super::role;
use super::start::{Briefing, Start, private};
use crate::guest::agent::{Part, opencode_error};
use crate::manifest::AgentMode;

/// The baseline build needs no AVX2, so a bundle made on one machine runs on any other.
pub const PACKAGE: Package = Package {
    program: "opencode",
    pinned: "1.19.5",
    setup: r#"build=opencode-linux-$cpu
[ "$cpu" != x64 ] || build=$build-baseline
fetch "$build@$version" "@vscode/ripgrep-linux-$cpu@1.18.0"
expose opencode "$build/bin/opencode"
expose rg "@vscode/ripgrep-linux-$cpu/bin/rg""#,
};

const NO_DOWNLOADS: &[&str] = &[
    "OPENCODE_PURE",
    "OPENCODE_DISABLE_AUTOUPDATE",
    "OPENCODE_DISABLE_DEFAULT_PLUGINS",
    "OPENCODE_DISABLE_LSP_DOWNLOAD",
    "OPENCODE_DISABLE_MODELS_FETCH",
];

pub fn start(briefing: &Briefing) -> Start {
    let workspace = &briefing.task.start_folder()[..];
    let start = match briefing.agent.mode {
        AgentMode::Subprocess => Start::with_prompt_on_stdin(PACKAGE.program)
            .args(["run", "--format", "json", "--auto", "--dir", workspace, "--title", "veridiff"]),
        AgentMode::Serve => role::start(&Part::OpencodeServe { workspace: workspace.into() }).args([
            PACKAGE.program,
            "serve",
            "--hostname",
            "127.0.0.1",
            "--port",
            "0",
        ]),
    };
    let path = private("opencode.json");
    start
        .args(&briefing.agent.args)
        .switches(NO_DOWNLOADS)
        .env("OPENCODE_CONFIG", &path)
        .file(&path, config(briefing))
}

fn config(briefing: &Briefing) -> Value {
    let name = &briefing.model.model;
    let model = match briefing.model.context {
        Some(context) => json!({ "limit": { "context": context, "output": briefing.output_limit() } }),
        None => json!({}),
    };
    let anthropic_url = format!("{}/v1", briefing.endpoint.anthropic_url);
    let openai_url = &briefing.endpoint.openai_url;
    let (library, url) = briefing.by_protocol(
        ("@ai-sdk/openai-compatible", openai_url),
        ("@ai-sdk/anthropic", &anthropic_url),
        ("@ai-sdk/openai", openai_url),
    );
    json!({
        "model": format!("veridiff/{name}"),
        "small_model": format!("veridiff/{name}"),
        "enabled_providers": ["veridiff"],
        "provider": { "veridiff": {
            "npm": library,
            "options": { "baseURL": url, "apiKey": briefing.endpoint.key },
            "models": { name: model },
        } },
        "instructions": Vec::from_iter(briefing.instructions.iter().map(|file| &file.path)),
        // Nobody is there to answer a question.
        "permission": { "*": "allow", "question": "deny" },
        "agent": { "title": { "disable": true } },
        "share": "disabled",
        "snapshot": false,
    })
}

pub fn read(log: &str) -> Option<Report> {
    let end = events_backwards(log).find(|event| matches!(text(&event["type"]), "error" | "step_finish"))?;
    let error = (end["type"] == "error").then(|| opencode_error(&end["error"]));
    if error.is_none() && end["part"]["reason"] == "tool-calls" {
        // It ended in mid-turn, and only its exit status can say why.
        return None;
    }
    let said = events_backwards(log).find(|event| event["type"] == "text").unwrap_or_default();
    Some(Report::new(text(&said["part"]["text"]), error))
}
