//! The engine with no daemon: Linux namespaces, seccomp and overlayfs.

pub mod builder;
mod cgroup;
mod enter;
mod mounts;
mod seccomp;

use std::fs::{self, File};
use std::io::BufReader;
use std::path::PathBuf;
use std::sync::{Arc, LazyLock, Mutex, PoisonError};
use std::time::Duration;

use async_trait::async_trait;
use rustix::thread::CapabilitySet;
use serde::{Deserialize, Serialize};
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;
use tokio_util::task::TaskTracker;

use self::builder::{Builder, Keeper};
use super::proof::try_a_sandbox;
use super::shortcut::Shortcut;
use super::{
    Engine, EngineKind, Image, Instance, Launched, Placed, Private, Sandbox, Spec, host_image, is_small, kit,
};
use crate::cache::{Cache, key};
use crate::error::{Context, Problem, Result, blocking};
use crate::event::Events;
use crate::facts::CutOff;
use crate::guest::clock::timeout;
use crate::guest::layer;
use crate::image;
use crate::manifest::{ImageSource, Mount, Platform};
use crate::secrets::Secrets;

/// All that the process which builds a sandbox needs to know.
#[derive(Serialize, Deserialize)]
struct Blueprint {
    scratch: PathBuf,
    /// The root filesystem's folders, topmost first.
    lowers: Vec<PathBuf>,
    tree: PathBuf,
    placed: Placed,
    workdir: String,
    mounts: Vec<Mount>,
    covered: Vec<PathBuf>,
    open_network: bool,
    rootless: bool,
    /// Whether the guest may make user namespaces.
    aliases: bool,
    cgroups: Vec<cgroup::Plan>,
    argv: Vec<String>,
}

pub struct Embedded {
    secrets: Secrets,
    cache: Cache,
    private: Private,
    events: Events,
    rootless: bool,
    overlay: Shortcut,
    host: tokio::sync::OnceCell<Image>,
    warned: Mutex<Vec<&'static str>>,
    builder: Arc<Builder>,
    removals: TaskTracker,
}

impl Embedded {
    pub(super) fn new(cache: &Cache, private: Private, secrets: Secrets, events: &Events) -> Self {
        let may_mount = rustix::thread::capabilities(None)
            .is_ok_and(|it| it.effective.contains(CapabilitySet::SYS_ADMIN));
        let is_machines_root =
            fs::read_to_string("/proc/self/uid_map").is_ok_and(|map| map.contains("4294967295"));
        Self {
            cache: cache.clone(),
            secrets,
            private,
            events: events.clone(),
            rootless: !(may_mount && is_machines_root),
            overlay: Shortcut::default(),
            host: tokio::sync::OnceCell::new(),
            warned: Mutex::default(),
            builder: Arc::default(),
            removals: TaskTracker::new(),
        }
    }

    fn cgroups(&self) -> &cgroup::Available {
        // Once in a process, since finding them may move it to another.
        static FOUND: LazyLock<cgroup::Available> = LazyLock::new(cgroup::Available::find);
        &FOUND
    }

    /// What becomes of each limit that no cgroup can hold, if the task sets it.
    fn gaps(&self, spec: Option<&Spec>) -> Vec<&'static str> {
        let cgroups = self.cgroups();
        let gaps = [
            (cgroups.memory.is_none(), spec.is_none_or(|spec| spec.limits.memory.is_some()), MEMORY_GAP),
            (cgroups.cpu.is_none(), spec.is_none_or(|spec| spec.limits.cpus.is_some()), CPUS_GAP),
        ];
        gaps.into_iter().filter(|(missing, wanted, _)| *missing && *wanted).map(|gap| gap.2).collect()
    }

    async fn lowers(&self, spec: &Spec) -> Result<Vec<PathBuf>> {
        let mut lowers = match spec.image.source {
            ImageSource::Host => vec![PathBuf::from(&spec.image.location)],
            _ => serde_json::from_str(&spec.image.location)?,
        };
        for tar in &spec.layers {
            let (file, found) = (tar.clone(), tokio::fs::metadata(tar).await?);
            let unpack = |folder: PathBuf| {
                blocking(move || {
                    Ok(layer::apply(
                        BufReader::new(File::open(file)?),
                        &folder,
                        layer::Into::Overlay,
                        |_| {},
                    )?)
                })
            };
            let name = key(&(tar, found.modified()?));
            lowers.insert(0, self.cache.entry_of_size("layer", &name, found.len(), unpack).await?);
        }
        Ok(lowers)
    }

    async fn attempt(&self, spec: &Spec, may_overlay: bool) -> Result<Sandbox> {
        // Without root there is one id, and an unpacked image's files have one owner.
        let aliases = spec.names_a_user() && (self.rootless || spec.is_for_a_service);
        let tree = spec.tree.clone();
        let placed = match (self.rootless, &spec.user) {
            (true, _) if may_overlay && !blocking(move || Ok(is_small(&tree))).await? => {
                Placed::UnprivilegedOverlay
            }
            (true, _) => Placed::Copy,
            // Giving an overlay's files to another user would copy them all.
            (false, Some(_)) => Placed::No,
            (false, None) => Placed::Overlay,
        };
        let on_host = spec.image.source == ImageSource::Host;
        let mut mounts = if on_host { host_image::mounts() } else { Vec::new() };
        mounts.extend(kit::mounts(&self.cache, None).await?);
        mounts.extend(spec.mounts.iter().chain(&spec.tools).cloned());
        let lowers = self.lowers(spec).await?;
        let cannot_start = || "cannot start a sandbox";
        let mut keeper =
            self.builder.keeper(&self.cache).await.context(cannot_start).map_err(Problem::transient)?;
        let blueprint = Blueprint {
            scratch: keeper.scratch.path().into(),
            lowers,
            tree: spec.tree.clone(),
            placed,
            aliases,
            workdir: spec.workdir.clone(),
            mounts,
            covered: if on_host { self.private.in_system.clone() } else { Vec::new() },
            open_network: spec.open_network,
            rootless: self.rootless,
            cgroups: self.cgroups().plans(spec),
            argv: kit::guest_argv(),
        };
        let started = keeper.start(&blueprint).await;
        let (input, output, stderr) = started.context(cannot_start).map_err(Problem::transient)?;
        let (builder, removals) = (self.builder.clone(), self.removals.clone());
        let launched = Launched {
            input: Box::new(input),
            output: Box::new(output),
            instance: Box::new(Process { keeper: Some(keeper), stderr, builder, removals }),
            user: None,
            aliases,
            tree: placed,
            layers_placed: true,
            links: Vec::new(),
            unenforced_memory: self.cgroups().memory.is_none(),
            unenforced_pids: self.cgroups().pids.is_none(),
        };
        Sandbox::open(launched, spec).await
    }
}

