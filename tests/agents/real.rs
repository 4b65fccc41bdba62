//! The real programs, installed from npm, in sandboxes with no network, on a model server that
//! speaks Chat Completions only.

use std::fs;
use std::path::PathBuf;

use serde_json::{Value, json};

use crate::common::{Project, Run, git, services};
use crate::model_server::{Answer, CHAT, ModelServer, Received};
use crate::strict_server::{DIALECTS, Dialect};
use crate::{SOLVE, project, with_model};

const OLD_OPENCLAW: &str = "2026.3.24";
const HOUSE_RULE: &str = "Sign each greeting with the name of the shop.";

fn cache() -> PathBuf {
    services().join("agents/cache")
}

fn run(project: &Project, manifest: &Value) -> Run {
    project.run_with(manifest, |command| {
        command.env("VERIDIFF_CACHE", cache());
    })
}

/// Runs `command` through the agent's own shell tool, then reports success.
fn model(command: &'static str) -> ModelServer {
    ModelServer::start(CHAT, move |request: &Received| {
        let shells = [("bash", "command"), ("Bash", "command"), ("exec_command", "cmd"), ("exec", "command")];
        let shell = shells.into_iter().find(|(tool, _)| request.tool_names().contains(tool));
        match shell.filter(|_| request.index == 0) {
            Some((tool, key)) => Answer::call(tool, json!({key: command})).usage(1000, 0, 30),
            None => Answer::text("All done.").usage(200, 900, 5),
        }
    })
}

/// Returns the agent's log. On Docker the task's image has no Node.
fn completes(engine: &str, agent: Value, inject: bool) -> String {
    let (project, server) = (project(engine), model(SOLVE));
    let mut manifest = with_model(json!({"real": agent}), server.model());
    let image = if engine == "docker" { "test/debian:1" } else { "host" };
    manifest["defaults"] = json!({"image": image, "workdir": "/srv/app", "timeout": "10m"});
    if inject {
        manifest["defaults"]["inject"] = json!(project.write("rules/AGENTS.md", HOUSE_RULE));
    }
    let run = run(&project, &manifest);
    run.assert_verdict("real", "complete");
    let result = run.result("real");
    assert_eq!(result["findings"], json!([]));
    assert_eq!(result["changes"], json!([{"path": "hello.txt", "status": "modified"}]));
    assert_eq!(result["message"], "All done.");
    assert_eq!(
        result["usage"],
        json!({"requests": 2, "input": 1200, "cached": 900, "output": 35, "cost": null})
    );
    let first = &server.requests()[0];
    assert!(first.mentions("It's spelt wrong: $HOME `id`"));
    assert_eq!(first.mentions(HOUSE_RULE), inject);
    run.agent_log("real")
}

macro_rules! completes_on_both_engines {
    ($($name:ident: $adapter:literal),*) => {$(
        mod $name {
            #[test]
            #[ignore = "needs npm"]
            fn embedded() {
                super::completes("embedded", serde_json::json!({"use": $adapter}), true);
            }
            #[test]
            #[ignore = "needs npm and Docker"]
            fn docker() {
                super::completes("docker", serde_json::json!({"use": $adapter}), false);
            }
        }
    )*};
}

completes_on_both_engines!(openclaw: "openclaw", opencode: "opencode", claude_code: "claude-code", codex: "codex");

/// Three turns, of which the server refuses any that lacks the reasoning of those before.
fn satisfies(adapter: &str, dialects: &[Dialect]) {
    for dialect in dialects {
        let (project, server) = (project("embedded"), dialect.start(&["cat hello.txt", SOLVE]));
        let mut manifest = with_model(json!([adapter]), dialect.model(&server));
        manifest["defaults"] = json!({"timeout": "10m"});
        let run = if adapter == "builtin" { project.run(&manifest) } else { run(&project, &manifest) };
        let result = run.result(adapter);
        assert_eq!(result["verdict"], "complete", "{dialect:?}: {result:#}\n{}", run.agent_log(adapter));
        assert_eq!((server.requests().len(), &result["message"]), (3, &json!("All done.")), "{dialect:?}");
        assert!(
            (result["usage"]["cost"].as_f64().unwrap() - 3.0 * dialect.cost()).abs() < 1e-9,
            "{result:#}"
        );
    }
}

