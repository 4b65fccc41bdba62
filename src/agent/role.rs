//! What the executable does inside a sandbox, as an agent or as the driver of one. Every role ends
//! its log with one line of JSON that says how it went.

use std::process::ExitCode;

use clap::{Parser, ValueEnum};
use serde::{Deserialize, Serialize};

use super::report::{Outcome, Report, events_backwards, one_line};
use super::start::Start;
use super::{acp, builtin, opencode_serve};
use crate::error::{Context, Problem, Result};
use crate::sandbox::guest_argv;

/// The first argument that makes the executable an agent, or the driver of one.
pub const ROLE: &str = "__agent";

#[derive(Parser)]
enum Role {
    Say { outcome: Outcome, message: String },
    Builtin(builtin::Args),
    Acp(Driven),
    OpencodeServe(Driven),
}

/// An agent that a role starts and talks to.
#[derive(clap::Args)]
pub struct Driven {
    pub workspace: String,
    pub program: String,
    pub arguments: Vec<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Ending {
    outcome: Outcome,
    message: String,
}

impl Ending {
    pub fn finished(message: impl Into<String>) -> Self {
        Self { outcome: Outcome::Finished, message: message.into() }
    }

    pub fn failed(cause: impl ToString) -> Self {
        Self { outcome: Outcome::Failed, message: cause.to_string() }
    }
}

pub fn start(role: &str) -> Start {
    Start::new(guest_argv()).args([ROLE, role])
}

/// An agent whose work, if any, is already done.
pub fn say(outcome: Outcome, message: &str) -> Start {
    let outcome = outcome.to_possible_value().expect("no outcome is hidden");
    start("say").args(["--", outcome.get_name(), &one_line(message).replace('\0', "")])
}

pub fn main() -> ExitCode {
    let ending = play(Role::parse_from(std::env::args_os().skip(1)))
        .unwrap_or_else(|problem| Ending { outcome: Outcome::NeverStarted, message: problem.sentence() });
    log(&format!("\n{}", serde_json::json!(ending)));
    ExitCode::from(u8::from(ending.outcome != Outcome::Finished))
}

/// `Err`: the agent was never given the task.
fn play(role: Role) -> Result<Ending> {
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build();
    match role {
        Role::Say { outcome, message } => Ok(Ending { outcome, message }),
        Role::Builtin(args) => runtime()?.block_on(builtin::play(args)),
        Role::Acp(agent) => acp::play(&agent),
        Role::OpencodeServe(agent) => runtime()?.block_on(opencode_serve::play(&agent)),
    }
}

pub fn read(log: &str) -> Option<Report> {
    let Ending { outcome, message } =
        events_backwards(log).find_map(|event| Ending::deserialize(event).ok())?;
    let report = Report::new(&message, (outcome != Outcome::Finished).then_some(&message));
    let error = (outcome == Outcome::NeverStarted)
        .then(|| Problem::new(format!("the agent could not be started: {}", one_line(&message))));
    Some(Report { error, ..report })
}

/// A role's stdout is the trial's `agent.log`.
pub fn log(line: &str) {
    use std::io::Write;
    // The log closes only when the sandbox is ending.
    let _ = writeln!(std::io::stdout(), "{line}");
}

pub fn variable(name: &str) -> Result<String> {
    std::env::var(name).context(|| format!("reading ${name}"))
}

pub fn prompt() -> Result<String> {
    std::fs::read_to_string(variable("VERIDIFF_PROMPT_FILE")?).context(|| "reading the prompt")
}

/// For plain HTTP on the sandbox's loopback, in images that have no certificates.
pub fn loopback_client() -> Result<reqwest::Client> {
    // Fails only if a provider is installed already.
    #[expect(deprecated, reason = "ring has no post-quantum key exchange")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    Ok(reqwest::Client::builder().no_proxy().tls_certs_only([]).build()?)
}

pub async fn json_answer(request: reqwest::RequestBuilder) -> Result<serde_json::Value> {
    let response = request.send().await?;
    let status = response.status();
    if !status.is_success() {
        return Err(Problem::new(format!("{status}: {}", response.text().await?)));
    }
    Ok(response.json().await?)
}
