//! One trial's use of one model.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use tokio_util::sync::CancellationToken;

use super::ledger::{Ledger, Seen};
use super::meter::Meter;
use super::observe::{Observer, usual_instruction_files};
use super::provider::Provider;
use super::replay::Recording;
use super::serve::Server;
use super::transcript::Recorder;
use crate::error::Result;
use crate::event::{self, Activity, Reporter};
use crate::facts::{CutOff, Usage};
use crate::guest::clock::Stopwatch;
use crate::manifest::{Budget, Injected};
use crate::sandbox::Sandbox;
use crate::secrets::Secrets;

/// Enough of a file to know it again.
const INSTRUCTIONS_READ: u64 = 8 << 10;
/// For the usage that follows a streamed reply, once the agent has gone.
const USAGE_PATIENCE: Duration = Duration::from_secs(3);

pub struct SessionSpec<'a> {
    pub model: &'a str,
    pub budget: Budget,
    /// The round to start with, counted from 1.
    pub round: u32,
    /// What it holds already is kept, and counts against the budget.
    pub transcript: PathBuf,
    /// The same trial's transcript in the run that is being replayed.
    pub replay: Option<PathBuf>,
    /// The task's own text.
    pub prompt: &'a str,
    /// The baseline's files.
    pub tree: &'a Path,
    pub inject: &'a [Injected],
}

/// The gateway, as seen from inside a sandbox.
#[derive(Debug, Clone)]
pub struct Endpoint {
    /// Ends in `/v1`.
    pub openai_url: String,
    pub anthropic_url: String,
    pub key: String,
}

pub struct Session {
    pub(super) account: Account,
}

/// A session's state, shared with the calls in flight.
#[derive(Clone)]
pub(super) struct Account {
    pub provider: Arc<Provider>,
    ledger: Arc<Mutex<Ledger>>,
}

impl Account {
    pub fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.ledger.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Session {
    pub(super) fn new(provider: Arc<Provider>, spec: SessionSpec) -> Result<Self> {
        let mut ledger = Ledger::new(
            provider.clone(),
            Meter::new(spec.budget, provider.model.price),
            Recorder::new(spec.transcript, provider.secrets.clone()),
            Observer::new(spec.prompt, spec.tree, spec.inject),
            spec.replay.as_deref().map(Recording::load).transpose()?,
        );
        ledger.go_on_at(spec.round)?;
        Ok(Self { account: Account { provider, ledger: Arc::new(Mutex::new(ledger)) } })
    }

    /// Starts a round: opens the gateway in `sandbox`, with a new key, and sets the variables that name it.
    pub async fn attach(&self, sandbox: &mut Sandbox) -> Result<Endpoint> {
        for path in usual_instruction_files() {
            if let Some(file) = sandbox.read(&path, INSTRUCTIONS_READ).await? {
                self.account.ledger().observer.watch(&path, &String::from_utf8_lossy(&file.bytes));
            }
        }
        let server = self.open(&sandbox.env, sandbox.secrets())?;
        let key = server.key.clone();
        let port = sandbox.listen(move |connection| server.accept(connection)).await?;
        let anthropic_url = format!("http://{}:{port}", super::hosts::unproxied_loopback(&sandbox.env));
        let endpoint = Endpoint { openai_url: format!("{anthropic_url}/v1"), anthropic_url, key };
        let variables = [
            ("OPENAI_BASE_URL", &endpoint.openai_url),
            ("OPENAI_API_BASE", &endpoint.openai_url),
            ("OPENAI_API_KEY", &endpoint.key),
            ("ANTHROPIC_BASE_URL", &endpoint.anthropic_url),
            ("ANTHROPIC_API_KEY", &endpoint.key),
            ("VERIDIFF_MODEL", &self.account.provider.model.model),
        ];
        sandbox.env.extend(variables.map(|(name, value)| (name.to_string(), value.clone())));
        Ok(endpoint)
    }

    fn open(&self, env: &BTreeMap<String, String>, secrets: &Secrets) -> Result<Arc<Server>> {
        let mut ledger = self.account.ledger();
        ledger.recorder.secrets.extend(secrets);
        ledger.observer.locate(env);
        ledger.reporter = Reporter::current();
        ledger.start_round()?;
        Ok(Arc::new(Server::new(self.account.clone(), ledger.round.over.clone())))
    }

    pub fn usage(&self) -> Usage {
        self.account.ledger().meter.usage()
    }

    /// The time that its finished rounds waited for the provider, since this was last asked.
    pub fn take_waited(&self) -> Duration {
        std::mem::take(&mut self.account.ledger().waited)
    }

    /// The budget that earlier rounds and tries have used up, if they have.
    pub fn exhausted(&self) -> Option<CutOff> {
        let meter = &self.account.ledger().meter;
        meter.exhausted().filter(|_| meter.requests > 0)
    }

    /// Fires when this round's agent is to be stopped: its budget is spent, or its provider has failed.
    pub fn stop(&self) -> CancellationToken {
        self.account.ledger().round.stop.clone()
    }

    /// How much longer than its timeout a round can take, by waiting for the provider.
    pub fn longest_wait(&self) -> Duration {
        self.account.provider.longest_wait()
    }

    /// Returns once `limit` has passed, not counting the time in which calls wait for the provider.
    pub async fn time_out(&self, limit: Duration) {
        let (watch, clock) = (Stopwatch::start(), self.account.ledger().round.clock.clone());
        loop {
            let excused = clock.read().waited.min(self.longest_wait());
            let left = limit.saturating_add(excused).saturating_sub(watch.awake());
            if left.is_zero() {
                return;
            }
            tokio::time::sleep(left.max(Duration::from_millis(20))).await;
        }
    }

    /// Ends a round. `limit` is the one at which the sandbox ended the agent, if it did.
    pub async fn finish(&self, limit: Option<&CutOff>) -> Seen {
        let (streams, before) = {
            let round = &self.account.ledger().round;
            (round.streams.clone(), round.availability)
        };
        streams.close();
        let _ = tokio::time::timeout(USAGE_PATIENCE, streams.wait()).await;
        let mut seen = self.account.ledger().finish(limit);
        if let Some(suspicion) = seen.suspicion.take() {
            event::report(|| Activity::Awaiting("asking whether the provider is down".into()));
            let started = Instant::now();
            let is_down = self.account.provider.was_down_since(before).await;
            self.account.ledger().waited += started.elapsed();
            seen.traffic.could_go_on = !is_down;
            seen.traffic.unanswered = seen.traffic.unanswered.or(is_down.then_some(suspicion));
        }
        seen
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.account.ledger().round.over.cancel();
    }
}
