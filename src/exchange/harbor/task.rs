//! One Harbor task as a manifest's task.

use std::path::Path;

use serde_json::{Value, json};

use super::config::{Config, NetworkMode, Variables, host_variable};
use super::{CONFIG, Options, environment, scripts};
use crate::cache::Cache;
use crate::error::{Context, Problem, Result};
use crate::exchange::draft::Draft;
use crate::image::Start;
use crate::manifest::{parse_size, read_text};

/// Harbor sets the agent no limit unless the task does.
const AGENT_SECONDS: f64 = 24.0 * 3600.0;
const VERIFIER_SECONDS: f64 = 600.0;
/// The diff is taken of the workdir, which cannot be one of the system's own folders.
const NO_WORKDIR: [&str; 8] = ["", "/tmp", "/usr", "/bin", "/sbin", "/lib", "/lib64", "/etc"];
const SPARE_WORKDIR: &str = "/workspace";
const UPLOAD: &str = "/harbor-environment";

pub enum Converted {
    Task { task: Value, notes: Vec<String> },
    LeftOut(String),
}

/// `Err` is a task that Harbor would refuse too.
pub async fn convert(
    cache: &Cache,
    options: &Options,
    draft: &Draft,
    folder: &Path,
    id: &str,
) -> Result<Converted> {
    let config = Config::read(&folder.join(CONFIG))?;
    let (context, mut notes) = (folder.join("environment"), Vec::new());
    if let Some(why) = obstacle(&config, folder, &environment::side_services(&context, &mut notes)?) {
        return Ok(Converted::LeftOut(why));
    }
    let instruction = read_text(&folder.join("instruction.md"), 4)?;
    if !folder.join("tests/test.sh").is_file() {
        return Err(Problem::new(format!("{} has no tests/test.sh", folder.display())));
    }
    let image =
        match environment::image(cache, &context, id, &config.environment, options.build, &mut notes).await {
            Ok(image) => image,
            Err(problem) => return Ok(Converted::LeftOut(problem.sentence())),
        };
    notes.extend(differences(&config, folder, &image.start));

    let start = config.environment.workdir.as_ref().unwrap_or(&image.start.workdir).trim_end_matches('/');
    let workdir = if NO_WORKDIR.contains(&start) { SPARE_WORKDIR } else { start };
    let start = if start.is_empty() { "/" } else { start };
    if workdir != start {
        notes.push(format!(
            "agents start in {workdir}, not in {start}; the tests and the oracle still start there"
        ));
    }

    let mut task = json!({
        "id": id,
        "image": image.name,
        "workdir": workdir,
        "prompt_file": draft.file(&format!("{id}/prompt.md"), without_canary(&instruction))?,
        "network": network(&config, &mut notes),
        "timeout": seconds(config.agent.timeout_sec.unwrap_or(AGENT_SECONDS)),
    });
    for (key, value) in limits(&config).context(|| folder.join(CONFIG).display().to_string())? {
        task["limits"][key] = value;
    }
    for (name, value) in &config.environment.env {
        task["env"][name] = variable(name, value, &mut notes);
    }

    let mut setup = Vec::new();
    if instruction.contains("/logs") {
        setup.push(scripts::MAKE_LOGS.to_owned());
    }
    if image.wants_upload {
        let (copy, named) = draft.place(&format!("{id}/environment"))?;
        scripts::copy(folder, &context, &copy)?;
        task["mounts"] = json!([format!("{named}:{UPLOAD}")]);
        setup.push(scripts::upload(UPLOAD, start));
    }
    if !setup.is_empty() {
        task["setup"] = setup.join(" && ").into();
    }

    let variables = fixed("verifier", &config.verifier.env, &mut notes);
    task["hidden"] = scripts::write_tests(draft, folder, id, start, &variables)?.into();
    let timeout = seconds(config.verifier.timeout_sec.unwrap_or(VERIFIER_SECONDS));
    task["checks"] = json!([{ "name": "reward", "run": scripts::VERIFY, "timeout": timeout }]);
    if folder.join("solution/solve.sh").is_file() {
        scripts::write_solution(
            draft,
            folder,
            id,
            start,
            &fixed("solution", &config.solution.env, &mut notes),
        )?;
    } else {
        notes.push("it has no solution/solve.sh for the oracle".into());
    }
    Ok(Converted::Task { task, notes })
}

