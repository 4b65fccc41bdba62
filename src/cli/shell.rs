//! `veridiff shell`

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use clap::ValueEnum;

use super::progress::Progress;
use super::session::{self, Interrupts};
use super::terminal::{self, safe_line};
use super::{Exit, keyboard, logging};
use crate::batch;
use crate::cache::Cache;
use crate::error::{Problem, Result};
use crate::event::{self, Event, Step};
use crate::exchange::bundle;
use crate::manifest::{self, Command, Plan, State};
use crate::sandbox::terminal::{Start, attach};
use crate::sandbox::{self, EngineKind, Sandbox};
use crate::store::Run;
use crate::trial::Visit;

const BEST_SHELL: &str = "command -v bash >/dev/null && exec bash; exec sh";

#[derive(clap::Args)]
pub struct Args {
    /// A run folder, or a manifest or bundle
    #[arg(value_name = "RUN|MANIFEST")]
    source: PathBuf,
    /// The run's trial, whose patch is applied; or the manifest's task, for its baseline
    #[arg(value_name = "TRIAL|TASK")]
    name: Option<String>,
    /// Lay the task's `hidden` files over the tree, as the checks see it
    #[arg(long)]
    hidden: bool,
    /// Where the sandbox runs [default: where the run ran, or as for `run`]
    #[arg(long, value_name = "NAME")]
    engine: Option<EngineKind>,
    /// Run this in place of a shell, and exit with its status
    #[arg(last = true)]
    command: Vec<String>,
}

pub async fn run(mut args: Args) -> Result<Exit> {
    let cache = Cache::locate()?;
    let (plan, mut visit) = match Run::is_at(&args.source) {
        true => of_run(&mut args, &cache).await?,
        false => of_manifest(&args, &cache).await?,
    };
    if args.hidden && visit.task.hidden.is_none() {
        return Err(Problem::new(format!("task `{}` has no `hidden`", visit.task.id)));
    }
    visit.task.hidden.take_if(|_| !args.hidden);
    manifest::require_variables(&Plan { tasks: vec![visit.task.clone()], ..Plan::empty() })?;

    let progress = Progress::new(false);
    let engine = sandbox::open(args.engine, &plan, &cache, &progress.events()).await?;
    logging::hide(engine.secrets());
    let events = event::logged_and_masked(progress.events(), Arc::new(engine.secrets().clone()));
    let mut interrupts = Interrupts::listen()?;
    let session = async {
        let (id, is_patched) = (visit.task.id.clone(), visit.patch.is_some());
        progress.start(0, 0);
        events.emit(Event::StepStarted { trial: id.clone(), step: Step::Baseline });
        let (_workspace, mut sandbox) =
            events.reporting(&id, visit.start(&plan, &engine, &cache, &events)).await?;
        progress.finish();
        if args.command.is_empty() && keyboard::size().is_some() {
            let tree = if is_patched { "with the trial's patch" } else { "on its baseline" };
            terminal::note(format_args!("Task {}, {tree}. Nothing is kept; `exit` leaves.", safe_line(&id)));
        }
        interact(&mut sandbox, args.command).await
    };
    let exit = tokio::select! {
        status = session => status.map(Exit::Status),
        () = interrupts.next() => Ok(Exit::Interrupted),
    };
    progress.finish();
    // No run folder keeps what a failed `setup` or service printed.
    if let Some(log) = exit.as_ref().err().and_then(|problem| problem.log.as_ref()) {
        let log = String::from_utf8_lossy(log);
        terminal::note(terminal::safe(
            engine.secrets().mask_text(&console::strip_ansi_codes(&log)).trim_end(),
        ));
    }
    engine.shutdown().await;
    exit
}

async fn of_run(args: &mut Args, cache: &Cache) -> Result<(Arc<Plan>, Visit)> {
    let mut run = Run::open(&args.source)?;
    bundle::restore(cache, Arc::make_mut(&mut run.record.plan)).await?;
    let result = match &args.name {
        Some(name) => run.find(name)?,
        None => the_only("finished trial", &args.source, run.brief_results()?, |result| &result.trial)?,
    };
    args.engine = args.engine.or(EngineKind::from_str(&run.record.engine, true).ok());
    let visit = Visit::to_trial(&run, &result, cache).await?;
    if visit.task.state == State::Container {
        terminal::warn(&Problem::new("what the agent did outside the clone went with its container"));
    } else if visit.patch.is_none() {
        terminal::warn(&Problem::new(format!("{} left no changes, so this is its baseline", result.trial)));
    }
    Ok((run.record.plan, visit))
}

async fn of_manifest(args: &Args, cache: &Cache) -> Result<(Arc<Plan>, Visit)> {
    let mut plan = match bundle::is_bundle(&args.source) {
        true => bundle::open(cache, &args.source, &session::plain_events()).await?,
        false => manifest::load(&args.source)?,
    };
    if let Some(name) = &args.name {
        let ids = || plan.tasks.iter().map(|task| task.id.as_str());
        let is_exact = ids().any(|id| id == name);
        let fitting = ids().filter(|id| if is_exact { id == name } else { id.contains(name.as_str()) });
        let fitting: HashSet<_> = fitting.map(String::from).collect();
        if fitting.is_empty() {
            let problem = Problem::new(format!("{} has no task `{name}`", args.source.display()));
            return Err(Problem { help: manifest::did_you_mean(name, ids()), ..problem });
        }
        batch::keep_tasks(&mut plan, &fitting);
    }
    let task = the_only("task", &args.source, plan.tasks.iter().collect(), |task| &task.id)?.clone();
    Ok((Arc::new(plan), Visit::to_baseline(task)))
}

fn the_only<T>(kind: &str, source: &Path, mut all: Vec<T>, name: impl Fn(&T) -> &String) -> Result<T> {
    if all.len() > 1 {
        let names: Vec<_> = all.iter().take(8).map(|it| name(it).as_str()).collect();
        let more = if all.len() > names.len() { ", …" } else { "" };
        return Err(Problem::new(format!("{} has {}", source.display(), terminal::count(all.len(), kind)))
            .help(format!("name one of them: {}{more}", names.join(", "))));
    }
    all.pop().ok_or_else(|| Problem::new(format!("{} has no {kind}", source.display())))
}

async fn interact(sandbox: &mut Sandbox, command: Vec<String>) -> Result<u8> {
    let argv = match command.as_slice() {
        [] => Command::Shell(BEST_SHELL.into()).argv(),
        [script] if script.contains(char::is_whitespace) => Command::Shell(script.clone()).argv(),
        _ => command,
    };
    let start = Start { argv, terminal: keyboard::size() };
    let _raw = start.terminal.map(|_| keyboard::Raw::enter()).transpose()?;
    if start.terminal.is_some() {
        for (name, value) in [("TERM", keyboard::family()), ("PS1", "sandbox:$PWD$ ")] {
            sandbox.env.entry(name.into()).or_insert(value.into());
        }
    }
    let input = keyboard::listen(start.terminal.is_some())?;
    attach(sandbox, &start, Visit::LONGEST, input, keyboard::show).await
}
