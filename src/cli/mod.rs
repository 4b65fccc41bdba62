//! One file per command. The only code that prints or draws progress.

mod activity;
mod apply;
mod audit;
mod bundle;
mod check;
mod clean;
mod compare;
mod completions;
mod detail;
mod doctor;
mod engine;
mod execution;
mod exit;
mod export;
mod image;
mod import;
mod import_git;
mod init;
mod keyboard;
mod logging;
mod progress;
mod regrade;
mod report;
mod resume;
mod run;
mod schema;
mod session;
mod shell;
mod show;
mod table;
mod terminal;
mod watch;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::error::Result;
use exit::Exit;

/// Runs coding agents in throwaway containers and decides from the diff whether the work was done.
#[derive(Parser)]
#[command(name = "veridiff", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Show the debug log on stderr
    #[arg(long, short, global = true)]
    verbose: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Judge work that already exists: a dirty tree, a branch or a patch
    Check(check::Args),
    /// Run every trial of a manifest or a bundle
    Run(run::Args),
    /// Go on with the trials of a run that are missing or ended in `error`
    Resume(resume::Args),
    /// Show a run's verdicts, or one trial's evidence and diff
    Show(show::Args),
    /// Follow running trials: what their agents say and do
    Watch(watch::Args),
    /// Open a sandbox with a trial's patch applied, or on a task's baseline
    Shell(shell::Args),
    /// Commit a trial's patch on a new branch of the source repository
    Apply(apply::Args),
    /// Test the tasks: doing nothing fails, the reference passes, no check is flaky
    Audit(audit::Args),
    /// Verify a run's stored patches again, into a new run
    Regrade(regrade::Args),
    /// Put agents and models side by side
    Compare(compare::Args),
    /// Write a run as HTML, JUnit, CSV or Markdown
    Report(report::Args),
    /// Pack a manifest and all that it needs into one file that runs with no network
    Bundle(bundle::Args),
    /// Make a manifest from a git history, SWE-bench rows or Harbor tasks
    Import(import::Args),
    /// Write a run as SWE-bench predictions or ATIF trajectories
    Export(export::Args),
    /// Manage images
    Image(image::Args),
    /// Write a manifest to start from
    Init(init::Args),
    /// Say which engines work on this machine, and what to do about the others
    Doctor(doctor::Args),
    /// Remove orphaned sandboxes and shrink the cache
    Clean(clean::Args),
    /// Print the manifest's JSON Schema, for editors
    Schema(schema::Args),
    /// Print a completion script for a shell
    Completions(completions::Args),
}

pub fn main() -> ExitCode {
    let parsed = Cli::try_parse();
    // Status 2 would say that nothing ran.
    let runs_trials = parsed.as_ref().is_ok_and(|cli| match &cli.command {
        Command::Run(args) => !args.dry_run,
        other => matches!(other, Command::Check(_) | Command::Resume(_) | Command::Regrade(_)),
    });
    let exit = match parsed {
        Ok(cli) => execute(cli).unwrap_or_else(|problem| {
            terminal::note(terminal::error(&problem));
            Exit::BadInput
        }),
        // A hook that exits 2 sends its agent back, and would do so without end.
        Err(mistake) if mistake.use_stderr() && is_hook() => {
            let _ = mistake.print();
            Exit::Incomplete
        }
        Err(mistake) if mistake.use_stderr() => mistake.exit(),
        Err(help) => {
            terminal::note_stdout(help.print());
            Exit::Success
        }
    };
    let Some(problem) = terminal::stdout_error() else { return exit.into() };
    terminal::note(terminal::error(problem));
    match exit {
        Exit::Success | Exit::Incomplete if runs_trials => Exit::Errors.into(),
        Exit::Success | Exit::Incomplete => Exit::BadInput.into(),
        worse => worse.into(),
    }
}

fn is_hook() -> bool {
    std::env::args_os().any(|word| word.as_encoded_bytes().starts_with(b"--hook"))
}

fn execute(Cli { command, verbose }: Cli) -> Result<Exit> {
    logging::start(verbose)?;
    // The runner mostly waits, and every further thread costs an allocator arena.
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
    let exit = runtime.block_on(dispatch(command));
    // A cancelled clone or download must not hold up the exit.
    runtime.shutdown_timeout(std::time::Duration::from_secs(2));
    exit
}

async fn dispatch(command: Command) -> Result<Exit> {
    match command {
        Command::Check(args) => check::run(args).await,
        Command::Run(args) => run::run(args).await,
        Command::Resume(args) => resume::run(args).await,
        Command::Show(args) => show::run(args).await,
        Command::Watch(args) => watch::run(args).await,
        Command::Shell(args) => shell::run(args).await,
        Command::Apply(args) => apply::run(args).await,
        Command::Audit(args) => audit::run(args).await,
        Command::Regrade(args) => regrade::run(args).await,
        Command::Compare(args) => compare::run(args).await,
        Command::Report(args) => report::run(args).await,
        Command::Bundle(args) => bundle::run(args).await,
        Command::Import(args) => import::run(args).await,
        Command::Export(args) => export::run(args).await,
        Command::Image(args) => image::run(args).await,
        Command::Init(args) => init::run(args).await,
        Command::Doctor(args) => doctor::run(args).await,
        Command::Clean(args) => clean::run(args).await,
        Command::Schema(args) => schema::run(args).await,
        Command::Completions(args) => completions::run(args).await,
    }
}
