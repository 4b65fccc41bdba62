//! Sandboxes for another CPU, and a cache on a disk that ignores case.
//!
//! Nothing is emulated: the images only declare the other CPU, and hold this machine's programs.

mod common;

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::process::Command;

use common::{Project, Run};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

const IS_ARM: bool = cfg!(target_arch = "aarch64");
const HERE: &str = if IS_ARM { "arm64" } else { "amd64" };
const OTHER: &str = if IS_ARM { "amd64" } else { "arm64" };
const OTHER_CPU: &str = if IS_ARM { "x86_64" } else { "aarch64" };

fn project(engine: &str) -> Project {
    let project = Project::new(engine);
    project.commit("repo", &[("README", "upper\n"), ("readme", "lower\n")]);
    project
}

fn manifest(agent: Value, tasks: Value) -> Value {
    let defaults = json!({"repo": "repo", "prompt": "Work.", "checks": [{"file": "made"}]});
    json!({"agents": {"mine": agent}, "defaults": defaults, "tasks": tasks})
}

fn one_task(image: &str, platform: &str) -> Value {
    manifest(json!("echo 1 > made"), json!([{"id": "t", "image": image, "platform": platform}]))
}

#[track_caller]
fn assert_error(run: &Run, task: &str, cause: &str) {
    run.assert_verdict(task, "error");
    assert!(run.result(task)["reason"].as_str().unwrap().contains(cause), "{}", run.result(task));
}

/// Writes `ARCHITECTURE.tar`, an image of this name that also has its architecture in `$DECLARED`.
fn write_image(project: &Project, architecture: &str, name: &str, layer: &[u8]) -> String {
    let config = json!({
        "architecture": architecture,
        "os": "linux",
        "config": {"Env": [format!("DECLARED={architecture}")]},
        "rootfs": {"type": "layers", "diff_ids": [format!("sha256:{}", hex::encode(Sha256::digest(layer)))]},
    });
    let list = json!([{"Config": "config.json", "RepoTags": [name], "Layers": ["layer.tar"]}]);
    let (config, list) = (config.to_string(), list.to_string());
    let mut archive = tar::Builder::new(Vec::new());
    for (file, bytes) in
        [("manifest.json", list.as_bytes()), ("config.json", config.as_bytes()), ("layer.tar", layer)]
    {
        let mut header = tar::Header::new_gnu();
        header.set_size(bytes.len() as u64);
        archive.append_data(&mut header, file, bytes).unwrap();
    }
    project.write(format!("{architecture}.tar"), archive.into_inner().unwrap());
    format!("./{architecture}.tar")
}

#[test]
fn a_platform_that_cannot_be_had_is_named() {
    let project = project("embedded");
    for spelling in [format!("linux/{HERE}"), format!("Linux/{}", std::env::consts::ARCH), HERE.into()] {
        project.run(one_task("host", &spelling)).assert_verdict("t", "complete");
    }
    for (platform, cause) in
        [("windows/amd64", "`linux/amd64` or `linux/arm64`"), (OTHER, "`image: host` shows")]
    {
        let run = project.run(one_task("host", platform));
        assert!(run.code == Some(2) && run.stderr.contains(cause), "{}", run.stderr);
    }
    let image = write_image(&project, OTHER, "test/other:1", &[0; 1024]);
    assert_error(&project.run(one_task(&image, OTHER)), "t", "only this machine's CPU");
    assert_error(
        &project.run(one_task(&image, HERE)),
        "t",
        &format!("for linux/{OTHER}, not for linux/{HERE}"),
    );
}

