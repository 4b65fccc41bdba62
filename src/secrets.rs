//! Finds the values of secrets, and masks them in what is stored or shown.

use std::ops::Range;
use std::os::unix::ffi::OsStrExt;

use bstr::ByteSlice;
use serde_json::Value;

use crate::manifest::{EnvValue, Model, Plan};

/// A shorter value is no secret, and would blot out ordinary text.
const SHORTEST: usize = 6;
/// A line of a value is masked on its own from this length, since messages quote single lines.
const SHORTEST_LINE: usize = 16;
/// What stands where a text was cut: an ellipsis, or either end of the guest's note in a long log.
const CUT_MARKS: [&str; 3] = ["…", "\n[veridiff: ", " left out]\n"];
/// A text of this length may end in a cut that left no mark.
const LONG_TEXT: usize = 200;

/// Has no `Debug`, so that it cannot end up in a log.
#[derive(Clone)]
pub struct Secrets {
    known: Vec<Secret>,
    mark: &'static str,
    shortest: usize,
    masks_pieces: bool,
}

#[derive(Clone, PartialEq)]
struct Secret {
    /// Empty if the value came from no variable that the manifest names.
    variable: String,
    value: Vec<u8>,
    spellings: Vec<Vec<u8>>,
}

impl Default for Secrets {
    fn default() -> Self {
        Self { known: Vec::new(), mark: "[redacted]", shortest: SHORTEST, masks_pieces: true }
    }
}

impl Secrets {
    /// The `from:` values of tasks and agents, and the models' keys, as far as they are set.
    pub fn of(plan: &Plan) -> Self {
        let mut secrets = Self::default();
        let env =
            plan.tasks.iter().flat_map(|task| task.envs()).chain(plan.agents.iter().map(|agent| &agent.env));
        for value in env.flat_map(|env| env.values()) {
            if let EnvValue::From(variable) = value
                && let Some(value) = std::env::var_os(variable).filter(|value| value.len() >= SHORTEST)
            {
                secrets.add_named(variable, value.as_bytes());
            }
        }
        plan.models.iter().for_each(|model| secrets.add_keys(model));
        secrets
    }

    /// For what passes between an agent and a model. Replays compare with the mark that was recorded.
    pub fn for_traffic() -> Self {
        Self { known: Vec::new(), mark: "[secret]", shortest: 1, masks_pieces: false }
    }

    /// Passes over values of fewer bytes, for a search of so much that they would be found by chance.
    pub fn at_least(self, shortest: usize) -> Self {
        Self { shortest, ..self }
    }

    pub fn add(&mut self, value: &str) {
        self.add_named("", value.as_bytes());
    }

    pub fn add_keys(&mut self, model: &Model) {
        // Local servers are given keys such as `EMPTY` or `test`. Masking those would garble ordinary words.
        let is_a_word = |key: &str| key.len() < 16 && key.chars().all(|letter| letter.is_ascii_alphabetic());
        for (variable, key) in model.keys() {
            if key.len() >= 8 && !is_a_word(&key) {
                self.add_named(&variable, key.as_bytes());
            }
        }
    }

    pub fn extend(&mut self, other: &Self) {
        other.known.iter().for_each(|secret| self.add_named(&secret.variable, &secret.value));
    }

    pub fn add_named(&mut self, variable: &str, value: &[u8]) {
        // A value that was read from a file may end in a newline, which its copies need not have.
        let value = value.trim_ascii();
        let is_known = |known: &Secret| known.value == value && ["", &known.variable].contains(&variable);
        if !value.is_empty() && !self.known.iter().any(is_known) {
            self.known.push(Secret {
                variable: variable.into(),
                value: value.into(),
                spellings: spellings(value),
            });
        }
    }

    fn sought(&self) -> impl Iterator<Item = &Secret> {
        self.known.iter().filter(|secret| secret.value.len() >= self.shortest)
    }

    fn spellings(&self) -> impl Iterator<Item = &Vec<u8>> {
        self.sought().flat_map(|secret| &secret.spellings)
    }

    /// The variables whose values occur in `bytes`, in order and without repeats.
    pub fn found_in(&self, bytes: &[u8]) -> Vec<String> {
        let occurs = |secret: &&Secret| secret.spellings.iter().any(|spelling| bytes.contains_str(spelling));
        let named = self.sought().filter(|secret| !secret.variable.is_empty());
        let mut variables: Vec<_> = named.filter(occurs).map(|secret| secret.variable.clone()).collect();
        variables.sort();
        variables.dedup();
        variables
    }

    /// The most bytes that one occurrence takes.
    pub fn longest(&self) -> usize {
        self.spellings().map(Vec::len).max().unwrap_or(0)
    }

