//! Engines, and the host's end of a sandbox.
//!
//! An engine only starts the guest with a tree in place. Commands, files, changes and relayed
//! connections are the guest's protocol, and so are the same on every engine.

mod blot;
mod docker;
#[cfg_attr(not(target_os = "linux"), path = "embedded/absent.rs")]
mod embedded;
mod ending;
mod handle;
mod host_image;
mod host_settings;
mod kit;
#[cfg(feature = "kubernetes")]
mod kubernetes;
mod link;
mod opening;
mod output;
mod payload;
mod proof;
mod provide;
mod services;
mod setup;
mod shortcut;
mod spec;
pub mod terminal;
mod tools;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncWrite};

pub use embedded::builder;
pub use ending::Ended;
pub use handle::{Exec, Sandbox};
pub use kit::guest_argv;
pub use setup::{Setup, set_up, state_of};
pub use spec::{Image, Spec, paths};
pub use tools::{require_tool, suggest_tool};

use crate::cache::Cache;
use crate::error::{Problem, Result};
use crate::event::Events;
use crate::facts::CutOff;
use crate::guest::protocol::Owner;
pub use crate::image::daemon::patience;
use crate::manifest::{ImageSource, Plan, Platform};
use crate::secrets::Secrets;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum EngineKind {
    /// Docker or Podman
    Docker,
    /// Linux namespaces, with no daemon
    Embedded,
    /// A pod for each sandbox
    Kubernetes,
}

impl EngineKind {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Docker => "docker",
            Self::Embedded => "embedded",
            Self::Kubernetes => "kubernetes",
        }
    }
}

#[async_trait]
pub trait Engine: Send + Sync {
    fn kind(&self) -> EngineKind;

    /// Those of the plan that it was opened for.
    fn secrets(&self) -> &Secrets;

    /// Says what it found, or why no sandbox can start.
    async fn check(&self) -> Result<Vec<String>>;

    /// Makes the image available, and pins it.
    async fn image_for(&self, source: &ImageSource, platform: Option<Platform>) -> Result<Image>;

    /// The same, for whichever platform the engine or the image has.
    async fn image(&self, source: &ImageSource) -> Result<Image> {
        self.image_for(source, None).await
    }

    /// A sandbox that has proved itself. An engine may try more than one way to make it.
    async fn launch(&self, spec: &Spec) -> Result<Sandbox>;

    /// Removes the sandboxes of runners that are dead, and counts them.
    async fn sweep(&self) -> Result<usize>;

    /// Removes the images that it made for itself and can make again.
    async fn trim(&self) -> Result<usize> {
        Ok(0)
    }

    /// Waits until every dropped sandbox is gone.
    async fn shutdown(&self);
}

/// A started guest. What the engine did not put in place is sent to it as layers.
pub struct Launched {
    pub input: Box<dyn AsyncWrite + Send + Unpin>,
    pub output: Box<dyn AsyncRead + Send + Unpin>,
    pub instance: Box<dyn Instance>,
    /// Who commands run as, when the guest is root and they should not be.
    pub user: Option<Owner>,
    /// Whether the guest is to make other users with user namespaces.
    pub aliases: bool,
    pub tree: Placed,
    pub layers_placed: bool,
    /// Symbolic links to put in place of whatever is there, and their targets.
    pub links: Vec<(PathBuf, String)>,
    /// Limits that no cgroup holds, which the guest then watches itself.
    pub unenforced_memory: bool,
    pub unenforced_pids: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Placed {
    /// With its halves at `guest::protocol::{LOWER, UPPER}`.
    Overlay,
    /// The same, where renaming a lower folder takes the guest's help.
    UnprivilegedOverlay,
    Copy,
    No,
}

impl Placed {
    fn is_overlay(self) -> bool {
        matches!(self, Self::Overlay | Self::UnprivilegedOverlay)
    }
}

/// A small tree is quicker to copy than a volume is to make, and needs no help with renames.
fn is_small(tree: &Path) -> bool {
    let mut weight = 0;
    walkdir::WalkDir::new(tree).into_iter().flatten().all(|entry| {
        weight += entry.metadata().map_or(0, |it| it.len()) + (64 << 10);
        weight < 16 << 20
    })
}

/// The engine's hold on one sandbox. Dropping it removes the sandbox.
#[async_trait]
pub trait Instance: Send + Sync {
    /// Why the guest stopped answering: a limit that took it down with its command, or an error.
    /// `near_memory_limit` is the guest's last word, for an engine that cannot tell whose memory ran out.
    async fn why_gone(&mut self, near_memory_limit: bool) -> Result<CutOff>;

    /// Whether it holds a place that others may be waiting for.
    fn is_scarce(&self) -> bool {
        false
    }
}

/// What no image may show of the host.
struct Private {
    /// To be covered in `image: host`.
    in_system: Vec<PathBuf>,
    /// To be left out of a Dockerfile's context.
    answers: Vec<PathBuf>,
}

impl Private {
    fn of(plan: Option<&Plan>, cache: &Cache) -> Self {
        let answers = plan.iter().flat_map(|plan| plan.answers()).cloned().collect();
        Self { in_system: host_image::private_folders(plan, cache), answers }
    }
}

/// An `Err` is a bad setting. A daemon that is down shows later, in each trial that needs it.
pub async fn open(
    kind: Option<EngineKind>,
    plan: &Plan,
    cache: &Cache,
    events: &Events,
) -> Result<Arc<dyn Engine>> {
    let kind = match kind {
        Some(kind) => kind,
        None if docker::answers(events).await => EngineKind::Docker,
        None => EngineKind::Embedded,
    };
    if kind != EngineKind::Docker && plan.engines.docker.runtime.is_some() {
        return Err(Problem::new(format!("`docker.runtime` is set, but the engine is {}", kind.as_str()))
            .help("start Docker and pass --engine docker, or remove the setting"));
    }
    let private = Private::of(Some(plan), cache);
    Ok(match kind {
        EngineKind::Docker => {
            Arc::new(docker::Docker::new(&plan.engines.docker, cache, private, Secrets::of(plan)))
        }
        EngineKind::Embedded => Arc::new(embedded::Embedded::new(cache, private, Secrets::of(plan), events)),
        #[cfg(not(feature = "kubernetes"))]
        EngineKind::Kubernetes => return Err(Problem::left_out("kubernetes")),
        #[cfg(feature = "kubernetes")]
        EngineKind::Kubernetes => Arc::new(kubernetes::Kubernetes::open(plan, cache, events).await?),
    })
}

/// The embedded engine, for work on `image: host` that belongs to no task.
pub fn embedded(cache: &Cache) -> Arc<dyn Engine> {
    Arc::new(embedded::Embedded::new(
        cache,
        Private::of(None, cache),
        Secrets::default(),
        &Events::new(|_| {}),
    ))
}
