//! `veridiff check`

mod hook;
mod judging;
mod projects;
mod settings;
mod summary;
mod work;

use std::path::{Path, PathBuf};

use self::judging::{Judged, Judging};
use self::settings::Settings;
pub(super) use self::settings::{has_its_tools, is_on_path, programs};
use self::work::Work;
use super::engine::EngineFlag;
use super::progress::Progress;
use super::{Exit, terminal};
use crate::cache::Cache;
use crate::error::{Result, blocking_here};
use crate::manifest::Plan;
use crate::store::Writer;
use crate::workspace::{Patch, Sources};

#[derive(Clone, clap::Args)]
pub struct Args {
    /// The repository, or a project's folder in it [default: here]
    path: Option<PathBuf>,
    /// What to compare with [default: HEAD for a dirty tree, else the merge base with the default branch]
    #[arg(long, value_name = "REV")]
    base: Option<String>,
    /// Judge this commit, in place of the working tree
    #[arg(long, value_name = "REV")]
    head: Option<String>,
    /// Judge this diff, in place of the working tree; - is stdin
    #[arg(long, value_name = "FILE", conflicts_with = "head")]
    patch: Option<PathBuf>,
    /// The command that runs the tests; may be repeated [default: by the project's files]
    #[arg(long, value_name = "COMMAND", value_parser = not_blank)]
    run: Vec<String>,
    /// The command that installs the dependencies, with the network; '' for none [default: by the project's files]
    #[arg(long, value_name = "COMMAND")]
    setup: Option<String>,
    /// Take the settings from this manifest's `defaults` [default: veridiff.yaml as it is at the base]
    #[arg(long, value_name = "FILE")]
    manifest: Option<PathBuf>,
    #[command(flatten)]
    engine: EngineFlag,
    /// The run folder, with the evidence [default: in the cache, for a week]
    #[arg(long, short, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Print the result as one line of JSON
    #[arg(long)]
    json: bool,
    /// Act as this agent's stop hook, and send it back while its work falls short
    #[arg(long, value_name = "AGENT", conflicts_with_all = ["json", "out", "patch"])]
    hook: Option<hook::Agent>,
}

pub(super) fn not_blank(text: &str) -> Result<String, &'static str> {
    if text.trim().is_empty() { Err("it is empty") } else { Ok(text.into()) }
}

/// Work that has met no bad input.
struct Ready {
    work: Work,
    settings: Settings,
    patch: Patch,
    /// The base's files.
    tree: PathBuf,
}

pub async fn run(args: Args) -> Result<Exit> {
    if args.hook.is_some() {
        return Ok(hook::run(&args).await);
    }
    args.out.as_deref().map(Writer::check_unused).transpose()?;
    let (cache, progress) = (Cache::locate()?, Progress::new(false));
    let path = args.path.as_deref().unwrap_or(Path::new("."));
    let ready = ready(&args, path, &cache, &progress).await??;
    summary::announce(&ready);
    progress.start(0, 0);
    let judged = Judging { args: &args, path, cache: &cache, progress: &progress }.run(ready).await;
    progress.finish();
    let Some((ready, judged)) = judged? else { return Ok(Exit::Interrupted) };
    match args.json {
        true => terminal::print(serde_json::to_string(&judged.conclusion.result)?),
        false => summary::print(&judged.conclusion),
    }
    summary::advise(&ready, &judged);
    Ok(judged.exit)
}

/// The inner error says that nothing has changed.
async fn ready(args: &Args, path: &Path, cache: &Cache, progress: &Progress) -> Result<Result<Ready>> {
    let work = blocking_here(|| Work::find(args, path, cache))?;
    if work.is_empty() {
        return Ok(Err(work.nothing_changed()));
    }
    let written = blocking_here(|| settings::Written::find(args, &work))?;
    let (sources, events) = (Sources::new(cache, &Plan::empty()), progress.events());
    let tree_at = |commit| sources.tree_at(&work.repository.top, commit, &written.task.lfs_skip, &events);
    let tree = tree_at(&work.base.commit).await?;
    let head = match &work.head {
        Some(head) => tree_at(&head.commit).await?,
        None => work.repository.top.clone(),
    };
    let tip = match &work.sparse {
        Some((tip, _)) => tree_at(&tip.commit).await?,
        None => head.clone(),
    };
    blocking_here(|| {
        let patch = work.patch(&tree, &head, &tip, &written.task.ignore, cache)?;
        if patch.files.is_empty() {
            return Ok(Err(work.nothing_changed()));
        }
        let settings = written.complete(args, &work, &tree, &patch)?;
        Ok(Ok(Ready { work, settings, patch, tree }))
    })
}
