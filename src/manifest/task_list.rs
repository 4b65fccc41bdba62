//! The list under `tasks`.

use std::collections::HashSet;

use super::field::{Read, Table};
use super::paths::Base;
use super::yaml::Mistake;
use super::{Model, Task, keys, tasks};

pub fn read_all(manifest: Table, base: Base, models: &[Model]) -> Read<Vec<Task>> {
    let defaults = manifest.optional("defaults", |field| field.table(keys::TASK))?;
    let list = manifest.required("tasks", "list the tasks, each with `id`, `repo` and `prompt`")?;
    if !list.is_list() {
        return Err(list.expected("a list").help("start each task with `- id: NAME`"));
    }
    let mut ids = HashSet::new();
    let tasks = list.each(|item| {
        let table = item.table(keys::TASK)?.over(defaults);
        let field = table.required("id", "give every task a name of its own")?;
        let id = field.name(field.raw()?)?;
        if !ids.insert(id.clone()) {
            return Err(Mistake::new(field.node.serial, format!("duplicate task id `{id}`"))
                .help("give every task a name of its own"));
        }
        tasks::read(table, id.clone(), base, models).map_err(|mistake| mistake.within("task", &id))
    })?;
    if tasks.is_empty() { Err(list.wrong("is empty")) } else { Ok(tasks) }
}
