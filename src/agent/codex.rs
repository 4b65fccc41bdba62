//! Codex, through `exec`. It speaks OpenAI Responses only.

use serde_json::json;

use super::npm::Package;
use super::report::{Report, events_backwards, text};
use super::start::{Briefing, Start, private};
use crate::error::Result;

pub const PACKAGE: Package = Package {
    program: "codex",
    pinned: "0.177.3",
    setup: r#"fetch "@openai/codex@$version-linux-$cpu"
expose codex "@openai/codex/vendor/$(uname -m)-unknown-linux-musl/bin/codex""#,
};

pub fn start(briefing: &Briefing) -> Result<Start> {
    let mut config = json!({
        "model": briefing.model.model,
        "model_provider": "veridiff",
        "web_search": "disabled",
        "check_for_update_on_startup": false,
        // A login shell would replace the image's PATH, and with it the task's toolchain.
        "allow_login_shell": false,
        "analytics": { "enabled": false },
        "features": { "apps": false, "plugins": false, "daemon_auto_start": false },
        "model_providers": { "veridiff": {
            "name": "veridiff",
            "base_url": briefing.endpoint.openai_url,
            "env_key": "OPENAI_API_KEY",
            "wire_api": "responses",
        } },
    });
    if let Some(context) = briefing.model.context {
        config["model_context_window"] = context.into();
    }
    if let Some(instructions) = &briefing.instructions {
        config["developer_instructions"] = instructions.text.as_str().into();
    }
    Ok(Start::with_prompt_on_stdin(PACKAGE.program)
        .args(["exec", "--json", "--ephemeral", "--cd", &briefing.task.start_folder()])
        .args(["--skip-git-repo-check", "--dangerously-bypass-approvals-and-sandbox"])
        .args(&briefing.agent.args)
        .env("CODEX_HOME", private("codex"))
        .file(&private("codex/config.toml"), toml::to_string(&config)?))
}

pub fn read(log: &str) -> Option<Report> {
    let end = events_backwards(log)
        .find(|event| matches!(text(&event["type"]), "turn.completed" | "turn.failed"))?;
    let said =
        events_backwards(log).find(|event| event["item"]["type"] == "agent_message").unwrap_or_default();
    let error = (end["type"] == "turn.failed").then(|| text(&end["error"]["message"]));
    Some(Report::new(text(&said["item"]["text"]), error))
}
