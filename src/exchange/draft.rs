//! An imported manifest and the files that it names. Nothing is in place until all of it is ready.

use std::fs::{self, File};
use std::io::{self, Read, Seek, Write};
use std::path::{Path, PathBuf};

use serde_json::{Map, Value, json};
use tempfile::TempDir;

use super::Pending;
use crate::cache::copy_entry;
use crate::error::{Context, Problem, Result};
use crate::manifest;

pub struct Imported {
    pub manifest: PathBuf,
    pub tasks: usize,
    /// What could not be carried over. The manifest's first lines say it too.
    pub notes: Vec<String>,
}

const FIRST_WORDS: &str = "Imported from";

fn is_imported(manifest: &Path) -> bool {
    let mut start = [0; 2 + FIRST_WORDS.len()];
    manifest.is_file()
        && File::open(manifest).and_then(|mut file| file.read_exact(&mut start)).is_ok()
        && start.ends_with(FIRST_WORDS.as_bytes())
}

pub struct Draft {
    manifest: PathBuf,
    /// The name of the folder, beside the manifest, that holds its files.
    files: String,
    staged: TempDir,
    /// The tasks so far, as YAML. Thousands of them need not be in memory.
    tasks: File,
    /// What the user gives every task.
    env: Map<String, Value>,
    mounts: Vec<String>,
    pub notes: Vec<String>,
}

impl Draft {
    /// `output` is the manifest, or a folder for `veridiff.yaml`.
    pub fn new(output: &Path, replace: bool) -> Result<Self> {
        let is_file = output.extension().is_some_and(|ending| ending == "yaml" || ending == "yml");
        let manifest = if is_file { output.to_owned() } else { output.join(manifest::DEFAULT_FILE) };
        let files = format!("{}.files", manifest.file_stem().unwrap_or_default().to_string_lossy());
        let taken =
            [manifest.clone(), manifest.with_file_name(&files)].into_iter().find(|path| path.exists());
        if let (Some(path), false) = (taken, replace) {
            let or_force = if is_imported(&manifest) { ", or replace it with --force" } else { "" };
            return Err(Problem::new(format!("{} exists already", path.display()))
                .help(format!("choose another --output{or_force}")));
        }
        let absolute = std::path::absolute(&manifest)?;
        let nearest = absolute.ancestors().skip(1).find(|folder| folder.exists()).unwrap_or(&absolute);
        let staged = tempfile::Builder::new().prefix(".veridiff-").tempdir_in(nearest);
        let staged = staged.context(|| format!("cannot write {}", manifest.display()))?;
        fs::create_dir(staged.path().join(&files))?;
        let tasks = tempfile::tempfile_in(staged.path())?;
        Ok(Self { manifest, files, staged, tasks, env: Map::new(), mounts: Vec::new(), notes: Vec::new() })
    }

    /// Gives every task these variables, each `NAME=VALUE` or the host's `NAME`, and these `HOST:PATH`.
    pub fn giving(mut self, env: &[String], mounts: &[String]) -> Result<Self> {
        for variable in env {
            let (name, value) = match variable.split_once('=') {
                Some((name, value)) => (name, value.into()),
                None => (variable.as_str(), json!({ "from": variable })),
            };
            if !manifest::is_variable_name(name) {
                return Err(Problem::new(format!("--env takes NAME or NAME=VALUE, not `{variable}`")));
            }
            self.env.insert(name.into(), value);
        }
        for mount in mounts {
            let plain = mount.trim_end_matches(":ro");
            let Some((host, path)) = plain.rsplit_once(':').filter(|(_, path)| path.starts_with('/')) else {
                return Err(Problem::new(format!("--mount takes HOST:PATH, not `{mount}`"))
                    .help("PATH is absolute, and the mount is always read-only"));
            };
            // The manifest's paths start at its own folder.
            let host = Path::new(host).canonicalize().context(|| format!("--mount cannot find {host}"))?;
            self.mounts.push(format!("{}:{path}", host.display()));
        }
        Ok(self)
    }

