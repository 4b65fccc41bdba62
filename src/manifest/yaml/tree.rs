//! Builds the tree from the parser's events.

use std::collections::HashMap;
use std::path::Path;

use super::events::{Event, Events, Invalid, Kind};
use super::source::{self, Source};
use super::{Entry, Mistake, Node, Place, Scalar, Value};
use crate::manifest::TestNames;

const DEEPEST: usize = 128;
/// The keys whose lists make up nearly all of a benchmark's manifest.
const TEST_LISTS: [&str; 2] = ["goals", "guards"];
const PLAIN_TYPES: [&str; 4] = ["null", "bool", "int", "float"];

/// `text` is the content of `file`.
pub fn parse(file: &Path, text: impl AsRef<str>, is_included: bool) -> Result<Node, Mistake> {
    let yaml = super::json_as_yaml(text.as_ref());
    let room = ((16 << 20) + 200 * yaml.len()).min(256 << 20);
    let Some(saved) = source::saved(file, &yaml) else {
        return build(Source::Text(&yaml), room, is_included);
    };
    drop(yaml);
    drop(text);
    build(Source::File(&saved), room, is_included)
}

fn build(source: Source, room: usize, is_included: bool) -> Result<Node, Mistake> {
    let mut builder =
        Builder { events: Events::of(source), source, is_included, room, anchors: HashMap::new() };
    if matches!(builder.next()?.kind, Kind::EndOfText) {
        return Err(
            Mistake::new(Place::NOWHERE, "the file is empty").help("`veridiff init` writes a manifest")
        );
    }
    let first = builder.next()?;
    let root = builder.node(first, 0)?;
    match builder.next()? {
        Event { kind: Kind::EndOfText, .. } => Ok(root),
        Event { at, .. } => {
            Err(builder.syntax(Invalid { at, cause: "it holds more than one document".into() }))
        }
    }
}

struct Builder<'a> {
    events: Events<'a>,
    source: Source<'a>,
    is_included: bool,
    /// The bytes that the tree may still take, which is what stops an alias bomb.
    room: usize,
    /// `None` while the node is still being read.
    anchors: HashMap<String, Option<Node>>,
}

