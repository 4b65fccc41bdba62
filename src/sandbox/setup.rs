//! Runs a `setup` once, and keeps all that it leaves in a form that every engine can use.

use std::fs::{self, File};
use std::io::BufReader;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::{Engine, Exec, Sandbox, Spec};
use crate::cache::copy_tree;
use crate::cache::{Cache, key};
use crate::error::{Problem, Result, blocking};
use crate::guest::layer;
use crate::guest::protocol::Selection;
use crate::manifest::Command;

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
    let key = key(&(&spec.image.digest, &spec.layers, &spec.tree, &spec.workdir, &spec.mounts, env, command));
    let online = Spec { open_network: true, privileged: true, lifetime: timeout, ..spec.clone() };
    let entry = cache.entry("setup", &key, |entry| build(engine, &online, command, entry)).await?;
    let layers = spec.layers.iter().cloned().chain([entry.join("layer.tar")]).collect();
    Ok(Spec { tree: entry.join("tree"), layers, ..spec.clone() })
}

async fn build(engine: &dyn Engine, spec: &Spec, command: &Command, entry: PathBuf) -> Result<()> {
    let mut sandbox = Sandbox::start(engine, spec).await?;
    sandbox.watch("/", true).await?;
    sandbox.watch(&spec.workdir, true).await?;
    let log = entry.join("setup.log");
    let mut exec = Exec::new(command.argv(), spec.lifetime);
    // Here root may be working in another user's clone.
    let trust =
        [("GIT_CONFIG_COUNT", "1"), ("GIT_CONFIG_KEY_0", "safe.directory"), ("GIT_CONFIG_VALUE_0", "*")];
    if !sandbox.env.contains_key("GIT_CONFIG_COUNT") {
        exec.env.extend(trust.map(|(name, value)| (name.into(), value.into())));
    }
    let ended = sandbox.run(exec, &log).await?;
    if !ended.exit.is_success() {
        return Err(Problem::new(format!("`setup` {}{}", ended.exit, last_words(&log)))
            .help("fix `setup` or the image, and run again")
            .log(fs::read(&log)?));
    }

    let changes = entry.join("tree.tar");
    sandbox.pack_all("/", Selection::Changed, &mut File::create(entry.join("layer.tar"))?).await?;
    sandbox.pack_all(&spec.workdir, Selection::Changed, &mut File::create(&changes)?).await?;
    if let Some(limit) = sandbox.killed() {
        return Err(Problem::new(format!("`setup` was cut off {limit}")));
    }
    let (before, tree) = (spec.tree.clone(), entry.join("tree"));
    blocking(move || {
        copy_tree(&before, &tree)?;
        layer::apply(BufReader::new(File::open(&changes)?), &tree, layer::Into::Tree, |_| {})?;
        Ok(fs::remove_file(changes)?)
    })
    .await
}

fn last_words(log: &Path) -> String {
    let log = fs::read(log).unwrap_or_default();
    let log = String::from_utf8_lossy(&log);
    let lines: Vec<_> = log.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
    let last = lines[lines.len().saturating_sub(3)..].iter();
    let last: Vec<String> = last.map(|line| line.chars().take(200).collect()).collect();
    if last.is_empty() { String::new() } else { format!(": {}", last.join(" | ")) }
}
