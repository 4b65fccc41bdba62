//! Named volumes. What the daemon cannot bind is sent into one, once in a run, and every sandbox mounts that.

use std::collections::HashMap;
use std::time::Duration;

use bollard::errors::Error::DockerResponseServerError;
use bollard::models::VolumeCreateRequest;
use bollard::query_parameters::{RemoveVolumeOptions, UploadToContainerOptions};
use tokio_util::io::ReaderStream;

use super::images::TRANSFER;
use super::layout::Layout;
use super::{Docker, container, docker_problem};
use crate::error::{Context, Result};
use crate::sandbox::Spec;
use crate::sandbox::payload::Payload;

const FILLED: &str = "/veridiff/payload";

/// Docker refuses a link that climbs out of the folder that it unpacks in, so there that is the root.
/// Podman takes such a link, but fills a volume only when it unpacks inside it.
pub fn prefix(is_podman: bool) -> &'static str {
    if is_podman { "" } else { &FILLED[1..] }
}

pub fn new_name() -> String {
    format!("veridiff-{}", uuid::Uuid::new_v4().simple())
}

pub async fn create(
    client: &bollard::Docker,
    name: &str,
    labels: HashMap<String, String>,
    options: Option<HashMap<String, String>>,
) -> Result<()> {
    let (name, labels) = (Some(name.into()), Some(labels));
    let request = VolumeCreateRequest { name, labels, driver_opts: options, ..Default::default() };
    client.create_volume(request).await.map(drop).map_err(docker_problem)
}

/// The daemon refuses while a container has it, and for a moment after. What stays is taken by a later sweep.
pub async fn remove(client: &bollard::Docker, name: &str) {
    for _ in 0..10 {
        let removed = client.remove_volume(name, None::<RemoveVolumeOptions>).await;
        if !matches!(removed, Err(DockerResponseServerError { status_code: 409, .. })) {
            return;
        }
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
}

/// The name of a volume that holds the payload.
pub async fn holding(engine: &Docker, spec: &Spec, payload: &Payload) -> Result<String> {
    let client = &engine.daemon().await?.client;
    let _turn = engine.turn(&payload.archive.to_string_lossy()).await;
    let sent = engine.sent().get(&payload.archive).cloned();
    // One that was pruned meanwhile would be made again by its mount, empty and with no labels.
    if let Some(name) = sent
        && client.inspect_volume(&name).await.is_ok_and(|volume| !volume.labels.is_empty())
    {
        return Ok(name);
    }
    let name = new_name();
    create(client, &name, engine.labels().await?, None).await?;
    // Only a container can write to a volume, but it need not run.
    let mut layout = Layout::bare(engine, spec, &spec.image.location).await?;
    layout.mount_volume(&name, FILLED, false);
    // Docker keeps the archive's owners, and Podman gives all to the container's user.
    layout.body.user = Some(format!("{}:{}", payload.owner.uid, payload.owner.gid));
    let filler = container::create(engine, layout).await?;
    let archive = tokio::fs::File::open(&payload.archive).await?;
    let body = bollard::body_try_stream(ReaderStream::with_capacity(archive, 1 << 16));
    let path = FILLED.trim_end_matches(payload.prefix).into();
    let options = UploadToContainerOptions { path, ..Default::default() };
    let client = client.clone().with_timeout(TRANSFER);
    let uploaded = client.upload_to_container(&filler.name, Some(options), body).await;
    uploaded.map_err(docker_problem).context(|| format!("cannot send {}", payload.path))?;
    tracing::debug!(path = payload.path, bytes = payload.size, "sent a mount to the daemon");
    engine.sent().insert(payload.archive.clone(), name.clone());
    Ok(name)
}