/// The process says why its guest died only after it has removed the files.
const POST_MORTEM: Duration = Duration::from_secs(15);
const MEMORY_GAP: &str =
    "no cgroup can be made here, so `limits.memory` is checked ten times a second, not by the kernel";
const OVERLAY_GAP: &str = "an overlay of the clone does not work here, so each sandbox gets a copy";
const CPUS_GAP: &str = "no cgroup can be made here, so `limits.cpus` is not enforced";

#[async_trait]
impl Engine for Embedded {
    fn kind(&self) -> EngineKind {
        EngineKind::Embedded
    }

    fn secrets(&self) -> &Secrets {
        &self.secrets
    }

    async fn check(&self) -> Result<Vec<String>> {
        try_a_sandbox(self, &self.cache, self.image(&ImageSource::Host).await?).await?;
        let how =
            if self.rootless { "a sandbox starts, in a user namespace" } else { "a sandbox starts, as root" };
        let copies = (!self.overlay.is_open()).then_some(OVERLAY_GAP);
        Ok([how].into_iter().chain(copies).chain(self.gaps(None)).map(String::from).collect())
    }

    async fn image_for(&self, source: &ImageSource, platform: Option<Platform>) -> Result<Image> {
        if let Some(other) = platform.filter(|_| platform != Platform::here()) {
            return Err(Problem::new(format!(
                "the embedded engine has only this machine's CPU, not {other}"
            ))
            .help("use --engine docker or kubernetes, or change the task's `platform`"));
        }
        self.builder.start_ahead();
        if *source == ImageSource::Host {
            let image = self.host.get_or_try_init(|| host_image::prepare(&self.cache));
            return Ok(tokio::try_join!(image, kit::folder(&self.cache, None))?.0.clone());
        }
        let source = &image::build::built(&self.cache, source, platform, &self.private.answers).await?;
        let unpacked = image::unpack(&self.cache, source).await?;
        let location = serde_json::to_string(&unpacked.folders)?;
        let platform = image::platform(source, &unpacked.architecture, platform)?;
        Ok(Image { source: source.clone(), digest: unpacked.digest, platform, env: unpacked.env, location })
    }

    async fn launch(&self, spec: &Spec) -> Result<Sandbox> {
        for gap in self.gaps(Some(spec)) {
            let mut warned = self.warned.lock().unwrap_or_else(PoisonError::into_inner);
            if !warned.contains(&gap) {
                warned.push(gap);
                let remedy = "run under `systemd-run --user --scope -p Delegate=yes`, or use --engine docker";
                self.events.warn(Problem::new(gap).help(remedy));
            }
        }
        if spec.open_network && !spec.services.is_empty() {
            return Err(Problem::new(
                "`services` need a loopback of their own, and with `network: open` this engine shares the host's",
            )
            .help("list the hosts in `network`, or use --engine docker"));
        }
        if !self.rootless {
            return self.attempt(spec, true).await;
        }
        self.overlay.take(&spec.tree, |may_overlay| Box::pin(self.attempt(spec, may_overlay))).await
    }

    async fn sweep(&self) -> Result<usize> {
        let cache = self.cache.clone();
        blocking(move || cache.sweep()).await?;
        Ok(self.cgroups().sweep())
    }

    async fn shutdown(&self) {
        self.removals.close();
        self.removals.wait().await;
        self.removals.reopen();
        self.builder.stop().await;
    }
}

struct Process {
    keeper: Option<Keeper>,
    stderr: pipe::Receiver,
    builder: Arc<Builder>,
    removals: TaskTracker,
}

#[async_trait]
impl Instance for Process {
    async fn why_gone(&mut self, _: bool) -> Result<CutOff> {
        let (mut said, mut status) = (Vec::new(), None);
        if let Some(keeper) = &mut self.keeper {
            let last_words = async {
                (&mut self.stderr).take(4096).read_to_end(&mut said).await.ok()?;
                keeper.status().await
            };
            status = timeout(POST_MORTEM, last_words).await.ok().flatten();
        }
        match (status, String::from_utf8_lossy(&said).trim()) {
            (Some(enter::OUT_OF_MEMORY), _) => Ok(CutOff::Memory { bytes: None }),
            (Some(enter::HOST_OUT_OF_MEMORY), _) => Err(super::ending::host_out_of_memory()),
            (_, "") => Err(Problem::new("the sandbox stopped answering").transient()),
            (_, why) => Err(Problem::new(format!("the sandbox failed: {why}"))),
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if let (Some(keeper), Ok(runtime)) = (self.keeper.take(), tokio::runtime::Handle::try_current()) {
            let builder = self.builder.clone();
            self.removals.spawn_on(async move { builder.take_back(keeper).await }, &runtime);
        }
    }
}
