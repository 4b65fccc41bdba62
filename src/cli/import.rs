//! `veridiff import`

use std::path::PathBuf;

use clap::Subcommand;

use super::session::interrupted;
use super::terminal::{count, print, safe, warn};
use super::{Exit, import_git};
use crate::cache::Cache;
use crate::error::{Problem, Result};
use crate::exchange::{Draft, harbor, swebench};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    source: Source,
    /// The manifest to write, or a folder for veridiff.yaml. Default: git.yaml, swebench.yaml or harbor.yaml
    #[arg(long, short, global = true, alias = "out", value_name = "PATH")]
    output: Option<PathBuf>,
    /// Replace an earlier import there
    #[arg(long, global = true)]
    force: bool,
    /// A variable for every task. With no value, it is the host's when the tasks run
    #[arg(long, global = true, value_name = "NAME[=VALUE]")]
    env: Vec<String>,
    /// A host folder for every task, read-only
    #[arg(long, global = true, value_name = "HOST:PATH")]
    mount: Vec<String>,
}

#[derive(Subcommand)]
enum Source {
    /// A repository's own commits: each that changes source and tests, if it makes a sound and fair task
    Git(import_git::Args),
    /// Rows of SWE-bench, SWE-Gym, SWE-rebench or SWE-bench-Live. In a TEMPLATE, {COLUMN} stands for that column of the row
    Swebench(Box<Swebench>),
    /// Harbor task folders
    Harbor {
        /// A task, or a folder of tasks
        #[arg(required = true)]
        folders: Vec<PathBuf>,
        /// Name the command that builds each Dockerfile, and do not run it
        #[arg(long)]
        no_build: bool,
    },
}

#[derive(clap::Args)]
struct Swebench {
    /// The dataset, as JSON Lines, JSON or Parquet
    #[arg(required = true)]
    datasets: Vec<PathBuf>,
    /// Only the rows with such an id
    #[arg(long = "instance", alias = "task", value_name = "GLOB")]
    instances: Vec<String>,
    /// Make an agent of each model in this predictions file. Default: one agent, the gold patch
    #[arg(long, value_name = "FILE")]
    predictions: Vec<PathBuf>,
    /// Where the set's images are, such as a mirror
    #[arg(long, conflicts_with_all = ["image", "repo"])]
    namespace: Option<String>,
    /// An image of your own. It holds the code at /testbed, unless --repo is given
    #[arg(long, value_name = "TEMPLATE")]
    image: Option<String>,
    /// Take the code from this folder or git URL, and not from an image
    #[arg(long, value_name = "TEMPLATE")]
    repo: Option<String>,
    /// The commit of a git --repo. Default: {base_commit}
    #[arg(long, value_name = "TEMPLATE", requires = "repo")]
    rev: Option<String>,
    /// Every task's `setup`
    #[arg(long, value_name = "COMMAND")]
    setup: Option<String>,
    /// Runs the tests. The test patch's files go at {tests}, else at the end
    #[arg(long, value_name = "COMMAND", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    test_command: Option<String>,
}

pub async fn run(args: Args) -> Result<Exit> {
    let draft = |usual: &str| {
        Draft::new(&args.output.clone().unwrap_or(usual.into()), args.force)?.giving(&args.env, &args.mount)
    };
    let imported = match args.source {
        Source::Git(options) => return import_git::run(options, draft("git.yaml")?).await,
        Source::Swebench(options) => {
            let Swebench {
                datasets,
                instances,
                predictions,
                namespace,
                image,
                repo,
                rev,
                setup,
                test_command,
            } = *options;
            let options = swebench::Options {
                datasets,
                instances,
                predictions,
                namespace,
                image,
                repo,
                rev,
                setup,
                test_command,
            };
            swebench::import(&options, draft("swebench.yaml")?)?
        }
        Source::Harbor { folders, no_build } => {
            let options = harbor::Options { folders, build: !no_build };
            let cache = Cache::locate()?;
            tokio::select! {
                imported = harbor::import(&cache, &options, draft("harbor.yaml")?) => imported?,
                () = interrupted() => return Ok(Exit::Interrupted),
            }
        }
    };
    for note in imported.notes {
        warn(&Problem::new(note));
    }
    print(safe(&format!("imported {} into {}", count(imported.tasks, "task"), imported.manifest.display())));
    Ok(Exit::Success)
}
