//! What is particular to a cluster. The suite that every engine passes is in sandbox.rs and capture.rs.

mod common;

use std::io::Write;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use common::{Project, Run, services};
use serde_json::{Value, json};

/// A namespace of one test's own, with the shipped RBAC. Runs use it as the shipped service account.
struct Namespace(String);

impl Namespace {
    /// The test cluster enforces NetworkPolicy where the name starts with `enforcing`.
    fn new(name: &str) -> Self {
        let namespace = Self(format!("{name}-{}", std::process::id()));
        namespace.kubectl(&format!("create namespace {}", namespace.0));
        let shipped = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/deploy/kubernetes")).unwrap();
        let shipped: Vec<_> =
            shipped.map(|file| std::fs::read_to_string(file.unwrap().path()).unwrap()).collect();
        namespace.feed("create -f -", &format!("---\n{}", shipped.join("---\n")));
        namespace.kubectl("create rolebinding runner --role veridiff --serviceaccount enforcing:veridiff");
        namespace
    }

    fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(services().join("cluster/tools/bin/kubectl"));
        command.arg("--kubeconfig").arg(services().join("cluster/kubeconfig"));
        command.arg("--cache-dir").arg(services().join("cluster/state/kubectl"));
        command.args(["--context", "admin", "--namespace", &self.0]).args(arguments.split(' '));
        command
    }

    fn kubectl(&self, arguments: &str) -> String {
        self.feed(arguments, "")
    }

    fn feed(&self, arguments: &str, input: &str) -> String {
        let mut child = self.command(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
        let output = child.wait_with_output().unwrap();
        assert!(output.status.success(), "kubectl {arguments}");
        String::from_utf8(output.stdout).unwrap()
    }

    fn pods(&self) -> Vec<Value> {
        let list = self.kubectl(&format!("get --raw /api/v1/namespaces/{}/pods", self.0));
        serde_json::from_str::<Value>(&list).unwrap()["items"].as_array().unwrap().clone()
    }

    fn manifest(&self, agent: &str) -> Value {
        let mut manifest = manifest(agent);
        manifest["kubernetes"] = json!({ "namespace": self.0, "allow_open_network": true });
        manifest
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        let _ = self.command(&format!("delete namespace {} --wait=false", self.0)).output();
    }
}

fn manifest(agent: &str) -> Value {
    json!({
        "agents": { "agent": { "run": agent } },
        "tasks": [{
            "id": "task", "repo": "repo", "image": "test/busybox:1", "prompt": "Write the answer.",
            "checks": [{ "file": "answer" }],
        }],
    })
}

const SOLVE: &str = "echo 42 > answer";

fn project(engine: &str) -> Project {
    let project = Project::new(engine);
    project.commit("repo", &[("README", "A project.\n")]);
    project
}

fn eventually<T>(what: &str, mut found: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_secs(300);
    loop {
        if let Some(found) = found() {
            return found;
        }
        assert!(Instant::now() < deadline, "never happened: {what}");
        std::thread::sleep(Duration::from_secs(2));
    }
}

#[track_caller]
fn assert_refused(run: &Run, words: &[&str]) {
    assert_eq!((run.code, run.results.len()), (Some(2), 0), "{}", run.stderr);
    for word in words {
        assert!(run.stderr.contains(word), "no `{word}` in: {}", run.stderr);
    }
}

/// A run whose agent waits in its pod until the test lets it go on.
struct Held<'a> {
    namespace: &'a Namespace,
    runner: Child,
    folder: PathBuf,
}

const HOLD: &str = "mkfifo /veridiff/run/hold; cat /veridiff/run/hold; echo 42 > answer";

impl<'a> Held<'a> {
    fn start(project: &Project, namespace: &'a Namespace, manifest: Value) -> Self {
        let (mut command, folder) = project.run_command(manifest);
        let runner = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        Self { namespace, runner, folder }
    }

