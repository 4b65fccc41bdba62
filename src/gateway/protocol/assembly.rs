//! Puts a reply together from the pieces of a stream.

use std::collections::HashMap;

use super::odd_ending;
use crate::gateway::conversation::{Part, Reply, StopReason};

#[derive(Default)]
pub struct Assembly {
    pub reply: Reply,
    /// The stream's closing event has come.
    pub ended: bool,
    /// Roughly the memory that the reply takes.
    pub size: usize,
    pub calls_begun: usize,
    /// Responses: how many output items are done, and whether the next has sent any text yet.
    pub(super) items_done: u64,
    pub(super) item_streamed: bool,
    /// The provider's index of each tool call, to its index among the parts.
    calls: HashMap<u64, usize>,
}

impl Assembly {
    /// `[DONE]` completes a reply that gave no reason for stopping, but not one that never began.
    pub fn mark_done(&mut self) {
        self.ended = true;
        if !self.reply.parts.is_empty() {
            self.reply.stop.get_or_insert(StopReason::Finished);
        }
    }

    pub(super) fn push(&mut self, part: Part) {
        self.size += size_of::<Part>() + part.body().len();
        self.reply.parts.push(part);
    }

    pub(super) fn text(&mut self, piece: &str) {
        self.size += piece.len();
        match self.reply.parts.last_mut() {
            _ if piece.is_empty() => {}
            Some(Part::Text { text }) => text.push_str(piece),
            _ => self.push(Part::text(piece)),
        }
    }

    pub(super) fn reasoning(&mut self, piece: &str) {
        self.size += piece.len();
        match self.reply.parts.last_mut() {
            _ if piece.is_empty() => {}
            Some(Part::Reasoning { text, signature }) if signature.is_empty() => text.push_str(piece),
            _ => self.push(Part::reasoning(piece, "")),
        }
    }

    pub(super) fn sign(&mut self, piece: &str) {
        self.size += piece.len();
        match self.reply.parts.last_mut() {
            _ if piece.is_empty() => {}
            Some(Part::Reasoning { signature, .. }) => signature.push_str(piece),
            _ => self.push(Part::reasoning("", piece)),
        }
    }

    pub(super) fn start_call(&mut self, slot: u64, id: &str, name: &str) {
        self.size += id.len() + name.len();
        self.calls_begun += 1;
        self.calls.insert(slot, self.reply.parts.len());
        self.push(Part::call(&id_or_new(id), name, ""));
    }

    /// The id, name and arguments so far of the call in that slot.
    pub(super) fn call(&mut self, slot: u64) -> Option<(&str, &mut String, &mut String)> {
        match self.reply.parts.get_mut(*self.calls.get(&slot)?)? {
            Part::ToolCall { id, name, arguments } => Some((id, name, arguments)),
            _ => None,
        }
    }

    pub(super) fn arguments(&mut self, slot: u64, piece: &str) {
        self.size += piece.len();
        if let Some((_, _, arguments)) = self.call(slot) {
            arguments.push_str(piece);
        }
    }
}

impl Reply {
    /// Notes the provider's `word` for its ending. A reply that calls a tool needs no more excuse.
    pub(super) fn ends_with(&mut self, word: &str) {
        if self.stop == Some(StopReason::Finished) && !self.calls_tools() {
            self.odd_ending = self.odd_ending.take().or_else(|| odd_ending(word));
        }
    }

    /// Gives every call the id and the JSON arguments that some servers leave out.
    pub(in crate::gateway) fn fill_in_calls(&mut self) {
        for part in &mut self.parts {
            if let Part::ToolCall { id, arguments, .. } = part {
                *id = id_or_new(id);
                if arguments.trim().is_empty() {
                    arguments.push_str("{}");
                }
            }
        }
    }
}

fn id_or_new(id: &str) -> String {
    if id.is_empty() { format!("call_{}", uuid::Uuid::new_v4().simple()) } else { id.into() }
}
