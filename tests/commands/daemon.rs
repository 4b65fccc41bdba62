//! A Docker daemon that is dead, restarts or hangs, played by a socket of the test's own.

use std::io::{Read, Write};
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use bstr::ByteSlice;

use crate::common::Project;
use crate::gate::{self, Runner, assert_nothing_is_left, wait_until};
use crate::{assert_exit, assert_says, count, finish, project};

/// Passes connections on to the real daemon.
#[derive(Default)]
struct Proxy {
    down: AtomicBool,
    hung: AtomicBool,
    /// Each is answered as the daemon answers when the registry limits them.
    pulls: AtomicUsize,
    connections: Mutex<Vec<UnixStream>>,
}

impl Proxy {
    fn start(project: &Project) -> Arc<Self> {
        let daemon = std::env::var("DOCKER_HOST").unwrap_or("unix:///var/run/docker.sock".into());
        let daemon = PathBuf::from(daemon.strip_prefix("unix://").expect("a local daemon"));
        let listener = UnixListener::bind(project.path("docker.sock")).unwrap();
        let proxy = Arc::new(Self::default());
        let serving = proxy.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten().filter(|_| !serving.down.load(SeqCst)) {
                let ends = [client, UnixStream::connect(&daemon).unwrap()];
                for (from, to) in [(0, 1), (1, 0)] {
                    let [from, to] = [from, to].map(|end| ends[end].try_clone().unwrap());
                    let relaying = serving.clone();
                    thread::spawn(move || relaying.relay(from, to));
                }
                serving.connections.lock().unwrap().extend(ends);
            }
        });
        proxy
    }

    fn relay(&self, mut from: UnixStream, mut to: UnixStream) {
        let mut buffer = [0; 16384];
        while let Ok(length @ 1..) = from.read(&mut buffer) {
            wait_until("the hang is over", || !self.hung.load(SeqCst));
            if buffer[..length].starts_with(b"POST ") && buffer[..length].contains_str("fromImage=") {
                self.pulls.fetch_add(1, SeqCst);
                let body = r#"{"message": "toomanyrequests: You have reached your pull rate limit."}"#;
                let head = "HTTP/1.1 500 Error\r\ncontent-type: application/json\r\ncontent-length";
                write!(from, "{head}: {}\r\n\r\n{body}", body.len()).unwrap();
            } else if to.write_all(&buffer[..length]).is_err() {
                break;
            }
        }
        let _ = to.shutdown(Shutdown::Write);
    }

    fn hang_up(&self) {
        self.connections.lock().unwrap().drain(..).for_each(|end| _ = end.shutdown(Shutdown::Both));
    }
}

fn address(project: &Project) -> String {
    format!("unix://{}", project.path("docker.sock").display())
}

/// Returns once the first of two agents is at work.
fn start(project: &Project, patience: &str) -> Runner {
    let (mut command, _) = project.run_command(gate::manifest(project, 2));
    command
        .args(["--jobs", "1"])
        .env("DOCKER_HOST", address(project))
        .env("VERIDIFF_ENGINE_TIMEOUT", patience);
    let runner = Runner::start(&mut command);
    wait_until("an agent works", || gate::agent_is_alive(project));
    runner
}

#[test]
fn a_dead_daemon_gives_errors_with_the_remedy() {
    let project = project("docker");
    let manifest = gate::manifest(&project, 2);
    let run = project.run_with(manifest, |command| _ = command.env("DOCKER_HOST", address(&project)));
    assert_exit(&run, 3);
    assert_eq!(count(&run, "error"), 2);
    assert_says(run.result("t0")["reason"].as_str().unwrap(), &["Docker", "embedded"]);

    gate::open(&project, "all");
    let resumed =
        finish(project.veridiff().args(["resume", "run-0", "--engine", "embedded"]), &project, "run-0");
    assert_exit(&resumed, 0);
}

#[test]
#[ignore = "needs Docker"]
fn a_restart_of_the_daemon_costs_no_trial() {
    let project = project("docker");
    let proxy = Proxy::start(&project);
    let runner = start(&project, "60");
    proxy.down.store(true, SeqCst);
    proxy.hang_up();
    // Longer than the pauses between tries, which alone would not outlast it.
    thread::sleep(Duration::from_secs(4));
    gate::open(&project, "all");
    proxy.down.store(false, SeqCst);
    let run = runner.wait(&project, "run-0");
    assert_exit(&run, 0);
    assert_says(&run.stderr, &["trying t0--waiter again"]);
    assert_nothing_is_left(&project, "docker");
}

#[test]
#[ignore = "needs Docker"]
fn a_hang_of_the_daemon_costs_no_trial() {
    let project = project("docker");
    let proxy = Proxy::start(&project);
    let runner = start(&project, "5");
    proxy.hung.store(true, SeqCst);
    thread::sleep(Duration::from_secs(10));
    gate::open(&project, "all");
    proxy.hung.store(false, SeqCst);
    let run = runner.wait(&project, "run-0");
    assert_exit(&run, 0);
    assert_says(&run.stderr, &["trying t0--waiter again"]);
    assert_nothing_is_left(&project, "docker");
}

#[test]
#[ignore = "needs Docker"]
fn a_pull_that_the_registry_limits_is_tried_again() {
    let project = project("docker");
    let proxy = Proxy::start(&project);
    let mut manifest = gate::manifest(&project, 1);
    manifest["tasks"][0]["image"] = "localhost:1/limited:1".into();
    let run = project.run_with(manifest, |command| {
        command.args(["--wait", "0"]).env("DOCKER_HOST", address(&project));
    });
    assert_says(run.result("t0")["reason"].as_str().unwrap(), &["limits pulls"]);
    assert_eq!(proxy.pulls.load(SeqCst), 3);
}
