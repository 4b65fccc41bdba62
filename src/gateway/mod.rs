//! The model proxy: keys, metering, budgets and recording.
//!
//! A request passes `serve` (HTTP), `relay` (the agent's protocol), `call` (retries or replay),
//! `provider` and `upstream` (the provider's protocol). `ledger` keeps the account of each trial.

mod call;
mod conversation;
mod fields;
mod hosts;
mod json;
mod ledger;
mod meter;
mod observe;
mod protocol;
mod provider;
mod refusal;
mod relay;
mod replay;
mod review;
mod serve;
mod session;
mod spending;
mod sse;
mod transcript;
mod upstream;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use conversation::{Part, Speaker};
pub use hosts::allow_hosts;
pub use session::{Endpoint, Session, SessionSpec};
pub use transcript::{Turn, Turns, read_transcript};

use crate::error::{Problem, Result, blocking_here};
use crate::facts::Usage;
use crate::manifest::{Budget, Model};
use meter::Meter;
use provider::Provider;

/// One for each run. It connects to nothing until a model is called.
pub struct Gateway {
    providers: HashMap<String, Arc<Provider>>,
    replay: Option<PathBuf>,
}

impl Gateway {
    /// With `replay`, the folder of an earlier run, no key is read and no provider is called.
    pub fn new(models: &[Model], replay: Option<&Path>) -> Result<Self> {
        let provider =
            |model: &Model| Ok((model.name.clone(), Arc::new(Provider::new(model, replay.is_none())?)));
        Ok(Self {
            providers: models.iter().map(provider).collect::<Result<_>>()?,
            replay: replay.map(Into::into),
        })
    }

    pub fn session(&self, mut spec: SessionSpec) -> Result<Session> {
        let provider = self.providers.get(spec.model);
        let provider =
            provider.ok_or_else(|| Problem::new(format!("there is no model called `{}`", spec.model)))?;
        // A trial that the old run lacks gets an empty recording, never the provider.
        if self.replay.is_some() {
            spec.replay.get_or_insert_default();
        }
        blocking_here(|| Session::new(provider.clone(), spec))
    }

    /// All that a transcript says was spent. None in a replay, which takes that from its recording.
    pub fn recorded_usage(&self, model: &str, transcript: &Path) -> Option<Usage> {
        let provider = self.providers.get(model).filter(|_| self.replay.is_none())?;
        let lines =
            blocking_here(|| transcript::read_lines(transcript)).ok().filter(|lines| !lines.is_empty())?;
        let mut meter = Meter::new(Budget::default(), provider.model.price);
        spending::spending(&lines).iter().for_each(|spent| meter.carry(spent));
        Some(meter.usage())
    }

    /// Why no trial of this model can succeed, once that is known: a bad key, no balance, a wrong URL.
    pub fn refused(&self, model: &str) -> Option<Problem> {
        let provider = self.providers.get(model)?;
        Some(provider.problem(provider.refusal.get()?))
    }
}
