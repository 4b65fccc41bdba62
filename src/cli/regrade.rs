//! `veridiff regrade`

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;

use clap::ValueEnum;

use super::execution::{self, Execution, Flags};
use super::terminal::{self, safe_line};
use super::{Exit, session, table};
use crate::batch;
use crate::cache::Cache;
use crate::error::{Problem, Result};
use crate::exchange::bundle;
use crate::judge::{TrialResult, Verdict};
use crate::manifest;
use crate::sandbox::EngineKind;
use crate::store::{Options, Record, Run, Writer};

#[derive(clap::Args)]
#[command(mut_arg("engine", |engine| engine.help("Where sandboxes run [default: where the run ran]")))]
pub struct Args {
    /// A run folder, which stays as it is
    run: PathBuf,
    /// Take the tasks' checks and settings from this manifest
    #[arg(long, value_name = "FILE")]
    manifest: Option<PathBuf>,
    /// The new run folder [default: veridiff-runs/NAME-regraded-TIME]
    #[arg(long, short, value_name = "DIR")]
    out: Option<PathBuf>,
    #[command(flatten)]
    flags: Flags,
}

pub async fn run(mut args: Args) -> Result<Exit> {
    let mut old = Run::open(&args.run)?;
    let before: HashMap<_, _> =
        old.brief_results()?.into_iter().map(|old| (old.trial, old.verdict)).collect();
    if before.is_empty() && batch::Source::open(&old.path)?.is_empty() {
        return Err(Problem::new(format!("{} has no finished trial", args.run.display())));
    }
    args.out.as_deref().map(Writer::check_unused).transpose()?;
    let prompt = old.record.options.prompt.clone();
    let newer = args.manifest.as_deref().map(|file| manifest::load_with(file, None, prompt.as_deref()));
    let newer = newer.transpose()?;
    let cache = Cache::locate()?;
    bundle::restore(&cache, Arc::make_mut(&mut old.record.plan)).await?;
    let (plan, pins) = batch::plan_for_regrade(&old, newer, &session::plain_events())?;
    args.flags.engine = args.flags.engine.or(EngineKind::from_str(&old.record.engine, true).ok());
    let (manifest, models) = match args.manifest {
        Some(file) => (Some(std::path::absolute(file)?), None),
        None => (old.record.options.manifest, old.record.options.models),
    };
    let options = Options { regrade_of: Some(old.path), manifest, models, prompt, ..Options::default() };
    let plan = Arc::new(plan);
    let execution = Execution::new(plan.clone(), cache, &options, &args.flags).await?;
    let record = Record { plan, pins, ..execution.record(options) };
    let default = || execution::default_folder(&format!("{}-regraded", record.plan.name));
    let out = args.out.map_or_else(default, Ok)?;
    let ending = execution.run(Writer::create(&out, record)?, HashSet::new()).await;
    let changes = changes(&before, &ending.results);
    if args.flags.json {
        terminal::note(changes)
    } else {
        terminal::print(changes)
    }
    Ok(ending.conclude())
}

fn changes(before: &HashMap<String, Verdict>, results: &[TrialResult]) -> String {
    let word = |verdict: Verdict| table::colour(verdict).apply_to(verdict.as_str());
    let changed = results.iter().filter_map(|now| {
        let was = *before.get(&now.trial).filter(|was| **was != now.verdict)?;
        let (trial, reason) = (safe_line(&now.trial), safe_line(&now.reason));
        Some(format!("{} {trial}: {} → {}. {reason}", table::mark(now), word(was), word(now.verdict)))
    });
    match changed.collect::<Vec<_>>().as_slice() {
        [] => "No verdict changed.".into(),
        lines => format!("{} changed:\n{}", terminal::count(lines.len(), "verdict"), lines.join("\n")),
    }
}
