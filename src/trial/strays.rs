//! Saves work that an agent did outside its clone, so that it can be named and salvaged.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use super::round::Round;
use crate::agent;
use crate::error::{Result, blocking_here};
use crate::guest::protocol::Entry;
use crate::manifest::CheckKind;
use crate::patch;
use crate::sandbox::{Sandbox, paths};
use crate::store::STRAYS;
use crate::workspace::{Globs, Patch};

const MOST_FILES: usize = 200;
const LARGEST_FILE: u64 = 1 << 20;

/// What programs write as they run.
const NOISE: &str = "/var/cache /var/lib /var/log /run /etc/ld.so.cache /veridiff/run /veridiff/signal /veridiff/prompt.md \
    .git .cache .config .local .npm .cargo .rustup .m2 .gradle .venv .*_history .gitconfig .done *.done \
    __pycache__ node_modules site-packages **/go/pkg go-build* pytest-of-* .pytest_cache hsperfdata_* node-compile-cache \
    jest_* *.log *.lock *.pid *.tmp *.out *.bak *.orig";

static IS_NOISE: LazyLock<Option<Globs>> =
    LazyLock::new(|| Globs::at_any_depth(&NOISE.split_whitespace().collect::<Vec<_>>()).ok());

/// Returns the saved files' paths in the sandbox.
pub async fn save(round: &Round<'_>, patch: &Patch, sandbox: &mut Sandbox) -> Result<Vec<String>> {
    let mut written = Vec::new();
    let mut consider = |entry: Entry| {
        let is_noise = || {
            IS_NOISE.as_ref().is_some_and(|noise| noise.matches(&entry.path))
                || agent::is_own_state(round.agent(), &format!("/{}", entry.path.display()))
        };
        if (1..=LARGEST_FILE).contains(&entry.size) && written.len() < 20 * MOST_FILES && !is_noise() {
            written.push(entry.path);
        }
        Ok(())
    };
    sandbox.strays(&mut consider).await?;
    if written.is_empty() {
        return Ok(Vec::new());
    }

    // Beside real work, other files are scratch, unless they are the project's in the wrong place.
    let all_count = !blocking_here(|| patch::holds_work(&round.prepared.task, patch))?;
    blocking_here(|| written.retain(|path| all_count || belongs_in_the_clone(round, path)));
    written.sort();
    let mut saved = Vec::new();
    for path in written {
        let name = format!("/{}", path.display());
        let Some(file) = sandbox.read(&name, LARGEST_FILE).await? else { continue };
        if blocking_here(|| keep(round, &path, &file.bytes)) {
            saved.push(name);
        }
        if saved.len() == MOST_FILES {
            break;
        }
    }
    Ok(saved)
}

/// Whether the file was stored. A plain copy of the baseline's is not.
fn keep(round: &Round<'_>, path: &Path, content: &[u8]) -> bool {
    let original = twin(round, path).filter(|original| original.size == content.len() as u64);
    if original.is_some_and(|original| original.read().is_ok_and(|bytes| bytes == content)) {
        return false;
    }
    let secrets = &round.resources.secrets;
    let copy = round.folder.join(STRAYS).join(OsStr::from_bytes(&secrets.mask(path.as_os_str().as_bytes())));
    // A name that the host cannot hold is no reason to lose the trial.
    fs::create_dir_all(copy.with_file_name("")).and_then(|()| fs::write(copy, secrets.mask(content))).is_ok()
}

/// `a/b/c`, `b/c`, `c`.
fn endings(path: &Path) -> impl Iterator<Item = PathBuf> {
    (0..path.components().count()).map(|skipped| path.components().skip(skipped).collect())
}

/// The baseline's file that `path` is a copy of, by its name.
fn twin(round: &Round<'_>, path: &Path) -> Option<crate::workspace::Blob> {
    endings(path).find_map(|ending| round.prepared.workspace.baseline_file(&ending))
}

fn belongs_in_the_clone(round: &Round<'_>, path: &Path) -> bool {
    let is_asked_for = |ending: PathBuf| {
        let mut checks = round.prepared.task.checks.iter();
        checks.any(|check| matches!(&check.kind, CheckKind::File { path, .. } if ending == Path::new(path)))
    };
    Path::new("/").join(path).starts_with(paths::INJECT)
        || twin(round, path).is_some()
        || endings(path).any(is_asked_for)
}
