//! Agents that wait until the test lets them go on, so that a fault lands at a known moment.

use std::fs;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::common::{Project, Run};

/// Tasks `t0`, `t1`, …. Each agent waits for the file `gate/TASK` or `gate/all`, then solves its task.
pub fn manifest(project: &Project, tasks: usize) -> Value {
    fs::create_dir_all(project.path("gate")).unwrap();
    let script = format!(
        "until [ -e /gate/$VERIDIFF_TASK ] || [ -e /gate/all ]; do sleep 0.05; done; \
         echo $VERIDIFF_SESSION > answer # {}",
        marker(project)
    );
    json!({
        "agents": {"waiter": {"run": script}},
        "defaults": {
            "repo": "repo", "prompt": "Answer.", "mounts": ["gate:/gate"], "timeout": "3m",
            "checks": [{"file": "answer"}],
        },
        "tasks": (0..tasks).map(|n| json!({"id": format!("t{n}")})).collect::<Vec<_>>(),
    })
}

pub fn open(project: &Project, task: &str) {
    project.write(format!("gate/{task}"), "");
}

fn marker(project: &Project) -> String {
    format!("waiting in {}", project.path("").display())
}

pub fn agent_is_alive(project: &Project) -> bool {
    let marker = marker(project);
    let mut commands =
        fs::read_dir("/proc").unwrap().flatten().flat_map(|entry| fs::read(entry.path().join("cmdline")));
    commands.any(|command| String::from_utf8_lossy(&command).contains(&marker))
}

pub fn finished(project: &Project) -> usize {
    fs::read_to_string(project.path("run-0/results.jsonl")).unwrap_or_default().matches('\n').count()
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(120);
    while !holds() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(50));
    }
}

/// A runner in the background, killed if the test ends first.
pub struct Runner(Option<Child>);

impl Runner {
    /// In a process group of its own, as a shell would start it.
    pub fn start(command: &mut Command) -> Self {
        let command = std::os::unix::process::CommandExt::process_group(command, 0);
        Self(Some(command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()))
    }

    /// To the whole group, as a terminal does.
    pub fn signal(&self, signal: rustix::process::Signal) {
        let group = rustix::process::Pid::from_child(self.0.as_ref().unwrap());
        rustix::process::kill_process_group(group, signal).unwrap();
    }

    /// The process that forks the keepers of its embedded sandboxes, and those of them that have none now.
    pub fn builder_and_idle_keepers(&self) -> Vec<rustix::process::Pid> {
        let builder = children(self.0.as_ref().unwrap().id() as i32, "__enter")[0];
        let idle = children(builder, "__enter").into_iter().filter(|keeper| children(*keeper, "").is_empty());
        idle.chain([builder]).filter_map(rustix::process::Pid::from_raw).collect()
    }

    pub fn wait(mut self, project: &Project, folder: &str) -> Run {
        Run::new(self.0.take().unwrap().wait_with_output().unwrap(), project.path(folder))
    }
}

fn children(parent: i32, argument: &str) -> Vec<i32> {
    let is_one = |pid: &i32| {
        let read = |file| fs::read_to_string(format!("/proc/{pid}/{file}")).unwrap_or_default();
        read("cmdline").contains(argument) && read("status").contains(&format!("PPid:\t{parent}\n"))
    };
    let pids =
        fs::read_dir("/proc").unwrap().flatten().filter_map(|it| it.file_name().to_str()?.parse().ok());
    pids.filter(is_one).collect()
}

impl Drop for Runner {
    fn drop(&mut self) {
        if let Some(child) = &mut self.0 {
            let _ = child.kill();
            let _ = child.wait();
        }
    }
}

#[track_caller]
pub fn assert_nothing_is_left(project: &Project, engine: &str) {
    let folder = project.path("").display().to_string();
    assert!(!agent_is_alive(project), "an agent is still running");
    let scratch: Vec<_> = fs::read_dir(project.path("cache/tmp")).unwrap().flatten().collect();
    assert!(scratch.is_empty(), "{scratch:?}");
    assert!(!fs::read_to_string("/proc/self/mountinfo").unwrap().contains(&folder), "a mount is left");
    if engine == "docker" {
        let listing = ["ps", "--all", "--no-trunc", "--format", "{{.Labels}} {{.Mounts}}"];
        let containers = Command::new("docker").args(listing).output().unwrap();
        assert!(containers.status.success());
        assert!(!String::from_utf8_lossy(&containers.stdout).contains(&folder), "a container is left");
    }
}
