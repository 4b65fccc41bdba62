//! Starts the git program so that no setting of the caller's changes what it does.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;

use rustix::fs::{Access, access};

use crate::error::{Problem, Result};

/// By its full path, because a search of a changed `PATH` makes the runner fork, and copy its page tables.
static PROGRAM: LazyLock<PathBuf> = LazyLock::new(|| {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let is_program =
        |file: &PathBuf| file.is_absolute() && file.is_file() && access(file, Access::EXEC_OK).is_ok();
    std::env::split_paths(&path).map(|folder| folder.join("git")).find(is_program).unwrap_or("git".into())
});

/// With the user's settings, which reaching a remote needs. It never prompts.
pub fn user_command(folder: &Path) -> Command {
    let mut git = Command::new(&*PROGRAM);
    // Set inside a git hook, these would point every command at the caller's repository.
    for place in "DIR WORK_TREE INDEX_FILE OBJECT_DIRECTORY COMMON_DIR NAMESPACE ALTERNATE_OBJECT_DIRECTORIES"
        .split(' ')
    {
        git.env_remove(format!("GIT_{place}"));
    }
    git.current_dir(folder).stdin(Stdio::null());
    git.envs([("GIT_TERMINAL_PROMPT", "0"), ("GIT_OPTIONAL_LOCKS", "0"), ("LC_ALL", "C")]);
    git.args(["-c", "core.hooksPath=/dev/null", "-c", "core.fsmonitor=false", "-c", "gc.auto=0"]);
    git.args(["-c", "maintenance.auto=false"]);
    git
}

/// With no settings but git's own, and no repository above `folder`.
pub fn command(folder: &Path) -> Command {
    let mut git = user_command(folder);
    git.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
    git.envs([("GIT_CONFIG_GLOBAL", "/dev/null"), ("GIT_CONFIG_NOSYSTEM", "1"), ("GIT_ATTR_NOSYSTEM", "1")]);
    git.envs([("GIT_TERMINAL_PROMPT", "0"), ("LC_ALL", "C")]);
    git.envs(folder.parent().map(|parent| ("GIT_CEILING_DIRECTORIES", parent)));
    git.args(["-c", "core.fsync=none"]);
    git
}

/// The command's stdout, or its complaint.
pub fn output(git: &mut Command) -> Result<Vec<u8>> {
    finish(git.output())
}

pub fn line(git: &mut Command) -> Result<String> {
    Ok(String::from_utf8_lossy(&output(git)?).trim().into())
}

pub fn finish(ended: std::io::Result<std::process::Output>) -> Result<Vec<u8>> {
    let ended =
        ended.map_err(|error| Problem::new(format!("cannot run git: {error}")).help("install git"))?;
    if ended.status.success() {
        return Ok(ended.stdout);
    }
    let said = String::from_utf8_lossy(&ended.stderr);
    let lines = said.lines().filter(|line| !line.is_empty() && !line.starts_with("hint:"));
    let said: Vec<_> =
        lines.map(|line| line.trim_start_matches("fatal: ").trim_start_matches("error: ")).take(4).collect();
    let problem = Problem::new(format!("git: {}", without_credentials(&said.join("; "))));
    // Killed, as by the terminal's Ctrl-C.
    Err(if ended.status.code().is_none() { problem.transient() } else { problem })
}

/// Takes `user:token@` out of every URL in `text`.
pub fn without_credentials(text: &str) -> String {
    let mut parts = text.split("://");
    let mut clean = parts.next().unwrap_or_default().to_string();
    for part in parts {
        let authority = part.split(['/', ' ']).next().unwrap_or_default();
        clean = format!("{clean}://{}", &part[authority.rfind('@').map_or(0, |at| at + 1)..]);
    }
    clean
}
