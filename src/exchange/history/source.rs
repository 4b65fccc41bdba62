//! The repository to import from: a folder, or a clone of a URL.

use std::path::Path;

use crate::cache::{Cache, Scratch};
use crate::error::{Context, Problem, Result, blocking_here};
use crate::exchange::draft::file_name;
use crate::manifest::is_git_url;
use crate::secrets::without_credentials;
use crate::workspace::existing::{Repository, Revision};
use crate::workspace::git::Git;

pub struct Source {
    pub repository: Repository,
    /// The manifest's `repo`.
    pub address: String,
    /// Starts each task's id.
    pub name: String,
    /// Where a URL was cloned to.
    pub clone: Option<Scratch>,
}

impl Source {
    pub async fn open(typed: &str, cache: &Cache) -> Result<Self> {
        let (repository, address, clone) = if is_git_url(typed) && !Path::new(typed).exists() {
            let scratch = cache.scratch()?;
            let clone = Git::as_user(scratch.path()).args(["-c", "protocol.ext.allow=never"]);
            let cloned = clone.args(["clone", "-q", "--bare", "--", typed, "."]).bytes().await;
            cloned.context(|| format!("cannot clone {}", without_credentials(typed)))?;
            (Repository { top: scratch.path().into(), folder: String::new() }, typed.into(), Some(scratch))
        } else {
            let repository = blocking_here(|| local(Path::new(typed)))?;
            let address = repository.top.to_string_lossy().into_owned();
            (repository, address, None)
        };
        let name = address.trim_end_matches(".git").trim_end_matches('/').rsplit(['/', ':']).next();
        let name = file_name(name.unwrap_or_default().trim_end_matches(".git")).chars().take(40).collect();
        Ok(Self { repository, address, name, clone })
    }

    pub fn head(&self) -> Result<Revision> {
        self.repository.head().map_err(|problem| {
            let message = problem.message.replace(&*self.repository.top.to_string_lossy(), &self.address);
            Problem::new(message).help("tasks are made of commits")
        })
    }

    pub fn is_bare(&self) -> bool {
        !self.repository.top.join(".git").exists()
    }
}

fn local(path: &Path) -> Result<Repository> {
    let help = "name the folder or the URL of a git repository";
    let folder = path.canonicalize().context(|| format!("cannot read {}", path.display()));
    let folder = folder.map_err(|problem| problem.help(help))?;
    let is_git_folder = folder.join("HEAD").is_file() && folder.join("objects").is_dir();
    if is_git_folder && !folder.ends_with(".git") {
        return Ok(Repository { top: folder, folder: String::new() });
    }
    let folder = if is_git_folder { folder.with_file_name("") } else { folder };
    Repository::around(&folder).map_err(|problem| problem.help(help))
}
