//! What a sandbox is made of.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use super::services::Service;
use crate::error::{Problem, Result};
use crate::manifest::{Env, EnvValue, ImageSource, Limits, Mount, Platform};

pub(super) const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// A guest that is root keeps these, to manage files and processes. Its commands do only where the spec is
/// `privileged`. All are within Kubernetes' "baseline" level.
pub(super) const GUEST_CAPABILITIES: [&str; 7] =
    ["CHOWN", "DAC_OVERRIDE", "FOWNER", "KILL", "SETGID", "SETPCAP", "SETUID"];

/// The variables that let git work in another user's clone. None if `env` has git settings of its own.
pub(super) fn git_trust(env: &BTreeMap<String, String>) -> Vec<(String, String)> {
    if env.contains_key("GIT_CONFIG_COUNT") {
        return Vec::new();
    }
    let trust =
        [("GIT_CONFIG_COUNT", "1"), ("GIT_CONFIG_KEY_0", "safe.directory"), ("GIT_CONFIG_VALUE_0", "*")];
    trust.map(|(name, value)| (name.to_string(), value.to_string())).into()
}

/// Where things are, inside every sandbox.
pub mod paths {
    pub use crate::guest::protocol::HOME;

    pub const INJECT: &str = "/veridiff/inject";
    pub const PROMPT: &str = "/veridiff/prompt.md";
    pub const SIGNAL: &str = "/veridiff/signal";
    pub const DONE: &str = "/veridiff/signal/done";
    pub const GIVE_UP: &str = "/veridiff/signal/give-up";
    pub const AGENT: &str = "/veridiff/agent";
    /// Writable, for an adapter's settings and state and a check's results. Never taken for work.
    pub const RUN: &str = "/veridiff/run";
    pub const GUEST: &str = "/veridiff/guest";
    /// The workdir of a sandbox that holds no clone.
    pub const EMPTY: &str = "/veridiff/empty";
}

#[derive(Debug, Clone, PartialEq)]
pub struct Image {
    pub source: ImageSource,
    pub digest: String,
    /// What its programs are for, if that is known and one of the two.
    pub platform: Option<Platform>,
    pub env: BTreeMap<String, String>,
    /// What the engine calls it: a folder or a list of them, an id or a reference.
    pub location: String,
}

#[derive(Clone)]
pub struct Spec {
    pub image: Image,
    /// What `setup` left outside the tree, oldest first. Each path is named by its content.
    pub layers: Vec<PathBuf>,
    /// A host folder, which the sandbox sees at `workdir` and cannot change on the host.
    pub tree: PathBuf,
    pub workdir: String,
    pub mounts: Vec<Mount>,
    /// The mounts that `tools` needs. The image's digest stands for their content.
    pub tools: Vec<Mount>,
    /// Symbolic links to make, and their targets.
    pub links: BTreeMap<PathBuf, PathBuf>,
    pub open_network: bool,
    pub limits: Limits,
    pub env: BTreeMap<String, String>,
    /// For `setup` alone, and read from the host only when that runs.
    pub setup_env: Env,
    /// Values that are masked in its logs, beside those of the whole plan.
    pub secrets: Vec<String>,
    /// The longest that its commands can take in all, for engines that need a deadline.
    pub lifetime: Duration,
    /// Whether commands keep the few capabilities that package managers need.
    pub privileged: bool,
    /// The name or number that commands run as, in place of the engine's choice.
    pub user: Option<String>,
    /// For [`Sandbox::start_services`](super::Sandbox::start_services).
    pub services: Vec<Service>,
    /// It holds a service's image, and no task.
    pub is_for_a_service: bool,
}

impl Spec {
    pub fn new(image: Image, tree: PathBuf, workdir: &str) -> Self {
        Self {
            image,
            layers: Vec::new(),
            tree,
            workdir: workdir.into(),
            mounts: Vec::new(),
            tools: Vec::new(),
            links: BTreeMap::new(),
            open_network: false,
            limits: Limits::default(),
            env: BTreeMap::new(),
            setup_env: Env::new(),
            secrets: Vec::new(),
            lifetime: Duration::from_secs(3600),
            privileged: false,
            user: None,
            services: Vec::new(),
            is_for_a_service: false,
        }
    }

    pub fn memory(&self) -> u64 {
        self.limits.memory.unwrap_or(8 << 30)
    }

    pub fn pids(&self) -> u64 {
        self.limits.pids.unwrap_or(4096)
    }

    /// With room for the guest's own threads, which a low limit should not have to count.
    pub fn pids_with_guest(&self) -> u64 {
        self.pids().saturating_add(16)
    }

    pub fn disk(&self) -> u64 {
        self.limits.disk.unwrap_or(10 << 30)
    }

    pub fn names_a_user(&self) -> bool {
        self.user.is_some() || self.services.iter().any(|it| it.user.is_some() && it.apart.is_none())
    }

    pub fn add_env(&mut self, env: &Env) -> Result<()> {
        let values = self.read_env(env)?;
        self.env.extend(values);
        Ok(())
    }

    /// The values of a manifest's `env`. What comes from the host is noted as a secret.
    pub(super) fn read_env(&mut self, env: &Env) -> Result<BTreeMap<String, String>> {
        let mut values = BTreeMap::new();
        for (name, value) in env {
            let value = match value {
                EnvValue::Value(value) => value.clone(),
                EnvValue::From(variable) => {
                    let value = std::env::var(variable).map_err(|_| {
                        Problem::new(format!("`env.{name}` needs ${variable}, which is not set"))
                            .help(format!("export {variable}"))
                    })?;
                    self.secrets.push(value.clone());
                    value
                }
            };
            values.insert(name.clone(), value);
        }
        Ok(values)
    }
}
