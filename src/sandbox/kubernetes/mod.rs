//! The `kubernetes` engine: a pod for each sandbox, on the user's cluster.

mod cluster;
mod image;
mod lease;
mod manifest;
mod network;
mod pods;
mod status;
mod stream;
mod upload;
mod watch;

use std::time::Duration;

use async_trait::async_trait;
use kube::api::PostParams;
use tokio::sync::{OnceCell, Semaphore};

use cluster::{Cluster, call, is_over_quota};
use image::Inspected;
use manifest::{Network, RELAY, User};
use pods::{Pods, SandboxPod};

use super::payload::Payloads;
use super::{Engine, EngineKind, Image, Launched, Placed, Sandbox, Spec, kit};
use crate::cache::{Cache, Memo, key};
use crate::error::{Context, Problem, Result};
use crate::event::Events;
use crate::manifest::{ImageSource, KubernetesSettings, Plan, Platform};
use crate::secrets::Secrets;

const DEFAULT_PENDING_TIMEOUT: Duration = Duration::from_secs(600);
const UPLOADS_AT_ONCE: usize = 32;

pub struct Kubernetes {
    secrets: Secrets,
    settings: KubernetesSettings,
    pending_timeout: Duration,
    /// For dry runs: admission may allow only some registries.
    sample_image: String,
    cluster: Cluster,
    cache: Cache,
    pods: Pods,
    payloads: Payloads,
    uploads: Semaphore,
    images: Memo<Inspected>,
    /// Set once access has been checked.
    root_allowed: OnceCell<bool>,
    /// A refusal is kept too, so that it is not probed for again by every trial.
    closed_network: OnceCell<Result<()>>,
}

impl Kubernetes {
    /// Refuses all that would fail every trial. A transient problem is left for the trials to meet.
    pub async fn open(plan: &Plan, cache: &Cache, events: &Events) -> Result<Self> {
        let mut sample_image = "busybox";
        for task in &plan.tasks {
            for image in task.services.iter().flat_map(|service| &service.image) {
                name_of(image).context(|| format!("a service of task `{}`", task.id))?;
            }
            sample_image = name_of(&task.image).context(|| format!("task `{}`", task.id))?;
        }
        let settings = plan.engines.kubernetes.clone();
        let pending_timeout = match &settings.pending_timeout {
            Some(text) => humantime::parse_duration(text).context(|| "`kubernetes.pending_timeout`")?,
            None => DEFAULT_PENDING_TIMEOUT,
        };
        let cluster = Cluster::new(&settings).await?;
        // Each pod holds a connection.
        crate::os::allow_many_files();
        let engine = Self {
            pods: Pods::new(&cluster, cache, events, pending_timeout),
            payloads: Payloads::new(cache),
            uploads: Semaphore::new(UPLOADS_AT_ONCE),
            images: Memo::default(),
            root_allowed: OnceCell::new(),
            closed_network: OnceCell::new(),
            cache: cache.clone(),
            secrets: Secrets::of(plan),
            sample_image: sample_image.into(),
            settings,
            pending_timeout,
            cluster,
        };
        if let Err(problem) = engine.preflight(plan, events).await
            && !problem.transient
        {
            engine.shutdown().await;
            return Err(problem);
        }
        Ok(engine)
    }

    async fn preflight(&self, plan: &Plan, events: &Events) -> Result<()> {
        self.root_allowed().await?;
        let Some(task) = plan.tasks.iter().find(|task| task.network != crate::manifest::Network::Open) else {
            return Ok(());
        };
        if self.settings.allow_open_network {
            // Where the policies can be had and are enforced, they still apply.
            let _ = network::require_policies(&self.cluster).await;
            events.warn(Problem::new(
                "`kubernetes.allow_open_network` is set: agents may be able to reach the network",
            ));
            return Ok(());
        }
        network::require_policies(&self.cluster).await?;
        // A bad image is its own task's error, and another's will do for the probe.
        match self.image_for(&task.image, task.platform).await {
            Ok(image) => self.require_closed_network(&image).await,
            Err(_) => Ok(()),
        }
    }

    /// Checks access and has the cluster vet the settings, without starting a pod.
    async fn root_allowed(&self) -> Result<bool> {
        let find_out = || async {
            self.cluster.require_access().await?;
            match self.settings.run_as_user {
                Some(0) => self.dry_run(User::Root).await.map(|()| true),
                Some(uid) => self.dry_run(User::Id(uid)).await.map(|()| false),
                None => match self.dry_run(User::Root).await {
                    Err(problem) if !problem.transient => self.dry_run(User::Own).await.map(|()| false),
                    outcome => outcome.map(|()| true),
                },
            }
        };
        self.root_allowed.get_or_try_init(find_out).await.copied()
    }

    async fn dry_run(&self, user: User) -> Result<()> {
        let mut pod = manifest::idle(&self.settings, &self.sample_image, self.platform(None), user);
        pod["metadata"]["generateName"] = "veridiff-".into();
        let params = PostParams { dry_run: true, ..PostParams::default() };
        match call(self.cluster.pods.create(&params, &serde_json::from_value(pod)?)).await {
            // The quota is checked last, so all else has passed.
            Err(problem) if !is_over_quota(&problem) => {
                let message =
                    format!("namespace `{}` takes no pod of ours: {problem}", self.cluster.namespace);
                let help = problem.help.or(Some("check the manifest's `kubernetes` settings".into()));
                Err(Problem { message, help, ..problem })
            }
            _ => Ok(()),
        }
    }