    /// The pod of a waiting agent, other than those named.
    fn pod(&mut self, but: &[&str]) -> Value {
        eventually("an agent waits", || {
            assert_eq!(self.runner.try_wait().unwrap(), None, "the run ended early");
            self.namespace.pods().into_iter().find(|pod| {
                let look = format!("exec {} -c sandbox -- test -p /veridiff/run/hold", name(pod));
                !but.contains(&name(pod))
                    && pod["status"]["phase"] == "Running"
                    && self.namespace.command(&look).output().unwrap().status.success()
            })
        })
    }

    fn finish(self, pod: &Value) -> Run {
        // The guest may kill `tee` along with the agent, so its status says nothing.
        let release = format!("exec {} -c sandbox -- tee /veridiff/run/hold", name(pod));
        self.namespace.command(&release).output().unwrap();
        Run::new(self.runner.wait_with_output().unwrap(), self.folder)
    }

    fn kill(mut self) -> PathBuf {
        self.runner.kill().unwrap();
        self.runner.wait().unwrap();
        self.folder
    }
}

fn name(pod: &Value) -> &str {
    pod["metadata"]["name"].as_str().unwrap()
}

#[test]
fn settings_that_name_no_cluster_or_image_are_refused() {
    let project = project("embedded");
    let run = |manifest: Value, kubeconfig: &str| {
        let mut command = project.veridiff();
        command.arg("run").arg(project.write("veridiff.yaml", manifest.to_string()));
        command.args(["--engine", "kubernetes", "--out", "run"]).env("KUBECONFIG", kubeconfig);
        Run::new(command.output().unwrap(), project.path("run"))
    };
    project.write(
        "config",
        "{ apiVersion: v1, kind: Config, contexts: [{ name: staging, context: { cluster: c } }] }",
    );
    assert_refused(&run(manifest(SOLVE), "missing"), &["missing", "KUBECONFIG"]);
    assert_refused(&run(manifest(SOLVE), "config"), &["no current context", "staging"]);

    let mut wrong = manifest(SOLVE);
    wrong["kubernetes"] = json!({ "context": "prod" });
    assert_refused(&run(wrong.clone(), "config"), &["no context `prod`", "staging"]);
    wrong["tasks"][0]["image"] = "host".into();
    assert_refused(&run(wrong, "config"), &["`image: host`", "can pull"]);
}

#[test]
#[ignore = "needs the test cluster"]
fn settings_that_the_cluster_rejects_are_refused_before_any_pod() {
    let (project, namespace) = (project("kubernetes"), Namespace::new("settings"));
    let rows = [
        ("namespace", json!("default"), ["no permission", "create pods", "deploy/kubernetes"]),
        ("runtime_class", json!("gvisor"), ["RuntimeClass", "gvisor", "settings"]),
        ("tolerations", json!([{ "key": "a", "operator": "Maybe" }]), ["tolerations", "Maybe", "settings"]),
        ("node_selector", json!({ "a b": "c" }), ["nodeSelector", "a b", "settings"]),
    ];
    for (key, value, words) in rows {
        let mut manifest = namespace.manifest(SOLVE);
        manifest["kubernetes"][key] = value;
        assert_refused(&project.run(manifest), &words);
    }
    assert_eq!(namespace.kubectl("get events,pods,jobs -o name"), "");
}

#[test]
#[ignore = "needs the test cluster"]
fn a_cluster_that_ignores_network_policy_is_refused() {
    let (project, namespace) = (project("kubernetes"), Namespace::new("ignoring"));
    let mut manifest = namespace.manifest(SOLVE);
    manifest["kubernetes"]["allow_open_network"] = false.into();
    assert_refused(&project.run(&manifest), &["ignores NetworkPolicy", "allow_open_network"]);
    assert_eq!(namespace.pods(), [] as [Value; 0]);

    let policy = json!({
        "apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": { "name": "allow-dns" },
        "spec": { "podSelector": {}, "policyTypes": ["Egress"], "egress": [{ "ports": [{ "port": 53 }] }] },
    });
    namespace.feed("create -f -", &policy.to_string());
    assert_refused(&project.run(&manifest), &["`allow-dns`"]);
}

