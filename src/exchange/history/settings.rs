//! How a commit is installed and tested: as the flags say, else as the repository's manifest does, else as
//! that commit's files suggest.

use std::path::{Path, PathBuf};

use serde_json::{Map, Value, json};

use super::Options;
use super::source::Source;
use crate::error::{Problem, Result};
use crate::manifest::{self, DEFAULT_FILE as MANIFEST, Env, EnvValue, ImageSource, Plan, Task};
use crate::sandbox::require_tool;
use crate::stack::among;
use crate::stack::recipe::{self, Survey, in_folder};
use crate::workspace::existing::Revision;

/// The keys of `defaults` that belong to the manifest's own tasks. Every test that a commit had to change is
/// in its `hidden`, so a change to any other is never accepted.
const NOT_TAKEN: &str = "id repo rev prompt prompt_file hidden reference deliver state untested test_changes";

pub type Keys = Map<String, Value>;

pub struct Settings {
    /// Task keys, with absolute paths.
    given: Keys,
    /// The manifest's `docker` and `kubernetes`.
    pub engines: Keys,
    /// The folder of the repository whose commits are wanted.
    pub folder: String,
    pub lfs_skip: Vec<String>,
    pub origin: String,
    /// The project's files may add `tools`, `env` and a `setup`.
    needs_setup: bool,
    run: Vec<String>,
    tools: Vec<String>,
}

impl Settings {
    /// Old commits have no manifest, so today's serves for all.
    pub fn find(options: &Options, source: &Source, head: &Revision) -> Result<Self> {
        let repository = &source.repository;
        let written = written(options, source, head)?;
        let origin = match &written {
            Some((file, _)) if !source.is_bare() || options.manifest.is_some() => file.display().to_string(),
            Some(_) => format!("{MANIFEST} at {head}"),
            None => "each commit's files".into(),
        };
        let (file, text) = written.unwrap_or((repository.top.join(MANIFEST), "{}".into()));
        let mut own = json!({ "id": "history", "prompt": "-", "repo": repository.top });
        ["hidden", "reference", "deliver"].iter().for_each(|key| own[key] = Value::Null);
        let loaded = manifest::load_defaults(&file, &text, None, &own);
        let task = loaded.map_err(|problem| needs_files(problem, source))?.tasks.remove(0);
        let document = manifest::from_yaml_text(&file, &text)?;
        let mut engines = document.as_object().cloned().unwrap_or_default();
        engines.retain(|key, _| among("docker kubernetes", key));

        let mut given = taken(&document["defaults"], &task);
        let repo = file.with_file_name("").join(document["defaults"]["repo"].as_str().unwrap_or("."));
        let repo = std::path::absolute(repo)?.canonicalize().unwrap_or_default();
        let part = repo.strip_prefix(&repository.top).unwrap_or(Path::new("")).iter();
        let start: PathBuf = part.chain(task.start_in.iter().map(|it| it.as_ref())).collect();
        let start = start.to_string_lossy().into_owned();
        given.extend((!start.is_empty()).then(|| ("start_in".into(), json!(start))));
        let placed =
            |command: &String| in_folder(if start.is_empty() { &repository.folder } else { "" }, command);

        let is_on_host = task.image == ImageSource::Host;
        let needs_setup =
            is_on_host && task.setup.is_none() && options.setup.is_none() && !given.contains_key("checks");
        if let Some(setup) = &options.setup {
            given.retain(|key, _| !among("setup setup_inputs setup_again", key));
            given.extend((!setup.trim().is_empty()).then(|| ("setup".into(), json!(placed(setup)))));
        }
        for (name, value) in &options.env {
            given.entry("env").or_insert(json!({}))[name] = value.clone();
        }
        for mount in &options.mounts {
            given
                .entry("mounts")
                .or_insert(json!([]))
                .as_array_mut()
                .into_iter()
                .for_each(|it| it.push(json!(mount)));
        }
        if source.clone.is_some() && json!(given).to_string().contains(&*repository.top.to_string_lossy()) {
            return Err(needs_files(Problem::new(format!("{origin} names files of the repository")), source));
        }
        Ok(Self {
            run: options.run.iter().map(placed).collect(),
            tools: task.tools.iter().chain(&options.programs).filter(|_| is_on_host).cloned().collect(),
            folder: if start.is_empty() { repository.folder.clone() } else { start },
            lfs_skip: task.lfs_skip,
            given,
            engines,
            origin,
            needs_setup,
        })
    }

