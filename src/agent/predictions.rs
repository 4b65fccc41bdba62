//! `use: predictions` replays a SWE-bench predictions file: JSON Lines, a list, or a map by task.

use std::collections::{BTreeSet, HashMap};

use serde::Deserialize;
use serde_json::Value;

use super::start::Start;
use super::{Turn, role};
use crate::error::{Context, Problem, Result, blocking};
use crate::guest::agent::Outcome;
use crate::manifest::Agent;
use crate::sandbox::{Sandbox, paths};
use crate::workspace::Unusable;

#[derive(Deserialize)]
struct Row {
    instance_id: String,
    /// May be null but not absent, so that a misspelt key is not taken for an idle model.
    #[serde(deserialize_with = "Option::deserialize")]
    model_patch: Option<String>,
    model_name_or_path: Option<String>,
}

pub async fn apply(agent: &Agent, turn: &Turn<'_>, sandbox: &mut Sandbox) -> Result<Start> {
    let agent = agent.clone();
    let patch = blocking(move || read(&agent)).await?.remove(&turn.task.id).unwrap_or_default();
    if patch.trim().is_empty() {
        // Nobody claimed success, so this must not count as a fake completion.
        let why = "The predictions hold no patch for this task.";
        return Ok(role::say(Outcome::Finished, why).file(paths::GIVE_UP, why));
    }
    match turn.workspace.load_text(patch).await {
        Ok(patch) => {
            patch.apply(sandbox).await?;
            Ok(role::say(Outcome::Finished, "Applied the predicted patch."))
        }
        Err(Unusable::Misfit(why)) => {
            Ok(role::say(Outcome::Failed, &format!("its patch does not apply to the baseline: {why}")))
        }
        Err(Unusable::Broken(problem)) => Err(problem),
    }
}

/// Each task's patch.
pub fn read(agent: &Agent) -> Result<HashMap<String, String>> {
    let path = agent.predictions.as_ref().ok_or_else(|| {
        Problem::new(format!("agent `{}` has no file to replay", agent.name))
            .help("name one in `predictions`")
    })?;
    let reading = || format!("agent `{}`: {}", agent.name, path.display());
    let text = std::fs::read_to_string(path).context(reading)?;
    rows(&text).and_then(|rows| choose(rows, agent.predictions_by.as_deref())).context(reading)
}

fn rows(text: &str) -> Result<Vec<Row>> {
    let text = text.trim_start_matches('\u{feff}');
    let mut values = serde_json::Deserializer::from_str(text).into_iter::<Value>();
    let mut rows = Vec::new();
    while let Some(value) = values.next() {
        let listed: Vec<Value> = match value? {
            Value::Array(list) => list,
            Value::Object(map) if map.values().all(Value::is_object) => {
                let named = |(id, mut row): (String, Value)| {
                    row["instance_id"] = id.into();
                    row
                };
                map.into_iter().map(named).collect()
            }
            row => {
                let line = || format!("line {}", text[..values.byte_offset()].lines().count());
                rows.push(Row::deserialize(row).context(line)?);
                continue;
            }
        };
        for (index, row) in listed.into_iter().enumerate() {
            rows.push(Row::deserialize(row).context(|| format!("entry {}", index + 1))?);
        }
    }
    Ok(rows)
}

fn choose(rows: Vec<Row>, author: Option<&str>) -> Result<HashMap<String, String>> {
    let authors: BTreeSet<_> = rows.iter().filter_map(|row| row.model_name_or_path.clone()).collect();
    let choices =
        || format!("set `predictions_by` to one of: {}", Vec::from_iter(authors.clone()).join(", "));
    let mut patches = HashMap::new();
    for row in rows {
        if author.is_some() && row.model_name_or_path.as_deref() != author {
            continue;
        }
        let patch = row.model_patch.unwrap_or_default();
        if patches.insert(row.instance_id.clone(), patch.clone()).is_some_and(|earlier| earlier != patch) {
            let help = if author.is_none() && authors.len() > 1 { choices() } else { "keep one".into() };
            return Err(Problem::new(format!("`{}` has two different patches", row.instance_id)).help(help));
        }
    }
    match author {
        _ if !patches.is_empty() => Ok(patches),
        Some(author) => Err(Problem::new(format!("no prediction is by `{author}`")).help(choices())),
        None => Err(Problem::new("it holds no predictions")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn patches(text: &str, author: Option<&str>) -> Result<HashMap<String, String>> {
        choose(rows(text)?, author)
    }

    #[test]
    fn every_layout_gives_the_same_patches() {
        let (a, b) =
            (r#"{"instance_id":"a","model_patch":"p"}"#, r#"{"instance_id":"b","model_patch":null}"#);
        let layouts = [
            format!("{a}\n{b}"),
            format!("\u{feff}{a}\r\n\r\n{b}\r\n{a}\r\n"),
            format!("[{a},\n{b}]"),
            r#"{"a": {"model_patch": "p"}, "b": {"model_patch": ""}}"#.into(),
        ];
        let expected = HashMap::from([("a".into(), "p".into()), ("b".into(), String::new())]);
        for layout in layouts {
            assert_eq!(patches(&layout, None).unwrap(), expected, "{layout}");
        }
    }

    #[test]
    fn a_bad_file_is_refused_with_its_cause() {
        let by =
            |name| format!(r#"{{"instance_id":"a","model_patch":"{name}","model_name_or_path":"{name}"}}"#);
        let two = format!("{}\n{}", by("x"), by("y"));
        assert_eq!(patches(&two, Some("y")).unwrap()["a"], "y");
        let cases = [
            (two.clone(), None, "one of: x, y"),
            (two, Some("z"), "no prediction is by `z`"),
            (
                format!("{}\n{{\"instance_id\":\"b\",\"patch\":\"\"}}", by("x")),
                None,
                "line 2: missing field `model_patch`",
            ),
            (format!("{}\n{{\"instance_id\":", by("x")), None, "line 2"),
            (String::new(), None, "no predictions"),
        ];
        for (text, author, expected) in cases {
            let said = patches(&text, author).unwrap_err().sentence();
            assert!(said.contains(expected), "{said}");
        }
    }
}
