//! `veridiff completions`

use clap::CommandFactory;

use super::{Cli, Exit, terminal};
use crate::error::Result;

#[derive(clap::Args)]
pub struct Args {
    shell: clap_complete::Shell,
}

pub async fn run(args: Args) -> Result<Exit> {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut Cli::command(), "veridiff", &mut script);
    terminal::print(String::from_utf8(script)?.trim_end());
    Ok(Exit::Success)
}
