//! Reads a run folder, even one that is still being written or whose writer was killed.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, ErrorKind};
use std::path::{Component, Path, PathBuf};

use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::{CHECKPOINT, Checkpoint, FACTS, PINS, RECORD, RESULT, RESULTS, Record, format_1, trial_dir};
use crate::error::{Context, Problem, Result};
use crate::facts::Facts;
use crate::judge::{FORMAT, TrialResult, Verdict};

pub struct Run {
    /// Absolute.
    pub path: PathBuf,
    pub record: Record,
}

impl Run {
    /// Takes the folder, or its `run.json` or `results.jsonl`.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = folder_of(path.as_ref())?;
        let file = path.join(RECORD);
        let bytes = fs::read(&file).context(|| format!("cannot read {}", file.display()))?;
        let parsed = serde_json::from_slice::<Record>(&bytes);
        let format = match &parsed {
            Ok(record) => Some(record.format),
            Err(_) => serde_json::from_slice(&bytes).ok().map(|Versioned { format }| format),
        };
        if let Some(format) = format.filter(|format| *format > FORMAT) {
            let message = format!(
                "{} is in run format {format}, which is newer than this veridiff's format {FORMAT}",
                path.display()
            );
            return Err(Problem::new(message).help("upgrade veridiff to read it"));
        }
        let mut record = parsed.context(|| format!("{} is damaged", file.display()))?;
        each_line(&path.join(PINS), |pins, _| {
            record.pins.extend(pins);
            Ok(())
        })?;
        Ok(Self { path, record })
    }

    /// Whether `path` is meant as a run, and not as a manifest.
    pub fn is_at(path: &Path) -> bool {
        path.is_dir() || path.ends_with(RECORD) || path.ends_with(RESULTS)
    }

    /// The result in a trial's own folder, if it has one.
    pub fn result_of(&self, trial: &str) -> Option<TrialResult> {
        read_json(&self.path.join(trial_dir(trial)).join(RESULT)).ok()
    }

    /// One result for each finished trial, in the manifest's order.
    pub fn results(&self) -> Result<Vec<TrialResult>> {
        self.sorted(|result| result)
    }

    /// The same without the evidence, so that thousands take little memory.
    pub fn brief_results(&self) -> Result<Vec<TrialResult>> {
        self.sorted(|result| TrialResult {
            message: String::new(),
            changes: Vec::new(),
            checks: Vec::new(),
            findings: Vec::new(),
            ..result
        })
    }

    fn sorted(&self, keep: fn(TrialResult) -> TrialResult) -> Result<Vec<TrialResult>> {
        let mut results = Vec::new();
        self.each_result(|result| {
            results.push(keep(result));
            Ok(())
        })?;
        let plan = &self.record.plan;
        let tasks = positions(plan.tasks.iter().map(|task| &task.id));
        let agents = positions(plan.agents.iter().map(|agent| &agent.name));
        let models = positions(plan.models.iter().map(|model| &model.name));
        // Reversed, so that the stable sort leaves a trial's latest line first.
        results.reverse();
        results.sort_by_cached_key(|result| {
            let model = result.model.as_ref().and_then(|model| models.get(model));
            (tasks.get(&result.task), agents.get(&result.agent), model, result.attempt, result.trial.clone())
        });
        results.dedup_by(|earlier, later| earlier.trial == later.trial);
        Ok(results)
    }

    /// Each line of `results.jsonl` in turn, for a reader that need not hold them all.
    pub fn each_result(&self, mut visit: impl FnMut(TrialResult) -> Result<()>) -> Result<()> {
        each_line(&self.path.join(RESULTS), |result, _| visit(result))
    }

    /// The trial with this id or folder, or the only one that has this task, agent or part of an id.
    pub fn find(&self, name: &str) -> Result<TrialResult> {
        let results = self.results()?;
        if let Some(found) = pick(name, &results, |result| [&result.trial, &result.task, &result.agent])? {
            return Ok(found.clone());
        }
        let help = crate::manifest::did_you_mean(name, results.iter().map(|result| result.trial.as_str()))
            .unwrap_or_else(|| format!("`veridiff show {}` lists them", self.path.display()));
        Err(Problem::new(format!("{} has no finished trial `{name}`", self.path.display())).help(help))
    }

    /// Always inside the run, whoever wrote the result.
    pub fn folder(&self, result: &TrialResult) -> PathBuf {
        let parts = Path::new(&result.dir).components().filter(|part| matches!(part, Component::Normal(_)));
        self.path.join(parts.collect::<PathBuf>())
    }

    pub fn facts(&self, result: &TrialResult) -> Result<Facts> {
        read_facts(&self.folder(result).join(FACTS))
    }

    /// Whether `resume` would take the trial up again.
    pub fn is_open(&self, result: &TrialResult) -> bool {
        result.verdict == Verdict::Error || self.can_go_on(&result.dir)
    }

    /// Whether the trial in `dir` has rounds or a `deliver.then` left to do, whatever its verdict.
    pub fn can_go_on(&self, dir: &str) -> bool {
        let checkpoint = read_json::<Checkpoint>(&self.path.join(dir).join(CHECKPOINT));
        checkpoint.is_ok_and(|it| it.broken_off || it.then_failed)
    }
}

