//! Makes the cluster itself remove a dead runner's pods.
//!
//! The pods belong to a Job that runs nothing and is deleted at its deadline, which the runner keeps
//! putting off. Kubernetes deletes what a deleted object owns.

use std::path::Path;
use std::time::{Duration, Instant};

use kube::ResourceExt;
use kube::api::{DeleteParams, DynamicObject, ListParams, Patch, PatchParams};
use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;

use super::cluster::{Cluster, call, call_if_there, create, list};
use super::manifest::{MANAGED_BY, RUNNER};
use crate::cache::{Cache, key};
use crate::error::Result;

const TERM: Duration = Duration::from_secs(60);
const RENEWAL: Duration = Duration::from_secs(10);

const MACHINE: &str = "veridiff/machine";
const OWNER: &str = "veridiff/owner";

pub struct Lease {
    name: String,
    uid: String,
    renewing: AbortOnDropHandle<()>,
}

impl Lease {
    pub async fn take(cluster: &Cluster, runner: &str, cache: &Cache) -> Result<Self> {
        let name = format!("veridiff-{runner}-{}", super::short_id());
        let taken = Instant::now();
        let uid = create(&cluster.jobs, job(&name, runner, cache)).await?.uid().unwrap_or_default();
        let (jobs, job_name) = (cluster.jobs.clone(), name.clone());
        let renewing = tokio::spawn(async move {
            let params = PatchParams::default();
            loop {
                tokio::time::sleep(RENEWAL).await;
                // The deadline counts from the Job's start, so the two clocks need not agree.
                let later =
                    json!({ "spec": { "activeDeadlineSeconds": (taken.elapsed() + TERM).as_secs() } });
                let later = Patch::Merge(later);
                let renewal = call_if_there(jobs.patch(&job_name, &params, &later));
                if let Ok(Ok(None)) = tokio::time::timeout(RENEWAL, renewal).await {
                    return;
                }
            }
        });
        Ok(Self { name, uid, renewing: AbortOnDropHandle::new(renewing) })
    }

    /// True after the runner was suspended or cut off for longer than the term.
    pub fn has_lapsed(&self) -> bool {
        self.renewing.is_finished()
    }

    pub fn owner_reference(&self) -> Value {
        json!({ "apiVersion": "batch/v1", "kind": "Job", "name": self.name, "uid": self.uid })
    }

    pub async fn release(self, cluster: &Cluster) {
        // If this fails, the lease runs out.
        let _ = call(cluster.jobs.delete(&self.name, &DeleteParams::background())).await;
    }
}

fn job(name: &str, runner: &str, cache: &Cache) -> Value {
    json!({
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {
            "name": name,
            "labels": { MANAGED_BY: "veridiff", RUNNER: runner },
            "annotations": { MACHINE: machine(), OWNER: cache.owner().to_string_lossy() },
        },
        "spec": {
            "parallelism": 0,
            "completions": 1,
            "activeDeadlineSeconds": TERM.as_secs(),
            "ttlSecondsAfterFinished": 0,
            // Never started, but admission looks at it all the same.
            "template": { "spec": {
                "restartPolicy": "Never",
                "automountServiceAccountToken": false,
                "containers": [{
                    "name": "none",
                    "image": "none.invalid/none:0",
                    "securityContext": super::manifest::security(super::manifest::User::Own),
                }],
            }},
        },
    })
}

/// The same for runners that see the same files, so that one can test the other's lock.
fn machine() -> String {
    key(&crate::os::machine())
}

/// Deletes the pods of runners that are known to be dead, and counts them. A runner on another machine
/// is dead only once its lease has ended.
pub async fn sweep(cluster: &Cluster) -> Result<usize> {
    let selector = format!("{MANAGED_BY}=veridiff,{RUNNER}");
    // Pods first: a pod's Job is older than the pod, so the second list cannot miss it.
    let pods = call(cluster.pods.list_metadata(&ListParams::default().labels(&selector))).await?;
    let (dead, alive): (Vec<_>, Vec<_>) =
        list(&cluster.jobs, &selector).await?.into_iter().partition(is_dead);
    let mut swept = 0;
    for pod in &pods.items {
        if !alive.iter().any(|job| job.labels().get(RUNNER) == pod.labels().get(RUNNER)) {
            let deleted =
                call_if_there(cluster.pods.delete(&pod.name_any(), &DeleteParams::default())).await?;
            swept += usize::from(deleted.is_some());
        }
    }
    for job in dead {
        call_if_there(cluster.jobs.delete(&job.name_any(), &DeleteParams::background())).await?;
    }
    Ok(swept)
}

fn is_dead(job: &DynamicObject) -> bool {
    let notes = job.annotations();
    let is_local = notes.get(MACHINE) == Some(&machine());
    job.metadata.deletion_timestamp.is_some()
        || is_local && notes.get(OWNER).is_some_and(|owner| !Cache::is_alive(Path::new(owner)))
}
