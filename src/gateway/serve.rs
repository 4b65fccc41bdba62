//! The HTTP server that a sandbox sees. It has no port on the host.

use std::convert::Infallible;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::stream;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Body, Frame, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{HeaderMap, Method, Request, Response};
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::io::DuplexStream;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio_util::sync::CancellationToken;

use super::conversation::{Failure, FailureKind};
use super::json;
use super::meter::estimate_tokens;
use super::protocol::dialect;
use super::relay::{Relayed, relay};
use super::session::Account;
use crate::manifest::Protocol;

const MIB: usize = 1 << 20;
const LARGEST_REQUEST_MIB: usize = 32;
/// For all of one sandbox's requests together. Each takes at least one.
const MEMORY_MIB: usize = 48;
const MOST_CONNECTIONS: usize = 128;

type Reply = Response<UnsyncBoxBody<Bytes, Infallible>>;

pub(super) struct Server {
    pub key: String,
    account: Account,
    over: CancellationToken,
    memory: Semaphore,
    connections: Semaphore,
}

impl Server {
    pub fn new(account: Account, over: CancellationToken) -> Self {
        let key = format!("sk-veridiff-{}", uuid::Uuid::new_v4().simple());
        Self {
            key,
            account,
            over,
            memory: Semaphore::new(MEMORY_MIB),
            connections: Semaphore::new(MOST_CONNECTIONS),
        }
    }

    pub fn accept(self: &Arc<Self>, connection: DuplexStream) {
        let server = self.clone();
        tokio::spawn(self.over.clone().run_until_cancelled_owned(async move {
            let _open = server.connections.acquire().await;
            let service = service_fn(|request| server.respond(request));
            // A connection that breaks is the agent's to notice.
            let _ = http1::Builder::new().serve_connection(TokioIo::new(connection), service).await;
        }));
    }

    async fn respond(&self, request: Request<Incoming>) -> Result<Reply, Infallible> {
        // Clients differ on whether the base URL holds the version.
        let path = request.uri().path().trim_end_matches('/').trim_start_matches("/v1").to_string();
        let protocol = match path.as_str() {
            "/responses" | "/responses/input_tokens" => Protocol::OpenaiResponses,
            "/messages" | "/messages/count_tokens" => Protocol::Anthropic,
            _ => Protocol::OpenaiChat,
        };
        Ok(match self.route(&path, protocol, request).await {
            Ok(Relayed::Json(text)) => json_reply(200, text),
            Ok(Relayed::Events(mut events)) => {
                let frames = stream::poll_fn(move |context| {
                    events.poll_recv(context).map(|text| text.map(|text| Ok(Frame::data(Bytes::from(text)))))
                });
                let reply = Response::builder()
                    .header("content-type", "text/event-stream")
                    .header("cache-control", "no-cache");
                reply.body(StreamBody::new(frames).boxed_unsync()).expect("the headers are constants")
            }
            Err(failure) => self.refuse(protocol, failure),
        })
    }

    async fn route(
        &self,
        path: &str,
        protocol: Protocol,
        request: Request<Incoming>,
    ) -> Result<Relayed, Failure> {
        let refusal = |status, message: &str| Err(Failure::new(FailureKind::BadRequest, status, message));
        let (head, body) = request.into_parts();
        let (bytes, _memory) = self.read_body(body).await?;
        if !self.holds_key(&head.headers) {
            return refusal(401, "the key is wrong: send $OPENAI_API_KEY or $ANTHROPIC_API_KEY");
        }
        let local = match (&head.method, path) {
            (&Method::POST, "/chat/completions" | "/messages" | "/responses") => {
                if head.headers.get("content-encoding").is_some_and(|encoding| encoding != "identity") {
                    return refusal(415, "the gateway takes no compressed requests");
                }
                let body = json::parse(&bytes);
                let body = body.map_err(|why| {
                    Failure::bad_request(format!("the request cannot be read as JSON: {why}"))
                })?;
                let size = bytes.len();
                drop(bytes);
                return relay(&self.account, protocol, &head.headers, body, size).await;
            }
            (&Method::POST, "/messages/count_tokens" | "/responses/input_tokens") => {
                json!({"object": "response.input_tokens", "input_tokens": estimate_tokens(bytes.len())})
            }
            (&Method::GET, "/models") => json!({"object": "list", "data": [self.model()], "has_more": false}),
            (&Method::GET, _) if path.starts_with("/models/") => self.model(),
            // On this status, Codex falls back from a WebSocket to HTTP.
            (&Method::GET, "/responses") => return refusal(426, "the gateway takes no WebSockets"),
            _ => {
                return refusal(
                    404,
                    "the gateway serves only POST /v1/chat/completions, /v1/messages and /v1/responses",
                );
            }
        };
        Ok(Relayed::Json(local.to_string()))
    }

