//! The engine for Docker and Podman.

mod container;
mod images;
mod layout;
mod sight;
mod submounts;
mod sweep;
mod volumes;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use async_trait::async_trait;
use bollard::models::SystemInfoCgroupVersionEnum;
use tokio::sync::{OnceCell, OwnedMutexGuard};
use tokio_util::task::TaskTracker;

use super::payload::Payloads;
use super::proof::try_a_sandbox;
use super::shortcut::Shortcut;
use super::{Engine, EngineKind, Image, Launched, Private, Sandbox, Spec, host_image};
use crate::cache::Cache;
use crate::error::{Problem, Result, blocking};
use crate::event::Events;
use crate::guest::protocol::Owner;
use crate::image::build::built;
use crate::image::daemon::{connect, docker_problem, reach};
use crate::manifest::{DockerSettings, ImageSource, Platform};
use crate::secrets::Secrets;
use layout::Layout;
use sight::Sight;

const NO_HOST_IMAGE: &str =
    "`image: host`, the default, shows this machine's programs, which the Docker daemon cannot see";

pub struct Docker {
    secrets: Secrets,
    daemon: OnceCell<Daemon>,
    runtime: Option<String>,
    cache: Cache,
    private: Private,
    /// A lock for each image or volume that the engine makes for itself.
    making: Mutex<HashMap<String, Arc<tokio::sync::Mutex<()>>>>,
    overlay: Shortcut,
    sight: Sight,
    payloads: Payloads,
    /// By a payload's archive, the volume that holds it.
    sent: Mutex<HashMap<PathBuf, String>>,
    removals: TaskTracker,
}

struct Daemon {
    client: bollard::Docker,
    description: String,
    /// Who commands run as. `None` is the container's root, where that is the runner's own user.
    user: Option<Owner>,
    rootless: bool,
    is_podman: bool,
    /// One that shows a file's real inode, as gVisor and Kata do not. `None` is the default one.
    plain_runtime: Option<String>,
    cache_id: String,
    selinux: bool,
    platform: Option<Platform>,
    limits_memory: bool,
    limits_pids: bool,
}

