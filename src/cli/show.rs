//! `veridiff show`

use std::path::PathBuf;

use super::{Exit, detail, table, terminal};
use crate::batch;
use crate::error::{Problem, Result};
use crate::store::{Run, RunningTrial};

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
    let (is_live, running) = (run.is_live(), run.running());
    if let Some(name) = args.trial.as_ref().filter(|_| is_live) {
        let id = batch::find_trial(&run.record.plan, name)?.id;
        let running = running.iter().find(|running| running.id == id);
        if running.is_some() || run.result_of(&id).is_none() {
            return unfinished(&run, &id, running, args.json);
        }
    }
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
            let mut results = run.brief_results()?;
            results.retain(|result| running.iter().all(|running| running.id != result.trial));
            table::print_with_running(&results.iter().collect::<Vec<_>>(), &running);
            let planned = batch::trial_count(&run.record.plan);
            terminal::print(format_args!(
                "\n{}",
                table::totals(&results, planned, is_live.then_some(running.len()), run.record.outcome)
            ));
        }
    }
    Ok(Exit::Success)
}

fn unfinished(run: &Run, id: &str, running: Option<&RunningTrial>, as_json: bool) -> Result<Exit> {
    let watch = format!("veridiff watch {} {id}", terminal::path(&run.path));
    let state = if running.is_some() { "running" } else { "waiting for its turn" };
    if as_json {
        return Err(Problem::new(format!("{id} is {state}, and has no result yet"))
            .help(format!("`{watch}` follows it")));
    }
    match running {
        Some(running) => table::print_with_running(&[], std::slice::from_ref(running)),
        None => terminal::print(format_args!("{id} is {state}.")),
    }
    terminal::note(format_args!("To follow it: {watch}"));
    Ok(Exit::Success)
}
