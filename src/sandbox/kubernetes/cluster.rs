//! The connection: which cluster and namespace, what we may do there, and what its refusals mean.

use std::fmt::Debug;
use std::time::Duration;

use futures_util::future::try_join_all;
use k8s_openapi::api::authorization::v1::SelfSubjectAccessReview;
use k8s_openapi::api::{batch::v1::Job, core::v1::Pod, networking::v1::NetworkPolicy};
use kube::api::{Api, ApiResource, DynamicObject, ListParams, PostParams};
use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};
use kube::{Client, Config, Resource};
use serde_json::{Value, json};

use crate::error::{Context, Problem, Result};
use crate::manifest::KubernetesSettings;

/// Untyped: the typed objects would add megabytes to the executable.
pub type Objects = Api<DynamicObject>;

const CALL_TIMEOUT: Duration = Duration::from_secs(60);

const GRANT_ACCESS: &str = "have an administrator apply deploy/kubernetes/ to the namespace, and bind its \
                            Role `veridiff` to you";

/// Group, resource and verbs; `deploy/kubernetes/rbac.yaml` grants them.
const NEEDED: [(&str, &str, &[&str]); 3] = [
    ("", "pods", &["create", "list", "watch", "delete"]),
    ("", "pods/exec", &["get", "create"]),
    ("batch", "jobs", &["create", "list", "patch", "delete"]),
];

#[derive(Clone)]
pub struct Cluster {
    pub client: Client,
    pub url: String,
    pub namespace: String,
    pub pods: Objects,
    pub jobs: Objects,
    pub policies: Objects,
}

impl Cluster {
    /// Reads the settings, and calls nobody yet.
    pub async fn new(settings: &KubernetesSettings) -> Result<Self> {
        let config = config(settings.context.as_deref()).await?;
        let url = config.cluster_url.to_string();
        let namespace = settings.namespace.clone().unwrap_or_else(|| config.default_namespace.clone());
        let client = Client::try_from(config).context(|| "cannot use the kubeconfig's credentials")?;
        let api = |resource| Api::namespaced_with(client.clone(), &namespace, &resource);
        let (pods, jobs, policies) = (api(kind::<Pod>()), api(kind::<Job>()), api(kind::<NetworkPolicy>()));
        Ok(Self { client, url, namespace, pods, jobs, policies })
    }

    /// Names every missing permission at once.
    pub async fn require_access(&self) -> Result<()> {
        let reviews = Api::all_with(self.client.clone(), &kind::<SelfSubjectAccessReview>());
        let reviews = &reviews;
        let questions = NEEDED.iter().flat_map(|(group, path, verbs)| {
            verbs.iter().map(move |verb| async move {
                let (resource, subresource) = path.split_once('/').unwrap_or((path, ""));
                let review = json!({
                    "apiVersion": "authorization.k8s.io/v1",
                    "kind": "SelfSubjectAccessReview",
                    "spec": { "resourceAttributes": {
                        "namespace": self.namespace, "group": group, "verb": verb,
                        "resource": resource, "subresource": subresource,
                    }},
                });
                let answer = create(reviews, review).await?;
                Ok::<_, Problem>((answer.data["status"]["allowed"] != true).then(|| format!("{verb} {path}")))
            })
        });
        let answers = try_join_all(questions).await.context(|| format!("cluster {}", self.url))?;
        let missing: Vec<String> = answers.into_iter().flatten().collect();
        if missing.is_empty() {
            return Ok(());
        }
        let message = format!("no permission in namespace `{}` to {}", self.namespace, missing.join(", "));
        Err(Problem::new(message).help(format!("set `kubernetes.namespace`, or {GRANT_ACCESS}")))
    }
}

fn kind<K: Resource<DynamicType = ()>>() -> ApiResource {
    ApiResource::erase::<K>(&())
}

/// Unlike `Config::infer`, a kubeconfig that is named but broken never leads to some other cluster.
async fn config(context: Option<&str>) -> Result<Config> {
    let kubeconfig = match Kubeconfig::read() {
        Ok(kubeconfig) => kubeconfig,
        Err(KubeconfigError::ReadConfig(..) | KubeconfigError::FindPath)
            if context.is_none()
                && std::env::var_os("KUBECONFIG").is_none()
                && std::env::var_os("KUBERNETES_SERVICE_HOST").is_some() =>
        {
            return Config::incluster().context(|| "there is no kubeconfig, and no service account");
        }
        Err(error) => return Err(Problem::from(error).help("point $KUBECONFIG at your cluster's kubeconfig")),
    };
    let names: Vec<&str> = kubeconfig.contexts.iter().map(|context| context.name.as_str()).collect();
    let chosen = context.or(kubeconfig.current_context.as_deref()).filter(|name| !name.is_empty());
    if !chosen.is_some_and(|name| names.contains(&name)) {
        let message = match chosen {
            Some(name) => format!("the kubeconfig has no context `{name}`"),
            None => "the kubeconfig has no current context".into(),
        };
        return Err(Problem::new(message).help(match names.is_empty() {
            true => "point $KUBECONFIG at your cluster's kubeconfig".into(),
            false => format!("set `kubernetes.context` to one of: {}", names.join(", ")),
        }));
    }
    let options = KubeConfigOptions { context: chosen.map(String::from), ..Default::default() };
    Config::from_custom_kubeconfig(kubeconfig, &options).await.context(|| "cannot use the kubeconfig")
}

/// Makes one API call. Whatever the next try may not meet again is `transient`.
pub async fn call<T>(request: impl Future<Output = kube::Result<T>>) -> Result<T> {
    match tokio::time::timeout(CALL_TIMEOUT, request).await {
        Ok(answer) => answer.map_err(explain),
        Err(_) => Err(Problem::new("the cluster did not answer for a minute").transient()),
    }
}

/// The same, but an object that is not there is `None`.
pub async fn call_if_there<T: Debug>(request: impl Future<Output = kube::Result<T>>) -> Result<Option<T>> {
    call(async {
        match request.await {
            Err(kube::Error::Api(status)) if status.code == 404 => Ok(None),
            answer => answer.map(Some),
        }
    })
    .await
}

pub async fn create(objects: &Objects, object: Value) -> Result<DynamicObject> {
    call(objects.create(&PostParams::default(), &serde_json::from_value(object)?)).await
}

pub async fn list(objects: &Objects, selector: &str) -> Result<Vec<DynamicObject>> {
    Ok(call(objects.list(&ListParams::default().labels(selector))).await?.items)
}

pub fn is_over_quota(problem: &Problem) -> bool {
    problem.message.contains("exceeded quota") || problem.message.contains("status unknown for quota")
}

fn explain(error: kube::Error) -> Problem {
    const LOG_IN: &str = "log in to the cluster again, or renew the kubeconfig's credentials";
    let status = match error {
        kube::Error::Api(status) => status,
        kube::Error::Auth(error) => return Problem::from(error).help(LOG_IN),
        error => return Problem::from(error).help("check that the cluster is up and in reach").transient(),
    };
    let problem = Problem::new(&status.message);
    match status.code {
        401 => Problem::new("the cluster does not accept the credentials").help(LOG_IN),
        403 if is_over_quota(&problem) => problem.help("raise the quota, or lower `limits`").transient(),
        403 if problem.message.contains(" cannot ") => problem.help(GRANT_ACCESS),
        408 | 409 | 429 | 500.. => problem.transient(),
        _ => problem,
    }
}