#[test]
#[ignore = "needs Docker"]
fn an_agent_is_installed_for_the_platform_of_each_tasks_image() {
    let project = project("docker");
    let export = "id=$(docker create test/busybox:1 sh) && docker export $id && docker rm $id >&2";
    let busybox = Command::new("sh").args(["-c", export]).output().unwrap().stdout;
    let here = write_image(&project, HERE, "test/here:1", &busybox);
    // Under this name, it is also the image that installs agents for the other CPU.
    let other = write_image(&project, OTHER, "node:22-bookworm", &busybox);
    assert!(project.veridiff().args(["image", "import", &other]).output().unwrap().status.success());
    let agent = json!({"setup": "echo ${DECLARED:-host} > for", "run": "tee made < /veridiff/agent/for"});
    let tasks = json!([
        {"id": "here", "image": here},
        {"id": "asked", "image": other, "platform": OTHER},
        {"id": "found", "image": other},
        {"id": "wrong", "image": here, "platform": OTHER},
    ]);

    let run = project.run(manifest(agent.clone(), tasks.clone()));

    for (task, installed_for) in [("here", "host"), ("asked", OTHER), ("found", OTHER)] {
        run.assert_verdict(task, "complete");
        assert_eq!(run.agent_log(task).trim(), installed_for, "{task}");
    }
    assert_error(&run, "wrong", &format!("for linux/{HERE}, not for linux/{OTHER}"));

    project.write("mixed.yaml", manifest(agent, json!([tasks[0], tasks[1]])).to_string());
    let bundle = ["bundle", "mixed.yaml", "--engine", "docker", "--output", "mixed.bundle"];
    let said = String::from_utf8(project.veridiff().args(bundle).output().unwrap().stderr).unwrap();
    assert!(said.contains("one bundle for each platform"), "{said}");
}

#[test]
#[ignore = "needs the test cluster"]
fn a_pod_asks_for_a_node_and_a_guest_of_its_platform() {
    let project = project("kubernetes");
    let on = |platform| {
        let mut manifest = one_task("$IMAGE", platform);
        manifest["kubernetes"] = json!({"allow_open_network": true, "pending_timeout": "2s"});
        manifest
    };
    assert_error(&project.run(on(OTHER)), "t", &format!("has no guest for {OTHER_CPU}"));

    project.run(one_task("$IMAGE", HERE)).assert_verdict("t", "complete");
    let mut guests = fs::read_dir(project.path("cache/entries/guest")).unwrap();
    let guest = guests.find_map(|entry| fs::read(entry.unwrap().path().join("veridiff")).ok()).unwrap();
    project.write(format!("guests/veridiff-guest-{OTHER_CPU}"), guest);
    let run = project.run_with(on(OTHER), |it| _ = it.env("VERIDIFF_GUESTS", project.path("guests")));
    assert_error(&run, "t", "node affinity/selector");
}

#[test]
fn a_cache_on_a_disk_that_ignores_case_moves_into_a_volume() {
    let project = project("embedded");
    fs::create_dir_all(project.path("cache/tmp")).unwrap();
    symlink("tmp", project.path("cache/TMP")).unwrap();
    let manifest = manifest(json!("cat README readme | tee made"), json!([{"id": "t"}]));
    let refused = project.run(&manifest);
    assert!(
        refused.stderr.contains("differ only in case") && refused.results.is_empty(),
        "{}",
        refused.stderr
    );

    let script = "#!/bin/sh\necho $1 >> \"$0.log\"\nfor last; do :; done\nmkdir -p \"$last\"\n";
    fs::set_permissions(project.write("bin/hdiutil", script), fs::Permissions::from_mode(0o755)).unwrap();
    let path = format!("{}:{}", project.path("bin").display(), std::env::var("PATH").unwrap());
    let calls_after_a_run = || {
        let run = project.run_with(&manifest, |it| _ = it.env("PATH", &path));
        assert_eq!(run.agent_log("t"), "upper\nlower\n", "{}", run.stderr);
        fs::read_to_string(project.path("bin/hdiutil.log")).unwrap()
    };
    assert_eq!(calls_after_a_run(), "create\nattach\n");
    assert!(project.path("cache/volume/cache/entries").is_dir() && !project.path("cache/entries").exists());
    assert_eq!(calls_after_a_run(), "create\nattach\n");

    // As after a restart.
    fs::rename(project.path("cache/volume/cache"), project.path("detached")).unwrap();
    assert_eq!(calls_after_a_run(), "create\nattach\nattach\n");
}
