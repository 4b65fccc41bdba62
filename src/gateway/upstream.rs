//! Reads a provider's successful response, whole or as a stream, within bounds and without its key.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use hyper::header::CONTENT_TYPE;
use serde_json::Value;
use tokio::sync::OwnedSemaphorePermit;

use super::clock::Span;
use super::conversation::{Failure, Reply, StopReason, Tokens};
use super::json;
use super::protocol::{Assembly, Opaque, dialect};
use super::provider::Provider;
use super::refusal::{excerpt, reported_in};
use super::sse::{Frame, FrameReader};
use crate::error::Problem;

const LARGEST_REPLY: usize = 16 << 20;

pub(super) enum Answer {
    /// With the provider's own JSON, unless it is replayed.
    Whole(Box<Reply>, Option<String>),
    /// With its first event, so that a stream that is broken from the start can still be retried.
    Streamed(Box<Stream>, Event),
}

pub(super) struct Event {
    pub frame: Frame,
    /// The chunk that ends a Chat Completions stream when usage was asked for.
    pub only_usage: bool,
}

pub(super) struct Stream {
    pub assembly: Assembly,
    provider: Arc<Provider>,
    response: reqwest::Response,
    frames: FrameReader,
    closed: bool,
    _slot: OwnedSemaphorePermit,
    serving: Span,
}

pub(super) async fn read(
    provider: &Arc<Provider>,
    mut response: reqwest::Response,
    slot: OwnedSemaphorePermit,
    serving: Span,
) -> Result<Answer, Failure> {
    let kind = response.headers().get(CONTENT_TYPE).and_then(|kind| kind.to_str().ok()).unwrap_or_default();
    let is_labelled = kind.contains("event-stream");
    // Not every server says what it sends, or sends what it was asked for.
    let mut body = Vec::from(response.chunk().await.map_err(lost)?.unwrap_or_default());
    if is_labelled
        || ["data:", "event:", "id:", ":"].iter().any(|it| body.trim_ascii_start().starts_with(it.as_bytes()))
    {
        let (assembly, mut frames) = (Assembly::default(), FrameReader::default());
        frames.feed(&body);
        let mut stream = Stream {
            assembly,
            provider: provider.clone(),
            response,
            frames,
            closed: false,
            _slot: slot,
            serving,
        };
        loop {
            match stream.next_event().await? {
                Some(first) if first.frame.data.is_some() => {
                    return Ok(Answer::Streamed(Box::new(stream), first));
                }
                Some(_) => {}
                None => return Err(cut_short()),
            }
        }
    }
    while let Some(chunk) = response.chunk().await.map_err(lost)? {
        body.extend(chunk);
        if body.len() > LARGEST_REPLY {
            return Err(too_large());
        }
    }
    let text = provider.secrets.mask_json(String::from_utf8_lossy(&body).into());
    let (protocol, body) = (provider.model.protocol, parse(&text)?);
    let read = match reported_in(&body) {
        Some(failure) => Err(failure),
        None => dialect(protocol).read_reply(&body).ok_or_else(|| malformed(&text)),
    };
    let mut reply = read.and_then(|reply| ensure_generated(&reply).map(|()| reply)).map_err(|failure| {
        Failure { tokens: Some(Box::new(dialect(protocol).read_tokens(&body["usage"]))), ..failure }
    })?;
    reply.opaque = Opaque::of_reply(protocol, &body);
    reply.fill_in_calls();
    Ok(Answer::Whole(Box::new(reply), Some(text)))
}

impl Stream {
    pub async fn gather(mut self: Box<Self>) -> Result<Reply, Failure> {
        while self.next_event().await?.is_some() {}
        Ok(self.assembly.reply)
    }

    /// Adds the next event to the assembly. `None`: the reply is whole.
    pub async fn next_event(&mut self) -> Result<Option<Event>, Failure> {
        loop {
            if self.assembly.size + self.assembly.reply.opaque.size + self.frames.pending() > LARGEST_REPLY {
                return Err(too_large());
            }
            if !self.assembly.ended
                && let Some(frame) = self.frames.next_frame()
            {
                return self.absorb(frame).map(Some);
            }
            let is_whole = self.assembly.reply.stop.is_some();
            if self.assembly.ended || self.closed {
                self.assembly.reply.fill_in_calls();
                let whole = if is_whole { ensure_generated(&self.assembly.reply) } else { Err(cut_short()) };
                return whole.map(|()| None);
            }
            match self.response.chunk().await {
                Ok(Some(chunk)) => self.frames.feed(&chunk),
                Err(error) if !is_whole => return Err(lost(error)),
                _ => {
                    self.closed = true;
                    // Some servers leave out the last event's blank line.
                    if self.frames.pending() > 0 {
                        self.frames.feed(b"\n\n");
                    }
                }
            }
        }
    }

    fn absorb(&mut self, frame: Frame) -> Result<Event, Failure> {
        let secrets = &self.provider.secrets;
        let data = frame.data.filter(|data| !data.trim().is_empty()).map(|data| secrets.mask_json(data));
        let mut only_usage = false;
        match data.as_deref().map(str::trim) {
            None => {}
            Some("[DONE]") => {
                // A proxy that has lost its back end may still close the stream in due form.
                let Reply { stop, tokens, .. } = self.assembly.reply;
                let usually_says_why =
                    self.provider.names_endings.fetch_or(stop.is_some(), Ordering::Relaxed);
                if usually_says_why && stop.is_none() && tokens.output.is_none() {
                    return Err(cut_short());
                }
                self.assembly.mark_done();
            }
            Some(data) => {
                let event = parse(data)?;
                reported_in(&event).map_or(Ok(()), Err)?;
                let (protocol, size) = (self.provider.model.protocol, self.assembly.size);
                dialect(protocol).read_event(&event, &mut self.assembly);
                self.assembly.reply.opaque.read_event(protocol, &event, self.assembly.calls_begun);
                self.serving.clock.add_streamed(self.assembly.size - size);
                only_usage =
                    event["usage"].is_object() && event["choices"].as_array().is_some_and(Vec::is_empty);
                let said = self.assembly.reply.parts.last().map_or("", |part| part.body());
                if secrets.occur_at_end(said, data.len()) {
                    return Err(Failure::broken(
                        "the provider's stream was stopped, as it spelled out the key",
                    ));
                }
            }
        }
        Ok(Event { frame: Frame { name: frame.name.map(|name| secrets.mask_text(&name)), data }, only_usage })
    }
}

fn parse(text: &str) -> Result<Value, Failure> {
    json::parse(text.as_bytes()).map_err(|_| malformed(text))
}

/// An overloaded server may answer with nothing, and count no token for it. No model wrote that.
fn ensure_generated(reply: &Reply) -> Result<(), Failure> {
    let is_plain = reply.stop == Some(StopReason::Finished) && reply.odd_ending.is_none();
    match reply.tokens {
        Tokens { output: None | Some(0), .. } if is_plain && reply.parts.is_empty() => {
            Err(Failure::broken("the provider's reply holds no token"))
        }
        _ => Ok(()),
    }
}

fn malformed(text: &str) -> Failure {
    Failure::broken(format!("the provider's reply is malformed: {}", excerpt(text)))
}

fn cut_short() -> Failure {
    Failure::broken("the provider's stream ended before the reply was complete")
}

fn lost(error: reqwest::Error) -> Failure {
    let cause = Problem::from(error.without_url());
    Failure::broken(format!("the connection to the provider ended before the reply was complete: {cause}"))
}

fn too_large() -> Failure {
    Failure::broken(format!("the provider's reply is larger than {} MiB", LARGEST_REPLY >> 20))
}
