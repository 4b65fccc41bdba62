//! Images that a Docker daemon holds or builds.

use std::collections::HashMap;
use std::time::Duration;

use bollard::Docker;
use bollard::query_parameters::BuildImageOptionsBuilder;
use futures_util::TryStreamExt;
use tokio::io::AsyncWriteExt;

use super::recipes::Recipe;
use super::stream::append_bytes;
use super::{Stored, tarball};
use crate::cache::Cache;
use crate::error::{Context, Problem, Result};

/// How long an engine or a guest may stay silent before it counts as hung.
pub fn patience() -> Duration {
    let setting = std::env::var("VERIDIFF_ENGINE_TIMEOUT").ok().and_then(|seconds| seconds.parse().ok());
    Duration::from_secs(setting.unwrap_or(120).max(2))
}

/// Docker's socket or `$DOCKER_HOST`, else Podman's.
pub async fn connect() -> Result<Docker> {
    let reach = async |client: Result<Docker, _>| {
        let client = client.map_err(docker_problem)?.with_timeout(patience());
        client.negotiate_version().await.map_err(docker_problem)
    };
    match reach(Docker::connect_with_defaults()).await {
        Err(problem) if std::env::var_os("DOCKER_HOST").is_none() => {
            reach(Docker::connect_with_podman_defaults()).await.or(Err(problem))
        }
        reached => reached,
    }
}

/// What the daemon refuses stays refused. A daemon that breaks or does not answer may come back.
pub fn docker_problem(error: bollard::errors::Error) -> Problem {
    use bollard::errors::Error::{DockerResponseServerError, DockerStreamError};
    match error {
        DockerResponseServerError { status_code: 400..500, message }
        | DockerStreamError { error: message } => Problem::new(format!("Docker refused: {message}")),
        DockerResponseServerError { message, .. } => {
            Problem::new(format!("Docker failed: {message}")).transient()
        }
        other => Problem::new(format!("the Docker daemon does not answer: {}", Problem::from(other)))
            .help("start it or check $DOCKER_HOST, or use --engine embedded")
            .transient(),
    }
}

/// The daemon, if one answers.
pub async fn answering() -> Option<Docker> {
    let docker = tokio::time::timeout(Duration::from_secs(10), connect()).await.ok()?.ok()?;
    // A daemon gathers a whole image before it sends the first byte.
    Some(docker.with_timeout(Duration::from_secs(3600)))
}

/// The daemon and its id for the image, if it has it.
pub async fn find(name: &str) -> Option<(Docker, String)> {
    let docker = answering().await?;
    let id = docker.inspect_image(name).await.ok()?.id?;
    Some((docker, id))
}

pub(super) async fn copy(cache: &Cache, docker: &Docker, id: &str) -> Result<Stored> {
    let scratch = cache.scratch()?;
    let path = scratch.path().join("saved.tar");
    let mut file = tokio::io::BufWriter::with_capacity(1 << 20, tokio::fs::File::create(&path).await?);
    let mut saved = Box::pin(docker.export_image(id));
    while let Some(bytes) = saved.try_next().await.context(|| format!("Docker cannot save the image {id}"))? {
        file.write_all(&bytes).await?;
    }
    file.flush().await?;
    tarball::read_only_image(cache, &path).await
}

pub struct BuildOptions {
    /// Replaces the image that the recipe starts from.
    pub from: Option<String>,
    pub network: Option<String>,
    pub fresh: bool,
}

/// Builds a recipe and tags it. `log` gets the builder's output.
pub async fn build(
    docker: &Docker,
    recipe: &Recipe,
    options: &BuildOptions,
    log: impl Fn(&str),
) -> Result<()> {
    let mut context = tar::Builder::new(Vec::new());
    append_bytes(&mut context, "Dockerfile", recipe.dockerfile.as_bytes())?;
    let arguments: HashMap<&str, &str> = options.from.iter().map(|from| ("BASE", from.as_str())).collect();
    let mut request = BuildImageOptionsBuilder::new().dockerfile("Dockerfile").t(&recipe.image());
    request = request.buildargs(&arguments).nocache(options.fresh).forcerm(true);
    if let Some(network) = &options.network {
        request = request.networkmode(network);
    }
    let body = bollard::body_full(context.into_inner()?.into());
    let mut steps = Box::pin(docker.build_image(request.build(), None, Some(body)));
    let failed = |cause: String| Problem::new(format!("cannot build {}: {cause}", recipe.image()));
    while let Some(step) = steps.try_next().await.map_err(|error| failed(error.to_string()))? {
        if let Some(error) = step.error_detail {
            return Err(failed(error.message.unwrap_or_default()));
        }
        log(&step.stream.unwrap_or_default());
    }
    Ok(())
}
