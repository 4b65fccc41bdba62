//! The pods that we ask for.
//!
//! A sandbox's pod has two containers of the task's image. In `sandbox` the guest is PID 1, with two named
//! pipes for its stdio. The runner reaches the pipes through a command in `relay`, where the agent can
//! neither kill nor starve it. Attaching to `sandbox` would be simpler, but would copy all that the guest
//! says into the cluster's logs.

use std::time::Duration;

use serde_json::{Value, json};

use crate::manifest::{KubernetesSettings, Platform};
use crate::sandbox::payload::Payload;
use crate::sandbox::spec::GUEST_CAPABILITIES;
use crate::sandbox::{Spec, guest_argv};

pub const SANDBOX: &str = "sandbox";
pub const RELAY: &str = "relay";

pub const MANAGED_BY: &str = "app.kubernetes.io/managed-by";
pub const ARCHITECTURE: &str = "kubernetes.io/arch";
pub const RUNNER: &str = "veridiff/runner";
pub const NETWORK: &str = "veridiff/network";

/// For all that a sandbox does besides its commands: uploads, capture, waiting on the runner.
const SPARE_TIME: Duration = Duration::from_secs(1800);

/// What the scheduler reserves for a task that sets no limits.
const DEFAULT_CPU_REQUEST: &str = "100m";
const DEFAULT_MEMORY_REQUEST: u64 = 256 << 20;

/// Whichever container comes first makes the pipes.
const MAKE_PIPES: &str = "cd /veridiff; mkfifo -m 600 in out 2>/dev/null";

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum User {
    Root,
    /// The image's, whoever that is.
    Any,
    /// The image's, if it is not root. This and `Id` pass "restricted".
    Own,
    Id(u32),
}

/// The value of the label that network policies select by.
#[derive(Debug, Clone, Copy, PartialEq, serde::Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Network {
    None,
    Open,
    Probe,
}

pub fn security(user: User) -> Value {
    let mut context = json!({
        "allowPrivilegeEscalation": false,
        "capabilities": { "drop": ["ALL"] },
        "seccompProfile": { "type": "RuntimeDefault" },
    });
    if let User::Own | User::Id(_) = user {
        context["runAsNonRoot"] = true.into();
    }
    match user {
        User::Root => {
            (context["runAsUser"], context["runAsGroup"]) = (0.into(), 0.into());
            context["capabilities"]["add"] = json!(GUEST_CAPABILITIES);
        }
        User::Id(id) => context["runAsUser"] = id.into(),
        User::Any | User::Own => {}
    }
    context
}

/// A pod that only waits, to look into its image.
pub fn idle(settings: &KubernetesSettings, image: &str, platform: Option<Platform>, user: User) -> Value {
    let lifetime = Duration::from_secs(300);
    pod(settings, platform, Network::None, lifetime, vec![waiter(SANDBOX, image, user, lifetime)])
}

pub fn sandbox(
    settings: &KubernetesSettings,
    spec: &Spec,
    user: User,
    network: Network,
    payloads: &[Payload],
) -> Value {
    let (image, lifetime) = (&spec.image.location, spec.lifetime.saturating_add(SPARE_TIME));
    let mut folders = vec![("veridiff", "/veridiff"), ("workdir", spec.workdir.as_str())];
    if user != User::Root && spec.workdir != "/tmp" {
        folders.push(("tmp", "/tmp"));
    }
    let mut mounts: Vec<_> =
        folders.iter().map(|(name, path)| json!({ "name": name, "mountPath": path })).collect();
    let mut relay_mounts = vec![mounts[0].clone()];
    let mut links = String::new();
    for (index, payload) in payloads.iter().enumerate() {
        let name = format!("payload-{index}");
        let (path, target) = payload.place(index);
        if let Some(target) = target {
            let link = quote(&payload.path);
            links +=
                &format!("link={link}; mkdir -p \"${{link%/*}}/\" && ln -sf {target} \"$link\" || exit; ");
        }
        mounts.push(json!({ "name": name, "mountPath": path, "readOnly": true }));
        relay_mounts.push(json!({ "name": name, "mountPath": format!("/veridiff-payload/{index}") }));
    }
    let volumes: Vec<_> =
        mounts.iter().map(|mount| json!({ "name": mount["name"], "emptyDir": {} })).collect();

    // The pipes open once the relay has unpacked everything, the guest included.
    let guest = guest_argv().join(" ");
    let script =
        format!("{links}{MAKE_PIPES}; exec <in >out; rm in out; cd /; exec {guest} {}", crate::guest::ROLE);
    let mut sandbox = container(SANDBOX, image, user, &script, resources(spec));
    sandbox["volumeMounts"] = mounts.into();
    let mut relay = waiter(RELAY, image, user, lifetime);
    relay["volumeMounts"] = relay_mounts.into();
    let mut pod = pod(settings, spec.image.platform, network, lifetime, vec![sandbox, relay]);
    pod["spec"]["volumes"] = volumes.into();
    pod
}

