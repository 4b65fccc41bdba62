//! `checkpoint.json`: how far an unfinished trial has come. Whatever takes it up again starts here.

use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::reader::{read_facts, read_json};
use super::{CHECKPOINT, CHECKS, FACTS, PATCH, RESULT, UNDELIVERED};
use crate::error::Result;
use crate::facts::{AgentFailure, Exit, Facts, Usage};
use crate::judge::{Delivery, TrialResult};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Checkpoint {
    pub next: Next,
    /// The latest round that was begun, or is about to be. Zero before the first.
    pub round: u32,
    /// What has been seen of that round.
    pub facts: Facts,
    /// When the agent last wrote each file of that round's patch, which a diff does not keep.
    pub changed_at: BTreeMap<String, i64>,
    pub handover: Option<Handover>,
    pub best: Option<Judged>,
    /// An error ended the rounds early, so the trial has a verdict and yet can go on.
    pub broken_off: bool,
    /// The push, once it has arrived.
    pub delivery: Option<Delivery>,
    /// `deliver.then` failed, so the trial has a verdict and yet can go on.
    pub then_failed: bool,
    /// The round whose files lie in the trial's own folder. Each other's are in `round-N`.
    pub(super) on_top: Option<u32>,
    pub base: Option<String>,
    /// Of all rounds and tries, as is `seconds`.
    pub usage: Usage,
    pub review_usage: Option<Usage>,
    pub seconds: f64,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Next {
    #[default]
    Agent,
    /// The round's patch is stored.
    Verify,
    /// Only delivering and storing the result are left.
    Finish,
}

/// What a round takes over from the one before, beside its patch.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Handover {
    /// Why that round fell short.
    pub feedback: String,
    pub markers: Vec<String>,
    pub secrets_in_patch: Vec<String>,
}

/// A round that got a verdict.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Judged {
    pub round: u32,
    pub facts: Facts,
    pub result: TrialResult,
}

impl Checkpoint {
    pub fn read(folder: &Path) -> Result<Self> {
        let file = folder.join(CHECKPOINT);
        if !file.exists() {
            return Ok(Self::inferred(folder).unwrap_or_default());
        }
        read_json(&file).map_err(|problem| problem.help("delete that file to run the trial's agent again"))
    }

    /// A trial that is about to be verified again, with its files in its own folder.
    pub fn captured(result: &TrialResult, facts: Facts) -> Self {
        let round = result.rounds.max(1);
        let files = facts.verification.files.iter();
        Self {
            next: Next::Verify,
            round,
            changed_at: files.filter_map(|file| Some((file.path.clone(), file.changed_at?))).collect(),
            facts,
            on_top: Some(round),
            base: result.base.clone(),
            usage: result.usage,
            seconds: result.seconds,
            ..Self::default()
        }
    }

    /// Whether an agent's work is stored, so that it need not start from nothing.
    pub fn holds_work(&self) -> bool {
        self.next != Next::Agent || self.best.is_some()
    }

    /// For a folder that veridiff 0.1.0 wrote before it kept checkpoints.
    fn inferred(folder: &Path) -> Option<Self> {
        let mut facts = read_facts(&folder.join(FACTS)).ok()?;
        if let Ok(result) = read_json::<TrialResult>(&folder.join(UNDELIVERED)) {
            let captured = Self::captured(&result, facts.clone());
            let best = Some(Judged { round: captured.round, facts, result });
            return Some(Self { next: Next::Finish, best, ..captured });
        }
        let result: TrialResult = read_json(&folder.join(RESULT)).ok()?;
        // A spoiled agent's patch was kept too. It is empty if the agent never started.
        let has_changes = folder.join(PATCH).metadata().ok()?.len() > 0;
        let was_answered = facts.traffic.as_ref().is_none_or(|traffic| traffic.unanswered.is_none());
        let was_being_verified = folder.join(CHECKS).exists();
        if !was_answered && !was_being_verified {
            facts.agent.failure.get_or_insert(AgentFailure::Exited(Exit::Stopped));
        }
        let agent_was_seen = !facts.agent.session.is_empty();
        (facts.error.is_some() && agent_was_seen && (was_being_verified || has_changes))
            .then(|| Self::captured(&result, facts))
    }
}
