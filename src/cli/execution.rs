//! What `run`, `resume` and `regrade` share: running a batch, and saying how it went.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::progress::Progress;
use super::session::{self, Interrupts};
use super::{Exit, logging, table, terminal};
use crate::batch::{self, Settings, Source};
use crate::cache::Cache;
use crate::deliver::Notifier;
use crate::error::{Context, Result};
use crate::event::Stop;
use crate::judge::{TrialResult, Verdict};
use crate::manifest::{self, Plan};
use crate::sandbox::{self, EngineKind};
use crate::secrets::Secrets;
use crate::store::{self, Options, Outcome, Record, Run, Writer};
use crate::trial::Resources;

const RUNS: &str = "veridiff-runs";
/// A longer closing table lists only trials that are not complete, and no more than this.
const MOST_ROWS: usize = 200;

#[derive(clap::Args)]
pub struct Flags {
    /// Trials at a time [default: the number of CPUs]
    #[arg(long, short, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=4096))]
    jobs: Option<u16>,
    /// Where sandboxes run [default: docker where a daemon answers, else embedded]
    #[arg(long, value_name = "NAME")]
    pub engine: Option<EngineKind>,
    /// How long to wait for a provider that is down, such as 30m; 0 only retries
    #[arg(long, value_name = "DURATION", value_parser = parse_wait, default_value = "6h")]
    wait: Duration,
    /// Print each result as a line of JSON, and no table
    #[arg(long)]
    pub json: bool,
}

fn parse_wait(text: &str) -> Result<Duration, &'static str> {
    manifest::parse_duration(text).ok_or("give a duration, such as 90s, 30m or 6h")
}

#[derive(clap::Args)]
pub struct Notify {
    /// POST each result to this address, such as a Slack webhook
    #[arg(long, value_name = "URL", env = "VERIDIFF_NOTIFY", hide_env_values = true)]
    notify: Option<String>,
}

/// A batch that has met no bad input, and has written nothing yet.
pub struct Execution {
    resources: Resources,
    settings: Settings,
    progress: Progress,
    interrupts: Interrupts,
    json: bool,
}

pub struct Ending {
    pub path: PathBuf,
    pub results: Vec<TrialResult>,
    planned: usize,
    json: bool,
    exit: Exit,
    outcome: Outcome,
    /// The command that goes on with the run, if anything is left of it.
    advice: Option<String>,
}

impl Execution {
    pub async fn new(plan: Arc<Plan>, cache: Cache, options: &Options, flags: &Flags) -> Result<Self> {
        let source = options.regrade_of.as_deref().map(Source::open).transpose()?;
        logging::hide(&Secrets::of(&plan));
        let needed =
            if source.is_some() { Arc::new(batch::without_agents_secrets(&plan)) } else { plan.clone() };
        manifest::require_variables(&needed)?;
        let progress = Progress::new(flags.json);
        let events = progress.events();
        // The engine masks every secret of the plan that is set, needed or not.
        let engine = sandbox::open(flags.engine, &plan, &cache, &events).await?;
        let mut resources = Resources::new(needed, engine, cache, events, options.replay.clone())?;
        resources.runs_agents = source.is_none();
        let jobs = session::jobs(flags.jobs);
        let settings = Settings { jobs, notifier: None, source, erred: HashSet::new(), wait: flags.wait };
        Ok(Self { resources, settings, progress, interrupts: Interrupts::listen()?, json: flags.json })
    }

    pub fn notify(&mut self, flag: &Notify) -> Result<()> {
        if let Some(url) = flag.notify.as_deref().map(str::trim).filter(|url| !url.is_empty()) {
            let mut address = Secrets::default();
            address.add(url);
            logging::hide(&address);
            self.settings.notifier =
                Some(Notifier::new(url, &self.resources.plan.name, self.resources.events.clone())?);
        }
        Ok(())
    }

    pub fn record(&self, options: Options) -> Record {
        Record::new(self.resources.plan.clone(), self.resources.engine.kind().as_str().into(), options)
    }

