//! What a container is made of: its mounts, limits and privileges.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use bollard::models::{
    ContainerCreateBody, HealthConfig, HostConfig, HostConfigLogConfig, Mount, MountBindOptions, MountType,
    MountVolumeOptions, MountVolumeOptionsDriverConfig,
};

use super::{Docker, submounts, volumes};
use crate::cache::{Scratch, copy_tree};
use crate::error::{Context, Problem, Result, blocking};
use crate::guest::protocol::{LOWER, Owner, UPPER};
use crate::manifest::{self, ImageSource};
use crate::sandbox::payload::Payload;
use crate::sandbox::spec::GUEST_CAPABILITIES;
use crate::sandbox::{Placed, Spec, host_image, is_small, kit, paths};

type Options = HashMap<String, String>;

pub struct Layout {
    pub body: ContainerCreateBody,
    pub tree: Placed,
    pub links: Vec<(PathBuf, String)>,
    /// To be made before the container, and removed after it.
    pub own_volume: Option<Volume>,
    pub scratch: Scratch,
    pub binds_recursively: bool,
}

pub struct Volume {
    pub name: String,
    pub options: Option<Options>,
}

/// All that a sandbox shows of the host, but for its tree.
pub async fn shown(engine: &Docker, spec: &Spec) -> Result<Vec<manifest::Mount>> {
    let system = if spec.image.source == ImageSource::Host { host_image::mounts() } else { Vec::new() };
    let guest = kit::mounts(&engine.cache, engine.daemon().await?.platform).await?;
    let mounts = [guest, system, spec.mounts.clone(), spec.tools.clone()].concat();
    let private = engine.private.in_system.iter().filter(|_| spec.image.source == ImageSource::Host);
    let covers: Vec<_> = private.map(PathBuf::as_path).chain([Path::new(&spec.workdir)]).collect();
    let below = submounts::below(&mounts, &covers, |path| engine.sight.is_blind_to(path));
    Ok([mounts, below].concat())
}

impl Layout {
    /// A path that the daemon is not known to be blind to is bound.
    pub async fn new(engine: &Docker, spec: &Spec, image: &str, may_overlay: bool) -> Result<Self> {
        let daemon = engine.daemon().await?;
        let mut layout = Self::bare(engine, spec, image).await?;
        if spec.image.source == ImageSource::Host {
            if !engine.sees_system() {
                return Err(Problem::new(super::NO_HOST_IMAGE).help(match spec.workdir == paths::AGENT {
                    true => "set the agent's own `image` to one in which its `setup` can run",
                    false => {
                        "set `image` to one that has the task's programs, under `defaults` in veridiff.yaml"
                    }
                }));
            }
            let private = engine.private.in_system.iter().map(|folder| folder.to_string_lossy().into_owned());
            layout.host().tmpfs = Some(private.map(|folder| (folder, "size=1m".to_string())).collect());
        }
        for mount in shown(engine, spec).await? {
            if !engine.sight.is_blind_to(&mount.host) {
                layout.bind(&mount.host, &mount.path, true);
                continue;
            }
            let payload = match mount.path == paths::GUEST {
                true => engine.payloads.guest(&mount.host).await?,
                false => {
                    let owner = daemon.user.unwrap_or(Owner::ROOT);
                    engine.payloads.mount(&mount, owner, volumes::prefix(daemon.is_podman)).await?
                }
            };
            layout.send(engine, spec, &payload).await?;
        }
        // In a volume, no file of a task's `user` is left on the host.
        if spec.user.is_some() || engine.sight.lacks_cache() {
            layout.mount_workdir(&spec.workdir, None, daemon.is_podman);
            return Ok(layout);
        }
        let (tree, scratch) = (spec.tree.clone(), layout.scratch.path().to_path_buf());
        match blocking(move || place_tree(&tree, &scratch, may_overlay)).await? {
            (copy, None) => {
                layout.tree = Placed::Copy;
                layout.bind(&copy, &spec.workdir, false);
            }
            (upper, overlay) => {
                layout.tree = Placed::Overlay;
                layout.mount_workdir(&spec.workdir, overlay, daemon.is_podman);
                layout.bind(&spec.tree, LOWER, true);
                layout.bind(&upper, UPPER, true);
            }
        }
        Ok(layout)
    }

    /// The guest alone, for the engine's own business. It needs nothing of the host.
    pub async fn errand(engine: &Docker, spec: &Spec) -> Result<Self> {
        let mut layout = Self::bare(engine, spec, &spec.image.location).await?;
        let kit = kit::folder(&engine.cache, engine.daemon().await?.platform).await?;
        let guest = engine.payloads.guest(&kit).await?;
        layout.send(engine, spec, &guest).await?;
        layout.host().runtime.clone_from(&engine.daemon().await?.plain_runtime);
        Ok(layout)
    }

