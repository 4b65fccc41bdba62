//! One row of the dataset, checked.

use std::sync::LazyLock;

use regex::bytes::{Captures, Regex};
use serde_json::Value;

use super::rows::Row;
use super::sets::Set;
use crate::error::{Problem, Result};

pub struct Instance {
    pub set: Set,
    pub id: String,
    /// `owner/name`.
    pub repo: String,
    pub version: String,
    pub statement: String,
    pub test_patch: String,
    pub gold_patch: Option<String>,
    pub fail_to_pass: Vec<String>,
    pub pass_to_pass: Vec<String>,
}

impl Instance {
    pub fn read(row: &Row, set: Set) -> Result<Self> {
        let instance = Self {
            set,
            id: row.required("instance_id")?.trim().into(),
            repo: row.required("repo")?.trim().into(),
            version: row.text("version").unwrap_or_default().trim().into(),
            statement: statement(row)?,
            test_patch: patch(row.required("test_patch")?),
            gold_patch: row.text("patch").filter(|text| !text.trim().is_empty()).map(patch),
            fail_to_pass: test_names(row, "FAIL_TO_PASS")?,
            pass_to_pass: test_names(row, "PASS_TO_PASS")?,
        };
        if instance.fail_to_pass.is_empty() {
            return Err(Problem::new("`FAIL_TO_PASS` names no test, so nothing could show the task solved"));
        }
        if !instance
            .test_patch
            .lines()
            .any(|line| line.starts_with("+++ ") || line.starts_with("diff --git "))
        {
            return Err(Problem::new("`test_patch` is not a patch"));
        }
        Ok(instance)
    }

    /// The files that the test patch adds or changes.
    pub fn test_files(&self) -> Vec<String> {
        let named = self.test_patch.lines().filter_map(|line| match line.strip_prefix("+++ ") {
            Some(path) => unquoted(path).strip_prefix("b/").map(String::from),
            None => line.strip_prefix("rename to ").map(unquoted),
        });
        named.collect::<indexmap::IndexSet<_>>().into_iter().collect()
    }
}

/// git puts a path that is not plain ASCII in quotes, with its bytes in octal.
fn unquoted(field: &str) -> String {
    static ESCAPE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\\([0-3][0-7]{2}|.)").expect("the pattern is valid"));
    let path = field.split('\t').next().unwrap_or(field);
    let Some(quoted) = path.strip_prefix('"').and_then(|it| it.strip_suffix('"')) else { return path.into() };
    let bytes = ESCAPE.replace_all(quoted.as_bytes(), |escape: &Captures| match escape[1] {
        [high, middle, low] => vec![(high - b'0') << 6 | (middle - b'0') << 3 | (low - b'0')],
        _ => escape[1].to_vec(),
    });
    String::from_utf8_lossy(&bytes).into()
}

#[test]
fn a_quoted_path_is_read_as_git_wrote_it() {
    assert_eq!(unquoted("\"b/caf\\303\\251 \\\"a\\\".py\"\t"), "b/café \"a\".py");
    assert_eq!(unquoted("b/a b.py\t"), "b/a b.py");
}

/// SWE-rebench gives the new names that a row's tests call in a column of their own.
fn statement(row: &Row) -> Result<String> {
    let statement = row.required("problem_statement")?;
    Ok(match row.text("interface").filter(|interface| !statement.contains(interface.trim())) {
        Some(interface) => format!("{}\n\n## Interface\n\n{interface}", statement.trim_end()),
        None => statement,
    })
}

/// git refuses a patch whose last line has no end.
fn patch(text: String) -> String {
    if text.ends_with('\n') { text } else { text + "\n" }
}

/// A list, or a string that holds one as JSON.
fn test_names(row: &Row, column: &str) -> Result<Vec<String>> {
    let names: serde_json::Result<Vec<String>> = match row.value.get(column) {
        None => return Err(Problem::new(format!("the row has no `{column}`"))),
        Some(Value::String(text)) => serde_json::from_str(text),
        Some(list) => serde_json::from_value(list.clone()),
    };
    let names = names.map_err(|_| Problem::new(format!("`{column}` is not a JSON list of test names")))?;
    // Two Verified rows list pytest's progress mark as a test.
    let names = names.into_iter().filter(|name| !name.trim().is_empty() && name != "[100%]");
    Ok(names.collect::<indexmap::IndexSet<_>>().into_iter().collect())
}