impl Builder<'_> {
    fn next(&mut self) -> Result<Event, Mistake> {
        self.events.next().map_err(|invalid| self.syntax(invalid))
    }

    /// `None` at the end of a list or map.
    fn child(&mut self, depth: usize) -> Result<Option<Node>, Mistake> {
        match self.next()? {
            Event { kind: Kind::End, .. } => Ok(None),
            event => self.node(event, depth + 1).map(Some),
        }
    }

    fn node(&mut self, Event { kind, at, anchor, tag }: Event, depth: usize) -> Result<Node, Mistake> {
        let place = Place::new(at, self.is_included);
        let invalid = |cause: &str| Invalid { at, cause: cause.into() };
        // Dropping the tag would turn `! grep x` and `!tests/**` into their opposites.
        if tag.as_ref().is_some_and(|tag| tag.starts_with('!')) {
            return Err(
                Mistake::new(place, "YAML reads a leading `!` as a tag").help("put the value in quotes")
            );
        }
        if depth > DEEPEST {
            return Err(self.syntax(invalid("recursion limit exceeded")));
        }
        self.anchors.extend(anchor.clone().map(|anchor| (anchor, None)));
        let value = match kind {
            Kind::Scalar(text, is_plain) => {
                let has_type =
                    |tag: String| PLAIN_TYPES.contains(&tag.trim_start_matches("tag:yaml.org,2002:"));
                let scalar = if tag.map_or(is_plain, has_type) { scalar_of(&text) } else { Scalar::Text };
                Value::Scalar(scalar, text.into())
            }
            Kind::List => {
                let mut items = Vec::new();
                while let Some(item) = self.child(depth)? {
                    self.spend(size_of::<Node>(), place)?;
                    items.push(item);
                }
                items.shrink_to_fit();
                Value::List(items)
            }
            Kind::Map => Value::Map(self.entries(depth)?),
            Kind::Alias(name) => {
                return match self.anchors.get(&name) {
                    Some(Some(node)) if depth + height(node) <= DEEPEST => {
                        let node = node.clone();
                        self.spend(size(&node), place).map(|()| node)
                    }
                    Some(_) => Err(self.syntax(invalid("recursion limit exceeded"))),
                    None => Err(self.syntax(invalid("unknown anchor"))),
                };
            }
            Kind::End | Kind::Document | Kind::EndOfText => return Err(self.syntax(invalid("it ends early"))),
        };
        let node = Node { place, value };
        if let Some(anchor) = anchor {
            self.spend(size(&node), place)?;
            self.anchors.insert(anchor, Some(node.clone()));
        }
        Ok(node)
    }

    fn entries(&mut self, depth: usize) -> Result<Vec<Entry>, Mistake> {
        let mut entries = Vec::new();
        while let Some(Node { place: key_place, value }) = self.child(depth)? {
            let Value::Scalar(_, key) = value else {
                return Err(Mistake::new(
                    key_place,
                    "not valid YAML: a key must be text, not a list or a map",
                )
                .help("put text that starts with a bracket in quotes"));
            };
            let first = self.next()?;
            let mut node = self.node(first, depth + 1)?;
            self.spend(size_of::<Entry>(), key_place)?;
            if let Value::List(items) = &node.value
                && TEST_LISTS.contains(&&*key)
                && let Some(names) = items.iter().map(test_name).collect::<Option<TestNames>>()
            {
                self.room += size_of_val(&items[..]);
                node.value = Value::Tests(names);
            }
            entries.push(Entry { key, key_place, node });
        }
        entries.shrink_to_fit();
        Ok(entries)
    }

    fn spend(&mut self, bytes: usize, place: Place) -> Result<(), Mistake> {
        self.room = self.room.checked_sub(bytes).ok_or_else(|| {
            Mistake::new(place, "its aliases expand past the size limit")
                .help("put what tasks share under `defaults`")
        })?;
        Ok(())
    }

    fn syntax(&self, Invalid { at, cause }: Invalid) -> Mistake {
        let text = self.source.whole();
        let line = text.lines().nth(at.line - 1).unwrap_or_default();
        let indent = &line[..line.len() - line.trim_start().len()];
        let help = if indent.chars().any(|blank| blank != ' ') {
            "indent with plain spaces: this line starts with a tab or another kind of space"
        } else if text.trim_start().starts_with("```") {
            "remove the Markdown fence around it"
        } else if text.lines().any(|line| line.trim_start().starts_with("//")) {
            "start comments with `#`, not `//`"
        } else if text.contains(":\u{a0}") {
            "a colon is followed by a no-break space; retype it as a plain one"
        } else if cause.contains("more than one document") {
            "remove the `---` that starts a second document"
        } else if cause.contains("alias") || cause.contains("anchor") {
            "put a value that starts with `*` or `&` in quotes; an anchor comes before its aliases"
        } else if cause.contains("escape") {
            "use single quotes around text with backslashes"
        } else {
            "check the indentation, and put text that holds `: ` or starts with a quote or bracket in quotes"
        };
        Mistake::new(Place::new(at, self.is_included), format!("not valid YAML: {cause}")).help(help)
    }
}

/// A list with any other item stays as it is, so that the mistake can be shown at that item.
fn test_name(item: &Node) -> Option<&str> {
    match &item.value {
        Value::Scalar(Scalar::Text, text) if !text.trim().is_empty() && !text.contains('\0') => Some(text),
        _ => None,
    }
}

fn scalar_of(plain: &str) -> Scalar {
    let may_be_number = || {
        plain.starts_with(|first: char| first.is_ascii_digit() || "+-.".contains(first))
            && plain.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+-.".contains(&byte))
    };
    match plain {
        "" | "~" | "null" | "Null" | "NULL" => Scalar::Null,
        "true" | "True" | "TRUE" | "false" | "False" | "FALSE" => Scalar::Bool,
        _ if may_be_number() && serde_yaml::from_str::<serde_yaml::Number>(plain).is_ok() => Scalar::Number,
        _ => Scalar::Text,
    }
}

fn size(node: &Node) -> usize {
    size_of::<Entry>()
        + match &node.value {
            Value::Scalar(_, text) => text.len(),
            Value::Tests(names) => names.iter().map(|name| name.len()).sum(),
            Value::List(items) => items.iter().map(size).sum(),
            Value::Map(entries) => entries.iter().map(|entry| entry.key.len() + size(&entry.node)).sum(),
        }
}

fn height(node: &Node) -> usize {
    match &node.value {
        Value::Scalar(..) | Value::Tests(_) => 0,
        Value::List(items) => 1 + items.iter().map(height).max().unwrap_or(0),
        Value::Map(entries) => 1 + entries.iter().map(|entry| height(&entry.node)).max().unwrap_or(0),
    }
}
