//! One model's provider: its URL and key, and a single attempt at a request.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Once, OnceLock};
use std::time::{Duration, Instant};

use hyper::HeaderMap;
use hyper::header::{AUTHORIZATION, CONTENT_TYPE, HeaderName, HeaderValue};
use serde_json::Value;
use tokio::sync::{Semaphore, watch};
use url::Url;

use super::conversation::{Failure, FailureKind};
use super::fields::Mend;
use super::meter::Meter;
use super::outage::{Availability, Patience, Scouting};
use super::own_calls::OwnAccount;
use super::quirks::{self, Habits, OAUTH_BETA, OAUTH_TOKEN};
use super::refusal::{Hints, classify};
use crate::error::{Context, Problem, Result};
use crate::http::{client_for, retry_after};
use crate::manifest::{Budget, EnvValue, Model, Protocol};
use crate::secrets::Secrets;

/// A slow model says nothing at all until an unstreamed reply is whole.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(20 * 60);
const LONGEST_ERROR: usize = 64 << 10;

pub(super) struct Provider {
    pub model: Model,
    pub secrets: Secrets,
    pub slots: Arc<Semaphore>,
    /// Set once it is known that no request can succeed.
    pub refusal: OnceLock<Failure>,
    pub habits: Habits,
    /// Those after which it took a request that it had refused.
    pub mends: Mutex<Vec<Mend>>,
    pub said_it_forgets: Once,
    /// Unset, it is not waited for.
    pub patience: OnceLock<Patience>,
    pub availability: watch::Sender<Availability>,
    /// All that it was asked by this process.
    pub meter: Mutex<Meter>,
    pub own_account: Arc<OwnAccount>,
    pub scouting: Scouting,
    /// One of its streams has said why it ended.
    pub names_endings: AtomicBool,
    endpoint: Url,
    key: Option<String>,
    /// The manifest's.
    headers: HeaderMap,
    /// The key, and whatever in the URL or the headers may be one.
    keys: Vec<String>,
    client: OnceLock<Result<reqwest::Client>>,
    has_worked: AtomicBool,
}

/// A failed attempt, and how long the provider asked us to wait.
#[derive(Clone)]
pub(super) struct Setback {
    pub failure: Failure,
    pub wait: Option<Duration>,
}

impl From<Failure> for Setback {
    fn from(failure: Failure) -> Self {
        Self { failure, wait: None }
    }
}

impl Provider {
    pub fn new(model: &Model, needs_key: bool, own_account: Arc<OwnAccount>) -> Result<Self> {
        let variable = model.key_env.as_deref().filter(|_| needs_key);
        let key = variable.map(|variable| read_key(&model.name, variable, "key_env")).transpose()?;
        let mut secrets = Secrets::for_traffic();
        if needs_key {
            secrets.add_keys(model);
        }
        // A replay calls nobody, so it does without what was withheld from the URL.
        let url = if needs_key { model.whole_url()? } else { model.url.clone() };
        let slots = model.concurrency.map_or(Semaphore::MAX_PERMITS, |most| most.max(1) as usize);
        let endpoint =
            endpoint(&url, model.protocol).context(|| format!("the url of model `{}`", model.name))?;
        Ok(Self {
            habits: quirks::habits(&endpoint, &model.model),
            endpoint,
            headers: if needs_key { read_headers(model)? } else { HeaderMap::new() },
            model: model.clone(),
            slots: Arc::new(Semaphore::new(slots)),
            secrets,
            key,
            keys: model.keys().into_iter().map(|(_, key)| key).collect(),
            refusal: OnceLock::new(),
            client: OnceLock::new(),
            has_worked: AtomicBool::new(false),
            mends: Mutex::default(),
            said_it_forgets: Once::new(),
            patience: OnceLock::new(),
            availability: watch::Sender::default(),
            own_account,
            scouting: Scouting::default(),
            names_endings: AtomicBool::new(false),
            meter: Mutex::new(Meter::new(Budget::default(), model.price)),
        })
    }

    /// It has given a reply in this run, so its URL and key are known to be right.
    pub fn has_worked(&self) -> bool {
        self.has_worked.load(Ordering::Relaxed)
    }

