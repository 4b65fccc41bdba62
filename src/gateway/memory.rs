//! Remembers what each reply has to bring back, and puts it into the histories that an agent sends.

use std::collections::VecDeque;
use std::hash::{BuildHasher, RandomState};
use std::ops::Range;

use serde_json::Value;

use super::conversation::{Part, Reply};
use super::protocol::{Opaque, model_turns};
use crate::manifest::Protocol;

/// For one round, whose oldest turns are forgotten first. Either is more than a context window holds.
const MOST_BYTES: usize = 16 << 20;
const MOST_TURNS: usize = 2000;
/// A turn is known by this many of its calls, and a text by this much of each end. Every request holds
/// every turn again, so reading them whole would take time that grows with the conversation.
const MARKED_CALLS: usize = 16;
const MARKED_BYTES: usize = 96;

/// The ways to know a call again, the surest first: by its id and content, by the id, and by the
/// content. Some agents rewrite ids, some arguments, and some providers repeat ids.
type Marks = [u64; 3];

#[derive(Default)]
pub(super) struct Memory {
    turns: VecDeque<Turn>,
    size: usize,
    hasher: RandomState,
}

struct Turn {
    /// The number of the request that it answered.
    request: u64,
    /// Of each call, or else of its text.
    marks: Vec<Marks>,
    opaque: Opaque,
}

/// Where turns were replaced, and what the agent had there. The last comes first.
#[derive(Default)]
pub(super) struct Restored(Vec<(Range<usize>, Vec<Value>)>);

impl Restored {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn undo(&self, history: &mut Vec<Value>) {
        for (at, turn) in self.0.iter().rev() {
            history.splice(at.clone(), turn.clone());
        }
    }
}

impl Memory {
    /// Replaces what was kept of the reply to the same `request`.
    pub fn keep(&mut self, request: u64, reply: &Reply) {
        let earlier = self.turns.iter().rposition(|turn| turn.request == request);
        self.size -= earlier.and_then(|place| self.turns.remove(place)).map_or(0, |turn| turn.opaque.size);
        // A turn that brings nothing is kept too, or it could be taken for another that is like it.
        self.size += reply.opaque.size;
        self.turns.push_back(Turn { request, marks: self.marks(&reply.parts), opaque: reply.opaque.clone() });
        while (self.size > MOST_BYTES || self.turns.len() > MOST_TURNS)
            && let Some(oldest) = self.turns.pop_front()
        {
            self.size -= oldest.opaque.size;
        }
    }

    /// `history` is in the provider's protocol.
    pub fn restore(&self, protocol: Protocol, history: &mut Vec<Value>) -> Restored {
        let mut restored = Restored::default();
        if self.turns.iter().all(|turn| turn.opaque.is_empty()) {
            return restored;
        }
        // From the end, since an agent that compacts its history keeps the latest turns.
        let turns = model_turns(protocol, history).into_iter().rev().take(MOST_TURNS);
        let mut turns: Vec<_> = turns.map(|(at, parts)| (at, self.marks(&parts), None)).collect();
        let mut unmatched: Vec<_> = self.turns.iter().collect();
        for way in 0..3 {
            for (_, marks, found) in turns.iter_mut().filter(|(.., found)| found.is_none()) {
                let Some(first) = marks.first() else { continue };
                let is_it = |known: &&Turn| known.marks.iter().any(|mark| mark[way] == first[way]);
                *found = unmatched.iter().rposition(is_it).map(|place| (unmatched.remove(place), way));
            }
        }
        for (at, marks, found) in turns {
            let Some((known, way)) = found.filter(|(known, _)| !known.opaque.is_empty()) else { continue };
            let places = known.places_among(&marks, way);
            if let Some(turn) = known.opaque.restore(protocol, &history[at.clone()], &places) {
                restored.0.push((at.start..at.start + turn.len(), history.splice(at, turn).collect()));
            }
        }
        restored
    }

    fn marks(&self, parts: &[Part]) -> Vec<Marks> {
        let calls = parts.iter().filter_map(|part| {
            let Part::ToolCall { id, name, arguments } = part else { return None };
            let (id, content) = (self.hash(id), self.hash(name) ^ self.hash(arguments).rotate_left(1));
            Some([id ^ content, id, content])
        });
        let mut marks: Vec<_> = calls.take(MARKED_CALLS).collect();
        if marks.is_empty() {
            let said: String =
                parts.iter().filter(|it| matches!(it, Part::Text { .. })).map(Part::body).collect();
            marks.extend((!said.trim().is_empty()).then(|| [self.hash(&said); 3]));
        }
        marks
    }

    /// Only letters and digits count, since agents and translations change the signs between them.
    fn hash(&self, text: &str) -> u64 {
        let mut letters = text.bytes().filter(|byte| byte.is_ascii_alphanumeric() || !byte.is_ascii());
        let mut ends = Vec::with_capacity(2 * MARKED_BYTES);
        ends.extend(letters.by_ref().take(MARKED_BYTES));
        ends.extend(letters.rev().take(MARKED_BYTES));
        self.hasher.hash_one(ends)
    }
}

impl Turn {
    /// Where each of its calls is in the agent's copy, which may have them in another order.
    fn places_among(&self, copy: &[Marks], way: usize) -> Vec<usize> {
        let place = |(own, mark): (usize, &Marks)| {
            let is_it = |other: &Marks| other[way] == mark[way];
            if copy.get(own).is_some_and(is_it) { own } else { copy.iter().position(is_it).unwrap_or(own) }
        };
        self.marks.iter().enumerate().map(place).collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::gateway::protocol::dialect;

    fn call(id: &str) -> Value {
        json!({"id": id, "function": {"name": "sh", "arguments": "{}"}})
    }

    fn keep(memory: &mut Memory, request: u64, message: Value) {
        let body = json!({"choices": [{"message": message}]});
        let reply = dialect(Protocol::OpenaiChat).read_reply(&body).unwrap();
        memory.keep(request, &Reply { opaque: Opaque::of_reply(Protocol::OpenaiChat, &body), ..reply });
    }

    #[test]
    fn a_signature_follows_its_call_and_can_be_taken_out_again() {
        let (mut memory, mut signed) = (Memory::default(), call("a"));
        signed["extra_content"] = "signature".into();
        keep(&mut memory, 1, json!({"tool_calls": [signed, call("b")]}));
        let reversed = vec![json!({"role": "assistant", "tool_calls": [call("b"), call("a")]})];
        let mut history = reversed.clone();
        let restored = memory.restore(Protocol::OpenaiChat, &mut history);
        assert_eq!(history[0]["tool_calls"], json!([call("b"), signed]));
        restored.undo(&mut history);
        assert_eq!(history, reversed);
    }

    #[test]
    fn the_oldest_turns_are_forgotten() {
        let mut memory = Memory::default();
        for request in [1, 2, 3, 3] {
            let reasoning = "x".repeat(MOST_BYTES / 2);
            keep(&mut memory, request, json!({"content": "Hi", "reasoning_content": reasoning}));
        }
        assert_eq!(memory.turns.iter().map(|turn| turn.request).collect::<Vec<_>>(), [2, 3]);
        assert_eq!(memory.size, MOST_BYTES);
    }
}
