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
use crate::error::{Context, Problem, Result};
use crate::sandbox::{Cache, connect_to_docker};

/// The daemon, if one answers.
pub async fn connect() -> Option<Docker> {
    let docker = tokio::time::timeout(Duration::from_secs(10), connect_to_docker()).await.ok()?.ok()?;
    // A daemon gathers a whole image before it sends the first byte.
    Some(docker.with_timeout(Duration::from_secs(3600)))
}

/// The daemon and its id for the image, if it has it.
pub async fn find(name: &str) -> Option<(Docker, String)> {
    let docker = connect().await?;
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
