//! Keeps the runs of the baseline, and of a patch's parts, from one call of `check` to the next.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};
use std::{fs, io};

use walkdir::WalkDir;

use super::Verifier;
use super::commands::{Tree, TreeRun, on_tree};
use crate::cache::{Cache, key};
use crate::error::{Result, blocking};
use crate::manifest::{ImageSource, Network};
use crate::sandbox;
use crate::workspace::Patch;

const KIND: &str = "checked";
const RUNS: &str = "runs.json";
/// Tests may depend on the date, and on more of the host than can be watched.
const SECONDS_KEPT: u64 = 24 * 60 * 60;
/// Installing anything changes one of these, or a folder this many levels below it.
const INSTALLED: [(&str, usize); 7] = [
    ("/usr/bin", 0),
    ("/usr/lib", 1),
    ("/usr/local/bin", 0),
    ("/usr/local/lib", 2),
    ("/var/lib/dpkg/status", 0),
    ("/var/lib/rpm", 1),
    ("/lib/apk/db/installed", 0),
];

/// A tree's runs, and what the failing ones mention.
pub type Ran = (TreeRun, String);

/// The checks on a part of the patch. The whole of it always runs anew.
pub async fn on_part(verifier: &Verifier<'_>, part: &Patch, label: &str, logs: &Path) -> Result<TreeRun> {
    let memory = Memory::of(verifier, part, label, logs).await?;
    if let Some((runs, _)) = memory.recall().await? {
        return Ok(runs);
    }
    let ran = (on_tree(verifier, Tree::new(part, label), logs).await?, String::new());
    memory.keep(&ran).await?;
    Ok(ran.0)
}

/// What calls have seen on one tree.
pub struct Memory<'a> {
    cache: &'a Cache,
    /// For a green run, and for a red one. Where both are kept, the green one is recalled.
    keys: Option<[String; 2]>,
    /// Starts the names of the tree's logs.
    prefix: String,
    logs: PathBuf,
}

impl<'a> Memory<'a> {
    /// Of the baseline plus `patch`.
    pub async fn of(verifier: &Verifier<'a>, patch: &Patch, label: &str, logs: &Path) -> Result<Self> {
        let tree = key_of(verifier, patch, label).await?;
        let keys = tree.map(|tree| [false, true].map(|is_red| key(&(&tree, is_red))));
        Ok(Self { cache: verifier.workspace.cache(), keys, prefix: format!("{label}-"), logs: logs.into() })
    }

    pub async fn recall(&self) -> Result<Option<Ran>> {
        for key in self.keys.iter().flatten() {
            let Some(entry) = self.cache.existing(KIND, key).await? else { continue };
            let (logs, prefix) = (self.logs.clone(), self.prefix.clone());
            return blocking(move || {
                copy_logs(&entry, &logs, &prefix)?;
                Ok(Some(serde_json::from_slice(&fs::read(entry.join(RUNS))?)?))
            })
            .await;
        }
        Ok(None)
    }

    pub async fn keep(&self, ran: &Ran) -> Result<()> {
        // A run that was cut off may end the next time.
        let has_ended = !ran.0.is_empty() && !ran.0.iter().any(|run| run.is_broken());
        let Some(keys) = self.keys.as_ref().filter(|_| has_ended) else { return Ok(()) };
        let key = &keys[usize::from(ran.0.iter().any(|run| run.is_red()))];
        let (logs, prefix, json) = (self.logs.clone(), self.prefix.clone(), serde_json::to_vec(ran)?);
        let keep =
            move |entry: &Path| copy_logs(&logs, entry, &prefix).and(fs::write(entry.join(RUNS), json));
        self.cache.entry(KIND, key, |entry| blocking(move || Ok(keep(&entry)?))).await.map(drop)
    }
}

/// None where the run could depend on what a key cannot hold, or could hold a secret.
async fn key_of(verifier: &Verifier<'_>, patch: &Patch, label: &str) -> Result<Option<String>> {
    let Verifier { task, workspace, .. } = verifier;
    let (spec, engine) = (&workspace.spec, workspace.engine());
    if !task.taskless || task.network != Network::None || engine.secrets().longest() > 0 {
        return Ok(None);
    }
    let mut mounts = Vec::new();
    for mount in &task.mounts {
        mounts.push(sandbox::state_of(&mount.host).await?);
    }
    let (patch, hidden, is_on_host) =
        (patch.clone(), workspace.hidden.clone(), task.image == ImageSource::Host);
    let look = move || {
        Ok((
            patch.digest()?,
            hidden.digest()?,
            is_on_host.then(host_state),
            stamp(&crate::os::this_executable()),
        ))
    };
    let day = SystemTime::now().duration_since(UNIX_EPOCH)?.as_secs() / SECONDS_KEPT;
    let files = (&spec.image.digest, &spec.layers, &spec.tree, mounts, blocking(look).await?);
    Ok(Some(key(&(task, label, engine.kind(), &spec.env, files, day))))
}

fn copy_logs(from: &Path, to: &Path, prefix: &str) -> io::Result<()> {
    fs::create_dir_all(to)?;
    for name in fs::read_dir(from)?.flatten().map(|log| log.file_name()) {
        if name.as_encoded_bytes().starts_with(prefix.as_bytes()) {
            fs::copy(from.join(&name), to.join(&name))?;
        }
    }
    Ok(())
}

fn host_state() -> String {
    let places =
        INSTALLED.iter().flat_map(|(path, depth)| WalkDir::new(path).max_depth(*depth).sort_by_file_name());
    key(&places.flatten().map(|place| stamp(place.path())).collect::<Vec<_>>())
}

fn stamp(path: &Path) -> Option<(u64, i64, i64)> {
    path.metadata().ok().map(|it| (it.len(), it.mtime(), it.mtime_nsec()))
}
