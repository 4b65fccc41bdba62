//! Hosts that are not root beside a Docker daemon: other daemons, ways to reach one, and ordinary users.

mod common;

use std::fs;
use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use bstr::ByteSlice;
use common::{Project, Run, services, socket_of, without_root};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

/// With 300 more files, a tree is an overlay wherever one can be had.
fn project(engine: &str, filler: usize) -> Project {
    let project = Project::new(engine);
    for number in 0..filler {
        project.write(format!("repo/many/{number}"), "file\n");
    }
    project.commit("repo", &[("README", "text\n"), ("src/deep/main.txt", "main\n")]);
    project.write("files/note", "the agent's own\n");
    project
}

/// Complete if `script` succeeds.
fn manifest(script: &str, mut task: Value) -> Value {
    let agent = json!({ "run": ["sh", "-exc", format!("{script}\necho ok > ok")], "files": "files" });
    let defaults =
        json!({ "repo": "repo", "image": "test/busybox:1", "prompt": "Work.", "checks": [{ "file": "ok" }] });
    task["id"] = json!("task");
    json!({ "agents": { "agent": agent }, "defaults": defaults, "tasks": [task] })
}

#[track_caller]
fn assert_error(run: &Run, words: &str) {
    run.assert_verdict("task", "error");
    assert!(run.result("task")["reason"].as_str().unwrap().contains(words), "{}", run.result("task"));
}

fn shell(folder: &Path, script: &str) -> String {
    let output = Command::new("sh").args(["-ec", script]).current_dir(folder).output().unwrap();
    assert!(output.status.success(), "{script}: {}", output.stderr.as_bstr());
    output.stdout.to_str_lossy().trim().into()
}

fn docker(daemon: &str, arguments: &str) -> String {
    shell(Path::new("/"), &format!("docker --host unix://{} {arguments}", socket_of(daemon).display()))
}

fn assert_no_volume_is_left(project: &Project, daemon: &str) {
    let volumes = docker(daemon, "volume ls --format '{{.Labels}}'");
    assert!(!volumes.contains(project.path("").to_str().unwrap()), "{volumes}");
}

