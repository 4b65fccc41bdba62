//! `veridiff doctor`

use std::path::PathBuf;
use std::time::Duration;

use console::style;

use super::terminal::{self, safe_line};
use super::{Exit, session};
use crate::cache::Cache;
use crate::error::{Problem, Result};
use crate::gateway::Gateway;
use crate::manifest::{self, Plan};
use crate::sandbox::{self, EngineKind};
use crate::workspace::git::Git;

const PATIENCE: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub struct Args {
    /// Also check this manifest and its variables, and use its engine settings
    manifest: Option<PathBuf>,
    /// Check this engine alone. A cluster is contacted only when it is named here
    #[arg(long, value_name = "NAME")]
    engine: Option<EngineKind>,
}

pub async fn run(args: Args) -> Result<Exit> {
    let plan = args.manifest.as_deref().map_or_else(|| Ok(Plan::empty()), manifest::load)?;
    let mut ready = report("git", git_version());
    if args.manifest.is_some() {
        ready &= report("manifest", variables(&plan));
    }
    let cache = Cache::locate();
    report("cache", cache.clone().map(|cache| vec![cache.root().display().to_string()]));
    let Ok(cache) = cache else { return Ok(Exit::Incomplete) };
    let mut working = Vec::new();
    for kind in args.engine.map_or(vec![EngineKind::Docker, EngineKind::Embedded], |kind| vec![kind]) {
        if report(kind.as_str(), engine(kind, &plan, &cache).await) {
            working.push(kind.as_str());
        }
    }
    match working.first().filter(|_| ready) {
        Some(name) => terminal::print(format_args!("\nReady to run on the {name} engine.")),
        None => terminal::print("\nNot ready to run."),
    }
    Ok(if ready && !working.is_empty() { Exit::Success } else { Exit::Incomplete })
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

async fn engine(kind: EngineKind, plan: &Plan, cache: &Cache) -> Result<Vec<String>> {
    let engine = sandbox::open(Some(kind), plan, cache, &session::plain_events()).await?;
    let checked = tokio::time::timeout(PATIENCE, engine.check()).await;
    let _ = tokio::time::timeout(PATIENCE, engine.shutdown()).await;
    checked.map_err(|_| Problem::new("it does not answer"))?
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