/// The one of `trials` that `name` means, as in [`Run::find`]. `names` gives its id, task and agent.
pub fn pick<'a, T>(
    name: &str,
    trials: &'a [T],
    names: impl Fn(&'a T) -> [&'a str; 3],
) -> Result<Option<&'a T>> {
    let name = name.trim_end_matches('/');
    type Rule<'r> = &'r dyn Fn([&str; 3]) -> bool;
    let rules: [Rule; 3] = [
        &|[id, ..]| id == name || Path::new(name).ends_with(trial_dir(id)),
        &|[_, task, agent]| task == name || agent == name,
        &|[id, ..]| id.contains(name),
    ];
    for rule in rules {
        match trials.iter().filter(|trial| rule(names(trial))).collect::<Vec<_>>().as_slice() {
            [] => {}
            [only] => return Ok(Some(only)),
            several => {
                let ids: Vec<_> = several.iter().take(8).map(|trial| names(trial)[0]).collect();
                let more = if several.len() > ids.len() { ", …" } else { "" };
                return Err(Problem::new(format!("`{name}` fits {} trials", several.len()))
                    .help(format!("name one of them: {}{more}", ids.join(", "))));
            }
        }
    }
    Ok(None)
}

pub(super) fn read_facts(file: &Path) -> Result<Facts> {
    let facts = format_1::upgraded(read_json(file)?);
    serde_json::from_value(facts).context(|| format!("{} is damaged", file.display()))
}

#[derive(Deserialize)]
struct Versioned {
    format: u32,
}

pub(super) fn folder_of(path: &Path) -> Result<PathBuf> {
    let mut folder = path.canonicalize().context(|| format!("cannot open the run {}", path.display()))?;
    if folder.is_file() && (folder.ends_with(RECORD) || folder.ends_with(RESULTS)) {
        folder.pop();
    }
    if !folder.join(RECORD).exists() {
        return Err(Problem::new(format!("{} is not a run folder: it has no {RECORD}", path.display()))
            .help("name the folder that `veridiff run` wrote"));
    }
    Ok(folder)
}

pub(super) fn read_json<T: DeserializeOwned>(file: &Path) -> Result<T> {
    let bytes = fs::read(file).context(|| format!("cannot read {}", file.display()))?;
    serde_json::from_slice(&bytes).context(|| format!("{} is damaged", file.display()))
}

/// A missing file has no lines. A last line that a crash tore was never written.
pub(super) fn each_line<T: DeserializeOwned>(
    file: &Path,
    mut visit: impl FnMut(T, &[u8]) -> Result<()>,
) -> Result<()> {
    let reading = || format!("cannot read {}", file.display());
    let mut reader = match File::open(file) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
        opened => BufReader::new(opened.context(reading)?),
    };
    let mut line = Vec::new();
    for number in 1.. {
        line.clear();
        if reader.read_until(b'\n', &mut line).context(reading)? == 0 {
            break;
        }
        match serde_json::from_slice(&line) {
            Ok(value) => visit(value, &line)?,
            Err(_) if !line.ends_with(b"\n") || line.trim_ascii().is_empty() => {}
            Err(error) => {
                return Err(Problem::new(format!("{}:{number} is damaged: {error}", file.display()))
                    .help("delete that line; `veridiff resume` then restores what it held"));
            }
        }
    }
    Ok(())
}

fn positions<'a>(names: impl Iterator<Item = &'a String>) -> HashMap<&'a String, usize> {
    names.zip(0..).collect()
}
