//! The engine for Docker and Podman.

mod container;
mod images;
mod layout;

use std::collections::HashMap;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use bollard::query_parameters::ListContainersOptions;
use tokio::sync::OnceCell;
use tokio_util::task::TaskTracker;

use super::{Engine, EngineKind, Exec, Image, Launched, Placed, Private, Sandbox, Spec};
use crate::cache::Cache;
use crate::error::{Result, blocking};
use crate::guest::protocol::Owner;
use crate::image::build::built;
use crate::image::daemon::{connect, docker_problem};
use crate::manifest::{DockerSettings, ImageSource};
use crate::secrets::Secrets;
use layout::Layout;

/// Names the folder that a container's runner keeps locked.
const OWNER_LABEL: &str = "veridiff.owner";

pub struct Docker {
    secrets: Secrets,
    daemon: OnceCell<Daemon>,
    runtime: Option<String>,
    cache: Cache,
    private: Private,
    /// A lock for each image that the engine makes for itself.
    making: Mutex<HashMap<String, Arc<tokio::sync::Mutex<()>>>>,
    overlay_works: AtomicBool,
    removals: TaskTracker,
}

struct Daemon {
    client: bollard::Docker,
    description: String,
    /// Who commands run as. `None` is the container's root, where that is the runner's own user.
    user: Option<Owner>,
    rootless: bool,
    selinux: bool,
    limits_memory: bool,
    limits_pids: bool,
}

pub async fn answers() -> bool {
    tokio::time::timeout(Duration::from_secs(3), connect()).await.is_ok_and(|client| client.is_ok())
}

fn holds_roots_files(folder: &Path) -> bool {
    let mut found = false;
    crate::cache::walk(folder, |_, metadata| {
        found = std::os::unix::fs::MetadataExt::uid(metadata) == 0;
        !found
    });
    found
}

impl Docker {
    pub(super) fn new(settings: &DockerSettings, cache: &Cache, private: Private, secrets: Secrets) -> Self {
        Self {
            daemon: OnceCell::new(),
            runtime: settings.runtime.clone(),
            cache: cache.clone(),
            secrets,
            private,
            making: Mutex::default(),
            overlay_works: AtomicBool::new(true),
            removals: TaskTracker::new(),
        }
    }

    async fn daemon(&self) -> Result<&Daemon> {
        let introduce = async {
            let client = connect().await?;
            let info = client.info().await.map_err(docker_problem)?;
            let has = |option| info.security_options.iter().flatten().any(|it| it.contains(option));
            let (uid, gid) = (rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw());
            Ok(Daemon {
                description: format!(
                    "the daemon answers: version {}, API {}",
                    info.server_version.as_deref().unwrap_or("unknown"),
                    client.client_version()
                ),
                user: (uid != 0 && !has("rootless")).then_some(Owner { uid, gid }),
                rootless: has("rootless"),
                selinux: has("selinux"),
                limits_memory: info.memory_limit != Some(false),
                limits_pids: info.pids_limit != Some(false),
                client,
            })
        };
        self.daemon.get_or_try_init(|| introduce).await
    }

    /// Makes the image `tag` unless the daemon has it, once however many trials ask.
    async fn made_once(&self, tag: &str, make: impl Future<Output = Result<()>>) -> Result<String> {
        let turn =
            self.making.lock().unwrap_or_else(PoisonError::into_inner).entry(tag.into()).or_default().clone();
        let _turn = turn.lock().await;
        if images::inspect(&self.daemon().await?.client, tag).await?.is_none() {
            make.await?;
        }
        Ok(tag.into())
    }

    /// Removes what containers wrote as root, which a runner that is not root cannot.
    async fn remove_as_root(&self, folder: &Path) -> Result<()> {
        let (tree, logs) = (self.cache.scratch()?, self.cache.scratch()?);
        let spec = Spec::new(self.image(&ImageSource::Host).await?, tree.path().into(), "/workspace");
        let spec = Spec { privileged: true, ..spec };
        let mut layout = Layout::new(self, &spec, &spec.image.location, false).await?;
        layout.add_writable(folder, "/leftovers");
        let (_, launched) = container::start(self, layout).await?;
        let erase =
            ["find", "/leftovers", "-mindepth", "1", "-user", "root", "-exec", "rm", "-rf", "{}", "+"];
        let exec = Exec::new(erase.map(String::from).into(), super::patience());
        Sandbox::open(launched, &spec).await?.run(exec, &logs.path().join("log")).await.map(drop)
    }