    /// A body that is too large is still read, and dropped: most clients send it all before they listen.
    async fn read_body(&self, mut body: Incoming) -> Result<(Vec<u8>, SemaphorePermit<'_>), Failure> {
        let largest = LARGEST_REQUEST_MIB * MIB;
        let declared = body.size_hint().exact().map_or(largest, |size| size as usize);
        let mut fits = declared <= largest;
        let share = if fits { declared.div_ceil(MIB).max(1) } else { 1 };
        let mut memory = self.memory.acquire_many(share as u32).await.expect("the semaphore is never closed");
        let (mut bytes, mut read) = (Vec::new(), 0);
        while read <= 8 * largest
            && let Some(frame) = body.frame().await
        {
            let frame =
                frame.map_err(|error| Failure::bad_request(format!("the request was cut short: {error}")))?;
            let chunk = frame.into_data().unwrap_or_default();
            read += chunk.len();
            fits &= read <= largest;
            if fits {
                bytes.extend_from_slice(&chunk);
            }
        }
        if !fits {
            let message =
                format!("the request is too large: the gateway takes at most {LARGEST_REQUEST_MIB} MiB");
            return Err(Failure::new(FailureKind::BadRequest, 413, message));
        }
        drop(memory.split(share - read.div_ceil(MIB).max(1)));
        Ok((bytes, memory))
    }

    fn holds_key(&self, headers: &HeaderMap) -> bool {
        let offered = ["authorization", "x-api-key", "api-key"]
            .into_iter()
            .filter_map(|name| headers.get(name)?.to_str().ok());
        offered.filter_map(|value| value.split(' ').next_back()).any(|key| key == self.key)
    }

    /// With the fields of both OpenAI's and Anthropic's model lists.
    fn model(&self) -> Value {
        let name = &self.account.provider.model.model;
        json!({"id": name, "object": "model", "created": 0, "owned_by": "veridiff", "type": "model",
            "display_name": name, "created_at": "1970-01-01T00:00:00Z", "lifecycle": "active"})
    }

    fn refuse(&self, protocol: Protocol, mut failure: Failure) -> Reply {
        // An overflow is put in the words that agents know, whichever the provider chose.
        let passes =
            protocol == self.account.provider.model.protocol && failure.kind == FailureKind::Rejected;
        let original = failure.original.take().filter(|_| passes);
        let mut reply = json_reply(
            failure.status,
            original.unwrap_or_else(|| dialect(protocol).write_error(&failure).to_string()),
        );
        if !matches!(failure.kind, FailureKind::Broken | FailureKind::Rejected) {
            reply.headers_mut().insert("x-should-retry", hyper::header::HeaderValue::from_static("false"));
        }
        reply
    }
}

fn json_reply(status: u16, text: String) -> Reply {
    let mut reply = Response::new(Full::from(text).boxed_unsync());
    *reply.status_mut() = status.try_into().unwrap_or(hyper::StatusCode::BAD_GATEWAY);
    reply.headers_mut().insert("content-type", hyper::header::HeaderValue::from_static("application/json"));
    reply
}
