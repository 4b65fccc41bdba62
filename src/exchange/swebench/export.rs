//! A run as the predictions that the official harness grades.

use std::collections::BTreeSet;
use std::fs;
use std::io::ErrorKind;

use serde_json::{Value, json};

use crate::error::{Context, Problem, Result};
use crate::judge::{TrialResult, Verdict};
use crate::store::{PATCH, Run};

pub struct Predictions {
    pub rows: Vec<Value>,
    pub notes: Vec<String>,
}

/// The harness keeps one prediction for each instance, so `results` are one candidate's one attempt.
pub fn predictions(run: &Run, results: &[TrialResult], name: Option<&str>) -> Result<Predictions> {
    let candidates: BTreeSet<String> = results.iter().map(candidate).collect();
    if candidates.len() > 1 {
        let names = Vec::from_iter(candidates).join(", ");
        return Err(Problem::new(format!(
            "a predictions file holds one agent and model, not these: {names}"
        ))
        .help("choose with --agent and --model"));
    }
    let (mut rows, mut notes) = (Vec::new(), Vec::new());
    for result in results {
        let path = run.folder(result).join(PATCH);
        let patch = match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound && result.verdict == Verdict::Error => {
                notes
                    .push(format!("{} is left out: it ended in `error` before it had a patch", result.trial));
                continue;
            }
            read => read.context(|| format!("cannot read {}", path.display()))?,
        };
        if str::from_utf8(&patch).is_err() {
            notes.push(format!("{}: JSON cannot hold the patch's bytes that are not UTF-8", result.trial));
        }
        rows.push(json!({
            "instance_id": result.task,
            "model_name_or_path": name.map_or_else(|| candidate(result), String::from),
            "model_patch": String::from_utf8_lossy(&patch),
        }));
    }
    Ok(Predictions { rows, notes })
}

fn candidate(result: &TrialResult) -> String {
    result.model.as_ref().map_or(result.agent.clone(), |model| format!("{}/{model}", result.agent))
}