#[test]
#[ignore = "needs the test cluster"]
fn a_restricted_namespace_that_enforces_policy_needs_no_waiver() {
    let (project, namespace) = (project("kubernetes"), Namespace::new("enforcing"));
    namespace
        .kubectl(&format!("label namespace {} pod-security.kubernetes.io/enforce=restricted", namespace.0));
    project.write("note", "mounted");
    let look =
        "id -u; git log --format=%s; cat /sys/class/net/eth0/operstate /tmp/note; echo; ls /run/secrets";
    let mut manifest = namespace.manifest(&format!("{look}; {HOLD}"));
    manifest["kubernetes"] = json!({
        "namespace": namespace.0,
        "node_selector": { "kubernetes.io/hostname": "node" },
        "tolerations": [{ "key": "agents", "operator": "Exists" }],
        "pull_secrets": ["registry"],
    });
    manifest["defaults"] =
        json!({ "limits": { "memory": "300MiB", "cpus": 0.5 }, "mounts": ["note:/tmp/note"] });
    manifest["tasks"][0]["image"] = "test/debian:1".into();
    // It is never called, but the pod has to outlast a wait for it.
    manifest["models"] = json!({ "m": { "url": "http://127.0.0.1:1/v1" } });

    let mut held = Held::start(&project, &namespace, manifest);
    let pod = held.pod(&[]);
    let run = held.finish(&pod);

    run.assert_verdict("task", "complete");
    let log = run.agent_log("task");
    assert!(log.starts_with("1000\nA commit\ndown\nmounted\nls: cannot access"), "{log}");
    let spec = &pod["spec"];
    let limits = json!({ "cpu": "500m", "memory": "314572800" });
    assert_eq!(spec["containers"][0]["resources"], json!({ "limits": limits, "requests": limits }));
    assert!(spec["activeDeadlineSeconds"].as_u64().unwrap() > 6 * 3600 + 600);
    assert_eq!(spec["nodeSelector"]["kubernetes.io/hostname"], "node");
    assert_eq!(spec["tolerations"][0]["key"], "agents");
    assert_eq!(spec["imagePullSecrets"], json!([{ "name": "registry" }]));
    assert_eq!(namespace.kubectl("get pods,jobs -o name"), "");
}

#[test]
#[ignore = "needs the test cluster"]
fn a_pod_that_is_deleted_or_evicted_is_retried() {
    let (project, namespace) = (project("kubernetes"), Namespace::new("lost"));
    let mut held = Held::start(&project, &namespace, namespace.manifest(HOLD));
    let first = held.pod(&[]);
    namespace.kubectl(&format!("delete pod {}", name(&first)));
    let second = held.pod(&[name(&first)]);
    let eviction =
        json!({ "apiVersion": "policy/v1", "kind": "Eviction", "metadata": { "name": name(&second) } });
    let path = format!("/api/v1/namespaces/{}/pods/{}/eviction", namespace.0, name(&second));
    namespace.feed(&format!("create --raw {path} -f -"), &eviction.to_string());
    let third = held.pod(&[name(&first), name(&second)]);

    let run = held.finish(&third);
    run.assert_verdict("task", "complete");
    assert!(run.stderr.contains("it was deleted") && run.stderr.contains("Eviction"), "{}", run.stderr);
}

#[test]
#[ignore = "needs the test cluster"]
fn a_pod_that_cannot_start_is_an_error() {
    let (project, namespace) = (project("kubernetes"), Namespace::new("unstarted"));
    let assert_error = |manifest: Value, cause: &str| {
        let run = project.run(manifest);
        run.assert_verdict("task", "error");
        assert_eq!(run.code, Some(3));
        assert!(run.result("task")["reason"].as_str().unwrap().contains(cause), "{}", run.result("task"));
    };
    let mut manifest = namespace.manifest(SOLVE);
    // This address is the node's own, inside its network namespace.
    manifest["tasks"][0]["image"] = "localhost:1/missing:1".into();
    assert_error(manifest, "pull");

    let mut manifest = namespace.manifest(SOLVE);
    manifest["kubernetes"]["node_selector"] = json!({ "disk": "fast" });
    manifest["kubernetes"]["pending_timeout"] = "4s".into();
    assert_error(manifest, "node affinity/selector");

    namespace.kubectl("create quota none --hard pods=0");
    assert_error(namespace.manifest(SOLVE), "quota");
}

