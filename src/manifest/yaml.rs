//! YAML text to a tree in which every scalar keeps its text and every node can be found again.
//!
//! serde_yaml reads `1110.10` as a float unless it is asked for a string, and gives positions only
//! with an error. So one pass learns the shape, a second asks for each scalar as a string, and a
//! mistake's line comes from repeating the first pass and failing at that node.

use std::borrow::Cow;
use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use std::fmt;
use std::path::Path;

use serde::de::{self, DeserializeSeed, Deserializer, IgnoredAny, Visitor};

use crate::error::{Problem, Result};

/// Where the serials of an included file start, so that they are not taken for the manifest's.
const FIRST_INCLUDED: usize = usize::MAX / 2;
/// The serial of a mistake whose message already names its file.
const PLACED: usize = usize::MAX;

pub struct Node {
    /// Its place in reading order, aliases expanded.
    pub serial: usize,
    pub value: Value,
}

pub enum Value {
    Scalar(Scalar, Box<str>),
    List(Vec<Node>),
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

pub struct Entry {
    pub key: Box<str>,
    pub key_serial: usize,
    pub node: Node,
}

/// A problem with one node.
pub struct Mistake {
    pub serial: usize,
    pub problem: Problem,
}

impl Mistake {
    pub fn new(serial: usize, message: impl Into<String>) -> Self {
        Self { serial, problem: Problem::new(message) }
    }

