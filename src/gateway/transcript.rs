//! `transcript.jsonl`: a line for each request and a line for each outcome.
//!
//! Agents send the whole conversation with every request. Each message is stored once and numbered
//! from the start of its round, so the file grows with the conversation and not with its square.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io::{BufRead, BufReader, ErrorKind, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::conversation::{Failure, Message, Reply, Request, Speaker, Tokens, Tool};
use crate::error::{Context, Result, blocking_here};
use crate::facts::CutOff;
use crate::secrets::Secrets;

#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "kebab-case")]
pub(super) enum Line {
    Request {
        round: u32,
        call: u64,
        at: String,
        /// The messages that no earlier request of this round held.
        new: Vec<Message>,
        /// The whole request, as runs of message numbers.
        messages: Vec<Range<usize>>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        new_tools: Vec<Tool>,
        tools: usize,
        /// The request's bytes, which stand in for tokens that its reply does not report.
        #[serde(default)]
        size: usize,
    },
    Reply {
        call: u64,
        at: String,
        reply: Reply,
    },
    Failure {
        call: u64,
        at: String,
        failure: Failure,
    },
    /// The round ended at a limit that the gateway does not keep, such as time.
    CutOff {
        round: u32,
        cut_off: CutOff,
    },
    /// What was reported of a reply that broke.
    Spent {
        tokens: Tokens,
        /// The bytes of its request and of itself, if its own tokens were not reported.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        unbilled: Option<(usize, usize)>,
    },
    /// The round starts again, because its last try was killed or ended in an error.
    Again {
        round: u32,
        at: String,
    },
}

/// One step of a trial's conversation.
#[derive(Debug, Clone, PartialEq)]
pub struct Turn {
    pub round: u32,
    /// RFC 3339.
    pub at: String,
    pub message: Message,
    /// Set on the model's replies.
    pub tokens: Option<Tokens>,
}

/// The conversation in the order it happened, each message once. A trial that called no model has none.
pub fn read_transcript(path: &Path) -> Result<Vec<Turn>> {
    let mut turns = Turns::default();
    Ok(read_lines(path)?.into_iter().flat_map(|line| turns.of(line)).collect())
}

/// Makes turns of a transcript's lines, which it is given in order.
#[derive(Default)]
pub struct Turns {
    round: u32,
    answered: bool,
}

impl Turns {
    /// A damaged line has none.
    pub fn of_text(&mut self, line: &[u8]) -> Vec<Turn> {
        serde_json::from_slice(line).map(|line| self.of(line)).unwrap_or_default()
    }

    fn of(&mut self, line: Line) -> Vec<Turn> {
        let (at, messages, tokens) = match line {
            Line::Request { round, at, mut new, .. } => {
                self.answered &= round == self.round;
                self.round = round;
                // Once the model has spoken, the agent's copies of its words are repeats.
                new.retain(|message| !self.answered || message.role != Speaker::Assistant);
                (at, new, None)
            }
            Line::Reply { at, reply, .. } => {
                self.answered = true;
                (at, vec![reply.message()], Some(reply.tokens))
            }
            Line::Failure { at, failure, .. } => (
                at,
                vec![Message::new(Speaker::System, format!("The call failed: {}", failure.message))],
                None,
            ),
            Line::Again { round, at } => {
                (self.round, self.answered) = (round, false);
                (
                    at,
                    vec![Message::new(Speaker::System, "That try was broken off. The agent starts again.")],
                    None,
                )
            }
            Line::CutOff { .. } | Line::Spent { .. } => return Vec::new(),
        };
        messages
            .into_iter()
            .map(|message| Turn { round: self.round, at: at.clone(), message, tokens })
            .collect()
    }
}

pub(super) fn read_lines(path: &Path) -> Result<Vec<Line>> {
    let reading = || format!("cannot read the transcript {}", path.display());
    let file = match File::open(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        file => file.context(reading)?,
    };
    let mut lines = Vec::new();
    let mut texts = BufReader::new(file).split(b'\n').enumerate().peekable();
    while let Some((index, text)) = texts.next() {
        match serde_json::from_slice(&text.context(reading)?) {
            Ok(line) => lines.push(line),
            // A crash can leave half of the last line.
            Err(error) if error.is_eof() && texts.peek().is_none() => {}
            Err(error) => return Err(error).context(|| format!("{}, line {}", reading(), index + 1)),
        }
    }
    Ok(lines)
}

pub(super) struct Recorder {
    path: PathBuf,
    file: Option<File>,
    pub secrets: Secrets,
    pub bytes_written: u64,
    hasher: RandomState,
    /// By content and by how many equal messages precede it, so that a true repeat is stored again.
    numbers: HashMap<(u64, u32), usize>,
    tools: HashSet<u64>,
}