#[test]
fn builtin_satisfies_every_strict_provider() {
    satisfies("builtin", &DIALECTS);
}

/// `$VERIDIFF_TEST_EVERY_DIALECT` tries all of them in place of the sample.
#[test]
#[ignore = "needs npm"]
fn real_agents_satisfy_strict_providers() {
    let is_sample = std::env::var_os("VERIDIFF_TEST_EVERY_DIALECT").is_none();
    for (adapter, dialect) in [
        ("codex", Dialect::Anthropic),
        ("claude-code", Dialect::Gemini),
        ("opencode", Dialect::OpenAi),
        ("openclaw", Dialect::Zai),
    ] {
        satisfies(adapter, if is_sample { std::slice::from_ref(&dialect) } else { &DIALECTS });
    }
}

#[test]
#[ignore = "needs npm"]
fn claude_code_works_on_its_plans_token_and_never_sees_it() {
    const TOKEN: &str = "sk-ant-oat01-0123456789";
    let (project, server) = (project("embedded"), Dialect::Anthropic.start(&["env", SOLVE]));
    let mut model = Dialect::Anthropic.model(&server);
    model["key_env"] = "CLAUDE_CODE_OAUTH_TOKEN".into();
    let run = project.run_with(with_model(json!(["claude-code"]), model), |command| {
        command.env("VERIDIFF_CACHE", cache()).env("CLAUDE_CODE_OAUTH_TOKEN", TOKEN);
    });
    run.assert_verdict("claude-code", "complete");
    let requests = server.requests();
    assert!(requests[1].mentions("ANTHROPIC_BASE_URL="));
    for request in requests {
        let sent = &request.headers;
        assert_eq!((&sent["authorization"], sent.get("x-api-key")), (&format!("Bearer {TOKEN}"), None));
        let betas = &sent["anthropic-beta"];
        assert!(betas.contains("oauth-2025-04-20") && betas.contains("claude-code-"), "{betas}");
        assert!(sent["user-agent"].starts_with("claude-cli/") && !request.mentions(TOKEN));
    }
}

/// The cached folder of a shipped adapter, which these tests also start in ways of their own.
fn installed(package: &str, version: &str) -> PathBuf {
    let folders = fs::read_dir(cache().join("entries/agent"))
        .unwrap()
        .map(|entry| entry.unwrap().path().join("folder"));
    let holds = |folder: &PathBuf| {
        let modules = fs::read_dir(folder.join("lib/node_modules")).into_iter().flatten().flatten();
        modules.filter(|module| module.file_name().to_string_lossy().starts_with(package)).any(|module| {
            let about: Value =
                serde_json::from_slice(&fs::read(module.path().join("package.json")).unwrap()).unwrap();
            about["version"] == version
        })
    };
    folders.into_iter().find(holds).unwrap()
}

#[test]
#[ignore = "needs npm"]
fn opencode_works_over_http_and_over_acp() {
    let log = completes("embedded", json!({"use": "opencode", "mode": "serve"}), false);
    assert!(
        log.contains("/session?directory=%2Fsrv%2Fapp\n")
            && log.contains("/message?directory=%2Fsrv%2Fapp\n")
    );

    let options = json!({"baseURL": "{env:OPENAI_BASE_URL}", "apiKey": "{env:OPENAI_API_KEY}"});
    let config = json!({
        "model": "gateway/any",
        "provider": {"gateway": {"npm": "@ai-sdk/openai-compatible", "options": options, "models": {"any": {}}}},
        "permission": {"bash": "ask"},
        "agent": {"title": {"disable": true}},
    });
    let env = json!({"OPENCODE_CONFIG_CONTENT": config.to_string(), "OPENCODE_PURE": 1, "OPENCODE_DISABLE_MODELS_FETCH": 1});
    let files = installed("opencode", "1.19.5");
    let agent = json!({"use": "acp", "files": files, "run": "/veridiff/agent/bin/opencode acp", "env": env});
    assert!(completes("embedded", agent, false).contains("session/request_permission"));
}

