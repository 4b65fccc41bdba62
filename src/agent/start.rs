//! What an adapter is told, and what it answers with.

use super::Turn;
use crate::error::{Problem, Result};
use crate::gateway::Endpoint;
use crate::manifest::{Agent, Model, Protocol, Task};
use crate::sandbox::{Sandbox, paths};

const INSTRUCTIONS_LIMIT: u64 = 1 << 20;

/// All that a model-driven adapter needs to know.
pub struct Briefing<'a> {
    pub agent: &'a Agent,
    pub task: &'a Task,
    pub model: &'a Model,
    pub endpoint: &'a Endpoint,
    pub session: &'a str,
    /// The injected workspace's `AGENTS.md`.
    pub instructions: Option<Instructions>,
}

pub struct Instructions {
    pub path: String,
    pub text: String,
}

impl<'a> Briefing<'a> {
    pub async fn new(agent: &'a Agent, turn: &Turn<'a>, sandbox: &mut Sandbox) -> Result<Self> {
        let (model, endpoint) = (turn.model.zip(turn.endpoint))
            .ok_or_else(|| Problem::new(format!("agent `{}` was started without a model", agent.name)))?;
        let path = format!("{}/AGENTS.md", paths::INJECT);
        let file = sandbox.read(&path, INSTRUCTIONS_LIMIT).await?;
        let instructions =
            file.map(|file| Instructions { path, text: String::from_utf8_lossy(&file.bytes).into() });
        Ok(Self { agent, task: turn.task, model, endpoint, session: turn.session, instructions })
    }

    /// An agent that speaks every protocol is given the model's own, so nothing is translated.
    pub fn by_protocol<T>(&self, chat: T, anthropic: T, responses: T) -> T {
        match self.model.protocol {
            Protocol::OpenaiChat => chat,
            Protocol::Anthropic => anthropic,
            Protocol::OpenaiResponses => responses,
        }
    }

    /// The most tokens of one reply, for agents that must name a number.
    pub fn output_limit(&self) -> u64 {
        self.model.context.map_or(u64::MAX, |context| context / 4).min(32_000)
    }
}

/// A command, with the variables and files that it needs.
#[derive(Default)]
pub struct Start {
    argv: Vec<String>,
    defaults: Vec<(&'static str, String)>,
    files: Vec<(String, String)>,
}

impl Start {
    pub fn new(argv: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self::default().args(argv)
    }

    /// The sandbox's stdin is closed, and a long prompt does not fit in an argument.
    pub fn with_prompt_on_stdin(program: &str) -> Self {
        Self::new(["/bin/sh", "-c", r#"exec "$@" <"$VERIDIFF_PROMPT_FILE""#, "sh", program])
    }

    pub fn args(mut self, arguments: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.argv.extend(arguments.into_iter().map(Into::into));
        self
    }

    /// The manifest's `env` wins over this.
    pub fn env(mut self, name: &'static str, value: impl Into<String>) -> Self {
        self.defaults.push((name, value.into()));
        self
    }

    pub fn switches(self, names: &[&'static str]) -> Self {
        names.iter().fold(self, |start, name| start.env(name, "1"))
    }

    pub fn file(mut self, path: &str, content: impl ToString) -> Self {
        self.files.push((path.into(), content.to_string()));
        self
    }

    pub async fn prepare(self, sandbox: &mut Sandbox) -> Result<Vec<String>> {
        for (path, content) in &self.files {
            sandbox.write(path, content.as_bytes()).await?;
        }
        for (name, value) in self.defaults {
            sandbox.env.entry(name.into()).or_insert(value);
        }
        Ok(self.argv)
    }
}

/// A place for an adapter's settings and state, which is never taken for the agent's work.
pub fn private(relative: &str) -> String {
    format!("{}/{relative}", paths::RUN)
}
