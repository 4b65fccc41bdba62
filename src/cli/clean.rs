//! `veridiff clean`

use std::path::PathBuf;
use std::time::Duration;

use bytesize::ByteSize;

use super::{Exit, session, terminal};
use crate::cache::Cache;
use crate::error::{Problem, Result, blocking};
use crate::manifest::{self, Plan};
use crate::sandbox::{self, EngineKind};

const PATIENCE: Duration = Duration::from_secs(120);

#[derive(clap::Args)]
pub struct Args {
    /// A manifest whose `kubernetes` settings say where to look
    manifest: Option<PathBuf>,
    /// Remove what was unused for longest, until the cache fits [default: $VERIDIFF_CACHE_SIZE, or 10GiB]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    max_size: Option<u64>,
    /// Empty the cache, but for what a running veridiff holds
    #[arg(long, conflicts_with = "max_size")]
    all: bool,
    /// Look for orphans on this engine [default: docker and embedded]
    #[arg(long, value_name = "NAME")]
    engine: Option<EngineKind>,
}

pub async fn run(args: Args) -> Result<Exit> {
    let engines = args.manifest.as_deref().map(manifest::load).transpose()?.map(|plan| plan.engines);
    // With no tasks, so that the engine starts nothing.
    let mut plan = Plan::empty();
    plan.engines.kubernetes = engines.unwrap_or_default().kubernetes;
    let cache = Cache::locate()?;
    let max_size = if args.all { 0 } else { args.max_size.unwrap_or(cache.allowed_size()) };
    let mut orphans = 0;
    for kind in args.engine.map_or(vec![EngineKind::Docker, EngineKind::Embedded], |kind| vec![kind]) {
        let swept = tokio::time::timeout(PATIENCE, sweep(kind, &plan, &cache, max_size == 0)).await;
        match swept.unwrap_or_else(|_| Err(Problem::new(format!("{} does not answer", kind.as_str())))) {
            Ok(count) => orphans += count,
            Err(problem) if args.engine.is_some() => return Err(problem),
            Err(problem) => {
                terminal::note(terminal::safe_line(&format!("skipped {}: {problem}", kind.as_str())))
            }
        }
    }
    let root = terminal::path(cache.root());
    let freed = ByteSize(blocking(move || cache.trim(max_size)).await?);
    let plural = if orphans == 1 { "" } else { "es" };
    terminal::print(format_args!("Removed {orphans} orphaned sandbox{plural}, and freed {freed} in {root}."));
    Ok(Exit::Success)
}

async fn sweep(kind: EngineKind, plan: &Plan, cache: &Cache, images_too: bool) -> Result<usize> {
    let engine = sandbox::open(Some(kind), plan, cache, &session::plain_events()).await?;
    let orphans = engine.sweep().await?;
    if images_too {
        engine.trim().await?;
    }
    engine.shutdown().await;
    Ok(orphans)
}

fn size(text: &str) -> Result<u64, &'static str> {
    manifest::parse_size(text, 1000.0).ok_or("expected a size such as 500MB or 20GiB")
}
