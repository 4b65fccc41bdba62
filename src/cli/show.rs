//! `veridiff show`

use std::path::PathBuf;

use super::{Exit, detail, table, terminal};
use crate::batch;
use crate::error::Result;
use crate::store::Run;

#[derive(clap::Args)]
pub struct Args {
    /// A run folder
    run: PathBuf,
    /// A trial's id, or a part of it that no other has
    trial: Option<String>,
    /// Print a result per line, as JSON
    #[arg(long)]
    json: bool,
}

pub async fn run(args: Args) -> Result<Exit> {
    let run = Run::open(&args.run)?;
    match (args.trial, args.json) {
        (Some(trial), true) => terminal::print(serde_json::to_string(&run.find(&trial)?)?),
        (Some(trial), false) => {
            let result = run.find(&trial)?;
            detail::print_trial(&result, &run.folder(&result))?;
        }
        (None, true) => {
            for result in run.results()? {
                terminal::print(serde_json::to_string(&result)?);
            }
        }
        (None, false) => {
            let results = run.brief_results()?;
            table::print_rows(&results.iter().collect::<Vec<_>>());
            let planned = batch::trial_count(&run.record.plan);
            terminal::print(format_args!("\n{}", table::totals(&results, planned)));
        }
    }
    Ok(Exit::Success)
}
