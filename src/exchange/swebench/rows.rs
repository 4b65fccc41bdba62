//! The rows of a JSON Lines, JSON or Parquet file, each with its place there.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use encoding_rs::{Decoder, DecoderResult};
use serde_json::{Deserializer, Value};

use crate::error::{Context, Problem, Result};

const LARGEST_MEGABYTES: u64 = 2048;
const MISTAKES_SHOWN: usize = 10;
const CHUNK: usize = 1 << 20;

pub struct Row {
    /// `FILE:LINE`, or `FILE, row N`.
    pub place: String,
    pub value: Value,
}

impl Row {
    /// A column as text. Tools that round-trip the dataset turn a version into a number.
    pub fn text(&self, column: &str) -> Option<String> {
        match self.value.get(column)? {
            Value::String(text) => Some(text.clone()),
            Value::Number(number) => Some(number.to_string()),
            _ => None,
        }
    }

    pub fn required(&self, column: &str) -> Result<String> {
        match (self.text(column), self.value.get(column)) {
            (Some(text), _) if !text.trim().is_empty() => Ok(text),
            _ if !self.value.is_object() => Err(Problem::new("the row is not a JSON object")),
            (_, None) => Err(Problem::new(format!("the row has no `{column}`"))),
            (_, Some(_)) => Err(Problem::new(format!("`{column}` is empty, or is not text"))),
        }
    }

    /// Sets that were joined into one table leave each other's columns null or empty.
    pub fn has(&self, column: &str) -> bool {
        match self.value.get(column) {
            None | Some(Value::Null) => false,
            Some(Value::String(text)) => !["", "[]", "{}"].contains(&text.trim()),
            Some(Value::Array(items)) => !items.is_empty(),
            Some(_) => true,
        }
    }

    /// An object, or a string that holds one as JSON.
    pub fn nested(&self, column: &str) -> Option<Self> {
        let value = match self.value.get(column)? {
            Value::String(text) => serde_json::from_str(text).ok()?,
            value => value.clone(),
        };
        value.is_object().then(|| Self { place: self.place.clone(), value })
    }

    /// One command, a list of them, or a string that holds a list as JSON.
    pub fn commands(&self, column: &str) -> Result<Vec<String>> {
        match self.value.get(column).filter(|_| self.has(column)) {
            None => Ok(Vec::new()),
            Some(Value::String(text)) => {
                Ok(serde_json::from_str(text).unwrap_or_else(|_| vec![text.clone()]))
            }
            Some(list) => serde_json::from_value(list.clone())
                .map_err(|_| Problem::new(format!("`{column}` is not a list of commands"))),
        }
    }
}

/// Hands over one row at a time, since a whole set takes gigabytes.
pub fn read(path: &Path, mut take: impl FnMut(&Row) -> Result<()>) -> Result<()> {
    let reading = || format!("cannot read {}", path.display());
    let mut file = BufReader::new(File::open(path).context(reading)?);
    let mut is_empty = true;
    let take = |row: Row| {
        is_empty = false;
        take(&row)
    };
    if file.fill_buf().context(reading)?.starts_with(b"PAR1") {
        parquet(path, file.into_inner(), take)?;
    } else if file.get_ref().metadata()?.len() > LARGEST_MEGABYTES << 20 {
        let message = format!("{} is too large: the limit is {LARGEST_MEGABYTES} MiB", path.display());
        return Err(Problem::new(message));
    } else {
        let decoder = encoding_rs::UTF_8.new_decoder();
        json(Text { path, file, decoder, window: String::new(), at: 0, line: 1, ended: false }, take)?;
    }
    if is_empty { Err(Problem::new(format!("{} has no rows", path.display()))) } else { Ok(()) }
}

#[cfg(feature = "parquet")]
fn parquet(path: &Path, file: File, mut take: impl FnMut(Row) -> Result<()>) -> Result<()> {
    use parquet::file::reader::{FileReader, SerializedFileReader};
    /// Parquet's reader holds this many rows at once, and a row can take megabytes.
    const BATCH: usize = 16;

    let reading = || format!("cannot read {}", path.display());
    let file = SerializedFileReader::new(file).context(reading)?;
    for (row, number) in file.get_row_iter(None).context(reading)?.with_batch_size(BATCH).zip(1..) {
        let place = format!("{}, row {number}", path.display());
        take(Row { place, value: row.context(reading)?.to_json_value() })?;
    }
    Ok(())
}

#[cfg(not(feature = "parquet"))]
fn parquet(_: &Path, _: File, _: impl FnMut(Row) -> Result<()>) -> Result<()> {
    Err(Problem::left_out("parquet"))
}

