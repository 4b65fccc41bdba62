//! Turns an agent's `files` and `setup` into the folder that its sandboxes see, once.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::time::Duration;

use super::{npm, package};
use crate::cache::{Cache, copy_tree, is_open_to_all, open_to_all, remove_tree};
use crate::error::{Context, Result, blocking};
use crate::manifest::{Agent, AgentKind, Command, ImageSource};
use crate::sandbox::{self, Engine, EngineKind, Spec, paths};
use crate::workspace::Original;

const TIMEOUT: Duration = Duration::from_secs(30 * 60);

#[derive(Debug, Clone, Default)]
pub struct Installed {
    /// Mounted read-only at `/veridiff/agent`.
    pub folder: Option<PathBuf>,
    pub version: Option<String>,
}

impl Installed {
    /// The folder, or a copy of it that any user can read. The folder is named by its content.
    pub async fn for_any_user(&self, cache: &Cache) -> Result<Option<PathBuf>> {
        let Some(folder) = self.folder.clone() else { return Ok(None) };
        let original = folder.clone();
        if blocking(move || Ok(is_open_to_all(&original))).await? {
            return Ok(Some(folder));
        }
        let key = crate::cache::key(&folder);
        let copy = |entry: PathBuf| {
            blocking(move || {
                // On the host it stays as private as it was.
                fs::set_permissions(&entry, fs::Permissions::from_mode(0o700))?;
                copy_tree(&folder, &entry.join("folder"))?;
                Ok(open_to_all(&entry.join("folder"))?)
            })
        };
        Ok(Some(cache.entry("agent-for-any-user", &key, copy).await?.join("folder")))
    }
}

/// `agent.files` is shown as it is, so it must be a snapshot without what is private.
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
    let files = match &agent.files {
        Some(files) => Some(Original::list(files, None).await?.digest(cache).await?),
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
        if with_npm && spec.image.source == ImageSource::Host {
            spec.mounts.extend(npm::node_outside_the_system().into_iter().flatten());
        }
        Ok(spec)
    })
    .await?;
    spec.add_env(&agent.env)?;

    // Only the folder is kept: what the setup left elsewhere fits no other image, and may hold credentials.
    let own = work.clone();
    let own = blocking(move || Cache::at(&own)).await?;
    let built = sandbox::set_up(engine, &own, &spec, setup, TIMEOUT).await.map_err(|problem| {
        if agent.setup.is_some() {
            return problem;
        }
        problem.help("it needs npm and a registry that has this `version`; without a network, run a bundle")
    })?;
    blocking(move || {
        fs::rename(&built.tree, entry.join("folder"))?;
        drop(own);
        Ok(remove_tree(&work)?)
    })
    .await
}
