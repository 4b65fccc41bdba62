//! `--engine`, for the commands that start sandboxes.

use std::sync::Arc;

use crate::cache::Cache;
use crate::error::Result;
use crate::event::Events;
use crate::manifest::Plan;
use crate::sandbox::{self, Engine, EngineKind};

#[derive(Clone, Copy, clap::Args)]
pub struct EngineFlag {
    /// Where sandboxes run [default: docker where a daemon answers, else embedded]
    #[arg(long = "engine", value_name = "NAME")]
    pub kind: Option<EngineKind>,
}

impl EngineFlag {
    pub async fn open(self, plan: &Plan, cache: &Cache, events: &Events) -> Result<Arc<dyn Engine>> {
        sandbox::open(self.kind, plan, cache, events).await
    }
}
