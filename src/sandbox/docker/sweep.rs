//! Removes what dead runners left. A daemon may serve runners that cannot see each other, even with the same
//! path for their caches, so only what is known to be dead is taken.

use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use bollard::models::ContainerSummaryStateEnum as State;
use bollard::query_parameters::{ListContainersOptions, ListVolumesOptions};

use super::layout::Layout;
use super::{Docker, container, docker_problem, volumes};
use crate::cache::{Cache, key, remove_tree, walk};
use crate::error::{Result, blocking};
use crate::guest::layer;
use crate::guest::proof::Inodes;
use crate::manifest::ImageSource;
use crate::sandbox::{Sandbox, Spec, paths};

/// Names the folder that the runner keeps locked.
pub const OWNER: &str = "veridiff.owner";
/// Tells its cache from another at the same path.
const CACHE: &str = "veridiff.cache";
const BORN: &str = "veridiff.born";
/// By then, a container that does not run is nobody's, and nor is a volume that none has.
const CONTAINER_ABANDONED: Duration = Duration::from_secs(3600);
const VOLUME_ABANDONED: Duration = Duration::from_secs(24 * 3600);

type Labels = HashMap<String, String>;

pub fn cache_id(cache: &Cache) -> String {
    key(&(Inodes::at(&[cache.root().into()]), rustix::system::uname().nodename().to_string_lossy()))
}

fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}

fn is_older(born: u64, age: Duration) -> bool {
    now().saturating_sub(born) > age.as_secs()
}

/// `None` for a runner that cannot be seen from here.
fn is_dead(labels: &Labels, cache_id: &str) -> Option<bool> {
    let owner = Path::new(labels.get(OWNER)?);
    let is_in_sight =
        labels.get(CACHE).is_some_and(|id| id == cache_id) || std::fs::File::open(owner).is_ok();
    is_in_sight.then(|| !Cache::is_alive(owner))
}

fn with_label(label: String) -> Option<HashMap<String, Vec<String>>> {
    Some(HashMap::from([("label".into(), vec![label])]))
}

/// Returns how many containers it removed.
pub async fn orphans(engine: &Docker) -> Result<usize> {
    let daemon = engine.daemon().await?;
    let (client, mut removed) = (&daemon.client, 0);
    let options =
        ListContainersOptions { all: true, filters: with_label(OWNER.into()), ..Default::default() };
    for found in client.list_containers(Some(options)).await.map_err(docker_problem)? {
        // One that runs ends by itself when its runner's connection does.
        let is_abandoned = !matches!(found.state, Some(State::RUNNING | State::PAUSED))
            && is_older(found.created.unwrap_or(0).unsigned_abs(), CONTAINER_ABANDONED);
        let is_orphan = is_dead(&found.labels.unwrap_or_default(), &daemon.cache_id).unwrap_or(is_abandoned);
        if let (true, Some(id)) = (is_orphan, found.id) {
            container::remove(client, &id).await;
            removed += 1;
        }
    }
    let listed = client.list_volumes(Some(ListVolumesOptions { filters: with_label(OWNER.into()) })).await;
    for volume in listed.map_err(docker_problem)?.volumes.unwrap_or_default() {
        let born = volume.labels.get(BORN).and_then(|born| born.parse().ok());
        let is_abandoned = born.is_some_and(|born| is_older(born, VOLUME_ABANDONED));
        if is_dead(&volume.labels, &daemon.cache_id).unwrap_or(is_abandoned) {
            volumes::remove(client, &volume.name).await;
        }
    }
    let cache = engine.cache.clone();
    for leftovers in blocking(move || cache.sweep()).await? {
        remove_others_files(engine, &leftovers).await?;
        blocking(move || Ok(remove_tree(&leftovers)?)).await?;
    }
    Ok(removed)
}

/// Removes this runner's volumes, a half-sent one too.
pub async fn own_volumes(engine: &Docker) -> Result<()> {
    let client = &engine.daemon().await?.client;
    let filters = with_label(format!("{OWNER}={}", engine.cache.owner().display()));
    let listed = client.list_volumes(Some(ListVolumesOptions { filters })).await.map_err(docker_problem)?;
    for volume in listed.volumes.unwrap_or_default() {
        volumes::remove(client, &volume.name).await;
    }
    Ok(())
}

/// Removes what containers wrote as root or another user, which a runner that is not root cannot.
pub async fn remove_others_files(engine: &Docker, folder: &Path) -> Result<()> {
    let (root, me) = (folder.to_path_buf(), rustix::process::geteuid());
    let names = blocking(move || {
        let mut names = Vec::new();
        walk(&root, |path, metadata| {
            names.extend(
                path.strip_prefix(&root).ok().filter(|_| metadata.uid() != me.as_raw()).map(PathBuf::from),
            );
            !me.is_root()
        });
        Ok(names)
    });
    let names = names.await?;
    if names.is_empty() || me.is_root() {
        return Ok(());
    }
    let empty = engine.cache.scratch()?;
    let image = super::images::resolve(engine, &ImageSource::Host, None).await?;
    let spec = Spec::new(image, empty.path().into(), paths::EMPTY);
    let mut layout = Layout::errand(engine, &spec).await?;
    layout.bind(folder, "/leftovers", false);
    let mut sandbox = Sandbox::open(container::start(engine, layout).await?.1, &spec).await?;
    sandbox
        .put("/leftovers", move |archive| {
            names.iter().try_for_each(|name| layer::append_deletion(archive, name))
        })
        .await
}

impl Docker {
    /// For all that is made for this run alone.
    pub(super) async fn labels(&self) -> Result<Labels> {
        let owner = self.cache.owner().to_string_lossy().into();
        let labels =
            [(OWNER, owner), (CACHE, self.daemon().await?.cache_id.clone()), (BORN, now().to_string())];
        Ok(labels.map(|(name, value)| (name.into(), value)).into())
    }
}
