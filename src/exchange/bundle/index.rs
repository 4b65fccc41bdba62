//! `bundle.json`: the plan, with every path relative to the unpacked bundle.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::container::{INDEX, altered};
use crate::error::{Problem, Result};
use crate::guest::layer::contained;
use crate::image::stream::is_sum;
use crate::manifest::{ImageSource, MAX_ATTEMPTS, Plan, Repo, Service};

pub const FORMAT: u32 = 1;
/// Stands for a repository, of which a bundle has only the baseline. Nothing is at this path.
pub const NO_SOURCE: &str = "source-repository-not-bundled";

#[derive(Serialize, Deserialize)]
pub struct Index {
    pub format: u32,
    /// By the checksum of each image's configuration: the names that the manifest gave it.
    pub images: BTreeMap<String, BTreeSet<String>>,
    /// The checksums of the folders' listings. Each is unpacked as a folder of that name.
    pub folders: BTreeSet<String>,
    pub plan: Plan,
}

impl Index {
    pub fn refuse_newer(bytes: &[u8]) -> Result<()> {
        #[derive(Deserialize)]
        struct Versioned {
            format: u32,
        }
        match serde_json::from_slice(bytes) {
            Ok(Versioned { format }) if format > FORMAT => Err(Problem::new(format!(
                "it is in bundle format {format}, and this veridiff reads {FORMAT}"
            ))
            .help("upgrade veridiff to run it")),
            _ => Ok(()),
        }
    }

    /// The plan has not passed through the manifest's checks here, so those that guard the host are
    /// made again. The paths on the host are checked once they are unpacked.
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let index: Self =
            serde_json::from_slice(bytes).map_err(|error| altered(format!("{INDEX}: {error}")))?;
        let plan = &index.plan;
        let is_inside = |path: &str| contained(Path::new(path)).is_some();
        let is_in_sandbox = |path: &str| path.strip_prefix('/').is_some_and(is_inside);
        let is_bundled = |image: &ImageSource| match image {
            ImageSource::Host => true,
            ImageSource::Named(name) => {
                name.strip_prefix("sha256:").is_some_and(|sum| index.images.contains_key(sum))
            }
            ImageSource::Tarball(_) | ImageSource::Built(_) => false,
        };
        let bad_task = plan.tasks.iter().find(|task| {
            let has_baseline = match (&task.prebuilt, &task.repo) {
                (Some(built), Repo::Image | Repo::Path(_)) => {
                    built.commit.trim_start_matches("sha256:").bytes().all(|c| c.is_ascii_hexdigit())
                }
                (None, Repo::Image) => task.setup.is_none(),
                _ => false,
            };
            !(has_baseline
                && task.deliver.is_none()
                && is_bundled(&task.image)
                && task
                    .services
                    .iter()
                    .all(|it| Service::is_name(&it.name) && it.image.iter().all(is_bundled))
                && task.start_in.iter().all(|folder| is_inside(folder))
                && is_in_sandbox(&task.workdir)
                && task.mounts.iter().all(|mount| is_in_sandbox(&mount.path))
                && task.inject.iter().all(|file| is_inside(&file.name)))
        });
        if let Some(task) = bad_task {
            return Err(altered(format!("task `{}` reaches outside the bundle or its sandbox", task.id)));
        }
        let is_model = |name: &String| plan.models.iter().any(|model| model.name == *name);
        let is_sound = index.images.keys().chain(&index.folders).all(|sum| is_sum(sum))
            && (1..=MAX_ATTEMPTS).contains(&plan.attempts)
            && plan.agents.iter().all(|agent| agent.installed.is_some() && agent.models.iter().all(is_model));
        if is_sound {
            Ok(index)
        } else {
            Err(altered(format!("{INDEX} is not as `veridiff bundle` writes it")))
        }
    }
}

/// Every path on the host that the plan needs a file or folder at.
pub fn paths(plan: &mut Plan) -> Vec<&mut PathBuf> {
    let mut paths = Vec::new();
    for agent in &mut plan.agents {
        paths.extend(agent.files.iter_mut().chain(&mut agent.predictions));
        paths.extend(agent.installed.iter_mut().flat_map(|installed| &mut installed.folder));
    }
    for task in &mut plan.tasks {
        paths.extend(task.hidden.iter_mut().chain(&mut task.reference));
        paths.extend(task.mounts.iter_mut().map(|mount| &mut mount.host));
        paths.extend(task.inject.iter_mut().map(|file| &mut file.host));
        if let Some(prebuilt) = &mut task.prebuilt {
            paths.push(&mut prebuilt.tree);
            paths.extend(&mut prebuilt.layers);
        }
    }
    paths
}

/// Moves what is only named, and never read, to `root`.
pub fn settle(plan: &mut Plan, root: &Path) {
    plan.folder = root.into();
    for task in plan.tasks.iter_mut().filter(|task| task.repo != Repo::Image) {
        task.repo = Repo::Path(root.join(NO_SOURCE));
    }
}