/// The test daemon, which here starts after `delay` and mishears one word as another of its length.
fn faulty_daemon(project: &Project, delay: Duration, [said, heard]: [&'static str; 2]) -> String {
    let socket = project.path(format!("{}.sock", fastrand::u32(..)));
    let listener = UnixListener::bind(&socket).unwrap();
    std::thread::spawn(move || {
        std::thread::sleep(delay);
        for client in listener.incoming().flatten() {
            let ends = [client, UnixStream::connect(socket_of("docker")).unwrap()];
            for (from, to) in [(0, 1), (1, 0)] {
                let [mut from, mut to] = [from, to].map(|end| ends[end].try_clone().unwrap());
                std::thread::spawn(move || {
                    let mut buffer = vec![0; 1 << 16];
                    while let Ok(length @ 1..) = from.read(&mut buffer)
                        && to.write_all(&buffer[..length].replace(said, heard)).is_ok()
                    {}
                    to.shutdown(Shutdown::Write)
                });
            }
        }
    });
    format!("unix://{}", socket.display())
}

#[test]
#[ignore = "needs Docker"]
fn a_sandbox_that_is_not_as_asked_is_an_error() {
    let project = project("docker", 0);
    let faults = [
        ([r#""Target":"/workspace""#, r#""Target":"/elsewhere""#], "/workspace/"),
        (
            [r#""Target":"/veridiff/agent""#, r#""Target":"/veridiff/aside""#],
            "/veridiff/agent/note is missing",
        ),
        ([r#""Target":"/some-data-file""#, r#""Target":"/workspace/.git""#], "/workspace/.git/"),
        (
            [r#""Target":"/some-data-file""#, r#""Target":"/veridiff/home/""#],
            "/veridiff/home cannot be written",
        ),
    ];
    for (fault, reason) in faults {
        let daemon = faulty_daemon(&project, Duration::ZERO, fault);
        let manifest = manifest("true", json!({ "mounts": ["files:/some-data-file"] }));
        assert_error(&project.run_with(manifest, |it| _ = it.env("DOCKER_HOST", daemon)), reason);
    }
}

#[test]
#[ignore = "needs Docker"]
fn doctor_is_not_ready_where_the_default_engine_is_broken() {
    let project = project("docker", 0);
    let daemon =
        faulty_daemon(&project, Duration::ZERO, [r#""Target":"/workspace""#, r#""Target":"/elsewhere""#]);
    let doctor = project.veridiff().arg("doctor").env("DOCKER_HOST", daemon).output().unwrap();
    assert!(!doctor.status.success() && doctor.stdout.contains_str("pass --engine embedded"), "{doctor:?}");
}

#[test]
#[ignore = "needs Docker"]
fn a_daemon_that_ignores_the_overlay_gets_a_copy() {
    let project = project("docker", 300);
    let daemon = faulty_daemon(&project, Duration::ZERO, ["DriverConfig", "NoSuchOption"]);
    let manifest = manifest("test -s many/7; test ! -e /veridiff/.overlay", json!({}));
    project.run_with(manifest, |it| _ = it.env("DOCKER_HOST", daemon)).assert_verdict("task", "complete");
}

#[test]
#[ignore = "needs Podman and the remote daemon"]
fn the_images_own_files_do_not_show_through_the_tree() {
    for (daemon, filler, user) in [("podman", 300, "root"), ("podman", 0, "1234"), ("remote", 0, "root")] {
        let project = project(daemon, filler);
        let image = if daemon == "podman" { "host" } else { "test/debian:1" };
        let mut task = json!({ "image": image, "workdir": "/var" });
        if user != "root" {
            task["user"] = user.into();
        }
        let script = "test -s README; test ! -e tmp; test ! -e many || grep -q '^overlay /var ' /proc/mounts";
        project.run(manifest(script, task)).assert_verdict("task", "complete");
        assert_no_volume_is_left(&project, daemon);
    }
}

#[test]
#[ignore = "needs the remote daemon"]
fn another_folder_at_the_same_path_is_never_taken_for_ours() {
    let project = project("remote", 0);
    project.write("data/table", "ours\n");
    project.write("single", "a file\n");
    let shared = tempfile::tempdir_in(services()).unwrap();
    let script = format!(
        r#"test "$(cat /data/table), $(cat /etc/single), $(cat /veridiff/agent/note)" = "ours, a file, the agent's own"
        test "$(stat -c %i /shared)" = {}
        if touch /data/new || touch /etc/single || touch /veridiff/agent/new; then exit 1; fi"#,
        shared.path().metadata().unwrap().ino()
    );
    let mounts = json!(["data:/data", "single:/etc/single", format!("{}:/shared", shared.path().display())]);
    let text = manifest(&script, json!({ "mounts": mounts }));
    project.run(&text).assert_verdict("task", "complete");

    // The daemon's /tmp gets a twin of the project, cache and all, with one file of the same size and age.
    let (ours, tmp) = (project.path(""), services().join("remote/tmp"));
    let twin = tmp.join(ours.strip_prefix("/tmp").unwrap());
    shell(
        &ours,
        &format!(
            "cp -a . {0}; echo THEM > {0}/data/table; touch -r data/table {0}/data/table",
            twin.display()
        ),
    );
    let run = project.run(&text);
    let on_host = project.run(manifest("true", json!({ "image": "host" })));
    let doctor = project.veridiff().args(["doctor", "--engine", "docker"]).output().unwrap();
    fs::remove_dir_all(twin).unwrap();

    run.assert_verdict("task", "complete");
    assert_error(&on_host, "which the Docker daemon cannot see; set `image`");
    assert!(
        doctor.status.success() && doctor.stdout.contains_str("each task needs an `image`"),
        "{doctor:?}"
    );
    assert_no_volume_is_left(&project, "remote");
}

#[test]
#[ignore = "needs Docker and Podman"]
fn a_filesystem_below_a_mount_is_there() {
    for daemon in ["docker", "podman"] {
        let project = project(daemon, 0);
        let script = "test -s '/data/a disk/table'; test -L '/data/a disk/up'; test ! -e '/data/a disk/pipe'";
        let run = project.run_with(manifest(script, json!({ "mounts": ["data:/data"] })), |command| {
            // In a namespace of its own, so the daemon sees the folder, and is sent what lies below.
            let mount = r#"mkdir -p 'data/a disk'; mount -t tmpfs none 'data/a disk'
                (cd 'data/a disk'; echo 1 > table; ln -s ../../../../bin/sh up; mkfifo pipe); exec "$0" "$@""#;
            let mut wrapped = Command::new("unshare");
            wrapped.args(["--mount", "sh", "-ec", mount]).arg(command.get_program()).args(command.get_args());
            wrapped.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
            wrapped.current_dir(project.path(""));
            *command = wrapped;
        });
        run.assert_verdict("task", "complete");
    }
}

#[test]
#[ignore = "needs Docker"]
fn a_runner_with_the_same_cache_path_keeps_its_containers() {
    let project = project("docker", 0);
    let (unseen, dead) = (project.path("cache/tmp/veridiff-unseen"), project.path("cache/tmp/veridiff-dead"));
    fs::create_dir_all(&dead).unwrap();
    let made = [unseen, dead].map(|owner| {
        let label = format!("--label veridiff.owner={} --label veridiff.cache=other", owner.display());
        let container =
            docker("docker", &format!("run -d --rm --network none {label} test/busybox:1 sleep 100"));
        [container, docker("docker", &format!("volume create {label}"))]
    });
    assert!(project.veridiff().arg("clean").output().unwrap().status.success());
    let left = docker("docker", "ps -q --no-trunc") + &docker("docker", "volume ls -q");
    docker("docker", &format!("rm -f {}", made[0][0]));
    docker("docker", &format!("volume rm -f {}", made[0][1]));
    assert_eq!(made.map(|both| both.map(|name| left.contains(&name))), [[true, true], [false, false]]);
}

/// As a user runs it: with no `--engine`, and no daemon but the one that `choose` names.
fn run_by_default(project: &Project, image: &str, choose: impl FnOnce(&mut Command)) -> Run {
    project.write("veridiff.yaml", manifest("true", json!({ "image": image })).to_string());
    let (mut command, out) = (project.veridiff(), project.path(format!("run-{}", fastrand::u32(..))));
    command
        .arg("run")
        .arg("--out")
        .arg(&out)
        .env_remove("DOCKER_HOST")
        .env("DOCKER_CONFIG", project.path("docker"));
    choose(&mut command);
    Run::new(command.output().unwrap(), out)
}

/// Returns the name of its folders.
fn use_context(project: &Project, host: &str) -> String {
    let id = hex::encode(Sha256::digest("mine"));
    project.write("docker/config.json", r#"{"currentContext": "mine"}"#);
    project.write(
        format!("docker/contexts/meta/{id}/meta.json"),
        json!({ "Endpoints": { "docker": { "Host": host } } }).to_string(),
    );
    id
}

#[track_caller]
fn assert_ran_on(run: &Run, engine: &str) {
    run.assert_verdict("task", "complete");
    let record: Value = serde_json::from_slice(&fs::read(run.folder.join("run.json")).unwrap()).unwrap();
    assert_eq!(record["engine"], engine, "{}", run.stderr);
}

#[test]
fn a_chosen_daemon_that_is_dead_is_named() {
    let project = project("embedded", 0);
    let dead = format!("unix://{}", project.path("dead.sock").display());
    use_context(&project, &dead);
    let choices = [
        ("DOCKER_HOST", &dead[..], "dead.sock"),
        ("DOCKER_HOST", "", "dead.sock"),
        ("DOCKER_CONTEXT", "typo", "`typo`"),
    ];
    for (variable, value, named) in choices {
        let run = run_by_default(&project, "host", |it| _ = it.env(variable, value));
        assert_ran_on(&run, "embedded");
        assert!(run.stderr.contains("not Docker") && run.stderr.contains(named), "{}", run.stderr);
    }
}

#[test]
#[ignore = "needs Docker"]
fn a_daemon_that_is_slow_to_wake_is_waited_for() {
    let project = project("embedded", 0);
    use_context(&project, &faulty_daemon(&project, Duration::from_secs(7), ["same", "same"]));
    assert_ran_on(&run_by_default(&project, "test/busybox:1", |_| {}), "docker");
}

#[test]
#[ignore = "needs the remote daemon"]
fn a_daemon_is_reached_by_tls() {
    let project = project("embedded", 0);
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let keys = project
        .path("docker/contexts/tls")
        .join(use_context(&project, &format!("tcp://127.0.0.1:{port}")))
        .join("docker");
    fs::create_dir_all(&keys).unwrap();
    shell(
        &keys,
        "new='openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes'
        $new -subj /CN=authority -keyout ca.key -out ca.pem
        $new -subj /CN=127.0.0.1 -CA ca.pem -CAkey ca.key -keyout key.pem -out cert.pem \
            -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1",
    );
    let relay = "import asyncio, ssl, sys
tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile='ca.pem')
tls.verify_mode = ssl.CERT_REQUIRED
tls.load_cert_chain('cert.pem', 'key.pem')
async def copy(source, sink):
    while data := await source.read(65536): sink.write(data)
    sink.close()
async def serve(asked, answers):
    answered, requests = await asyncio.open_unix_connection(sys.argv[2])
    await asyncio.gather(copy(asked, requests), copy(answered, answers), return_exceptions=True)
async def main(): await (await asyncio.start_server(serve, '127.0.0.1', sys.argv[1], ssl=tls)).serve_forever()
asyncio.run(main())";
    let mut server = Command::new("python3");
    server.args(["-c", relay, &port.to_string()]).arg(socket_of("remote")).current_dir(&keys);
    let mut server = server.spawn().unwrap();
    while TcpStream::connect(("127.0.0.1", port)).is_err() && server.try_wait().unwrap().is_none() {
        std::thread::sleep(Duration::from_millis(20));
    }
    let by_context = run_by_default(&project, "test/busybox:1", |_| {});
    let by_variables = run_by_default(&project, "test/busybox:1", |it| {
        it.env("DOCKER_HOST", format!("tcp://127.0.0.1:{port}"))
            .env("DOCKER_TLS_VERIFY", "1")
            .env("DOCKER_CERT_PATH", &keys);
    });
    server.kill().and_then(|()| server.wait()).unwrap();
    assert_ran_on(&by_context, "docker");
    assert_ran_on(&by_variables, "docker");
}

#[test]
#[ignore = "needs the remote daemon"]
fn a_daemon_is_reached_by_ssh() {
    let project = project("embedded", 0);
    let (here, sshd) = (project.path(""), services().join("remote/openssh/usr/sbin/sshd"));
    let (folder, sshd) = (here.display(), sshd.display());
    // A real server, on a pipe, with a /run of its own.
    let server = format!(
        "mount -t tmpfs none /run; mkdir /run/sshd; mount --bind {folder}passwd /etc/passwd
        exec {sshd} -i -f /dev/null -h {folder}key -o AuthorizedKeysFile={folder}key.pub -o StrictModes=no -o KexAlgorithms=curve25519-sha256"
    );
    project.write("server", server);
    project.write("passwd", format!("root::0:0::{folder}:/bin/sh\nsshd:x:99:99::/:/bin/false\n"));
    let settings = format!(
        "ProxyCommand unshare --mount sh {folder}server\nIdentityFile {folder}key\nUserKnownHostsFile {folder}known\n"
    );
    project.write("settings", settings);
    project.write("bin/ssh", format!("#!/bin/sh\nexec /usr/bin/ssh -F {folder}settings \"$@\"\n"));
    shell(&here, "chmod +x bin/ssh; ssh-keygen -q -t ed25519 -N '' -f key");
    let run = |image| {
        run_by_default(&project, image, |it| {
            it.env("DOCKER_HOST", format!("ssh://root@builder{}", socket_of("remote").display()));
            it.env("PATH", format!("{folder}bin:{}", std::env::var("PATH").unwrap()));
        })
    };
    let to_a_stranger = run("host").stderr;
    assert!(to_a_stranger.contains("Host key verification failed"), "{to_a_stranger}");
    shell(&here, "echo builder $(cat key.pub) > known");
    assert_ran_on(&run("test/busybox:1"), "docker");
}

#[test]
fn an_ordinary_user_renames_folders_of_a_large_tree() {
    let project = project("embedded", 300);
    // Unlike `mv`, none of these copies a folder that will not move.
    let script = r#"
        grep -q '^overlay /workspace ' /proc/mounts
        chmod 750 src/deep; ln -s deep src/link
        (cd many && git mv ../src/ ../lib)
        test "$(stat -c %a lib/deep) $(cat lib/link/main.txt)" = "750 main"
        python3 -c 'import os; os.rename("many", "lots", src_dir_fd=os.open(".", 0)); os.rename("/workspace/.git", "git")'
        mv lots many; mv git .git; git status; test "$(ls -A | xargs)" = ".git README lib many"
        "#;
    let run = project
        .run_with(manifest(script, json!({ "image": "host", "limits": { "disk": "2m" } })), |it| {
            without_root(&project, it)
        });
    run.assert_verdict("task", "complete");
    let changes = run.result("task")["changes"].as_array().unwrap().iter();
    let paths: Vec<_> = changes.map(|it| it["path"].as_str().unwrap()).collect();
    assert_eq!(paths, ["lib/deep/main.txt", "lib/link", "ok", "src/deep/main.txt"]);
}

#[test]
fn an_ordinary_users_shared_memory_counts_once() {
    let project = project("embedded", 0);
    let workers = |before: &str, each: &str| {
        format!("import os, time\n{before}\nfor _ in range(3): os.fork()\n{each}\ntime.sleep(1)")
    };
    let fill = "data = b'x' * (30 << 20)";
    let mut manifest = manifest(
        &format!("python3 -c \"{}\"", workers(fill, "")),
        json!({ "image": "host", "limits": { "memory": "128m" } }),
    );
    manifest["agents"]["apart"] =
        json!({ "run": ["python3", "-c", workers("", &format!("{fill}; time.sleep(60)"))] });
    let run = project.run_with(manifest, |it| without_root(&project, it));
    run.assert_verdict("agent", "complete");
    assert!(run.result("apart")["reason"].as_str().unwrap().contains("memory limit"));
}

#[test]
fn an_ordinary_users_brief_burst_of_processes_is_cut_off() {
    let project = project("embedded", 0);
    let reaped = "import os, time\nkids = []\ntry:\n  for _ in range(300): kids.append(os.posix_spawn('/bin/sleep', ['sleep', '9'], {}))\n\
        finally:\n  for kid in kids: os.kill(kid, 9); os.wait()";
    let mut manifest = manifest(
        "for i in $(seq 300); do /bin/true; done",
        json!({ "image": "host", "limits": { "pids": 16 } }),
    );
    manifest["agents"]["left"] = json!({ "run": "echo ok > ok; for i in $(seq 40); do sleep 9 & done" });
    manifest["agents"]["reaped"] = json!({ "run": format!("echo ok > ok; python3 -c \"{reaped}\"; true") });
    let run = project.run_with(manifest, |it| without_root(&project, it));
    run.assert_verdict("agent", "complete");
    for agent in ["left", "reaped"] {
        run.assert_verdict(agent, "partial");
        assert!(run.result(agent)["reason"].as_str().unwrap().contains("16 processes"));
    }
}