    async fn require_closed_network(&self, image: &Image) -> Result<()> {
        let find_out = || async {
            let outcome = match network::require_policies(&self.cluster).await {
                Ok(()) => Box::pin(network::probe(self, image)).await,
                refused => refused,
            };
            match outcome {
                Err(problem) if problem.transient => Err(problem),
                settled => Ok(settled),
            }
        };
        self.closed_network.get_or_try_init(find_out).await?.clone()
    }

    /// The task's, else the one that the settings select, else this machine's.
    fn platform(&self, wanted: Option<Platform>) -> Option<Platform> {
        let selected = self.settings.node_selector.get(manifest::ARCHITECTURE);
        wanted.or(selected.map_or(Platform::here(), |cpu| Platform::of_cpu(cpu)))
    }

    async fn inspect(&self, source: &ImageSource, platform: Option<Platform>) -> Result<Inspected> {
        let platform = self.platform(platform);
        // A guest that is missing should not be found out only after a wait for a node.
        kit::folder(&self.cache, platform).await?;
        let (name, root_allowed) = (name_of(source)?, self.root_allowed().await?);
        let inspect = Box::pin(image::inspect(&self.pods, &self.settings, name, platform, root_allowed));
        self.images.get(key(&(name, platform)), inspect).await.context(|| format!("image {name}"))
    }

    /// Starts a guest, and also returns its pod's address.
    async fn start(&self, spec: &Spec, network: Network) -> Result<(Launched, String)> {
        let uid = self.inspect(&spec.image.source, spec.image.platform).await?.uid;
        // Only root can run a `setup` as the other engines do, and put back what it left.
        let wants_root = uid == 0 || spec.privileged || !spec.layers.is_empty() || spec.names_a_user();
        let asked = spec.user.as_ref().and_then(|user| user.split(':').next()?.parse().ok());
        let uid = asked.filter(|id| *id != 0 && self.settings.run_as_user.is_none()).unwrap_or(uid);
        let user = if wants_root && self.root_allowed().await? { User::Root } else { User::Id(uid) };
        let payloads = self.payloads.of(&spec.mounts, spec.image.platform).await?;
        let (pod, running) =
            self.pods.start(manifest::sandbox(&self.settings, spec, user, network, &payloads)).await?;
        let is_pinned = spec.image.location.contains('@');
        if !is_pinned && image::digest(&running.image_id) != spec.image.digest {
            let message = format!("the nodes hold different images under the name {}", spec.image.location);
            return Err(Problem::new(message).help(image::PUSH_IT).transient());
        }

        let turn = self.uploads.acquire().await?;
        let mut stream = pod.exec(RELAY, &manifest::relay_script(&payloads)).await?;
        for payload in &payloads {
            payload.send(&mut stream).await.context(|| format!("pod {}", pod.name))?;
        }
        drop(turn);
        let (output, input) = tokio::io::split(stream);
        let launched = Launched {
            input: Box::new(input),
            output: Box::new(output),
            instance: Box::new(SandboxPod { pod, memory: spec.memory() }),
            user: None,
            aliases: false,
            tree: Placed::No,
            layers_placed: false,
            links: Vec::new(),
            unenforced_memory: false,
            // A pod's process limit is the kubelet's setting, not ours.
            unenforced_pids: true,
        };
        Ok((launched, running.address))
    }
}

#[async_trait]
impl Engine for Kubernetes {
    fn kind(&self) -> EngineKind {
        EngineKind::Kubernetes
    }

    fn secrets(&self) -> &Secrets {
        &self.secrets
    }

    async fn check(&self) -> Result<Vec<String>> {
        let security = match self.root_allowed().await? {
            true => "pods may run as root, where their image or a `setup` asks for it",
            false => "no pod runs as root, and all pass the \"restricted\" level",
        };
        let network = match self.closed_network.get() {
            Some(outcome) => outcome.clone().map(|()| "`network: none` is enforced")?,
            None if self.settings.allow_open_network => "`network: none` is waived",
            None => "`network: none` is probed when a run starts",
        };
        let Cluster { url, namespace, .. } = &self.cluster;
        Ok(vec![
            format!("cluster {url}, namespace `{namespace}`: access granted"),
            security.into(),
            network.into(),
        ])
    }

    async fn image_for(&self, source: &ImageSource, platform: Option<Platform>) -> Result<Image> {
        Ok(self.inspect(source, platform).await?.image)
    }

    async fn launch(&self, spec: &Spec) -> Result<Sandbox> {
        if !spec.open_network && !self.settings.allow_open_network {
            self.require_closed_network(&spec.image).await?;
        }
        let network = if spec.open_network { Network::Open } else { Network::None };
        Sandbox::open(self.start(spec, network).await?.0, spec).await
    }

    async fn sweep(&self) -> Result<usize> {
        lease::sweep(&self.cluster).await
    }

    async fn shutdown(&self) {
        self.pods.shutdown().await;
    }
}

fn name_of(source: &ImageSource) -> Result<&str> {
    match source {
        ImageSource::Named(name) => Ok(name),
        ImageSource::Host => {
            Err(Problem::new("`image: host`, the default, shows this machine's files, which a pod cannot")
                .help("set `image` to one that the cluster can pull"))
        }
        ImageSource::Built(build) => {
            let file = build.dockerfile.display();
            Err(Problem::new(format!("a cluster cannot build {file}"))
                .help(format!("build it, {}", image::PUSH_IT)))
        }
        ImageSource::Tarball(path) => {
            Err(Problem::new(format!("the image {} is a file, which a cluster cannot pull", path.display()))
                .help(image::PUSH_IT))
        }
    }
}

fn short_id() -> String {
    uuid::Uuid::new_v4().simple().to_string()[..10].into()
}
