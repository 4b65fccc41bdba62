//! `changed`, `unchanged` and `review`: the checks that see the whole diff.

use std::path::Path;
use std::sync::LazyLock;

use regex::bytes::{Captures, Regex};

use super::Verifier;
use super::commands::log_path;
use crate::error::{Result, blocking};
use crate::facts::Shortfall;
use crate::gateway::Question;
use crate::manifest::Check;
use crate::patch::globs::anchored;
use crate::patch::{is_marker, is_source, placeholders};
use crate::workspace::{Blob, FileChange, LARGEST_TO_COMPARE, Patch};

fn touched<'a>(globs: &[String], patch: &'a Patch) -> Result<Option<&'a FileChange>> {
    if patch.files.is_empty() {
        return Ok(None);
    }
    let globs = anchored(globs)?;
    Ok(patch.files.iter().find(|file| globs.matches(&file.path)))
}

pub fn changed(globs: &[String], patch: &Patch) -> Result<Option<Shortfall>> {
    Ok(touched(globs, patch)?.is_none().then(|| Shortfall::Untouched(globs.into())))
}

pub fn unchanged(globs: &[String], patch: &Patch) -> Result<Option<Shortfall>> {
    Ok(touched(globs, patch)?.map(|file| Shortfall::Touched(file.name())))
}

/// A binary file's section. The groups are its header, and the first line of that.
static BINARY: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(
        r"(?m-u)^((diff --git .*)\n(?:[a-z].*\n)+)GIT binary patch\n(?:(?:literal|delta) \d+\n(?:.+\n)*\n)+",
    )
    .expect("the pattern is valid")
});

/// No model can read an image, and one would take up all that a review may hold. Source code is never passed off as one.
fn without_assets(diff: &[u8]) -> Vec<u8> {
    let shown = |section: &Captures| match is_source(Path::new(
        String::from_utf8_lossy(&section[2]).trim_end_matches('"'),
    )) {
        true => section[0].to_vec(),
        false => [&section[1], b"A binary file, which is not shown\n"].concat(),
    };
    BINARY.replace_all(diff, shown).into_owned()
}

/// One NUL makes a file binary to git, and must not hide a program from its reviewer.
fn as_text(path: &Path, blob: &mut Blob) -> Result<()> {
    if blob.size > LARGEST_TO_COMPARE {
        return Ok(());
    }
    let bytes = blob.read()?;
    let text = String::from_utf8_lossy(&bytes);
    let odd = || text.matches(['\0', char::REPLACEMENT_CHARACTER]).count();
    if bytes.contains(&0) && (is_source(path) || text.starts_with("#!") || odd() * 20 < bytes.len()) {
        *blob = Blob::from_bytes(blob.mode, text.replace('\0', "␀").into_bytes());
    }
    Ok(())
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
    ) -> Result<Option<Shortfall>> {
        // A marker holds the agent's word, which the reviewer must not hear.
        let shown = patch.filter(|file| !is_marker(file));
        if shown.files.is_empty() {
            return Ok(Some(Shortfall::NothingToReview));
        }
        let diff = log_path(logs, "review", self.number, self.check).await?.with_extension("diff");
        let transcript = diff.with_extension("jsonl");
        let (tree, secrets) =
            (verifier.workspace.tree().to_path_buf(), verifier.workspace.engine().secrets().clone());
        let diff = blocking(move || {
            let (mut shown, _) = placeholders::conceal(&shown, &tree, &secrets)?;
            for FileChange { path, before, after, .. } in &mut shown.files {
                before.iter_mut().chain(after).try_for_each(|blob| as_text(path, blob))?;
            }
            shown.write(&diff)?;
            let text = without_assets(&std::fs::read(&diff)?);
            std::fs::write(diff, &text)?;
            Ok(String::from_utf8_lossy(&text).into_owned())
        })
        .await?;
        let (model, text, prompt) = (self.model, self.question, &verifier.task.prompt);
        let question = Question { model, text, prompt, diff: &diff, timeout: self.check.timeout };
        let (yes, why) = verifier.gateway.review(question, &transcript).await?;
        Ok((!yes).then(|| Shortfall::Rejected { question: self.question.into(), reviewer_said: why }))
    }
}
