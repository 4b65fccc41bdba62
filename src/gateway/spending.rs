//! What a transcript says that a trial has spent, so that a later try goes on from there.

use std::collections::HashMap;

use super::conversation::Tokens;
use super::transcript::Line;

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Spent {
    pub round: u32,
    /// Its round was started again, so a replay skips it.
    pub superseded: bool,
    /// False for what a broken stream reported, whose request is counted apart.
    pub is_request: bool,
    pub failed: bool,
    pub tokens: Tokens,
    /// The bytes of the request and its reply, once there is one. Of a broken stream, if it is unbilled.
    pub sizes: Option<(usize, usize)>,
}

pub(super) fn spending(lines: &[Line]) -> Vec<Spent> {
    let mut all: Vec<Spent> = Vec::new();
    // By call: its place in `all`, and the size of its request.
    let mut calls = HashMap::new();
    for line in lines {
        match line {
            Line::Request { round, call, size, .. } => {
                calls.insert(*call, (all.len(), *size));
                all.push(Spent { round: *round, is_request: true, ..Spent::default() });
            }
            Line::Reply { call, reply, .. } => {
                let Some(&(place, size)) = calls.get(call) else { continue };
                (all[place].tokens, all[place].sizes) = (reply.tokens, Some((size, reply.size())));
            }
            Line::Failure { call, .. } => {
                calls.get(call).inspect(|(place, _)| all[*place].failed = true);
            }
            Line::Spent { tokens, unbilled } => {
                let round = all.last().map_or(1, |last| last.round);
                all.push(Spent { round, tokens: *tokens, sizes: *unbilled, ..Spent::default() });
            }
            Line::Again { round, .. } => supersede(&mut all, *round),
            Line::CutOff { .. } => {}
        }
    }
    all
}

pub(super) fn supersede(all: &mut [Spent], from_round: u32) {
    all.iter_mut().filter(|spent| spent.round >= from_round).for_each(|spent| spent.superseded = true);
}