    /// With no mount.
    pub async fn bare(engine: &Docker, spec: &Spec, image: &str) -> Result<Self> {
        let daemon = engine.daemon().await?;
        let cache = engine.cache.clone();
        let scratch = blocking(move || cache.scratch()).await?;
        let mut security = vec!["no-new-privileges".to_string()];
        if daemon.selinux {
            // Relabelling would change the host's own folders, /usr among them.
            security.push("label=disable".into());
        }
        let memory = daemon.limits_memory.then(|| spec.memory().cast_signed());
        let host_config = HostConfig {
            auto_remove: Some(true),
            cap_drop: Some(vec!["ALL".into()]),
            cap_add: Some(GUEST_CAPABILITIES.map(String::from).into()),
            security_opt: Some(security),
            init: Some(false),
            // The guest's stream carries prompts and files, which do not belong in the daemon's log.
            log_config: Some(HostConfigLogConfig { typ: Some("none".into()), config: None }),
            network_mode: (!spec.open_network).then(|| "none".into()),
            memory,
            memory_swap: memory,
            shm_size: memory,
            pids_limit: daemon.limits_pids.then(|| spec.pids_with_guest().cast_signed()),
            // A quota, unlike `--cpus`, may be more than the machine has.
            cpu_period: spec.limits.cpus.map(|_| 100_000),
            cpu_quota: spec.limits.cpus.map(|cpus| ((cpus * 100_000.0) as i64).max(1000)),
            runtime: engine.runtime.clone(),
            ..Default::default()
        };
        let body = ContainerCreateBody {
            image: Some(image.into()),
            entrypoint: Some(kit::guest_argv()),
            cmd: Some(vec![crate::guest::ROLE.into()]),
            user: Some("0:0".into()),
            working_dir: Some("/".into()),
            hostname: Some("veridiff".into()),
            healthcheck: Some(HealthConfig { test: Some(vec!["NONE".into()]), ..Default::default() }),
            // Halves the start, since the daemon sets up no network at all.
            network_disabled: Some(!spec.open_network),
            open_stdin: Some(true),
            stdin_once: Some(true),
            attach_stdin: Some(true),
            attach_stdout: Some(true),
            attach_stderr: Some(true),
            labels: Some(engine.labels().await?),
            host_config: Some(host_config),
            ..Default::default()
        };
        let binds_recursively = daemon.rootless;
        Ok(Self { body, tree: Placed::No, links: Vec::new(), own_volume: None, scratch, binds_recursively })
    }

    fn host(&mut self) -> &mut HostConfig {
        self.body.host_config.get_or_insert_default()
    }

    fn mount(&mut self, kind: MountType, path: &str, read_only: bool, rest: Mount) {
        let mount = Mount { typ: Some(kind), target: Some(path.into()), read_only: Some(read_only), ..rest };
        self.host().mounts.get_or_insert_default().push(mount);
    }

    pub fn bind(&mut self, host: &Path, path: &str, read_only: bool) {
        // Before Docker 25, a mount below a read-only one would stay writable.
        let bind_options = (read_only && !self.binds_recursively)
            .then(|| MountBindOptions { non_recursive: Some(true), ..Default::default() });
        let source = Some(host.to_string_lossy().into());
        self.mount(MountType::BIND, path, read_only, Mount { source, bind_options, ..Default::default() });
    }

    pub fn mount_volume(&mut self, name: &str, path: &str, read_only: bool) {
        self.mount(MountType::VOLUME, path, read_only, Mount { source: Some(name.into()), ..volume(None) });
    }

    async fn send(&mut self, engine: &Docker, spec: &Spec, payload: &Payload) -> Result<()> {
        let (path, target) = payload.place(self.links.len());
        self.mount_volume(&volumes::holding(engine, spec, payload).await?, &path, true);
        self.links.extend(target.map(|target| (payload.path.clone().into(), target)));
        Ok(())
    }

    /// A new volume, which is empty unless it has `options`.
    fn mount_workdir(&mut self, workdir: &str, options: Option<Options>, is_podman: bool) {
        if !is_podman {
            return self.mount(MountType::VOLUME, workdir, false, volume(options));
        }
        // Podman ignores the options of a mount's volume, and would fill it from the image.
        let name = volumes::new_name();
        self.host().binds = Some(vec![format!("{name}:{workdir}:nocopy")]);
        self.own_volume = Some(Volume { name, options });
    }
}

fn volume(options: Option<Options>) -> Mount {
    let driver_config =
        options.is_some().then(|| MountVolumeOptionsDriverConfig { name: Some("local".into()), options });
    let options = MountVolumeOptions { no_copy: Some(true), driver_config, ..Default::default() };
    Mount { volume_options: Some(options), ..Default::default() }
}

/// The folder that takes the writes: a copy, or an overlay's upper half with the options of its volume.
fn place_tree(tree: &Path, scratch: &Path, may_overlay: bool) -> Result<(PathBuf, Option<Options>)> {
    let separates_options = |path: &Path| path.to_string_lossy().contains([',', ':', '\\', '"']);
    if !may_overlay || separates_options(tree) || separates_options(scratch) || is_small(tree) {
        copy_tree(tree, scratch).context(|| "cannot copy the clone")?;
        return Ok((scratch.into(), None));
    }
    let (upper, work) = (scratch.join("upper"), scratch.join("work"));
    fs::create_dir(&upper)?;
    fs::create_dir(&work)?;
    let halves =
        format!("lowerdir={},upperdir={},workdir={}", tree.display(), upper.display(), work.display());
    let options = format!("{halves},redirect_dir=on,index=off,metacopy=off,volatile");
    // The daemon mounts it, so the runner needs no privilege and a killed one leaves no mount.
    let options = [("type", "overlay"), ("device", "overlay"), ("o", &options)];
    Ok((upper, Some(options.map(|(name, value)| (name.into(), value.into())).into())))
}
