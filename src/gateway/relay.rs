//! Answers an agent's model request in the protocol and the manner in which it asked.

use std::time::SystemTime;

use hyper::HeaderMap;
use serde_json::Value;
use tokio::sync::mpsc;

use super::call::ask;
use super::conversation::{Failure, FailureKind, Reply};
use super::ledger::Ticket;
use super::metered::Metered;
use super::outgoing::Form;
use super::protocol::{Envelope, StreamWriter, dialect};
use super::session::Account;
use super::upstream::{Answer, Event, Stream};
use crate::guest::agent::GATHER;
use crate::manifest::Protocol;

/// Events that may wait for a slow agent before the provider is made to wait too.
const EVENTS_IN_FLIGHT: usize = 16;

pub(super) enum Relayed {
    Json(String),
    Events(mpsc::Receiver<String>),
}

pub(super) async fn relay(
    account: &Account,
    protocol: Protocol,
    headers: &HeaderMap,
    body: Value,
    size: usize,
) -> Result<Relayed, Failure> {
    let mut request = dialect(protocol).read_request(&body)?;
    let same_protocol = protocol == account.provider.model.protocol;
    if !same_protocol && !body["previous_response_id"].is_null() {
        return Err(Failure::bad_request(
            "this model keeps no responses: send the whole conversation in `input`",
        ));
    }
    let wants_usage = body["stream_options"]["include_usage"] == true;
    let (gathers, headers) = (headers.contains_key(GATHER), passed_on(headers, same_protocol));
    let form = Form { verbatim: same_protocol.then_some(body), headers, gathers };
    let (ticket, answer) = ask(account, &request, size, form).await?;
    let envelope = Envelope {
        id: uuid::Uuid::new_v4().simple().to_string(),
        model: account.provider.model.model.clone(),
        created: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs(),
        tools: std::mem::take(&mut request.tools),
        wants_usage,
    };
    let reply = match answer {
        Answer::Whole(_, Some(original)) if same_protocol && !request.stream => {
            return Ok(Relayed::Json(original));
        }
        Answer::Whole(reply, _) => *reply,
        Answer::Streamed(stream, _) if !request.stream => gather(account, ticket, stream).await?,
        Answer::Streamed(stream, first) => {
            let (agent, events) = mpsc::channel(EVENTS_IN_FLIGHT);
            let writer = StreamWriter::new(protocol, envelope);
            let stream = Metered::new(account, size, stream);
            let pump = Pump { account: account.clone(), ticket, stream, writer, agent, same_protocol };
            let over = account.ledger().round.over.clone();
            tokio::spawn(over.run_until_cancelled_owned(pump.run(first)));
            return Ok(Relayed::Events(events));
        }
    };
    if !request.stream {
        return Ok(Relayed::Json(dialect(protocol).write_reply(&reply, &envelope).to_string()));
    }
    let (agent, events) = mpsc::channel(1);
    let _ = agent.try_send(StreamWriter::new(protocol, envelope).end(&reply));
    Ok(Relayed::Events(events))
}

/// Reads a stream to its end, for a caller that wants the reply whole.
pub(super) async fn gather(account: &Account, ticket: Ticket, stream: Box<Stream>) -> Result<Reply, Failure> {
    let mut stream = Metered::new(account, ticket.size, stream);
    let reply = stream.gather().await.map_err(|failure| broke_off(account, ticket, failure))?;
    account.ledger().answered(ticket, &reply);
    Ok(reply)
}

fn broke_off(account: &Account, ticket: Ticket, mut failure: Failure) -> Failure {
    // We cannot retry what the agent has begun to read, but the agent can.
    if failure.kind == FailureKind::Unavailable {
        failure.kind = FailureKind::Broken;
    }
    account.provider.suspect(failure.clone().into());
    account.ledger().failed(ticket, &failure);
    failure
}

/// Some plans are only for certain agents, which they know by `user-agent`.
fn passed_on(headers: &HeaderMap, same_protocol: bool) -> HeaderMap {
    let kept = headers.iter().filter(|(name, _)| match name.as_str() {
        "anthropic-version" | "anthropic-beta" | "openai-beta" => same_protocol,
        name => name == "user-agent",
    });
    kept.map(|(name, value)| (name.clone(), value.clone())).collect()
}

struct Pump {
    account: Account,
    ticket: Ticket,
    stream: Metered,
    writer: StreamWriter,
    agent: mpsc::Sender<String>,
    same_protocol: bool,
}

impl Pump {
    async fn run(mut self, first: Event) {
        let mut next = Ok(Some(first));
        // The closing event waits for the ledger: an agent may exit the moment that it arrives.
        let mut closing = String::new();
        let mut lacks_only_usage = false;
        loop {
            // An agent may go on at the first word that the model has finished.
            if !lacks_only_usage && self.stream.assembly().reply.stop.is_some() {
                lacks_only_usage = true;
                self.account.ledger().written(self.ticket, &self.stream.assembly().reply);
            }
            match next {
                Ok(Some(event)) if self.stream.assembly().ended => closing = self.render(&event),
                Ok(Some(event)) => {
                    let text = self.render(&event);
                    if !text.is_empty() {
                        let _ = self.agent.send(text).await;
                    }
                }
                Ok(None) => {
                    let reply = &self.stream.assembly().reply;
                    self.account.ledger().answered(self.ticket, reply);
                    if !self.same_protocol {
                        closing += &self.writer.end(reply);
                    }
                    break;
                }
                Err(failure) => {
                    closing = self.writer.fail(&broke_off(&self.account, self.ticket, failure));
                    break;
                }
            }
            // Once the model has finished, only its usage is to come, and that is wanted with or without the agent.
            next = tokio::select! {
                biased;
                next = self.stream.next_event() => next,
                () = self.agent.closed(), if !lacks_only_usage => {
                    return self.account.ledger().round.clock.note_abandoned();
                }
            };
        }
        drop(self.stream);
        let _ = self.agent.send(closing).await;
    }

    fn render(&mut self, event: &Event) -> String {
        if event.only_usage && self.same_protocol && !self.writer.envelope.wants_usage {
            String::new()
        } else if self.same_protocol || event.frame.data.is_none() {
            event.frame.to_string()
        } else {
            self.writer.advance(&self.stream.assembly().reply)
        }
    }
}
