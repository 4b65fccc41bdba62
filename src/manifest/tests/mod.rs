mod accepted;
mod refused;

use std::fs;

use super::Plan;
use crate::error::Result;

/// Loads `text` as `m.yaml`, from a folder that also holds `repo/`, `data/` and `notes.md`.
fn load(text: impl AsRef<[u8]>) -> Result<Plan> {
    let folder = tempfile::tempdir().unwrap();
    for name in ["repo", "data"] {
        fs::create_dir(folder.path().join(name)).unwrap();
    }
    fs::write(folder.path().join("notes.md"), "\u{feff}첫 줄\r\nsecond\r\n").unwrap();
    fs::write(folder.path().join("m.yaml"), text).unwrap();
    super::load(&folder.path().join("m.yaml"))
}

/// A manifest of one task, whose further keys start on line 5.
fn task_with(keys: &str) -> String {
    let keys: String = keys.lines().map(|line| format!("    {line}\n")).collect();
    format!("tasks:\n  - id: t\n    repo: repo\n    prompt: Do it.\n{keys}")
}
