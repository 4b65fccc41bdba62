//! An imported manifest and the files that it names. Nothing is in place until all of it is ready.

use std::fs;

use std::path::{Path, PathBuf};

use serde_json::Value;
use tempfile::TempDir;

use super::write_whole;
use crate::error::{Context, Problem, Result};
use crate::manifest;

pub struct Imported {
    pub manifest: PathBuf,
    pub tasks: usize,
    /// What could not be carried over. The manifest's first lines say it too.
    pub notes: Vec<String>,
}

pub struct Draft {
    manifest: PathBuf,
    /// The name of the folder, beside the manifest, that holds its files.
    files: String,
    staged: TempDir,
    pub notes: Vec<String>,
}

impl Draft {
    /// `output` is the manifest, or a folder for `veridiff.yaml`.
    pub fn new(output: &Path, replace: bool) -> Result<Self> {
        let is_file = output.extension().is_some_and(|ending| ending == "yaml" || ending == "yml");
        let manifest = if is_file { output.to_owned() } else { output.join("veridiff.yaml") };
        let files = format!("{}.files", manifest.file_stem().unwrap_or_default().to_string_lossy());
        let taken =
            [manifest.clone(), manifest.with_file_name(&files)].into_iter().find(|path| path.exists());
        if let (Some(path), false) = (taken, replace) {
            return Err(Problem::new(format!("{} exists already", path.display()))
                .help("choose another --output, or replace it with --force"));
        }
        let absolute = std::path::absolute(&manifest)?;
        let nearest = absolute.ancestors().skip(1).find(|folder| folder.exists()).unwrap_or(&absolute);
        let staged = tempfile::Builder::new().prefix(".veridiff-").tempdir_in(nearest);
        let staged = staged.context(|| format!("cannot write {}", manifest.display()))?;
        fs::create_dir(staged.path().join(&files))?;
        Ok(Self { manifest, files, staged, notes: Vec::new() })
    }

    /// Where to put the file `name` now, and how the manifest names it.
    pub fn place(&self, name: &str) -> Result<(PathBuf, String)> {
        let path = self.staged.path().join(&self.files).join(name);
        fs::create_dir_all(path.parent().unwrap_or(&path))?;
        Ok((path, format!("{}/{name}", self.files)))
    }

    pub fn file(&self, name: &str, content: impl AsRef<[u8]>) -> Result<String> {
        let (path, named) = self.place(name)?;
        fs::write(path, content).context(|| format!("cannot write {named}"))?;
        Ok(named)
    }

    pub fn finish(self, origin: &str, document: &Value) -> Result<Imported> {
        let comments = [format!("Imported from {origin}.")].into_iter().chain(self.notes.iter().cloned());
        let comment = |text: String| text.replace(|c: char| c.is_control() || c.is_whitespace(), " ");
        let header: String = comments.map(|text| format!("# {}\n", comment(text))).collect();
        let text = header + &manifest::to_yaml(document)?;

        let trial = self.staged.path().join("imported.yaml");
        fs::write(&trial, &text)?;
        let plan = manifest::load(&trial).context(|| "the import would not be a valid manifest")?;

        write_whole(&self.manifest, &text)?;
        let files = self.manifest.with_file_name(&self.files);
        if files.exists() {
            fs::rename(&files, self.staged.path().join("replaced"))?;
        }
        fs::rename(self.staged.path().join(&self.files), files)?;
        Ok(Imported { manifest: self.manifest, tasks: plan.tasks.len(), notes: self.notes })
    }
}

/// Someone else's name for a task, made fit to be one file's name.
pub fn file_name(name: &str) -> String {
    let fit = name.replace(|c: char| !c.is_alphanumeric() && !"-_.+".contains(c), "-");
    if fit.is_empty() || fit.starts_with('.') { format!("_{fit}") } else { fit }
}

/// One word of a shell command.
pub fn quoted(word: &str) -> String {
    shlex::try_quote(&word.replace('\0', "")).unwrap_or_default().into_owned()
}
