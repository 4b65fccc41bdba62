//! Repeats `setup` on a patch that changes what it installs.

use std::path::Path;

use super::obstacles::lost_connection;
use super::{Verifier, own_release};
use crate::error::{Problem, Result, blocking_here};
use crate::facts::{Exit, Limit};
use crate::manifest::{Command, Task};
use crate::patch::globs::at_any_depth;
use crate::sandbox::{Ended, Sandbox, Setup};
use crate::workspace::Patch;

/// The task's `setup`, if `patch` calls for it.
pub fn needed<'a>(task: &'a Task, patch: &Patch) -> Result<Option<&'a Command>> {
    if task.setup_again.is_empty() {
        return Ok(None);
    }
    let globs = at_any_depth(&task.setup_again)?;
    let setup = task.patched_setup.as_ref().or(task.setup.as_ref());
    Ok(setup.filter(|_| patch.files.iter().any(|file| globs.matches(&file.path))))
}

/// `setup` has the network and the checks do not, so what it leaves moves to a second sandbox.
/// With it comes the project's own package, if a release of it was installed. The inner error is how `setup` ended, when it failed by the patch's doing.
pub async fn start(
    verifier: &Verifier<'_>,
    setup: &Command,
    patch: &Patch,
    log: &Path,
) -> Result<Result<(Sandbox, Option<String>), Exit>> {
    let scratch = verifier.workspace.cache().scratch()?;
    let ended = run(verifier, setup, patch, log, scratch.path()).await?;
    if ended.exit.is_success() {
        let mut sandbox = verifier.workspace.start(&Patch::default()).await?;
        Setup::hand_over(scratch.path(), &mut sandbox).await?;
        let own = match verifier.task.taskless {
            true => None,
            false => blocking_here(|| own_release::find(verifier, patch, scratch.path()))?,
        };
        return Ok(Ok((sandbox, own)));
    }

    let (exit, control_log) = (ended.exit.clone(), log.with_extension("control.log"));
    let cause = if let Some(obstacle) = lost_connection(verifier, patch, ended.output).await? {
        obstacle.to_string()
    } else if exit.cut_off().is_some_and(|cut_off| cut_off.limit() == Limit::Time) {
        "a slow network looks the same".into()
    } else if let Some(setup) = &verifier.task.setup
        && !run(verifier, setup, &Patch::default(), &control_log, scratch.path()).await?.exit.is_success()
    {
        "it fails without the patch too".into()
    } else {
        return Ok(Err(exit));
    };
    Err(Problem::new(format!("`setup` {exit} when it ran again for the patch: {cause}"))
        .help(format!("see {}, and check the network", log.display()))
        .transient())
}

async fn run(
    verifier: &Verifier<'_>,
    setup: &Command,
    patch: &Patch,
    log: &Path,
    folder: &Path,
) -> Result<Ended> {
    let workspace = verifier.workspace;
    let mut online =
        Setup::start(workspace.engine(), &workspace.spec, setup, verifier.task.setup_timeout).await?;
    patch.apply(&mut online.sandbox).await?;
    online.run(log, folder).await
}
