//! YAML text to a tree in which every scalar keeps its text, so that `1110.10` is not taken for a float,
//! and every node its place.

mod events;
mod source;
mod tree;

use std::borrow::Cow;
use std::collections::HashSet;
use std::path::Path;

use serde::de::IgnoredAny;

use self::events::Position;
use super::TestNames;
use crate::error::{Problem, Result};

#[derive(Clone, Copy, PartialEq)]
pub struct Place {
    line: u32,
    column: u32,
    /// In a file that the manifest names, not in the manifest.
    is_included: bool,
}

impl Place {
    /// Of a mistake of the file as a whole.
    const NOWHERE: Self = Self { line: 0, column: 0, is_included: true };
    /// Of a mistake whose message already names its file.
    const NAMED: Self = Self { line: 0, column: 0, is_included: false };

    fn new(at: Position, is_included: bool) -> Self {
        Self { line: at.line as u32, column: at.column as u32, is_included }
    }
}

#[derive(Clone)]
pub struct Node {
    /// For an alias, where its anchor is.
    pub place: Place,
    pub value: Value,
}

#[derive(Clone)]
pub enum Value {
    Scalar(Scalar, Box<str>),
    List(Vec<Node>),
    /// A list of `goals` or `guards`, which has no mistake.
    Tests(TestNames),
    Map(Vec<Entry>),
}

/// What YAML takes a scalar for.
#[derive(Clone, Copy, PartialEq)]
pub enum Scalar {
    Null,
    Bool,
    Number,
    Text,
}

#[derive(Clone)]
pub struct Entry {
    pub key: Box<str>,
    pub key_place: Place,
    pub node: Node,
}

/// A problem with one node.
pub struct Mistake {
    pub place: Place,
    pub problem: Problem,
}

impl Mistake {
    pub fn new(place: Place, message: impl Into<String>) -> Self {
        Self { place, problem: Problem::new(message) }
    }

    pub fn placed(problem: Problem) -> Self {
        Self { place: Place::NAMED, problem }
    }

    pub fn help(self, help: impl Into<String>) -> Self {
        Self { problem: self.problem.help(help), ..self }
    }

    /// Says which task, agent or model the mistake is in.
    pub fn within(mut self, kind: &str, name: &str) -> Self {
        self.problem.message = format!("{kind} `{name}`: {}", self.problem.message);
        self
    }
}

/// Parses `text`, the content of `file`, and has `read` make sense of it. A `String` is freed before that.
pub fn read<T>(
    file: &Path,
    text: impl AsRef<str>,
    read: impl FnOnce(&Node) -> Result<T, Mistake>,
) -> Result<T> {
    read_from(false, file, text, |root| read(root)).map_err(|mistake| mistake.problem)
}

/// The same within another file's `read`. A mistake in one of that file's nodes is left for it to place.
pub fn read_included<T>(
    file: &Path,
    text: &str,
    read: impl FnOnce(&mut Node) -> Result<T, Mistake>,
) -> Result<T, Mistake> {
    read_from(true, file, text, read)
}

fn read_from<T>(
    is_included: bool,
    file: &Path,
    text: impl AsRef<str>,
    read: impl FnOnce(&mut Node) -> Result<T, Mistake>,
) -> Result<T, Mistake> {
    let root = tree::parse(file, text, is_included);
    root.and_then(|mut root| merge(&mut root).and_then(|()| read(&mut root))).map_err(|mistake| {
        let at = match mistake.place {
            Place::NAMED => return mistake,
            Place::NOWHERE => String::new(),
            place if place.is_included != is_included => return mistake,
            Place { line, column, .. } => format!(":{line}:{column}"),
        };
        let message = format!("{}{at}: {}", file.display(), mistake.problem.message);
        Mistake::placed(Problem { message, ..mistake.problem })
    })
}

/// A value that no file holds. A mistake in it is shown at `place`.
pub fn from_json(value: &serde_json::Value, place: Place) -> Node {
    use serde_json::Value as Json;
    let entry = |(key, value): (&String, _)| Entry {
        key: key.as_str().into(),
        key_place: place,
        node: from_json(value, place),
    };
    let value = match value {
        Json::Null => Value::Scalar(Scalar::Null, "".into()),
        Json::Bool(flag) => Value::Scalar(Scalar::Bool, flag.to_string().into()),
        Json::Number(number) => Value::Scalar(Scalar::Number, number.to_string().into()),
        Json::String(text) => Value::Scalar(Scalar::Text, text.as_str().into()),
        Json::Array(items) => Value::List(items.iter().map(|item| from_json(item, place)).collect()),
        Json::Object(entries) => Value::Map(entries.iter().map(entry).collect()),
    };
    Node { place, value }
}

pub fn to_yaml(value: &serde_json::Value) -> Result<String> {
    Ok(serde_yaml::to_string(value)?)
}

/// The value as YAML means it, for settings that are passed on unread.
pub fn to_json(node: &Node) -> serde_json::Value {
    match &node.value {
        Value::Scalar(Scalar::Null, _) => serde_json::Value::Null,
        Value::Scalar(Scalar::Text, text) => (**text).into(),
        Value::Scalar(_, text) => serde_yaml::from_str(text).unwrap_or_else(|_| (**text).into()),
        Value::List(items) => items.iter().map(to_json).collect(),
        Value::Tests(names) => names.iter().collect(),
        Value::Map(entries) => entries.iter().map(|entry| (&*entry.key, to_json(&entry.node))).collect(),
    }
}

/// JSON is YAML, but for surrogate pairs and for some characters that YAML wants escaped.
fn json_as_yaml(text: &str) -> Cow<'_, str> {
    let differs = !text.is_ascii() || text.contains("\\u") || text.contains('\x7f');
    if !differs || serde_json::from_str::<IgnoredAny>(text).is_err() {
        return text.into();
    }
    let pattern = r"\\\\|\\u[dD][89abAB]..\\u....|[\x7f-\x9f\u{2028}\u{2029}\u{fffe}\u{ffff}]";
    regex::Regex::new(pattern).expect("a valid pattern").replace_all(text, |found: &regex::Captures| {
        match serde_json::from_str::<char>(&format!("\"{}\"", &found[0])) {
            Ok(character) => format!("\\U{:08x}", u32::from(character)),
            Err(_) => found[0].to_owned(),
        }
    })
}

/// Applies `<<`, and refuses a key that is given twice.
fn merge(node: &mut Node) -> Result<(), Mistake> {
    let entries = match &mut node.value {
        Value::Scalar(..) | Value::Tests(_) => return Ok(()),
        Value::List(items) => return items.iter_mut().try_for_each(merge),
        Value::Map(entries) => entries,
    };
    entries.iter_mut().try_for_each(|entry| merge(&mut entry.node))?;
    let mut keys = HashSet::new();
    if let Some(repeat) = entries.iter().find(|entry| !keys.insert(entry.key.clone())) {
        return Err(Mistake::new(repeat.key_place, format!("duplicate key `{}`", repeat.key))
            .help("keep one of the two, or rename it"));
    }
    let Some(position) = entries.iter().position(|entry| &*entry.key == "<<") else { return Ok(()) };
    let sources = match entries.remove(position).node {
        Node { value: Value::List(sources), .. } => sources,
        source => vec![source],
    };
    let mut inherited = Vec::new();
    for source in sources {
        let Value::Map(offered) = source.value else {
            return Err(Mistake::new(source.place, "`<<` merges maps only").help("write `<<: *anchor`"));
        };
        inherited.extend(offered.into_iter().filter(|entry| keys.insert(entry.key.clone())));
    }
    entries.splice(position..position, inherited);
    Ok(())
}
