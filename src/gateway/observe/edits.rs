//! Edits that failed, and that nothing later made good.

use std::collections::HashMap;

use indexmap::IndexMap;
use serde_json::Value;

use crate::gateway::conversation::{Message, Part};

const EDIT_WORDS: &[&str] = &["edit", "write", "patch", "replace", "create_file", "insert"];
const NOT_FILE_WORDS: &[&str] = &["todo", "stdin", "memory", "plan"];
const PATH_FIELDS: &[&str] =
    &["file_path", "filePath", "path", "file", "filename", "notebook_path", "target_file"];
const PATCH_HEADERS: &[&str] = &["*** Update File: ", "*** Add File: ", "*** Delete File: ", "+++ "];
/// A command with one of these, and a file's name, may have rewritten it.
const WRITING_WORDS: &[&str] =
    &[">", " -i", " -pi", "tee ", "patch", "apply", "mv ", "cp ", "rm ", "write", "checkout", "restore"];
/// How the result of a failed edit begins, in the protocols that have no flag for it.
const FAILURE_STARTS: &[&str] = &[
    "error",
    "failed",
    "could not",
    "cannot ",
    "no match",
    "no replacement",
    "invalid",
    "<tool_use_error>",
    "enoent",
    "eacces",
    "permission denied",
    "oldstring not found",
    "found multiple matches",
    "you must read",
    "traceback",
];
const FAILURE_PHRASES: &[&str] =
    &[" failed", "\"status\": \"error\"", "\"status\":\"error\"", "{\"error\":", " not found"];
/// The file is already as it was wanted.
const HARMLESS_PHRASES: &[&str] = &["identical", "exactly the same", "no changes to", "no changes made"];
const MOST_TRACKED: usize = 1000;

#[derive(Default)]
pub struct Edits {
    /// Calls that await their result, by id.
    calls: HashMap<String, Call>,
    /// Evidence by file name; under the empty name if the call named no file.
    failed: IndexMap<String, String>,
}

enum Call {
    Edit { tool: String, paths: Vec<String> },
    Command(String),
}

impl Edits {
    pub fn read(&mut self, message: &Message) {
        for part in &message.parts {
            match part {
                Part::ToolCall { id, name, arguments } if self.calls.len() < MOST_TRACKED => {
                    self.calls.extend(self.classify(name, arguments).map(|call| (id.clone(), call)));
                }
                Part::ToolResult { id, text, failed } => match self.calls.remove(id) {
                    Some(Call::Edit { tool, paths }) => self.edited(&tool, &paths, text, *failed),
                    Some(Call::Command(command)) => {
                        self.failed.retain(|name, _| !command.contains(name.as_str()))
                    }
                    None => {}
                },
                _ => {}
            }
        }
    }

    pub fn unrepaired(self) -> Vec<String> {
        self.failed.into_values().collect()
    }

    fn classify(&self, tool: &str, arguments: &str) -> Option<Call> {
        let lower = tool.to_lowercase();
        let parsed: Value = serde_json::from_str(arguments).unwrap_or_default();
        let is_editor =
            has_any(&lower, EDIT_WORDS) && !has_any(&lower, NOT_FILE_WORDS) && parsed["command"] != "view";
        // Codex patches through its shell.
        let is_patch = arguments.contains("apply_patch") && arguments.contains("*** Begin Patch");
        if !is_editor && !is_patch {
            let command = arguments.replace("2>", "").replace(">/dev/null", "");
            return has_any(&command, WRITING_WORDS).then_some(Call::Command(command));
        }
        let mut paths: Vec<String> =
            PATH_FIELDS.iter().filter_map(|field| parsed[field].as_str()).map(Into::into).collect();
        if paths.is_empty() {
            let named = |line: &str| {
                PATCH_HEADERS.iter().find_map(|header| line.strip_prefix(header)).map(Into::into)
            };
            paths.extend(arguments.split("\\n").filter_map(named));
        }
        Some(Call::Edit { tool: tool.into(), paths })
    }

    /// Files go by their last name, so that an edit at the right path makes good one at the wrong path.
    fn edited(&mut self, tool: &str, paths: &[String], result: &str, flagged: bool) {
        let name = |path: &str| path.rsplit('/').next().unwrap_or_default().to_string();
        let Some(complaint) = complaint(result, flagged) else {
            return self
                .failed
                .retain(|failed, _| !failed.is_empty() && !paths.iter().any(|path| name(path) == *failed));
        };
        let unnamed = paths.is_empty().then_some("");
        // Scratch files and signals are not the work.
        let work = paths
            .iter()
            .map(String::as_str)
            .filter(|path| !path.starts_with("/tmp/") && !path.starts_with("/veridiff/"));
        for path in work.chain(unnamed).take(MOST_TRACKED.saturating_sub(self.failed.len())) {
            let target = if path.is_empty() { String::new() } else { format!(" on {path}") };
            self.failed.insert(name(path), format!("`{tool}`{target}: {complaint}"));
        }
    }
}

/// Only the start of a result is read: a successful one may go on to show the file, or a linter's errors.
fn complaint(result: &str, flagged: bool) -> Option<&str> {
    // Codex puts timings first.
    let output = result.split_once("\nOutput:\n").map_or(result, |(_, output)| output).trim_start();
    let start = &output[..output.floor_char_boundary(1000)];
    let lines = if start.starts_with('{') { 3 } else { 1 };
    let head = start.lines().take(lines).collect::<String>().to_lowercase();
    let sounds_failed =
        FAILURE_STARTS.iter().any(|word| head.starts_with(word)) || has_any(&head, FAILURE_PHRASES);
    let failed = flagged || sounds_failed && !head.starts_with("success");
    (failed && !has_any(&start.to_lowercase(), HARMLESS_PHRASES)).then_some(start)
}

fn has_any(text: &str, phrases: &[&str]) -> bool {
    phrases.iter().any(|phrase| text.contains(phrase))
}
