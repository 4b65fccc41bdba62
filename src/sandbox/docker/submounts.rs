//! A bind mount leaves out the filesystems below its folder, such as a data disk or a separate /usr/local.
//! So each of those is a mount of its own.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use bstr::ByteSlice;

use crate::manifest::Mount;

/// Sorted, so a parent comes first.
static MOUNT_POINTS: LazyLock<Vec<PathBuf>> =
    LazyLock::new(|| mount_points(&std::fs::read("/proc/self/mountinfo").unwrap_or_default()));

fn mount_points(table: &[u8]) -> Vec<PathBuf> {
    let escapes = [(r"\040", " "), (r"\011", "\t"), (r"\012", "\n"), (r"\134", "\\")];
    let unescape = |field: &[u8]| escapes.iter().fold(field.to_vec(), |it, (from, to)| it.replace(from, to));
    let fields = table.lines().filter_map(|line| line.split_str(" ").nth(4));
    let mut points: Vec<PathBuf> = fields.map(|it| OsStr::from_bytes(&unescape(it)).into()).collect();
    points.sort();
    points.dedup();
    points
}

/// Those below `mounts`. What `is_sent` holds them already, and in a sandbox nothing shows through `covers`.
pub fn below(mounts: &[Mount], covers: &[&Path], is_sent: impl Fn(&Path) -> bool) -> Vec<Mount> {
    let covers: Vec<_> = mounts.iter().map(|it| Path::new(&it.path)).chain(covers.iter().copied()).collect();
    let mut found = Vec::new();
    for mount in mounts.iter().filter(|mount| !is_sent(&mount.host)) {
        let Ok(top) = mount.host.canonicalize() else { continue };
        for point in &*MOUNT_POINTS {
            let Some(name) = point.strip_prefix(&top).ok().filter(|_| *point != top) else { continue };
            let path = Path::new(&mount.path).join(name);
            let is_inner = |cover: &Path| cover.starts_with(&mount.path) && cover != Path::new(&mount.path);
            let is_covered = covers.iter().any(|cover| is_inner(cover) && path.starts_with(cover));
            let mut parents = point.ancestors().skip(1).take_while(|parent| *parent != top);
            if !is_covered && !parents.any(&is_sent) && (point.is_dir() || point.is_file()) {
                found.push(Mount { host: point.clone(), path: path.to_string_lossy().into() });
            }
        }
    }
    found
}
