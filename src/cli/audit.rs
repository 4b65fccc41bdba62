//! `veridiff audit`

use super::Exit;
use crate::error::{Problem, Result};

#[derive(clap::Args)]
pub struct Args {}

pub async fn run(_args: Args) -> Result<Exit> {
    Err(Problem::new("`audit` is not built yet"))
}
