//! The dataset's rows as a manifest.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};

use globset::{Glob, GlobSet};
use serde_json::{Map, Value, json};

use super::harness;
use super::instance::Instance;
use super::recipe::Recipe;
use super::rows::{self, Mistakes, Row};
use super::sets::Set;
use crate::error::{Context, Problem, Result};
use crate::exchange::draft::{Draft, Imported, file_name};
use crate::manifest::is_git_url;

/// In a template, `{COLUMN}` stands for that column of the row.
pub struct Options {
    pub datasets: Vec<PathBuf>,
    /// Globs of instance ids. Empty: all.
    pub instances: Vec<String>,
    pub predictions: Vec<PathBuf>,
    /// Where the set's images are, if not where it publishes them.
    pub namespace: Option<String>,
    pub image: Option<String>,
    pub repo: Option<String>,
    pub rev: Option<String>,
    pub setup: Option<String>,
    pub test_command: Option<String>,
}

pub fn import(options: &Options, mut draft: Draft) -> Result<Imported> {
    let (mut places, mut ids, mut imageless) = (HashMap::new(), HashSet::new(), Vec::new());
    let (mut mistakes, mut all_have_gold) = (Mistakes::default(), true);
    each_selected(options, |row| {
        let set = Set::of(row, options.test_command.is_some()).context(|| &row.place)?;
        let outcome = Instance::read(row, set).and_then(|instance| {
            if let Some(first) = places.insert(file_name(&instance.id), row.place.clone()) {
                return Err(Problem::new(format!("`{}` is also the row at {first}", instance.id)));
            }
            let Some(task) = task(options, &draft, row, &instance)? else {
                imageless.push(instance.id);
                return Ok(());
            };
            all_have_gold &= instance.gold_patch.is_some();
            ids.insert(instance.id);
            draft.add_task(task)
        });
        mistakes.note(row, outcome);
        Ok(())
    })?;
    mistakes.finish()?;
    if ids.is_empty() {
        return Err(Problem::new("none of these rows has a `docker_image`").help("give --image or --repo"));
    }
    if !imageless.is_empty() {
        let (count, names) = (imageless.len(), crate::judge::some(&imageless));
        draft.notes.push(format!("rows with no `docker_image` are left out, {count} in all: {names}"));
    }

    let agents = if !options.predictions.is_empty() {
        replaying_agents(&options.predictions, &ids, &mut draft)?
    } else if all_have_gold {
        json!({ "gold": { "use": "reference" } })
    } else {
        json!({ "nop": { "use": "nop" } })
    };
    let mut defaults = json!({ "accept_cut_off": true });
    if options.repo.is_none() {
        defaults["repo"] = "image".into();
        defaults["workdir"] = harness::WORKDIR.into();
    }
    let manifest = json!({ "name": "swebench", "fail_on": "error", "agents": agents, "defaults": defaults });
    draft.finish("SWE-bench", &manifest)
}

fn each_selected(options: &Options, mut take: impl FnMut(&Row) -> Result<()>) -> Result<()> {
    let globs = options.instances.iter().map(|glob| Glob::new(glob)).collect::<Result<Vec<_>, _>>()?;
    let (globs, mut used) = (GlobSet::new(globs)?, HashSet::<usize>::new());
    for dataset in &options.datasets {
        rows::read(dataset, |row| {
            let matches = globs.matches(row.text("instance_id").unwrap_or_default());
            used.extend(&matches);
            if globs.is_empty() || !matches.is_empty() { take(row) } else { Ok(()) }
        })?;
    }
    match options.instances.iter().enumerate().find(|(index, _)| !used.contains(index)) {
        Some((_, glob)) => Err(Problem::new(format!("no row's `instance_id` matches `{glob}`"))),
        None => Ok(()),
    }
}

