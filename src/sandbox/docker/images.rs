//! Gets a task's image into the daemon: by name, from the cache, or with `setup`'s layers on top.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::path::Path;

use bollard::auth::DockerCredentials;
use bollard::models::{ContainerConfig, ImageInspect};
use bollard::query_parameters::{
    CommitContainerOptions, CreateImageOptions, ImportImageOptions, ListImagesOptions, RemoveImageOptions,
};
use futures_util::TryStreamExt;
use tokio::sync::RwLock;
use tokio_util::io::ReaderStream;

use super::layout::Layout;
use super::{Docker, container, docker_problem, sweep};
use crate::cache::key;
use crate::error::{Context, Problem, Result, blocking};
use crate::guest::layer;
use crate::guest::protocol::Owner;
use crate::http::says_too_many_requests;
use crate::image;
use crate::manifest::{ImageSource, Platform};
use crate::sandbox::{Image, Launched, Sandbox, Spec, host_image};

/// How a daemon tells of a registry that is in trouble.
const PASSING_FAULTS: &[&str] =
    &["HTTP status: 5", "connection reset", "handshake timeout", "unexpected EOF"];
/// The repositories of the images that the engine makes, and can make again.
const MADE: [&str; 4] = ["veridiff-host", "veridiff-setup", "veridiff-image", image::build::REPOSITORY];
/// Smaller layers are sent to each container, which is quicker than making an image.
const WORTH_AN_IMAGE: u64 = 1 << 20;
/// Moving an image takes as long as it takes.
pub const TRANSFER: std::time::Duration = std::time::Duration::from_secs(3600);

pub async fn inspect(client: &bollard::Docker, name: &str) -> Result<Option<ImageInspect>> {
    match client.inspect_image(name).await {
        Err(bollard::errors::Error::DockerResponseServerError { status_code: 404, .. }) => Ok(None),
        other => other.map(Some).map_err(docker_problem),
    }
}

pub async fn resolve(engine: &Docker, source: &ImageSource, wanted: Option<Platform>) -> Result<Image> {
    let client = engine.daemon().await?.client.clone();
    if *source == ImageSource::Host {
        let host = host_image::prepare(&engine.cache).await?;
        // The runner's own id means nothing to a rootless daemon, whose commands run as root.
        let owner = engine.daemon().await?.user.unwrap_or(Owner::ROOT);
        let tag = format!("{}-{}", host.digest.replace("host", MADE[0]), owner.uid);
        let location = engine.made_once(&tag, import(engine, Path::new(&host.location), owner, &tag)).await?;
        return Ok(Image { location, ..host });
    }
    if let Some(stored) = image::local(&engine.cache, source).await? {
        let platform = image::platform(source, &stored.architecture, wanted)?;
        let load = async {
            let archive = image::archive(&engine.cache, source).await?;
            let body =
                bollard::body_try_stream(ReaderStream::new(tokio::fs::File::open(&archive.path).await?));
            let client = client.with_timeout(TRANSFER);
            let progress = client.import_image(ImportImageOptions::default(), body, None);
            progress.try_for_each(async |_| Ok(())).await.map_err(docker_problem)
        };
        let location = engine.made_once(&stored.tag(), load).await?;
        return Ok(Image {
            source: source.clone(),
            digest: stored.digest,
            platform,
            env: stored.env,
            location,
        });
    }
    let ImageSource::Named(name) = source else { return Err(Problem::new("the image cannot be read")) };
    // A daemon holds one image under a name, so a pull for one platform must not overtake that for another.
    static NAMES: RwLock<()> = RwLock::const_new(());
    let _turn = match wanted {
        Some(_) => (Some(NAMES.write().await), None),
        None => (None, Some(NAMES.read().await)),
    };
    let platform_of = |found: &ImageInspect| {
        image::platform(source, found.architecture.as_deref().unwrap_or_default(), wanted)
    };
    let found = match inspect(&client, name).await? {
        Some(found) => match platform_of(&found) {
            Ok(_) => found,
            Err(other) => {
                pull(client, name, wanted).await.map_err(|it| if it.transient { it } else { other })?
            }
        },
        None => pull(client, name, wanted).await?,
    };
    let platform = platform_of(&found)?;
    let variables = found.config.and_then(|config| config.env).unwrap_or_default();
    let env: BTreeMap<_, _> = variables
        .iter()
        .filter_map(|it| it.split_once('='))
        .map(|(name, value)| (name.into(), value.into()))
        .collect();
    let id = found.id.unwrap_or_default();
    Ok(Image { source: source.clone(), digest: id.clone(), platform, env, location: id })
}