    /// Whether a secret lies within reach of the last `recent` bytes of `text`.
    pub fn occur_at_end(&self, text: &str, recent: usize) -> bool {
        let tail = |length: usize| &text.as_bytes()[text.len().saturating_sub(recent + length)..];
        self.spellings().any(|spelling| tail(spelling.len()).contains_str(spelling))
    }

    /// Where secrets stand, in order.
    fn places(&self, bytes: &[u8]) -> Vec<Range<usize>> {
        let mut places = Vec::new();
        for spelling in self.spellings() {
            places.extend(bytes.find_iter(spelling).map(|start| start..start + spelling.len()));
        }
        merged(places)
    }

    /// Where part of a secret stands because the rest was cut off.
    fn pieces(&self, bytes: &[u8]) -> Vec<Range<usize>> {
        let marks = CUT_MARKS.iter().flat_map(|mark| bytes.find_iter(mark).map(|at| at..at + mark.len()));
        let end = (bytes.len() >= LONG_TEXT).then_some(bytes.len()..bytes.len());
        let is_piece = |piece: &[u8]| self.spellings().any(|spelling| spelling.contains_str(piece));
        let lengths: Vec<_> = (SHORTEST..=self.longest().min(bytes.len())).collect();
        let longest = |fits: &dyn Fn(usize) -> bool| {
            lengths[..lengths.partition_point(|length| fits(*length))].last().copied()
        };
        let mut pieces = Vec::new();
        for Range { start, end } in marks.chain(end) {
            let before = longest(&|length| length <= start && is_piece(&bytes[start - length..start]));
            let after = longest(&|length| bytes.get(end..end + length).is_some_and(is_piece));
            pieces.extend(before.map(|length| start - length..start));
            pieces.extend(after.map(|length| end..end + length));
        }
        let lines = self.sought().flat_map(|secret| secret.value.lines()).map(<[u8]>::trim_ascii);
        for line in lines.filter(|line| line.len() >= SHORTEST_LINE) {
            pieces.extend(bytes.find_iter(line).map(|start| start..start + line.len()));
        }
        pieces
    }

    /// Masks whole values only, as suits a file or a stream.
    pub fn mask(&self, bytes: &[u8]) -> Vec<u8> {
        self.blot_out(bytes, self.places(bytes))
    }

    /// Also masks what a cut has left of a value.
    pub fn mask_shortened(&self, bytes: &[u8]) -> Vec<u8> {
        let mut places = self.places(bytes);
        if self.masks_pieces && !self.known.is_empty() {
            places.extend(self.pieces(bytes));
        }
        self.blot_out(bytes, merged(places))
    }

    fn blot_out(&self, bytes: &[u8], places: Vec<Range<usize>>) -> Vec<u8> {
        let (mut masked, mut copied) = (Vec::with_capacity(bytes.len()), 0);
        for place in places {
            masked.extend_from_slice(&bytes[copied..place.start]);
            masked.extend_from_slice(self.mark.as_bytes());
            copied = place.end;
        }
        masked.extend_from_slice(&bytes[copied..]);
        masked
    }

    pub fn mask_text(&self, text: &str) -> String {
        String::from_utf8_lossy(&self.mask_shortened(text.as_bytes())).into()
    }

    /// Changes only strings, so the result is still JSON whatever the secret looks like.
    pub fn mask_json(&self, json: String) -> String {
        if !self.spellings().any(|spelling| json.as_bytes().contains_str(spelling)) {
            return json;
        }
        let Ok(mut value) = serde_json::from_str(&json) else { return self.mask_text(&json) };
        self.mask_value(&mut value);
        value.to_string()
    }

    /// Masks every string but the names of fields, and the words that tell one kind of record from another.
    pub fn mask_value(&self, value: &mut Value) {
        match value {
            Value::String(text) => *text = self.mask_text(text),
            Value::Array(items) => items.iter_mut().for_each(|item| self.mask_value(item)),
            Value::Object(fields) => {
                let free = fields.iter_mut().filter(|(name, value)| !is_tag(name, value));
                free.for_each(|(_, value)| self.mask_value(value));
            }
            _ => {}
        }
    }

    /// How much of a stream's start can be masked now, whatever follows. Keep the rest for the next piece.
    pub fn settled(&self, bytes: &[u8]) -> usize {
        let may_go_on = |at: &usize| {
            let rest = &bytes[*at..];
            self.spellings().any(|spelling| spelling.len() > rest.len() && spelling.starts_with(rest))
        };
        let Some(cut) = (bytes.len().saturating_sub(self.longest())..bytes.len()).find(may_go_on) else {
            return bytes.len();
        };
        self.places(bytes).iter().find(|place| place.contains(&cut)).map_or(cut, |place| place.start)
    }
}

