//! Keeps the runs of the baseline, and of a patch's parts, from one call of `check` to the next.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{SystemTime, UNIX_EPOCH};
use std::{fs, io};

use walkdir::WalkDir;

use super::Verifier;
use super::commands::{Tree, TreeRun, on_tree};
use crate::cache::{Cache, key};
use crate::error::{Result, blocking};
use crate::facts::Outcome;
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
type Ran = (TreeRun, String);

/// The checks on a part of the patch. The whole of it always runs anew.
pub async fn on_part(verifier: &Verifier<'_>, part: &Patch, label: &str, logs: &Path) -> Result<TreeRun> {
    let run = async { Ok((on_tree(verifier, Tree::new(part, label), logs).await?, String::new())) };
    Ok(or_else(verifier, part, label, logs, run).await?.0)
}

/// What an earlier call saw on the baseline plus `patch`, or else what `run` does. The names of its logs
/// start with `label`.
pub async fn or_else(
    verifier: &Verifier<'_>,
    patch: &Patch,
    label: &str,
    logs: &Path,
    run: impl Future<Output = Result<Ran>>,
) -> Result<Ran> {
    let run = Box::pin(run);
    let Some(key) = key_of(verifier, patch, label).await? else { return run.await };
    let (cache, prefix, logs) = (verifier.workspace.cache(), format!("{label}-"), logs.to_path_buf());
    if let Some(entry) = cache.existing(KIND, &key).await? {
        return blocking(move || {
            copy_logs(&entry, &logs, &prefix)?;
            Ok(serde_json::from_slice(&fs::read(entry.join(RUNS))?)?)
        })
        .await;
    }
    let ran = run.await?;
    // A run that was cut off may end the next time.
    if !ran.0.is_empty() && !ran.0.iter().any(|run| run.is_broken()) && is_sure(cache, &key, &ran.0).await? {
        let json = serde_json::to_vec(&ran)?;
        let keep =
            move |entry: &Path| copy_logs(&logs, entry, &prefix).and(fs::write(entry.join(RUNS), json));
        cache.entry(KIND, &key, |entry| blocking(move || Ok(keep(&entry)?))).await?;
    }
    Ok(ran)
}

/// A test may be red by chance, and would then excuse whatever breaks it all day. So a red run is
/// kept only once a second call has seen the same failures.
async fn is_sure(cache: &Cache, of: &str, runs: &TreeRun) -> Result<bool> {
    let sighting = {
        let failures = runs.iter().map(|run| {
            let red = run.report.as_ref().filter(|it| it.has_failures());
            let red = red.map(|it| (it.failed, &it.unloaded, it.named(Outcome::Failed).collect::<Vec<_>>()));
            (run.succeeded(), red)
        });
        let failures: Vec<_> = failures.collect();
        if failures.iter().all(|(succeeded, red)| *succeeded && red.is_none()) {
            return Ok(true);
        }
        key(&(of, failures))
    };
    let was_seen = cache.existing(KIND, &sighting).await?.is_some();
    cache.entry(KIND, &sighting, |_| async { Ok(()) }).await?;
    Ok(was_seen)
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
        Ok((patch.digest()?, hidden.digest()?, is_on_host.then(host_state), stamp("/proc/self/exe".as_ref())))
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
