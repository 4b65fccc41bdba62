//! Runs git so that it can neither prompt nor hang, and ends with the future that started it.

use std::ffi::{OsStr, OsString};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group, setsid};
use tokio::io::AsyncWriteExt;

use super::one_line;
use crate::error::{Context, Problem, Result};
use crate::workspace::git::{self, without_credentials};

const TIME_LIMIT: Duration = Duration::from_secs(600);

/// Nothing pushed but the one commit, and no waiting on a stalled transfer.
const QUIET: [&str; 4] =
    ["push.followTags=false", "submodule.recurse=false", "http.lowSpeedLimit=1", "http.lowSpeedTime=60"];

pub struct Git {
    command: std::process::Command,
    input: Vec<u8>,
    time_limit: Duration,
}

impl Git {
    /// With no configuration, so that no attribute can name a filter or a merge driver to run.
    pub fn isolated(folder: &Path) -> Self {
        Self::new(git::command(folder))
    }

    /// With the user's configuration and credentials. Never for a command that touches files.
    pub fn as_user(folder: &Path) -> Self {
        Self::new(git::user_command(folder))
    }

    fn new(mut command: std::process::Command) -> Self {
        command.args(QUIET.iter().flat_map(|setting| ["-c", setting]));
        command
            .envs([("GCM_INTERACTIVE", "never"), ("SSH_ASKPASS_REQUIRE", "never")])
            .env_remove("SSH_ASKPASS");
        // SAFETY: setsid is async-signal-safe. Without a terminal, ssh has nowhere to ask.
        unsafe { command.pre_exec(|| Ok(setsid().map(drop)?)) };
        Self { command, input: Vec::new(), time_limit: TIME_LIMIT }
    }

    /// Settings that may hold a secret: their values reach neither the disk nor the process list.
    pub fn secret_settings(mut self, settings: &[(String, OsString)]) -> Self {
        for (index, (key, value)) in settings.iter().enumerate() {
            let variable = format!("VERIDIFF_GIT_SETTING_{index}");
            self.command.arg(format!("--config-env={key}={variable}")).env(variable, value);
        }
        self
    }

    pub fn args(mut self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.command.args(arguments);
        self
    }

    pub fn input(mut self, input: impl Into<Vec<u8>>) -> Self {
        self.input = input.into();
        self
    }

    pub fn within(mut self, time_limit: Duration) -> Self {
        self.time_limit = time_limit;
        self
    }

    pub async fn text(self) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.bytes().await?).trim_end_matches('\n').to_owned())
    }

    pub async fn bytes(self) -> Result<Vec<u8>> {
        let mut command = tokio::process::Command::from(self.command);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().context(|| "cannot start git")?;
        let mut group = KillOnDrop(child.id().and_then(|id| Pid::from_raw(id as i32)));
        let mut stdin = child.stdin.take().expect("stdin is piped");
        // A git that stops reading says why in its status.
        let feed = async move { stdin.write_all(&self.input).await.ok() };
        let finished = async { tokio::join!(feed, child.wait_with_output()).1 };
        let Ok(output) = tokio::time::timeout(self.time_limit, finished).await else {
            let limit = humantime::format_duration(self.time_limit);
            return Err(Problem::new(format!("git got no answer within {limit}")));
        };
        group.0 = None;
        let output = output?;
        if output.status.success() {
            return Ok(output.stdout);
        }
        let said = without_credentials(&String::from_utf8_lossy(&output.stderr));
        let lines: Vec<&str> = said.lines().filter(|line| !line.starts_with("hint:")).collect();
        Err(Problem::new(match one_line(&lines.join("\n"), 600) {
            cause if cause.is_empty() => format!("git ended with {}", output.status),
            cause => cause,
        }))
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

/// The fields of git's `-z` output.
pub fn fields(output: &[u8]) -> impl Iterator<Item = &[u8]> {
    output.split(|byte| *byte == 0).filter(|field| !field.is_empty())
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
