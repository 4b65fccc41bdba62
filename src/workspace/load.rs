//! Reads a patch from a diff, or from a folder of files to lay over the baseline.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bstr::ByteSlice;

use super::git;
use super::patch::{Blob, FileChange, Patch};
use super::tree::Tree;
use crate::cache::{Cache, copy_entry};
use crate::error::{Context, Problem, Result};
use crate::guest::layer::contained;

/// Every file counts, even one that the baseline has too: it still replaces what an agent put there.
pub fn folder(folder: &Path, baseline: &Path) -> Result<Patch> {
    let files = Tree::new(folder).below(Path::new(""));
    let files = files.into_iter().filter(|(path, _)| !path.iter().any(|part| part == "__pycache__"));
    Ok(against(baseline, files.map(|(path, after)| (path, Some(after)))))
}

pub fn diff(path: &Path, baseline: &Path, cache: &Cache) -> Result<Patch> {
    let text = fs::read(path).context(|| path.display())?;
    let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&text);
    if text.trim().is_empty() {
        return Ok(Patch::default());
    }
    // git never ends its own header lines with CRLF, so if the first is, an editor changed them all.
    let was_converted = text.lines_with_terminator().next().is_some_and(|line| line.ends_with(b"\r\n"));
    let mut text = if was_converted { text.replace("\r\n", "\n") } else { text.to_vec() };
    if !text.ends_with(b"\n") {
        text.push(b'\n');
    }
    let scratch = Arc::new(cache.scratch()?);
    let (file, work) = (scratch.path().join("patch"), scratch.path().join("work"));
    fs::write(&file, text)?;
    fs::create_dir(&work)?;
    let apply = |options: &[&str]| {
        git::output(git::command(&work).args(["apply", "--whitespace=nowarn"]).args(options).arg(&file))
            .context(|| format!("{} does not apply to the baseline", path.display()))
    };

    // Backwards too, for the old name of a file that is renamed or copied.
    let listing = [apply(&["--numstat", "-z"])?, apply(&["--numstat", "-z", "--reverse"])?].concat();
    let names = listing.split(|byte| *byte == 0).filter_map(|line| line.splitn_str(3, "\t").nth(2));
    let names = names.map(|name| {
        let name = name.to_path_lossy();
        contained(&name).ok_or_else(|| {
            Problem::new(format!("{} changes {}, outside the clone", path.display(), name.display()))
        })
    });
    let names = names.collect::<Result<BTreeSet<_>>>()?;
    for name in names.iter().filter(|name| Tree::new(baseline).blob(name).is_some()) {
        fs::create_dir_all(work.join(name).with_file_name(""))?;
        copy_entry(&baseline.join(name), &work.join(name))?;
    }
    apply(&[])?;

    let after =
        |name: PathBuf| (name.clone(), Tree::new(&work).blob(&name).map(|blob| blob.held_by(&scratch)));
    let patch = against(baseline, names.into_iter().map(after));
    Ok(patch.filter(|file| file.changes_anything().unwrap_or(true)))
}

fn against(baseline: &Path, files: impl Iterator<Item = (PathBuf, Option<Blob>)>) -> Patch {
    let change = |(path, after): (PathBuf, _)| FileChange {
        before: Tree::new(baseline).blob(&path),
        path,
        after,
        changed_at: None,
    };
    let mut files: Vec<_> = files.map(change).collect();
    files.sort_by(|left, right| left.path.cmp(&right.path));
    Patch { files }
}
