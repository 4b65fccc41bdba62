//! `task.toml`. Each table keeps the keys that are not read, so that they can be named.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Deserialize;

use crate::error::{Context, Result};
use crate::manifest::read_text;

/// They describe the task or tune Harbor itself, and change no outcome.
const WITHOUT_EFFECT: [&str; 6] =
    ["version", "schema_version", "task", "metadata", "source", "environment.build_timeout_sec"];

pub type Variables = BTreeMap<String, String>;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Config {
    pub agent: Phase,
    pub verifier: Phase,
    pub solution: Phase,
    pub environment: Environment,
    pub steps: Vec<toml::Value>,
    #[serde(flatten)]
    unread: toml::Table,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Phase {
    pub timeout_sec: Option<f64>,
    pub env: Variables,
    pub network_mode: Option<NetworkMode>,
    pub allowed_hosts: Vec<String>,
    pub user: Option<toml::Value>,
    pub environment_mode: Option<String>,
    pub environment: Option<toml::Value>,
    #[serde(flatten)]
    unread: toml::Table,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Environment {
    pub docker_image: Option<String>,
    pub os: Option<String>,
    pub workdir: Option<String>,
    pub env: Variables,
    pub cpus: Option<f64>,
    pub memory_mb: Option<u64>,
    pub storage_mb: Option<u64>,
    /// The older spellings, such as "2G".
    pub memory: Option<String>,
    pub storage: Option<String>,
    pub gpus: u64,
    pub tpu: Option<toml::Value>,
    pub network_mode: Option<NetworkMode>,
    pub allowed_hosts: Vec<String>,
    pub allow_internet: Option<bool>,
    #[serde(flatten)]
    unread: toml::Table,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum NetworkMode {
    NoNetwork,
    Public,
    Allowlist,
}

impl Config {
    pub fn read(path: &Path) -> Result<Self> {
        toml::from_str(&read_text(path, 4)?).context(|| path.display())
    }

    /// The keys that are set and that nothing here acts on.
    pub fn unread(&self) -> Vec<String> {
        let tables = [
            ("", &self.unread),
            ("agent.", &self.agent.unread),
            ("verifier.", &self.verifier.unread),
            ("solution.", &self.solution.unread),
            ("environment.", &self.environment.unread),
        ];
        let keys = tables.into_iter().flat_map(|(prefix, table)| {
            table.iter().filter(|(_, value)| !is_empty(value)).map(move |(key, _)| format!("{prefix}{key}"))
        });
        keys.filter(|key| !WITHOUT_EFFECT.contains(&key.as_str())).collect()
    }

    /// A phase's own policy, else the environment's.
    pub fn network<'a>(&'a self, phase: &'a Phase) -> (NetworkMode, &'a [String]) {
        let environment = &self.environment;
        let legacy = match environment.allow_internet {
            Some(false) => NetworkMode::NoNetwork,
            _ => NetworkMode::Public,
        };
        match phase.network_mode {
            Some(mode) => (mode, &phase.allowed_hosts),
            None => (environment.network_mode.unwrap_or(legacy), &environment.allowed_hosts),
        }
    }
}

fn is_empty(value: &toml::Value) -> bool {
    value.as_array().is_some_and(Vec::is_empty) || value.as_table().is_some_and(toml::Table::is_empty)
}

/// The variable and the default of a value that is all `${NAME}` or `${NAME:-default}`.
pub fn host_variable(value: &str) -> Option<(&str, Option<&str>)> {
    let inside = value.strip_prefix("${")?.strip_suffix('}')?;
    let (name, default) = inside.split_once(":-").map_or((inside, None), |(name, rest)| (name, Some(rest)));
    (!name.is_empty() && !name.contains(['}', ':'])).then_some((name, default))
}
