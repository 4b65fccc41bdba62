//! `veridiff import git`

use std::collections::BTreeMap;
use std::path::PathBuf;

use console::style;

use super::engine::EngineFlag;
use super::progress::Progress;
use super::terminal::{self, count, note, safe_line};
use super::{Exit, check, session};
use crate::cache::Cache;
use crate::error::{Problem, Result, blocking_here};
use crate::exchange::Draft;
use crate::exchange::history::{Found, Importer, Options, Why};
use crate::manifest::{self, Network};
use crate::trial::Resources;
use crate::verify::run_checks;

#[derive(clap::Args)]
pub struct Args {
    /// The repository, a project's folder in it, or its URL
    #[arg(value_parser = check::not_blank)]
    repo: String,
    /// Go back until there are this many tasks
    #[arg(long, value_name = "N", default_value_t = 50, value_parser = clap::value_parser!(u16).range(1..))]
    limit: u16,
    /// Only the commits after this one
    #[arg(long, value_name = "REV")]
    since: Option<String>,
    /// The command that runs the tests; may be repeated [default: by the manifest, else by each commit's files]
    #[arg(long, value_name = "COMMAND", value_parser = check::not_blank)]
    run: Vec<String>,
    /// The command that installs the dependencies, with the network; '' for none [default: as for --run]
    #[arg(long, value_name = "COMMAND")]
    setup: Option<String>,
    /// Take the settings from this manifest's `defaults` [default: the repository's veridiff.yaml]
    #[arg(long, value_name = "FILE")]
    manifest: Option<PathBuf>,
    /// Runs of the tests before and after each commit, to find the flaky ones [default: 3, and up to 9 after it while they are quick]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=1000))]
    repeat: Option<u32>,
    /// Mark an unfair task with `x-unfair`, and keep it
    #[arg(long)]
    keep_unfair: bool,
    /// Commits at a time [default: the number of CPUs]
    #[arg(long, short, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=4096))]
    jobs: Option<u16>,
    #[command(flatten)]
    engine: EngineFlag,
}

pub async fn run(args: Args, mut draft: Draft) -> Result<Exit> {
    let Args { repo, limit, since, run, setup, manifest, repeat, keep_unfair, jobs, engine } = args;
    let (env, mounts) = draft.take_given();
    let options = Options {
        env,
        mounts,
        programs: run.iter().chain(&setup).flat_map(|command| check::programs(command)).collect(),
        jobs: session::jobs(jobs),
        limit: limit.into(),
        repo,
        since,
        run,
        setup,
        manifest,
        repeat,
        keep_unfair,
    };
    let (cache, progress) = (Cache::locate()?, Progress::new(false));
    let (events, mut interrupts) = (progress.events(), session::Interrupts::listen()?);
    let (importer, plan) = tokio::select! {
        opened = Importer::open(options, &cache, &events) => opened?,
        () = interrupts.next() => return Ok(Exit::Interrupted),
    };
    manifest::require_variables(&plan)?;
    let commands: Vec<_> = run_checks(&plan.tasks[0]).map(|(_, it)| format!("`{}`", it.text())).collect();
    note(safe_line(&format!(
        "Settings are from {}. Today's tests: {}",
        importer.origin(),
        commands.join(", ")
    )));
    if plan.tasks[0].network != Network::None {
        let warning =
            Problem::new("with its `network`, an agent may be able to fetch a later version of the code");
        terminal::warn(
            &warning.help("remove `network` from the imported manifest if the tests can do without"),
        );
    }
    let engine = engine.open(&plan, &cache, &events).await?;
    let resources = Resources::new(plan, engine, cache, events, None)?;

    let mut found = Found::default();
    progress.start(0, 0);
    let is_interrupted = tokio::select! {
        () = importer.search(&resources, &mut found, |found| tell(found, limit)) => false,
        () = interrupts.next() => true,
    };
    progress.finish();
    resources.shutdown().await;
    if !is_interrupted {
        resources.cache.settle().await;
    }
    summarise(&found, limit.into(), is_interrupted);
    if found.dropped().any(|it| it.why == Why::NoParent) && blocking_here(|| importer.is_shallow()) {
        note("This is a shallow clone: `git fetch --unshallow` brings the older commits.");
    }
    if found.kept > 0 {
        let imported = blocking_here(|| importer.write(&found, draft))?;
        imported.notes.iter().for_each(|note| terminal::warn(&Problem::new(note)));
        let shown = terminal::path(&imported.manifest);
        terminal::print(format!("imported {} into {shown}", count(imported.tasks, "task")));
        note(format!("It runs as it is: veridiff run {shown}. Then put your own agents and models in it."));
    } else if !is_interrupted {
        note(terminal::error(&nothing_found(&found)));
    }
    Ok(match found.kept {
        _ if is_interrupted => Exit::Interrupted,
        0 => Exit::Incomplete,
        _ => Exit::Success,
    })
}

/// A line for the latest commit, if it might have been a task.
fn tell(found: &Found, limit: u16) {
    let Some(latest) = found.examined.last() else { return };
    let (word, why) = match &latest.outcome {
        Ok(kept) => {
            (style("kept   ").green(), kept.unfair.iter().map(|it| format!("marked: {it}")).collect())
        }
        Err(dropped) if dropped.why.is_routine() => return,
        Err(dropped) => (style("dropped").yellow(), vec![dropped.to_string()]),
    };
    let counter = style(format!("[{:>1$}/{limit}]", found.kept, limit.to_string().len())).dim().for_stderr();
    let subject = console::truncate_str(&safe_line(&latest.subject), 72, "…").into_owned();
    let why: String = why.iter().map(|line| format!("\n    {}", safe_line(line))).collect();
    note(format!("{counter} {}  {:.8}  {subject}{why}", word.for_stderr(), latest.commit));
}

fn summarise(found: &Found, limit: usize, is_interrupted: bool) {
    let mut counts = BTreeMap::<Why, usize>::new();
    found.dropped().for_each(|dropped| *counts.entry(dropped.why).or_default() += 1);
    let (all, kept) = (found.examined.len(), found.kept);
    note(format!(
        "Of {}, kept {kept} and dropped {}{}",
        count(all, "commit"),
        all - kept,
        if all > kept { ":" } else { "." }
    ));
    counts.iter().for_each(|(why, number)| note(format!("{number:>6}  {why}")));
    let marked = found.tasks().filter(|task| !task.unfair.is_empty()).count();
    if marked > 0 {
        note(format!("Marked with `x-unfair`, for you to read: {}.", count(marked, "task")));
    }
    if counts.get(&Why::GivenAway).is_some_and(|number| *number > kept) {
        note(
            "If the sandbox has a later version of the project, leave that mount out, or name an `image` without it in veridiff.yaml.",
        );
    }
    if found.is_stuck {
        note("Stopped here, since commit after commit meets the same kind of obstacle.");
    } else if (1..limit).contains(&kept) && !is_interrupted {
        note(format!("That is all the history there is, so there are fewer than {}.", count(limit, "task")));
    }
}

fn nothing_found(found: &Found) -> Problem {
    let has = |is_such: fn(Why) -> bool| found.dropped().any(|dropped| is_such(dropped.why));
    Problem::new("no commit makes a sound and fair task, so nothing was written").help(
        if has(|why| matches!(why, Why::Unrunnable | Why::Unsolved)) {
            "say how to install and test the project with --setup and --run, or in its veridiff.yaml"
        } else if has(Why::is_unfair) {
            "--keep-unfair keeps the unfair ones, whose prompts you can then rewrite"
        } else {
            "a task needs a commit that changes source, and a test that fails without that change"
        },
    )
}
