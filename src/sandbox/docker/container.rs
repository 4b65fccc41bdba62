//! One container's life: create, attach, start, remove.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use async_trait::async_trait;
use bollard::container::LogOutput;
use bollard::query_parameters::{
    AttachContainerOptions, CreateContainerOptions, EventsOptions, RemoveContainerOptions,
    WaitContainerOptions,
};
use futures_util::{StreamExt, TryStreamExt};
use tokio::time::timeout;
use tokio_util::io::StreamReader;
use tokio_util::task::TaskTracker;

use super::layout::Layout;
use super::{Docker, docker_problem, volumes};
use crate::cache::Scratch;
use crate::error::{Problem, Result};
use crate::facts::CutOff;
use crate::sandbox::ending::host_out_of_memory;
use crate::sandbox::{Instance, Launched, patience};

/// A guest ends when its input closes, and the daemon then removes its container. To kill it instead
/// starts two more programs there.
const TO_END_BY_ITSELF: Duration = Duration::from_secs(1);

/// Dropping the container removes it.
pub async fn create(engine: &Docker, layout: Layout) -> Result<Container> {
    let container = Container {
        client: engine.daemon().await?.client.clone(),
        name: volumes::new_name(),
        volume: layout.own_volume.as_ref().map(|volume| volume.name.clone()),
        has_guest: false,
        complaint: Arc::default(),
        scratch: Some(layout.scratch),
        removals: engine.removals.clone(),
    };
    // A task of its own: were the trial cancelled in mid-call, the removal could overtake the creation.
    let creating = engine.removals.spawn(async move {
        if let Some(volume) = layout.own_volume {
            let labels = layout.body.labels.clone().unwrap_or_default();
            volumes::create(&container.client, &volume.name, labels, volume.options).await?;
        }
        let options = CreateContainerOptions { name: Some(container.name.clone()), ..Default::default() };
        container.client.create_container(Some(options), layout.body).await.map_err(docker_problem)?;
        Ok(container)
    });
    creating.await?
}

/// Returns the container's name too.
pub async fn start(engine: &Docker, mut layout: Layout) -> Result<(String, Launched)> {
    let daemon = engine.daemon().await?;
    let (tree, links) = (layout.tree, std::mem::take(&mut layout.links));
    let mut container = create(engine, layout).await?;
    let (name, complaint) = (container.name.clone(), container.complaint.clone());
    let starting = engine.removals.spawn(async move {
        let (client, name) = (&container.client, &container.name);
        let options = AttachContainerOptions {
            stream: true,
            stdin: true,
            stdout: true,
            stderr: true,
            ..Default::default()
        };
        let attached = client.attach_container(name, Some(options)).await;
        // Podman refuses to attach to a container that cannot start, and says why only when it is started.
        if matches!(attached, Ok(_) | Err(bollard::errors::Error::DockerResponseServerError { .. })) {
            client.start_container(name, None).await.map_err(docker_problem)?;
        }
        container.has_guest = attached.is_ok();
        Ok::<_, Problem>((container, attached.map_err(docker_problem)?))
    });
    let (container, attached) = starting.await??;
    let stdout = attached.output.map_err(std::io::Error::other).map_ok(move |output| match output {
        LogOutput::StdErr { message } => {
            let mut complaint = complaint.lock().unwrap_or_else(PoisonError::into_inner);
            let room = 4096usize.saturating_sub(complaint.len());
            complaint.extend(message.iter().take(room));
            bytes::Bytes::new()
        }
        other => other.into_bytes(),
    });
    let launched = Launched {
        input: Box::new(attached.input),
        output: Box::new(StreamReader::new(stdout)),
        instance: Box::new(container),
        user: daemon.user,
        aliases: false,
        tree,
        links,
        layers_placed: true,
        unenforced_memory: !daemon.limits_memory,
        unenforced_pids: !daemon.limits_pids,
    };
    Ok((name, launched))
}

/// Returns once the container is gone, or the daemon has failed to say so.
pub async fn remove(client: &bollard::Docker, name: &str) {
    let options = RemoveContainerOptions { force: true, v: true, link: false };
    // A conflict means that it has ended by itself, and the daemon is already removing it.
    if let Err(bollard::errors::Error::DockerResponseServerError { status_code: 409, .. }) =
        client.remove_container(name, Some(options)).await
    {
        wait_for_removal(client, name, patience()).await;
    }
}

async fn wait_for_removal(client: &bollard::Docker, name: &str, longest: Duration) {
    let mut removed = client.wait_container(name, Some(WaitContainerOptions { condition: "removed".into() }));
    let _ = timeout(longest, removed.next()).await;
}

pub struct Container {
    client: bollard::Docker,
    pub name: String,
    /// One that goes with it.
    volume: Option<String>,
    has_guest: bool,
    /// The guest's stderr.
    complaint: Arc<Mutex<Vec<u8>>>,
    scratch: Option<Scratch>,
    removals: TaskTracker,
}

#[async_trait]
impl Instance for Container {
    async fn why_gone(&mut self, near_memory_limit: bool) -> Result<CutOff> {
        // The container has removed itself, so only the daemon's past events can tell.
        let filters =
            [("container", &self.name[..]), ("event", "oom")].map(|(by, it)| (by.into(), vec![it.into()]));
        let options = EventsOptions { since: Some("1".into()), until: None, filters: Some(filters.into()) };
        if let Ok(Some(Ok(_))) =
            timeout(Duration::from_secs(1), self.client.events(Some(options)).next()).await
        {
            return if near_memory_limit {
                Ok(CutOff::Memory { bytes: None })
            } else {
                Err(host_out_of_memory())
            };
        }
        let complaint = self.complaint.lock().unwrap_or_else(PoisonError::into_inner);
        Err(match String::from_utf8_lossy(&complaint).trim() {
            "" => Problem::new("the container stopped answering").help("check the Docker daemon").transient(),
            why => Problem::new(format!("the container failed: {why}")),
        })
    }
}

impl Drop for Container {
    fn drop(&mut self) {
        let Ok(runtime) = tokio::runtime::Handle::try_current() else { return };
        let (client, name, scratch) = (self.client.clone(), self.name.clone(), self.scratch.take());
        let (volume, has_guest) = (self.volume.take(), self.has_guest);
        let removal = async move {
            if has_guest {
                wait_for_removal(&client, &name, TO_END_BY_ITSELF).await;
            }
            remove(&client, &name).await;
            if let Some(volume) = volume {
                volumes::remove(&client, &volume).await;
            }
            if let Some(scratch) = scratch {
                scratch.remove().await;
            }
        };
        self.removals.spawn_on(removal, &runtime);
    }
}