/// `None` for a row that has no image to run in.
fn task(options: &Options, draft: &Draft, row: &Row, instance: &Instance) -> Result<Option<Value>> {
    let mut task = json!({ "id": instance.id });
    if let Some(image) = &options.image {
        task["image"] = image_source(&fill(image, row)?)?.into();
    } else if options.repo.is_none() {
        let Some(image) = instance.set.image(row, &instance.id, options.namespace.as_deref()) else {
            return Ok(None);
        };
        task["image"] = image.into();
        if let Some(path) = harness::search_path(instance.set) {
            task["env"] = json!({ "PATH": path });
        }
    }
    let recipe = Recipe::of(row, instance, options.test_command.as_deref(), options.repo.is_some())?;
    let mut run = json!(["bash", "-c", recipe.script()]);
    if let Some(repo) = &options.repo {
        checkout(&mut task, row, &fill(repo, row)?, options.rev.as_deref())?;
        if recipe.is_own {
            task["workdir"] = harness::WORKDIR.into();
        } else {
            run = recipe.script().into();
        }
    }
    if let Some(setup) = &options.setup {
        task["setup"] = setup.as_str().into();
    } else if let (Some((script, again)), None) = (recipe.setup(instance), &options.repo) {
        task["setup"] = json!(["bash", "-c", script]);
        task["setup_again"] = again;
    }

    let folder = file_name(&instance.id);
    task["prompt_file"] = draft.file(&format!("{folder}/prompt.md"), &instance.statement)?.into();
    task["hidden"] = draft.file(&format!("{folder}/tests.diff"), &instance.test_patch)?.into();
    if let Some(patch) = &instance.gold_patch {
        task["reference"] = draft.file(&format!("{folder}/gold.diff"), patch)?.into();
    }
    task["checks"] = json!([{
        "name": "tests",
        "run": run,
        "timeout": instance.set.test_timeout(),
        "goals": instance.fail_to_pass,
    }]);
    // A row of SWE-bench-Live names every test of its project.
    if draft.is_half_full() {
        let names = instance.pass_to_pass.join("\n") + "\n";
        task["checks"][0]["guards_file"] = draft.file(&format!("{folder}/guards.txt"), names)?.into();
    } else {
        task["checks"][0]["guards"] = json!(instance.pass_to_pass);
    }
    Ok(Some(task))
}

/// A plain folder has no commits, so only a git repository is held to `base_commit`.
fn checkout(task: &mut Value, row: &Row, repo: &str, rev: Option<&str>) -> Result<()> {
    let is_url = is_git_url(repo) && !Path::new(repo).exists();
    task["repo"] = if is_url { repo.to_owned() } else { absolute(repo)? }.into();
    if is_url || rev.is_some() || [".git", "HEAD"].iter().any(|mark| Path::new(repo).join(mark).exists()) {
        task["rev"] = fill(rev.unwrap_or("{base_commit}"), row)?.into();
    }
    Ok(())
}

fn image_source(image: &str) -> Result<String> {
    if Path::new(image).is_file() { absolute(image) } else { Ok(image.to_lowercase()) }
}

fn absolute(path: &str) -> Result<String> {
    Ok(Path::new(path).canonicalize().context(|| format!("cannot find {path}"))?.display().to_string())
}

fn fill(template: &str, row: &Row) -> Result<String> {
    let mut filled = String::new();
    let mut rest = template;
    while let Some((before, (column, after))) =
        rest.split_once('{').and_then(|(before, opened)| Some((before, opened.split_once('}')?)))
    {
        filled += before;
        filled += row.required(column).context(|| format!("cannot fill in {template}"))?.trim();
        rest = after;
    }
    Ok(filled + rest)
}

/// One agent for each `model_name_or_path`, with a file of its own rows.
fn replaying_agents(files: &[PathBuf], tasks: &HashSet<String>, draft: &mut Draft) -> Result<Value> {
    let mut patches: BTreeMap<String, BTreeMap<String, Value>> = BTreeMap::new();
    let mut add = |file: &Path, row: &Row| {
        let id = row.required("instance_id")?.trim().to_owned();
        let stem = || file.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        let name = row.text("model_name_or_path").filter(|name| !name.is_empty()).unwrap_or_else(stem);
        let Some(patch @ (Value::String(_) | Value::Null)) = row.value.get("model_patch") else {
            return Err(Problem::new("the row has no `model_patch` that is text or null"));
        };
        match patches.entry(name.clone()).or_default().insert(id.clone(), patch.clone()) {
            Some(_) => Err(Problem::new(format!("`{name}` has an earlier prediction for `{id}`"))),
            None => Ok(()),
        }
    };
    let mut mistakes = Mistakes::default();
    for file in files {
        rows::read(file, |row| {
            mistakes.note(row, add(file, row));
            Ok(())
        })?;
    }
    mistakes.finish()?;

    let mut agents = Map::new();
    let mut lines = String::new();
    let (_, file) = draft.place("predictions.jsonl")?;
    for (name, mut by_id) in patches {
        by_id.retain(|id, _| tasks.contains(id.as_str()));
        if by_id.is_empty() {
            draft.notes.push(format!("{name} is left out: it has no prediction for any of these tasks"));
            continue;
        }
        if by_id.len() < tasks.len() {
            let (missing, all) = (tasks.len() - by_id.len(), tasks.len());
            draft
                .notes
                .push(format!("{name} has no prediction for {missing} of {all} tasks, and will fail those"));
        }
        for (id, patch) in by_id {
            lines += &format!(
                "{}\n",
                json!({ "instance_id": id, "model_name_or_path": name, "model_patch": patch })
            );
        }
        agents.insert(
            name.clone(),
            json!({ "use": "predictions", "predictions": file, "predictions_by": name }),
        );
    }
    if agents.is_empty() {
        return Err(
            Problem::new("no prediction is for any of these tasks").help("compare their `instance_id`s")
        );
    }
    draft.file("predictions.jsonl", lines)?;
    Ok(agents.into())
}
