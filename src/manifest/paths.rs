//! Paths on the host, in the sandbox and in the clone.

use std::fs::{self, File};
use std::io::Read as _;
use std::path::{Component, Path, PathBuf};

use super::did_you_mean;
use super::field::{Field, Read};
use crate::error::{Context, Problem, Result};

/// Nothing may be mounted at or below these.
const RESERVED: &[&str] = &["/veridiff", "/proc", "/sys", "/dev"];
/// Nothing may be mounted over these. `image: host` shows them read-only.
const SYSTEM: &[&str] = &["/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc"];
const IN_THE_CLONE: &str = "a path in the repository, relative to its top";

/// The manifest's folder, which its paths are relative to.
#[derive(Clone, Copy)]
pub struct Base<'a>(pub &'a Path);

impl Base<'_> {
    pub fn join(self, typed: &str) -> PathBuf {
        match (Path::new(typed).strip_prefix("~"), std::env::home_dir()) {
            (Ok(rest), Some(home)) => home.join(rest),
            _ => self.0.join(typed),
        }
    }

    /// The file or folder at `typed`, which is `field` or a part of it.
    pub fn existing(self, field: Field, typed: &str) -> Read<PathBuf> {
        let path = self.join(typed);
        match path.canonicalize() {
            Ok(found) if found.to_str().is_none() => Err(field.wrong("leads to a path that is not UTF-8")),
            Ok(found) if found.is_file() || found.is_dir() => Ok(found),
            Ok(_) => Err(field.wrong(format!("names {}, which is not a file or folder", path.display()))),
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => Err(field
                .wrong(format!("names {}, which does not exist", path.display()))
                .help(neighbour(&path).unwrap_or("paths are relative to the manifest's folder".into()))),
            Err(error) => Err(field.wrong(format!("names {}: {error}", path.display()))),
        }
    }

    pub fn path(self, field: Field) -> Read<PathBuf> {
        self.existing(field, &field.word()?)
    }

    pub fn folder(self, field: Field) -> Read<PathBuf> {
        let path = self.path(field)?;
        if path.is_dir() { Ok(path) } else { Err(field.expected("a folder")) }
    }

    pub fn file(self, field: Field) -> Read<PathBuf> {
        let path = self.path(field)?;
        if path.is_file() { Ok(path) } else { Err(field.expected("a file")) }
    }
}

fn neighbour(missing: &Path) -> Option<String> {
    let entries = fs::read_dir(missing.parent()?).ok()?.flatten().take(1000);
    let names: Vec<_> = entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
    did_you_mean(missing.file_name()?.to_str()?, names.iter().map(String::as_str))
}

/// As git tells them apart: `scheme://…`, or a colon before any slash.
pub fn is_git_url(text: &str) -> bool {
    !text.starts_with('-') && text.split_once(':').is_some_and(|(front, _)| !front.contains('/'))
}

/// A place in the sandbox at which something may be mounted.
pub fn mount_point(field: Field, typed: &str) -> Read<String> {
    let path: PathBuf = Path::new(typed).components().collect();
    if !path.is_absolute() || path.components().any(|part| part == Component::ParentDir) {
        return Err(field.wrong(format!("needs an absolute path in the sandbox, not `{typed}`")));
    }
    let covers = |folder: &&str| Path::new(folder).starts_with(&path);
    if RESERVED.iter().any(|folder| path.starts_with(folder)) || SYSTEM.iter().chain(&["/tmp"]).any(covers) {
        return Err(field
            .wrong(format!("cannot use {}, which the sandbox itself needs", path.display()))
            .help("choose a path of its own, such as /app or /data"));
    }
    Ok(path.display().to_string())
}

pub fn is_in_system_folder(path: &str) -> bool {
    SYSTEM.iter().any(|folder| Path::new(path).starts_with(folder))
}

/// A glob as `.gitignore` writes them: one that starts with `/` holds at the top of the clone only.
pub fn pattern(field: Field, workdir: &str) -> Read<String> {
    let typed = field.word()?;
    let (negation, pattern) = typed.strip_prefix('!').map_or(("", typed.as_str()), |rest| ("!", rest));
    let anchored =
        [workdir, "."].iter().find_map(|top| pattern.strip_prefix(top).filter(|it| it.starts_with('/')));
    let pattern = match anchored.unwrap_or(pattern) {
        "." | "/" => "**",
        pattern => pattern,
    };
    if pattern.is_empty() || pattern.split('/').any(|part| part == "..") {
        return Err(field.expected(IN_THE_CLONE));
    }
    match globset::Glob::new(pattern) {
        Ok(_) => Ok(format!("{negation}{pattern}")),
        Err(error) => Err(field.wrong(format!("has the bad glob `{typed}`: {}", error.kind()))),
    }
}

/// A check's glob or path, made relative to the top of the clone.
pub fn glob(field: Field, workdir: &str) -> Read<String> {
    let typed = Path::new(field.raw()?.trim());
    if typed.is_absolute() && !typed.starts_with(workdir) {
        return Err(field.expected(IN_THE_CLONE).help("to look elsewhere, write a `run` check"));
    }
    Ok(pattern(field, workdir)?.trim_start_matches('/').into())
}

/// A text file of at most `megabytes`, with Unix line ends.
pub fn read_text(file: &Path, megabytes: u64) -> Result<String> {
    let reading = || format!("cannot read {}", file.display());
    let limit = megabytes << 20;
    let source = File::open(file).context(reading)?;
    let mut bytes = Vec::new();
    let size = source.metadata().context(reading)?.len();
    if size > limit || source.take(limit + 1).read_to_end(&mut bytes).context(reading)? as u64 > limit {
        return Err(Problem::new(format!("{} is too large: the limit is {megabytes} MiB", file.display())));
    }
    let (text, _, malformed) = encoding_rs::UTF_8.decode(&bytes);
    if malformed {
        let line = text.lines().position(|line| line.contains('\u{fffd}')).unwrap_or(0) + 1;
        return Err(Problem::new(format!("{}:{line}: this is not UTF-8 text", file.display()))
            .help("save the file as UTF-8"));
    }
    // A large file is not copied for nothing.
    if matches!(text, std::borrow::Cow::Borrowed(text) if text.len() == bytes.len() && !text.contains('\r')) {
        return Ok(String::from_utf8(bytes)?);
    }
    Ok(text.replace("\r\n", "\n"))
}