/// In order. Those that overlap count as one.
fn merged(mut places: Vec<Range<usize>>) -> Vec<Range<usize>> {
    places.sort_by_key(|place| place.start);
    places.dedup_by(|next, place| {
        let overlaps = next.start < place.end;
        if overlaps {
            place.end = place.end.max(next.end);
        }
        overlaps
    });
    places
}

/// The start of `text`, with the mark by which the start of a secret is found at the cut.
pub fn cut_after(text: &str, characters: usize) -> String {
    text.char_indices().nth(characters).map_or_else(|| text.into(), |(end, _)| format!("{}…", &text[..end]))
}

/// As it is, on one line, as the added lines of a patch, in JSON, and in JSON within JSON: a tool call's arguments.
fn spellings(value: &[u8]) -> Vec<Vec<u8>> {
    let escaped = |text: &str| {
        let quoted = Value::from(text).to_string();
        quoted[1..quoted.len() - 1].to_string()
    };
    let once = escaped(&String::from_utf8_lossy(value));
    let words = value.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
    let mut spellings = vec![value.into(), bstr::join(" ", words), value.replace("\n", "\n+")];
    spellings.extend([once.replace('/', "\\/"), escaped(&once), once].map(String::into_bytes));
    spellings.sort();
    spellings.dedup();
    spellings
}

/// A password such as `assistant` must not make a transcript unreadable.
fn is_tag(name: &str, value: &Value) -> bool {
    let is_word =
        |text: &str| text.len() < 16 && text.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'-');
    ["event", "role", "type", "kind", "stop", "limit"].contains(&name) && value.as_str().is_some_and(is_word)
}

/// Takes `user:token@` out of every URL in `text`.
pub fn without_credentials(text: &str) -> String {
    let mut parts = text.split("://");
    let mut clean = parts.next().unwrap_or_default().to_string();
    for part in parts {
        let authority = part.split(['/', ' ']).next().unwrap_or_default();
        clean = format!("{clean}://{}", &part[authority.rfind('@').map_or(0, |at| at + 1)..]);
    }
    clean
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_masked_wherever_the_stream_is_split() {
        let mut secrets = Secrets::default();
        ["hunter2", "hunter2-and-more", "more-still", "1"].iter().for_each(|value| secrets.add(value));
        let text = b"1 hunter2-and-more-still, hunter2hunter2 and hunter";
        for size in 1..text.len() {
            let (mut stored, mut held) = (Vec::new(), Vec::new());
            for chunk in text.chunks(size) {
                held.extend(chunk);
                let settled = secrets.settled(&held);
                stored.extend(secrets.mask(held.drain(..settled).as_slice()));
            }
            stored.extend(secrets.mask(&held));
            assert_eq!(stored.as_bstr(), "1 [redacted], [redacted][redacted] and hunter", "chunks of {size}");
        }
    }

    #[test]
    fn a_secret_is_known_in_a_patch_and_in_json() {
        let mut secrets = Secrets::default();
        secrets.add_named("PEM", b"first line\nsecond line\n");
        secrets.add_named("PASSWORD", b"pass\"word");
        assert_eq!(secrets.found_in(b"+first line\n+second line\n"), ["PEM"]);
        assert_eq!(secrets.found_in(b"first line, password"), [""; 0]);
        assert_eq!(secrets.mask_json(r#"{"a":["my pass\"word"]}"#.into()), r#"{"a":["my [redacted]"]}"#);
    }

    #[test]
    fn what_a_cut_leaves_of_a_secret_is_masked() {
        let mut secrets = Secrets::default();
        secrets.add("postgres://me:5f3a9c0e71@db");
        secrets.add("one\n  a-long-line-of-a-key\nend");
        for (text, masked) in [
            ("failed (postgres://me:5f3a…), twice", "failed ([redacted]…), twice"),
            ("…9c0e71@db is down", "…[redacted] is down"),
            ("…me:5f3a9c…", "…[redacted]…"),
            ("one a-long-line-of-a-key end", "[redacted]"),
            ("last line: a-long-line-of-a-key", "last line: [redacted]"),
            ("postgres://other… docker/postgres", "postgres://other… docker/postgres"),
        ] {
            assert_eq!(secrets.mask_text(text), masked);
        }
        let long = "x".repeat(LONG_TEXT);
        assert_eq!(secrets.mask_text(&format!("{long}postgres://me:5f")), long + "[redacted]");
    }

    #[test]
    fn credentials_leave_every_url() {
        let text = "https://me:p@ss@a.test/x@y and ssh://git@b.test";
        assert_eq!(without_credentials(text), "https://a.test/x@y and ssh://b.test");
    }
}