/// Whether to choose this engine. A daemon that is there but slow is waited for, and one that is passed over is named.
pub async fn answers(events: &Events) -> bool {
    let mut reaching = std::pin::pin!(reach());
    let reached = match tokio::time::timeout(Duration::from_secs(5), &mut reaching).await {
        Ok(reached) => reached,
        Err(_) => {
            let waiting = Problem::new("waiting for the Docker daemon, which is slow to answer");
            events.warn(waiting.help("--engine embedded needs none"));
            reaching.await
        }
    };
    if let Err(problem) = &reached {
        let passed_over = Problem::new(format!("using the embedded engine, not Docker: {problem}"));
        events.warn(passed_over.help("start the daemon, or choose with --engine"));
    }
    matches!(reached, Ok(Some(_)))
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
            overlay: Shortcut::default(),
            sight: Sight::new(cache),
            payloads: Payloads::new(cache),
            sent: Mutex::default(),
            removals: TaskTracker::new(),
        }
    }

    async fn daemon(&self) -> Result<&Daemon> {
        let introduce = async {
            let client = connect().await?;
            let (info, version) =
                tokio::try_join!(client.info(), client.version()).map_err(docker_problem)?;
            let has = |option| info.security_options.iter().flatten().any(|it| it.contains(option));
            let (uid, gid) = (rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw());
            let parts = version.components.unwrap_or_default();
            let is_podman = parts.iter().any(|part| part.name.starts_with("Podman"));
            let is_plain =
                info.default_runtime.as_deref().is_none_or(|it| it.ends_with("runc") || it == "crun");
            // Under `userns-remap`, no user of a container can write to a folder of the runner's.
            if has("name=userns") {
                self.sight.give_up_on_cache();
            }
            // Podman 4 says so only in a field of its own, which bollard drops.
            let storage = info.docker_root_dir.as_deref().unwrap_or_default();
            let rootless = has("rootless") || (is_podman && storage.contains("/.local/share/"));
            // There Podman claims the limits, and ignores them.
            let has_cgroups = !rootless || info.cgroup_version != Some(SystemInfoCgroupVersionEnum::_1);
            let cache = self.cache.clone();
            Ok(Daemon {
                is_podman,
                plain_runtime: (!is_plain && !is_podman).then(|| "runc".into()),
                cache_id: blocking(move || Ok(sweep::cache_id(&cache))).await?,
                description: format!(
                    "the daemon answers: {}version {}, API {}",
                    if is_podman { "Podman, " } else { "" },
                    info.server_version.as_deref().unwrap_or("unknown"),
                    client.client_version()
                ),
                user: (uid != 0 && !rootless && !has("name=userns")).then_some(Owner { uid, gid }),
                rootless,
                selinux: has("selinux"),
                platform: info.architecture.as_deref().and_then(Platform::of_cpu),
                limits_memory: has_cgroups && info.memory_limit != Some(false),
                limits_pids: has_cgroups && info.pids_limit != Some(false),
                client,
            })
        };
        self.daemon.get_or_try_init(|| introduce).await
    }

    async fn turn(&self, to_make: &str) -> OwnedMutexGuard<()> {
        let turn = self
            .making
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .entry(to_make.into())
            .or_default()
            .clone();
        turn.lock_owned().await
    }

    fn sent(&self) -> MutexGuard<'_, HashMap<PathBuf, String>> {
        self.sent.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Makes the image `tag` unless the daemon has it, once however many trials ask.
    async fn made_once(&self, tag: &str, make: impl Future<Output = Result<()>>) -> Result<String> {
        let _turn = self.turn(tag).await;
        if images::inspect(&self.daemon().await?.client, tag).await?.is_none() {
            make.await?;
        }
        Ok(tag.into())
    }

    fn sees_system(&self) -> bool {
        !host_image::mounts().iter().any(|mount| self.sight.is_blind_to(&mount.host))
    }

    async fn attempt(&self, spec: &Spec, may_overlay: bool) -> Result<Sandbox> {
        let (image, layers_placed) = images::with_layers(self, spec).await?;
        // A rootless overlay cannot rename a lower folder, and gVisor hides the inodes that a scan compares.
        let may_overlay = may_overlay && !self.daemon().await?.rootless && self.runtime.is_none();
        let layout = Layout::new(self, spec, &image, may_overlay).await?;
        Sandbox::open(Launched { layers_placed, ..container::start(self, layout).await?.1 }, spec).await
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
        let host = self.image(&ImageSource::Host).await?;
        let mut tried = try_a_sandbox(self, &self.cache, host.clone()).await;
        if !self.sees_system() {
            // Without the host's programs, it still holds the guest.
            let bare = Image { source: ImageSource::Named(host.location.clone()), ..host };
            tried = try_a_sandbox(self, &self.cache, bare).await;
        }
        tried?;
        let notes = [
            (self.sight.lacks_cache(), "it cannot bind this machine's files, so they are sent to it".into()),
            (!self.sees_system(), format!("{NO_HOST_IMAGE}: each task needs an `image`")),
        ];
        let notes = notes.into_iter().filter_map(|(applies, note)| applies.then_some(note));
        Ok([description, "a sandbox starts".into()].into_iter().chain(notes).collect())
    }

    async fn image_for(&self, source: &ImageSource, platform: Option<Platform>) -> Result<Image> {
        images::resolve(self, &built(&self.cache, source, platform, &self.private.answers).await?, platform)
            .await
    }

    async fn launch(&self, spec: &Spec) -> Result<Sandbox> {
        let daemon = self.daemon().await?;
        let mut unknown = layout::shown(self, spec).await?;
        unknown.retain(|mount| !self.sight.is_known(&mount.host));
        if !unknown.is_empty() {
            // Podman would make the folders that it lacks, on its own machine.
            if daemon.is_podman {
                self.sight.find_out(self, &spec.image, &[]).await?;
            }
            let shows_inodes = self.runtime.is_none() && daemon.plain_runtime.is_none();
            if crate::os::IS_LINUX
                && shows_inodes
                && !self.sight.lacks_cache()
                && let Ok(mut sandbox) = self.attempt(spec, self.overlay.is_open()).await
                && self.sight.confirm(&mut sandbox, &unknown).await == Ok(true)
            {
                return Ok(sandbox);
            }
            self.sight.find_out(self, &spec.image, &unknown).await?;
        }
        self.overlay.take(&spec.tree, |may_overlay| Box::pin(self.attempt(spec, may_overlay))).await
    }

    async fn sweep(&self) -> Result<usize> {
        sweep::orphans(self).await
    }

    async fn trim(&self) -> Result<usize> {
        if self.cache.is_shared()? {
            return Ok(0);
        }
        images::remove_made(&self.daemon().await?.client).await
    }

    async fn shutdown(&self) {
        self.wait_for_removals().await;
        if self.daemon.get().is_none() {
            return;
        }
        // What stays is taken by the next sweep.
        let _ = sweep::remove_others_files(self, self.cache.owner()).await;
        self.wait_for_removals().await;
        let _ = sweep::own_volumes(self).await;
    }
}
