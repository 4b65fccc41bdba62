//! Streams a reply to the agent while it is still being assembled.
//!
//! Chat Completions may interleave the pieces of parallel calls, which Anthropic's protocol cannot.
//! So one part is live at a time, and only what overtakes it has to wait.

use serde::de::IgnoredAny;

use super::{Envelope, Step, dialect};
use crate::gateway::conversation::{Failure, Part, Reply};
use crate::gateway::sse::Frame;
use crate::manifest::Protocol;

pub struct StreamWriter {
    protocol: Protocol,
    pub envelope: Envelope,
    started: bool,
    live: usize,
    /// Bytes of the live part that have gone out; `None` until it is opened.
    sent: Option<usize>,
    events: u64,
}

impl StreamWriter {
    pub fn new(protocol: Protocol, envelope: Envelope) -> Self {
        Self { protocol, envelope, started: false, live: 0, sent: None, events: 0 }
    }

    /// The events for whatever `reply` has gained.
    pub fn advance(&mut self, reply: &Reply) -> String {
        self.catch_up(reply, false)
    }

    pub fn end(&mut self, reply: &Reply) -> String {
        let mut text = self.catch_up(reply, true) + &self.write(Step::End, reply);
        if self.protocol == Protocol::OpenaiChat {
            text += &Frame::data("[DONE]").to_string();
        }
        text
    }

    pub fn fail(&mut self, failure: &Failure) -> String {
        self.write(Step::Fail(failure), &Reply::default())
    }

    fn catch_up(&mut self, reply: &Reply, whole: bool) -> String {
        let mut text = String::new();
        if !std::mem::replace(&mut self.started, true) {
            text += &self.write(Step::Start, reply);
        }
        while let Some(part) = reply.parts.get(self.live) {
            let (index, body) = (self.live, part.body());
            let is_call = matches!(part, Part::ToolCall { .. });
            // A call's name is only certain once its arguments have begun.
            if is_call && body.is_empty() && !whole {
                break;
            }
            if self.sent.is_none() {
                text += &self.write(Step::Open(index), reply);
            }
            let gained = &body[self.sent.replace(body.len()).unwrap_or(0)..];
            if !gained.is_empty() {
                text += &self.write(Step::Grow(index, gained), reply);
            }
            let overtaken = index + 1 < reply.parts.len();
            if !(whole || overtaken && (!is_call || serde_json::from_str::<IgnoredAny>(body).is_ok())) {
                break;
            }
            text += &self.write(Step::Close(index), reply);
            (self.live, self.sent) = (index + 1, None);
        }
        text
    }

    fn write(&mut self, step: Step, reply: &Reply) -> String {
        let mut text = String::new();
        for mut event in dialect(self.protocol).write_events(step, reply, &self.envelope) {
            if self.protocol == Protocol::OpenaiResponses {
                event["sequence_number"] = self.events.into();
            }
            self.events += 1;
            let name = event["type"].as_str().map(Into::into);
            text += &Frame { name, data: Some(event.to_string()) }.to_string();
        }
        text
    }
}