#[test]
#[ignore = "needs the test cluster"]
fn waiting_for_quota_is_not_the_agents_time() {
    let (project, namespace) = (project("kubernetes"), Namespace::new("queue"));
    namespace.kubectl("create quota one --hard pods=1");
    // Whichever trial goes second waits for the first, and so would pass its timeout.
    let mut manifest = namespace.manifest(&format!("sleep 16; {SOLVE}"));
    manifest["defaults"] = json!({ "timeout": "25s" });
    let run = project.run_with(manifest, |command| {
        command.args(["--attempts", "2", "--jobs", "2"]);
    });
    let verdicts: Vec<_> = run.results.iter().map(|result| &result["verdict"]).collect();
    assert_eq!(verdicts, ["complete", "complete"], "{}", run.stderr);
    assert!(!run.stderr.contains("again"), "{}", run.stderr);
}

#[test]
#[ignore = "needs the test cluster"]
fn the_cluster_removes_a_killed_runners_pod_and_the_run_resumes() {
    let (project, namespace) = (project("kubernetes"), Namespace::new("killed"));
    let mut held = Held::start(&project, &namespace, namespace.manifest(HOLD));
    held.pod(&[]);
    let folder = held.kill();
    eventually("the lease ends", || namespace.pods().is_empty().then_some(()));

    let runner =
        project.veridiff().arg("resume").arg(&folder).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
    let mut resumed = Held { namespace: &namespace, runner: runner.unwrap(), folder };
    let pod = resumed.pod(&[]);
    resumed.finish(&pod).assert_verdict("task", "complete");
}

#[test]
#[ignore = "needs the test cluster"]
fn clean_takes_a_dead_runners_pod_and_spares_a_live_ones() {
    let (project, namespace) = (project("kubernetes"), Namespace::new("clean"));
    let mut live = Held::start(&project, &namespace, namespace.manifest(HOLD));
    let kept = live.pod(&[]);
    let mut dead = Held::start(&project, &namespace, namespace.manifest(HOLD));
    dead.pod(&[name(&kept)]);
    dead.kill();

    let config = std::fs::read_to_string(services().join("cluster/kubeconfig")).unwrap();
    let config = project
        .write("config", config.replace("namespace: enforcing", &format!("namespace: {}", namespace.0)));
    for command in ["doctor", "clean"] {
        let output =
            project.veridiff().args([command, "--engine", "kubernetes"]).env("KUBECONFIG", &config).output();
        assert!(output.as_ref().unwrap().status.success(), "{command}: {output:?}");
    }
    assert_eq!(namespace.pods().iter().map(name).collect::<Vec<_>>(), [name(&kept)]);
    live.finish(&kept).assert_verdict("task", "complete");
}

#[test]
#[ignore = "needs the test cluster"]
fn where_no_pod_may_be_root_the_services_run_as_the_tasks_user() {
    let (project, namespace) = (project("kubernetes"), Namespace::new("users"));
    namespace
        .kubectl(&format!("label namespace {} pod-security.kubernetes.io/enforce=restricted", namespace.0));
    let mut manifest = namespace.manifest("id -u; wget -qO - localhost:8080/who | tee answer");
    let web = json!({ "run": "id -u > who; httpd -p 8080", "port": 8080, "user": "www" });
    manifest["defaults"] = json!({ "user": 1234, "services": { "web": web } });

    let run = project.run(manifest);

    run.assert_verdict("task", "complete");
    assert_eq!(run.agent_log("task"), "1234\n1234\n");
    let log = std::fs::read_to_string(run.trial_file("task", "service-web.log")).unwrap();
    assert!(log.contains("`user` is not applied"), "{log}");
}
