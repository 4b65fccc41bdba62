//! `veridiff init`

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::PathBuf;

use super::{Exit, terminal};
use crate::error::{Context, Problem, Result};

const MANIFEST: &str = "veridiff.yaml";

#[derive(clap::Args)]
pub struct Args {
    /// The manifest to write, or the folder to write it in
    #[arg(default_value = MANIFEST)]
    path: PathBuf,
}

pub async fn run(args: Args) -> Result<Exit> {
    let is_folder = args.path.is_dir() || args.path.extension().is_none();
    let file = if is_folder { args.path.join(MANIFEST) } else { args.path };
    let writing = || format!("cannot write {}", file.display());
    fs::create_dir_all(file.with_file_name("")).context(writing)?;
    match File::create_new(&file) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            return Err(Problem::new(format!("{} already exists", file.display())).help("name another file"));
        }
        created => created.and_then(|mut new| new.write_all(include_bytes!("init.yaml"))).context(writing)?,
    }
    let shown = terminal::path(&file);
    terminal::print(format_args!("Wrote {shown}. It runs as it is: veridiff run {shown}"));
    Ok(Exit::Success)
}