/// Unpacks each payload and answers it with a line, then joins the stream to the guest's pipes.
pub fn relay_script(payloads: &[Payload]) -> String {
    // The first stderr stays open, because containerd closes stdin as soon as either output ends.
    let mut script = String::from("exec 4>&2 2>&1; ");
    for (index, payload) in payloads.iter().enumerate() {
        let unpack = format!("tar -xzof - -C /veridiff-payload/{index} && cat >/dev/null");
        script += &format!("head -c {} | {{ {unpack}; }} && echo unpacked || exit; ", payload.size);
    }
    // A background job's stdin is /dev/null unless it is named.
    script + &format!("exec 2>/dev/null 3<&0; {MAKE_PIPES}; cat <&3 >in & exec cat out")
}

fn resources(spec: &Spec) -> Value {
    let memory_request = spec.limits.memory.unwrap_or(DEFAULT_MEMORY_REQUEST);
    let mut resources = json!({
        "requests": { "cpu": DEFAULT_CPU_REQUEST, "memory": memory_request.to_string() },
        "limits": { "memory": spec.memory().to_string() },
    });
    if let Some(cpus) = spec.limits.cpus {
        let cpus = json!(format!("{}m", (cpus * 1000.0).ceil()));
        (resources["requests"]["cpu"], resources["limits"]["cpu"]) = (cpus.clone(), cpus);
    }
    // The guest holds this limit. The kubelet's would count the tree too, and evict with the work unread.
    if let Some(disk) = spec.limits.disk {
        resources["requests"]["ephemeral-storage"] = disk.to_string().into();
    }
    resources
}

fn waiter(name: &str, image: &str, user: User, lifetime: Duration) -> Value {
    let resources = json!({
        "requests": { "cpu": "10m", "memory": "16Mi" },
        "limits": { "cpu": "1", "memory": "256Mi" },
    });
    container(name, image, user, &format!("sleep {}; exit 1", seconds(lifetime)), resources)
}

fn container(name: &str, image: &str, user: User, script: &str, resources: Value) -> Value {
    // Some names mean an image built locally, and belong to a stranger on a public registry.
    let pull = if crate::image::pullable(image).is_ok() { "IfNotPresent" } else { "Never" };
    json!({
        "name": name,
        "image": image,
        "imagePullPolicy": pull,
        // Kubernetes expands `$(NAME)` and `$$` here.
        "command": ["sh", "-c", script.replace('$', "$$")],
        "workingDir": "/",
        "resources": resources,
        "securityContext": security(user),
        "terminationMessagePolicy": "FallbackToLogsOnError",
    })
}

fn pod(
    settings: &KubernetesSettings,
    platform: Option<Platform>,
    network: Network,
    lifetime: Duration,
    containers: Vec<Value>,
) -> Value {
    let mut nodes = json!({ "kubernetes.io/os": "linux", ARCHITECTURE: std::env::consts::ARCH });
    for (label, value) in &settings.node_selector {
        nodes[label] = value.as_str().into();
    }
    if let Some(platform) = platform {
        nodes[ARCHITECTURE] = platform.architecture().into();
    }
    let pull_secrets: Vec<_> = settings.pull_secrets.iter().map(|name| json!({ "name": name })).collect();
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "labels": labels(network),
            "annotations": {
                // A mesh's proxy would be a way out, and an autoscaler should not throw away a trial.
                "sidecar.istio.io/inject": "false",
                "linkerd.io/inject": "disabled",
                "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
                "karpenter.sh/do-not-disrupt": "true",
            },
        },
        "spec": {
            "containers": containers,
            "restartPolicy": "Never",
            "activeDeadlineSeconds": seconds(lifetime),
            "terminationGracePeriodSeconds": 0,
            "automountServiceAccountToken": false,
            "enableServiceLinks": false,
            "hostname": "sandbox",
            "nodeSelector": nodes,
            "tolerations": settings.tolerations,
            "imagePullSecrets": pull_secrets,
            "runtimeClassName": settings.runtime_class,
        },
    })
}

pub fn labels(network: Network) -> Value {
    json!({ MANAGED_BY: "veridiff", NETWORK: network })
}

fn seconds(lifetime: Duration) -> u64 {
    lifetime.as_secs().min(i32::MAX as u64)
}

fn quote(text: &str) -> String {
    shlex::try_quote(text).unwrap_or_default().into_owned()
}
