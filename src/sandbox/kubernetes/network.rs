//! Makes `network: none` true, or says why it is not. A cluster stores a NetworkPolicy whether or not
//! anything enforces it, so we try: one pod listens, a second must reach it, and a closed one must not.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::ResourceExt;
use kube::api::DynamicObject;
use kube::core::{Selector, SelectorExt};
use serde_json::Value;

use super::Kubernetes;
use super::cluster::{Cluster, create, list};
use super::manifest::{Network, labels};
use super::status::items;
use crate::error::{Context, Problem, Result};
use crate::guest::probe::{ROLE, UNREACHED};
use crate::sandbox::{Exec, Image, Sandbox, Spec, guest_argv};

const POLICIES: [&str; 2] = [
    include_str!("../../../deploy/kubernetes/no-network.json"),
    include_str!("../../../deploy/kubernetes/probe.json"),
];

/// A policy can take a moment to let the control through. The closed pod gets long enough for a lost packet.
const CONTROL_SECONDS: u64 = 20;
const CLOSED_SECONDS: u64 = 2;

fn refusal(why: impl std::fmt::Display, remedy: &str) -> Problem {
    Problem::new(format!("`network: none` cannot be enforced on this cluster: {why}")).help(format!(
        "{remedy}, or set `kubernetes.allow_open_network: true` to run with the network open all the same"
    ))
}

/// Creates our policies if they are missing. Policies add up, so no other may let a closed pod out.
pub async fn require_policies(cluster: &Cluster) -> Result<()> {
    let refuse = |problem: Problem| match problem.transient {
        true => problem,
        false => refusal(problem, "have an administrator apply deploy/kubernetes/ to the namespace"),
    };
    let present = list(&cluster.policies, "").await.map_err(refuse)?;
    for policy in POLICIES {
        let policy: Value = serde_json::from_str(policy)?;
        if !present.iter().any(|found| policy["metadata"]["name"] == found.name_any()) {
            match create(&cluster.policies, policy).await {
                Err(problem) if !problem.message.contains("already exists") => return Err(refuse(problem)),
                _ => {}
            }
        }
    }
    match present.iter().find(|policy| lets_out(policy)) {
        Some(policy) => Err(refusal(
            format!("the NetworkPolicy `{}` lets every pod that it selects out, ours too", policy.name_any()),
            "use a namespace without it, or have it leave out the label veridiff/network=none",
        )),
        None => Ok(()),
    }
}

fn lets_out(policy: &DynamicObject) -> bool {
    let spec = &policy.data["spec"];
    let mut ours: BTreeMap<String, String> =
        serde_json::from_value(labels(Network::None)).unwrap_or_default();
    ours.insert(super::manifest::RUNNER.into(), "any".into());
    let selector = serde_json::from_value::<LabelSelector>(spec["podSelector"].clone()).unwrap_or_default();
    items(&spec["policyTypes"]).any(|kind| kind == "Egress")
        && items(&spec["egress"]).next().is_some()
        && Selector::try_from(selector).map_or(true, |selector| selector.matches(&ours))
}

pub async fn probe(engine: &Kubernetes, image: &Image) -> Result<()> {
    let scratch = engine.cache.scratch()?;
    let spec = Spec::new(image.clone(), scratch.path().join("tree"), "/workspace");
    std::fs::create_dir(&spec.tree)?;
    let start = async |network| {
        let (launched, address) = engine.start(&spec, network).await?;
        Ok::<_, Problem>((Sandbox::open(launched, &spec).await?, address))
    };
    let run = async |sandbox: &mut Sandbox, name: &str, arguments: Vec<String>| {
        let argv = [guest_argv(), vec![ROLE.into()], arguments].concat();
        sandbox.run(Exec::new(argv, spec.lifetime), &scratch.path().join(name)).await
    };
    let broke = |how: String| Problem::new(format!("the network probe {how}")).transient();

    let (mut listener, address) = start(Network::Probe).await.context(|| "cannot probe the network")?;
    let reaches = async |network, seconds: u64| {
        // With the listener holding room, a wait for more would never count as hopeless.
        let started = tokio::time::timeout(engine.pending_timeout, start(network)).await;
        let (mut sandbox, _) = started.map_err(|_| broke("found no room for its second pod".into()))??;
        let ended = run(&mut sandbox, "caller", vec![address.clone(), seconds.to_string()]).await?;
        match ended.exit.status() {
            Some(code) if code == 0 || code == i32::from(UNREACHED) => Ok(code == 0),
            _ => Err(broke(ended.exit.to_string())),
        }
    };
    let attempts = async {
        if !reaches(Network::Probe, CONTROL_SECONDS).await? {
            return Err(refusal(
                "even open pods cannot reach each other, so a closed pod's silence would prove nothing",
                "allow traffic between the pods labelled veridiff/network=probe",
            ));
        }
        if reaches(Network::None, CLOSED_SECONDS).await? {
            return Err(refusal(
                "it ignores NetworkPolicy (a pod that one closes off still reached another pod)",
                "use a network plugin that enforces NetworkPolicy",
            ));
        }
        Ok(())
    };
    tokio::select! {
        biased;
        ended = run(&mut listener, "listener", Vec::new()) => Err(broke(format!("listener {}", ended?.exit))),
        outcome = attempts => outcome,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_policy_that_selects_closed_pods_and_allows_egress_lets_them_out() {
        let not_closed = json!({ "matchExpressions": [{ "key": "veridiff/network", "operator": "NotIn", "values": ["none"] }] });
        let rows = [
            (json!({}), "Egress", json!([{ "ports": [{ "port": 53 }] }]), true),
            (
                json!({ "matchLabels": { "app.kubernetes.io/managed-by": "veridiff" } }),
                "Egress",
                json!([{}]),
                true,
            ),
            (json!({}), "Egress", json!([]), false),
            (json!({}), "Ingress", json!([{}]), false),
            (json!({ "matchLabels": { "app": "web" } }), "Egress", json!([{}]), false),
            (not_closed, "Egress", json!([{}]), false),
        ];
        for (selector, kind, egress, expected) in rows {
            let policy = json!({ "metadata": {}, "spec": { "podSelector": selector, "policyTypes": [kind], "egress": egress } });
            assert_eq!(lets_out(&serde_json::from_value(policy.clone()).unwrap()), expected, "{policy}");
        }
        assert!(!POLICIES.iter().any(|policy| lets_out(&serde_json::from_str(policy).unwrap())));
    }
}
