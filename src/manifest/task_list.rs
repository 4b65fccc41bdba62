//! The list under `tasks`: each item is a task, or a glob of Markdown files that are.

use std::collections::HashMap;
use std::path::Path;

use super::field::{Field, Read, Table};
use super::paths::Base;
use super::yaml::{self, Mistake};
use super::{Model, Task, keys, task_files, tasks};

const HOW: &str = "start each task with `- id: NAME`, or name Markdown files, as in `tasks: tasks/*.md`";

/// Reads tasks over one manifest's `defaults`.
pub struct Reader<'a> {
    defaults: Option<Table<'a>>,
    base: Base<'a>,
    models: &'a [Model],
    /// Each id so far, and the file that it came from unless that is the manifest.
    ids: HashMap<String, Option<String>>,
}

impl<'a> Reader<'a> {
    pub fn new(manifest: Table<'a>, base: Base<'a>, models: &'a [Model]) -> Read<Self> {
        let defaults = manifest.optional("defaults", |field| field.table(keys::TASK))?;
        Ok(Self { defaults, base, models, ids: HashMap::new() })
    }

    /// Unless the tasks are `needed`, there may be none.
    pub fn list(&mut self, manifest: Table, needed: bool) -> Read<Vec<Task>> {
        if !needed && manifest.get("tasks").is_none() {
            return Ok(Vec::new());
        }
        let help =
            "list the tasks, each with `id`, `repo` and `prompt`, or give one with `run --prompt TEXT`";
        let list = manifest.required("tasks", help)?;
        if list.is_map() {
            return Err(list.expected("a list").help(HOW));
        }
        let mut tasks = Vec::new();
        for item in list.items() {
            if item.is_map() || item.is_list() || item.is_null() {
                tasks.push(self.task(item, None)?);
                continue;
            }
            let files = task_files::find(item, self.base)?;
            if files.is_empty() && needed {
                let pattern = item.word()?;
                return Err(item.wrong(format!("has `{pattern}`, which matches no Markdown file")).help(HOW));
            }
            for file in files {
                tasks.push(task_files::read(&file, |keys| self.task(keys, Some(&file)))?);
            }
        }
        tasks.shrink_to_fit();
        if tasks.is_empty() && needed { Err(list.wrong("is empty")) } else { Ok(tasks) }
    }

    /// A task that no file holds. Its mistakes are shown at `defaults`, where the remedy is.
    pub fn given(&mut self, manifest: Table, keys: &serde_json::Value) -> Read<Task> {
        let node = yaml::from_json(keys, self.defaults.unwrap_or(manifest).place);
        self.task(Field { key: "defaults", node: &node }, None)
    }

    fn task(&mut self, item: Field, file: Option<&Path>) -> Read<Task> {
        let table = item.table(keys::TASK)?.over(self.defaults);
        let field = table.required("id", "give every task a name of its own")?;
        let id = field.name(field.raw()?)?;
        if let Some(first) = self.ids.insert(id.clone(), file.map(|file| file.display().to_string())) {
            let first = first.map(|file| format!(", which {file} has too")).unwrap_or_default();
            return Err(Mistake::new(field.node.place, format!("duplicate task id `{id}`{first}"))
                .help("give every task a name of its own"));
        }
        tasks::read(table, id.clone(), self.base, self.models).map_err(|mistake| mistake.within("task", &id))
    }
}