    /// For an import that runs its tasks with them, and writes them itself.
    pub fn take_given(&mut self) -> (Map<String, Value>, Vec<String>) {
        (std::mem::take(&mut self.env), std::mem::take(&mut self.mounts))
    }

    /// Whether further tasks had better keep their long parts in files.
    pub fn is_half_full(&self) -> bool {
        self.tasks.metadata().is_ok_and(|tasks| tasks.len() > (manifest::MAX_MEGABYTES << 20) / 2)
    }

    /// Adds to the tasks of the document that [`Self::finish`] is given, ahead of them.
    pub fn add_task(&mut self, mut task: Value) -> Result<()> {
        if let Some(Value::Object(env)) = task.get_mut("env") {
            env.retain(|name, _| !self.env.contains_key(name));
        }
        Ok(self.tasks.write_all(manifest::to_yaml(&Value::Array(vec![task]))?.as_bytes())?)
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

    pub fn finish(mut self, origin: &str, document: &Value) -> Result<Imported> {
        let mut document = document.clone();
        if let Some(Value::Array(tasks)) =
            document.as_object_mut().and_then(|keys| keys.shift_remove("tasks"))
        {
            tasks.into_iter().try_for_each(|task| self.add_task(task))?;
        }
        for (name, value) in &self.env {
            match &mut document["defaults"]["env"] {
                env @ (Value::Null | Value::Object(_)) => env[name] = value.clone(),
                _ => return Err(Problem::new("--env needs the `env` of `defaults` to be a map")),
            }
        }
        if !self.mounts.is_empty() {
            let own = document["defaults"]["mounts"].take();
            let own = if let Value::Array(own) = own { own } else { vec![own] };
            let own = own.into_iter().filter(Value::is_string);
            document["defaults"]["mounts"] = own.chain(self.mounts.drain(..).map(Value::from)).collect();
        }
        let comments = [format!("{FIRST_WORDS} {origin}.")].into_iter().chain(self.notes.iter().cloned());
        let comment = |text: String| text.replace(|c: char| c.is_control() || c.is_whitespace(), " ");
        let header: String = comments.map(|text| format!("# {}\n", comment(text))).collect();
        let head = header + &manifest::to_yaml(&document)? + "tasks:\n";
        if head.len() as u64 + self.tasks.stream_position()? > manifest::MAX_MEGABYTES << 20 {
            let limit = manifest::MAX_MEGABYTES;
            return Err(Problem::new(format!("these tasks would take more than a manifest's {limit} MiB"))
                .help("import them in parts, as with --instance"));
        }
        let mut write = |mut file: File| {
            file.write_all(head.as_bytes())?;
            self.tasks.rewind()?;
            io::copy(&mut self.tasks, &mut file)
        };

        let trial = self.staged.path().join("imported.yaml");
        write(File::create(&trial)?)?;
        let name = |path: &Path| path.display().to_string();
        let plan = manifest::load(&trial).map_err(|problem| Problem {
            message: problem.message.replace(&name(&trial), &name(&self.manifest)),
            ..problem
        });
        let plan = plan.context(|| "the import would not be a valid manifest")?;

        let files = self.manifest.with_file_name(&self.files);
        if !is_imported(&self.manifest) {
            let is_file = self.manifest.symlink_metadata().is_ok_and(|it| it.is_file() && it.len() > 0);
            for own in is_file.then_some(&self.manifest).into_iter().chain(files.exists().then_some(&files)) {
                let mut names = (1..).map(|number| own.with_added_extension(format!("{number}.bak")));
                let aside = names.find(|name| !name.exists()).expect("some name is free");
                copy_entry(own, &aside).context(|| format!("cannot write {}", aside.display()))?;
                self.notes.push(format!(
                    "{} was no import, and is kept as {}",
                    own.display(),
                    aside.display()
                ));
            }
        }
        let (pending, file) = Pending::create(&self.manifest)?;
        write(file).context(|| format!("cannot write {}", self.manifest.display()))?;
        pending.finish()?;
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
