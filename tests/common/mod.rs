//! Runs the real executable on projects made in a temporary folder.
#![allow(dead_code, unused_macros)]

use std::fs;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::Value;

pub const EXE: &str = env!("CARGO_BIN_EXE_veridiff");

/// Makes `NAME::embedded` and `NAME::docker` tests of each `fn NAME(engine: &str)`.
macro_rules! on_local_engines {
    ($($name:ident),* $(,)?) => {$(
        mod $name {
            #[test]
            fn embedded() {
                super::$name("embedded");
            }
            #[test]
            #[ignore = "needs Docker"]
            fn docker() {
                super::$name("docker");
            }
        }
    )*};
}

/// The same, with `NAME::kubernetes` too.
macro_rules! on_every_engine {
    ($($name:ident),* $(,)?) => {$(
        mod $name {
            #[test]
            fn embedded() {
                super::$name("embedded");
            }
            #[test]
            #[ignore = "needs Docker"]
            fn docker() {
                super::$name("docker");
            }
            #[test]
            #[ignore = "needs the test cluster"]
            fn kubernetes() {
                super::$name("kubernetes");
            }
        }
    )*};
}

/// Makes `podman::NAME` and `remote::NAME` tests, on the daemons of those names in `.ci/services.d`.
macro_rules! on_other_daemons {
    ($($name:ident),* $(,)?) => {
        mod podman {$(
            #[test]
            #[ignore = "needs Podman"]
            fn $name() {
                super::$name("podman");
            }
        )*}
        mod remote {$(
            #[test]
            #[ignore = "needs the remote daemon"]
            fn $name() {
                super::$name("remote");
            }
        )*}
    };
}

/// An image with a shell, git, Python and pytest's prerequisites that `engine` can run.
pub fn image(engine: &str) -> &'static str {
    if ["kubernetes", "remote"].contains(&engine) { "test/debian:1" } else { "host" }
}

/// Where `.ci/services` keeps what it installs and starts.
pub fn services() -> PathBuf {
    std::env::var_os("VERIDIFF_TEST_SERVICES").expect("$VERIDIFF_TEST_SERVICES is set by .ci/run").into()
}

pub fn socket_of(daemon: &str) -> PathBuf {
    services().join(daemon).join("socket")
}

pub struct Project {
    folder: tempfile::TempDir,
    engine: String,
    runs: AtomicUsize,
}

impl Project {
    /// `engine` may also be `podman` or `remote`, or `unprivileged`: the embedded one in a user namespace.
    pub fn new(engine: &str) -> Self {
        Self { folder: tempfile::tempdir().unwrap(), engine: engine.into(), runs: AtomicUsize::new(0) }
    }

    pub fn path(&self, relative: impl AsRef<Path>) -> PathBuf {
        self.folder.path().join(relative)
    }

