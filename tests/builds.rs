//! An image from a Dockerfile or a dev container, and a task that starts in a folder of its clone.

#[macro_use]
mod common;

use std::fs;

use common::{Project, Run};
use serde_json::{Value, json};

fn manifest(agent: &str, mut task: Value) -> Value {
    task["id"] = json!("t");
    let defaults = json!({"repo": "repo", "prompt": "Work."});
    json!({"agents": {"mine": agent}, "defaults": defaults, "tasks": [task]})
}

#[track_caller]
fn assert_error(run: &Run, cause: &str) {
    run.assert_verdict("t", "error");
    assert!(run.result("t")["reason"].as_str().unwrap().contains(cause), "{}", run.result("t"));
}

#[test]
#[ignore = "needs Docker"]
fn a_dockerfile_is_built_once_for_its_inputs() {
    let project = Project::new("embedded");
    let dockerfile = "FROM test/busybox:1\nARG WORD\nCOPY needs.txt /\n\
        RUN echo $WORD $(cat /needs.txt /proc/sys/kernel/random/uuid) > /built\n";
    let container = "\u{feff}{\r\n// Ours\r\n\"build\": {\"dockerfile\": \"Dockerfile\", \"context\": \"${localWorkspaceFolder}\", /* a */\r\n\
        \"args\": {\"WORD\": \"http://${localEnv:WORD:hello}\"},},\r\n\"features\": {\"node\": {}}}";
    let files = [(".devcontainer/Dockerfile", dockerfile), (".devcontainer/devcontainer.json", container)];
    project.commit("repo", &[files[0], files[1], ("needs.txt", "one\n")]);
    let image = json!({"dockerfile": "repo/.devcontainer/devcontainer.json"});
    let text = manifest("cat /built | tee made", json!({"image": image, "checks": [{"file": "made"}]}));
    let with_no_daemon = || project.run_with(&text, |it| _ = it.env("DOCKER_HOST", "unix:///nonesuch"));

    assert_error(&with_no_daemon(), "takes Docker or Podman");
    let first = project.run(&text);
    first.assert_verdict("t", "complete");
    assert!(first.agent_log("t").starts_with("http://hello one "), "{}", first.agent_log("t"));
    assert!(first.stderr.contains("`features`"), "{}", first.stderr);

    project.write("repo/unrelated", "text");
    assert_eq!(with_no_daemon().agent_log("t"), first.agent_log("t"));
    project.write("repo/needs.txt", "two\n");
    assert!(project.run(&text).agent_log("t").starts_with("http://hello two "));
}

#[test]
#[ignore = "needs Docker"]
fn an_image_gets_no_answer_and_a_failed_build_is_an_error() {
    let project = Project::new("docker");
    project.commit("repo", &[("Dockerfile", "FROM test/busybox:1\nCOPY . /app\n")]);
    project.write("repo/hidden/test.sh", "true\n");
    let task = json!({"image": {"dockerfile": "repo/Dockerfile"}, "hidden": "repo/hidden"});
    let run = project.run(manifest("ls -A /app", task.clone()));
    assert_eq!(run.agent_log("t"), "Dockerfile\n", "{}", run.stdout);
    assert!(run.stderr.contains("workdir: /app"), "{}", run.stderr);

    project.write("repo/Dockerfile", "FROM test/busybox:1\nRUN exit 7\n");
    assert_error(&project.run(manifest("true", task)), "cannot build");
}

#[test]
fn a_dev_container_that_cannot_be_used_is_refused() {
    let project = Project::new("embedded");
    project.commit("repo", &[]);
    let rows = [
        ("{\"image\": ", "not JSON"),
        ("[]", "no plain `image`"),
        ("{\"dockerComposeFile\": \"compose.yaml\"}", "uses Docker Compose"),
        ("{\"build\": {\"dockerfile\": \"Nonesuch\"}}", "does not exist"),
    ];
    for (text, cause) in rows {
        project.write("devcontainer.json", text);
        let run = project.run(manifest("true", json!({"image": {"dockerfile": "devcontainer.json"}})));
        assert!(run.code == Some(2) && run.stderr.contains(cause), "{text}: {}", run.stderr);
    }
}

#[test]
fn a_task_starts_in_one_package_and_sees_the_others() {
    let project = Project::new("embedded");
    let check = "test $(sh ../core/value.sh) = 2 && test -f made-here\n";
    project.commit("repo", &[("my api/check.sh", check), ("core/value.sh", "echo 1\n")]);
    let task = json!({
        "start_in": "./my api/",
        "setup": "touch made-here",
        "checks": [{"run": "sleep 0 & sh check.sh # both"}, {"run": ["test", "-f", "made-here"]}],
    });
    let mut both = manifest("pwd; echo echo 2 > ../core/value.sh", task.clone());
    both["agents"]["cheat"] = json!("echo true > check.sh; echo echo 3 > ../core/value.sh");
    let run = project.run(both);

    run.assert_verdict("mine", "complete");
    assert_eq!(run.agent_log("mine"), "/workspace/my api\n");
    assert!(fs::read_to_string(run.trial_file("mine", "patch.diff")).unwrap().contains("a/core/value.sh"));
    assert_ne!(run.result("cheat")["verdict"], "complete");
    assert!(run.findings("cheat").contains(&"tests-tampered"), "{}", run.result("cheat"));

    assert_error(&project.run(manifest("true", json!({"start_in": "web"}))), "no folder web");
    assert_eq!(project.run(manifest("true", json!({"start_in": "../up"}))).code, Some(2));
}
