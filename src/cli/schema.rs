//! `veridiff schema`

use super::{Exit, terminal};
use crate::error::Result;
use crate::manifest;

#[derive(clap::Args)]
pub struct Args {}

pub async fn run(_: Args) -> Result<Exit> {
    terminal::print(format_args!("{:#}", manifest::schema()));
    Ok(Exit::Success)
}
