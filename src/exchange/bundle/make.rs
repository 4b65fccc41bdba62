//! Prepares every task and agent as a run would, and writes the results as a bundle.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::container;
use super::index::{self, FORMAT, Index};
use super::objects::{Objects, Origin};
use crate::agent;
use crate::cache::Cache;
use crate::error::{Context, Problem, Result, blocking};
use crate::event::{Event, Events, Step};
use crate::exchange::Pending;
use crate::image::stream::Summing;
use crate::image::{self, Stored};
use crate::manifest::{Env, ImageSource, Network, Plan, Platform, Prebuilt, Preinstalled, Repo, Task};
use crate::sandbox::Engine;
use crate::secrets::Secrets;
use crate::workspace::{Original, Private, Sources, Workspace};

/// A shorter value would be found in any large folder by chance.
const SHORTEST_SECRET: usize = 8;

/// Returns the file's SHA-256.
pub async fn make(
    mut plan: Plan,
    engine: &Arc<dyn Engine>,
    cache: &Cache,
    events: &Events,
    output: &Path,
) -> Result<String> {
    let (pending, file) = Pending::create(output)?;
    warn_of_loose_ends(&plan, events);
    let (sources, mut images) = (Sources::new(cache, &plan), Vec::new());
    withhold_private(&mut plan, cache).await?;
    let mut origins = HashMap::new();
    for task in &mut plan.tasks {
        events.emit(Event::StepStarted { trial: task.id.clone(), step: Step::Baseline });
        let id = task.id.clone();
        images.extend(prebuild(task, engine, &sources, events).await.context(|| format!("task `{id}`"))?);
        if let (Some(built), Some(_)) = (&task.prebuilt, &task.setup) {
            origins.insert(built.tree.clone(), Origin::Built);
            origins.extend(built.layers.iter().map(|layer| (layer.clone(), Origin::Layer)));
        }
    }
    let platforms: HashSet<_> = plan.tasks.iter().map(|task| platform_of(task, &images)).collect();
    for agent in &mut plan.agents {
        let installed = agent::install_for_all(&**engine, cache, agent, &platforms).await;
        let installed = installed.context(|| format!("agent `{}`", agent.name))?;
        let built = installed.folder.clone().filter(|folder| Some(folder) != agent.files.as_ref());
        origins.extend(built.map(|folder| (folder, Origin::Built)));
        agent.installed = Some(Preinstalled { folder: installed.folder, version: installed.version });
        agent.image = None;
    }
    let objects = Objects::new(cache.scratch()?, Secrets::of(&plan).at_least(SHORTEST_SECRET));
    let sum = blocking(move || write(plan, &images, &origins, objects, file)).await?;
    pending.finish().map(|()| sum)
}

/// The task has been prebuilt, so it names its image by the digest.
fn platform_of(task: &Task, images: &[(Stored, String)]) -> Option<Platform> {
    let image = images.iter().find(|(image, _)| task.image == ImageSource::Named(image.digest.clone()));
    image.map_or(Platform::here(), |(image, _)| Platform::of_cpu(&image.architecture))
}

/// Puts a copy in the place of each folder for agents that holds what they must not see.
async fn withhold_private(plan: &mut Plan, cache: &Cache) -> Result<()> {
    let (private, mut shown) = (Private::of(plan, cache), HashMap::new());
    let injected = plan.tasks.iter_mut().flat_map(|task| &mut task.inject).map(|file| &mut file.host);
    for path in injected.chain(plan.agents.iter_mut().flat_map(|agent| &mut agent.files)) {
        if !shown.contains_key(path) {
            let original = Original::list(path, Some(&private)).await?;
            let copy = if original.is_trimmed { original.snapshot(cache).await?.path } else { path.clone() };
            shown.insert(path.clone(), copy);
        }
        *path = shown[path].clone();
    }
    plan.unselected_answers.clear();
    Ok(())
}

