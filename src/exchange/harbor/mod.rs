//! Harbor's task folders as a manifest, as Harbor 0.26 defines them.

mod config;
mod environment;
mod scripts;
mod task;

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use serde_json::json;

use super::draft::{Draft, Imported, file_name};
use crate::cache::Cache;
use crate::error::{Context, Problem, Result};
use task::Converted;

const CONFIG: &str = "task.toml";
/// A dataset holds its tasks directly, or one or two folders down.
const DEEPEST: usize = 3;

pub struct Options {
    pub folders: Vec<PathBuf>,
    /// Whether to build the tasks' Dockerfiles now.
    pub build: bool,
}

pub async fn import(cache: &Cache, options: &Options, mut draft: Draft) -> Result<Imported> {
    let (mut tasks, mut taken) = (Vec::new(), HashMap::new());
    for folder in task_folders(&options.folders)? {
        let id = file_name(&folder.file_name().unwrap_or_default().to_string_lossy());
        if let Some(other) = taken.insert(id.clone(), folder.clone()) {
            let both = format!("{} and {}", other.display(), folder.display());
            return Err(Problem::new(format!("{both} would both be `{id}`")).help("import them apart"));
        }
        match task::convert(cache, options, &draft, &folder, &id).await? {
            Converted::Task { task, notes } => {
                tasks.push(task);
                draft.notes.extend(notes.into_iter().map(|note| format!("{id}: {note}")));
            }
            Converted::LeftOut(why) => draft.notes.push(format!("{id} is left out: {why}")),
        }
    }
    if tasks.is_empty() {
        return Err(Problem::new(format!("no task could be imported:\n{}", draft.notes.join("\n"))));
    }
    let (solutions, named) = draft.place(scripts::SOLUTIONS)?;
    let agents = if solutions.exists() {
        json!({ "oracle": { "run": scripts::SOLVE, "files": named } })
    } else {
        json!({ "nop": { "use": "nop" } })
    };
    let defaults =
        json!({ "repo": "image", "state": "container", "prompt_style": "raw", "accept_cut_off": true });
    let manifest = json!({ "name": "harbor", "fail_on": "error", "agents": agents, "defaults": defaults, "tasks": tasks });
    draft.finish(
        "Harbor. The checks run in the agent's own sandbox, where it could have fooled them",
        &manifest,
    )
}

fn task_folders(roots: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let mut folders = Vec::new();
    for root in roots {
        let mut found = root.canonicalize().context(|| format!("cannot read {}", root.display()))?;
        if found.ends_with(CONFIG) {
            found.pop();
        }
        let before = folders.len();
        find_tasks(&found, &mut folders)?;
        if folders.len() == before {
            return Err(Problem::new(format!("{} holds no Harbor task", root.display()))
                .help(format!("name a folder with a {CONFIG}, or a folder of such folders")));
        }
    }
    Ok(folders)
}

fn find_tasks(root: &Path, folders: &mut Vec<PathBuf>) -> Result<()> {
    let mut walk =
        walkdir::WalkDir::new(root).follow_links(true).max_depth(DEEPEST).sort_by_file_name().into_iter();
    while let Some(entry) = walk.next() {
        let folder = entry?.into_path();
        // A folder with only an instruction is a broken task, which is reported and not passed over.
        if folder.join(CONFIG).is_file() || folder.join("instruction.md").is_file() {
            folders.push(folder);
            walk.skip_current_dir();
        }
    }
    Ok(())
}
