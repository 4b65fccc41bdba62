//! `veridiff check`

mod hook;
mod projects;
mod settings;
mod summary;
mod work;

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use self::settings::Settings;
pub(super) use self::settings::{has_its_tools, is_on_path, programs};
use self::work::Work;
use super::progress::Progress;
use super::{Exit, logging, session, terminal};
use crate::batch;
use crate::cache::{Cache, remove_tree};
use crate::error::{Problem, Result, blocking_here};
use crate::manifest::{self, Plan};
use crate::sandbox::{self, EngineKind};
use crate::secrets::Secrets;
use crate::store::{Options, Record, Writer};
use crate::trial::{Conclusion, Resources, existing};
use crate::workspace::{Patch, Sources};

/// The folder of the cache that holds the evidence of checks with no `--out`.
const KEPT: &str = "checks";
const KEPT_FOR: Duration = Duration::from_secs(7 * 24 * 60 * 60);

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
    /// Where sandboxes run [default: docker where a daemon answers, else embedded]
    #[arg(long, value_name = "NAME")]
    engine: Option<EngineKind>,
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

struct Judged {
    conclusion: Conclusion,
    run: PathBuf,
    exit: Exit,
    /// What its author should be told, if it falls short.
    feedback: String,
}

pub async fn run(args: Args) -> Result<Exit> {
    if args.hook.is_some() {
        return Ok(hook::run(&args).await);
    }
    args.out.as_deref().map(Writer::check_unused).transpose()?;
    let (cache, progress) = (Cache::locate()?, Progress::new(false));
    let ready = ready(&args, args.path.as_deref().unwrap_or(Path::new(".")), &cache, &progress).await??;
    summary::announce(&ready);
    progress.start(0, 0);
    let judged = judge(&args, &ready, cache, &progress).await;
    progress.finish();
    let Some(judged) = judged? else { return Ok(Exit::Interrupted) };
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

/// None if the user interrupts it.
async fn judge(args: &Args, ready: &Ready, cache: Cache, progress: &Progress) -> Result<Option<Judged>> {
    let (plan, events) = (Arc::new(ready.settings.plan.clone()), progress.events());
    logging::hide(&Secrets::of(&plan));
    manifest::require_variables(&plan)?;
    let engine = sandbox::open(args.engine, &plan, &cache, &events).await?;
    let record = Record::new(plan.clone(), engine.kind().as_str().into(), Options::default());
    let out = args.out.clone().unwrap_or_else(|| blocking_here(|| folder_in(&cache)));
    let resources = Resources::new(plan.clone(), engine, cache, events, None)?;
    let writer = blocking_here(|| Writer::create(&out, record))?;
    logging::keep_in(&writer.run.path)?;
    let trial = batch::trials_of(&plan, 0).next().ok_or_else(|| Problem::new("there is no trial"))?;
    let is_part = ready.work.left_out.is_some();
    let judging = existing::judge(&resources, &writer, &trial, &ready.patch, &ready.tree, is_part);
    let judging = resources.events.reporting(&trial.id, judging);
    let sweeping = tokio::time::timeout(sandbox::patience(), resources.engine.sweep());
    let concluded = tokio::select! {
        (concluded, _) = async { tokio::join!(judging, sweeping) } => Some(concluded),
        () = session::interrupted() => None,
    };
    resources.shutdown().await;
    let Some(conclusion) = concluded.transpose()? else { return Ok(None) };
    Ok(Some(Judged {
        exit: Exit::of([conclusion.result.verdict], plan.fail_on),
        feedback: existing::feedback(&resources, &writer, &conclusion).await,
        run: writer.run.path.clone(),
        conclusion,
    }))
}

/// A new run folder that is not in the user's tree. Old ones make way.
fn folder_in(cache: &Cache) -> PathBuf {
    let kept = cache.root().join(KEPT);
    for old in fs::read_dir(&kept).into_iter().flatten().flatten() {
        if old.metadata().and_then(|it| it.modified()).is_ok_and(|time| time + KEPT_FOR < SystemTime::now()) {
            let _ = remove_tree(&old.path());
        }
    }
    kept.join(&uuid::Uuid::new_v4().simple().to_string()[..10])
}