    pub fn note_reply(&self) {
        self.has_worked.store(true, Ordering::Relaxed);
    }

    /// Where requests go, without the query, which may hold a key.
    pub fn place(&self) -> String {
        format!("{}{}", self.endpoint.origin().ascii_serialization(), self.endpoint.path())
    }

    /// A failure as a problem of the run, with its remedy.
    pub fn problem(&self, failure: &Failure) -> Problem {
        let problem = Problem::new(format!("model `{}`: {}", self.model.name, failure.message));
        let place = self.place();
        if let Some(remedy) = &failure.remedy {
            return problem.help(remedy.clone());
        }
        match (failure.kind, failure.status, &self.model.key_env) {
            (FailureKind::Unusable, 402, _) => {
                problem.help("top up the account or raise its limit, then resume")
            }
            (FailureKind::Unusable, 401 | 403, None) if !self.headers.is_empty() => {
                problem.help("check `headers`")
            }
            (FailureKind::Unusable, 401 | 403, Some(variable)) => problem.help(format!("check ${variable}")),
            (FailureKind::Unusable, 401 | 403, None) => problem.help("name the key's variable in `key_env`"),
            (FailureKind::Unusable, 404 | 405 | 502, _) => {
                problem.help(format!("check `url`, `protocol` and `model`: the request went to {place}"))
            }
            (FailureKind::Unavailable, ..) => problem.help(format!("resume the run when {place} answers")),
            _ => problem,
        }
    }

    /// `passed_on` holds those of the agent's headers that the provider is to see.
    pub async fn send(&self, body: &Value, passed_on: &HeaderMap) -> Result<reqwest::Response, Setback> {
        let unreachable =
            |kind, cause: &Problem| Failure::new(kind, 502, format!("cannot reach the provider: {cause}"));
        let client = self.client.get_or_init(|| self.build_client());
        let client = client.as_ref().map_err(|cause| unreachable(FailureKind::Unusable, cause))?;
        let request = client.post(self.endpoint.clone()).headers(self.headers_with(passed_on)).json(body);
        let started = Instant::now();
        let sent = request.send().await;
        let status = sent.as_ref().ok().map(|response| response.status().as_u16());
        tracing::debug!(model = self.model.name, ?status, took = ?started.elapsed(), "called a model");
        let mut response =
            sent.map_err(|error| unreachable(FailureKind::Unavailable, &error.without_url().into()))?;
        if response.status().is_success() {
            return Ok(response);
        }
        let mut body = Vec::new();
        while body.len() < LONGEST_ERROR
            && let Ok(Some(chunk)) = response.chunk().await
        {
            body.extend(chunk);
        }
        // Even a key that is a plain word goes: unlike a reply, an error can afford to be garbled.
        let mut secrets = Secrets::for_traffic();
        self.keys.iter().filter(|key| key.len() > 3).for_each(|key| secrets.add(key));
        let body = secrets.mask_json(String::from_utf8_lossy(&body).into());
        let wait = retry_after(response.headers());
        let hints = Hints { has_worked: self.has_worked(), names_a_wait: wait.is_some() };
        Err(Setback { failure: classify(response.status().as_u16(), &body, hints), wait })
    }

    /// The manifest's headers replace the agent's, but betas add up.
    fn headers_with(&self, passed_on: &HeaderMap) -> HeaderMap {
        const BETA: &str = "anthropic-beta";
        let given = [passed_on, &self.headers].into_iter().flat_map(|headers| headers.get_all(BETA));
        let given = given.filter_map(|value| value.to_str().ok()).flat_map(|value| value.split(','));
        let betas: indexmap::IndexSet<_> =
            given.map(str::trim).chain(self.is_oauth().then_some(OAUTH_BETA)).collect();
        let mut headers = passed_on.clone();
        headers.extend(self.headers.clone());
        if !betas.is_empty()
            && let Ok(betas) = Vec::from_iter(betas).join(",").parse()
        {
            headers.insert(BETA, betas);
        }
        headers
    }

