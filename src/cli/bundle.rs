//! `veridiff bundle`

use std::path::PathBuf;

use bytesize::ByteSize;

use super::Exit;
use super::session::{Selection, interrupted, plain_events};
use super::terminal::{count, note, print, safe, safe_line};
use crate::cache::Cache;
use crate::error::{Problem, Result};
use crate::event::{Event, Events};
use crate::exchange::bundle;
use crate::manifest;
use crate::sandbox::{self, EngineKind};

#[derive(clap::Args)]
pub struct Args {
    /// The manifest to pack
    manifest: PathBuf,
    /// The file to write
    #[arg(long, short, alias = "out", value_name = "FILE")]
    output: PathBuf,
    /// The engine that runs each `setup`. The bundle runs on docker and embedded alike
    #[arg(long, env = "VERIDIFF_ENGINE")]
    engine: Option<EngineKind>,
    #[command(flatten)]
    selection: Selection,
}

pub async fn run(args: Args) -> Result<Exit> {
    let mut plan = manifest::load(&args.manifest)?;
    args.selection.apply(&mut plan)?;
    if (args.output.exists() && !args.output.is_file())
        || args.output.canonicalize().ok() == args.manifest.canonicalize().ok()
    {
        return Err(Problem::new(format!("the bundle cannot replace {}", args.output.display()))
            .help("name a file such as tasks.tar in --output"));
    }
    let (cache, warnings, tasks) = (Cache::locate()?, plain_events(), plan.tasks.len());
    let events = Events::new(move |event| match event {
        Event::StepStarted { trial, .. } => note(format!("preparing {}", safe_line(&trial))),
        other => warnings.emit(other),
    });
    let engine = sandbox::open(args.engine, &plan, &cache, &events).await?;
    let made = tokio::select! {
        made = bundle::make(plan, &engine, &cache, &events, &args.output) => Some(made),
        () = interrupted() => None,
    };
    engine.shutdown().await;
    let Some(sum) = made.transpose()? else { return Ok(Exit::Interrupted) };
    let size = ByteSize(args.output.metadata()?.len());
    note(format!("bundled {} in {size}; its SHA-256 is", count(tasks, "task")));
    print(safe(&format!("{sum}  {}", args.output.display())));
    Ok(Exit::Success)
}
