//! Images that a Docker daemon holds or builds.

use std::collections::HashMap;
use std::time::Duration;

use bollard::Docker;
use bollard::errors::Error::SocketNotFoundError;
use bollard::query_parameters::BuildImageOptionsBuilder;
use futures_util::TryStreamExt;
use tokio::io::AsyncWriteExt;

use super::recipes::Recipe;
use super::stream::append_bytes;
use super::{Stored, endpoint, tarball};
use crate::cache::Cache;
use crate::error::{Context, Problem, Result, blocking};

const SETTINGS: &str = "check $DOCKER_HOST or Docker's context. TLS is always verified, by the `ca.pem` \
    beside `cert.pem` and `key.pem`";

/// How long an engine or a guest may stay silent before it counts as hung.
pub fn patience() -> Duration {
    let setting = std::env::var("VERIDIFF_ENGINE_TIMEOUT").ok().and_then(|seconds| seconds.parse().ok());
    Duration::from_secs(setting.unwrap_or(120).max(2))
}

/// The daemon that the user chose, or else the first usual socket that answers, with its address. `None` if there is no sign of one.
pub async fn reach() -> Result<Option<(Docker, String)>> {
    let mut first_problem = None;
    for endpoint in blocking(endpoint::candidates).await? {
        let address = endpoint.address.clone();
        let client = blocking(move || Ok(endpoint.client())).await?;
        let reached = match client {
            Ok(client) => client.negotiate_version().await.map_err(docker_problem),
            Err(error @ SocketNotFoundError(_)) => Err(docker_problem(error)),
            Err(error) => Err(Problem::from(error).help(SETTINGS)),
        };
        match reached.context(|| &address) {
            Ok(client) => return Ok(Some((client, address))),
            Err(problem) => _ = first_problem.get_or_insert(Err(problem)),
        }
    }
    first_problem.unwrap_or(Ok(None))
}

pub async fn connect() -> Result<Docker> {
    let remedy = "start Docker, or Podman's socket with `systemctl --user start podman.socket`, \
        or set $DOCKER_HOST, or use --engine embedded";
    reach()
        .await?
        .map(|(client, _)| client)
        .ok_or_else(|| Problem::new("no socket of Docker or Podman is there").help(remedy).transient())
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
        other => {
            let causes = std::iter::successors(Some(&other as &dyn std::error::Error), |it| it.source());
            let cause = causes.last().map(ToString::to_string).unwrap_or_default();
            Problem::new(format!("the Docker daemon does not answer: {cause}"))
                .help("start it, check $DOCKER_HOST or Docker's context, or use --engine embedded")
                .transient()
        }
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
    let size = docker.inspect_image(id).await.ok().and_then(|image| u64::try_from(image.size?).ok());
    let (_room, scratch) = (cache.reserve(size.unwrap_or(0)).await, cache.scratch()?);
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
