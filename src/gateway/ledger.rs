//! All that is known of one trial's model calls, and who is to blame when they fail.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use tokio_util::sync::CancellationToken;

use super::clock::{Clock, Pace};
use super::conversation::{Failure, FailureKind, Part, Reply, Request, StopReason, Tokens};
use super::memory::Memory;
use super::meter::Meter;
use super::observe::{Observer, prompt_size};
use super::provider::Provider;
use super::replay::{Recorded, Recording};
use super::spending::{spending, supersede};
use super::transcript::{Line, Recorder};
use crate::error::{Problem, Result};
use crate::event::{Activity, Reporter};
use crate::facts::{CutOff, Limit, Traffic};

/// Lets the agent log the error before it is stopped.
const GRACE: Duration = Duration::from_millis(300);
/// Some agents retry a failed call at once, for ever.
const MOST_FAILURES_IN_A_ROW: u32 = 8;
const LARGEST_TRANSCRIPT: u64 = 256 << 20;

/// What the gateway saw of a trial, up to the end of a round.
#[derive(Debug)]
pub struct Seen {
    pub traffic: Traffic,
    pub cut_off: Option<CutOff>,
    /// The provider failed for good, so the agent was not let go on.
    pub halted: bool,
    /// Why the agent's ending implies no success, however it exits.
    pub no_claim: Option<&'static str>,
    pub error: Option<Problem>,
}

pub(super) struct Ledger {
    pub recorder: Recorder,
    pub observer: Observer,
    pub round: Round,
    pub memory: Memory,
    /// Only an agent's session has one.
    pub reporter: Option<Reporter>,
    provider: Arc<Provider>,
    pub meter: Meter,
    /// The transcript holds an earlier try of the round that is next.
    starts_again: bool,
    recording: Option<Recording>,
    round_number: u32,
}

#[derive(Default)]
pub(super) struct Round {
    pub stop: CancellationToken,
    /// Ends the round's connections and calls.
    pub over: CancellationToken,
    pub started: Option<Instant>,
    /// Whether the provider has so much as begun a reply.
    pub heard: bool,
    asked: bool,
    /// A request with tools has been answered.
    uses_tools: bool,
    /// The latest failure that no answer has followed.
    trouble: Option<Failure>,
    failures_in_a_row: u32,
    /// Once set, every further call gets this.
    halt: Option<Failure>,
    cut_off: Option<CutOff>,
    /// How the provider failed for good. Work that is complete by then stands.
    outage: Option<Problem>,
    error: Option<Problem>,
    pub clock: Clock,
    pace: Pace,
    /// The model's last reply neither said nor did anything.
    was_empty: bool,
}

/// A call that was let through.
#[derive(Clone, Copy)]
pub(super) struct Ticket {
    round: u32,
    call: u64,
    has_tools: bool,
    size: usize,
    /// The bytes of text that the provider should count.
    prompt: usize,
}

impl Round {
    fn halt(&mut self, failure: Failure) -> Failure {
        let stop = self.stop.clone();
        tokio::spawn(async move {
            tokio::time::sleep(GRACE).await;
            stop.cancel();
        });
        self.halt.get_or_insert(failure).clone()
    }

    fn cut_off(&mut self, cut_off: CutOff) -> Failure {
        let message = format!("veridiff cut the agent off {cut_off}");
        self.cut_off.get_or_insert(cut_off);
        self.halt(Failure::new(FailureKind::Budget, 402, message))
    }

    /// How the provider held the agent up, if it did. Waiting is not the agent's time, up to `excusable`.
    fn stalled(&self, timed_out: bool, excusable: Duration) -> Option<String> {
        let (now, elapsed) = (self.clock.read(), self.started?.elapsed());
        let excused = now.waited.min(excusable);
        let own_time = elapsed.saturating_sub(excused);
        if timed_out && (now.waited - excused) * 2 > own_time {
            return Some(
                "most of the agent's time went on waiting for a retry or for a `concurrency` slot".into(),
            );
        }
        if timed_out && self.asked && !self.heard {
            return Some("the provider sent nothing before the agent's time ran out".into());
        }
        let seconds = self.pace.stall(now, own_time)?.as_secs();
        Some(format!(
            "the provider stalled: it sent little or nothing in the last {seconds}s of waiting for a reply"
        ))
    }
}

impl Ledger {
    pub fn new(
        provider: Arc<Provider>,
        meter: Meter,
        recorder: Recorder,
        observer: Observer,
        recording: Option<Recording>,
    ) -> Self {
        Self {
            provider,
            meter,
            recorder,
            observer,
            recording,
            round: Round::default(),
            memory: Memory::default(),
            reporter: None,
            round_number: 1,
            starts_again: false,
        }
    }

