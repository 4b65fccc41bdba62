//! `deliver.then`: the user's own command, on the host, after the push.
//!
//! Opening a pull request must happen once, so the command does not end with the runner. A shell
//! around it holds a lock on the status file and writes the status there, for `resume` to find.

use std::ffi::OsString;
use std::fs::{self, File, TryLockError};
use std::io::{Read, Seek};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::time::timeout;

use super::{commit, one_line};
use crate::error::{Context, Problem, Result, blocking_here};
use crate::judge::{Delivery, TrialResult};
use crate::manifest::{Command, Repo, Task};
use crate::secrets::{Secrets, cut_after, without_credentials};

const STATUS: &str = "then.status";
const LOG: &str = "then.log";
/// Its input is the locked status file, which the command itself does not get.
const RECORDER: &str = r#""$@" </dev/null; echo $? >&0"#;
const LONGEST: Duration = Duration::from_secs(10 * 60);
const LOG_BYTES: u64 = 1 << 20;
/// At four bytes each, this still fits the system's limit for one variable.
const VALUE_CHARS: usize = 30_000;

pub struct Then<'a> {
    pub command: &'a Command,
    pub task: &'a Task,
    pub result: &'a TrialResult,
    pub delivery: &'a Delivery,
    /// The manifest's folder.
    pub workdir: &'a Path,
    /// The trial's.
    pub folder: &'a Path,
    pub secrets: &'a Secrets,
}

impl Then<'_> {
    /// Runs the command, unless it has succeeded before.
    pub async fn run(&self) -> Result<()> {
        let file = self.folder.join(STATUS);
        let too_long = |_| Problem::new("`deliver.then` did not end within 10 minutes");
        let status_file = timeout(LONGEST, locked(&file)).await.map_err(too_long)??;
        let status = || blocking_here(|| fs::read_to_string(&file)).unwrap_or_default().trim().to_owned();
        if status() == "0" {
            return Ok(());
        }
        let (output, mut child) = blocking_here(|| self.start(status_file))
            .context(|| format!("cannot start `deliver.then` in {}", self.workdir.display()))?;
        let ended = timeout(LONGEST, child.wait()).await;
        if let Some(group) = child.id().and_then(|id| Pid::from_raw(id.cast_signed())) {
            let _ = kill_process_group(group, Signal::KILL);
        }
        let printed = blocking_here(|| self.keep(output));
        ended.map_err(too_long)??;
        let ending = match status().as_str() {
            "0" => return Ok(()),
            "" => "was killed".into(),
            status => format!("exited with status {status}"),
        };
        let printed = printed.unwrap_or_default();
        let last = printed.lines().rfind(|line| !line.trim().is_empty());
        let last = last.map(|line| format!(": {}", one_line(line, 300))).unwrap_or_default();
        Err(Problem::new(format!("the commit was pushed, but `deliver.then` {ending}{last}"))
            .help(format!("see the trial's {LOG}; `veridiff resume` tries it again")))
    }

    /// The output goes to a file with no name, since it is not masked yet.
    fn start(&self, status_file: File) -> Result<(File, tokio::process::Child)> {
        status_file.set_len(0)?;
        let output = tempfile::tempfile()?;
        let mut command = std::process::Command::new("/bin/sh");
        command.args(["-c", RECORDER, "then"]).args(self.command.argv());
        command.current_dir(self.workdir).envs(self.variables()).process_group(0);
        command.stdin(status_file).stdout(output.try_clone()?).stderr(output.try_clone()?);
        Ok((output, tokio::process::Command::from(command).spawn()?))
    }

    fn variables(&self) -> Vec<(&'static str, OsString)> {
        let message = commit::message(self.task);
        let repo = match &self.task.repo {
            Repo::Path(path) => path.to_string_lossy().into(),
            Repo::Url(url) => without_credentials(url),
            Repo::Image => String::new(),
        };
        let texts = [
            ("VERIDIFF_TASK", self.task.id.as_str()),
            ("VERIDIFF_TRIAL", &self.result.trial),
            ("VERIDIFF_COMMIT", &self.delivery.commit),
            ("VERIDIFF_BRANCH", &self.delivery.branch),
            ("VERIDIFF_REMOTE", &self.delivery.remote),
            ("VERIDIFF_REPO", &repo),
            ("VERIDIFF_TITLE", message.lines().next().unwrap_or_default()),
            ("VERIDIFF_PROMPT", &self.secrets.mask_text(&self.task.prompt)),
            ("VERIDIFF_REASON", &self.result.reason),
            ("VERIDIFF_MESSAGE", &self.result.message),
        ];
        let texts = texts.map(|(name, text)| (name, cut_after(&text.replace('\0', ""), VALUE_CHARS).into()));
        texts.into_iter().chain([("VERIDIFF_TRIAL_DIR", self.folder.into())]).collect()
    }

    fn keep(&self, mut output: File) -> Result<String> {
        let mut printed = Vec::new();
        output.rewind()?;
        output.take(LOG_BYTES).read_to_end(&mut printed)?;
        let printed = self.secrets.mask_shortened(&printed);
        fs::write(self.folder.join(LOG), &printed)?;
        Ok(String::from_utf8_lossy(&printed).into())
    }
}

/// Waits for a command that an earlier runner left behind.
async fn locked(path: &Path) -> Result<File> {
    let writing = || format!("cannot write {}", path.display());
    let file = blocking_here(|| File::options().create(true).append(true).open(path)).context(writing)?;
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(file),
            Err(TryLockError::WouldBlock) => tokio::time::sleep(Duration::from_millis(100)).await,
            Err(TryLockError::Error(error)) => return Err(error).context(writing),
        }
    }
}
