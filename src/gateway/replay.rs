//! Answers a trial's model calls from an earlier run's transcript.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::ops::Range;
use std::path::Path;
use std::sync::LazyLock;

use regex::bytes::{Captures, Regex};

use super::conversation::{Failure, FailureKind, Message, Reply, Request, Speaker};
use super::refusal::excerpt;
use super::spending::{Spent, spending};
use super::transcript::{Line, read_lines};
use crate::error::Result;
use crate::facts::CutOff;
use crate::secrets::Secrets;

/// What differs between any two runs of the same trial. The group is a word that may be a random id.
static NOISE: LazyLock<Regex> = LazyLock::new(|| {
    let patterns = [
        r"(?m:^[ -]*(?:OS Version|Runtime|Chunk ID|Original token count|Time zone|Current time):.*$)",
        r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|\b[0-9a-f]{32}\b",
        r"\b(?:(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]*,? +)?(?:\d{4}[-/]\d\d[-/]\d\d|(?:\d\d? )?(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]* +\d{1,4}\b(?:,? +\d{4}\b)?)",
        r"T?\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?(?: ?[AP]M)?(?:Z| ?UTC(?: \d{4})?)?",
        r"(?:127\.0\.0\.1|localhost):\d+",
        r"\b\d+(?:\.\d+)? ?(?:ms|s|secs?|seconds?)\b",
        r"\b(?i:pid|port|session)[ =:]+\d+\b",
        r"/tmp/(?:tmp\.?\w+|[\w-]+-\d+)",
        r"\b\d{10,}(?:\.\d+)?",
        r"(\w{7,})",
    ];
    Regex::new(&format!("(?-u){}", patterns.join("|"))).unwrap()
});

pub(super) enum Recorded {
    Outcome(Result<Box<Reply>, Failure>),
    /// The agent did not wait for the answer.
    Abandoned,
    /// The recorded round ran out of time here.
    CutOff(CutOff),
}

pub(super) struct Recording {
    pub spending: Vec<Spent>,
    /// Those not yet replayed, in order.
    calls: Vec<Call>,
    /// Each round's messages by number, without their noise.
    messages: HashMap<u32, Vec<String>>,
    cut_offs: HashMap<u32, CutOff>,
    /// The same for the live messages, by hash: each comes again with every later request.
    live: HashMap<u64, String>,
    hasher: RandomState,
    diverged: Option<String>,
}

struct Call {
    round: u32,
    number: u64,
    messages: Vec<Range<usize>>,
    has_tools: bool,
    outcome: Option<Result<Reply, Failure>>,
}

impl Recording {
    pub fn load(transcript: &Path) -> Result<Self> {
        let (calls, messages, cut_offs, live, hasher) = Default::default();
        let lines = read_lines(transcript)?;
        let mut recording =
            Self { spending: spending(&lines), calls, messages, cut_offs, live, hasher, diverged: None };
        for line in lines {
            let (number, outcome) = match line {
                Line::Request { round, call, new, messages, tools, .. } => {
                    let gists = new.iter().map(|message| gist(message, &Secrets::default()));
                    recording.messages.entry(round).or_default().extend(gists);
                    recording.calls.push(Call {
                        round,
                        number: call,
                        messages,
                        has_tools: tools > 0,
                        outcome: None,
                    });
                    continue;
                }
                Line::CutOff { round, cut_off } => {
                    recording.cut_offs.insert(round, cut_off);
                    continue;
                }
                Line::Again { round, .. } => {
                    recording.calls.retain(|call| call.round < round);
                    recording.messages.retain(|recorded, _| *recorded < round);
                    recording.cut_offs.retain(|recorded, _| *recorded < round);
                    continue;
                }
                Line::Spent { .. } => continue,
                Line::Reply { call, reply, .. } => (call, Ok(reply)),
                Line::Failure { call, failure, .. } => (call, Err(failure)),
            };
            if let Some(call) = recording.calls.iter_mut().rfind(|call| call.number == number) {
                call.outcome = Some(outcome);
            }
        }
        Ok(recording)
    }

    /// Requests made side by side arrive in any order, so a recorded one that is the same comes first.
    /// Failing that, the trial has diverged, and goes on with the next of the same kind.
    pub fn answer(&mut self, round: u32, number: u64, request: &Request, secrets: &Secrets) -> Recorded {
        let hashes: Vec<_> = request.messages.iter().map(|message| self.hasher.hash_one(message)).collect();
        for (message, hash) in request.messages.iter().zip(&hashes) {
            self.live.entry(*hash).or_insert_with(|| gist(message, secrets));
        }
        let now: Vec<_> = hashes.iter().map(|hash| self.live[hash].as_str()).collect();
        let known = self.messages.get(&round).map_or(&[][..], Vec::as_slice);
        let then = |call: &Call| -> Vec<_> {
            call.messages
                .iter()
                .filter_map(|run| known.get(run.clone()))
                .flatten()
                .map(String::as_str)
                .collect()
        };
        let has_tools = !request.tools.is_empty();
        let alike = |call: &Call| call.round == round && call.has_tools == has_tools;
        let same = self.calls.iter().position(|call| alike(call) && then(call) == now);
        let cut_off = self.cut_offs.get(&round).cloned();
        let Some(index) = same.or_else(|| self.calls.iter().position(alike)) else {
            return cut_off.map_or_else(|| self.exhausted(number), Recorded::CutOff);
        };
        let call = self.calls.remove(index);
        if same.is_none() {
            self.diverged.get_or_insert_with(|| {
                format!("at model request {number}, {}", difference(&then(&call), &now))
            });
        }
        match (call.outcome, cut_off) {
            (Some(outcome), _) => Recorded::Outcome(outcome.map(Box::new)),
            (None, Some(cut_off)) if !self.calls.iter().any(|call| call.round == round) => {
                Recorded::CutOff(cut_off)
            }
            (None, _) => Recorded::Abandoned,
        }
    }

