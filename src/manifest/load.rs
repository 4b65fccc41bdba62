//! A manifest file, and its top-level keys.

use std::path::Path;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::field::{Field, Read, Table};
use super::paths::{self, Base};
use super::task_list::Reader;
use super::yaml::{self, Mistake};
use super::{
    DockerSettings, EngineSettings, KubernetesSettings, Model, Plan, Thresholds, agents, keys, models,
};
use crate::error::{Context, Problem, Result};

pub const MAX_ATTEMPTS: u32 = 10_000;
pub const MAX_MEGABYTES: u64 = 48;

impl Plan {
    /// For commands that need an engine and have no manifest.
    pub fn empty() -> Self {
        Self {
            name: String::new(),
            folder: Default::default(),
            attempts: 1,
            fail_on: Default::default(),
            budget: Default::default(),
            models: Vec::new(),
            agents: Vec::new(),
            tasks: Vec::new(),
            thresholds: Default::default(),
            engines: Default::default(),
            bundle: None,
            unselected: Vec::new(),
            unselected_answers: Vec::new(),
        }
    }
}

/// A plan may have no agents: `audit` and `regrade` bring their own.
pub fn load(file: &Path) -> Result<Plan> {
    load_with(file, None, None)
}

/// `models`, if given, stand in for the manifest's own, and a task with `prompt` for its tasks.
pub fn load_with(file: &Path, models: Option<Vec<Model>>, prompt: Option<&str>) -> Result<Plan> {
    if file.is_dir() {
        return Err(Problem::new(format!("{} is a folder, not a manifest", file.display()))
            .help("name a YAML file; `veridiff init` writes one"));
    }
    let text = paths::read_text(file, MAX_MEGABYTES)?;
    let kept = prompt.map(|prompt| (prompt, text.clone()));
    let mut plan = read(file, text, models, |table, base, plan| {
        plan.agents = table.or_default("agents", |field| agents::read_all(field, base, &plan.models))?;
        plan.tasks = Reader::new(table, base, &plan.models)?.list(table, prompt.is_none())?;
        Ok(())
    })?;
    if let Some((prompt, text)) = kept {
        plan.unselected_answers = plan.answers().cloned().collect();
        let own = json!({ "id": id_from(prompt), "prompt": prompt });
        plan.tasks = load_defaults(file, &text, Some(plan.models.clone()), &own)?.tasks;
    }
    Ok(plan)
}

/// A plan with no agents and one task: the keys in `own`, over the `defaults` of a manifest's `text`.
/// `file` is only named in errors, and its folder is where paths start.
pub fn load_defaults(file: &Path, text: &str, models: Option<Vec<Model>>, own: &Value) -> Result<Plan> {
    read(file, text.trim_start_matches('\u{feff}').replace("\r\n", "\n"), models, |table, base, plan| {
        plan.tasks = vec![Reader::new(table, base, &plan.models)?.given(table, own)?];
        Ok(())
    })
}

/// The prompt's first words. Two prompts get two ids, and so two branches.
fn id_from(prompt: &str) -> String {
    let lowered = prompt.to_lowercase();
    let words = lowered.split(|letter: char| !letter.is_alphanumeric()).filter(|word| !word.is_empty());
    let start = words.take(4).collect::<Vec<_>>().join("-");
    let start = start[..start.floor_char_boundary(40)].trim_end_matches('-');
    format!(
        "{}-{}",
        if start.is_empty() { "prompt" } else { start },
        hex::encode(&Sha256::digest(prompt)[..2])
    )
}

/// The manifest's settings, and whatever `fill` adds to them.
fn read(
    file: &Path,
    text: String,
    models: Option<Vec<Model>>,
    fill: impl FnOnce(Table, Base, &mut Plan) -> Read<()>,
) -> Result<Plan> {
    let folder = std::path::absolute(file)?.with_file_name("").canonicalize();
    let folder = folder.context(|| format!("cannot find the folder of {}", file.display()))?;
    let stem = file.file_stem().unwrap_or_default().to_string_lossy();
    let mut plan = yaml::read(file, text, |node| {
        let root = Field { key: "", node };
        if !root.is_map() {
            return Err(Mistake::new(node.place, "a manifest is a map with `agents` and `tasks`")
                .help("`veridiff init` writes one"));
        }
        let (table, base) = (root.table(keys::MANIFEST)?, Base(&folder));
        let mut plan = settings(table, &stem, base, models)?;
        fill(table, base, &mut plan).map(|()| plan)
    })?;
    models::note_source(&mut plan.models, file);
    Ok(plan)
}

/// Someone else's small YAML file, such as a Compose file.
pub fn from_yaml(file: &Path) -> Result<serde_json::Value> {
    from_yaml_text(file, &paths::read_text(file, 4)?)
}

pub fn from_yaml_text(file: &Path, text: &str) -> Result<serde_json::Value> {
    yaml::read(file, text, |root| Ok(yaml::to_json(root)))
}

fn settings(table: Table, default_name: &str, base: Base, models: Option<Vec<Model>>) -> Read<Plan> {
    let models = models.map_or_else(|| table.or_default("models", models::read_all), Ok)?;
    Ok(Plan {
        name: table.optional("name", Field::word)?.unwrap_or(default_name.into()),
        folder: base.0.into(),
        attempts: table.optional("attempts", |field| field.count_in(1..=MAX_ATTEMPTS))?.unwrap_or(1),
        fail_on: table.or_default("fail_on", |field| field.choice(keys::FAIL_ON))?,
        budget: table.or_default("budget", super::tasks::budget)?,
        thresholds: table.or_default("thresholds", |field| thresholds(field.table(keys::THRESHOLDS)?))?,
        engines: EngineSettings {
            docker: table.or_default("docker", |field| docker(field.table(keys::DOCKER)?))?,
            kubernetes: table.or_default("kubernetes", |field| kubernetes(field.table(keys::KUBERNETES)?))?,
        },
        models,
        ..Plan::empty()
    })
}

fn thresholds(table: Table) -> Read<Thresholds> {
    let usual = Thresholds::default();
    Ok(Thresholds {
        bloat_input: table.optional("bloat_input", Field::count)?.unwrap_or(usual.bloat_input),
        bloat_cached: table.optional("bloat_cached", Field::count)?.unwrap_or(usual.bloat_cached),
        thin_output: table.optional("thin_output", Field::count)?.unwrap_or(usual.thin_output),
    })
}

fn docker(table: Table) -> Read<DockerSettings> {
    Ok(DockerSettings { runtime: table.optional("runtime", Field::word)? })
}

fn kubernetes(table: Table) -> Read<KubernetesSettings> {
    Ok(KubernetesSettings {
        context: table.optional("context", Field::word)?,
        namespace: table.optional("namespace", Field::word)?,
        node_selector: table.or_default("node_selector", |field| {
            field.entries()?.map(|label| Ok((label.key.into(), label.raw()?.into()))).collect()
        })?,
        tolerations: table.list("tolerations", |item| item.entries().map(|_| yaml::to_json(item.node)))?,
        pull_secrets: table.list("pull_secrets", Field::word)?,
        runtime_class: table.optional("runtime_class", Field::word)?,
        allow_open_network: table.or_default("allow_open_network", Field::flag)?,
        run_as_user: table.optional("run_as_user", |field| field.count_in(0..=u32::MAX >> 1))?,
        pending_timeout: table
            .optional("pending_timeout", Field::duration)?
            .map(|duration| humantime::format_duration(duration).to_string()),
    })
}