/// Makes the task stand on its own. Returns its images, and what the manifest called them.
async fn prebuild(
    task: &mut Task,
    engine: &Arc<dyn Engine>,
    sources: &Sources,
    events: &Events,
) -> Result<Vec<(Stored, String)>> {
    // A shared `setup` relies on the times of files, which a bundle does not keep.
    task.setup_inputs.clear();
    // With no `setup`, the image alone gives this baseline again.
    if task.repo != Repo::Image || task.setup.is_some() {
        // Only a `setup` needs the host variables now.
        let env = if task.setup.is_some() { task.env.clone() } else { Env::new() };
        let workspace =
            Workspace::prepare(engine, sources, &Task { env, services: Vec::new(), ..task.clone() }, events)
                .await?;
        let (tree, layers) = (workspace.spec.tree.clone(), workspace.spec.layers.clone());
        task.prebuilt = Some(Prebuilt { commit: workspace.commit.clone(), tree, layers });
    }
    task.deliver = None;
    if task.setup_again.is_empty() {
        task.setup_env.clear();
    }
    let mut images = Vec::new();
    for source in task.services.iter_mut().flat_map(|service| &mut service.image).chain([&mut task.image]) {
        let name = match &*source {
            ImageSource::Host => continue,
            ImageSource::Tarball(path) => path.file_name().unwrap_or_default().to_string_lossy().into_owned(),
            ImageSource::Named(name) => name.clone(),
            ImageSource::Built(_) => {
                *source = engine.image_for(source, task.platform).await?.source;
                "Dockerfile".into()
            }
        };
        if task.platform.is_some() {
            // Only a daemon pulls for another CPU.
            engine.image_for(source, task.platform).await?;
        }
        let image = image::fetch(sources.cache(), source).await?;
        image::platform(source, &image.architecture, task.platform)?;
        *source = ImageSource::Named(image.digest.clone());
        images.push((image, name));
    }
    Ok(images)
}

fn write(
    mut plan: Plan,
    images: &[(Stored, String)],
    origins: &HashMap<PathBuf, Origin>,
    mut objects: Objects,
    file: File,
) -> Result<String> {
    let mut names: BTreeMap<String, BTreeSet<String>> = BTreeMap::new();
    for (image, name) in images {
        objects.add_image(image)?;
        names.entry(image.hex().into()).or_default().insert(name.clone());
    }
    let mut places = HashMap::new();
    for path in index::paths(&mut plan) {
        if !places.contains_key(path) {
            places.insert(
                path.clone(),
                objects.add(path, origins.get(path).copied().unwrap_or(Origin::Given))?,
            );
        }
        *path = places[path].clone();
    }
    index::settle(&mut plan, Path::new(""));
    plan.bundle = None;

    let index = Index { format: FORMAT, images: names, folders: objects.folders.clone(), plan };
    let mut file = Summing::new(file);
    container::write(&mut file, &serde_json::to_vec_pretty(&index)?, &objects.files)
        .context(|| "cannot write the bundle")?;
    Ok(file.finish()?)
}

/// Says what a bundle cannot hold. A run of the bundle says it again.
pub fn warn_of_loose_ends(plan: &Plan, events: &Events) {
    type LooseEnd = (fn(&Task) -> bool, &'static str, &'static str);
    let loose_ends: [LooseEnd; 4] = [
        (
            |task| task.image == ImageSource::Host,
            "not reproducible, because `image: host` uses the programs of whichever machine runs the bundle",
            "give each task an `image`",
        ),
        (
            |task| task.network != Network::None,
            "may need the network, which `network` allows",
            "fetch it in `setup`",
        ),
        (
            |task| !task.setup_again.is_empty(),
            "`setup_again` may repeat `setup` where there is no network",
            "if `setup` needs one, a patch that touches those files fails its checks",
        ),
        (
            |task| task.deliver.is_some(),
            "`deliver` is left out of the bundle",
            "deliver from a run of the manifest",
        ),
    ];
    for (applies, what, help) in loose_ends {
        let mut ids = plan.tasks.iter().filter(|task| applies(task)).map(|task| &task.id);
        if let Some(first) = ids.next() {
            let more = Some(ids.count()).filter(|more| *more > 0).map(|more| format!(" and {more} more"));
            events
                .warn(Problem::new(format!("task `{first}`{}: {what}", more.unwrap_or_default())).help(help));
        }
    }
}
