//! `image: host`: an almost empty root, in which the host's system folders are shown read-only.

use std::collections::BTreeMap;
use std::fs::{self, FileType, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use super::spec::{Image, paths};
use crate::cache::{Cache, copy_entry, key, open_to_all};
use crate::error::{Context, Result, blocking};
use crate::guest::protocol::{LOWER, UPPER};
use crate::manifest::{ImageSource, Mount, Plan, Platform, Repo};

const SYSTEM: [&str; 7] = ["/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32"];
/// Never covered, even as the runner's own directory.
const PROGRAMS: [&str; 7] =
    ["/usr/bin", "/usr/sbin", "/usr/lib", "/usr/lib64", "/usr/share", "/usr/local/bin", "/usr/local/lib"];

/// What programs need from /etc, and nothing that can name a user or hold a credential.
const ETC: &str = "alternatives ld.so.cache ld.so.conf ld.so.conf.d os-release debian_version localtime timezone \
    mime.types magic protocols services terminfo fonts perl ssl/certs ssl/cert.pem ssl/openssl.cnf \
    ca-certificates/extracted pki/ca-trust pki/tls/certs pki/tls/cert.pem crypto-policies maven/m2.conf maven/logging";
const ETC_PREFIXES: [&str; 2] = ["java", "python3"];

/// The parts of /etc that the image shows, and a key that changes with them.
fn survey() -> Result<(Vec<PathBuf>, String)> {
    let mut etc: Vec<PathBuf> = ETC.split_whitespace().map(|name| Path::new("/etc").join(name)).collect();
    let versioned = fs::read_dir("/etc")?.flatten().filter(|entry| {
        ETC_PREFIXES.iter().any(|prefix| entry.file_name().as_encoded_bytes().starts_with(prefix.as_bytes()))
    });
    etc.extend(versioned.map(|entry| entry.path()));
    etc.retain(|path| path.symlink_metadata().is_ok());
    etc.sort();
    let state: Vec<_> = etc.iter().map(|path| (path, path.metadata().map_or(0, |it| it.mtime()))).collect();
    let key = key(&(env!("CARGO_PKG_VERSION"), state));
    Ok((etc, key))
}

pub async fn prepare(cache: &Cache) -> Result<Image> {
    let (etc, key) = blocking(survey).await?;
    let root = cache.entry("host", &key, |root| blocking(move || furnish(&root, &etc))).await;
    Ok(Image {
        source: ImageSource::Host,
        digest: format!("host:{key}"),
        platform: Platform::here(),
        env: BTreeMap::from([("LANG".into(), "C.UTF-8".into())]),
        location: root.context(|| "cannot prepare the host image")?.to_string_lossy().into(),
    })
}

fn furnish(root: &Path, etc: &[PathBuf]) -> Result<()> {
    for folder in ["etc", "opt", "run", "tmp", "var/tmp"] {
        fs::create_dir_all(root.join(folder))?;
        let mode = if folder.ends_with("tmp") { 0o1777 } else { 0o755 };
        fs::set_permissions(root.join(folder), Permissions::from_mode(mode))?;
    }
    // Made once here, they need not be made in, and removed from, every sandbox.
    let system = mounts();
    let ours = [paths::HOME, paths::INJECT, paths::SIGNAL, paths::RUN, paths::GUEST, LOWER, UPPER];
    for folder in
        ["/dev", "/proc", "/sys"].into_iter().chain(ours).chain(system.iter().map(|it| &it.path[..]))
    {
        fs::create_dir_all(root.join(&folder[1..]))?;
    }
    for folder in SYSTEM {
        if let Ok(target) = fs::read_link(folder) {
            symlink(target, root.join(&folder[1..]))?;
        }
    }
    let copy = |path: &PathBuf| {
        let copy = root.join(path.strip_prefix("/")?);
        fs::create_dir_all(copy.with_file_name(""))?;
        Ok(copy_public(path, path.symlink_metadata()?.file_type(), &copy)?)
    };
    // The certificates are half of the work, and the first sandbox waits for it.
    let (certificates, rest): (Vec<_>, Vec<_>) = etc.iter().partition(|path| path.ends_with("certs"));
    std::thread::scope(|scope| -> Result<()> {
        let other = scope.spawn(|| certificates.into_iter().try_for_each(copy));
        rest.into_iter().try_for_each(copy).and(other.join().expect("copying does not panic"))
    })?;
    fs::write(root.join("etc/nsswitch.conf"), "passwd: files\ngroup: files\nhosts: files dns\n")?;
    fs::write(root.join("etc/passwd"), format!("root:x:0:0::{}:/bin/sh\n", paths::HOME))?;
    fs::write(root.join("etc/group"), "root:x:0:\n")?;
    fs::write(root.join("etc/hosts"), "127.0.0.1 localhost\n127.0.0.1 veridiff\n")?;
    Ok(open_to_all(root)?)
}

/// Copies only what every user of the host may read.
fn copy_public(path: &Path, kind: FileType, copy: &Path) -> io::Result<()> {
    if kind.is_symlink() {
        let target = fs::read_link(path)?;
        // Most alternatives are manual pages.
        return if target.iter().any(|part| part == "man") && target.extension() == Some("gz".as_ref()) {
            Ok(())
        } else {
            symlink(target, copy)
        };
    }
    if path.metadata()?.mode() & 0o004 == 0 {
        return Ok(());
    }
    if !kind.is_dir() {
        return copy_entry(path, copy);
    }
    fs::create_dir(copy)?;
    fs::read_dir(path)?.try_for_each(|entry| {
        let entry = entry?;
        copy_public(&entry.path(), entry.file_type()?, &copy.join(entry.file_name()))
    })
}

pub fn mounts() -> Vec<Mount> {
    let real =
        SYSTEM.into_iter().filter(|folder| Path::new(folder).symlink_metadata().is_ok_and(|it| it.is_dir()));
    real.map(|folder| Mount { host: folder.into(), path: folder.into() }).collect()
}

/// Whether the image has this host path already.
pub fn shows(path: &Path) -> bool {
    SYSTEM.iter().chain(&["/etc"]).any(|folder| path.starts_with(folder))
}

/// Homes and projects that lie in a system folder, such as /usr/src/app, and so must be covered.
pub fn private_folders(plan: Option<&Plan>, cache: &Cache) -> Vec<PathBuf> {
    let mut folders = vec![cache.root().to_path_buf()];
    folders.extend(plan.map(|plan| plan.folder.clone()));
    folders.extend(std::env::current_dir().into_iter().chain(std::env::home_dir()));
    folders.extend(plan.iter().flat_map(|plan| plan.answers()).cloned());
    for task in plan.iter().flat_map(|plan| &plan.tasks) {
        if let Repo::Path(path) = &task.repo {
            folders.push(path.clone());
        }
    }
    folders.sort();
    folders.dedup();
    let is_private = |folder: &PathBuf| {
        let holds_programs = PROGRAMS.iter().any(|programs| Path::new(programs).starts_with(folder));
        folder.starts_with("/usr") && folder.is_dir() && !holds_programs
    };
    let mut folders: Vec<_> =
        folders.iter().filter_map(|path| path.canonicalize().ok()).filter(is_private).collect();
    folders.sort();
    folders.dedup_by(|inner, outer| inner.starts_with(outer));
    folders
}