/// The bad rows, to be reported all at once.
#[derive(Default)]
pub struct Mistakes {
    shown: Vec<Problem>,
    more: usize,
}

impl Mistakes {
    pub fn note(&mut self, row: &Row, outcome: Result<()>) {
        match outcome.context(|| &row.place) {
            Ok(()) => {}
            Err(mistake) if self.shown.len() < MISTAKES_SHOWN => self.shown.push(mistake),
            Err(_) => self.more += 1,
        }
    }

    pub fn finish(self) -> Result<()> {
        if self.shown.is_empty() {
            return Ok(());
        }
        let mut lines: Vec<String> = self.shown.iter().map(Problem::to_string).collect();
        lines.extend((self.more > 0).then(|| format!("and {} more bad rows", self.more)));
        let help = self.shown.into_iter().find_map(|mistake| mistake.help);
        Err(Problem { help, ..Problem::new(lines.join("\n")) })
    }
}

/// A file's text, of which only a window is in memory.
struct Text<'a> {
    path: &'a Path,
    file: BufReader<File>,
    decoder: Decoder,
    window: String,
    /// Where the unread part starts, and its line.
    at: usize,
    line: usize,
    ended: bool,
}

impl Text<'_> {
    fn rest(&self) -> &str {
        &self.window[self.at..]
    }

    fn advance(&mut self, bytes: usize) {
        self.line += self.rest()[..bytes].matches('\n').count();
        self.at += bytes;
    }

    /// Doubles the window, so that a long row is parsed only a few times.
    fn widen(&mut self) -> Result<()> {
        self.window.drain(..std::mem::take(&mut self.at));
        let (wanted, mut bytes) = (self.window.len().max(CHUNK), Vec::new());
        self.ended = self.file.by_ref().take(wanted as u64).read_to_end(&mut bytes)? < wanted;
        self.window.reserve(self.decoder.max_utf8_buffer_length(bytes.len()).unwrap_or(0));
        match self.decoder.decode_to_string_without_replacement(&bytes, &mut self.window, self.ended) {
            (DecoderResult::InputEmpty, _) => Ok(()),
            _ => {
                self.advance(self.window.len());
                Err(Problem::new(format!("{}: this is not UTF-8 text", self.place()))
                    .help("save the file as UTF-8"))
            }
        }
    }

    /// The first character of the next value.
    fn skip_separators(&mut self) -> Result<Option<char>> {
        loop {
            let rest = self.rest().trim_start_matches(|c: char| c.is_whitespace() || c == ',');
            self.advance(self.rest().len() - rest.len());
            if self.ended || !self.rest().is_empty() {
                return Ok(self.rest().chars().next());
            }
            self.widen()?;
        }
    }

    fn place(&self) -> String {
        format!("{}:{}", self.path.display(), self.line)
    }
}

/// Reads value after value, so that the items of one array get their lines as JSON Lines do.
fn json(mut text: Text, mut take: impl FnMut(Row) -> Result<()>) -> Result<()> {
    let mut in_array = text.skip_separators()? == Some('[');
    text.advance(in_array.into());
    while let Some(first) = text.skip_separators()? {
        if in_array && first == ']' {
            in_array = false;
            text.advance(1);
            continue;
        }
        let mut values = Deserializer::from_str(text.rest()).into_iter::<Value>();
        match (values.next().transpose(), values.byte_offset()) {
            (Ok(value), length) => {
                keyed_by_id(text.place(), value.unwrap_or_default()).into_iter().try_for_each(&mut take)?;
                text.advance(length);
            }
            (Err(error), _) if error.is_eof() && !text.ended => text.widen()?,
            (Err(error), _) => {
                let error = error.to_string();
                let cause = error.split(" at line ").next().unwrap_or_default();
                return Err(Problem::new(format!("{}: the row is not valid JSON: {cause}", text.place())));
            }
        }
    }
    if in_array { Err(Problem::new(format!("{}: the list is cut short", text.place()))) } else { Ok(()) }
}

/// SWE-agent writes one object, with a row under each instance's id.
fn keyed_by_id(place: String, value: Value) -> Vec<Row> {
    match value {
        Value::Object(rows) if !rows.is_empty() && rows.values().all(Value::is_object) => {
            let row = |(id, mut value): (String, Value)| {
                if value.get("instance_id").is_none() {
                    value["instance_id"] = id.as_str().into();
                }
                Row { place: format!("{place}, under `{id}`"), value }
            };
            rows.into_iter().map(row).collect()
        }
        value => vec![Row { place, value }],
    }
}
