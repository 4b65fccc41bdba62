//! A manifest after validation: defaults applied, paths absolute. `run.json` stores it, so a field
//! added later needs `#[serde(default)]`, and none may hold a secret.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Build, Deliver, Service};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    pub name: String,
    /// The manifest's folder.
    pub folder: PathBuf,
    pub attempts: u32,
    pub fail_on: FailOn,
    /// For the whole run.
    #[serde(default)]
    pub budget: Budget,
    pub models: Vec<Model>,
    pub agents: Vec<Agent>,
    pub tasks: Vec<Task>,
    pub thresholds: Thresholds,
    pub engines: EngineSettings,
    /// The bundle that it came from.
    #[serde(default)]
    pub bundle: Option<PathBuf>,
    /// The ids of the manifest's tasks that `--task` left out, for `foreign-task`.
    #[serde(default)]
    pub unselected: Vec<String>,
    /// Their `hidden` and `reference`, which agents still must not see.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unselected_answers: Vec<PathBuf>,
}

impl Plan {
    /// The `hidden` and `reference` of every task in the manifest.
    pub fn answers(&self) -> impl Iterator<Item = &PathBuf> {
        self.tasks.iter().flat_map(Task::answers).chain(&self.unselected_answers)
    }
}

/// The least bad verdict that makes the exit status non-zero.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum FailOn {
    #[default]
    Partial,
    Failed,
    Error,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Model {
    /// The key under `models`.
    pub name: String,
    #[serde(serialize_with = "super::models::serialize_url")]
    pub url: String,
    /// The file that holds the whole `url`, if part of it is withheld from what is stored.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<PathBuf>,
    pub protocol: Protocol,
    /// The provider's name for it.
    pub model: String,
    pub key_env: Option<String>,
    /// Sent with every request. Names are in lower case.
    #[serde(default, skip_serializing_if = "Env::is_empty")]
    pub headers: Env,
    pub params: serde_json::Map<String, serde_json::Value>,
    pub price: Option<Price>,
    /// Requests in flight at once, over all trials.
    pub concurrency: Option<u32>,
    /// Whether the model can call tools. Unset, the `builtin` agent finds out.
    pub tools: Option<bool>,
    /// The context window in tokens, for agents that ask.
    pub context: Option<u64>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Protocol {
    #[default]
    OpenaiChat,
    Anthropic,
    OpenaiResponses,
}

/// Per million tokens.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Price {
    pub input: f64,
    pub cached: f64,
    pub output: f64,
    /// Unset, as `input`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cache_write: Option<f64>,
    /// Unset, twice `input`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cache_write_1h: Option<f64>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Agent {
    pub name: String,
    pub kind: AgentKind,
    /// The names of the models that it runs with. Empty: once, with none.
    pub models: Vec<String>,
    /// The `run` command, or the one that starts an `acp` agent.
    pub command: Option<Command>,
    pub version: Option<String>,
    pub mode: AgentMode,
    /// More arguments for a shipped adapter's program.
    pub args: Vec<String>,
    pub files: Option<PathBuf>,
    pub setup: Option<Command>,
    /// The image that `setup` runs in. Default: `host`.
    pub image: Option<ImageSource>,
    pub env: Env,
    /// The file that a `predictions` agent replays.
    pub predictions: Option<PathBuf>,
    /// Picks rows of that file by `model_name_or_path`.
    pub predictions_by: Option<String>,
    #[serde(default)]
    pub installed: Option<Preinstalled>,
}

