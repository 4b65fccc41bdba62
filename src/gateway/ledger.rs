//! All that is known of one trial's model calls, and who is to blame when they fail.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::conversation::{Failure, FailureKind, Part, Reply, Request, Tokens};
use super::memory::Memory;
use super::meter::{Meter, estimate_bytes};
use super::observe::{Observer, prompt_size};
use super::provider::Provider;
use super::replay::{Recorded, Recording};
use super::round::Round;
use super::spending::{spending, supersede};
use super::transcript::{Line, Recorder};
use crate::error::{Problem, Result};
use crate::event::{Activity, Reporter};
use crate::facts::{AgentFailure, CutOff, Limit, Traffic};

/// Some agents retry a failed call at once, for ever.
const MOST_FAILURES_IN_A_ROW: u32 = 8;
const LARGEST_TRANSCRIPT: u64 = 256 << 20;
const NO_ROOM: &str = "the agent's opening request does not fit: give the server a larger context window";

/// What the gateway saw of a trial, up to the end of a round.
#[derive(Debug)]
pub struct Seen {
    pub traffic: Traffic,
    pub cut_off: Option<CutOff>,
    /// Why the agent's ending implies no success, however it exits.
    pub no_claim: Option<AgentFailure>,
    /// How the round ended, if a probe is to say whether that is because the provider is down.
    pub(super) suspicion: Option<String>,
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
    pub waited: Duration,
    /// The transcript holds an earlier try of the round that is next.
    starts_again: bool,
    recording: Option<Recording>,
    round_number: u32,
}

/// A call that was let through.
#[derive(Clone, Copy)]
pub(super) struct Ticket {
    round: u32,
    call: u64,
    has_tools: bool,
    pub size: usize,
    /// The bytes of text that the provider should count.
    prompt: usize,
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
            waited: Duration::ZERO,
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
        self.round.availability = self.provider.available();
        self.round.has_finished &= !has_tools;

        let new = self.recorder.request(round, call, request, size);
        let new = self.recorded(new)?;
        self.observer.request(request, &new);
        Ok((Ticket { round, call, has_tools, size, prompt: prompt_size(request) }, recorded))
    }

    /// The model has written all of a streamed reply, whose usage is still to come.
    pub fn written(&mut self, ticket: Ticket, reply: &Reply) {
        self.memory.keep(ticket.call, reply);
    }

    pub fn answered(&mut self, ticket: Ticket, reply: &Reply) {
        if ticket.round != self.round_number {
            return;
        }
        self.count(|meter| meter.add(reply.tokens, Some((ticket.size, reply.size()))));
        self.memory.keep(ticket.call, reply);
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
            let size = reply.size().max(estimate_bytes(reply.tokens.output.unwrap_or(0)));
            self.round.pace.note_outcome(self.round.clock.read(), Some(size));
            self.round.was_answered = true;
            self.round.was_empty = reply.is_empty();
            self.round.uses_tools |= ticket.has_tools;
            self.round.failures_in_a_row = 0;
            self.round.trouble = reply.interruption();
            self.round.has_finished = ticket.has_tools && !reply.calls_tools();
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

    /// On an attempt that gave no reply. `unbilled` is as for [`Meter::add_cut`].
    pub fn spent(&mut self, tokens: Tokens, unbilled: Option<(usize, usize)>) {
        if tokens != Tokens::default() || unbilled.is_some() {
            self.count(|meter| meter.add_cut(tokens, unbilled));
            // The next line that matters reports a transcript that cannot be written.
            let _ = self.recorder.write(&Line::Spent { tokens, unbilled });
        }
    }

    fn count(&mut self, add: impl Fn(&mut Meter)) {
        add(&mut self.meter);
        add(&mut self.provider.meter.lock().unwrap());
    }

    pub fn failed(&mut self, ticket: Ticket, failure: &Failure) {
        if ticket.round != self.round_number {
            return;
        }
        let written = self.recorder.outcome(ticket.call, Err(failure));
        let _ = self.recorded(written);
        self.round.heard = true;
        self.round.availability = self.provider.available();
        self.observer.losses.failed(ticket.has_tools, failure);
        if self.round.has_finished && !ticket.has_tools && failure.kind != FailureKind::Unrecorded {
            return;
        }
        // An aside counts while it is the last request: the agent may be unable to go on without its summary.
        if self.matters(ticket) || ticket.call == self.meter.requests {
            let is_opening = !if ticket.has_tools { self.round.uses_tools } else { self.round.was_answered };
            let too_small = (failure.kind == FailureKind::Overflow && is_opening).then(|| NO_ROOM.into());
            self.round.trouble =
                Some(Failure { remedy: failure.remedy.clone().or(too_small), ..failure.clone() });
            self.round.pace.note_outcome(self.round.clock.read(), None);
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
        let stall = round.stalled(timed_out.is_some(), self.provider.longest_wait());
        if let Some(stall) = stall.filter(|_| !is_limited && !round.has_finished && round.trouble.is_none()) {
            let failure = Failure::new(FailureKind::Unavailable, 504, stall);
            round.error = round.error.or(self.recorder.outcome(self.meter.requests, Err(&failure)).err());
            round.trouble = Some(failure);
        }
        self.waited += round.clock.read().waited;
        // One with a remedy is the set-up's doing, not the model's.
        if let Some(overflow) =
            round.trouble.take_if(|it| it.kind == FailureKind::Overflow && it.remedy.is_none())
        {
            round.cut_off.get_or_insert(CutOff::Context { provider_said: overflow.message });
        }
        // A short silence at the time limit may be a slow reply, or the start of a hang.
        let silence = round.pace.silence(round.clock.read()).filter(|_| timed_out.is_some() && !is_limited);
        let silence = silence.map(|_| Failure::new(FailureKind::Unavailable, 504, "the provider stalled"));
        let suspect = round.trouble.clone().or(silence).filter(|it| self.provider.suspect(it.clone().into()));
        let blame = |failure: Failure| {
            let problem = Problem::new(format!("model `{}`: {}", self.provider.model.name, failure.message));
            Problem { help: failure.remedy, ..problem }.sentence()
        };
        let suspicion = suspect.map(blame);
        let was_refused = round.trouble.as_ref().is_some_and(|it| {
            matches!(it.kind, FailureKind::Rejected | FailureKind::Broken | FailureKind::Overflow)
        });
        let unanswered = round.trouble.map(blame);
        let unanswered = round.outage.as_ref().map(Problem::sentence).or(unanswered);
        let no_claim = match unanswered {
            Some(_) => Some(AgentFailure::Unanswered),
            None => round.was_empty.then_some(AgentFailure::EmptyReply),
        };
        let timed_out =
            timed_out.or(round.cut_off.as_ref().filter(|replayed| replayed.limit() == Limit::Time));
        if let Some(cut_off) = timed_out.filter(|_| round.asked && unanswered.is_none()) {
            let line = Line::CutOff { round: self.round_number, cut_off: cut_off.clone() };
            round.error = round.error.or(self.recorder.write(&line).err());
        }
        let traffic = Traffic {
            usage: self.meter.usage(),
            unanswered,
            could_go_on: was_refused && self.provider.refusal.get().is_none(),
            replay_diverged: self
                .recording
                .as_mut()
                .and_then(|recording| recording.finish(self.round_number)),
            ..self.observer.finish(&self.recorder.secrets)
        };
        self.round_number += 1;
        self.recorder.start_round();
        self.memory = Memory::default();
        Seen { traffic, cut_off: round.cut_off, no_claim, suspicion, error: round.error }
    }
}