async fn pull(client: bollard::Docker, name: &str, platform: Option<Platform>) -> Result<ImageInspect> {
    let reference = image::pullable(name)?;
    tracing::debug!(image = name, "asking the daemon to pull an image");
    // It may run a credential helper.
    let whole = name.to_string();
    let login = blocking(move || Ok(image::credentials(&whole))).await?;
    let credentials = login.map(|(username, password)| DockerCredentials {
        username: Some(username),
        password: Some(password),
        ..Default::default()
    });
    // With no tag, the daemon would pull them all.
    let tag = reference.digest().or(reference.tag()).map(String::from);
    let platform = platform.map(|it| it.to_string()).unwrap_or_default();
    let options = CreateImageOptions { from_image: Some(name.into()), tag, platform, ..Default::default() };
    let client = client.with_timeout(TRANSFER);
    let pulled = client.create_image(Some(options), None, credentials).try_for_each(async |_| Ok(())).await;
    let missing = |why: String| {
        Problem::new(format!("the image {name} is not in Docker and could not be pulled: {why}"))
            .help("check its name, or bring it with `docker pull` or `veridiff image import`")
    };
    pulled.map_err(|error| {
        // The daemon passes on the registry's words, under a status of its own.
        let why = docker_problem(error).message;
        let (is_limited, is_passing) =
            (says_too_many_requests(&why), PASSING_FAULTS.iter().any(|words| why.contains(words)));
        match missing(why) {
            problem if is_limited => {
                problem.help("the registry limits pulls: try later, or run `docker login`").throttled(None)
            }
            problem if is_passing => problem.help("try again later").transient(),
            problem => problem,
        }
    })?;
    inspect(&client, name).await?.ok_or_else(|| missing("the daemon does not list it".into()))
}

async fn import(engine: &Docker, root: &Path, owner: Owner, tag: &str) -> Result<()> {
    let root = root.to_path_buf();
    let archive = blocking(move || {
        let mut archive = tar::Builder::new(Vec::new());
        layer::append_tree_as(&mut archive, &root, Path::new(""), Some(owner))?;
        Ok(archive.into_inner()?)
    });
    let body = bollard::body_full(archive.await?.into());
    let options =
        CreateImageOptions { from_src: Some("-".into()), repo: Some(tag.into()), ..Default::default() };
    let progress = engine.daemon().await?.client.create_image(Some(options), Some(body), None);
    progress
        .try_for_each(async |_| Ok(()))
        .await
        .map_err(docker_problem)
        .context(|| "cannot import the host image")
}

/// The image to start from, and whether it holds the spec's layers.
pub async fn with_layers(engine: &Docker, spec: &Spec) -> Result<(String, bool)> {
    let stamp = |layer| fs::metadata(layer).and_then(|file| Ok((file.len(), file.modified()?)));
    let stamps = spec.layers.iter().map(stamp).collect::<Result<Vec<_>, _>>()?;
    if stamps.iter().map(|(size, _)| size).sum::<u64>() < WORTH_AN_IMAGE {
        return Ok((spec.image.location.clone(), false));
    }
    let daemon = engine.daemon().await?;
    let tag = format!("{}:{}", MADE[1], key(&(&spec.image.digest, &spec.layers, stamps, daemon.user)));
    let commit = async {
        let empty = engine.cache.scratch()?;
        let bare = Spec {
            layers: spec.layers.clone(),
            ..Spec::new(spec.image.clone(), empty.path().into(), &spec.workdir)
        };
        let mut layout = Layout::new(engine, &bare, &spec.image.location, false).await?;
        // A commit would keep the setting, and every container of the image would have no network.
        layout.body.network_disabled = None;
        let (name, launched) = container::start(engine, layout).await?;
        let _sandbox = Sandbox::open(Launched { layers_placed: false, ..launched }, &bare).await?;
        let (repo, version) = tag.split_once(':').unwrap_or_default();
        let options = CommitContainerOptions {
            container: Some(name),
            repo: Some(repo.into()),
            tag: Some(version.into()),
            ..Default::default()
        };
        let labels = Some(HashMap::from([(sweep::OWNER.to_string(), String::new())]));
        let client = daemon.client.clone().with_timeout(TRANSFER);
        client
            .commit_container(options, ContainerConfig { labels, ..Default::default() })
            .await
            .map_err(docker_problem)?;
        Ok(())
    };
    Ok((engine.made_once(&tag, commit).await?, true))
}

pub async fn remove_made(client: &bollard::Docker) -> Result<usize> {
    let filters = Some(HashMap::from([("reference".into(), MADE.map(String::from).into())]));
    let images = client
        .list_images(Some(ListImagesOptions { filters, ..Default::default() }))
        .await
        .map_err(docker_problem)?;
    let is_made = |tag: &String| {
        tag.rsplit('/').next().and_then(|it| it.split(':').next()).is_some_and(|it| MADE.contains(&it))
    };
    let mut removed = 0;
    for tag in images.into_iter().flat_map(|image| image.repo_tags).filter(is_made) {
        // The daemon refuses one that a container uses.
        removed += usize::from(client.remove_image(&tag, None::<RemoveImageOptions>, None).await.is_ok());
    }
    Ok(removed)
}
