//! One row of the dataset, checked.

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
    pub fn test_files(&self) -> Vec<&str> {
        let named = self.test_patch.lines().filter_map(|line| {
            line.strip_prefix("+++ b/").or_else(|| line.strip_prefix("rename to "))?.split('\t').next()
        });
        named.collect::<indexmap::IndexSet<_>>().into_iter().collect()
    }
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
