//! `veridiff resume`

use std::path::{PathBuf, absolute};
use std::sync::Arc;

use clap::ValueEnum;

use super::execution::{Execution, Flags, Notify};
use super::{Exit, session};
use crate::batch;
use crate::cache::Cache;
use crate::error::Result;
use crate::exchange::bundle;
use crate::manifest;
use crate::sandbox::EngineKind;
use crate::store::Writer;

#[derive(clap::Args)]
#[command(mut_arg("engine", |engine| engine.help("Where sandboxes run [default: where the run started]")))]
pub struct Args {
    /// A run folder
    run: PathBuf,
    /// Take the settings of what is still to be judged from this manifest
    #[arg(long, value_name = "FILE")]
    manifest: Option<PathBuf>,
    /// A file whose models replace that manifest's
    #[arg(long, value_name = "FILE", requires = "manifest")]
    models: Option<PathBuf>,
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
    if let Some(file) = &args.manifest {
        let models = args.models.as_deref().map(manifest::load_models).transpose()?;
        let newer = manifest::load_with(file, models, writer.run.record.options.prompt.as_deref())?;
        let (plan, pins) = batch::mended_plan(&writer.run, newer, &session::plain_events())?;
        batch::check_plan(&plan)?;
        let record = &mut writer.run.record;
        (record.plan, record.pins) = (Arc::new(plan), pins);
        record.options.manifest = Some(absolute(file)?);
        record.options.models = args.models.map(absolute).transpose()?;
    }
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
    if args.manifest.is_some() || args.deliver {
        writer.save_record()?;
    }
    let ending = execution.run(writer, erred).await;
    ending.print_table();
    Ok(ending.conclude())
}
