//! Builds a sandbox's filesystem. Every mount is made loose first and attached only after the
//! host's root is gone, so no link in an image can steer one onto the host.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use rustix::fs::CWD;
use rustix::mount::{self, MountAttrFlags, MountFlags, MountPropagationFlags, MoveMountFlags, OpenTreeFlags};

use super::Blueprint;
use super::cgroup::Cgroups;
use crate::cache;
use crate::error::{Context, Problem, Result};
use crate::guest::protocol::{LOWER, UPPER};
use crate::sandbox::Placed;

// As Docker's default profile has them.
const MASKED: &str = "/proc/acpi /proc/asound /proc/interrupts /proc/kcore /proc/keys /proc/latency_stats \
    /proc/sched_debug /proc/scsi /proc/timer_list /proc/timer_stats /sys/firmware /sys/devices/virtual/powercap";
const READ_ONLY_PROC: [&str; 5] = ["/proc/bus", "/proc/fs", "/proc/irq", "/proc/sys", "/proc/sysrq-trigger"];
const DEVICES: [&str; 6] = ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty"];

const WRITABLE: MountAttrFlags = MountAttrFlags::MOUNT_ATTR_NOSUID.union(MountAttrFlags::MOUNT_ATTR_NODEV);
const READ_ONLY: MountAttrFlags = WRITABLE.union(MountAttrFlags::MOUNT_ATTR_RDONLY);

/// In the scratch folder: the two overlays, each over its own work folder, and the tree where it is none.
const ROOT: &str = "root";
const TREE: &str = "tree";
const COPY: &str = "copy";

/// Empties the scratch folder but for the work folders themselves, which no sandbox sees.
pub fn clear(scratch: &Path) -> io::Result<()> {
    for entry in fs::read_dir(scratch)? {
        let path = entry?.path();
        let is_work = path.ends_with(ROOT) || path.ends_with(TREE);
        cache::remove_tree(&if is_work { path.join("work") } else { path })?;
    }
    Ok(())
}

pub fn prepare_tree(blueprint: &Blueprint) -> Result<()> {
    let own = blueprint.scratch.join(COPY);
    match blueprint.placed {
        Placed::Overlay => Ok(()),
        // It would mount without these, and then fail to replace a folder.
        Placed::UnprivilegedOverlay => {
            rustix::fs::setxattr(&blueprint.scratch, "user.veridiff", b"", rustix::fs::XattrFlags::empty())
                .context(|| "the cache's filesystem has no extended attributes")
        }
        Placed::Copy => cache::copy_tree(&blueprint.tree, &own).context(|| "cannot copy the clone"),
        Placed::No => Ok(fs::create_dir(own)?),
    }
}

pub fn build(blueprint: &Blueprint, cgroups: &Cgroups) -> Result<()> {
    mount::mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)?;
    std::env::set_current_dir(&blueprint.scratch)?;
    let tree = (!blueprint.placed.is_overlay()).then(|| loose(COPY, WRITABLE)).transpose()?;
    if let Err(problem) = overlay(&blueprint.lowers, ROOT, blueprint.rootless) {
        // A copy is then better than a tree whose every write takes memory.
        if blueprint.placed == Placed::UnprivilegedOverlay {
            return Err(problem);
        }
        // The cache is on a filesystem that cannot be an upper half, such as a container's overlay.
        mount::mount("tmpfs", &blueprint.scratch, "tmpfs", MountFlags::empty(), None)?;
        std::env::set_current_dir(&blueprint.scratch)?;
        overlay(&blueprint.lowers, ROOT, blueprint.rootless)?;
    }

    let mut attached = vec![
        (fresh("tmpfs", &[("mode", "755"), ("size", "64m")], WRITABLE)?, PathBuf::from("/dev")),
        (fresh("tmpfs", &[("mode", "1777")], WRITABLE)?, "/dev/shm".into()),
        (
            fresh("devpts", &[("ptmxmode", "666"), ("mode", "620")], MountAttrFlags::MOUNT_ATTR_NOSUID)?,
            "/dev/pts".into(),
        ),
    ];
    for device in DEVICES.into_iter().filter(|device| Path::new(device).exists()) {
        // Read-only keeps root from changing the host's node. The device is still writable.
        attached.push((loose(device, MountAttrFlags::MOUNT_ATTR_RDONLY)?, device.into()));
    }
    // A user namespace may mount sysfs only along with a network namespace of its own.
    if let Ok(sys) = fresh("sysfs", &[], READ_ONLY) {
        attached.push((sys, "/sys".into()));
        attached.push((fresh("tmpfs", &[("size", "4k")], WRITABLE)?, "/sys/fs/cgroup".into()));
    }
    for (folder, path) in cgroups.views() {
        attached.push((loose(folder, READ_ONLY)?, path));
    }
    let mut folders = Vec::new();
    if let Some(tree) = tree {
        folders.push((tree, blueprint.workdir.clone().into()));
    } else {
        overlay(std::slice::from_ref(&blueprint.tree), TREE, blueprint.rootless)?;
        folders.push((loose(TREE, WRITABLE)?, blueprint.workdir.clone().into()));
        attached.push((loose(&blueprint.tree, READ_ONLY)?, LOWER.into()));
        attached.push((loose(format!("{TREE}-upper"), READ_ONLY)?, UPPER.into()));
    }
    for mount in &blueprint.mounts {
        folders.push((loose(&mount.host, READ_ONLY)?, PathBuf::from(&mount.path)));
    }
    for folder in &blueprint.covered {
        folders.push((fresh("tmpfs", &[("size", "1m")], WRITABLE)?, folder.clone()));
    }
    folders.sort_by_key(|(_, path)| path.components().count());
    attached.extend(folders);
    // Last, because its links lead to the descriptors above.
    attached.push((fresh("proc", &[], WRITABLE | MountAttrFlags::MOUNT_ATTR_NOEXEC)?, "/proc".into()));
    let names = ["/etc/resolv.conf", "/etc/hosts"].into_iter().filter(|_| blueprint.open_network);
    let names: Vec<_> = names.filter_map(|file| Some((file, fs::read(file).ok()?))).collect();

    std::env::set_current_dir(ROOT)?;
    rustix::process::pivot_root(".", ".").context(|| "cannot change the root")?;
    mount::unmount(".", mount::UnmountFlags::DETACH)?;
    std::env::set_current_dir("/")?;

    for (file, content) in names {
        fs::create_dir_all("/etc")?;
        let _ = fs::remove_file(file);
        fs::write(file, content)?;
    }
    for (mount, path) in attached {
        attach(mount, &path).context(|| format!("cannot mount {}", path.display()))?;
    }
    finish_dev_and_proc()
}