    /// Makes `round` the next, and counts what was spent before it. A replay counts what its
    /// recording had spent by then, so that a budget ends both at the same call.
    pub fn go_on_at(&mut self, round: u32) -> Result<()> {
        self.round_number = round;
        let mut own = spending(&self.recorder.take_over()?);
        self.starts_again = own.iter().any(|spent| spent.round >= round && !spent.superseded);
        supersede(&mut own, round);
        match &self.recording {
            None => own.iter().for_each(|spent| self.meter.carry(spent)),
            Some(recording) => {
                let earlier = recording.spending.iter().filter(|spent| spent.round < round);
                earlier.for_each(|spent| self.meter.carry(spent));
            }
        }
        Ok(())
    }

    pub fn start_round(&mut self) -> Result<()> {
        if std::mem::take(&mut self.starts_again) {
            self.recorder.start_again(self.round_number)?;
        }
        let recorded = self.recording.iter().flat_map(|recording| &recording.spending);
        let skipped = recorded.filter(|spent| spent.superseded && spent.round == self.round_number);
        skipped.for_each(|spent| self.meter.carry(spent));
        self.round.started = Some(Instant::now());
        Ok(())
    }

    /// Counts and records a request, unless the round is at its end. In a replay, gives the answer too.
    pub fn admit(&mut self, request: &Request, size: usize) -> Result<(Ticket, Option<Recorded>), Failure> {
        if let Some(failure) = &self.round.halt {
            return Err(failure.clone());
        }
        let too_large = (self.recorder.bytes_written > LARGEST_TRANSCRIPT)
            .then_some(CutOff::Transcript { bytes: LARGEST_TRANSCRIPT });
        if let Some(cut_off) = self.meter.exhausted().or(too_large) {
            return Err(self.round.cut_off(cut_off));
        }
        let (round, call, has_tools) =
            (self.round_number, self.meter.requests + 1, !request.tools.is_empty());
        let secrets = &self.recorder.secrets;
        let recorded =
            self.recording.as_mut().map(|recording| recording.answer(round, call, request, secrets));
        if let Some(Recorded::CutOff(cut_off)) = &recorded {
            // As when it was recorded, the agent is stopped while it waits.
            self.round.cut_off.get_or_insert(cut_off.clone());
            self.round.stop.cancel();
        }
        self.meter.requests = call;
        self.provider.meter.lock().unwrap().requests += 1;
        self.round.asked = true;

        let new = self.recorder.request(round, call, request, size);
        let new = self.recorded(new)?;
        self.observer.request(request, &new);
        Ok((Ticket { round, call, has_tools, size, prompt: prompt_size(request) }, recorded))
    }

    pub fn answered(&mut self, ticket: Ticket, reply: &Reply) {
        if ticket.round != self.round_number {
            return;
        }
        self.count(reply.tokens, Some((ticket.size, reply.parts.iter().map(|part| part.body().len()).sum())));
        self.provider.stalls.store(0, Ordering::Relaxed);
        self.memory.keep(reply);
        self.observer.reply(reply);
        self.observer.losses.answered(ticket.has_tools, ticket.prompt, reply.tokens);
        if let Some(reporter) = &self.reporter {
            reporter.send(Activity::Spent(self.meter.usage()));
            let action =
                reply.parts.iter().rev().find_map(Part::action).unwrap_or_else(|| reply.message().text());
            if self.matters(ticket) && !action.trim().is_empty() {
                reporter.send(Activity::Acted(action));
            }
        }
        let written = self.recorder.outcome(ticket.call, Ok(reply));
        let _ = self.recorded(written);
        self.round.heard = true;
        if self.matters(ticket) {
            self.round.pace.note_outcome(self.round.clock.read());
            self.round.was_empty = reply.is_empty();
            self.round.uses_tools |= ticket.has_tools;
            self.round.failures_in_a_row = 0;
            self.round.trouble = match reply.stop {
                Some(StopReason::Context) => {
                    Some(Failure::new(FailureKind::Overflow, 400, "it filled up during a reply"))
                }
                Some(StopReason::Refused) => {
                    Some(Failure::new(FailureKind::Rejected, 400, "the provider filtered the reply"))
                }
                _ => None,
            };
        }
    }

    /// An attempt failed, and another will follow if the agent lives that long.
    pub fn retrying(&mut self, ticket: Ticket, failure: &Failure) {
        if self.matters(ticket) {
            self.round.trouble = Some(failure.clone());
            if let Some(reporter) = &self.reporter {
                reporter.send(Activity::Acted(format!("waiting: {}", failure.message)));
            }
        }
    }

    /// The agent hung up, or the stream broke, after these were reported.
    pub fn spent(&mut self, tokens: Tokens) {
        self.count(tokens, None);
        if tokens != Tokens::default() {
            // The next line that matters reports a transcript that cannot be written.
            let _ = self.recorder.write(&Line::Spent { tokens });
        }
    }

