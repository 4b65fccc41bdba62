//! What the machine or the image does to a command is never scored against the agent.

#[macro_use]
mod common;
#[path = "common/model_server.rs"]
mod model_server;

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::Duration;

use common::{Project, Run};
use model_server::{Answer, CHAT, ModelServer};
use serde_json::{Value, json};

on_local_engines!(an_agent_that_cannot_start_is_an_error, an_image_with_no_usable_shell_is_an_error);

fn project(engine: &str) -> Project {
    let project = Project::new(engine);
    project.commit("repo", &[("README", "text\n"), ("sub/README", "text\n")]);
    project
}

/// One task, which is complete once `ok` exists.
fn manifest(agents: &[(&str, &str)], task: Value) -> Value {
    let agents = agents.iter().map(|(name, script)| (name.to_string(), json!({ "run": script })));
    let mut manifest = json!({
        "agents": serde_json::Map::from_iter(agents),
        "defaults": { "repo": "repo", "prompt": "Work.", "checks": [{ "file": "ok" }] },
        "tasks": [task],
    });
    manifest["tasks"][0]["id"] = json!("task");
    manifest
}

#[track_caller]
fn assert_error(run: &Run, name: &str, cause: &str) {
    run.assert_verdict(name, "error");
    let reason = run.result(name)["reason"].as_str().unwrap();
    assert!(reason.contains(cause), "{name}: {reason}");
}

fn write_program(project: &Project, path: &str, content: impl AsRef<[u8]>) {
    fs::set_permissions(project.write(path, content), fs::Permissions::from_mode(0o755)).unwrap();
}

/// This machine's shell, marked as built for an IBM mainframe.
fn foreign_program() -> Vec<u8> {
    let mut program = fs::read("/bin/sh").unwrap();
    program[18..20].copy_from_slice(&[22, 0]);
    program
}

fn an_agent_that_cannot_start_is_an_error(engine: &str) {
    let project = project(engine);
    project.write("files/plain.sh", "#!/bin/sh\necho ok > ok\n");
    project.write("files/crlf.py", "open('ok', 'w').write('ok')\r\n");
    write_program(&project, "files/crlf.sh", "#!/bin/sh\r\necho ok > ok\r\n");
    write_program(&project, "files/orphan", "#!/usr/bin/env nonesuch\n");
    write_program(&project, "files/foreign", foreign_program());
    write_program(&project, "files/late", "#!/bin/sh\necho ok > ok\nnonesuch\n");
    let errors = [
        ("nonesuch --go", "`nonesuch` was not found"),
        ("FOO=1 nonesuch \"$(cat $VERIDIFF_PROMPT_FILE)\"", "`nonesuch` was not found"),
        ("set -e; echo starting; cd sub && timeout 60 nonesuch", "`nonesuch` was not found"),
        ("cat README | nonesuch 2>&1 | tee /tmp/log", "`nonesuch` was not found"),
        ("nonesuch && echo done > $VERIDIFF_DONE", "`nonesuch` was not found"),
        ("cd nowhere && touch ok", "`nowhere` was not found"),
        ("sh /veridiff/agent/x.sh", "`/veridiff/agent/x.sh` was not found"),
        ("python3 -u missing.py", "`missing.py` was not found"),
        ("$HOME/bin/agent", "`/veridiff/home/bin/agent` was not found"),
        ("/veridiff/agent/plain.sh", "is not executable"),
        ("/veridiff/agent/crlf.sh", "has CRLF line ends"),
        ("sh /veridiff/agent/crlf.sh", "has CRLF line ends"),
        ("/veridiff/agent/orphan", "needs `nonesuch`"),
        ("/veridiff/agent/foreign", "for another CPU"),
    ];
    let judged = [
        ("echo ok > ok; nonesuch", "complete"),
        ("/veridiff/agent/late", "complete"),
        ("PATH=/veridiff/agent:$PATH late", "complete"),
        ("nonesuch; echo ok > ok", "complete"),
        ("nonesuch || sh /veridiff/agent/plain.sh", "complete"),
        ("work() { touch ok; echo ok > ok; }; work", "complete"),
        ("python3 /veridiff/agent/crlf.py", "complete"),
        ("echo 'sh: 1: echo: not found'; exit 127", "failed"),
    ];
    let mut manifest = manifest(&[], json!({}));
    for (number, (script, _)) in errors.iter().chain(&judged).enumerate() {
        manifest["agents"][format!("a{number}")] = json!({ "run": script, "files": "files" });
    }
    manifest["agents"]["list"] = json!({ "run": ["/veridiff/agent/orphan"], "files": "files" });
    let run = project.run(manifest);
    for (number, (_, cause)) in errors.iter().enumerate() {
        assert_error(&run, &format!("a{number}"), cause);
    }
    for (number, (_, verdict)) in judged.iter().enumerate() {
        run.assert_verdict(&format!("a{}", errors.len() + number), verdict);
    }
    assert_error(&run, "list", "needs `nonesuch`");
}

