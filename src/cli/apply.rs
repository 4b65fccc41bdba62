//! `veridiff apply`

use std::path::PathBuf;

use super::Exit;
use super::terminal::{note, print, safe_line, warn};
use crate::cache::Cache;
use crate::deliver;
use crate::error::{Context, Problem, Result};
use crate::judge::Verdict;
use crate::store::{PATCH, Run};

#[derive(clap::Args)]
pub struct Args {
    /// A run folder
    run: PathBuf,
    /// A trial's id, or a part of it that only one trial has
    trial: String,
    /// The new branch. Default: veridiff/TRIAL
    #[arg(long, short)]
    branch: Option<String>,
    /// Commit a patch that held a secret, with a placeholder where its value was
    #[arg(long)]
    placeholders: bool,
}

pub async fn run(args: Args) -> Result<Exit> {
    let run = Run::open(&args.run)?;
    let result = run.find(&args.trial)?;
    let (trial, patch) = (&result.trial, run.folder(&result).join(PATCH));
    let Some(base) = result.base.as_ref().filter(|_| patch.metadata().is_ok_and(|file| file.len() > 0))
    else {
        return Err(Problem::new(format!("trial `{trial}` has no changes to apply")).help(&result.reason));
    };
    let secrets = run.facts(&result).map(|facts| facts.secrets_in_patch).unwrap_or_default();
    if let Some(variable) = secrets.first().filter(|_| !args.placeholders) {
        return Err(Problem::new(format!("the patch of trial `{trial}` held the value of ${variable}"))
            .help(format!("--placeholders commits it with `[redacted:{variable}]` there, for you to mend")));
    }
    let task = run.record.plan.tasks.iter().find(|task| task.id == result.task);
    let task =
        task.ok_or_else(|| Problem::new(format!("the run's manifest has no task `{}`", result.task)))?;

    let cache = Cache::locate()?;
    let applied = deliver::apply(&cache, task, base, &patch, trial, args.branch.as_deref()).await;
    let applied = applied.context(|| format!("cannot apply trial `{trial}`"))?;
    if result.verdict != Verdict::Complete {
        warn(&Problem::new(format!("the trial's verdict is {}: {}", result.verdict.as_str(), result.reason)));
    }
    let done = if applied.already_there { "Already committed as" } else { "Committed" };
    note(safe_line(&format!("{done} {:.12} in {}, on the branch:", applied.commit, applied.remote)));
    print(safe_line(&applied.branch));
    Ok(Exit::Success)
}
