//! Posts each result to a URL, in the background. The URL holds a token, so no message quotes it.

use std::collections::HashSet;
use std::time::Duration;

use reqwest::{Client, Response, StatusCode};
use serde_json::Value;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;
use url::Url;

use super::notice::{Service, ending};
use super::{one_line, web};
use crate::error::{Problem, Result};
use crate::event::Events;
use crate::http::retry_after;
use crate::judge::TrialResult;
use crate::store::Outcome;

const TRIES: u32 = 4;
const LONGEST_WAIT: Duration = Duration::from_secs(65);
/// A chat that is this many messages behind gets as many trials in one.
const BACKLOG: usize = 20;

enum Notice {
    Trial(Box<TrialResult>),
    News(String),
}

#[derive(Clone)]
pub struct Notifier {
    queue: mpsc::UnboundedSender<Notice>,
    closing: CancellationToken,
    closed: CancellationToken,
}

impl Notifier {
    pub fn new(url: &str, run_name: &str, events: Events) -> Result<Self> {
        let url = parse(url)?;
        let (queue, results) = mpsc::unbounded_channel();
        let notifier = Self { queue, closing: CancellationToken::new(), closed: CancellationToken::new() };
        let poster = Poster {
            client: web::client(Duration::from_secs(10))?,
            service: Service::of(&url),
            url,
            run_name: run_name.into(),
            events,
            closing: notifier.closing.clone(),
            not_before: Instant::now(),
        };
        let closed = notifier.closed.clone().drop_guard();
        tokio::spawn(async move {
            poster.post_all(results).await;
            drop(closed);
        });
        Ok(notifier)
    }

    /// Only queues, so that no trial waits for a chat service.
    pub fn send(&self, result: &TrialResult) {
        let _ = self.queue.send(Notice::Trial(Box::new(result.clone())));
    }

    pub fn tell(&self, news: &str) {
        let _ = self.queue.send(Notice::News(one_line(news, 1000)));
    }

    pub fn tell_of_ending(&self, results: &[TrialResult], planned: usize, outcome: Outcome) {
        let _ = self.queue.send(Notice::News(ending(results, planned, outcome)));
    }

    /// Waits until all that was queued is sent or given up on.
    pub async fn finish(&self) {
        self.closing.cancel();
        self.closed.cancelled().await;
    }
}

