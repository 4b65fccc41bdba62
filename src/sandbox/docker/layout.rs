//! What a container is made of: its mounts, limits and privileges.

use std::collections::HashMap;
use std::fs;
use std::path::Path;

use bollard::models::{
    ContainerCreateBody, HealthConfig, HostConfig, HostConfigLogConfig, Mount, MountBindOptions, MountType,
    MountVolumeOptions, MountVolumeOptionsDriverConfig,
};

use super::{Docker, OWNER_LABEL};
use crate::cache::{Scratch, copy_tree, walk};
use crate::error::{Context, Result, blocking};
use crate::guest::protocol::{LOWER, UPPER};
use crate::manifest::ImageSource;
use crate::sandbox::{Placed, Spec, host_image, kit};

/// The guest keeps these, to manage files and processes. Of its commands only `setup` does.
const KEPT: [&str; 7] = ["CHOWN", "DAC_OVERRIDE", "FOWNER", "KILL", "SETGID", "SETUID", "SETPCAP"];

pub struct Layout {
    pub body: ContainerCreateBody,
    pub tree: Placed,
    pub scratch: Scratch,
}

impl Layout {
    pub async fn new(engine: &Docker, spec: &Spec, image: &str, may_overlay: bool) -> Result<Self> {
        let daemon = engine.daemon().await?;
        let cache = engine.cache.clone();
        let scratch = blocking(move || cache.scratch()).await?;
        let (tree, folder, workdir) = (spec.tree.clone(), scratch.path().to_path_buf(), spec.workdir.clone());
        // A rootless overlay cannot rename a lower folder, and gVisor hides the inodes that a scan compares.
        let may_overlay = may_overlay && !daemon.rootless && engine.runtime.is_none();
        let (tree, mut mounts) = match spec.user {
            // In a volume, no file of that user's is left on the host.
            Some(_) => (Placed::No, vec![volume(&workdir, None)]),
            None => blocking(move || place_tree(&tree, &folder, &workdir, may_overlay)).await?,
        };

        let kit = kit::mounts(&engine.cache).await?;
        let shown = kit.iter().chain(&spec.mounts).chain(&spec.tools);
        mounts.extend(shown.map(|mount| bind(&mount.host, &mount.path, true)));
        let mut covered = HashMap::new();
        if spec.image.source == ImageSource::Host {
            mounts.extend(host_image::mounts().iter().map(|mount| bind(&mount.host, &mount.path, true)));
            let private = engine.private.in_system.iter().map(|folder| folder.to_string_lossy().into_owned());
            covered.extend(private.map(|folder| (folder, "size=1m".to_string())));
        }
        if !daemon.rootless {
            // Before Docker 25, a mount below a read-only one would stay writable.
            for mount in mounts.iter_mut().filter(|mount| mount.read_only == Some(true)) {
                mount.bind_options =
                    Some(MountBindOptions { non_recursive: Some(true), ..Default::default() });
            }
        }
        let mut security = vec!["no-new-privileges".to_string()];
        if daemon.selinux {
            // Relabelling would change the host's own folders, /usr among them.
            security.push("label=disable".into());
        }
        let memory = daemon.limits_memory.then(|| spec.memory().cast_signed());
        let host_config = HostConfig {
            auto_remove: Some(true),
            mounts: Some(mounts),
            tmpfs: Some(covered),
            cap_drop: Some(vec!["ALL".into()]),
            cap_add: Some(KEPT.map(String::from).into()),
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
            // The image's own could make the guest load libraries that do not match its loader.
            env: Some(vec!["LD_PRELOAD=".into()]),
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
            labels: Some(HashMap::from([(
                OWNER_LABEL.into(),
                engine.cache.owner().to_string_lossy().into(),
            )])),
            host_config: Some(host_config),
            ..Default::default()
        };
        Ok(Self { body, tree, scratch })
    }

    pub fn add_writable(&mut self, host: &Path, path: &str) {
        self.body
            .host_config
            .get_or_insert_default()
            .mounts
            .get_or_insert_default()
            .push(bind(host, path, false));
    }
}

fn bind(host: &Path, path: &str, read_only: bool) -> Mount {
    Mount {
        typ: Some(MountType::BIND),
        source: Some(host.to_string_lossy().into()),
        target: Some(path.into()),
        read_only: Some(read_only),
        ..Default::default()
    }
}

fn volume(path: &str, driver_config: Option<MountVolumeOptionsDriverConfig>) -> Mount {
    Mount {
        typ: Some(MountType::VOLUME),
        target: Some(path.into()),
        volume_options: Some(MountVolumeOptions { no_copy: Some(true), driver_config, ..Default::default() }),
        ..Default::default()
    }
}

/// A small tree is quicker to copy than a volume is to make.
fn is_small(tree: &Path) -> bool {
    let mut weight = 0;
    let light = |weight: u64| weight < 16 << 20;
    walk(tree, |_, metadata| {
        weight += metadata.len() + (64 << 10);
        light(weight)
    });
    light(weight)
}

fn place_tree(tree: &Path, scratch: &Path, workdir: &str, may_overlay: bool) -> Result<(Placed, Vec<Mount>)> {
    let separates_options = |path: &Path| path.to_string_lossy().contains([',', ':', '\\', '"']);
    if !may_overlay || separates_options(tree) || separates_options(scratch) || is_small(tree) {
        let copy = scratch.join("tree");
        copy_tree(tree, &copy).context(|| "cannot copy the clone")?;
        return Ok((Placed::Copy, vec![bind(&copy, workdir, false)]));
    }
    let (upper, work) = (scratch.join("upper"), scratch.join("work"));
    fs::create_dir(&upper)?;
    fs::create_dir(&work)?;
    let halves =
        format!("lowerdir={},upperdir={},workdir={}", tree.display(), upper.display(), work.display());
    let options = format!("{halves},redirect_dir=on,index=off,metacopy=off,volatile");
    let options = [("type", "overlay"), ("device", "overlay"), ("o", &options)];
    // The daemon mounts it, so the runner needs no privilege and a killed one leaves no mount.
    let driver = MountVolumeOptionsDriverConfig {
        name: Some("local".into()),
        options: Some(options.map(|(name, value)| (name.into(), value.into())).into()),
    };
    Ok((
        Placed::Overlay,
        vec![volume(workdir, Some(driver)), bind(tree, LOWER, true), bind(&upper, UPPER, true)],
    ))
}