fn an_image_with_no_usable_shell_is_an_error(engine: &str) {
    let project = project(engine);
    project.write("bare/etc/os-release", "ID=bare\n");
    write_program(&project, "foreign/bin/sh", foreign_program());
    write_program(&project, "unlinked/bin/sh", fs::read("/bin/sh").unwrap());
    for (image, cause) in
        [("bare", "has no shell"), ("foreign", "for another CPU"), ("unlinked", "needs `/lib")]
    {
        let tarball = format!("{image}.tar");
        let packed = Command::new("tar")
            .current_dir(project.path(""))
            .args(["-cf", &tarball, "-C", image, "."])
            .status();
        assert!(packed.unwrap().success());
        let run =
            project.run(manifest(&[("agent", "echo ok > ok")], json!({ "image": format!("./{tarball}") })));
        assert_error(&run, "agent", cause);
    }
}

#[test]
fn an_agent_that_never_reaches_its_model_is_an_error() {
    let server = ModelServer::start(CHAT, |_| Answer::text("No."));
    let ask = r#"python3 -c 'import os, urllib.request as u; e = os.environ
u.urlopen(u.Request(e["OPENAI_BASE_URL"] + "/chat/completions", b"{\"messages\":[{\"role\":\"user\",\"content\":\"Work.\"}]}", {"authorization": "Bearer " + e["OPENAI_API_KEY"]}))'; exit 1"#;
    let agents =
        [("dies", "python3 -c 'import nonesuch'"), ("hangs", "sleep 60"), ("asks", ask), ("alone", "exit 1")];
    let mut manifest = manifest(&agents, json!({ "timeout": "4s" }));
    manifest["models"] = json!({ "model": server.model() });
    manifest["agents"]["alone"]["models"] = json!([]);
    let run = project("embedded").run(manifest);
    assert_error(&run, "dies", "No module named 'nonesuch'");
    assert_error(&run, "hangs", "before it asked the model anything");
    run.assert_verdict("asks", "failed");
    run.assert_verdict("alone", "failed");
}

#[test]
fn an_idle_agent_leaves_no_strays() {
    let mut manifest = manifest(&[("idle", "true")], json!({}));
    manifest["attempts"] = json!(60);
    let run = project("embedded").run(manifest);
    assert_eq!(run.results.len(), 60);
    for result in &run.results {
        assert!(!run.folder.join(result["dir"].as_str().unwrap()).join("stray").exists(), "{result:#}");
    }
}

/// Starts a run, and returns once its agent has printed something.
fn start(project: &Project, manifest: Value) -> (Child, PathBuf) {
    let (mut command, folder) = project.run_command(manifest);
    command.env("VERIDIFF_ENGINE_TIMEOUT", "3").stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut runner = command.spawn().unwrap();
    let is_log =
        |file: walkdir::DirEntry| file.file_name() == "agent.log" && file.metadata().unwrap().len() > 0;
    while !walkdir::WalkDir::new(&folder).into_iter().flatten().any(is_log) {
        assert!(runner.try_wait().unwrap().is_none(), "the run ended early");
        sleep(Duration::from_millis(10));
    }
    (runner, folder)
}

fn with_descendants(pid: u32) -> Vec<u32> {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let children: String =
        threads.filter_map(|it| fs::read_to_string(it.path().join("children")).ok()).collect();
    let children = children.split_whitespace().flat_map(|child| with_descendants(child.parse().unwrap()));
    [pid].into_iter().chain(children).collect()
}

fn freeze(pids: &[u32], seconds: u64) {
    // SAFETY: no memory is involved, and the processes are this test's.
    let signal = |signal| pids.iter().for_each(|pid| _ = unsafe { libc::kill(pid.cast_signed(), signal) });
    signal(libc::SIGSTOP);
    sleep(Duration::from_secs(seconds));
    signal(libc::SIGCONT);
}

#[test]
fn time_in_which_all_was_frozen_is_not_counted() {
    let project = project("embedded");
    let agent = "echo started; sleep 1; sleep 0.5; echo ok > ok";
    let (runner, folder) = start(&project, manifest(&[("agent", agent)], json!({ "timeout": "4s" })));
    freeze(&with_descendants(runner.id()), 6);
    let run = Run::new(runner.wait_with_output().unwrap(), folder);
    run.assert_verdict("agent", "complete");
    assert!(!run.stderr.contains("stopped answering"), "{}", run.stderr);
}

