//! `veridiff export`

use std::path::{Path, PathBuf};

use clap::Subcommand;
use globset::Glob;

use super::Exit;
use super::terminal::{count, note, print, safe, warn};
use crate::error::{Problem, Result};
use crate::exchange::{atif, swebench, write_whole};
use crate::judge::TrialResult;
use crate::store::Run;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    format: Format,
}

#[derive(Subcommand)]
enum Format {
    /// One agent's patches, as the predictions file that SWE-bench's harness grades
    Swebench {
        #[command(flatten)]
        trials: Trials,
        /// JSON Lines, or a list if it ends in .json. Default: standard output
        #[arg(long, short, alias = "out", value_name = "FILE")]
        output: Option<PathBuf>,
        /// The `model_name_or_path`. Default: the agent and its model
        #[arg(long)]
        name: Option<String>,
    },
    /// A trajectory for each trial, in Harbor's format
    Atif {
        #[command(flatten)]
        trials: Trials,
        /// A folder, or a .json file for a single trial. Default: atif/ in the run
        #[arg(long, short, alias = "out", value_name = "PATH")]
        output: Option<PathBuf>,
    },
}

#[derive(clap::Args)]
struct Trials {
    /// A run folder
    run: PathBuf,
    /// Only the tasks whose id matches
    #[arg(long, value_name = "GLOB")]
    task: Option<Glob>,
    /// Only the agents whose name matches
    #[arg(long, value_name = "GLOB")]
    agent: Option<Glob>,
    /// Only the models whose name matches
    #[arg(long, value_name = "GLOB")]
    model: Option<Glob>,
    /// Default: the first for swebench, all for atif
    #[arg(long, value_name = "N")]
    attempt: Option<u32>,
}

impl Trials {
    fn read(&self) -> Result<(Run, Vec<TrialResult>)> {
        let run = Run::open(&self.run)?;
        let mut results = run.results()?;
        let globs =
            [&self.task, &self.agent, &self.model].map(|glob| glob.as_ref().map(Glob::compile_matcher));
        results.retain(|result| {
            let names = [&result.task, &result.agent, result.model.as_deref().unwrap_or_default()];
            self.attempt.is_none_or(|attempt| attempt == result.attempt)
                && globs
                    .iter()
                    .zip(names)
                    .all(|(glob, name)| glob.as_ref().is_none_or(|glob| glob.is_match(name)))
        });
        if results.is_empty() {
            return Err(Problem::new(format!("{} has no such finished trial", self.run.display()))
                .help(format!("`veridiff show {}` lists them", self.run.display())));
        }
        Ok((run, results))
    }
}

pub async fn run(args: Args) -> Result<Exit> {
    match args.format {
        Format::Swebench { trials, output, name } => {
            predictions(&trials, output.as_deref(), name.as_deref())?
        }
        Format::Atif { trials, output } => trajectories(&trials, output)?,
    }
    Ok(Exit::Success)
}

fn predictions(trials: &Trials, output: Option<&Path>, name: Option<&str>) -> Result<()> {
    let (run, mut results) = trials.read()?;
    if trials.attempt.is_none() && results.iter().any(|result| result.attempt > 1) {
        warn(
            &Problem::new("only each task's first attempt is written").help("choose another with --attempt"),
        );
        results.retain(|result| result.attempt == 1);
    }
    let swebench::Predictions { rows, notes } = swebench::predictions(&run, &results, name)?;
    notes.into_iter().for_each(|text| warn(&Problem::new(text)));
    let Some(output) = output else {
        rows.iter().for_each(print);
        return Ok(());
    };
    let text = if is_json(output) {
        serde_json::to_string_pretty(&rows)? + "\n"
    } else {
        rows.iter().map(|row| format!("{row}\n")).collect()
    };
    write_whole(output, &text)?;
    note(safe(&format!("wrote {} to {}", count(rows.len(), "prediction"), output.display())));
    Ok(())
}

fn trajectories(trials: &Trials, output: Option<PathBuf>) -> Result<()> {
    let (run, results) = trials.read()?;
    let output = output.unwrap_or_else(|| run.path.join("atif"));
    if is_json(&output) && results.len() > 1 {
        return Err(Problem::new(format!("one file holds one trajectory, not {}", results.len()))
            .help("name a folder, or choose a trial with --task, --agent, --model and --attempt"));
    }
    for result in &results {
        let text = serde_json::to_string_pretty(&atif::trajectory(&run, result)?)? + "\n";
        let folder = run.folder(result);
        let inside = folder.strip_prefix(run.path.join("trials")).or(folder.strip_prefix(&run.path))?;
        let path =
            if is_json(&output) { output.clone() } else { output.join(inside).join("trajectory.json") };
        write_whole(&path, &text)?;
        print(safe(&path.to_string_lossy()));
    }
    Ok(())
}

fn is_json(path: &Path) -> bool {
    path.extension().is_some_and(|ending| ending == "json")
}
