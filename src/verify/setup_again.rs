//! Repeats `setup` on a patch that changes what it installs.

use std::fs::File;
use std::io;
use std::path::Path;

use super::Verifier;
use crate::error::Result;
use crate::guest::protocol::Selection;
use crate::manifest::{Command, Task};
use crate::patch::globs::at_any_depth;
use crate::sandbox::{Exec, Sandbox, Spec};
use crate::workspace::Patch;

/// The task's `setup`, if `patch` calls for it.
pub fn needed<'a>(task: &'a Task, patch: &Patch) -> Result<Option<&'a Command>> {
    if task.setup_again.is_empty() {
        return Ok(None);
    }
    let globs = at_any_depth(&task.setup_again)?;
    Ok(task.setup.as_ref().filter(|_| patch.files.iter().any(|file| globs.matches(&file.path))))
}

/// `setup` has the network and the checks do not, so what it leaves moves to a second sandbox.
/// The inner error says how `setup` failed, which is the patch's doing.
pub async fn start(
    verifier: &Verifier<'_>,
    setup: &Command,
    patch: &Patch,
    log: &Path,
) -> Result<Result<Sandbox, String>> {
    let workspace = verifier.workspace;
    let workdir = workspace.spec.workdir.as_str();
    let spec = Spec { open_network: true, privileged: true, ..workspace.spec.clone() };
    let mut online = Sandbox::start(workspace.engine(), &spec).await?;
    online.watch("/", true).await?;
    online.watch(workdir, true).await?;
    patch.apply(&mut online).await?;
    let ended = online.run(Exec::new(setup.argv(), verifier.task.setup_timeout), log).await?;
    if !ended.exit.is_success() {
        return Ok(Err(ended.exit.to_string()));
    }

    let scratch = workspace.cache().scratch()?;
    let mut sandbox = workspace.start(&Patch::default()).await?;
    for root in ["/", workdir] {
        let layer = scratch.path().join("layer.tar");
        online.pack_all(root, Selection::Changed, &mut File::create(&layer)?).await?;
        let mut layer = File::open(layer)?;
        sandbox.put(root, move |archive| io::copy(&mut layer, archive.get_mut()).map(drop)).await?;
    }
    Ok(online.killed().map_or(Ok(sandbox), |limit| Err(format!("was cut off {limit}"))))
}
