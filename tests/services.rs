//! `services` and `user`.

#[macro_use]
mod common;

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

use common::{Project, Run, without_root};
use serde_json::{Value, json};

on_local_engines!(
    a_service_is_new_for_each_run_and_its_files_are_nobodys_work,
    a_service_that_fails_is_an_error_with_its_log,
    the_agent_and_the_checks_run_as_the_user,
    a_user_can_read_what_the_runner_keeps_private,
);

/// Counts the connections that it has had, and writes files wherever it can.
const COUNTER: &str = r#"
import itertools, os, socket
server = socket.create_server(("127.0.0.1", 4000))
folders = [".", "/tmp/counter", os.environ["VERIDIFF_WORKSPACE"] + "/.counter"]
for folder in folders:
    os.makedirs(folder, exist_ok=True)
for count in itertools.count():
    client, _ = server.accept()
    for folder in folders:
        open(f"{folder}/visit-{count}", "w").write("here")
    if client.recv(9) == b"die":
        raise SystemExit("told to die")
    client.send(str(count).encode())
    client.close()
"#;
const ASK: &str = r#"
import socket, sys
client = socket.create_connection(("localhost", 4000))
client.send(sys.argv[-1][:9].encode())
print(client.recv(9).decode())
"#;

fn project(engine: &str) -> Project {
    let project = Project::new(engine);
    let sql = ("fare.sql", "select 3 + 2;\n");
    project.commit("repo", &[("counter.py", COUNTER), ("ask.py", ASK), ("value", "1\n"), sql]);
    project
}

fn manifest(agents: Value, tasks: Value) -> Value {
    let defaults = json!({"repo": "repo", "image": "$IMAGE", "prompt": "Work."});
    json!({"agents": agents, "defaults": defaults, "tasks": tasks})
}

#[track_caller]
fn assert_error(run: &Run, name: &str, cause: &str) {
    run.assert_verdict(name, "error");
    let reason = run.result(name)["reason"].as_str().unwrap();
    assert!(reason.contains(cause), "{name}: {reason}");
}

fn a_service_is_new_for_each_run_and_its_files_are_nobodys_work(engine: &str) {
    // It goes to the background, as a daemon does.
    let run = "setsid python3 $VERIDIFF_WORKSPACE/counter.py &";
    let services = json!({"counter": {"run": run, "ready": "python3 $VERIDIFF_WORKSPACE/ask.py"}});
    let checks = json!([
        {"run": "test $(python3 ask.py) = 1 && { setsid sleep 99 & }"},
        {"run": "test $(python3 ask.py) = 2 && ! pgrep -x sleep && grep 2 value"},
    ]);
    let agents = json!({
        "works": "python3 ask.py; python3 ask.py; echo 2 > value",
        "idles": "python3 ask.py; echo mine > /tmp/notes.txt",
    });
    let project = project(engine);
    let run = project.run(manifest(agents, json!([{"id": "t", "services": services, "checks": checks}])));

    run.assert_verdict("works", "complete");
    assert_eq!(run.agent_log("works"), "1\n2\n");
    let patch = fs::read_to_string(run.trial_file("works", "patch.diff")).unwrap();
    assert_eq!(patch.matches("diff --git").count(), 1, "{patch}");
    run.assert_verdict("idles", "failed");
    let strays = fs::read_dir(run.trial_file("idles", "stray/tmp")).unwrap();
    assert_eq!(strays.map(|it| it.unwrap().file_name()).collect::<Vec<_>>(), ["notes.txt"]);
}

