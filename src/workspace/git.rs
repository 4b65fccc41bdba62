//! Runs the git program so that it never prompts, and no setting of the caller's changes what it does.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::sync::LazyLock;
use std::time::Duration;

use rustix::fs::{Access, access};
use rustix::process::{Pid, Signal, kill_process_group, setsid};
use tokio::io::AsyncWriteExt;

use crate::error::{Problem, Result};
use crate::secrets::without_credentials;

const TIME_LIMIT: Duration = Duration::from_secs(600);
const LONGEST_COMPLAINT: usize = 600;

const SETTINGS: [&str; 10] = [
    // Nothing runs but the command itself.
    "core.hooksPath=/dev/null",
    "core.fsmonitor=false",
    "gc.auto=0",
    "maintenance.auto=false",
    "push.followTags=false",
    "submodule.recurse=false",
    // A stalled transfer is given up.
    "http.lowSpeedLimit=1",
    "http.lowSpeedTime=60",
    // Else git keeps every pack that it reads in memory.
    "core.packedGitLimit=128m",
    "core.packedGitWindowSize=32m",
];

/// Set inside a git hook, these would point every command at the caller's repository.
const PLACES: &str =
    "DIR WORK_TREE INDEX_FILE OBJECT_DIRECTORY COMMON_DIR NAMESPACE ALTERNATE_OBJECT_DIRECTORIES";

/// For `.git/info/attributes`: files keep their very bytes, whatever `.gitattributes` says.
pub const NO_CONVERSION: &str = "* -text -eol -ident -filter -working-tree-encoding\n";

/// By its full path, because a search of a changed `PATH` makes the runner fork, and copy its page tables.
static PROGRAM: LazyLock<PathBuf> = LazyLock::new(|| {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let is_program =
        |file: &PathBuf| file.is_absolute() && file.is_file() && access(file, Access::EXEC_OK).is_ok();
    std::env::split_paths(&path).map(|folder| folder.join("git")).find(is_program).unwrap_or("git".into())
});

/// One command. `run`, `line` and `fed` block their thread; `bytes` and `text` are for the runtime.
pub struct Git {
    command: Command,
    input: Vec<u8>,
    time_limit: Duration,
}

impl Git {
    /// With the user's settings and credentials, which reaching a remote needs. Never for a command
    /// that writes files.
    pub fn as_user(folder: &Path) -> Self {
        let mut command = Command::new(&*PROGRAM);
        for place in PLACES.split(' ') {
            command.env_remove(format!("GIT_{place}"));
        }
        command.current_dir(folder).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command.envs([("GIT_TERMINAL_PROMPT", "0"), ("GIT_OPTIONAL_LOCKS", "0"), ("LC_ALL", "C")]);
        command.envs([("GCM_INTERACTIVE", "never"), ("SSH_ASKPASS_REQUIRE", "never")]);
        command.env_remove("SSH_ASKPASS").args(SETTINGS.iter().flat_map(|setting| ["-c", setting]));
        Self { command, input: Vec::new(), time_limit: TIME_LIMIT }
    }

    /// For a question to a repository that the manifest names, whoever owns it.
    pub fn asking(folder: &Path) -> Self {
        Self::as_user(folder).args(["-c", "safe.directory=*"])
    }

    /// With no settings but git's own, so that no attribute can name a program to run, and with no
    /// repository above `folder`.
    pub fn isolated(folder: &Path) -> Self {
        // A Mac's git would respell accented names.
        let mut git =
            Self::as_user(folder).args(["-c", "core.fsync=none", "-c", "core.precomposeUnicode=false"]);
        let command = git.command.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        command.envs([("GIT_CONFIG_GLOBAL", "/dev/null"), ("GIT_CONFIG_NOSYSTEM", "1")]);
        command.envs([("GIT_ATTR_NOSYSTEM", "1"), ("GIT_TERMINAL_PROMPT", "0"), ("LC_ALL", "C")]);
        command.envs(folder.parent().map(|parent| ("GIT_CEILING_DIRECTORIES", parent)));
        git
    }

    /// Settings that may hold a secret: their values reach neither the disk, the log nor the process list.
    pub fn secret_settings(mut self, settings: &[(String, OsString)]) -> Self {
        for (index, (key, value)) in settings.iter().enumerate() {
            let variable = format!("VERIDIFF_GIT_SETTING_{index}");
            self.command.arg(format!("--config-env={key}={variable}")).env(variable, value);
        }
        self
    }

    pub fn arg(self, argument: impl AsRef<OsStr>) -> Self {
        self.args([argument])
    }

