//! Turns an agent's `files` and `setup` into the folder that its sandboxes see, once.

use std::collections::HashSet;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::time::Duration;

use super::{npm, package};
use crate::cache::{Cache, copy_tree, is_open_to_all, open_to_all, remove_tree};
use crate::error::{Context, Problem, Result, blocking};
use crate::manifest::{Agent, AgentKind, Command, ImageSource, Platform};
use crate::sandbox::{self, Engine, EngineKind, Image, Spec, paths};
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
/// `platform` is that of the image that the agent is to work in.
pub async fn install(
    engine: &dyn Engine,
    cache: &Cache,
    agent: &Agent,
    platform: Option<Platform>,
) -> Result<Installed> {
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
            let folder = cached(engine, cache, agent, &setup, platform).await;
            Some(folder.context(|| format!("installing agent `{}`", agent.name))?)
        }
        None => agent.files.clone(),
    };
    Ok(Installed { folder, version })
}

/// For a bundle, which holds one folder for each agent.
pub async fn install_for_all(
    engine: &dyn Engine,
    cache: &Cache,
    agent: &Agent,
    platforms: &HashSet<Option<Platform>>,
) -> Result<Installed> {
    let mut known = platforms.iter().flatten().copied();
    let platform = known.next();
    if known.next().is_some() && (agent.setup.is_some() || package(agent).is_some()) {
        return Err(Problem::new("it is installed for one CPU, and the tasks' images are for two")
            .help("make one bundle for each platform"));
    }
    install(engine, cache, agent, platform).await
}

/// The key leaves out the engine and the host's settings: neither changes what is installed.
async fn cached(
    engine: &dyn Engine,
    cache: &Cache,
    agent: &Agent,
    setup: &Command,
    platform: Option<Platform>,
) -> Result<PathBuf> {
    let files = match &agent.files {
        Some(files) => Some(Original::list(files, None).await?.digest(cache).await?),
        None => None,
    };
    let image = match &installer(agent, platform) {
        ImageSource::Host => None,
        source => Some(engine.image_for(source, platform).await?),
    };
    let key =
        crate::cache::key(&(setup, files, image.as_ref().map(|it| (&it.digest, it.platform)), &agent.env));
    let entry = cache.entry("agent", &key, |entry| async move {
        // The embedded engine shares the host's network, and so reaches a mirror or proxy that only
        // the host can. It is also the one way to the host's programs when the trials run in pods.
        if image.is_none() && engine.kind() != EngineKind::Embedded {
            let embedded = sandbox::embedded(cache);
            if embedded.check().await.is_ok() {
                let built = build(&*embedded, None, agent, setup, entry).await;
                embedded.shutdown().await;
                return built;
            }
        }
        build(engine, image, agent, setup, entry).await
    });
    Ok(entry.await?.join("folder"))
}

/// A `setup` installs for the CPU that it runs on, so the host serves only sandboxes that are like it.
fn installer(agent: &Agent, platform: Option<Platform>) -> ImageSource {
    match agent.image.clone().unwrap_or_default() {
        ImageSource::Host if platform.is_some() && platform != Platform::here() => ImageSource::general(),
        source => source,
    }
}

/// With no `image`, on the host's.
async fn build(
    engine: &dyn Engine,
    image: Option<Image>,
    agent: &Agent,
    setup: &Command,
    entry: PathBuf,
) -> Result<()> {
    let work = entry.join("work");
    let (files, tree) = (agent.files.clone(), work.join("files"));
    let image = match image {
        Some(image) => image,
        None => engine.image(&ImageSource::Host).await?,
    };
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
