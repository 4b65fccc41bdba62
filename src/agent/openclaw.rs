//! OpenClaw, through `agent --local`. Its `agent exec` would make one folder both the workspace,
//! whose files reach the prompt, and the place where the tools work.

use serde_json::{Value, json};

use super::npm::Package;
use super::report::{Report, text};
use super::start::{Briefing, Start, private};
use crate::error::{Problem, Result};
use crate::sandbox::paths;

/// Its Node stays off `PATH`, where it would hide the task's own.
pub const PACKAGE: Package = Package {
    program: "openclaw",
    pinned: "2026.9.6",
    setup: r#"fetch "node-linux-$cpu@24.23.0" "openclaw@$version"
node=$modules/node-linux-$cpu/bin/node
rm -rf "$modules/node-linux-$cpu/include"
find "$modules" -type f \( -name '*.map' -o -name '*.d.ts' -o -name '*.d.[cm]ts' \) -delete
finish=$modules/openclaw/scripts/postinstall-bundled-plugins.mjs
[ ! -f "$finish" ] || "$node" "$finish"
printf '#!/bin/sh\nexec %s %s "$@"\n' "$node" "$modules/openclaw/openclaw.mjs" >bin/openclaw
chmod +x bin/openclaw"#,
};

/// The first year and month known to have `agents.defaults.cwd` and `--message-file`.
const SEPARATE_CWD_SINCE: [u32; 2] = [2026, 9];

pub fn start(briefing: &Briefing) -> Result<Start> {
    let version = PACKAGE.version(briefing.agent)?;
    let release: Vec<u32> = version.split('.').map_while(|part| part.parse().ok()).collect();
    let mut config = config(briefing);
    let start = if release.as_slice() >= SEPARATE_CWD_SINCE.as_slice() {
        config["agents"]["defaults"]["workspace"] = paths::INJECT.into();
        config["agents"]["defaults"]["cwd"] = briefing.task.start_folder().into();
        config["tools"]["exec"] = json!({ "mode": "full" });
        Start::new([PACKAGE.program, "agent", "--message-file", paths::PROMPT])
    } else if briefing.task.inject.is_empty() {
        config["agents"]["defaults"]["workspace"] = briefing.task.start_folder().into();
        Start::new([
            "/bin/sh",
            "-c",
            r#"exec openclaw agent --message="$(cat "$VERIDIFF_PROMPT_FILE")" "$@""#,
            "sh",
        ])
    } else {
        return Err(Problem::new(format!("OpenClaw {version} cannot keep `inject` apart from the clone"))
            .help(format!("use version {}, or leave `inject` out", PACKAGE.pinned)));
    };
    let path = private("openclaw.json");
    // No `--agent`: with it, some versions continue that agent's one session, whatever the id.
    Ok(start
        .args(["--local", "--json", "--session-id", briefing.session, "--timeout", "0"])
        .args(&briefing.agent.args)
        .env("OPENCLAW_CONFIG_PATH", &path)
        .env("OPENCLAW_STATE_DIR", private("openclaw"))
        .switches(&["OPENCLAW_NO_RESPAWN", "NODE_DISABLE_COMPILE_CACHE"])
        .file(&path, config))
}

fn config(briefing: &Briefing) -> Value {
    let name = &briefing.model.model;
    let mut model = json!({ "id": name, "name": name, "maxTokens": briefing.output_limit() });
    if let Some(context) = briefing.model.context {
        model["contextWindow"] = context.into();
    }
    let endpoint = briefing.endpoint;
    let (api, url) = briefing.by_protocol(
        ("openai-completions", &endpoint.openai_url),
        ("anthropic-messages", &endpoint.anthropic_url),
        ("openai-responses", &endpoint.openai_url),
    );
    json!({
        "agents": { "defaults": { "skipBootstrap": true, "model": { "primary": format!("veridiff/{name}") } } },
        "models": {
            "mode": "replace",
            "providers": { "veridiff": { "api": api, "baseUrl": url, "apiKey": endpoint.key, "models": [model] } },
        },
        "tools": { "profile": "coding", "fs": { "workspaceOnly": false } },
        "plugins": { "enabled": false },
        "skills": { "load": { "watch": false } },
    })
}

pub fn read(log: &str) -> Option<Report> {
    let starts =
        log.rmatch_indices("{\n").map(|(at, _)| at).filter(|&at| at == 0 || log[..at].ends_with('\n'));
    let envelope = starts
        .filter_map(|at| serde_json::Deserializer::from_str(&log[at..]).into_iter::<Value>().next()?.ok())
        .find(|envelope| envelope["meta"].is_object() || envelope["ok"] == false)?;
    let meta = &envelope["meta"];
    let last = envelope["payloads"].as_array().and_then(|payloads| payloads.last()).unwrap_or(&Value::Null);
    let message = meta["finalAssistantVisibleText"].as_str().unwrap_or(text(&last["text"]));
    let broke_off = meta["aborted"] == true || matches!(text(&meta["stopReason"]), "error" | "timeout");
    let error = (meta["error"]["message"].as_str().or(envelope["error"]["message"].as_str()))
        .or((broke_off || envelope["ok"] == false).then(|| text(&last["text"])));
    let session = meta["agentMeta"]["sessionId"].as_str().map(Into::into);
    Some(Report { session, ..Report::new(message, error) })
}