    pub fn args(mut self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.command.args(arguments);
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    pub fn input(mut self, input: impl Into<Vec<u8>>) -> Self {
        self.input = input.into();
        self
    }

    pub fn output_to(mut self, file: File) -> Self {
        self.command.stdout(file);
        self
    }

    /// For `bytes` and `text`.
    pub fn within(mut self, time_limit: Duration) -> Self {
        self.time_limit = time_limit;
        self
    }

    /// What it printed, or its complaint.
    pub fn run(mut self) -> Result<Vec<u8>> {
        self.log();
        if self.input.is_empty() {
            return outcome(self.command.stdin(Stdio::null()).output().map_err(not_started)?);
        }
        let mut child = self.command.spawn().map_err(not_started)?;
        let (mut stdin, input) = (child.stdin.take().expect("stdin is piped"), self.input);
        let (ended, sent) = std::thread::scope(|scope| {
            let feeding = scope.spawn(move || stdin.write_all(&input));
            (child.wait_with_output(), feeding.join().expect("feeding git does not panic"))
        });
        // A git that stops reading says why in its status.
        let printed = outcome(ended?)?;
        Ok(sent.map(|()| printed)?)
    }

    pub fn line(self) -> Result<String> {
        self.run().map(|printed| as_line(&printed))
    }

    pub async fn text(self) -> Result<String> {
        self.bytes().await.map(|printed| as_line(&printed))
    }

    /// As `run`, but git ends with the future that started it, or at the time limit.
    pub async fn bytes(mut self) -> Result<Vec<u8>> {
        self.log();
        // SAFETY: setsid is async-signal-safe. Without a terminal, ssh has nowhere to ask.
        unsafe { self.command.pre_exec(|| Ok(setsid().map(drop)?)) };
        let mut child = tokio::process::Command::from(self.command).spawn().map_err(not_started)?;
        let mut group = KillOnDrop(child.id().and_then(|id| Pid::from_raw(id as i32)));
        let mut stdin = child.stdin.take().expect("stdin is piped");
        let feed = async move { stdin.write_all(&self.input).await.ok() };
        let finished = async { tokio::join!(feed, child.wait_with_output()).1 };
        let Ok(ended) = tokio::time::timeout(self.time_limit, finished).await else {
            let limit = humantime::format_duration(self.time_limit);
            return Err(Problem::new(format!("git got no answer within {limit}")));
        };
        group.0 = None;
        outcome(ended?)
    }

    fn log(&self) {
        let words = self.command.get_args().skip(2 * SETTINGS.len()).map(OsStr::to_string_lossy);
        let folder = self.command.get_current_dir().map(Path::display);
        tracing::debug!(?folder, "git {}", without_credentials(&words.collect::<Vec<_>>().join(" ")));
    }
}

/// Git's helpers (ssh, remote-https) are in its process group.
struct KillOnDrop(Option<Pid>);

impl Drop for KillOnDrop {
    fn drop(&mut self) {
        if let Some(group) = self.0 {
            // Unlike KILL, TERM lets a local remote take its lock files away.
            let _ = kill_process_group(group, Signal::TERM);
        }
    }
}

fn not_started(error: io::Error) -> Problem {
    let problem = Problem::new(format!("cannot run git: {error}"));
    if error.kind() == io::ErrorKind::NotFound { problem.help("install git") } else { problem }
}

fn as_line(printed: &[u8]) -> String {
    String::from_utf8_lossy(printed).trim_end_matches('\n').into()
}

fn outcome(ended: Output) -> Result<Vec<u8>> {
    if ended.status.success() {
        return Ok(ended.stdout);
    }
    let said = without_credentials(&String::from_utf8_lossy(&ended.stderr));
    let lines = said.split(char::is_control).map(str::trim);
    let lines = lines.filter(|line| !line.is_empty() && !line.starts_with("hint:"));
    let lines: Vec<_> =
        lines.map(|line| line.trim_start_matches("fatal: ").trim_start_matches("error: ")).collect();
    let said = lines.join("; ");
    let problem = Problem::new(match &said[..said.floor_char_boundary(LONGEST_COMPLAINT)] {
        "" => format!("git ended with {}", ended.status),
        said => format!("git: {said}"),
    });
    // Killed, as by the terminal's Ctrl-C.
    Err(if ended.status.code().is_none() { problem.transient() } else { problem })
}

/// The fields of git's `-z` output.
pub fn fields(output: &[u8]) -> impl Iterator<Item = &[u8]> {
    output.split(|byte| *byte == 0).filter(|field| !field.is_empty())
}

pub fn path_of(field: &[u8]) -> &Path {
    Path::new(<OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(field))
}

/// Paths as git reads them with `-z`.
pub fn joined<'a>(paths: impl IntoIterator<Item = &'a PathBuf>) -> Vec<u8> {
    paths
        .into_iter()
        .flat_map(|path| path.as_os_str().as_encoded_bytes().iter().copied().chain([0]))
        .collect()
}

/// The least that git takes for a repository, at less cost than `git init`.
pub fn make_empty_repository(git_folder: &Path) -> io::Result<()> {
    for part in ["objects", "refs"] {
        std::fs::create_dir_all(git_folder.join(part))?;
    }
    std::fs::write(git_folder.join("HEAD"), "ref: refs/heads/main\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_git_that_never_ends_is_given_up_on() {
        let git = Git::isolated(Path::new("/")).args(["-c", "alias.stall=!sleep 600", "stall"]);
        let problem = git.within(Duration::from_millis(100)).text().await.unwrap_err();
        assert_eq!(problem.message, "git got no answer within 100ms");
    }
}