    fn count(&mut self, tokens: Tokens, sizes: Option<(usize, usize)>) {
        self.meter.add(tokens, sizes);
        self.provider.meter.lock().unwrap().add(tokens, sizes);
    }

    pub fn failed(&mut self, ticket: Ticket, failure: &Failure) {
        if ticket.round != self.round_number {
            return;
        }
        let written = self.recorder.outcome(ticket.call, Err(failure));
        let _ = self.recorded(written);
        self.round.heard = true;
        self.observer.losses.failed(ticket.has_tools, failure);
        // An aside counts while it is the last request: the agent may be unable to go on without its summary.
        if self.matters(ticket) || ticket.call == self.meter.requests {
            self.round.trouble = Some(failure.clone());
            self.round.pace.note_outcome(self.round.clock.read());
            self.round.failures_in_a_row += u32::from(failure.kind != FailureKind::Overflow);
        }
        let is_final = match failure.kind {
            FailureKind::Unusable | FailureKind::Unavailable | FailureKind::Unrecorded => true,
            _ => self.round.failures_in_a_row >= MOST_FAILURES_IN_A_ROW,
        };
        if is_final {
            let spoils_any_work = failure.kind == FailureKind::Unrecorded;
            if spoils_any_work { &mut self.round.error } else { &mut self.round.outage }
                .get_or_insert(self.provider.problem(failure));
            self.round.halt(failure.clone());
        }
    }

    /// A request with no tools, from an agent that has them, is an aside such as naming the session.
    fn matters(&self, ticket: Ticket) -> bool {
        let is_aside = !ticket.has_tools && self.round.uses_tools;
        ticket.round == self.round_number && !is_aside
    }

    fn recorded<T>(&mut self, written: Result<T>) -> Result<T, Failure> {
        written.map_err(|problem| {
            self.round.error.get_or_insert(problem);
            self.round.halt(Failure::broken("veridiff cannot write the transcript"))
        })
    }

    /// `limit` is the one at which the sandbox ended the agent, if it did.
    pub fn finish(&mut self, limit: Option<&CutOff>) -> Seen {
        let mut round = std::mem::take(&mut self.round);
        round.over.cancel();
        let timed_out = limit.filter(|cut_off| cut_off.limit() == Limit::Time);
        // A budget, or a limit of the sandbox, ends a round whatever the provider does.
        let is_limited = round.cut_off.is_some() || limit.is_some() && timed_out.is_none();
        let mut unanswered =
            round.stalled(timed_out.is_some(), self.provider.longest_wait()).filter(|_| !is_limited);
        if let Some(stall) = unanswered.as_ref().filter(|_| round.trouble.is_none()) {
            let failure = Failure::new(FailureKind::Unavailable, 504, stall);
            round.error = round.error.or(self.recorder.outcome(self.meter.requests, Err(&failure)).err());
            self.provider.note_stall(failure);
        }
        if let Some(broken) = round.trouble.as_ref().filter(|it| it.kind == FailureKind::Broken) {
            self.provider.note_stall(broken.clone());
        }
        let was_refused = round.trouble.as_ref().is_some_and(|it| it.kind != FailureKind::Unavailable);
        match round.trouble {
            Some(Failure { kind: FailureKind::Overflow, message, .. }) => {
                round.cut_off.get_or_insert(CutOff::Context { provider_said: message });
            }
            trouble => unanswered = trouble.map(|failure| failure.message).or(unanswered),
        }
        let no_claim = match unanswered {
            Some(_) => Some("its last request to the model got no answer"),
            None => round.was_empty.then_some("the model's last reply was empty"),
        };
        let unanswered = unanswered.map(|why| format!("model `{}`: {why}", self.provider.model.name));
        let unanswered = round.outage.as_ref().map(Problem::sentence).or(unanswered);
        let timed_out =
            timed_out.or(round.cut_off.as_ref().filter(|replayed| replayed.limit() == Limit::Time));
        if let Some(cut_off) = timed_out.filter(|_| round.asked && unanswered.is_none()) {
            let line = Line::CutOff { round: self.round_number, cut_off: cut_off.clone() };
            round.error = round.error.or(self.recorder.write(&line).err());
        }
        let traffic = Traffic {
            usage: self.meter.usage(),
            unanswered,
            could_go_on: was_refused && round.outage.is_none(),
            replay_diverged: self
                .recording
                .as_mut()
                .and_then(|recording| recording.finish(self.round_number)),
            ..self.observer.finish(&self.recorder.secrets)
        };
        self.round_number += 1;
        self.recorder.start_round();
        self.memory = Memory::default();
        Seen { traffic, cut_off: round.cut_off, halted: round.outage.is_some(), no_claim, error: round.error }
    }
}
