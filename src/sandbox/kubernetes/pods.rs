//! A pod's life: created under the runner's lease, awaited, and deleted when dropped.

use std::sync::{Mutex, OnceLock};
use std::time::Duration;

use async_trait::async_trait;
use kube::api::DeleteParams;
use serde_json::{Value, json};
use tokio::io::DuplexStream;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::task::TaskTracker;

use super::cluster::{Cluster, call, create, is_over_quota};
use super::lease::Lease;
use super::manifest::RUNNER;
use super::status::{Running, State};
use super::watch::{Follower, Watch};
use super::{short_id, stream};
use crate::cache::Cache;
use crate::error::{Context, Problem, Result};
use crate::event::Events;
use crate::facts::CutOff;
use crate::sandbox::Instance;

/// How long a full quota is waited for when none of it is ours to give back.
const QUOTA_PATIENCE: Duration = Duration::from_secs(15);
/// A pod that waits longer is worth a word to the user.
const SLOW: Duration = Duration::from_secs(45);
/// How long the kubelet may take to say why a container ended.
const POST_MORTEM: Duration = Duration::from_secs(15);

pub struct Pods {
    cluster: Cluster,
    cache: Cache,
    events: Events,
    runner: String,
    pending_timeout: Duration,
    lease: tokio::sync::Mutex<Option<Lease>>,
    watch: OnceLock<Watch>,
    /// Keeps a thousand trials from calling at once, or from all knocking at a full quota.
    creating: Semaphore,
    /// When a wait for room last had cause for hope: some pod of ours held room then.
    last_placed: Mutex<Option<Instant>>,
    warned: OnceLock<()>,
    alive: TaskTracker,
}

pub struct Pod {
    pub name: String,
    cluster: Cluster,
    state: Follower,
    alive: TaskTracker,
}

impl Pods {
    pub fn new(cluster: &Cluster, cache: &Cache, events: &Events, pending_timeout: Duration) -> Self {
        Self {
            cluster: cluster.clone(),
            cache: cache.clone(),
            events: events.clone(),
            runner: short_id(),
            pending_timeout,
            lease: Default::default(),
            watch: OnceLock::new(),
            creating: Semaphore::new(8),
            last_placed: Mutex::default(),
            warned: OnceLock::new(),
            alive: TaskTracker::new(),
        }
    }

    /// Returns once all the pod's containers run.
    pub async fn start(&self, manifest: Value) -> Result<(Pod, Running)> {
        let mut pod = self.create(manifest).await.context(|| "cannot create a pod")?;
        let running = self.wait(&mut pod).await.context(|| format!("pod {} did not start", pod.name))?;
        Ok((pod, running))
    }

    fn watch(&self) -> &Watch {
        self.watch
            .get_or_init(|| Watch::start(self.cluster.pods.clone(), format!("{RUNNER}={}", self.runner)))
    }

    async fn create(&self, mut manifest: Value) -> Result<Pod> {
        let asked = Instant::now();
        let _turn = self.creating.acquire().await?;
        let name = format!("veridiff-{}-{}", self.runner, short_id());
        manifest["metadata"]["name"] = name.as_str().into();
        manifest["metadata"]["labels"][RUNNER] = self.runner.as_str().into();
        // Made first, so that a call which is cancelled half way is cleaned up too.
        let state = self.watch().follow(&name);
        let pod = Pod { name, cluster: self.cluster.clone(), state, alive: self.alive.clone() };
        loop {
            manifest["metadata"]["ownerReferences"] = json!([self.owner().await?]);
            match create(&self.cluster.pods, manifest.clone()).await {
                Ok(_) => return Ok(pod),
                Err(problem) if is_over_quota(&problem) && self.hopeless_for(asked) < QUOTA_PATIENCE => {
                    self.warn_if_slow(asked, &problem.message);
                    sleep(Duration::from_secs(2)).await;
                }
                Err(problem) => return Err(problem),
            }
        }
    }

    async fn owner(&self) -> Result<Value> {
        let mut held = self.lease.lock().await;
        let lease = match held.take().filter(|lease| !lease.has_lapsed()) {
            Some(lease) => lease,
            None => Lease::take(&self.cluster, &self.runner, &self.cache).await?,
        };
        Ok(held.insert(lease).owner_reference())
    }