/// Without any of these, every agent would fail for no fault of its own.
fn obstacle(config: &Config, folder: &Path, side_services: &[String]) -> Option<String> {
    let settings = &config.environment;
    let separate = config.verifier.environment_mode.as_deref() == Some("separate");
    Some(if !config.steps.is_empty() {
        "it has several steps".into()
    } else if settings.os.as_ref().is_some_and(|os| !os.eq_ignore_ascii_case("linux")) {
        "it is not for Linux".into()
    } else if settings.gpus > 0 || settings.tpu.is_some() {
        "it needs a GPU or a TPU".into()
    } else if !side_services.is_empty() {
        format!("it needs more containers: {}", side_services.join(", "))
    } else if config.verifier.environment.is_some() || (separate && folder.join("tests/Dockerfile").exists())
    {
        "its verifier needs an image of its own".into()
    } else {
        return None;
    })
}

fn differences(config: &Config, folder: &Path, start: &Start) -> Vec<String> {
    let mut notes: Vec<String> =
        config.unread().iter().map(|key| format!("`{key}` is not carried over")).collect();
    let users = [&config.agent.user, &config.verifier.user].map(|user| {
        user.as_ref().map_or(start.user.clone(), |user| user.as_str().map_or(user.to_string(), String::from))
    });
    for (phase, user) in ["agent", "verifier"].into_iter().zip(users) {
        if !matches!(user.split(':').next(), Some("" | "root" | "0")) {
            notes.push(format!("the {phase} runs as root, not as the user {user}"));
        }
    }
    if start.has_entrypoint {
        notes.push("the image's ENTRYPOINT is not run".into());
    }
    if config.verifier.environment_mode.as_deref() == Some("separate") {
        notes.push("the verifier runs in the agent's sandbox, not in a separate one".into());
    }
    if folder.join("trajectory.json").exists() {
        notes.push("trajectory.json, the agent's prior context, is not carried over".into());
    }
    notes
}

fn network(config: &Config, notes: &mut Vec<String>) -> Value {
    let (mode, hosts) = config.network(&config.agent);
    if (mode, hosts) != config.network(&config.verifier) {
        notes.push("the verifier gets the agent's network policy, not its own".into());
    }
    let (ranges, hosts): (Vec<_>, Vec<_>) = hosts.iter().partition(|host| host.contains('/'));
    notes.extend(ranges.iter().map(|range| format!("the address range {range} is not carried over")));
    match mode {
        NetworkMode::Public => json!("open"),
        NetworkMode::Allowlist if !hosts.is_empty() => json!(hosts),
        _ => json!("none"),
    }
}

fn limits(config: &Config) -> Result<Vec<(&'static str, Value)>> {
    let settings = &config.environment;
    let mut limits = Vec::from_iter(settings.cpus.map(|cpus| ("cpus", json!(cpus))));
    let sizes =
        [("memory", settings.memory_mb, &settings.memory), ("disk", settings.storage_mb, &settings.storage)];
    for (key, megabytes, text) in sizes {
        // Harbor's "2G" is binary.
        let size = megabytes.map(|number| format!("{number}MiB"));
        if let Some(size) = size.or(text.as_ref().map(|text| format!("{}iB", text.trim().to_uppercase()))) {
            parse_size(&size, 1024.0)
                .ok_or_else(|| Problem::new(format!("the {key} limit is not a size such as 2G")))?;
            limits.push((key, json!(size)));
        }
    }
    Ok(limits)
}

fn seconds(seconds: f64) -> String {
    format!("{}s", seconds.ceil())
}

fn variable(name: &str, value: &str, notes: &mut Vec<String>) -> Value {
    match host_variable(value) {
        None => json!(value),
        Some((host, Some(default))) => {
            notes.push(format!("{name} is always its default, and is not read from ${host}"));
            json!(default)
        }
        Some((host, None)) => {
            notes.push(format!("the agent can read this machine's ${host}, as {name}"));
            json!({ "from": host })
        }
    }
}

/// A phase's own variables go into its script. A host variable could not be kept from the agent.
fn fixed(phase: &str, variables: &Variables, notes: &mut Vec<String>) -> Variables {
    let mut fixed = Variables::new();
    for (name, value) in variables {
        let template = host_variable(value);
        if let Some((host, _)) = template {
            notes.push(format!(
                "`{phase}.env.{name}` is not read from ${host}; add it to the task's `env` if need be"
            ));
        }
        if let Some(value) = template.map_or(Some(value.as_str()), |(_, default)| default) {
            fixed.insert(name.clone(), value.into());
        }
    }
    fixed
}

/// Benchmarks open with a comment that marks them in training data. Harbor shows no agent that.
fn without_canary(instruction: &str) -> String {
    let is_canary = |line: &&str| {
        let line = line.trim();
        let is_comment = line.starts_with('#') || (line.starts_with("<!--") && line.ends_with("-->"));
        is_comment && line.to_lowercase().contains("canary")
    };
    let lines = instruction.split('\n').skip_while(is_canary).skip_while(|line| line.trim().is_empty());
    lines.collect::<Vec<_>>().join("\n")
}