fn finish_dev_and_proc() -> Result<()> {
    symlink("pts/ptmx", "/dev/ptmx")?;
    symlink("/proc/self/fd", "/dev/fd")?;
    for (number, name) in ["stdin", "stdout", "stderr"].iter().enumerate() {
        symlink(format!("/proc/self/fd/{number}"), format!("/dev/{name}"))?;
    }
    for path in READ_ONLY_PROC.map(Path::new).into_iter().filter(|path| path.exists()) {
        attach(loose(path, READ_ONLY)?, path)?;
    }
    fs::create_dir("/dev/.empty")?;
    for path in MASKED.split_whitespace().map(Path::new) {
        let Ok(found) = path.metadata() else { continue };
        let cover = if found.is_dir() { "/dev/.empty" } else { "/dev/null" };
        attach(loose(cover, MountAttrFlags::MOUNT_ATTR_RDONLY)?, path)?;
    }
    Ok(())
}

/// Mounts an overlay at `name` in the current folder, over its own work folder and with its upper half beside it.
fn overlay(lowers: &[PathBuf], name: &str, rootless: bool) -> Result<()> {
    fs::create_dir_all(name)?;
    fs::create_dir(format!("{name}-upper"))?;
    // By descriptor, since a path may hold the commas and colons that separate these options.
    let lowers = lowers
        .iter()
        .map(File::open)
        .collect::<io::Result<Vec<_>>>()
        .context(|| "the cache lost a folder")?;
    let lower: Vec<_> = lowers.iter().map(|folder| format!("/proc/self/fd/{}", folder.as_raw_fd())).collect();
    let renames = if rootless { "userxattr" } else { "redirect_dir=on,index=off,metacopy=off" };
    // Unless it is volatile, unmounting syncs the whole disk.
    let options =
        format!("lowerdir={},upperdir={name}-upper,workdir={name},{renames},volatile", lower.join(":"));
    mount::mount(
        "overlay",
        name,
        "overlay",
        MountFlags::NOSUID | MountFlags::NODEV,
        &*std::ffi::CString::new(options)?,
    )
    .context(|| "cannot mount an overlay")
    .map_err(|problem: Problem| problem.help("the embedded engine needs Linux 5.12 or later with overlayfs"))
}

/// A mount of a host file or folder that is attached nowhere yet.
fn loose(path: impl AsRef<Path>, attributes: MountAttrFlags) -> Result<OwnedFd> {
    let path = path.as_ref();
    let flags =
        OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC | OpenTreeFlags::AT_RECURSIVE;
    let mount = mount::open_tree(CWD, path, flags).context(|| format!("cannot mount {}", path.display()))?;
    let change =
        libc::mount_attr { attr_set: attributes.bits().into(), attr_clr: 0, propagation: 0, userns_fd: 0 };
    let flags = libc::AT_EMPTY_PATH | libc::AT_RECURSIVE;
    // SAFETY: the call reads `change`, whose size it is given.
    match unsafe {
        libc::syscall(
            libc::SYS_mount_setattr,
            mount.as_raw_fd(),
            c"".as_ptr(),
            flags,
            &change,
            size_of_val(&change),
        )
    } {
        0 => Ok(mount),
        _ => Err(io::Error::last_os_error())
            .context(|| format!("cannot restrict the mount of {}", path.display())),
    }
}

/// A new filesystem that is attached nowhere yet.
fn fresh(filesystem: &str, options: &[(&str, &str)], attributes: MountAttrFlags) -> Result<OwnedFd> {
    let make = || {
        let context = mount::fsopen(filesystem, mount::FsOpenFlags::FSOPEN_CLOEXEC)?;
        options.iter().try_for_each(|(name, value)| mount::fsconfig_set_string(&context, *name, *value))?;
        mount::fsconfig_create(&context)?;
        mount::fsmount(&context, mount::FsMountFlags::FSMOUNT_CLOEXEC, attributes)
    };
    make().context(|| format!("cannot mount {filesystem}"))
}

/// Makes the mount point if there is none.
fn attach(mount: OwnedFd, path: &Path) -> io::Result<()> {
    let mount = File::from(mount);
    let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_SYMLINKS;
    let place = || mount::move_mount(&mount, "", CWD, path, flags);
    if place().is_ok() {
        return Ok(());
    }
    if mount.metadata()?.is_dir() {
        fs::create_dir_all(path)?;
    } else if File::create_new(path).is_err() && !path.exists() {
        fs::create_dir_all(path.with_file_name(""))?;
        File::create(path)?;
    }
    Ok(place()?)
}