fn a_service_that_fails_is_an_error_with_its_log(engine: &str) {
    let counter = json!({"run": "python3 $VERIDIFF_WORKSPACE/counter.py", "port": 4000});
    let lingers = json!({"run": "python3 $VERIDIFF_WORKSPACE/counter.py; sleep 99", "port": 4000});
    let task = |id: &str, service: &Value, check: &str| json!({"id": id, "services": {"db": service}, "checks": [{"run": check}]});
    let tasks = json!([
        task("exits", &json!({"run": "echo no such database; exit 7", "port": 4000}), "true"),
        task("hangs", &json!({"run": "echo waiting; sleep 99", "ready": "false", "timeout": 1}), "true"),
        task("typo", &json!({"run": "sleep 99", "ready": "nonesuch"}), "true"),
        task("lingers", &lingers, "grep 2 value && python3 ask.py die && sleep 0.5"),
        task("in-agent", &counter, "grep 3 value"),
        task("by-patch", &counter, "sh hook.sh; grep 2 value"),
        task("in-check", &counter, "grep 2 value && python3 ask.py die && sleep 0.5"),
    ]);
    let agent = "echo 2 > value; echo 'python3 ask.py die; sleep 0.5' > hook.sh; \
        test $VERIDIFF_TASK != in-agent || { python3 ask.py die; sleep 0.5; }";
    let project = project(engine);
    let run = project.run(manifest(json!({"mine": agent}), tasks));

    assert_error(&run, "exits", "`db` exited with status 7 before it was ready: no such database");
    assert_error(&run, "hangs", "`db` was not ready after 1s");
    assert_error(&run, "lingers", "`db` closed port 4000 while in use");
    assert_error(&run, "typo", "`ready` command that cannot start");
    assert_error(&run, "in-check", "`db` exited with status 1 while in use");
    // An agent cannot turn its failure into an error.
    for task in ["in-agent", "by-patch"] {
        run.assert_verdict(task, "failed");
        let result = fs::read_to_string(run.trial_file(task, "result.json")).unwrap();
        assert!(result.contains("`db` exited with status 1 while in use"), "{result}");
    }
    for (task, log) in [("in-agent", "service-db.log"), ("in-check", "checks/whole-service-db.log")] {
        assert_eq!(fs::read_to_string(run.trial_file(task, log)).unwrap(), "told to die\n");
        assert!(run.trial_file(task, "patch.diff").exists());
    }
}

fn as_users() -> Value {
    let is_user = "test $(id -u) != 0 && touch $HOME/made/more && git status -s && ! unshare -U true";
    let task = |user: &str| {
        let checks = json!([{"run": format!("{is_user} && grep -x $(id -un) value")}]);
        json!({"id": user, "user": user, "setup": "mkdir $HOME/made", "checks": checks})
    };
    manifest(
        json!({"mine": format!("{is_user} && id -un > value; id -u")}),
        json!([task("dev"), task("1234")]),
    )
}

fn assert_ran_as_users(run: &Run) {
    run.assert_verdict("dev", "complete");
    run.assert_verdict("1234", "complete");
    assert!(run.agent_log("1234").ends_with("\n1234\n"), "{}", run.agent_log("1234"));
    assert!(fs::read_to_string(run.trial_file("dev", "patch.diff")).unwrap().ends_with("+dev\n"));
}

fn the_agent_and_the_checks_run_as_the_user(engine: &str) {
    let project = project(engine);
    assert_ran_as_users(&project.run(as_users()));
}

fn a_user_can_read_what_the_runner_keeps_private(engine: &str) {
    let project = project(engine);
    let private = |path| fs::set_permissions(path, fs::Permissions::from_mode(0o600)).unwrap();
    private(project.write("files/agent.sh", "ls /veridiff/guest && cat /etc/hosts && echo 2 > value"));
    private(project.write("note", "text"));
    let agents = json!({"mine": {"run": "sh /veridiff/agent/agent.sh", "files": "files"}});
    let task = |id: &str, mounts: &[&str]| json!({"id": id, "user": "dev", "mounts": mounts, "checks": [{"run": "grep 2 value"}]});
    let tasks = json!([task("plain", &[]), task("mounted", &["note:/note"])]);
    let run = project.run_with(manifest(agents, tasks), |command| {
        let keep_private = || {
            rustix::process::umask(rustix::fs::Mode::from_raw_mode(0o077));
            Ok(())
        };
        // SAFETY: it makes one system call.
        unsafe { command.pre_exec(keep_private) };
    });
    run.assert_verdict("plain", "complete");
    // Without root, the user is the runner under another name.
    if rustix::process::geteuid().is_root() {
        assert_error(&run, "mounted", "may not read /note");
    }
}

#[test]
fn a_user_needs_no_root() {
    let project = project("embedded");
    assert_ran_as_users(&project.run_with(as_users(), |command| without_root(&project, command)));
}

