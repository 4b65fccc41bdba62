//! `veridiff compare`

use std::path::PathBuf;

use super::Exit;
use super::terminal::{print, warn};
use crate::error::{Problem, Result};
use crate::report::{self, Comparison, Source};

#[derive(clap::Args)]
pub struct Args {
    /// Run folders
    #[arg(value_name = "RUN", required = true)]
    runs: Vec<PathBuf>,
    /// Print every figure as JSON
    #[arg(long)]
    json: bool,
}

pub async fn run(args: Args) -> Result<Exit> {
    let sources = Source::open_all(&args.runs)?;
    let comparison = Comparison::of(&sources);
    print(if args.json { serde_json::to_string_pretty(&comparison)? } else { report::terminal(&comparison) });
    for warning in &comparison.warnings {
        warn(&Problem::new(warning));
    }
    Ok(Exit::Success)
}
