//! The role of an agent, or of the driver of one. Its log ends with one line of JSON that says how it went.

mod acp;
mod builtin;
mod opencode_serve;

use std::fmt::Display;
use std::io::Write;
use std::process::{Child, Command, ExitCode};

use serde_json::{Value, json};
use veridiff_guest::agent::{Ending, Outcome, Part, text};

/// An error here is only ever shown, to the model or to the user.
type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

trait Context<T> {
    /// Puts what was being done in front of the cause.
    fn context<S: Display>(self, doing: impl FnOnce() -> S) -> Result<T>;
}

impl<T, E: Display> Context<T> for std::result::Result<T, E> {
    fn context<S: Display>(self, doing: impl FnOnce() -> S) -> Result<T> {
        self.map_err(|cause| format!("{}: {cause}", doing()).into())
    }
}

pub fn main() -> ExitCode {
    let ending =
        play().unwrap_or_else(|error| Ending { outcome: Outcome::NeverStarted, message: error.to_string() });
    log(&format!("\n{}", json!(ending)));
    ExitCode::from(u8::from(ending.outcome != Outcome::Finished))
}

/// `Err`: the agent was never given the task.
fn play() -> Result<Ending> {
    let mut arguments = std::env::args().skip(2);
    let part = serde_json::from_str(&arguments.next().unwrap_or_default())?;
    let mut driven = |workspace: &str| -> Result<Command> {
        let mut command = Command::new(arguments.next().ok_or("an empty command")?);
        command.args(&mut arguments).current_dir(workspace);
        Ok(command)
    };
    match part {
        Part::Say(ending) => Ok(ending),
        Part::Builtin { tools, instructions } => builtin::play(tools, instructions.as_deref()),
        Part::Acp { workspace } => acp::play(driven(&workspace)?, &workspace),
        Part::OpencodeServe { workspace } => opencode_serve::play(driven(&workspace)?, &workspace),
    }
}

/// A started agent. It need not end when its input does, so dropping this kills it.
struct Driven(Child);

impl Driven {
    fn start(command: &mut Command) -> Result<Self> {
        command.spawn().map(Self).context(|| format!("starting `{}`", command.get_program().display()))
    }
}

impl Drop for Driven {
    fn drop(&mut self) {
        // It may be gone already.
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// The role's stdout is the trial's `agent.log`.
fn log(line: &str) {
    // The log closes only when the sandbox is ending.
    let _ = writeln!(std::io::stdout(), "{line}");
}

fn variable(name: &str) -> Result<String> {
    std::env::var(name).context(|| format!("reading ${name}"))
}

fn prompt() -> Result<String> {
    std::fs::read_to_string(variable("VERIDIFF_PROMPT_FILE")?).context(|| "reading the prompt")
}

/// Plain HTTP, for the sandbox's loopback.
fn exchange_json(request: minreq::Request, body: &Value) -> Result<Value> {
    let answer =
        request.with_header("Content-Type", "application/json").with_body(body.to_string()).send()?;
    if !(200..300).contains(&answer.status_code) {
        let said = String::from_utf8_lossy(answer.as_bytes());
        return Err(format!("{} {}: {said}", answer.status_code, answer.reason_phrase).into());
    }
    serde_json::from_slice(answer.as_bytes()).context(|| "the answer is not JSON")
}
