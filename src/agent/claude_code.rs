//! Claude Code, in print mode. It speaks Anthropic Messages only.

use super::npm::Package;
use super::report::{Report, events_backwards, text};
use super::start::{Briefing, Start, private};

pub const PACKAGE: Package = Package {
    program: "claude",
    pinned: "2.1.358",
    setup: r#"fetch "@anthropic-ai/claude-code-linux-$cpu@$version"
expose claude "@anthropic-ai/claude-code-linux-$cpu/claude""#,
};

pub fn start(briefing: &Briefing) -> Start {
    let model = &briefing.model.model;
    let mut start = Start::with_prompt_on_stdin(PACKAGE.program)
        .args(["--print", "--safe-mode", "--dangerously-skip-permissions", "--no-session-persistence"])
        .args(["--output-format", "stream-json", "--verbose"])
        .args(["--session-id", briefing.session, "--model", model])
        // As root it skips its permission prompts only where it is told that it is confined.
        .switches(&["IS_SANDBOX", "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC"])
        .env("CLAUDE_CONFIG_DIR", private("claude"))
        .env("CLAUDE_CODE_MAX_OUTPUT_TOKENS", briefing.output_limit().to_string());
    if briefing.by_protocol(true, false, true) {
        // Deferred tools and the other betas mean nothing to another provider.
        start = start.switches(&["CLAUDE_CODE_DISABLE_EXPERIMENTAL_BETAS"]);
    }
    if let Some(context) = briefing.model.context {
        start = start.env("CLAUDE_CODE_MAX_CONTEXT_TOKENS", context.to_string());
    }
    if let Some(instructions) = &briefing.instructions {
        start = start.args(["--append-system-prompt-file", &instructions.path]);
    }
    start.args(&briefing.agent.args)
}

pub fn read(log: &str) -> Option<Report> {
    let result = events_backwards(log).find(|event| event["type"] == "result")?;
    let message = text(&result["result"]);
    // After an API error the subtype is still "success".
    let failed = result["is_error"] == true || result["subtype"] != "success";
    let cause = if message.is_empty() { text(&result["subtype"]) } else { message };
    let session = result["session_id"].as_str().map(Into::into);
    Some(Report { session, ..Report::new(message, failed.then_some(cause)) })
}