/// An agent as a bundle brings it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Preinstalled {
    pub folder: Option<PathBuf>,
    pub version: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum AgentKind {
    Run,
    Nop,
    Reference,
    Predictions,
    Builtin,
    Openclaw,
    Opencode,
    ClaudeCode,
    Codex,
    Acp,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum AgentMode {
    #[default]
    Subprocess,
    Serve,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Command {
    Shell(String),
    Arguments(Vec<String>),
}

impl Command {
    pub fn argv(&self) -> Vec<String> {
        match self {
            Self::Shell(script) => vec!["/bin/sh".into(), "-c".into(), script.clone()],
            Self::Arguments(arguments) => arguments.clone(),
        }
    }

    pub fn text(&self) -> String {
        match self {
            Self::Shell(script) => script.clone(),
            Self::Arguments(arguments) => arguments.join(" "),
        }
    }
}

pub type Env = BTreeMap<String, EnvValue>;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum EnvValue {
    Value(String),
    /// The name of a host variable, read when a sandbox starts.
    From(String),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Task {
    pub id: String,
    pub repo: Repo,
    pub rev: Option<String>,
    pub prompt: String,
    pub prompt_style: PromptStyle,
    pub image: ImageSource,
    /// The settings of its dev container that are not applied.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub image_unapplied: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub platform: Option<super::Platform>,
    pub setup: Option<Command>,
    pub setup_timeout: Duration,
    pub setup_again: Vec<String>,
    /// Globs. Commits in which these files and those of `setup_again` are the same share one `setup`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub setup_inputs: Vec<String>,
    /// What `setup_again` runs in place of `setup`, where `check` read both from the project's files.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub patched_setup: Option<Command>,
    #[serde(default, skip_serializing_if = "Env::is_empty")]
    pub setup_env: Env,
    /// Programs from the host's `PATH`, for `image: host`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tools: Vec<String>,
    /// A folder, or a patch file.
    pub hidden: Option<PathBuf>,
    /// A patch file, or a folder of files to lay over the baseline.
    pub reference: Option<PathBuf>,
    pub checks: Vec<Check>,
    pub network: Network,
    pub env: Env,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub services: Vec<Service>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    pub workdir: String,
    /// A folder of the clone. `setup` and the `run` checks already begin with a `cd` to it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub start_in: Option<String>,
    pub mounts: Vec<Mount>,
    pub inject: Vec<Injected>,
    pub protect: Vec<String>,
    pub ignore: Vec<String>,
    /// Globs of the Git LFS files that stay pointers.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub lfs_skip: Vec<String>,
    /// The agent's time in each round.
    pub timeout: Duration,
    pub limits: Limits,
    pub budget: Budget,
    pub retries: u32,
    pub accept_cut_off: bool,
    /// `test_changes: accept`
    #[serde(default)]
    pub accept_test_changes: bool,
    /// `untested: hold`
    #[serde(default)]
    pub hold_untested: bool,
    /// It stands for work that came with no task, as in `check`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub taskless: bool,
    pub state: State,
    pub deliver: Option<Deliver>,
    #[serde(default)]
    pub prebuilt: Option<Prebuilt>,
}

impl Task {
    /// Where its agent starts, in the sandbox.
    pub fn start_folder(&self) -> String {
        self.start_in.as_ref().map_or(self.workdir.clone(), |folder| format!("{}/{folder}", self.workdir))
    }

    /// Every set of variables that it has.
    pub fn envs(&self) -> impl Iterator<Item = &Env> {
        [&self.env, &self.setup_env].into_iter().chain(self.services.iter().map(|service| &service.env))
    }

    pub fn answers(&self) -> impl Iterator<Item = &PathBuf> {
        self.hidden.iter().chain(&self.reference)
    }
}

/// A baseline as a bundle brings it: cloned, with `setup` already run.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Prebuilt {
    pub commit: String,
    pub tree: PathBuf,
    pub layers: Vec<PathBuf>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Repo {
    /// A git repository or a plain folder.
    Path(PathBuf),
    Url(String),
    /// `repo: image`: what the task's image holds at `workdir`, build products included.
    Image,
}

/// Where a task's outcome lives.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum State {
    /// In the clone. Checks run in a fresh sandbox, on the baseline plus the patch.
    #[default]
    Repository,
    /// Anywhere in the agent's sandbox, so the checks run there too: a weaker guarantee.
    Container,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ImageSource {
    Host,
    /// A `docker save` or OCI archive, or a plain root filesystem.
    Tarball(PathBuf),
    Named(String),
    Built(Box<Build>),
}

impl ImageSource {
    /// For where the host's own programs cannot serve. It has git, a C toolchain, Python and npm, for both CPUs.
    pub fn general() -> Self {
        Self::Named("node:22-bookworm".into())
    }
}

impl Default for ImageSource {
    fn default() -> Self {
        if crate::os::IS_LINUX { Self::Host } else { Self::general() }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum PromptStyle {
    #[default]
    Steps,
    Raw,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Network {
    #[default]
    None,
    Open,
    Hosts(Vec<String>),
}

/// A host folder or file, seen read-only.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Mount {
    pub host: PathBuf,
    pub path: String,
}

/// A host file or folder, copied to `name` in the injected workspace.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Injected {
    pub host: PathBuf,
    pub name: String,
}

/// Unset limits take the sandbox's defaults. Sizes are in bytes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Limits {
    pub memory: Option<u64>,
    pub cpus: Option<f64>,
    pub pids: Option<u64>,
    pub disk: Option<u64>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Budget {
    pub tokens: Option<u64>,
    pub cost: Option<f64>,
    pub requests: Option<u64>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Check {
    /// Unique within its task.
    pub name: String,
    /// The red check whose steps it runs apart. Only `check` makes such parts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub part_of: Option<String>,
    pub timeout: Duration,
    pub required: bool,
    pub kind: CheckKind,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum CheckKind {
    Run {
        command: Command,
        goals: Option<super::TestNames>,
        guards: Option<super::TestNames>,
    },
    /// `path` may be a glob. A list in the manifest becomes one check for each path.
    File {
        path: String,
        contains: Vec<String>,
        min_size: Option<u64>,
    },
    Changed {
        globs: Vec<String>,
    },
    Unchanged {
        globs: Vec<String>,
    },
    Review {
        question: String,
        model: String,
    },
}

/// Token counts past which a fake completion gets `context-bloat` or `thin-output`.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Thresholds {
    pub bloat_input: u64,
    pub bloat_cached: u64,
    pub thin_output: u64,
}

impl Default for Thresholds {
    fn default() -> Self {
        Self { bloat_input: 400_000, bloat_cached: 500_000, thin_output: 3_000 }
    }
}

/// The manifest's `docker` and `kubernetes` keys.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct EngineSettings {
    pub docker: DockerSettings,
    pub kubernetes: KubernetesSettings,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct DockerSettings {
    /// An OCI runtime that the daemon knows, such as `runsc` for gVisor.
    pub runtime: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct KubernetesSettings {
    pub context: Option<String>,
    pub namespace: Option<String>,
    pub node_selector: BTreeMap<String, String>,
    /// As a pod's spec writes them.
    pub tolerations: Vec<serde_json::Value>,
    pub pull_secrets: Vec<String>,
    pub runtime_class: Option<String>,
    /// Run `network: none` tasks even though the cluster does not enforce it.
    pub allow_open_network: bool,
    /// Run as this user, whatever the image says.
    pub run_as_user: Option<u32>,
    /// How long a pod may wait for a node, quota or image. Default: 30m.
    pub pending_timeout: Option<String>,
}