    async fn wait(&self, pod: &mut Pod) -> Result<Running> {
        let (created, mut placed) = (Instant::now(), None);
        loop {
            let state = pod.state.borrow_and_update().clone();
            let (waited, why) = match state {
                Some(State::Running(running)) => return Ok(running),
                Some(State::Lost(problem)) => return Err(problem),
                Some(State::OutOfMemory) => {
                    return Err(Problem::new("it ran out of memory").help("raise `limits.memory`"));
                }
                Some(State::Unscheduled(why)) => (self.hopeless_for(created), why),
                Some(State::Starting) => (
                    placed.get_or_insert_with(Instant::now).elapsed(),
                    "its node is still preparing it".into(),
                ),
                None => (created.elapsed(), "the cluster does not report it".into()),
            };
            if waited >= self.pending_timeout {
                let limit = humantime::format_duration(self.pending_timeout);
                return Err(Problem::new(format!("still pending after {limit}: {why}"))
                    .help(
                        "check `limits` and the `kubernetes` settings, or raise `kubernetes.pending_timeout`",
                    )
                    .transient());
            }
            self.warn_if_slow(created, &why);
            let _ = timeout(Duration::from_secs(2), pod.state.changed()).await;
        }
    }

    /// A wait behind our own pods is a queue, however long. Only the time with none of them counts.
    fn hopeless_for(&self, since: Instant) -> Duration {
        let mut last_placed = self.last_placed.lock().unwrap();
        if self.watch().any_placed() {
            *last_placed = Some(Instant::now());
        }
        last_placed.unwrap_or(since).max(since).elapsed()
    }

    fn warn_if_slow(&self, since: Instant, why: &str) {
        if since.elapsed() > SLOW && self.warned.set(()).is_ok() {
            self.events.warn(Problem::new(format!(
                "pods are waiting to start, at no cost to the agents' time: {why}"
            )));
        }
    }

    pub async fn shutdown(&self) {
        self.alive.close();
        // What is left then goes with the lease.
        let _ = timeout(Duration::from_secs(10), self.alive.wait()).await;
        if let Some(lease) = self.lease.lock().await.take() {
            let _ = timeout(Duration::from_secs(10), lease.release(&self.cluster)).await;
        }
    }
}

impl Pod {
    pub async fn exec(&self, container: &str, script: &str) -> Result<DuplexStream> {
        let mut state = self.state.clone();
        // The stream to a lost node would only fall silent.
        let gone = async move { drop(state.wait_for(is_over).await) };
        let stream = stream::exec(&self.cluster, &self.name, container, script, gone).await;
        stream.context(|| format!("cannot reach pod {}", self.name))
    }
}

fn is_over(state: &Option<State>) -> bool {
    state.as_ref().is_some_and(State::is_over)
}

pub struct SandboxPod {
    pub pod: Pod,
    pub memory: u64,
}

#[async_trait]
impl Instance for SandboxPod {
    fn is_scarce(&self) -> bool {
        true
    }

    async fn why_gone(&mut self, near_memory_limit: bool) -> Result<CutOff> {
        let Pod { name, state, .. } = &mut self.pod;
        let _ = timeout(POST_MORTEM, state.wait_for(is_over)).await.map(drop);
        let state = state.borrow().clone();
        match state {
            Some(State::OutOfMemory) if near_memory_limit => Ok(CutOff::Memory { bytes: Some(self.memory) }),
            Some(State::OutOfMemory) => Err(crate::sandbox::ending::host_out_of_memory()),
            Some(State::Lost(problem)) => Err(problem).context(|| format!("pod {name} was lost")),
            _ => Err(Problem::new(format!("the stream to pod {name} broke")).transient()),
        }
    }
}

impl Drop for Pod {
    fn drop(&mut self) {
        let (pods, name) = (self.cluster.pods.clone(), std::mem::take(&mut self.name));
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            let delete = async move {
                for _ in 0..5 {
                    match call(pods.delete(&name, &DeleteParams::default())).await {
                        Err(problem) if problem.transient => sleep(Duration::from_secs(2)).await,
                        _ => return,
                    }
                }
            };
            self.alive.spawn_on(delete, &runtime);
        }
    }
}
