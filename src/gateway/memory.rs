//! Remembers what each reply has to bring back, and puts it into the histories that an agent sends.

use std::collections::VecDeque;
use std::hash::{BuildHasher, RandomState};

use serde_json::Value;

use super::conversation::{Part, Reply};
use super::protocol::{Opaque, model_turns};
use crate::manifest::Protocol;

/// For one round, whose oldest turns are forgotten first. Either is more than a context window holds.
const MOST_BYTES: usize = 16 << 20;
const MOST_TURNS: usize = 2000;

/// The ways to know a turn again, the surest first: by its first call and that call's id, by the id,
/// and by the call. Some agents rewrite ids, some arguments, and some providers repeat ids.
type Marks = [u64; 3];

#[derive(Default)]
pub(super) struct Memory {
    turns: VecDeque<(Marks, Opaque)>,
    size: usize,
    hasher: RandomState,
}

impl Memory {
    pub fn keep(&mut self, reply: &Reply) {
        // A turn that brings nothing is kept too, or it could be taken for another that is like it.
        let Some(marks) = self.marks(&reply.parts) else { return };
        self.size += reply.opaque.size;
        self.turns.push_back((marks, reply.opaque.clone()));
        while (self.size > MOST_BYTES || self.turns.len() > MOST_TURNS)
            && let Some((_, oldest)) = self.turns.pop_front()
        {
            self.size -= oldest.size;
        }
    }

    /// `history` is in the provider's protocol. `None` if it lacks nothing.
    pub fn restore(&self, protocol: Protocol, history: &Value) -> Option<Value> {
        let history = history.as_array().filter(|_| self.turns.iter().any(|(_, it)| !it.is_empty()))?;
        let turns = model_turns(protocol, history).into_iter().rev().take(MOST_TURNS);
        // From the end, since an agent that compacts its history keeps the latest turns.
        let mut turns: Vec<_> =
            turns.filter_map(|(at, parts)| Some((at, self.marks(&parts)?, None))).collect();
        let mut unmatched: Vec<_> = self.turns.iter().collect();
        for way in 0..3 {
            for (_, marks, found) in turns.iter_mut().filter(|(.., found)| found.is_none()) {
                let place = unmatched.iter().rposition(|(known, _)| known[way] == marks[way]);
                *found = place.map(|place| &unmatched.remove(place).1);
            }
        }
        let mut restored: Option<Vec<Value>> = None;
        for (at, _, opaque) in turns {
            let opaque = opaque.filter(|opaque| !opaque.is_empty());
            if let Some(turn) = opaque.and_then(|opaque| opaque.restore(protocol, &history[at.clone()])) {
                restored.get_or_insert_with(|| history.clone()).splice(at, turn);
            }
        }
        restored.map(Value::Array)
    }

    /// Only letters and digits count, since agents and translations change the signs between them.
    fn marks(&self, parts: &[Part]) -> Option<Marks> {
        let hash = |text: &str| {
            let kept = text.bytes().filter(|byte| byte.is_ascii_alphanumeric() || !byte.is_ascii());
            self.hasher.hash_one(kept.collect::<Vec<_>>())
        };
        if let Some(Part::ToolCall { id, name, arguments }) =
            parts.iter().find(|part| matches!(part, Part::ToolCall { .. }))
        {
            let (id, call) = (hash(id), hash(name) ^ hash(arguments).rotate_left(1));
            return Some([id ^ call, id, call]);
        }
        let said: String =
            parts.iter().filter(|it| matches!(it, Part::Text { .. })).map(Part::body).collect();
        (!said.trim().is_empty()).then(|| [hash(&said); 3])
    }
}
