//! A Mac's disk takes `README` and `readme` for one file, and a repository or an image may hold both. There
//! the cache lives in a disk image that tells them apart, which any user can make and attach.

use std::fs::{self, DirBuilder};
use std::io::ErrorKind;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::{locked, remove_tree};
use crate::error::{Context, Problem, Result};

/// The image takes only the room that is used.
const CREATE: [&str; 9] =
    ["create", "-size", "1t", "-type", "SPARSEBUNDLE", "-fs", "Case-sensitive APFS", "-volname", "veridiff"];

/// `root`, or a folder in it, in which names that differ only in case are different names.
pub fn case_sensitive(root: PathBuf) -> Result<PathBuf> {
    if !ignores_case(&root)? {
        return Ok(root);
    }
    attach(&root).context(|| "its filesystem takes names that differ only in case for the same")
}

/// Makes `tmp`, which every cache has.
fn ignores_case(folder: &Path) -> Result<bool> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder.join("tmp"))?;
    Ok(folder.join("TMP").exists())
}

fn attach(root: &Path) -> Result<PathBuf> {
    let _alone = locked(root)?;
    // A disk image's files have no owner, so the folder above them keeps other users out.
    let private = root.join("volume");
    let [draft, image, volume] =
        ["draft.sparsebundle", "disk.sparsebundle", "cache"].map(|it| private.join(it));
    if volume.join("tmp").exists() {
        return Ok(volume);
    }
    DirBuilder::new().recursive(true).mode(0o700).create(&volume)?;
    if !image.exists() {
        remove_tree(&draft)?;
        run(Command::new("hdiutil").args(CREATE).arg(&draft))?;
        fs::rename(&draft, &image)?;
    }
    run(Command::new("hdiutil").args(["attach", "-nobrowse", "-mountpoint"]).args([&volume, &image]))?;
    if ignores_case(&volume)? {
        remove_tree(&volume.join("tmp"))?;
        return Err(Problem::new(format!("so does {}", image.display())));
    }
    Ok(volume)
}

fn run(hdiutil: &mut Command) -> Result<()> {
    let output = match hdiutil.output() {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            return Err(Problem::new("a clone could lose files there"));
        }
        output => output?,
    };
    match output.status.success() {
        true => Ok(()),
        false => Err(Problem::new(String::from_utf8_lossy(&output.stderr).trim())),
    }
}