    pub fn write(&self, relative: impl AsRef<Path>, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(relative);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    /// Writes the files into the git repository `name`, made if need be, and commits them.
    pub fn commit(&self, name: &str, files: &[(&str, &str)]) -> String {
        fs::create_dir_all(self.path(name)).unwrap();
        for (path, content) in files {
            self.write(Path::new(name).join(path), content);
        }
        git(&self.path(name), &["init", "-q", "-b", "main"]);
        git(&self.path(name), &["add", "-Af"]);
        git(&self.path(name), &["commit", "-q", "--allow-empty", "-m", "A commit"]);
        git(&self.path(name), &["rev-parse", "HEAD"])
    }

    /// The executable, in this folder, with a cache of its own and no ambient cluster.
    pub fn veridiff(&self) -> Command {
        let mut command = Command::new(EXE);
        match &self.engine[..] {
            "podman" | "remote" => {
                _ = command.env("DOCKER_HOST", format!("unix://{}", socket_of(&self.engine).display()))
            }
            "unprivileged" => {
                command = Command::new("unshare");
                command.args(["--map-root-user", EXE]);
            }
            _ => {}
        }
        command.current_dir(self.path("")).env("VERIDIFF_CACHE", self.path("cache"));
        command.env_remove("VERIDIFF_NOTIFY").env_remove("KUBERNETES_SERVICE_HOST");
        if self.engine == "kubernetes" {
            command.env("KUBECONFIG", services().join("cluster/kubeconfig"));
        } else {
            command.env("KUBECONFIG", self.path("no-kubeconfig"));
        }
        command
    }

    /// Runs a manifest, given as YAML or JSON text. `$IMAGE` stands for [`image`].
    pub fn run(&self, manifest: impl ToString) -> Run {
        self.run_with(manifest, |_| {})
    }

    pub fn run_with(&self, manifest: impl ToString, adjust: impl FnOnce(&mut Command)) -> Run {
        let (mut command, folder) = self.run_command(manifest);
        adjust(&mut command);
        Run::new(command.output().unwrap(), folder)
    }

    /// The `run` command for a manifest, not yet started, and its run folder.
    pub fn run_command(&self, manifest: impl ToString) -> (Command, PathBuf) {
        let mut manifest = manifest.to_string();
        if self.engine == "kubernetes" && !manifest.contains("kubernetes") {
            // This only saves the probe's pods: the test cluster does enforce `network: none`.
            let waiver = r#""kubernetes": {"allow_open_network": true}"#;
            manifest = match manifest.strip_prefix('{') {
                Some(rest) => format!("{{{waiver}, {rest}"),
                None => format!("{manifest}\n{waiver}\n"),
            };
        }
        let manifest = self.write("veridiff.yaml", manifest.replace("$IMAGE", image(&self.engine)));
        let folder = self.path(format!("run-{}", self.runs.fetch_add(1, Ordering::Relaxed)));
        let mut command = self.veridiff();
        let engine = match &self.engine[..] {
            "podman" | "remote" => "docker",
            "unprivileged" => "embedded",
            engine => engine,
        };
        command.arg("run").arg(manifest).args(["--engine", engine, "--out"]).arg(&folder);
        (command, folder)
    }
}

pub struct Run {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
    pub folder: PathBuf,
    pub results: Vec<Value>,
}

impl Run {
    pub fn new(output: Output, folder: PathBuf) -> Self {
        let lines = fs::read_to_string(folder.join("results.jsonl")).unwrap_or_default();
        Self {
            code: output.status.code(),
            stdout: String::from_utf8_lossy(&output.stdout).into(),
            stderr: String::from_utf8_lossy(&output.stderr).into(),
            results: lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect(),
            folder,
        }
    }

    /// The first result whose task or agent is called `name`.
    pub fn result(&self, name: &str) -> &Value {
        let found = self.results.iter().find(|result| result["task"] == name || result["agent"] == name);
        found.unwrap_or_else(|| panic!("no result for {name}:\n{}\n{}", self.stdout, self.stderr))
    }

    pub fn findings(&self, name: &str) -> Vec<&str> {
        let findings = self.result(name)["findings"].as_array().unwrap();
        findings.iter().map(|finding| finding["code"].as_str().unwrap()).collect()
    }

    pub fn trial_file(&self, name: &str, file: &str) -> PathBuf {
        self.folder.join(self.result(name)["dir"].as_str().unwrap()).join(file)
    }

    pub fn agent_log(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.trial_file(name, "agent.log")).unwrap_or_default()).into()
    }

    #[track_caller]
    pub fn assert_verdict(&self, name: &str, verdict: &str) {
        let result = self.result(name);
        assert_eq!(result["verdict"], verdict, "{name}: {result:#}\n{}", self.agent_log(name));
    }
}

/// Has root run it as an ordinary user.
pub fn without_root(project: &Project, command: &mut Command) {
    if rustix::process::geteuid().is_root() {
        let given = Command::new("chown").args(["-R", "4321:4321"]).arg(project.path("")).status();
        assert!(given.unwrap().success());
        // The executable may lie in a folder that only root can enter.
        let mut theirs = Command::new(project.path("veridiff"));
        fs::copy(EXE, theirs.get_program()).unwrap();
        theirs.args(command.get_args()).current_dir(project.path(""));
        for (name, value) in command.get_envs() {
            match value {
                Some(value) => theirs.env(name, value),
                None => theirs.env_remove(name),
            };
        }
        theirs.uid(4321).gid(4321).env("HOME", project.path(""));
        *command = theirs;
    }
}

pub fn git(folder: &Path, arguments: &[&str]) -> String {
    let output = Command::new("git")
        .current_dir(folder)
        .env("GIT_CONFIG_GLOBAL", "/dev/null")
        .args(["-c", "user.name=test", "-c", "user.email=test@example.org"])
        .args(arguments)
        .output()
        .unwrap();
    assert!(output.status.success(), "git {arguments:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).trim().into()
}
