//! The scripts that do in the sandbox what Harbor does from outside it.

use std::fs;
use std::path::Path;

use super::config::Variables;
use crate::error::{Context, Problem, Result};
use crate::exchange::draft::Draft;
use crate::shell::quoted;

/// No task's id starts like this.
pub const SOLUTIONS: &str = ".solutions";
pub const SOLVE: &str = "sh \"/veridiff/agent/$VERIDIFF_TASK/run.sh\"";
pub const VERIFY: &str = "sh .harbor/run.sh";
pub const MAKE_LOGS: &str = "mkdir -p /logs/agent /logs/artifacts /logs/verifier";
const REWARD: &str = include_str!("reward.sh");

/// Returns the `hidden` folder. It lands in the workdir once the agent has ended, and moves to `/tests`.
pub fn write_tests(
    draft: &Draft,
    task: &Path,
    id: &str,
    start: &str,
    variables: &Variables,
) -> Result<String> {
    let (hidden, named) = draft.place(&format!("{id}/hidden"))?;
    copy(task, &task.join("tests"), &hidden.join(".harbor/tests"))?;
    let script = [
        &format!("{MAKE_LOGS} /tests && cp -R .harbor/tests/. /tests && rm -rf .harbor || exit"),
        "rm -rf /logs/verifier/reward.txt /logs/verifier/reward.json || exit",
        &launch("/tests/test.sh", start, variables),
        REWARD,
    ];
    fs::write(hidden.join(".harbor/run.sh"), script.join("\n"))?;
    Ok(named)
}

pub fn write_solution(
    draft: &Draft,
    task: &Path,
    id: &str,
    start: &str,
    variables: &Variables,
) -> Result<()> {
    let (folder, _) = draft.place(&format!("{SOLUTIONS}/{id}"))?;
    copy(task, &task.join("solution"), &folder.join("solution"))?;
    let script = [
        &format!("{MAKE_LOGS} /solution && cp -R \"${{0%/*}}/solution/.\" /solution || exit"),
        "export DEBIAN_FRONTEND=noninteractive",
        &launch("/solution/solve.sh", start, variables),
    ];
    Ok(fs::write(folder.join("run.sh"), script.join("\n") + "\n")?)
}

pub fn upload(from: &str, to: &str) -> String {
    format!("cp -R {from}/. {}", quoted(to))
}

/// Harbor starts a script from bash, which then reads one that has no `#!` line.
fn launch(script: &str, start: &str, variables: &Variables) -> String {
    let settings: String =
        variables.iter().map(|(name, value)| quoted(&format!("{name}={value}")) + " ").collect();
    let shell = "\"$(command -v bash || echo sh)\"";
    format!("chmod +x {script} && cd {} && env {settings}{shell} -c {script}", quoted(start))
}

/// Copies what `.harborignore` leaves. A link is followed, as long as it stays inside the task.
pub fn copy(task: &Path, from: &Path, to: &Path) -> Result<()> {
    let (task, mut walk) = (task.canonicalize()?, ignore::WalkBuilder::new(from));
    walk.standard_filters(false).follow_links(true).add_custom_ignore_filename(".harborignore");
    for entry in walk.build() {
        let path = entry?.into_path();
        if !path.canonicalize()?.starts_with(&task) {
            return Err(Problem::new(format!("{} leads out of its task's folder", path.display())));
        }
        let copy = to.join(path.strip_prefix(from)?);
        if path.is_dir() {
            fs::create_dir_all(copy)?;
        } else if path.is_file() && !path.ends_with(".harborignore") {
            fs::copy(&path, copy).context(|| format!("cannot copy {}", path.display()))?;
        }
    }
    Ok(())
}
