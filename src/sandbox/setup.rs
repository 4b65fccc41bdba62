//! Runs a `setup`, and keeps all that it leaves in a form that every engine can use.

use std::fs::{self, File, Metadata};
use std::io::{self, BufReader};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::Duration;

use super::{Ended, Engine, Exec, Sandbox, Spec};
use crate::cache::{Cache, Memo, copy_tree, key, walk};
use crate::error::{Problem, Result, blocking};
use crate::facts::Exit;
use crate::guest::layer;
use crate::guest::protocol::Selection;
use crate::manifest::Command;

/// What a `setup` left outside the tree, and in it.
const OUTSIDE: &str = "layer.tar";
const INSIDE: &str = "tree.tar";

/// A sandbox with the network and the rights that installing takes. All that changes in it is kept.
pub struct Setup {
    pub sandbox: Sandbox,
    timeout: Duration,
}

impl Setup {
    pub async fn start(engine: &dyn Engine, spec: &Spec, timeout: Duration) -> Result<Self> {
        let online = Spec { open_network: true, privileged: true, lifetime: timeout, ..spec.clone() };
        let mut sandbox = Sandbox::start(engine, &online).await?;
        sandbox.watch("/", true).await?;
        sandbox.watch(&spec.workdir, true).await?;
        Ok(Self { sandbox, timeout })
    }

    /// If the command succeeds, what it left is packed into `folder`.
    pub async fn run(mut self, command: &Command, log: &Path, folder: &Path) -> Result<Ended> {
        let mut exec = Exec::new(command.argv(), self.timeout);
        // Here root may be working in another user's clone.
        let trust =
            [("GIT_CONFIG_COUNT", "1"), ("GIT_CONFIG_KEY_0", "safe.directory"), ("GIT_CONFIG_VALUE_0", "*")];
        if !self.sandbox.env.contains_key("GIT_CONFIG_COUNT") {
            exec.env.extend(trust.map(|(name, value)| (name.into(), value.into())));
        }
        let mut ended = self.sandbox.run(exec, log).await?;
        if ended.exit.is_success() {
            for (root, name) in [("/".to_string(), OUTSIDE), (self.sandbox.workdir().into(), INSIDE)] {
                let mut layer = tokio::fs::File::create(folder.join(name)).await?.into_std().await;
                self.sandbox.pack_all(&root, Selection::Changed, &mut layer).await?;
            }
            ended.exit = self.sandbox.killed().cloned().map_or(ended.exit, Exit::CutOff);
        }
        Ok(ended)
    }

    /// Lays what [`Setup::run`] packed into `folder` over another sandbox.
    pub async fn hand_over(folder: &Path, sandbox: &mut Sandbox) -> Result<()> {
        for (root, name) in [("/".to_string(), OUTSIDE), (sandbox.workdir().into(), INSIDE)] {
            let layer = folder.join(name);
            sandbox
                .put(&root, move |archive| io::copy(&mut File::open(layer)?, archive.get_mut()).map(drop))
                .await?;
        }
        Ok(())
    }
}

/// Returns `spec` with a tree and a layer that hold what the command left. `spec.tree` must be
/// named by its content, as the cache's entries are.
pub async fn set_up(
    engine: &dyn Engine,
    cache: &Cache,
    spec: &Spec,
    command: &Command,
    timeout: Duration,
) -> Result<Spec> {
    // A secret may be rotated without changing what is built, and stays out of the key.
    let env: Vec<_> = spec
        .env
        .iter()
        .map(|(name, value)| (name, (!spec.secrets.contains(value)).then_some(value)))
        .collect();
    let mut mounts = Vec::new();
    for mount in &spec.mounts {
        mounts.push((mount, state_of(&mount.host).await?));
    }
    let key = key(&(&spec.image.digest, &spec.layers, &spec.tree, &spec.workdir, mounts, env, command));
    let entry = cache.entry("setup", &key, |entry| build(engine, spec, command, timeout, entry)).await?;
    let layers = spec.layers.iter().cloned().chain([entry.join(OUTSIDE)]).collect();
    Ok(Spec { tree: entry.join("tree"), layers, ..spec.clone() })
}

/// Changes when any file of a mount does. A toolchain has many, so a process looks once.
async fn state_of(mount: &Path) -> Result<String> {
    static KNOWN: LazyLock<Memo<String>> = LazyLock::new(Memo::default);
    let stamp = |it: &Metadata| (it.mode(), it.len(), it.ctime(), it.ctime_nsec());
    let root = mount.to_path_buf();
    let look = blocking(move || {
        let mut state = key(&root.metadata().ok().filter(Metadata::is_file).as_ref().map(stamp));
        walk(&root, |path, metadata| {
            state = key(&(&state, path.to_string_lossy(), (!metadata.is_dir()).then(|| stamp(metadata))));
            true
        });
        Ok(state)
    });
    KNOWN.get(mount.to_string_lossy().into(), look).await
}

async fn build(
    engine: &dyn Engine,
    spec: &Spec,
    command: &Command,
    timeout: Duration,
    entry: PathBuf,
) -> Result<()> {
    tracing::debug!(workdir = spec.workdir, "running `setup`");
    let log = entry.join("setup.log");
    let ended = Setup::start(engine, spec, timeout).await?.run(command, &log, &entry).await?;
    if !ended.exit.is_success() {
        // The file is masked, and the output is not.
        let log = tokio::fs::read(log).await?;
        return Err(Problem::new(format!("`setup` {}{}", ended.exit, last_words(&log)))
            .help("mend `setup` or the image")
            .log(log));
    }
    let (before, tree, changes) = (spec.tree.clone(), entry.join("tree"), entry.join(INSIDE));
    blocking(move || {
        copy_tree(&before, &tree)?;
        layer::apply(BufReader::new(File::open(&changes)?), &tree, layer::Into::Tree, |_| {})?;
        Ok(fs::remove_file(changes)?)
    })
    .await
}

fn last_words(log: &[u8]) -> String {
    let log = String::from_utf8_lossy(log);
    let lines: Vec<_> = log.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
    let last = lines[lines.len().saturating_sub(3)..].iter();
    let last: Vec<String> = last.map(|line| crate::secrets::cut_after(line, 200)).collect();
    if last.is_empty() { String::new() } else { format!(": {}", last.join(" | ")) }
}