    /// For the baseline in `tree`, which has `files`. `None` if nothing says how to test it.
    pub fn keys_for(&self, tree: &Path, files: &[String], changed: &[String]) -> Option<Keys> {
        let host_has = |program: &str| require_tool(program).is_ok();
        let survey = Survey { top: tree, files, host_has: &host_has, edited: &|_| None };
        let mut recipes = survey.recipes(&self.folder, changed);
        if self.given.contains_key("start_in") {
            recipes.retain(|recipe| recipe.folder == self.folder);
            recipes.iter_mut().for_each(|recipe| recipe.folder.clear());
        }
        let checks = match self.given.get("checks") {
            Some(checks) if self.run.is_empty() => checks.clone(),
            _ => {
                let commands = if self.run.is_empty() { recipe::checks(&recipes) } else { self.run.clone() };
                commands.iter().map(|command| json!({ "run": command })).collect()
            }
        };
        if !self.run.is_empty() {
            recipes.retain(|recipe| recipe.tools.iter().all(|tool| host_has(tool)));
            recipes.iter_mut().for_each(|recipe| recipe.trim_for(&self.run));
        }
        // With a `setup` of the user's, the project's own test command still needs its programs.
        let is_guessed = self.run.is_empty() && !self.given.contains_key("checks");
        let is_on_host = self.given.get("image").is_none_or(|image| image == "host");
        let needed = recipes.iter().filter(|_| is_guessed && is_on_host).flat_map(|recipe| &recipe.tools);
        let tools: Vec<_> = self.tools.iter().cloned().chain(needed.map(|it| it.to_string())).collect();
        let mut keys = recipe::environment(if self.needs_setup { &recipes } else { &[] }, &tools);
        for (key, value) in self.given.iter().filter(|(key, _)| !among("tools checks", key)) {
            match (keys.get_mut(key), value) {
                (Some(Value::Object(guessed)), Value::Object(given)) => guessed.extend(given.clone()),
                _ => _ = keys.insert(key.clone(), value.clone()),
            }
        }
        keys.insert("checks".into(), checks);
        keys["checks"].get(0).is_some().then_some(keys)
    }

    /// A plan of one task, all of whose paths are absolute.
    pub fn plan(&self, keys: &Keys) -> Result<Plan> {
        manifest::load_defaults(Path::new("/settings"), &json!(self.engines).to_string(), None, &json!(keys))
    }
}

fn needs_files(problem: Problem, source: &Source) -> Problem {
    if source.is_bare() {
        problem.help("check the repository out, and import from that folder")
    } else {
        problem
    }
}

/// The manifest's place and text.
fn written(options: &Options, source: &Source, head: &Revision) -> Result<Option<(PathBuf, String)>> {
    let repository = &source.repository;
    let mut places =
        Path::new(&repository.folder).ancestors().map(|it| repository.top.join(it).join(MANIFEST));
    if let Some(file) = options.manifest.clone().or_else(|| places.find(|file| file.is_file())) {
        let text = manifest::read_text(&file, manifest::MAX_MEGABYTES)?;
        return Ok(Some((file, text)));
    }
    let committed = repository.read_at(head, MANIFEST).ok();
    Ok(committed.map(|it| (repository.top.join(MANIFEST), encoding_rs::UTF_8.decode(&it).0.into_owned())))
}

/// What `defaults` say of any task, in a form that holds in another folder. `task` is how they were read.
fn taken(defaults: &Value, task: &Task) -> Keys {
    let mut keys = defaults.as_object().cloned().unwrap_or_default();
    keys.retain(|key, value| !among(NOT_TAKEN, key) && !key.starts_with("x-") && !value.is_null());
    for (key, value) in &mut keys {
        match key.as_str() {
            "image" => *value = image(&task.image),
            "env" => *value = env(&task.env),
            "setup_env" => *value = env(&task.setup_env),
            "mounts" => {
                *value = task.mounts.iter().map(|it| format!("{}:{}", it.host.display(), it.path)).collect()
            }
            "inject" => *value = task.inject.iter().map(|it| (&it.name, json!(it.host))).collect(),
            "services" => {
                for service in &task.services {
                    value[&service.name]["env"] = env(&service.env);
                    service.image.iter().for_each(|source| value[&service.name]["image"] = image(source));
                }
            }
            // Each commit has its own goals, and need not pass a gate that was written for other work.
            "checks" => {
                let mut checks = value.as_array().cloned().unwrap_or_else(|| vec![value.clone()]);
                checks.retain(|check| !check["run"].is_null());
                for check in checks.iter_mut().filter_map(Value::as_object_mut) {
                    check.retain(|key, _| !among("goals guards", key));
                }
                *value = checks.into();
            }
            _ => {}
        }
    }
    keys.retain(|key, value| key != "checks" || value.get(0).is_some());
    keys
}

fn env(env: &Env) -> Value {
    let written = |value: &EnvValue| match value {
        EnvValue::Value(value) => json!(value),
        EnvValue::From(variable) => json!({ "from": variable }),
    };
    env.iter().map(|(name, value)| (name, written(value))).collect()
}

fn image(source: &ImageSource) -> Value {
    match source {
        ImageSource::Host => json!("host"),
        ImageSource::Named(name) => json!(name),
        ImageSource::Tarball(path) => json!(path),
        ImageSource::Built(build) => json!(build),
    }
}