    pub fn placed(problem: Problem) -> Self {
        Self { serial: PLACED, problem }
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

/// Parses `text`, the content of `file`, and has `read` make sense of it.
pub fn read<T>(file: &Path, text: &str, read: impl FnOnce(&Node) -> Result<T, Mistake>) -> Result<T> {
    read_from(0, file, text, |root| read(root)).map_err(|mistake| mistake.problem)
}

/// The same within another file's `read`. A mistake in one of that file's nodes is left for it to place.
pub fn read_included<T>(
    file: &Path,
    text: &str,
    read: impl FnOnce(&mut Node) -> Result<T, Mistake>,
) -> Result<T, Mistake> {
    read_from(FIRST_INCLUDED, file, text, read)
}

fn read_from<T>(
    first_serial: usize,
    file: &Path,
    text: &str,
    read: impl FnOnce(&mut Node) -> Result<T, Mistake>,
) -> Result<T, Mistake> {
    let text = &*json_as_yaml(text);
    let mut root = parse(first_serial, file, text).map_err(Mistake::placed)?;
    let outcome = merge(&mut root).and_then(|()| read(&mut root));
    drop(root);
    outcome.map_err(|mistake| {
        if !(first_serial..PLACED).contains(&mistake.serial) {
            return mistake;
        }
        let found = Pass::over(text, first_serial, Some(mistake.serial)).shape(text).err();
        Mistake::placed(located(file, found.as_ref(), mistake.problem))
    })
}

fn parse(first_serial: usize, file: &Path, text: &str) -> Result<Node> {
    // The parser takes quadratic time over a run of brackets, before it notices their depth.
    if text.contains(&"[".repeat(200)) || text.contains(&"{".repeat(200)) {
        return Err(Problem::new(format!("{}: brackets are nested too deeply", file.display())));
    }
    let pass = Pass::over(text, first_serial, None);
    let mut root = pass.shape(text).map_err(|error| {
        located(file, Some(&error), pass.refusal.take().unwrap_or_else(|| syntax(&error, text)))
    })?;
    if pass.lost_text.get() {
        Respell(&mut root).deserialize(serde_yaml::Deserializer::from_str(text))?;
    }
    Ok(root)
}

/// A value that no file holds. A mistake in it is shown at the node that has `serial`.
pub fn from_json(value: &serde_json::Value, serial: usize) -> Node {
    use serde_json::Value as Json;
    let entry = |(key, value): (&String, _)| Entry {
        key: key.as_str().into(),
        key_serial: serial,
        node: from_json(value, serial),
    };
    let value = match value {
        Json::Null => Value::Scalar(Scalar::Null, "".into()),
        Json::Bool(flag) => Value::Scalar(Scalar::Bool, flag.to_string().into()),
        Json::Number(number) => Value::Scalar(Scalar::Number, number.to_string().into()),
        Json::String(text) => Value::Scalar(Scalar::Text, text.as_str().into()),
        Json::Array(items) => Value::List(items.iter().map(|item| from_json(item, serial)).collect()),
        Json::Object(entries) => Value::Map(entries.iter().map(entry).collect()),
    };
    Node { serial, value }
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

fn located(file: &Path, error: Option<&serde_yaml::Error>, problem: Problem) -> Problem {
    let place = error.and_then(|error| error.location()).map(|at| format!(":{}:{}", at.line(), at.column()));
    let message = format!("{}{}: {}", file.display(), place.unwrap_or_default(), problem.message);
    Problem { message, ..problem }
}

fn syntax(error: &serde_yaml::Error, text: &str) -> Problem {
    let mut cause = error.to_string();
    if cause.contains("repetition limit") {
        return too_many_aliases();
    }
    let mut line = "";
    if let Some(at) = error.location() {
        cause = cause.replacen(&format!(" at line {} column {}", at.line(), at.column()), "", 1);
        line = text.lines().nth(at.line() - 1).unwrap_or_default();
    }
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
    Problem::new(format!("not valid YAML: {cause}")).help(help)
}

fn too_many_aliases() -> Problem {
    Problem::new("its aliases expand past the size limit").help("put what tasks share under `defaults`")
}

/// Applies `<<`, and refuses a key that is given twice.
fn merge(node: &mut Node) -> Result<(), Mistake> {
    let entries = match &mut node.value {
        Value::Scalar(..) => return Ok(()),
        Value::List(items) => return items.iter_mut().try_for_each(merge),
        Value::Map(entries) => entries,
    };
    entries.iter_mut().try_for_each(|entry| merge(&mut entry.node))?;
    let mut keys = HashSet::new();
    if let Some(repeat) = entries.iter().find(|entry| !keys.insert(entry.key.clone())) {
        return Err(Mistake::new(repeat.key_serial, format!("duplicate key `{}`", repeat.key))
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
            return Err(Mistake::new(source.serial, "`<<` merges maps only").help("write `<<: *anchor`"));
        };
        inherited.extend(offered.into_iter().filter(|entry| keys.insert(entry.key.clone())));
    }
    entries.splice(position..position, inherited);
    Ok(())
}

/// The pass that learns the shape.
struct Pass {
    next_serial: Cell<usize>,
    fail_at: Option<usize>,
    /// The bytes that the tree may still take, which is what stops an alias bomb.
    room: Cell<usize>,
    lost_text: Cell<bool>,
    refusal: RefCell<Option<Problem>>,
}

impl Pass {
    fn over(text: &str, first_serial: usize, fail_at: Option<usize>) -> Self {
        let room = ((16 << 20) + 200 * text.len()).min(256 << 20);
        Self {
            next_serial: first_serial.into(),
            fail_at,
            room: room.into(),
            lost_text: false.into(),
            refusal: None.into(),
        }
    }

    fn shape(&self, text: &str) -> Result<Node, serde_yaml::Error> {
        self.deserialize(serde_yaml::Deserializer::from_str(text))
    }

    fn enter<E: de::Error>(&self, bytes: usize) -> Result<usize, E> {
        let serial = self.next_serial.replace(self.next_serial.get() + 1);
        match self.room.get().checked_sub(bytes + size_of::<Entry>()) {
            None => return Err(self.refuse(too_many_aliases())),
            Some(left) => self.room.set(left),
        }
        if self.fail_at == Some(serial) { Err(E::custom("found")) } else { Ok(serial) }
    }

    fn refuse<E: de::Error>(&self, problem: Problem) -> E {
        self.refusal.replace(Some(problem));
        E::custom("refused")
    }

    fn typed<E: de::Error>(&self, kind: Scalar) -> Result<Node, E> {
        self.lost_text.set(true);
        Ok(Node { serial: self.enter(0)?, value: Value::Scalar(kind, "".into()) })
    }
}

impl<'de> DeserializeSeed<'de> for &Pass {
    type Value = Node;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Node, D::Error> {
        deserializer.deserialize_any(self)
    }
}

macro_rules! typed_scalars {
    ($($visit:ident($type:ty) => $kind:ident,)*) => {$(
        fn $visit<E: de::Error>(self, _: $type) -> Result<Node, E> {
            self.typed(Scalar::$kind)
        }
    )*};
}

impl<'de> Visitor<'de> for &Pass {
    type Value = Node;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("text")
    }

    typed_scalars! {
        visit_bool(bool) => Bool,
        visit_i64(i64) => Number,
        visit_u64(u64) => Number,
        visit_i128(i128) => Number,
        visit_u128(u128) => Number,
        visit_f64(f64) => Number,
    }

    fn visit_unit<E: de::Error>(self) -> Result<Node, E> {
        self.typed(Scalar::Null)
    }

    fn visit_none<E: de::Error>(self) -> Result<Node, E> {
        Err(self.refuse(Problem::new("the file is empty").help("`veridiff init` writes a manifest")))
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Node, E> {
        Ok(Node { serial: self.enter(text.len())?, value: Value::Scalar(Scalar::Text, text.into()) })
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, mut access: A) -> Result<Node, A::Error> {
        let serial = self.enter(0)?;
        let mut items = Vec::new();
        while let Some(item) = access.next_element_seed(self)? {
            items.push(item);
        }
        items.shrink_to_fit();
        Ok(Node { serial, value: Value::List(items) })
    }

    fn visit_map<A: de::MapAccess<'de>>(self, mut access: A) -> Result<Node, A::Error> {
        let serial = self.enter(0)?;
        let mut entries = Vec::new();
        while let Some(Node { serial, value: Value::Scalar(_, key) }) = access.next_key_seed(Key(self))? {
            entries.push(Entry { key, key_serial: serial, node: access.next_value_seed(self)? });
        }
        entries.shrink_to_fit();
        Ok(Node { serial, value: Value::Map(entries) })
    }

    /// Dropping the tag would turn `! grep x` and `!tests/**` into their opposites.
    fn visit_enum<A: de::EnumAccess<'de>>(self, _: A) -> Result<Node, A::Error> {
        Err(self.refuse(Problem::new("YAML reads a leading `!` as a tag").help("put the value in quotes")))
    }
}

struct Key<'a>(&'a Pass);

impl<'de> DeserializeSeed<'de> for Key<'_> {
    type Value = Node;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Node, D::Error> {
        deserializer.deserialize_str(self.0)
    }
}

/// The pass that gives numbers, booleans and nulls their text back.
struct Respell<'a>(&'a mut Node);

impl<'de> DeserializeSeed<'de> for Respell<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        match &mut self.0.value {
            Value::Scalar(Scalar::Text, _) => deserializer.deserialize_ignored_any(IgnoredAny).map(drop),
            Value::Scalar(_, text) => serde::Deserialize::deserialize(deserializer).map(|own| *text = own),
            Value::List(_) | Value::Map(_) => deserializer.deserialize_any(self),
        }
    }
}

impl<'de> Visitor<'de> for Respell<'_> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("what the first pass saw")
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, mut access: A) -> Result<(), A::Error> {
        let Value::List(items) = &mut self.0.value else { return Ok(()) };
        items.iter_mut().try_for_each(|item| access.next_element_seed(Respell(item)).map(drop))
    }

    fn visit_map<A: de::MapAccess<'de>>(self, mut access: A) -> Result<(), A::Error> {
        let Value::Map(entries) = &mut self.0.value else { return Ok(()) };
        entries.iter_mut().try_for_each(|entry| {
            access.next_key::<IgnoredAny>()?;
            access.next_value_seed(Respell(&mut entry.node))
        })
    }
}
