//! What a pod's status means for the sandbox in it.

use kube::api::DynamicObject;
use serde_json::Value;

use super::manifest::SANDBOX;
use crate::error::Problem;

#[derive(Debug, Clone, PartialEq)]
pub enum State {
    /// Waits for a node, and why.
    Unscheduled(String),
    /// Has a node, which is pulling or mounting.
    Starting,
    Running(Running),
    /// The kernel killed the whole sandbox for memory, as it does on cgroup v2.
    OutOfMemory,
    /// Ended, or cannot start, for a cause that is not the agent's.
    Lost(Problem),
}

#[derive(Debug, Clone, PartialEq)]
pub struct Running {
    pub address: String,
    pub image_id: String,
}

impl State {
    pub fn deleted() -> Self {
        lost("it was deleted".into())
    }

    pub fn is_over(&self) -> bool {
        matches!(self, Self::OutOfMemory | Self::Lost(_))
    }

    pub fn of(pod: &DynamicObject) -> Self {
        let status = &pod.data["status"];
        let condition = |kind: &str| items(&status["conditions"]).find(|condition| condition["type"] == kind);
        let containers = || items(&status["containerStatuses"]);
        let sandbox = containers().find(|container| container["name"] == SANDBOX).unwrap_or(&Value::Null);

        // A disruption comes first: the runtime also says `OOMKilled` of a container that outlived one kill.
        if let Some(disruption) = condition("DisruptionTarget").filter(|found| found["status"] == "True") {
            return lost(reason(disruption));
        }
        if status["reason"].is_string() {
            return lost(reason(status));
        }
        if pod.metadata.deletion_timestamp.is_some() {
            return Self::deleted();
        }
        if sandbox["state"]["terminated"]["reason"] == "OOMKilled" {
            return Self::OutOfMemory;
        }
        if let Some(problem) = containers().find_map(container_problem) {
            return Self::Lost(problem);
        }
        if containers().next().is_some() && containers().all(|found| found["state"]["running"].is_object()) {
            // Containers that are ready in a pod that is not: only the node controller says that.
            let holds = |kind| condition(kind).is_some_and(|found| found["status"] == "True");
            let has_gates = pod.data["spec"]["readinessGates"].is_array();
            if holds("ContainersReady") && !holds("Ready") && !has_gates {
                return lost("its node stopped answering".into());
            }
            let (address, image_id) = (text(&status["podIP"]).into(), text(&sandbox["imageID"]).into());
            return Self::Running(Running { address, image_id });
        }
        match pod.data["spec"]["nodeName"].is_string() {
            true => Self::Starting,
            false => Self::Unscheduled(condition("PodScheduled").map(reason).unwrap_or_default()),
        }
    }
}

fn container_problem(container: &Value) -> Option<Problem> {
    let (waiting, ended) = (&container["state"]["waiting"], &container["state"]["terminated"]);
    if ended["reason"] == "StartError" && text(&ended["message"]).contains("executable file not found") {
        return Some(Problem::new("the image has no `sh`").help(super::image::NEEDS));
    }
    if ended.is_object() {
        let (name, code) = (text(&container["name"]), &ended["exitCode"]);
        return Some(
            Problem::new(format!("its container `{name}` ended with {code} ({})", reason(ended))).transient(),
        );
    }
    let problem = Problem::new(reason(waiting));
    match waiting["reason"].as_str()? {
        "ErrImagePull" | "ImagePullBackOff" | "RegistryUnavailable" => {
            Some(problem.help("check the image's name, and `kubernetes.pull_secrets`").transient())
        }
        "InvalidImageName" => Some(problem),
        "ErrImageNeverPull" => Some(problem.help(super::image::PUSH_IT)),
        "CreateContainerConfigError" if problem.message.contains("runAsNonRoot") => Some(problem),
        // The kubelet tries the rest again by itself.
        _ => None,
    }
}

fn lost(why: String) -> State {
    State::Lost(Problem::new(why).transient())
}

fn reason(value: &Value) -> String {
    match text(&value["message"]).trim() {
        "" => text(&value["reason"]).into(),
        message => format!("{}: {message}", text(&value["reason"])),
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn running() -> Value {
        json!({
            "metadata": {},
            "spec": { "nodeName": "node" },
            "status": {
                "podIP": "10.0.0.2",
                "conditions": [{ "type": "Ready", "status": "True" }, { "type": "ContainersReady", "status": "True" }],
                "containerStatuses": [
                    { "name": "sandbox", "imageID": "sha256:1", "state": { "running": {} } },
                    { "name": "relay", "state": { "running": {} } },
                ],
            },
        })
    }

    fn set_state(pod: &mut Value, container: usize, kind: &str, reason: &str) {
        pod["status"]["containerStatuses"][container]["state"] = json!({ kind: { "reason": reason } });
    }

    #[test]
    fn only_the_sandboxs_own_memory_cuts_it_off() {
        type Spoil = fn(&mut Value);
        let rows: &[(&str, Spoil, &str)] = &[
            ("healthy", |_| {}, "running"),
            ("memory kill", |pod| set_state(pod, 0, "terminated", "OOMKilled"), "cut off"),
            ("our relay's memory", |pod| set_state(pod, 1, "terminated", "OOMKilled"), "retry"),
            ("guest died", |pod| set_state(pod, 0, "terminated", "Error"), "retry"),
            ("failed pull", |pod| set_state(pod, 0, "waiting", "ErrImagePull"), "retry"),
            ("bad name", |pod| set_state(pod, 0, "waiting", "InvalidImageName"), "error"),
            ("pulling", |pod| set_state(pod, 1, "waiting", "ContainerCreating"), "starting"),
            ("full node", |pod| pod["status"]["reason"] = "Evicted".into(), "retry"),
            ("deadline", |pod| pod["status"]["reason"] = "DeadlineExceeded".into(), "retry"),
            ("lost node", |pod| pod["status"]["conditions"][0]["status"] = "False".into(), "retry"),
            (
                "preempted after an earlier memory kill",
                |pod| {
                    set_state(pod, 0, "terminated", "OOMKilled");
                    pod["status"]["conditions"][1] = json!({ "type": "DisruptionTarget", "status": "True" });
                },
                "retry",
            ),
            ("deleted", |pod| pod["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:00Z".into(), "retry"),
            ("no node", |pod| *pod = json!({ "metadata": {}, "spec": {} }), "unscheduled"),
        ];
        for (case, spoil, expected) in rows {
            let mut pod = running();
            spoil(&mut pod);
            let found = match State::of(&serde_json::from_value(pod).unwrap()) {
                State::Unscheduled(_) => "unscheduled",
                State::Starting => "starting",
                State::Running(_) => "running",
                State::OutOfMemory => "cut off",
                State::Lost(problem) => {
                    if problem.transient {
                        "retry"
                    } else {
                        "error"
                    }
                }
            };
            assert_eq!(found, *expected, "{case}");
        }
    }
}