    pub async fn run(mut self, writer: Writer, erred: HashSet<String>) -> Ending {
        let (path, plan) = (writer.run.path.clone(), self.resources.plan.clone());
        let planned = batch::planned(&plan, self.settings.source.as_ref());
        logging::keep_in(&path).unwrap_or_else(|problem| terminal::warn(&problem));
        let (engine, jobs, judged) =
            (self.resources.engine.kind().as_str(), self.settings.jobs, writer.judged.len());
        tracing::debug!(%engine, jobs, planned, judged, "veridiff {} starts", env!("CARGO_PKG_VERSION"));
        terminal::note(format_args!(
            "Running {} on the {} engine, {} at a time, into {}",
            terminal::count(planned.saturating_sub(writer.judged.len()), "trial"),
            engine,
            jobs,
            terminal::path(&path),
        ));
        self.progress.start(writer.judged.len(), planned);
        self.settings.erred = erred;
        let run = Run { path: path.clone(), record: writer.run.record.clone() };
        let outcome =
            batch::run(self.resources, writer, self.settings, async || self.interrupts.next().await).await;
        self.progress.finish();
        let results = run.brief_results().inspect_err(terminal::warn).unwrap_or_default();
        let exit = match outcome.stopped {
            Some(Stop::Interrupted | Stop::InterruptedAgain) => Exit::Interrupted,
            _ if results.len() < planned => Exit::Errors,
            _ => Exit::of(results.iter().map(|result| result.verdict), plan.fail_on),
        };
        tracing::debug!(?exit, "veridiff ends");
        let has_errors = results.iter().any(|result| run.is_open(result));
        let advice = (has_errors || matches!(exit, Exit::Errors | Exit::Interrupted))
            .then(|| resume_command(&run, has_errors || outcome.stopped == Some(Stop::BudgetSpent)));
        Ending { path, results, planned, json: self.json, exit, outcome, advice }
    }
}

impl Ending {
    pub fn print_table(&self) {
        if self.json {
            return;
        }
        let all_fit = self.results.len() <= MOST_ROWS;
        let notable = self.results.iter().filter(|result| all_fit || result.verdict != Verdict::Complete);
        let rows: Vec<_> = notable.take(MOST_ROWS).collect();
        terminal::note("");
        table::print_rows(&rows);
        if !all_fit {
            let more = self.results.len() - rows.len();
            terminal::print(format_args!(
                "{more} more are in `veridiff show {}`",
                terminal::path(&self.path)
            ));
        }
    }

    /// Prints the totals, and what to type next.
    pub fn conclude(self) -> Exit {
        let totals = format!("\n{}", table::totals(&self.results, self.planned, None, self.outcome));
        if self.json {
            terminal::note(totals)
        } else {
            terminal::print(totals)
        }
        let run = terminal::path(&self.path);
        let notable = self.results.iter().find(|result| result.verdict != Verdict::Complete);
        if let Some(result) = notable.or(self.results.first()) {
            terminal::note(format_args!(
                "Evidence: veridiff show {run} {}",
                terminal::safe_line(&result.trial)
            ));
        }
        if self.outcome.stopped == Some(Stop::BudgetSpent) {
            terminal::note("Raise the run's `budget` before you go on.");
        }
        if let Some(command) = &self.advice {
            terminal::note(format_args!("To go on: {command}"));
        }
        self.exit
    }
}

/// The remedy for an error is often in the manifest, which `resume` reads only when it is told to.
fn resume_command(run: &Run, has_errors: bool) -> String {
    let command = format!("veridiff resume {}", terminal::path(&run.path));
    let Options { manifest, models, .. } = &run.record.options;
    if !has_errors || run.record.plan.bundle.is_some() {
        return command;
    }
    let Some(manifest) = manifest.as_ref().filter(|file| file.is_file()) else {
        return format!("{command} (with --manifest FILE, if you mend the manifest)");
    };
    let models =
        models.as_ref().map(|file| format!(" --models {}", terminal::path(file))).unwrap_or_default();
    format!("{command} --manifest {}{models}", terminal::path(manifest))
}

/// A new folder under `veridiff-runs`, which git is told to ignore.
pub fn default_folder(name: &str) -> Result<PathBuf> {
    let creating = || format!("cannot create {RUNS} here (--out names another place)");
    fs::create_dir_all(RUNS).context(creating)?;
    fs::write(Path::new(RUNS).join(".gitignore"), "*\n").context(creating)?;
    let time = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
    let stem = format!("{}-{}", store::slug(name), time.replace(['-', ':', 'Z'], "").replace('T', "-"));
    let mut folder = Path::new(RUNS).join(&stem);
    for copy in 2.. {
        match fs::create_dir(&folder) {
            Err(error) if error.kind() == std::io::ErrorKind::AlreadyExists => {
                folder.set_file_name(format!("{stem}-{copy}"));
            }
            created => return created.context(creating).map(|()| folder),
        }
    }
    unreachable!("some name is free")
}
