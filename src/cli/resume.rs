//! `veridiff resume`

use std::path::PathBuf;
use std::sync::Arc;

use clap::ValueEnum;

use super::Exit;
use super::execution::{Execution, Flags, Notify};
use crate::batch;
use crate::cache::Cache;
use crate::error::Result;
use crate::exchange::bundle;
use crate::sandbox::EngineKind;
use crate::store::Writer;

#[derive(clap::Args)]
#[command(mut_arg("engine", |engine| engine.help("Where sandboxes run [default: where the run started]")))]
pub struct Args {
    /// A run folder
    run: PathBuf,
    #[command(flatten)]
    flags: Flags,
    #[command(flatten)]
    notify: Notify,
    /// Push the trials that are still to run, even if the run was started without --deliver
    #[arg(long)]
    deliver: bool,
}

pub async fn run(mut args: Args) -> Result<Exit> {
    let mut writer = Writer::reopen(&args.run)?;
    let record = &mut writer.run.record;
    let cache = Cache::locate()?;
    bundle::restore(&cache, Arc::make_mut(&mut record.plan)).await?;
    if args.deliver {
        batch::check_delivery(&record.plan).await?;
        record.options.deliver = true;
    }
    args.flags.engine = args.flags.engine.or(EngineKind::from_str(&record.engine, true).ok());
    let mut execution = Execution::new(record.plan.clone(), cache, &record.options, &args.flags).await?;
    execution.notify(&args.notify)?;
    let erred = writer.forget_errors()?;
    let ending = execution.run(writer, erred).await;
    ending.print_table();
    Ok(ending.conclude())
}
