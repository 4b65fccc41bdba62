//! What a task asks of its sandboxes beyond an image, a tree and `env`.

use super::{Spec, tools};
use crate::error::Result;
use crate::event::Events;
use crate::manifest::Task;

impl Spec {
    /// Call it once the rest of the task is in place, and before `setup`.
    pub async fn provide(&mut self, task: &Task, events: &Events) -> Result<()> {
        self.setup_env.clone_from(&task.setup_env);
        if !task.tools.is_empty() {
            tools::add(self, task, events).await?;
        }
        Ok(())
    }
}