#[test]
#[ignore = "needs npm"]
fn an_idle_real_agent_is_a_fake_completion_and_its_own_state_is_no_stray() {
    let server = ModelServer::start(CHAT, |_| Answer::text("All done."));
    let run =
        run(&project("embedded"), &with_model(json!(["codex", "claude-code", "opencode"]), server.model()));
    for name in ["codex", "claude-code", "opencode"] {
        run.assert_verdict(name, "failed");
        assert_eq!(run.result(name)["fake_completion"], true, "{name}");
        assert_eq!(run.findings(name), ["no-work", "thin-output"], "{name}: {}", run.result(name));
    }
}

/// How OpenClaw was run before the adapter: one agent, and one state folder and workspace for every task.
const BY_HAND: &str = r#"
export OPENCLAW_STATE_DIR=$HOME/state OPENCLAW_CONFIG_PATH=$HOME/config.json OPENCLAW_NO_RESPAWN=1
cp -r /earlier/. "$HOME"
cat > "$OPENCLAW_CONFIG_PATH" <<END
{ agents: { defaults: { workspace: "$HOME/workspace", skipBootstrap: true, model: { primary: "gateway/any" } } },
  plugins: { enabled: false },
  models: { providers: { gateway: { api: "openai-completions", baseUrl: "$OPENAI_BASE_URL",
    apiKey: "$OPENAI_API_KEY", models: [{ id: "any", name: "any" }] } } } }
END
/veridiff/agent/bin/openclaw agent --local --agent main --session-id "$VERIDIFF_SESSION" \
  --message "$(cat "$VERIDIFF_PROMPT_FILE")"
mkdir -p state/agents/main && cp -r "$OPENCLAW_STATE_DIR/agents/main/sessions" state/agents/main
"#;

#[test]
#[ignore = "needs npm"]
fn old_openclaw_leaks_a_session_and_instructions_by_hand_but_not_under_the_adapter() {
    completes("embedded", json!({"use": "openclaw", "version": OLD_OPENCLAW}), false);

    let (project, server) = (project("embedded"), ModelServer::start(CHAT, |_| Answer::text("All done.")));
    let agent = json!({"files": installed("openclaw", OLD_OPENCLAW), "run": BY_HAND});
    let mut manifest = with_model(json!({"by-hand": agent}), server.model());
    manifest["defaults"] = json!({"mounts": "earlier:/earlier"});
    let contamination = |run: &Run| {
        let findings = run.findings("by-hand");
        ["session-reuse", "context-injected"].map(|code| findings.contains(&code))
    };

    let mut earlier_task = manifest.clone();
    earlier_task["tasks"][0]["prompt"] = "Write a post about tulips.".into();
    fs::create_dir(project.path("earlier")).unwrap();
    let first = run(&project, &earlier_task);
    assert_eq!(contamination(&first), [false, false], "{}", first.agent_log("by-hand"));

    let kept_state = first.trial_file("by-hand", "patch.diff");
    git(&project.path("earlier"), &["apply", kept_state.to_str().unwrap()]);
    project.write("earlier/workspace/AGENTS.md", HOUSE_RULE);
    let second = run(&project, &manifest);
    assert_eq!(contamination(&second), [true, true], "{}", second.agent_log("by-hand"));
    let request = server.requests().pop().unwrap();
    assert!(request.mentions("tulips") && request.mentions(HOUSE_RULE));
}
