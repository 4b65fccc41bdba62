//! Records as they may be stored: without secrets, but with the names by which a run is read again.

mod serializer;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Checkpoint, Judged};
use crate::facts::Facts;
use crate::judge::TrialResult;
use crate::secrets::Secrets;

pub trait Mask: Clone + Serialize + DeserializeOwned {
    /// Puts back what came from the manifest or from git, and only happens to hold a secret's letters.
    fn restore_names(&mut self, original: &Self);

    fn masked(&self, secrets: &Secrets) -> Self {
        if secrets.longest() == 0 {
            return self.clone();
        }
        let json = serde_json::to_vec(&serializer::Masked(self, secrets));
        let mut masked: Self =
            json.and_then(|json| serde_json::from_slice(&json)).expect("only free text was changed");
        masked.restore_names(self);
        masked
    }
}

impl Mask for TrialResult {
    fn restore_names(&mut self, original: &Self) {
        self.trial.clone_from(&original.trial);
        self.task.clone_from(&original.task);
        self.agent.clone_from(&original.agent);
        self.model.clone_from(&original.model);
        self.base.clone_from(&original.base);
        self.delivery.clone_from(&original.delivery);
        self.dir.clone_from(&original.dir);
    }
}

impl Mask for Facts {
    fn restore_names(&mut self, original: &Self) {
        self.task.clone_from(&original.task);
        self.other_tasks.clone_from(&original.other_tasks);
        self.secrets_in_patch.clone_from(&original.secrets_in_patch);
    }
}

impl Mask for Checkpoint {
    fn restore_names(&mut self, original: &Self) {
        self.base.clone_from(&original.base);
        self.delivery.clone_from(&original.delivery);
        self.facts.restore_names(&original.facts);
        if let Some((handover, original)) = self.handover.as_mut().zip(original.handover.as_ref()) {
            handover.secrets_in_patch.clone_from(&original.secrets_in_patch);
        }
        if let Some((Judged { facts, result, .. }, original)) = self.best.as_mut().zip(original.best.as_ref())
        {
            facts.restore_names(&original.facts);
            result.restore_names(&original.result);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::facts::{ChangedFile, Kind, Status};

    #[test]
    fn texts_are_masked_but_not_tags_fields_or_ids() {
        let mut secrets = Secrets::default();
        ["modified", "verification"].iter().for_each(|value| secrets.add(value));
        let mut facts = Facts { task: "modified".into(), ..Facts::default() };
        let file = serde_json::json!({"path": "modified.py", "status": Status::Modified, "kind": Kind::Work});
        facts.verification.files.push(serde_json::from_value::<ChangedFile>(file).unwrap());
        let masked = facts.masked(&secrets);
        facts.verification.files[0].path = "[redacted].py".into();
        assert_eq!(masked, facts);
    }
}
