//! Sandboxes in which only a baseline's checks ran, and wrote nothing. The next task with the same
//! baseline runs its own baseline checks there. No agent and no patch ever gets one.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use super::{Patch, TASK_VARIABLE, Workspace};
use crate::cache::key;
use crate::error::Result;
use crate::sandbox::Sandbox;

/// When agents take longer than this, starting a sandbox is no part of the cost worth saving.
const KEPT_FOR: Duration = Duration::from_secs(5);

#[derive(Clone, Default)]
pub struct Spares(Arc<Mutex<Vec<(Loan, Sandbox)>>>);

/// What a sandbox must still be, to be taken back.
pub struct Loan {
    id: uuid::Uuid,
    kind: String,
    untouched: Option<u64>,
}

impl Spares {
    fn waiting(&self) -> MutexGuard<'_, Vec<(Loan, Sandbox)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub async fn lend(&self, workspace: &Workspace) -> Result<(Loan, Sandbox)> {
        let spec = &workspace.spec;
        let mut env = spec.env.clone();
        let task = env.remove_entry(TASK_VARIABLE);
        let files = (&spec.image.digest, &spec.layers, &spec.tree, &spec.workdir, &spec.mounts);
        // An eviction may have taken a waiting sandbox's files from under it.
        let files = (files, spec.image.platform, workspace.cache().evictions());
        let kind = key(&(files, spec.open_network, spec.limits, spec.privileged, env, &spec.secrets));
        let spare = self.waiting().extract_if(.., |(loan, _)| loan.kind == kind).next();
        let (untouched, mut sandbox) = match spare {
            Some((loan, sandbox)) => (loan.untouched, sandbox),
            None => {
                let mut sandbox = workspace.start(&Patch::default()).await?;
                (sandbox.fingerprint().await?, sandbox)
            }
        };
        sandbox.env.extend(task);
        Ok((Loan { id: uuid::Uuid::new_v4(), kind, untouched }, sandbox))
    }

    pub async fn take_back(&self, loan: Loan, mut sandbox: Sandbox) {
        if loan.untouched.is_none() || sandbox.fingerprint().await != Ok(loan.untouched) {
            return;
        }
        let (id, spares) = (loan.id, Arc::downgrade(&self.0));
        self.waiting().push((loan, sandbox));
        tokio::spawn(async move {
            tokio::time::sleep(KEPT_FOR).await;
            if let Some(spares) = spares.upgrade() {
                Self(spares).waiting().retain(|(loan, _)| loan.id != id);
            }
        });
    }

    pub fn clear(&self) {
        self.waiting().clear();
    }
}