    fn exhausted(&mut self, number: u64) -> Recorded {
        let missing = format!("at model request {number}, which is not in the recording");
        let message = match self.diverged.get_or_insert_with(|| missing.clone()) {
            first if *first == missing => format!("the replay diverged {missing}"),
            first => format!("the replay diverged {first}, and stopped {missing}"),
        };
        Recorded::Outcome(Err(Failure::new(FailureKind::Unrecorded, 400, message)))
    }

    /// Where the trial first diverged, up to the end of this round.
    pub fn finish(&mut self, round: u32) -> Option<String> {
        if let Some(call) = self.calls.iter().find(|call| call.round == round && call.outcome.is_some()) {
            self.diverged.get_or_insert(format!(
                "at model request {}, which the agent did not make again",
                call.number
            ));
        }
        self.live.clear();
        self.diverged.clone()
    }
}

/// The model's own words come from the recording, so they cannot differ in any way that matters.
fn gist(message: &Message, secrets: &Secrets) -> String {
    if message.role == Speaker::Assistant {
        return "(the model's reply)".into();
    }
    let mask = |found: &Captures| match found.get(1) {
        Some(word) if !looks_random(word.as_bytes()) => word.as_bytes().to_vec(),
        _ => b"*".to_vec(),
    };
    String::from_utf8_lossy(&NOISE.replace_all(secrets.mask_text(&message.text()).as_bytes(), mask)).into()
}

fn looks_random(word: &[u8]) -> bool {
    let digits = word.iter().filter(|byte| byte.is_ascii_digit()).count();
    let is_hex = word.strip_prefix(b"0x").unwrap_or(word).iter().all(u8::is_ascii_hexdigit);
    // Seven digits may be a commit's short name.
    is_hex && (digits < word.len() || digits == 7)
        || word.len() >= 20 && digits > 0 && word.split(|byte| *byte == b'_').any(|piece| piece.len() >= 16)
}

fn difference(then: &[&str], now: &[&str]) -> String {
    let Some(place) = then.iter().zip(now).position(|(then, now)| then != now) else {
        return format!("which has {} messages where the recording has {}", now.len(), then.len());
    };
    let (then, now) = (then[place], now[place]);
    let shared = then.bytes().zip(now.bytes()).take_while(|(then, now)| then == now).count();
    let around = |text: &str| {
        excerpt(
            &text[text.floor_char_boundary(shared.saturating_sub(30))..text.floor_char_boundary(shared + 50)],
        )
    };
    format!("whose message {} has `{}` where the recording has `{}`", place + 1, around(now), around(then))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn noise_is_not_divergence_but_a_changed_fact_is() {
        let rows = [
            ("[Fri 2026-12-25 14:47 UTC] Go", "[Mon 2027-01-04 09:02 UTC] Go", true),
            ("Today's date: Fri Dec 25 2026", "Today's date: Mon Jan 4 2027", true),
            ("-rw-r--r-- 1 root 5 Dec 25 14:47 a.py", "-rw-r--r-- 1 root 5 Jan  4 09:02 a.py", true),
            ("at 2026-12-25T14:47:01.123Z", "at 2027-01-04T09:02:59.9Z", true),
            (
                "session b7ffc641-b862-444b-b151-c1061c5783e8",
                "session 01a2adaa-ba4c-7c43-9019-740221d97347",
                true,
            ),
            (
                "http://127.0.0.1:40123/v1 key sk-veridiff-0f3a9c0f3a9c",
                "http://127.0.0.1:5999/v1 key sk-veridiff-77b2e177b2e1",
                true,
            ),
            ("Chunk ID: 8e8eba\nWall time: 0.0100 seconds", "Chunk ID: 123456\nWall time: 1.2 seconds", true),
            ("[main 3f2a9c1] Fix <A at 0x7f3a2c>", "[main 1234567] Fix <A at 0x7e11aa>", true),
            ("say 12345678901b4c6d8e9f0a1b2c3d4e5f:", "say a2345678901b4c6d8e9f0a1b2c3d4e5f:", true),
            ("3 passed in 0.12s", "3 passed in 1.40s", true),
            ("3 passed in 0.12s", "2 passed in 0.12s", false),
            ("total = 41", "total = 42", false),
            ("test_rounding_of_totals_1 failed", "test_rounding_of_totals_2 failed", false),
            ("Fix the rounding.", "Fix the parsing.", false),
        ];
        for (then, now, same) in rows {
            let [then, now] =
                [then, now].map(|text| gist(&Message::new(Speaker::User, text), &Secrets::default()));
            assert_eq!(then == now, same, "{then} | {now}");
        }
    }
}
