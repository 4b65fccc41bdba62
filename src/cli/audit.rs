//! `veridiff audit`

use std::path::{Path, PathBuf};

use futures_util::{StreamExt, stream};
use serde_json::json;

use super::engine::EngineFlag;
use super::{Exit, session, terminal};
use crate::batch;
use crate::cache::{Cache, Lease};
use crate::error::Result;
use crate::exchange::bundle;
use crate::manifest::{self, Task};
use crate::trial::Resources;
use crate::trial::audit::{self, Audit};

#[derive(clap::Args)]
pub struct Args {
    /// A manifest, or a bundle
    manifest: PathBuf,
    /// Runs of each check on each tree, to find the flaky ones [default: 2, and up to 9 while they are quick]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=1000))]
    repeat: Option<u32>,
    /// Only the tasks whose id matches; may be repeated
    #[arg(long, value_name = "GLOB")]
    task: Vec<String>,
    /// Tasks at a time [default: the number of CPUs]
    #[arg(long, short, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=4096))]
    jobs: Option<u16>,
    #[command(flatten)]
    engine: EngineFlag,
    /// Keep the checks' logs in this folder
    #[arg(long, short, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Print each task's audit as a line of JSON
    #[arg(long)]
    json: bool,
}

pub async fn run(args: Args) -> Result<Exit> {
    let (cache, events) = (Cache::locate()?, session::plain_events());
    let mut plan = match bundle::is_bundle(&args.manifest) {
        true => bundle::open(&cache, &args.manifest, &events).await?,
        false => manifest::load(&args.manifest)?,
    };
    // No agent runs, so none needs its key.
    plan.agents.clear();
    batch::select(&mut plan, &args.task, &[], &[])?;
    manifest::require_variables(&plan)?;
    let engine = args.engine.open(&plan, &cache, &events).await?;
    let scratch = cache.scratch()?;
    let resources = Resources::new(plan, engine, cache, events, None)?;
    let exit = tokio::select! {
        exit = audit_all(&resources, &args, args.out.as_deref().unwrap_or(scratch.path())) => exit,
        () = session::interrupted() => Exit::Interrupted,
    };
    resources.shutdown().await;
    Ok(exit)
}

async fn audit_all(resources: &Resources, args: &Args, logs: &Path) -> Exit {
    let tasks = &resources.plan.tasks;
    let audits = stream::iter(tasks.iter().enumerate()).map(async |(at, task)| {
        let name: String =
            task.id.chars().map(|c| if c.is_alphanumeric() { c } else { '-' }).take(60).collect();
        let logs = logs.join(format!("{}-{name}", at + 1));
        (task, Lease::over(Box::pin(audit::audit(resources, task, args.repeat, &logs))).await)
    });
    let mut audits = std::pin::pin!(audits.buffered(session::jobs(args.jobs)));
    let (mut sound, mut erred) = (0, 0);
    while let Some((task, audit)) = audits.next().await {
        if args.json {
            print_json(task, &audit)
        } else {
            print_text(task, &audit)
        }
        sound += usize::from(audit.as_ref().is_ok_and(Audit::is_sound));
        erred += usize::from(audit.is_err());
    }
    terminal::note(format_args!("{sound} of {} passed the audit", terminal::count(tasks.len(), "task")));
    match (erred, sound == tasks.len()) {
        (0, true) => Exit::Success,
        (0, false) => Exit::Incomplete,
        _ => Exit::Errors,
    }
}

fn print_text(task: &Task, audit: &Result<Audit>) {
    let id = terminal::safe_line(&task.id);
    match audit {
        Ok(audit) => {
            terminal::print(format_args!("{} {id}", if audit.is_sound() { "✅" } else { "❌" }));
            let notes = audit.notes.iter().map(|note| format!("note: {note}"));
            for line in audit.problems.iter().cloned().chain(notes) {
                terminal::print(format_args!("   {}", terminal::safe_line(&line)));
            }
        }
        Err(problem) => {
            terminal::print(format_args!("❌ {id}\n   error: {}", terminal::safe_line(&problem.sentence())));
        }
    }
}

fn print_json(task: &Task, audit: &Result<Audit>) {
    let empty = Audit::default();
    let found = audit.as_ref().unwrap_or(&empty);
    terminal::print(json!({
        "task": task.id,
        "sound": audit.as_ref().is_ok_and(Audit::is_sound),
        "problems": found.problems,
        "notes": found.notes,
        "error": audit.as_ref().err().map(|problem| problem.sentence()),
    }));
}