    fn is_oauth(&self) -> bool {
        self.key.as_ref().is_some_and(|key| key.starts_with(OAUTH_TOKEN))
    }

    fn build_client(&self) -> Result<reqwest::Client> {
        let mut headers = HeaderMap::new();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        let is_anthropic = self.model.protocol == Protocol::Anthropic;
        if is_anthropic {
            headers.insert("anthropic-version", HeaderValue::from_static("2023-06-01"));
        }
        if let Some(key) = &self.key {
            // Others who speak Anthropic's protocol want the key in one place or the other.
            let own_header = self.habits.key_header.or(is_anthropic.then_some("x-api-key"));
            if let Some(name) = own_header.filter(|_| !self.is_oauth()) {
                headers.insert(name, key.parse()?);
            }
            if self.habits.key_header.is_none() || self.is_oauth() {
                headers.insert(AUTHORIZATION, format!("Bearer {key}").parse()?);
            }
        }
        Ok(client_for(&self.endpoint).default_headers(headers).read_timeout(SILENCE_TIMEOUT).build()?)
    }
}

fn read_headers(model: &Model) -> Result<HeaderMap> {
    let read = |(name, value): (&String, &EnvValue)| {
        let value = match value {
            EnvValue::Value(value) => value.clone(),
            EnvValue::From(variable) => read_key(&model.name, variable, "headers")?,
        };
        let naming = || format!("the header `{name}` of model `{}`", model.name);
        Ok((name.parse::<HeaderName>().context(naming)?, value.parse::<HeaderValue>().context(naming)?))
    };
    model.headers.iter().map(read).collect()
}

fn read_key(model: &str, variable: &str, setting: &str) -> Result<String> {
    let flaw = match std::env::var(variable).as_deref().map(str::trim) {
        Ok("") => "is empty",
        Ok(key) if key.bytes().all(|byte| byte.is_ascii_graphic() || byte == b' ') => return Ok(key.into()),
        Err(std::env::VarError::NotPresent) => "is not set",
        _ => "holds characters that no key has",
    };
    Err(Problem::new(format!("model `{model}` needs ${variable}, which {flaw}"))
        .help(format!("export {variable}, or name another variable in `{setting}`")))
}

/// Takes a base URL as its provider documents it: OpenAI's style has the version, and Anthropic's has not.
fn endpoint(base: &str, protocol: Protocol) -> Result<Url> {
    let mut url = Url::parse(base.trim())?;
    if !matches!(url.scheme(), "http" | "https") {
        return Err(Problem::new("it must start with http:// or https://"));
    }
    let path = url.path().trim_end_matches('/');
    let (tail, lacks_version) = match protocol {
        Protocol::OpenaiChat => ("/chat/completions", path.is_empty()),
        Protocol::OpenaiResponses => ("/responses", path.is_empty()),
        Protocol::Anthropic => ("/messages", !path.ends_with("/v1")),
    };
    let version = if lacks_version { "/v1" } else { "" };
    let path = if path.ends_with(tail) { path.into() } else { format!("{path}{version}{tail}") };
    url.set_path(&path);
    Ok(url)
}

#[cfg(test)]
mod tests {
    use super::Protocol::*;
    use super::*;

    #[test]
    fn base_urls_work_as_providers_write_them() {
        let rows = [
            ("https://z.test/api/paas/v4", OpenaiChat, "https://z.test/api/paas/v4/chat/completions"),
            ("https://z.test/api/anthropic", Anthropic, "https://z.test/api/anthropic/v1/messages"),
            ("https://a.test/v1/", Anthropic, "https://a.test/v1/messages"),
            ("http://localhost:8000", OpenaiChat, "http://localhost:8000/v1/chat/completions"),
            ("https://p.test/chat/completions", OpenaiChat, "https://p.test/chat/completions"),
            (
                "https://o.test/openai?api-version=1",
                OpenaiResponses,
                "https://o.test/openai/responses?api-version=1",
            ),
        ];
        for (base, protocol, expected) in rows {
            assert_eq!(endpoint(base, protocol).unwrap().as_str(), expected);
        }
        assert!(endpoint("localhost:8000", OpenaiChat).is_err());
    }
}
