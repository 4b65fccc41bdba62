//! Stands in for this folder where the host is not Linux.

use async_trait::async_trait;

use super::{Engine, EngineKind, Image, Private, Sandbox, Spec};
use crate::cache::Cache;
use crate::error::{Problem, Result};
use crate::event::Events;
use crate::manifest::{ImageSource, Platform};
use crate::secrets::Secrets;

pub mod builder {
    pub const ROLE: &str = "__enter";

    pub fn main() -> std::process::ExitCode {
        std::process::ExitCode::FAILURE
    }
}

pub struct Embedded(Secrets);

impl Embedded {
    pub(super) fn new(_: &Cache, _: Private, secrets: Secrets, _: &Events) -> Self {
        Self(secrets)
    }
}

fn refusal<T>() -> Result<T> {
    Err(Problem::new("the embedded engine needs Linux")
        .help("start Docker Desktop, Colima or Podman, or use --engine kubernetes"))
}

#[async_trait]
impl Engine for Embedded {
    fn kind(&self) -> EngineKind {
        EngineKind::Embedded
    }

    fn secrets(&self) -> &Secrets {
        &self.0
    }

    async fn check(&self) -> Result<Vec<String>> {
        refusal()
    }

    async fn image_for(&self, _: &ImageSource, _: Option<Platform>) -> Result<Image> {
        refusal()
    }

    async fn launch(&self, _: &Spec) -> Result<Sandbox> {
        refusal()
    }

    async fn sweep(&self) -> Result<usize> {
        Ok(0)
    }

    async fn shutdown(&self) {}
}
