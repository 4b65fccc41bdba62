//! Whether a patch could have met a goal at all. If not, and one is met, the baseline is in doubt.

use std::path::Path;

use crate::error::Result;
use crate::facts::{ChangedFile, Kind, Status};
use crate::manifest::{CheckKind, Task};
use crate::patch::globs::{anchored, at_any_depth};
use crate::shell::file_name;
use crate::stack::{among, has_word};

const PROSE: &str = "md markdown rst adoc txt gitignore gitattributes editorconfig";
const NOTES: &str = "readme notes changelog changes todo license authors";

/// `mentions` is the scripts and the output of the checks that fail on the baseline.
pub fn looks_inert(task: &Task, files: &[ChangedFile], mentions: &str) -> Result<bool> {
    for file in files
        .iter()
        .filter(|file| file.kind != Kind::Marker && (file.kind.is_work() || !file.kind.is_protected()))
    {
        if file.lifted || file.requested || changes_code(file) || is_named(task, file, mentions)? {
            return Ok(false);
        }
    }
    Ok(files.iter().any(|file| !file.kind.is_protected()))
}

/// A new file does nothing until something names it.
fn changes_code(file: &ChangedFile) -> bool {
    let is_prose = file.path.rsplit_once('.').is_some_and(|(_, extension)| among(PROSE, extension))
        || among(NOTES, &stem(file).to_lowercase());
    matches!(file.kind, Kind::Work | Kind::Mixed) && file.status != Status::Added && !is_prose
}

fn is_named(task: &Task, file: &ChangedFile, mentions: &str) -> Result<bool> {
    let path = Path::new(&file.path);
    for check in &task.checks {
        let names_it = match &check.kind {
            CheckKind::Run { command, .. } => has_word(&command.text(), stem(file)),
            CheckKind::Changed { globs } => anchored(globs)?.matches(path),
            _ => false,
        };
        if names_it {
            return Ok(true);
        }
    }
    let is_installed = !task.setup_again.is_empty() && at_any_depth(&task.setup_again)?.matches(path);
    // Code is imported by its stem, and any other file is opened by its name.
    let name = if file.is_source { stem(file) } else { file_name(&file.path) };
    // A comment in the very file that fails is no more of a fix than one elsewhere.
    let could_matter = file.kind != Kind::Comments && file.kind != Kind::Blank;
    Ok(is_installed || (could_matter && (has_word(mentions, name) || has_word(&task.prompt, name))))
}

fn stem(file: &ChangedFile) -> &str {
    let name = file_name(&file.path);
    name.split('.').find(|part| !part.is_empty()).unwrap_or(name)
}
