//! `changed`, `unchanged` and `review`: the checks that see the whole diff.

use std::fs;
use std::path::Path;

use super::Verifier;
use super::commands::log_path;
use crate::error::Result;
use crate::manifest::Check;
use crate::patch::globs::anchored;
use crate::workspace::{FileChange, Patch};

fn touched<'a>(globs: &[String], patch: &'a Patch) -> Result<Option<&'a FileChange>> {
    if patch.files.is_empty() {
        return Ok(None);
    }
    let globs = anchored(globs)?;
    Ok(patch.files.iter().find(|file| globs.matches(&file.path)))
}

pub fn changed(globs: &[String], patch: &Patch) -> Result<Option<String>> {
    Ok(touched(globs, patch)?.is_none().then(|| format!("the diff does not touch {}", globs.join(" or "))))
}

pub fn unchanged(globs: &[String], patch: &Patch) -> Result<Option<String>> {
    Ok(touched(globs, patch)?.map(|file| format!("{} had to stay unchanged", file.name())))
}

pub struct Review<'a> {
    pub check: &'a Check,
    pub number: usize,
    pub question: &'a str,
    pub model: &'a str,
}

impl Review<'_> {
    pub async fn failure(
        &self,
        verifier: &Verifier<'_>,
        patch: &Patch,
        logs: &Path,
    ) -> Result<Option<String>> {
        // A marker holds the agent's word, which the reviewer must not hear.
        let shown = patch.filter(|file| !crate::patch::is_marker(file));
        if shown.files.is_empty() {
            return Ok(Some("there is no diff to review".into()));
        }
        let path = |extension| log_path(logs, "review", self.number, self.check, extension);
        let (diff, transcript) = (path("diff")?, path("jsonl")?);
        verifier.workspace.write_diff(&shown, &diff).await?;
        let diff = String::from_utf8_lossy(&fs::read(diff)?).into_owned();
        let (yes, why) = verifier
            .gateway
            .review(self.model, self.question, &verifier.task.prompt, &diff, &transcript)
            .await?;
        Ok((!yes).then(|| format!("the review says no to {:?}: {why}", self.question)))
    }
}
