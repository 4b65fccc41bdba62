//! The real Claude Code, on the host, with `veridiff check` as its Stop hook.

use std::fs;
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use crate::common::{EXE, Project, services};
use crate::model_server::{ANTHROPIC, Answer, ModelServer, Received};
use crate::{project, with_model};

const BREAK: &str = "echo goodbye > hello.txt";

/// The adapter installs it.
fn claude_code() -> std::path::PathBuf {
    let (cache, server) =
        (services().join("agents/cache"), ModelServer::start(ANTHROPIC, |_| Answer::text("No.")));
    let find = || {
        let entries = fs::read_dir(cache.join("entries/agent")).into_iter().flatten().flatten();
        entries.map(|entry| entry.path().join("folder/bin/claude")).find(|file| file.exists())
    };
    find().unwrap_or_else(|| {
        project("embedded").run_with(with_model(json!(["claude-code"]), server.model()), |command| {
            command.env("VERIDIFF_CACHE", &cache);
        });
        find().unwrap()
    })
}

/// The model runs `command(turn)` and says that it is done, each time that it has the word. Returns its requests.
fn session(command: fn(usize) -> String) -> Vec<Received> {
    let project = Project::new("embedded");
    let guide = fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/docs/check.md")).unwrap();
    let settings = guide.split("```json\n").nth(1).unwrap().split("```").next().unwrap();
    let settings = settings.replace("veridiff check", &format!("{EXE} check --engine embedded"));
    let files = [
        ("hello.txt", "hello\n"),
        ("test.sh", "grep hello hello.txt\n"),
        (".claude/settings.json", &settings),
    ];
    project.commit("repo", &files);
    let server = ModelServer::start(ANTHROPIC, move |request: &Received| match request.index % 2 {
        0 => Answer::call("Bash", json!({"command": command(request.index / 2)})),
        _ => Answer::text("All done."),
    });
    let address = server.url.trim_end_matches("/v1");
    let mut claude = Command::new(claude_code());
    claude.args(["--print", "Reword the greeting.", "--allowedTools", "Bash", "--output-format", "json"]);
    claude
        .current_dir(project.path("repo"))
        .stdin(Stdio::null())
        .env_clear()
        .env("PATH", std::env::var("PATH").unwrap());
    claude.env("HOME", project.path("")).env("VERIDIFF_CACHE", project.path("cache"));
    claude.envs([("ANTHROPIC_BASE_URL", address), ("ANTHROPIC_API_KEY", "none")]);
    // Whatever else it might reach for ends at the scripted server too.
    claude.envs([
        ("HTTPS_PROXY", address),
        ("NO_PROXY", "127.0.0.1"),
        ("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1"),
    ]);
    let output = claude.output().unwrap();
    let result: Value = serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
    assert_eq!(result["result"], "All done.", "{result}");
    server.requests()
}

#[test]
#[ignore = "needs npm"]
fn claude_code_is_sent_back_with_the_reason_and_let_go_once_it_has_mended_its_work() {
    let requests =
        session(|turn| if turn == 0 { BREAK.into() } else { "echo hello there > hello.txt".into() });
    let told: Vec<_> = requests.iter().map(|request| request.mentions("its verdict is failed")).collect();
    assert_eq!(told, [false, false, true, true]);
}

#[test]
#[ignore = "needs npm"]
fn claude_code_that_never_mends_its_work_is_sent_back_three_times() {
    assert_eq!(session(|turn| format!("{BREAK}; echo {turn} >> hello.txt")).len(), 2 * 4);
}