#[test]
fn a_service_that_could_not_work_is_refused() {
    let project = project("embedded");
    let run = |mut task: Value| {
        task["id"] = json!("t");
        project.run(manifest(json!({"mine": "true"}), json!([task])))
    };
    let one = json!({"run": "x", "port": 1});
    let refusals = [
        (json!({"services": {"db": {"port": 1}}}), "needs `run` or `image`"),
        (json!({"services": {"db": {"run": "x"}}}), "needs `ready` or `port`"),
        (json!({"services": {"db": {"image": "redis", "ready": "x"}}}), "needs `port`"),
        (json!({"services": {"db": {"run": "x", "port": 70000}}}), "`port`"),
        (json!({"services": {"../db": one}}), "cannot name a service"),
        (json!({"services": {"a": one, "b": one}}), "the same `port` as `a`"),
        (json!({"user": "a b"}), "a user's name or number"),
    ];
    for (task, cause) in refusals {
        let refused = run(task);
        assert!(refused.code == Some(2) && refused.stderr.contains(cause), "{cause}: {}", refused.stderr);
    }
    // It would meet the host's own database there.
    assert_error(&run(json!({"services": {"db": one}, "network": "open"})), "t", "a loopback of their own");
}

/// The recipes of docs/environment.md. In the cluster, with a `user` and a Redis from an image too.
fn databases(engine: &str, adjust: impl Fn(&Project, &mut Command)) {
    let page = fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/docs/environment.md")).unwrap();
    let recipe = page.split("```yaml\n").find(|block| block.starts_with("services:\n  postgres:")).unwrap();
    let mut task: Value = serde_yaml::from_str(recipe.split("```").next().unwrap()).unwrap();
    let mut is_new = "psql -c 'create table t ()' && test $(redis-cli incr n) = 1".to_string();
    if engine != "embedded" {
        task["services"]["apart"] =
            json!({"image": "test/databases:1", "port": 6400, "ready": "redis-cli -p 6400 ping"});
        task["user"] = json!("dev");
        is_new += " && test $(redis-cli -p 6400 incr n)$(id -un) = 1dev";
    }
    task["checks"] = json!([{"run": format!("{is_new} && test $(psql -At -f fare.sql) = 7")}]);
    task["id"] = json!("t");
    match engine {
        "kubernetes" => task["image"] = json!("test/databases:1"),
        _ => task["tools"] = json!(["redis-server"]),
    }
    let project = project(engine);
    let agent = json!({"mine": format!("{is_new} && redis-cli save && sed -i 's/2/2 * 2/' fare.sql")});
    let run = project.run_with(manifest(agent, json!([task])), |command| {
        let redis = common::services().join("databases/redis/bin");
        adjust(&project, command.env("PATH", format!("{}:/usr/bin:/bin", redis.display())));
    });
    run.assert_verdict("t", "complete");
    assert!(!fs::read_to_string(run.trial_file("t", "patch.diff")).unwrap().contains("dump.rdb"));
}

#[test]
#[ignore = "needs PostgreSQL and Redis"]
fn databases_on_the_embedded_engine() {
    databases("embedded", |_, _| {});
    databases("embedded", without_root);
}

#[test]
#[ignore = "needs PostgreSQL, Redis and Docker"]
fn databases_on_docker() {
    databases("docker", |_, _| {});
}

#[test]
#[ignore = "needs PostgreSQL, Redis and the test cluster"]
fn databases_on_kubernetes() {
    databases("kubernetes", |_, _| {});
}

#[test]
#[ignore = "needs Docker"]
fn a_bundle_carries_a_services_image_to_a_user_with_no_root_and_no_daemon() {
    let project = project("embedded");
    let web = json!({"image": "test/busybox:1", "run": "id -un > /who && httpd -p 80", "port": 80});
    let fetch =
        "python3 -c \"import urllib.request as it; print(it.urlopen('http://localhost/who').read())\"";
    let task =
        json!({"id": "t", "services": {"web": web}, "checks": [{"run": format!("{fetch} | cmp value")}]});
    let text = manifest(json!({"mine": format!("{fetch} | tee value")}), json!([task])).to_string();
    project.write("veridiff.yaml", text.replace("$IMAGE", "host"));
    let mut bundle = project.veridiff();
    bundle.args(["bundle", "veridiff.yaml", "--engine", "embedded", "--output", "all.tar"]);
    assert!(bundle.output().unwrap().status.success());

    let mut command = project.veridiff();
    command.args(["run", "all.tar", "--engine", "embedded", "--out", "run"]);
    without_root(&project, command.env("VERIDIFF_CACHE", project.path("other")).env_remove("DOCKER_HOST"));
    let run = Run::new(command.output().unwrap(), project.path("run"));

    run.assert_verdict("t", "complete");
    assert_eq!(run.agent_log("t"), "b'service\\n'\n");
    let record: Value = serde_json::from_slice(&fs::read(run.folder.join("run.json")).unwrap()).unwrap();
    assert!(record["pins"]["tasks"]["t"]["services"].to_string().contains(":\"sha256:"));
}
