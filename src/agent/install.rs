//! Turns an agent's `files` and `setup` into the folder that its sandboxes see, once.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use sha2::{Digest, Sha256};

use super::{host_settings, package};
use crate::cache::{Cache, copy_tree, remove_tree, walk};
use crate::error::{Context, Problem, Result, blocking};
use crate::manifest::{Agent, AgentKind, Command, ImageSource};
use crate::sandbox::{self, Engine, EngineKind, Spec, paths};

const TIMEOUT: Duration = Duration::from_secs(30 * 60);

#[derive(Debug, Clone, Default)]
pub struct Installed {
    /// Mounted read-only at `/veridiff/agent`.
    pub folder: Option<PathBuf>,
    pub version: Option<String>,
}

pub async fn install(engine: &dyn Engine, cache: &Cache, agent: &Agent) -> Result<Installed> {
    if let Some(bundled) = &agent.installed {
        return Ok(Installed { folder: bundled.folder.clone(), version: bundled.version.clone() });
    }
    let (setup, version) = match (package(agent), &agent.setup) {
        (Some(package), None) => {
            let version = package.version(agent)?;
            (Some(package.command(version)), Some(version.into()))
        }
        _ if agent.kind == AgentKind::Builtin => {
            (agent.setup.clone(), Some(env!("CARGO_PKG_VERSION").into()))
        }
        _ => (agent.setup.clone(), agent.version.clone()),
    };
    let folder = match setup {
        Some(setup) => {
            let folder = cached(engine, cache, agent, &setup).await;
            Some(folder.context(|| format!("installing agent `{}`", agent.name))?)
        }
        None => agent.files.clone(),
    };
    Ok(Installed { folder, version })
}

/// The key leaves out the engine and the host's settings: neither changes what is installed.
async fn cached(engine: &dyn Engine, cache: &Cache, agent: &Agent, setup: &Command) -> Result<PathBuf> {
    let files = match agent.files.clone() {
        Some(files) if cache.root().starts_with(files.canonicalize()?) => {
            return Err(
                Problem::new("its `files` hold veridiff's cache").help("give the agent a folder of its own")
            );
        }
        Some(files) => Some(blocking(move || digest(&files)).await?),
        None => None,
    };
    let image = match &agent.image {
        None | Some(ImageSource::Host) => None,
        Some(source) => Some(engine.image(source).await?.digest),
    };
    let key = crate::cache::key(&(setup, files, &image, &agent.env));
    let entry = cache.entry("agent", &key, |entry| async move {
        // The embedded engine shares the host's network, and so reaches a mirror or proxy that only
        // the host can. It is also the one way to the host's programs when the trials run in pods.
        if image.is_none() && engine.kind() != EngineKind::Embedded {
            let embedded = sandbox::embedded(cache);
            if embedded.check().await.is_ok() {
                let built = build(&*embedded, agent, setup, entry).await;
                embedded.shutdown().await;
                return built;
            }
        }
        build(engine, agent, setup, entry).await
    });
    Ok(entry.await?.join("folder"))
}

async fn build(engine: &dyn Engine, agent: &Agent, setup: &Command, entry: PathBuf) -> Result<()> {
    let work = entry.join("work");
    let (files, tree) = (agent.files.clone(), work.join("files"));
    let image = engine.image(agent.image.as_ref().unwrap_or(&ImageSource::Host)).await?;
    let mut spec = Spec::new(image, tree.clone(), paths::AGENT);
    let with_npm = agent.setup.is_none() || setup.text().contains("npm");
    spec = blocking(move || {
        fs::create_dir_all(&tree)?;
        files.map_or(Ok(()), |files| copy_tree(&files, &tree))?;
        host_settings::pass_on(&mut spec, with_npm);
        Ok(spec)
    })
    .await?;
    spec.add_env(&agent.env)?;

    // Only the folder is kept: what the setup left elsewhere fits no other image, and may hold credentials.
    let built =
        sandbox::set_up(engine, &Cache::at(&work)?, &spec, setup, TIMEOUT).await.map_err(|problem| {
            if agent.setup.is_some() {
                return problem;
            }
            problem
                .help("it needs npm and a registry that has this `version`; without a network, run a bundle")
        })?;
    blocking(move || {
        fs::rename(&built.tree, entry.join("folder"))?;
        Ok(remove_tree(&work)?)
    })
    .await
}

fn digest(folder: &Path) -> Result<String> {
    let mut entries = Vec::new();
    walk(folder, |path, metadata| {
        entries.push((path.to_path_buf(), metadata.clone()));
        true
    });
    let mut hash = Sha256::new();
    for (path, metadata) in entries {
        let content = match metadata.file_type() {
            kind if kind.is_file() => fs::read(&path).context(|| path.display())?,
            kind if kind.is_symlink() => fs::read_link(&path)?.into_os_string().into_encoded_bytes(),
            _ => Vec::new(),
        };
        hash.update(Sha256::digest(path.strip_prefix(folder)?.as_os_str().as_encoded_bytes()));
        hash.update(metadata.mode().to_le_bytes());
        hash.update(Sha256::digest(content));
    }
    Ok(hex::encode(hash.finalize()))
}
