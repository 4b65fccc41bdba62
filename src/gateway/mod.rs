//! The model proxy: keys, metering, budgets and recording.
//!
//! A request passes `serve` (HTTP), `relay` (the agent's protocol), `call` (retries or replay),
//! `outgoing`, `provider` and `upstream` (the provider's protocol). `ledger` keeps each trial's account.
//! `quirks` holds all that is peculiar to one provider, and `outage` waits for one that is down.

mod call;
mod checkup;
mod clock;
mod conversation;
mod fields;
mod hosts;
mod json;
mod ledger;
mod memory;
mod meter;
mod metered;
mod observe;
mod outage;
mod outgoing;
mod output_limit;
mod own_calls;
mod protocol;
mod provider;
mod quirks;
mod refusal;
mod relay;
mod replay;
mod review;
mod round;
mod serve;
mod session;
mod spending;
mod sse;
mod transcript;
mod upstream;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use tokio::sync::watch;

pub use conversation::{Part, Speaker};
pub use hosts::allow_hosts;
pub use outage::{Availability, Patience};
pub use own_calls::{OwnAccount, OwnCalls};
pub use review::Question;
pub use session::{Endpoint, Session, SessionSpec};
pub use transcript::{Turn, Turns, read_transcript};

use crate::error::{Problem, Result, blocking_here};
use crate::facts::Usage;
use crate::manifest::{Budget, Model};
use meter::Meter;
use provider::Provider;
use review::Reviewed;

/// One for each run. It connects to nothing until a model is called.
pub struct Gateway {
    providers: HashMap<String, Arc<Provider>>,
    replay: Option<PathBuf>,
    /// By their transcripts, until their trials take them over.
    reviews: Mutex<Vec<(PathBuf, Reviewed)>>,
    pub own_account: Arc<OwnAccount>,
}

impl Gateway {
    /// With `replay`, the folder of an earlier run, no key is read and no provider is called.
    pub fn new(models: &[Model], replay: Option<&Path>) -> Result<Self> {
        let own_account = Arc::<OwnAccount>::default();
        let provider = |model: &Model| {
            Ok((model.name.clone(), Arc::new(Provider::new(model, replay.is_none(), own_account.clone())?)))
        };
        Ok(Self {
            providers: models.iter().map(provider).collect::<Result<_>>()?,
            replay: replay.map(Into::into),
            reviews: Mutex::default(),
            own_account,
        })
    }

    /// From now on, a provider that is down is waited for.
    pub fn wait_for_providers(&self, patience: &Patience) {
        for provider in self.providers.values().filter(|_| self.replay.is_none()) {
            provider.patience.get_or_init(|| patience.clone());
        }
    }

    pub fn availability(&self, model: &str) -> Option<watch::Receiver<Availability>> {
        Some(self.providers.get(model)?.availability.subscribe())
    }

    /// Whether no call to this model would be let through for now.
    pub fn is_paused(&self, model: &str) -> bool {
        self.providers.get(model).is_some_and(|provider| provider.available().is_paused)
    }

    /// By every call so far, reviews and probes included.
    pub fn spent(&self) -> Usage {
        self.providers.values().map(|provider| provider.meter.lock().unwrap().at_a_guess()).sum()
    }

    fn provider(&self, model: &str) -> Result<&Arc<Provider>> {
        self.providers.get(model).ok_or_else(|| Problem::new(format!("there is no model called `{model}`")))
    }

    pub fn session(&self, mut spec: SessionSpec) -> Result<Session> {
        let provider = self.provider(spec.model)?;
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
