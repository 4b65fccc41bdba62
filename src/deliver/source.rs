//! Where a task's files came from, and where its work goes.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;

use crate::error::{Problem, Result};
use crate::manifest::{Repo, Task};
use crate::secrets::without_credentials;
use crate::workspace::git::{Git, fields};

pub enum Source {
    /// `prefix` is the task's folder within the repository. Unless it is empty, the trial started
    /// from that folder as it was on disk, and not from a commit of the repository.
    Repository {
        root: PathBuf,
        prefix: PathBuf,
    },
    Url(String),
    Folder(PathBuf),
}

/// A repository to fetch from or push to.
pub struct Remote {
    pub address: OsString,
    /// The settings that define [`Remote::NAME`] and open it.
    settings: Vec<(String, OsString)>,
}

impl Remote {
    pub const NAME: &str = "veridiff-delivery";

    pub fn new(address: impl Into<OsString>) -> Self {
        let address = address.into();
        Self { settings: vec![(format!("remote.{}.url", Self::NAME), address.clone())], address }
    }

    /// A git command in `folder` that knows this remote as [`Remote::NAME`].
    pub fn git(&self, folder: &Path) -> Git {
        Git::as_user(folder).secret_settings(&self.settings)
    }

    pub fn shown(&self) -> String {
        without_credentials(&self.address.to_string_lossy())
    }
}

async fn exists(path: &Path) -> bool {
    tokio::fs::try_exists(path).await.unwrap_or(false)
}

impl Source {
    pub fn address(&self) -> String {
        match self {
            Self::Repository { root: folder, .. } | Self::Folder(folder) => folder.to_string_lossy().into(),
            Self::Url(url) => url.clone(),
        }
    }

    pub async fn of(task: &Task) -> Result<Self> {
        let folder = match &task.repo {
            Repo::Path(folder) => folder,
            Repo::Url(url) => return Ok(Self::Url(url.clone())),
            Repo::Image => {
                return Err(Problem::new("its files come from an image, not from a repository")
                    .help("`git apply` the trial's patch.diff in a clone of your own"));
            }
        };
        if !exists(folder).await {
            return Err(Problem::new(format!("its repository {} is not there", folder.display())));
        }
        let ask = async |question: &str| {
            let answer = Git::as_user(folder).args(["rev-parse", question]).bytes().await?;
            Ok::<_, Problem>(PathBuf::from(OsStr::from_bytes(answer.trim_end_with(|c| c == '\n'))))
        };
        let prefix = match ask("--show-prefix").await {
            Ok(prefix) => prefix,
            Err(problem) if exists(&folder.join(".git")).await => return Err(problem),
            Err(_) => return Ok(Self::Folder(folder.clone())),
        };
        if prefix.as_os_str().is_empty() {
            return Ok(Self::Repository { root: folder.clone(), prefix });
        }
        // A folder that the repository around it does not track is no part of that repository.
        Ok(match Git::as_user(folder).args(["cat-file", "-e", "HEAD:./"]).bytes().await {
            Ok(_) => Self::Repository { root: ask("--show-toplevel").await?, prefix },
            Err(_) => Self::Folder(folder.clone()),
        })
    }

    /// What git prints in the source repository, or with the user's own settings if there is none.
    pub async fn ask(&self, arguments: &[&str]) -> Option<String> {
        Git::as_user(self.home()).args(arguments).text().await.ok().filter(|answer| !answer.is_empty())
    }

    fn home(&self) -> &Path {
        match self {
            Self::Repository { root, .. } => root,
            Self::Url(_) | Self::Folder(_) => Path::new("/"),
        }
    }

    /// The repository that a `remote` key names.
    pub async fn remote(&self, named: Option<&str>) -> Result<Remote> {
        let is_name = |text: &str| !text.starts_with('/') && !text.contains(':');
        let mut remote = match (self, named) {
            (_, Some(address)) if !is_name(address) => Remote::new(address),
            (Self::Url(url), None | Some("origin")) => Remote::new(url),
            (Self::Repository { root, .. }, None) => Remote::new(root),
            (Self::Folder(folder), None) => {
                return Err(Problem::new(format!(
                    "{} is a plain folder, not a repository",
                    folder.display()
                ))
                .help("name a repository to push to in `deliver.remote`"));
            }
            (_, Some(name)) => match self.ask(&["remote", "get-url", "--push", "--", name]).await {
                Some(path) if is_name(&path) && !path.starts_with('~') => Remote::new(self.home().join(path)),
                Some(address) => Remote::new(address),
                None => {
                    return Err(Problem::new(format!("`repo` has no remote called `{name}`"))
                        .help("set `deliver.remote` to a path, a URL, or a name that `git remote` lists"));
                }
            },
        };
        remote.settings.extend(self.access_settings().await);
        Ok(remote)
    }

    /// CI checkouts and deploy keys keep their credentials in the repository's own configuration.
    async fn access_settings(&self) -> Vec<(String, OsString)> {
        let keys = r"^(credential\.|http\.|core\.sshcommand$)";
        let git =
            Git::as_user(self.home()).args(["config", "--local", "--includes", "-z", "--get-regexp", keys]);
        let settings = git.bytes().await.unwrap_or_default();
        let pairs = fields(&settings).map(|field| field.split_once_str("\n").unwrap_or((field, b"true")));
        pairs.map(|(key, value)| (key.to_str_lossy().into(), OsStr::from_bytes(value).into())).collect()
    }
}
