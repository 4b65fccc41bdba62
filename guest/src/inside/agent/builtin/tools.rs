//! The three things that the model can do.

use std::fs;
use std::path::Path;
use std::time::Duration;

use bstr::ByteSlice;
use serde::Deserialize;
use serde_json::{Value, json};

use super::shell;
use crate::agent::{Context, Result, log, text};

const DEFAULT_SECONDS: u64 = 300;

#[derive(Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    #[serde(alias = "bash", alias = "sh")]
    Shell {
        command: String,
        timeout: Option<u64>,
    },
    Write {
        path: String,
        content: String,
    },
    Edit {
        path: String,
        old: String,
        new: String,
    },
}

pub fn definitions() -> Value {
    let string = json!({ "type": "string" });
    let tool = |name: &str, description: &str, properties: Value, required: &[&str]| {
        let parameters = json!({ "type": "object", "properties": properties, "required": required });
        json!({ "type": "function", "function": { "name": name, "description": description, "parameters": parameters } })
    };
    let timeout =
        json!({ "type": "integer", "description": format!("In seconds; default {DEFAULT_SECONDS}") });
    json!([
        tool(
            "shell",
            "Run a command in a new shell, in the project's directory, with no input.",
            json!({ "command": string, "timeout": timeout }),
            &["command"],
        ),
        tool(
            "write",
            "Create a file, or replace all of it.",
            json!({ "path": string, "content": string }),
            &["path", "content"],
        ),
        tool(
            "edit",
            "Replace the text `old`, which must occur exactly once in the file, with `new`.",
            json!({ "path": string, "old": string, "new": string }),
            &["path", "old", "new"],
        ),
    ])
}

impl Action {
    pub fn from_call(function: &Value) -> Result<Self> {
        let arguments = match &function["arguments"] {
            Value::String(encoded) => {
                serde_json::from_str(encoded).context(|| "the arguments are not JSON")?
            }
            decoded => decoded.clone(),
        };
        Ok(Self::deserialize(json!({ text(&function["name"]): arguments }))?)
    }

    /// Whether performing it would change nothing.
    pub fn is_done(&self) -> bool {
        matches!(self, Self::Write { path, content } if fs::read(path).is_ok_and(|held| held == content.as_bytes()))
    }

    /// The result, as the model is told it.
    pub fn perform(&self) -> String {
        let result = match self {
            Self::Shell { command, timeout } => {
                log(&format!("$ {command}"));
                shell::run(command, Duration::from_secs(timeout.unwrap_or(DEFAULT_SECONDS)))
            }
            Self::Write { path, content } => write(path, content).context(|| format!("writing {path}")),
            Self::Edit { path, old, new } => edit(path, old, new).context(|| format!("editing {path}")),
        };
        let result = result.unwrap_or_else(|problem| format!("Error: {problem}"));
        log(&result);
        result
    }
}

fn write(path: &str, content: &str) -> Result<String> {
    if let Some(folder) = Path::new(path).parent() {
        fs::create_dir_all(folder)?;
    }
    fs::write(path, content)?;
    Ok(format!("Wrote {path}."))
}

fn edit(path: &str, old: &str, new: &str) -> Result<String> {
    let content = fs::read(path)?;
    // Models write LF whatever the file has.
    let crlf = content.contains_str("\r\n") && !old.contains('\r') && !new.contains('\r');
    let as_in_file = |text: &str| if crlf { text.replace('\n', "\r\n") } else { text.into() };
    let (old, new) = (as_in_file(old), as_in_file(new));
    match content.find_iter(&old).count() {
        0 => Err("`old` was not found; read the file and copy the text exactly".into()),
        1 => {
            fs::write(path, content.replace(&old, &new))?;
            Ok(format!("Edited {path}."))
        }
        count => Err(format!("`old` occurs {count} times; include more of the lines around it").into()),
    }
}
