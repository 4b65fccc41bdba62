//! The manifest, with each task's patches and the list of what was dropped beside it.

use std::fs;

use serde_json::{Value, json};

use super::examine::{HIDDEN, REFERENCE, entry};
use super::settings::Keys;
use super::{Found, Importer};
use crate::error::Result;
use crate::exchange::Draft;
use crate::exchange::draft::Imported;
use crate::stack::among;

impl Importer {
    pub fn write(&self, found: &Found, draft: Draft) -> Result<Imported> {
        let mut defaults = Keys::from_iter([entry(("repo", &self.source.address))]);
        defaults.extend(commonest(&found.tasks().map(|task| &task.settings).collect::<Vec<_>>()));
        let mut tasks = Vec::new();
        for kept in found.tasks() {
            let mut task =
                Keys::from_iter([("id", &*kept.id), ("rev", &kept.rev), ("prompt", &kept.prompt)].map(entry));
            for (key, name) in [("hidden", HIDDEN), ("reference", REFERENCE)] {
                let (place, named) = draft.place(&format!("{}/{name}", kept.id))?;
                fs::copy(kept.folder.join(name), place)?;
                task.insert(key.into(), named.into());
            }
            task.extend(
                kept.settings.clone().into_iter().filter(|(key, value)| defaults.get(key) != Some(value)),
            );
            task.extend((!kept.unfair.is_empty()).then(|| ("x-unfair".into(), json!(kept.unfair))));
            tasks.push(task);
        }
        let dropped = found.examined.iter().filter_map(|it| {
            let dropped = it.outcome.as_ref().err()?;
            let (why, detail) = (dropped.why.to_string(), &dropped.detail);
            Some(format!(
                "{}\n",
                json!({ "commit": it.commit, "subject": it.subject, "why": why, "detail": detail })
            ))
        });
        draft.file("dropped.jsonl", dropped.collect::<String>())?;

        let mut document = self.settings.engines.clone();
        document.insert("agents".into(), json!({ "reference": { "use": "reference" } }));
        document.extend([("defaults".into(), json!(defaults)), ("tasks".into(), json!(tasks))]);
        draft.finish(&format!("the history of {}", self.source.address), &document.into())
    }
}

/// For each key that all the tasks have, the value that most do.
fn commonest(all: &[&Keys]) -> Keys {
    let commonest = |key: &String| {
        let values: Vec<&Value> = all.iter().map(|keys| keys.get(key)).collect::<Option<_>>()?;
        let count = |value: &Value| values.iter().filter(|other| **other == value).count();
        let value = values.iter().copied().max_by_key(|value| count(value))?;
        // A task's own would be added to these, and not take their place.
        (count(value) == all.len() || !among("checks env setup_env", key))
            .then(|| (key.clone(), value.clone()))
    };
    all.iter().take(1).flat_map(|first| first.keys()).filter_map(commonest).collect()
}
