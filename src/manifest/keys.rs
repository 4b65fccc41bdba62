//! Every key of the manifest. The readers refuse any other, and the JSON Schema is made from these.

use super::{
    AgentKind, AgentMode, FailOn, PromptStyle, Protocol, State, deliver, did_you_mean, images, services,
};
use Shape::*;

pub struct Key {
    pub name: &'static str,
    pub shape: Shape,
    pub about: &'static str,
}

pub enum Shape {
    /// Any scalar, taken as it was typed.
    Text,
    /// One scalar or a list of them.
    Texts,
    /// A number, with or without a unit.
    Amount,
    Flag,
    Choice(fn() -> Vec<&'static str>),
    Table(&'static [Key]),
    ListOf(&'static Shape),
    /// A map whose keys are the user's own.
    MapOf(&'static Shape),
    AnyOf(&'static [Shape]),
    Anything,
}

pub const fn key(name: &'static str, shape: Shape, about: &'static str) -> Key {
    Key { name, shape, about }
}

fn names<T>(choices: &[(&'static str, T)]) -> Vec<&'static str> {
    choices.iter().map(|(name, _)| *name).collect()
}

pub const FAIL_ON: &[(&str, FailOn)] =
    &[("partial", FailOn::Partial), ("failed", FailOn::Failed), ("error", FailOn::Error)];
pub const PROTOCOLS: &[(&str, Protocol)] = &[
    ("openai-chat", Protocol::OpenaiChat),
    ("anthropic", Protocol::Anthropic),
    ("openai-responses", Protocol::OpenaiResponses),
];
pub const ADAPTERS: &[(&str, AgentKind)] = &[
    ("nop", AgentKind::Nop),
    ("reference", AgentKind::Reference),
    ("predictions", AgentKind::Predictions),
    ("builtin", AgentKind::Builtin),
    ("openclaw", AgentKind::Openclaw),
    ("opencode", AgentKind::Opencode),
    ("claude-code", AgentKind::ClaudeCode),
    ("codex", AgentKind::Codex),
    ("acp", AgentKind::Acp),
];
pub const MODES: &[(&str, AgentMode)] = &[("subprocess", AgentMode::Subprocess), ("serve", AgentMode::Serve)];
pub const TEST_CHANGES: &[(&str, bool)] = &[("hold", false), ("accept", true)];
pub const UNTESTED: &[(&str, bool)] = &[("accept", false), ("hold", true)];
pub const STYLES: &[(&str, PromptStyle)] = &[("steps", PromptStyle::Steps), ("raw", PromptStyle::Raw)];
pub const STATES: &[(&str, State)] = &[("repository", State::Repository), ("container", State::Container)];

pub const MANIFEST: &[Key] = &[
    key("name", Text, "The run's name. Default: the file's."),
    key("attempts", Amount, "Independent samples of each trial. Default: 1."),
    key("fail_on", Choice(|| names(FAIL_ON)), "The least bad verdict that fails the run."),
    key("budget", Table(BUDGET), "For the whole run. Past it, no trial starts."),
    key("models", MapOf(&Table(MODEL)), "Model providers, by name."),
    key("agents", AnyOf(&[MapOf(&AnyOf(&[Table(AGENT), Texts])), Texts]), "Agents, by name."),
    key("defaults", Table(TASK), "Task keys for every task. `checks` add up, and `env` is merged."),
    key("tasks", AnyOf(&[ListOf(&AnyOf(&[Table(TASK), Text])), Text]), "Tasks, or globs of Markdown files."),
    key("thresholds", Table(THRESHOLDS), "Token counts behind `context-bloat` and `thin-output`."),
    key("docker", Table(DOCKER), "Settings of the docker engine."),
    key("kubernetes", Table(KUBERNETES), "Settings of the kubernetes engine."),
    key("$schema", Text, "For editors."),
];

pub const MODEL: &[Key] = &[
    key("url", Text, "The API's base address, reached from the host."),
    key("protocol", Choice(|| names(PROTOCOLS)), "What the provider speaks. Default: openai-chat."),
    key("model", Text, "The provider's name for it. Default: the key above."),
    key("key_env", Text, "The host variable that holds the API key."),
    key("headers", MapOf(&AnyOf(&[Text, Table(FROM)])), "Sent with every request."),
    key("params", MapOf(&Anything), "Forced on every request."),
    key("price", Table(PRICE), "Per million tokens."),
    key("concurrency", Amount, "Requests in flight at once, over all trials."),
    key("tools", Flag, "Whether the model can call tools."),
    key("context", Amount, "The context window, in tokens."),
];

pub const PRICE: &[Key] = &[
    key("input", Amount, "Input tokens that were not cached."),
    key("cached", Amount, "Cached input tokens. Default: as `input`."),
    key("cache_write", Amount, "Input tokens that were written to the cache. Default: as `input`."),
    key("cache_write_1h", Amount, "Those that the cache keeps for an hour. Default: twice `input`."),
    key("output", Amount, "Output tokens."),
];

pub const ENV: Shape = AnyOf(&[MapOf(&AnyOf(&[Text, Table(FROM)])), Texts]);
pub const FROM: &[Key] = &[key("from", Text, "A host variable, whose value is never stored.")];

pub const AGENT: &[Key] = &[
    key("use", Choice(|| names(ADAPTERS)), "A shipped adapter."),
    key("run", Texts, "A shell command, or a list of arguments."),
    key("models", Texts, "The models that it runs with. Default: all of them."),
    key("version", Text, "Pins the adapter's program."),
    key("mode", Choice(|| names(MODES)), "How the adapter drives its program."),
    key("args", Texts, "More arguments for the adapter's program."),
    key("files", Text, "A folder, seen read-only at /veridiff/agent."),
    key("setup", Texts, "Installs the agent into /veridiff/agent, once."),
    key("image", images::SHAPE, "The image that `setup` runs in. Default: host."),
    key("env", ENV, "Variables for the agent alone."),
    key("predictions", Text, "The file that `use: predictions` replays."),
    key("predictions_by", Text, "Picks that file's rows by `model_name_or_path`."),
];

pub const TASK: &[Key] = &[
    key("id", Text, "Unique in the manifest."),
    key("repo", Text, "A git path or URL, a plain folder, or `image`."),
    key("rev", Text, "The commit, branch or tag. Default: HEAD."),
    key("prompt", Text, "What the agent is asked to do."),
    key("prompt_file", Text, "A file that holds the prompt."),
    key("prompt_style", Choice(|| names(STYLES)), "`steps` adds how to verify and signal; `raw` does not."),
    key("image", images::SHAPE, "`host`, an image's name, a tarball, or a `dockerfile`. Default: host."),
    key("platform", Text, "`linux/amd64` or `linux/arm64`. Default: that of the engine, or of the image."),
    key("tools", Texts, "With `image: host`: programs from the host's PATH, wherever they are installed."),
    key("setup", Texts, "Runs once, with the network; what it leaves is cached."),
    key("setup_env", ENV, "Variables for `setup` alone."),
    key("setup_timeout", Amount, "Default: 30m."),
    key("setup_inputs", Texts, "Globs. Commits in which these files are the same share one `setup`."),
    key("setup_again", Texts, "Globs. A patch that touches them repeats `setup` before the checks."),
    key("hidden", Text, "A folder or patch that the checks see and the agent does not."),
    key("reference", Text, "A patch or folder that solves the task."),
    key("checks", AnyOf(&[ListOf(&Table(CHECK)), Table(CHECK)]), "What must hold afterwards."),
    key("network", Texts, "`none` (the default), `open`, or a list of hosts."),
    key("env", ENV, "Variables for setup, agent and checks."),
    key(
        "services",
        MapOf(&Table(services::KEYS)),
        "Servers on the loopback, new for the agent and each run of the checks.",
    ),
    key("user", Text, "The name or number that the agent, checks and services run as."),
    key("workdir", Text, "Where the clone is mounted. Default: /workspace."),
    key("start_in", Text, "The folder of the clone in which the agent, `setup` and `run` checks start."),
    key("mounts", Texts, "More host folders, as HOST:PATH, read-only."),
    key("inject", AnyOf(&[Texts, MapOf(&Text)]), "Files for the injected workspace."),
    key("protect", Texts, "Globs added to the protected paths; `!glob` takes one away."),
    key("ignore", Texts, "Globs left out of the diff; `!glob` takes one back."),
    key("lfs_skip", Texts, "Globs of Git LFS files that the task does not need. They stay pointers."),
    key("timeout", Amount, "The agent's time in each round. Default: 30m."),
    key("limits", Table(LIMITS), "For each sandbox."),
    key("budget", Table(BUDGET), "For each trial's model calls."),
    key("retries", Amount, "More rounds for a partial or failed trial."),
    key(
        "test_changes",
        Choice(|| names(TEST_CHANGES)),
        "`accept` takes tests that moved, or changed with the code.",
    ),
    key("untested", Choice(|| names(UNTESTED)), "`hold` makes a change that no test vouches for partial."),
    key("accept_cut_off", Flag, "Judge a cut-off trial by its checks alone."),
    key("state", Choice(|| names(STATES)), "`container` runs the checks in the agent's own sandbox."),
    key("deliver", AnyOf(&[Table(deliver::KEYS), Flag]), "Where `--deliver` pushes a complete trial."),
];

pub const CHECK: &[Key] = &[
    key("run", Texts, "Passes when the command exits 0."),
    key("file", Texts, "Passes when the file exists and is not empty."),
    key("changed", Texts, "Passes when the diff touches the glob."),
    key("unchanged", Texts, "Passes when the diff does not touch the glob."),
    key("review", Text, "Passes when a model, shown the diff, answers yes."),
    key("goals", Texts, "With `run`: the tests that must start to pass."),
    key("guards", Texts, "With `run`: the tests that must still pass."),
    key("guards_file", Text, "In place of `guards`: a file with one test on each line."),
    key("contains", Texts, "With `file`: text that it must hold."),
    key("min_size", Amount, "With `file`: its least size."),
    key("model", Text, "With `review`: the model to ask."),
    key("name", Text, "Its name in results."),
    key("timeout", Amount, "Default: 10m."),
    key("required", Flag, "Failing it fails the trial. Default: true for all but `run`."),
];

pub const LIMITS: &[Key] = &[
    key("memory", Amount, "Such as 512m or 2GiB."),
    key("cpus", Amount, "Such as 0.5 or 2."),
    key("pids", Amount, "Processes and threads."),
    key("disk", Amount, "What a sandbox may write."),
];

pub const BUDGET: &[Key] = &[
    key("tokens", Amount, "Input and output tokens."),
    key("cost", Amount, "In the currency of `price`."),
    key("requests", Amount, "Model calls."),
];

pub const THRESHOLDS: &[Key] = &[
    key("bloat_input", Amount, "Default: 400000."),
    key("bloat_cached", Amount, "Default: 500000."),
    key("thin_output", Amount, "Default: 3000."),
];

pub const DOCKER: &[Key] = &[key("runtime", Text, "An OCI runtime that the daemon knows, such as runsc.")];

pub const KUBERNETES: &[Key] = &[
    key("context", Text, "The kubeconfig context."),
    key("namespace", Text, "Where the pods run."),
    key("node_selector", MapOf(&Text), "As in a pod's spec."),
    key("tolerations", ListOf(&MapOf(&Anything)), "As in a pod's spec."),
    key("pull_secrets", Texts, "Names of image pull secrets."),
    key("runtime_class", Text, "As in a pod's spec."),
    key("allow_open_network", Flag, "Run `network: none` tasks on a cluster that does not enforce it."),
    key("run_as_user", Amount, "The user id that pods run as, whatever the image says."),
    key("pending_timeout", Amount, "How long a pod may wait for a node, quota or image. Default: 30m."),
];

/// What other tools call our keys.
const SYNONYMS: &[(&str, &[&str])] = &[
    ("key_env", &["key", "api_key", "api_key_env", "token"]),
    ("url", &["base_url", "api_base", "endpoint"]),
    ("run", &["command", "cmd", "script"]),
    ("use", &["adapter", "type", "kind"]),
    ("id", &["name"]),
    ("rev", &["branch", "commit", "ref", "tag"]),
    ("checks", &["tests", "test", "verify"]),
    ("prompt", &["instruction", "description"]),
    ("mounts", &["volumes"]),
    ("platform", &["arch", "architecture"]),
    ("start_in", &["cwd", "dir", "subdir", "working_directory", "working-directory"]),
    ("ready", &["healthcheck"]),
    ("env", &["environment"]),
    ("pull_secrets", &["imagePullSecrets", "image_pull_secrets"]),
];

/// The help line for a key that is not one of `keys`.
pub fn advice(typed: &str, keys: &[Key]) -> String {
    let has = |keys: &[Key], name: &str| keys.iter().any(|key| key.name == name);
    let names = || keys.iter().map(|key| key.name);
    let synonym = SYNONYMS.iter().find(|(ours, theirs)| theirs.contains(&typed) && has(keys, ours));
    let homes = [
        (TASK, "in a task, or under `defaults`"),
        (MANIFEST, "at the top level"),
        (LIMITS, "under a task's `limits`"),
        (BUDGET, "under a task's `budget`"),
        (CHECK, "in an item of `checks`"),
    ];
    let home = || homes.iter().find(|(keys, _)| has(keys, typed));
    did_you_mean(synonym.map_or(typed, |(ours, _)| ours), names())
        .or_else(|| home().map(|(_, place)| format!("`{typed}` belongs {place}")))
        .unwrap_or_else(|| format!("the keys here are {}", names().collect::<Vec<_>>().join(", ")))
}
