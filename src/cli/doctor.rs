//! `veridiff doctor`

use std::path::{Path, PathBuf};
use std::time::Duration;

use console::style;
use futures_util::future::join_all;

use super::terminal::{self, safe_line};
use super::{Exit, session};
use crate::batch;
use crate::cache::Cache;
use crate::error::{Context, Problem, Result};
use crate::gateway::Gateway;
use crate::image::daemon;
use crate::manifest::{self, Plan, Task};
use crate::sandbox::{self, EngineKind};
use crate::verify::Programs;
use crate::workspace::git::Git;

const PATIENCE: Duration = Duration::from_secs(60);
/// Each takes a sandbox, and perhaps an image to pull.
const MOST_TRIED: usize = 10;

#[derive(clap::Args)]
pub struct Args {
    /// Also check this manifest and its variables, try its models and its tasks' programs, and use its engine settings
    manifest: Option<PathBuf>,
    /// Check this engine alone. A cluster is contacted only when it is named here
    #[arg(long, value_name = "NAME")]
    engine: Option<EngineKind>,
}

pub async fn run(args: Args) -> Result<Exit> {
    let plan = args.manifest.as_deref().map_or_else(|| Ok(Plan::empty()), load)?;
    let mut ready = report("git", git_version());
    if args.manifest.is_some() {
        ready &= report("manifest", variables(&plan));
    }
    let models_work = !ready || try_models(&plan).await?;
    let cache = Cache::locate();
    report("cache", cache.clone().map(|cache| vec![cache.root().display().to_string()]));
    let Ok(cache) = cache else { return Ok(Exit::Incomplete) };
    let mut working = Vec::new();
    for kind in args.engine.map_or(vec![EngineKind::Docker, EngineKind::Embedded], |kind| vec![kind]) {
        if report(kind.as_str(), engine(kind, &plan, &cache).await) {
            working.push(kind);
        }
    }
    if let Some(kind) = working.first().filter(|_| ready) {
        ready = try_tasks(*kind, &plan, &cache).await?;
    }
    ready &= models_work;
    batch::warnings(&plan).iter().for_each(terminal::warn);
    // `run` takes a daemon that answers, without trying a sandbox first.
    if args.engine.is_none() && working == [EngineKind::Embedded] && daemon::answering().await.is_some() {
        terminal::print(
            "\nNot ready to run: the default engine is docker. Mend it, or pass --engine embedded.",
        );
        return Ok(Exit::Incomplete);
    }
    match working.first().filter(|_| ready) {
        Some(kind) => terminal::print(format_args!("\nReady to run on the {} engine.", kind.as_str())),
        None => terminal::print("\nNot ready to run."),
    }
    Ok(if ready && !working.is_empty() { Exit::Success } else { Exit::Incomplete })
}

/// A manifest with no tasks is tried as `run --prompt` would use it.
fn load(file: &Path) -> Result<Plan> {
    manifest::load(file)
        .or_else(|problem| manifest::load_with(file, None, Some("defaults")).map_err(|_| problem))
}

fn git_version() -> Result<Vec<String>> {
    let version = Git::isolated(&std::env::temp_dir()).arg("--version").run();
    Ok(vec![String::from_utf8_lossy(&version.map_err(|problem| problem.help("install git"))?).into()])
}

fn variables(plan: &Plan) -> Result<Vec<String>> {
    manifest::require_variables(plan)?;
    Gateway::new(&plan.models, None)?;
    Ok(vec![format!("{}, and every variable is set", terminal::count(plan.tasks.len(), "task"))])
}

/// One small tool call each.
async fn try_models(plan: &Plan) -> Result<bool> {
    let gateway = Gateway::new(&plan.models, None)?;
    let try_model = async |name: &str| {
        let has_agent = plan.agents.iter().any(|agent| agent.models.iter().any(|model| model == name));
        let only_reviews = !has_agent && manifest::used_models(plan).any(|model| model == name);
        let tried = gateway.try_model(name, !only_reviews).await?;
        let did = if tried.called_tool { "called a tool" } else { "answered" };
        let mut lines = vec![format!("`{name}` {did} in {:.1}s", tried.took.as_secs_f64())];
        lines.extend(
            (!tried.reports_usage).then(|| "It reports no usage, so tokens and cost will be unknown".into()),
        );
        Ok(lines)
    };
    let outcomes = join_all(plan.models.iter().map(|model| try_model(&model.name))).await;
    Ok(outcomes.into_iter().map(|outcome| report("model", outcome)).filter(|works| !works).count() == 0)
}

async fn engine(kind: EngineKind, plan: &Plan, cache: &Cache) -> Result<Vec<String>> {
    let engine = sandbox::open(Some(kind), plan, cache, &session::plain_events()).await?;
    let checked = tokio::time::timeout(PATIENCE, engine.check()).await;
    let _ = tokio::time::timeout(PATIENCE, engine.shutdown()).await;
    checked.map_err(|_| Problem::new("it does not answer"))?
}

/// One task stands for all that have its sandbox and its programs.
async fn try_tasks(kind: EngineKind, plan: &Plan, cache: &Cache) -> Result<bool> {
    if plan.tasks.is_empty() {
        return Ok(true);
    }
    let events = session::plain_events();
    let engine = sandbox::open(Some(kind), plan, cache, &events).await?;
    let (mut tried, mut all_work) = (Vec::<(&Task, Programs)>::new(), true);
    for task in &plan.tasks {
        let programs = Programs::of(task);
        let is_alike = |other: &Task| {
            (&other.image, other.platform, &other.tools) == (&task.image, task.platform, &task.tools)
                && (&other.user, &other.mounts, &other.workdir) == (&task.user, &task.mounts, &task.workdir)
        };
        if tried.iter().any(|(other, its)| is_alike(other) && *its == programs) {
            continue;
        }
        if tried.len() == MOST_TRIED {
            terminal::print(format_args!("   Tasks from `{}` on were not tried.", safe_line(&task.id)));
            break;
        }
        let name = format!("`{}`", task.id);
        let found = programs.try_out(task, &*engine, cache, &events).await.context(|| &name);
        all_work &= report("task", found.map(|lines| [vec![name], lines].concat()));
        tried.push((task, programs));
    }
    engine.shutdown().await;
    Ok(all_work)
}

fn report(subject: &str, outcome: Result<Vec<String>>) -> bool {
    let passed = outcome.is_ok();
    let lines = outcome.unwrap_or_else(|problem| [problem.message].into_iter().chain(problem.help).collect());
    let lines: Vec<_> = lines.iter().map(|line| safe_line(line)).collect();
    let subject = style(format!("{subject:10}")).bold();
    let text = lines.join(&format!("\n{:14}", ""));
    terminal::print(format_args!("{} {subject} {text}", if passed { "✅" } else { "❌" }));
    passed
}