#[test]
fn a_timeout_while_only_the_runner_was_stopped_is_tried_again() {
    let project = project("embedded");
    let agent = "echo started; sleep 1; head -c 1000000 /dev/zero; sleep 0.5; echo ok > ok";
    let (runner, folder) = start(&project, manifest(&[("agent", agent)], json!({ "timeout": "4s" })));
    freeze(&[runner.id()], 6);
    Run::new(runner.wait_with_output().unwrap(), folder).assert_verdict("agent", "complete");
}

#[test]
#[ignore = "needs root, to limit the CPU"]
fn starving_the_guest_gains_no_time() {
    let agent = "for i in $(seq 30); do while :; do :; done & done; sleep 12; echo ok > ok";
    let task = json!({ "timeout": "6s", "limits": { "cpus": 0.05 } });
    let run = project("embedded").run(manifest(&[("agent", agent)], task));
    run.assert_verdict("agent", "failed");
    assert!(run.findings("agent").contains(&"cut-off"));
}

/// Runs the manifest from a shell that has first run `preparation`.
fn run_after(project: &Project, mut shell: Command, preparation: &str, manifest: Value) -> Run {
    let (command, folder) = project.run_command(manifest);
    shell.args(["-c", &format!("{preparation} && exec \"$@\" --jobs 1"), "sh"]);
    shell.arg(command.get_program()).args(command.get_args()).current_dir(project.path(""));
    shell.env("VERIDIFF_CACHE", project.path("cache")).env_remove("VERIDIFF_NOTIFY");
    Run::new(shell.output().unwrap(), folder)
}

#[test]
#[ignore = "needs root, to mount a small filesystem"]
fn a_disk_that_was_full_for_a_moment_is_an_error() {
    let project = project("embedded");
    let on_small_disk = |agents: &[(&str, &str)], task| {
        let mut shell = Command::new("unshare");
        shell.args(["--mount", "sh"]);
        run_after(
            &project,
            shell,
            "mkdir -p cache && mount -t tmpfs -o size=24m tmpfs cache",
            manifest(agents, task),
        )
    };
    let fill = "python3 -c 'import tempfile; tempfile.TemporaryFile().write(bytes(40 << 20))'";
    let agents = [
        ("loud", &format!("{fill} && echo ok > ok; true")[..]),
        ("quiet", &format!("{fill} 2> /dev/null && echo ok > ok")),
        ("says-so", "echo 'write error: No space left on device'; exit 1"),
        ("fits", "head -c 8000000 /dev/zero > /tmp/file; rm /tmp/file; echo ok > ok"),
    ];
    let run = on_small_disk(&agents, json!({}));
    assert_error(&run, "loud", "no space is left");
    assert_error(&run, "quiet", "no space is left");
    run.assert_verdict("says-so", "failed");
    run.assert_verdict("fits", "complete");

    let greedy =
        "for i in $(seq 30); do head -c 1000000 /dev/zero > /tmp/$i || break; done; rm /tmp/*; exit 1";
    on_small_disk(&[("greedy", greedy)], json!({ "limits": { "disk": "4MiB" } }))
        .assert_verdict("greedy", "failed");
}

#[test]
#[ignore = "needs root and cgroup v1, to make a small cgroup"]
fn a_memory_kill_from_above_the_sandbox_is_an_error() {
    let project = project("embedded");
    let memberships = fs::read_to_string("/proc/self/cgroup").unwrap();
    let own = memberships.lines().find_map(|line| line.split_once(":memory:/")).unwrap().1;
    let parent =
        Path::new("/sys/fs/cgroup/memory").join(own).join(format!("veridiff-test-{}", std::process::id()));
    fs::create_dir(&parent).unwrap();
    fs::write(parent.join("memory.limit_in_bytes"), "400M").unwrap();
    let join = format!("echo $$ > {}/cgroup.procs", parent.display());
    let agents = [("hungry", "python3 -c 'b\"x\" * (600 << 20)' && echo ok > ok; true")];
    let runs = [json!({}), json!({ "limits": { "memory": "100MiB" } })]
        .map(|task| run_after(&project, Command::new("sh"), &join, manifest(&agents, task)));
    fs::remove_dir(parent).unwrap();
    assert_error(&runs[0], "hungry", "the host ran out of memory");
    runs[1].assert_verdict("hungry", "failed");
    assert!(runs[1].findings("hungry").contains(&"cut-off"));
}