fn parse(text: &str) -> Result<Url> {
    let url = Url::parse(text.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let mut url = url.ok_or_else(|| {
        Problem::new("the address to notify is not an http or https URL")
            .help("check --notify or $VERIDIFF_NOTIFY")
    })?;
    if matches!(Service::of(&url), Service::Telegram { .. }) {
        // The query wins over the body, and these two would replace the text or read it as markup.
        let overrides = |pair: &&str| pair.starts_with("parse_mode=") || pair.starts_with("text=");
        let kept: Vec<_> =
            url.query().unwrap_or_default().split('&').filter(|pair| !overrides(pair)).collect();
        let kept = kept.join("&");
        url.set_query(Some(kept.as_str()).filter(|query| !query.is_empty()));
    }
    Ok(url)
}

struct Poster {
    client: Client,
    url: Url,
    service: Service,
    run_name: String,
    events: Events,
    closing: CancellationToken,
    not_before: Instant,
}

struct Failure {
    cause: String,
    retry: Retry,
}

#[derive(PartialEq)]
enum Retry {
    /// This message was refused, and the next may not be.
    Never,
    /// It may have arrived, so it is not sent twice.
    Unanswered,
    Soon,
    After(Duration),
}

impl Poster {
    async fn post_all(mut self, mut results: mpsc::UnboundedReceiver<Notice>) {
        let (mut warned, mut unsent) = (HashSet::new(), 0);
        // What cut the last batch of trials short.
        let mut news = None;
        loop {
            let count = if self.service != Service::Other && results.len() >= BACKLOG { BACKLOG } else { 1 };
            let mut batch = Vec::new();
            while news.is_none() && batch.len() < count {
                let notice = tokio::select! {
                    biased;
                    notice = results.recv() => notice,
                    () = self.closing.cancelled() => None,
                };
                match notice {
                    Some(Notice::Trial(result)) => batch.push(*result),
                    Some(Notice::News(text)) => news = Some(text),
                    None => break,
                }
            }
            let body = match news.take_if(|_| batch.is_empty()) {
                Some(text) => self.service.news(&self.run_name, &text),
                None if batch.is_empty() => break,
                None => self.service.body(&self.run_name, &batch),
            };
            let Err(failure) = self.post_with_retries(&body).await else { continue };
            unsent += batch.len().max(1);
            if warned.insert(failure.cause.clone()) {
                self.events.warn(Problem::new(format!("a notification was not sent: {}", failure.cause)));
            }
            // A receiver that is down must not keep a finished run waiting for each message in turn.
            if self.closing.is_cancelled() && failure.retry != Retry::Never {
                unsent += results.len();
                break;
            }
        }
        if unsent > 1 {
            self.events.warn(Problem::new(format!("{unsent} notifications were not sent")));
        }
    }

    async fn post_with_retries(&mut self, body: &Value) -> Result<(), Failure> {
        let mut tries = 0;
        loop {
            sleep_until(self.not_before).await;
            let outcome = self.post(body).await;
            self.not_before = Instant::now() + self.service.pace();
            let Err(failure) = outcome else { return Ok(()) };
            tries += 1;
            let wait = match failure.retry {
                Retry::Soon if tries < TRIES => Duration::from_millis(125 << tries),
                Retry::After(wait) if tries < TRIES && wait <= LONGEST_WAIT => wait,
                _ => return Err(failure),
            };
            self.not_before = self.not_before.max(Instant::now() + wait);
        }
    }

    async fn post(&self, body: &Value) -> Result<(), Failure> {
        // The library's own words can name the host, which some services make the token.
        let failure = |cause: &str, retry| Failure { cause: cause.into(), retry };
        match self.client.post(self.url.clone()).json(body).send().await {
            Ok(response) if response.status().is_success() => Ok(()),
            Ok(response) => Err(self.refusal(response).await),
            Err(error) if error.is_timeout() => {
                Err(failure("the receiver did not answer in time", Retry::Unanswered))
            }
            Err(error) if error.is_connect() => Err(failure("cannot connect to the receiver", Retry::Soon)),
            Err(_) => Err(failure("the connection to the receiver broke", Retry::Soon)),
        }
    }

    async fn refusal(&self, mut response: Response) -> Failure {
        let status = response.status();
        let header = retry_after(response.headers());
        let body = response.chunk().await.ok().flatten().unwrap_or_default();
        let answer: Value = serde_json::from_slice(&body).unwrap_or_default();
        let retry = match header.or(answer["parameters"]["retry_after"].as_u64().map(Duration::from_secs)) {
            Some(wait) => Retry::After(wait),
            None if status == StatusCode::TOO_MANY_REQUESTS => Retry::After(Duration::from_secs(1)),
            None if status.is_server_error() => Retry::Soon,
            None => Retry::Never,
        };
        let body = String::from_utf8_lossy(&body);
        let said = answer["description"].as_str().unwrap_or(&body).trim();
        let cause = match self.is_safe_to_quote(said) {
            true => format!("the receiver answered {status} ({})", one_line(said, 120)),
            false => format!("the receiver answered {status}"),
        };
        Failure { cause, retry }
    }

    /// Error pages like to repeat the address, so only plain words that are no part of it are shown.
    fn is_safe_to_quote(&self, said: &str) -> bool {
        let is_plain = said.chars().all(|c| c.is_ascii_alphabetic() || " _:.,'".contains(c));
        let mut parts = self.url.as_str().split(|c: char| !c.is_ascii_alphanumeric());
        is_plain && !said.is_empty() && !parts.any(|part| part.len() > 4 && said.contains(part))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::TcpListener;

    use super::*;

    fn result(number: usize) -> TrialResult {
        let changes = vec![json!({ "path": "a/long/path/to/a/file", "status": "added" }); 2000];
        let result = json!({
            "format": 1, "trial": format!("t{number} {}", "<😀".repeat(500)), "task": "t", "agent": "a",
            "attempt": 1, "verdict": "failed", "reason": "", "claim": "done", "fake_completion": true,
            "untested": true, "message": "😀".repeat(20_000), "changes": changes, "checks": [],
            "findings": [], "usage": { "requests": 0 }, "rounds": 1, "seconds": 1.0, "dir": "",
        });
        serde_json::from_value(result).unwrap()
    }

    #[tokio::test]
    async fn a_backlog_reaches_a_chat_as_one_message_within_the_limits() {
        #[expect(deprecated, reason = "ring has no post-quantum key exchange")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}/services/hook", listener.local_addr().unwrap());
        let notifier = Notifier::new(&url, "run", Events::new(|event| panic!("{event:?}"))).unwrap();
        (0..BACKLOG).for_each(|number| notifier.send(&result(number)));

        let (mut stream, _) = listener.accept().await.unwrap();
        let mut request = Vec::new();
        while !request.ends_with(b"false}") {
            assert_ne!(stream.read_buf(&mut request).await.unwrap(), 0);
        }
        stream.write_all(b"HTTP/1.1 204 No Content\r\n\r\n").await.unwrap();
        notifier.finish().await;

        assert!(request.len() < 64_000);
        let request = String::from_utf8(request).unwrap();
        let body: Value = serde_json::from_str(request.split_once("\r\n\r\n").unwrap().1).unwrap();
        let text = body["text"].as_str().unwrap();
        assert!(text.encode_utf16().count() <= 4000, "{text}");
        let lines: Vec<_> = text.lines().skip(1).collect();
        assert!(lines.len() == BACKLOG && lines.iter().all(|line| line.contains("failed")), "{text}");
    }
}