    async fn wait_for_removals(&self) {
        self.removals.close();
        self.removals.wait().await;
        self.removals.reopen();
    }
}

#[async_trait]
impl Engine for Docker {
    fn kind(&self) -> EngineKind {
        EngineKind::Docker
    }

    fn secrets(&self) -> &Secrets {
        &self.secrets
    }

    async fn check(&self) -> Result<Vec<String>> {
        let description = self.daemon().await?.description.clone();
        super::try_a_sandbox(self, &self.cache).await?;
        Ok(vec![description, "a sandbox starts".into()])
    }

    async fn image(&self, source: &ImageSource) -> Result<Image> {
        images::resolve(self, &built(&self.cache, source, &self.private.answers).await?).await
    }

    async fn launch(&self, spec: &Spec) -> Result<Launched> {
        let (image, layers_placed) = images::with_layers(self, spec).await?;
        let may_overlay = self.overlay_works.load(Ordering::Relaxed);
        let layout = Layout::new(self, spec, &image, may_overlay).await?;
        let on_overlay = layout.tree == Placed::Overlay;
        let (_, launched) = match container::start(self, layout).await {
            // As in a daemon that sees the cache through a virtual machine's shared folder.
            Err(problem) if on_overlay && problem.message.contains("mount") => {
                let started = container::start(self, Layout::new(self, spec, &image, false).await?).await?;
                self.overlay_works.store(false, Ordering::Relaxed);
                started
            }
            other => other?,
        };
        Ok(Launched { layers_placed, ..launched })
    }

    async fn sweep(&self) -> Result<usize> {
        let client = &self.daemon().await?.client;
        let filters = Some(HashMap::from([("label".into(), vec![OWNER_LABEL.into()])]));
        let options = ListContainersOptions { all: true, filters, ..Default::default() };
        let mut removed = 0;
        for found in client.list_containers(Some(options)).await.map_err(docker_problem)? {
            let owner =
                Path::new(found.labels.as_ref().and_then(|all| all.get(OWNER_LABEL)).map_or("", |it| it));
            let is_running = found.state == Some(bollard::models::ContainerSummaryStateEnum::RUNNING);
            let born =
                SystemTime::UNIX_EPOCH + Duration::from_secs(found.created.unwrap_or(0).unsigned_abs());
            // Another cache's runner may be one that this user cannot see.
            let is_orphan = if owner.starts_with(self.cache.root()) || std::fs::File::open(owner).is_ok() {
                !Cache::is_alive(owner)
            } else {
                !is_running && born.elapsed().is_ok_and(|age| age > Duration::from_secs(600))
            };
            if let (true, Some(id)) = (is_orphan, found.id) {
                container::remove(client, &id).await;
                removed += 1;
            }
        }
        let cache = self.cache.clone();
        for leftovers in blocking(move || cache.sweep()).await? {
            self.remove_as_root(&leftovers).await?;
            blocking(move || Ok(crate::cache::remove_tree(&leftovers)?)).await?;
        }
        Ok(removed)
    }

    async fn trim(&self) -> Result<usize> {
        if self.cache.is_shared()? {
            return Ok(0);
        }
        images::remove_made(&self.daemon().await?.client).await
    }

    async fn shutdown(&self) {
        self.wait_for_removals().await;
        let mut has_leftovers = false;
        if self.daemon.get().is_some_and(|daemon| daemon.user.is_some()) {
            let folder = self.cache.owner().to_path_buf();
            has_leftovers = blocking(move || Ok(holds_roots_files(&folder))).await.unwrap_or(false);
        }
        if has_leftovers {
            // What stays is taken by the next sweep.
            let _ = self.remove_as_root(self.cache.owner()).await;
            self.wait_for_removals().await;
        }
    }
}
