//! An overlay makes a large tree as cheap as a small one, but only trying shows whether a host allows it.

use std::path::Path;
use std::sync::OnceLock;

use futures_util::future::BoxFuture;

use super::{Sandbox, is_small};
use crate::error::{Result, blocking};

/// Whether it works, once that is known.
#[derive(Default)]
pub struct Shortcut(OnceLock<bool>);

impl Shortcut {
    pub fn is_open(&self) -> bool {
        self.0.get() != Some(&false)
    }

    /// `attempt` is told whether it may use an overlay. That is given up only once a copy has done better.
    pub async fn take<'a>(
        &self,
        tree: &Path,
        attempt: impl Fn(bool) -> BoxFuture<'a, Result<Sandbox>>,
    ) -> Result<Sandbox> {
        let (may_overlay, tree) = (self.is_open(), tree.to_path_buf());
        let problem = match attempt(may_overlay).await {
            Ok(sandbox) => {
                if sandbox.is_on_overlay() {
                    let _ = self.0.set(true);
                }
                return Ok(sandbox);
            }
            Err(problem) => problem,
        };
        if !may_overlay || self.0.get() == Some(&true) || blocking(move || Ok(is_small(&tree))).await? {
            return Err(problem);
        }
        let sandbox = attempt(false).await?;
        tracing::debug!(%problem, "copying each clone, since an overlay failed");
        let _ = self.0.set(false);
        Ok(sandbox)
    }
}
