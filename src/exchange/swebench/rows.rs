//! The rows of a JSON Lines, JSON or Parquet file, each with its place there.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;

use parquet::file::reader::{FileReader, SerializedFileReader};
use serde_json::{Deserializer, Value};

use crate::error::{Context, Problem, Result};
use crate::manifest::read_text;

const LARGEST_MEGABYTES: u64 = 2048;
const MISTAKES_SHOWN: usize = 10;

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
}

pub fn read(path: &Path) -> Result<Vec<Row>> {
    let reading = || format!("cannot read {}", path.display());
    let is_parquet =
        path.is_file() && BufReader::new(File::open(path).context(reading)?).fill_buf()?.starts_with(b"PAR1");
    let rows = if is_parquet {
        parquet(path).context(reading)?
    } else {
        json(path, &read_text(path, LARGEST_MEGABYTES)?)?
    };
    if rows.is_empty() { Err(Problem::new(format!("{} has no rows", path.display()))) } else { Ok(rows) }
}

/// Converts every row, or reports all the bad ones at once.
pub fn each<T>(rows: &[Row], mut convert: impl FnMut(&Row) -> Result<T>) -> Result<Vec<T>> {
    let (mut converted, mut mistakes) = (Vec::new(), Vec::new());
    for row in rows {
        match convert(row).context(|| &row.place) {
            Ok(value) => converted.push(value),
            Err(mistake) => mistakes.push(mistake),
        }
    }
    if mistakes.is_empty() {
        return Ok(converted);
    }
    let mut lines: Vec<String> = mistakes.iter().take(MISTAKES_SHOWN).map(Problem::to_string).collect();
    if mistakes.len() > MISTAKES_SHOWN {
        lines.push(format!("and {} more bad rows", mistakes.len() - MISTAKES_SHOWN));
    }
    Err(Problem {
        help: mistakes.into_iter().find_map(|mistake| mistake.help),
        ..Problem::new(lines.join("\n"))
    })
}

fn parquet(path: &Path) -> Result<Vec<Row>> {
    let file = SerializedFileReader::new(File::open(path)?)?;
    let rows = file.get_row_iter(None)?.zip(1..).map(|(row, number)| {
        Ok(Row { place: format!("{}, row {number}", path.display()), value: row?.to_json_value() })
    });
    rows.collect()
}

/// Reads value after value, so that the items of one array get their lines as JSON Lines do.
fn json(path: &Path, text: &str) -> Result<Vec<Row>> {
    let in_array = text.trim_start().starts_with('[');
    let mut rest = if in_array { &text.trim_start()[1..] } else { text };
    let (mut rows, mut line, mut counted) = (Vec::new(), 1, 0);
    loop {
        rest = rest.trim_start_matches(|c: char| c.is_whitespace() || c == ',');
        let start = text.len() - rest.len();
        line += text[counted..start].matches('\n').count();
        counted = start;
        let place = format!("{}:{line}", path.display());
        if in_array && rest.trim_end() == "]" {
            return Ok(rows);
        }
        let mut values = Deserializer::from_str(rest).into_iter::<Value>();
        match values.next() {
            None if in_array => return Err(Problem::new(format!("{place}: the list is cut short"))),
            None => return Ok(rows),
            Some(Ok(value)) => rows.extend(keyed_by_id(place, value)),
            Some(Err(error)) => {
                let error = error.to_string();
                let cause = error.split(" at line ").next().unwrap_or_default();
                return Err(Problem::new(format!("{place}: the row is not valid JSON: {cause}")));
            }
        }
        rest = &rest[values.byte_offset()..];
    }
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
