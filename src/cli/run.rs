//! `veridiff run`

use std::collections::HashSet;
use std::path::{PathBuf, absolute};
use std::sync::Arc;

use serde_json::json;

use super::execution::{self, Execution, Flags, Notify};
use super::session::{self, Selection};
use super::{Exit, terminal};
use crate::batch;
use crate::cache::Cache;
use crate::error::{Problem, Result};
use crate::exchange::bundle;
use crate::manifest::{self, DEFAULT_FILE, Plan};
use crate::store::{Options, Run, Writer};

#[derive(clap::Args)]
pub struct Args {
    /// A manifest, or a bundle
    #[arg(default_value = DEFAULT_FILE)]
    manifest: PathBuf,
    /// Run this one task with the manifest's `defaults`, in place of its tasks
    #[arg(long, short, value_name = "TEXT", allow_hyphen_values = true, conflicts_with_all = ["task", "failed_in"])]
    prompt: Option<String>,
    /// Only the tasks that have no complete trial in that run
    #[arg(long, value_name = "RUN")]
    failed_in: Option<PathBuf>,
    /// The run folder [default: veridiff-runs/NAME-TIME]
    #[arg(long, short, value_name = "DIR")]
    out: Option<PathBuf>,
    #[command(flatten)]
    flags: Flags,
    /// Samples of each trial, in place of the manifest's `attempts`
    #[arg(long, value_name = "N")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=i64::from(manifest::MAX_ATTEMPTS)))]
    attempts: Option<u32>,
    #[command(flatten)]
    selection: Selection,
    /// Check the manifest and list the trials; start nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Push each complete trial whose task has `deliver`
    #[arg(long)]
    deliver: bool,
    #[command(flatten)]
    notify: Notify,
    /// A file whose models replace the manifest's
    #[arg(long, value_name = "FILE")]
    models: Option<PathBuf>,
    /// Answer model calls from that run's recording
    #[arg(long, value_name = "RUN")]
    replay: Option<PathBuf>,
}

pub async fn run(mut args: Args) -> Result<Exit> {
    let replay = args.replay.as_ref().map(Run::open).transpose()?.map(|run| run.path);
    if let Some(out) = args.out.as_ref().filter(|_| !args.dry_run) {
        Writer::check_unused(out)?;
    }
    let failed_in = args.failed_in.as_ref().map(Run::open).transpose()?;
    if let Some(earlier) = &failed_in {
        args.prompt.clone_from(&earlier.record.options.prompt);
    }
    let mut plan = plan(&args).await?;
    if let Some(earlier) = &failed_in {
        batch::select_failed(&mut plan, earlier, &session::plain_events())?;
        if plan.tasks.is_empty() {
            let earlier = terminal::path(&earlier.path);
            terminal::note(format_args!("No task is left: they were complete in {earlier}."));
            return Ok(Exit::Success);
        }
    }
    batch::check_plan(&plan)?;
    if args.deliver {
        batch::check_delivery(&plan).await?;
    }
    batch::warnings(&plan).iter().for_each(terminal::warn);
    if args.dry_run {
        list(&plan, args.flags.json);
        return Ok(Exit::Success);
    }
    let (manifest, models) = (Some(absolute(&args.manifest)?), args.models.map(absolute).transpose()?);
    let options =
        Options { deliver: args.deliver, replay, manifest, models, prompt: args.prompt, regrade_of: None };
    let mut execution = Execution::new(Arc::new(plan), Cache::locate()?, &options, &args.flags).await?;
    execution.notify(&args.notify)?;
    let record = execution.record(options);
    let out = args.out.map_or_else(|| execution::default_folder(&record.plan.name), Ok)?;
    let ending = execution.run(Writer::create(&out, record)?, HashSet::new()).await;
    ending.print_table();
    Ok(ending.conclude())
}

async fn plan(args: &Args) -> Result<Plan> {
    if args.manifest.as_os_str() == DEFAULT_FILE && !args.manifest.exists() {
        return Err(Problem::new(format!("there is no {DEFAULT_FILE} in this folder"))
            .help("name a manifest, or write one with `veridiff init`"));
    }
    if args.prompt.as_ref().is_some_and(|prompt| prompt.trim().is_empty()) {
        return Err(Problem::new("--prompt is empty").help("say what the agent is to do"));
    }
    let models = args.models.as_deref().map(manifest::load_models).transpose()?;
    let mut plan = if bundle::is_bundle(&args.manifest) {
        if args.prompt.is_some() {
            return Err(Problem::new("--prompt needs a manifest's `defaults`, and a bundle has none"));
        }
        let mut plan = bundle::open(&Cache::locate()?, &args.manifest, &session::plain_events()).await?;
        models.map(|models| manifest::replace_models(&mut plan, models)).transpose()?;
        plan
    } else {
        manifest::load_with(&args.manifest, models, args.prompt.as_deref())?
    };
    plan.attempts = args.attempts.unwrap_or(plan.attempts);
    args.selection.apply(&mut plan)?;
    Ok(plan)
}

fn list(plan: &Plan, as_json: bool) {
    for trial in batch::all_trials(plan) {
        if as_json {
            terminal::print(json!({
                "trial": trial.id,
                "task": plan.tasks[trial.task].id,
                "agent": plan.agents[trial.agent].name,
                "model": trial.model,
                "attempt": trial.attempt,
            }));
        } else {
            terminal::print(trial.id);
        }
    }
    let (trials, tasks) = (batch::trial_count(plan), plan.tasks.len());
    let (trials, tasks) = (terminal::count(trials, "trial"), terminal::count(tasks, "task"));
    terminal::note(format_args!("{trials} of {tasks}; nothing was run"));
}