impl Recorder {
    pub fn new(path: PathBuf, secrets: Secrets) -> Self {
        let (hasher, numbers, tools) = Default::default();
        Self { path, file: None, secrets, bytes_written: 0, hasher, numbers, tools }
    }

    /// Goes on with what earlier tries wrote, less a line that a crash tore, and returns it.
    pub fn take_over(&mut self) -> Result<Vec<Line>> {
        let reading = || format!("cannot read the transcript {}", self.path.display());
        let bytes = match std::fs::read(&self.path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            bytes => bytes.context(reading)?,
        };
        self.bytes_written = memchr::memrchr(b'\n', &bytes).map_or(0, |end| end as u64 + 1);
        drop(bytes);
        File::options().write(true).open(&self.path)?.set_len(self.bytes_written)?;
        read_lines(&self.path)
    }

    pub fn start_again(&mut self, round: u32) -> Result<()> {
        self.write(&Line::Again { round, at: now() })
    }

    pub fn start_round(&mut self) {
        self.numbers.clear();
        self.tools.clear();
    }

    /// Returns the places in `request` of the messages that are new.
    pub fn request(&mut self, round: u32, call: u64, request: &Request, size: usize) -> Result<Vec<usize>> {
        let mut repeats = HashMap::new();
        let mut places = Vec::new();
        let mut messages: Vec<Range<usize>> = Vec::new();
        for (place, message) in request.messages.iter().enumerate() {
            let hash = self.hasher.hash_one(message);
            let repeat = *repeats.entry(hash).and_modify(|count| *count += 1).or_insert(0);
            let next = self.numbers.len();
            let number = *self.numbers.entry((hash, repeat)).or_insert(next);
            if number == next {
                places.push(place);
            }
            match messages.last_mut() {
                Some(run) if run.end == number => run.end += 1,
                _ => messages.push(number..number + 1),
            }
        }
        let new = places.iter().map(|&place| request.messages[place].clone()).collect();
        let is_new = |tool: &&Tool| self.tools.insert(self.hasher.hash_one(tool));
        let new_tools = request.tools.iter().filter(is_new).cloned().collect();
        let tools = request.tools.len();
        self.write(&Line::Request { round, call, at: now(), new, messages, new_tools, tools, size })?;
        Ok(places)
    }

    pub fn outcome(&mut self, call: u64, outcome: Result<&Reply, &Failure>) -> Result<()> {
        self.write(&match outcome {
            Ok(reply) => Line::Reply { call, at: now(), reply: reply.clone() },
            Err(failure) => Line::Failure { call, at: now(), failure: failure.clone() },
        })
    }

    pub fn write(&mut self, line: &Line) -> Result<()> {
        let text = self.secrets.mask_json(serde_json::to_string(line)?) + "\n";
        self.bytes_written += text.len() as u64;
        blocking_here(|| self.append(&text))
            .context(|| format!("cannot write the transcript {}", self.path.display()))
    }

    fn append(&mut self, text: &str) -> std::io::Result<()> {
        let file = match &mut self.file {
            Some(file) => file,
            None => {
                std::fs::create_dir_all(self.path.parent().unwrap_or(Path::new(".")))?;
                self.file.insert(File::options().create(true).append(true).open(&self.path)?)
            }
        };
        file.write_all(text.as_bytes())
    }
}

fn now() -> String {
    humantime::format_rfc3339_millis(SystemTime::now()).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::gateway::conversation::Part;

    #[test]
    fn each_message_is_stored_once_and_read_in_order() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("transcript.jsonl");
        let mut secrets = Secrets::for_traffic();
        secrets.add("pass\"word");
        secrets.add("user");
        let mut recorder = Recorder::new(path.clone(), secrets);
        let mut request =
            Request { messages: vec![Message::new(Speaker::User, "Use pass\"word")], ..Request::default() };
        let reply = Reply { parts: vec![Part::text("Again")], ..Reply::default() };
        for call in 1..=200 {
            recorder.request(1, call, &request, 0).unwrap();
            recorder.outcome(call, Ok(&reply)).unwrap();
            request.messages.extend([reply.message(), Message::new(Speaker::User, "x".repeat(1000))]);
        }
        assert!(recorder.bytes_written < 200 * 1600, "{}", recorder.bytes_written);
        recorder.append("{\"event\":\"requ").unwrap();

        let turns = read_transcript(&path).unwrap();
        let texts: Vec<_> = turns.iter().map(|turn| turn.message.text()).collect();
        assert_eq!(texts[..4], ["Use [secret]", "Again", &"x".repeat(1000), "Again"]);
        assert_eq!(turns.len(), 400);
    }
}
