//! A task's `deliver`.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Command;
use super::field::{Field, Read};
use super::keys::Shape::{Amount, Text, Texts};
use super::keys::{Key, key};
use super::paths::{self, Base};
use super::tasks::git_name;

const TASK: &str = "{task}";
const TRIAL: &str = "{trial}";
const PAGE_TIMEOUT: Duration = Duration::from_secs(90);
const PAGE_INTERVAL: Duration = Duration::from_secs(10);

pub const KEYS: &[Key] = &[
    key("remote", Text, "A path, a URL, or one of the repository's remotes. Default: `repo`."),
    key("branch", Text, "It may hold {task} and {trial}. Default: the remote's own default branch."),
    key("message", Text, "The commit message."),
    key("then", Texts, "A command for the host, after the push. It gets $VERIDIFF_BRANCH and more."),
    key("url", Texts, "Pages that must appear after the push."),
    key("min_size", Amount, "The least size of each page."),
    key("timeout", Amount, "How long to wait for the pages. Default: 90s."),
    key("interval", Amount, "How often to ask. Default: 10s."),
];

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Deliver {
    /// A path, a URL, or the name of one of `repo`'s remotes. Default: `repo`.
    pub remote: Option<String>,
    /// Default: the remote's own default branch.
    pub branch: Option<String>,
    pub message: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub then: Option<Command>,
    pub urls: Vec<String>,
    pub min_size: Option<u64>,
    pub timeout: Duration,
    pub interval: Duration,
}

impl Deliver {
    /// `branch`, with these in the place of `{task}` and `{trial}`.
    pub fn branch_for(&self, task: &str, trial: &str) -> Option<String> {
        Some(self.branch.as_ref()?.replace(TASK, task).replace(TRIAL, trial))
    }

    pub fn has_branch_per_trial(&self) -> bool {
        self.branch.as_ref().is_some_and(|branch| branch.contains(TRIAL))
    }
}

pub fn read(field: Field, base: Base) -> Read<Option<Deliver>> {
    let mut deliver = Deliver {
        remote: None,
        branch: None,
        message: None,
        then: None,
        urls: Vec::new(),
        min_size: None,
        timeout: PAGE_TIMEOUT,
        interval: PAGE_INTERVAL,
    };
    if let Ok(wanted) = field.flag() {
        return Ok(wanted.then_some(deliver));
    }
    let table = field.table(KEYS)?;
    deliver.remote = table.optional("remote", |field| remote(field, base))?;
    deliver.branch = table.optional("branch", branch)?;
    deliver.then = table.optional("then", Field::command)?;
    deliver.message = table.optional("message", Field::text)?;
    deliver.urls = table.list("url", Field::web_address)?;
    deliver.min_size = table.optional("min_size", Field::file_size)?;
    deliver.timeout = table.optional("timeout", Field::duration)?.unwrap_or(PAGE_TIMEOUT);
    deliver.interval = table.optional("interval", Field::duration)?.unwrap_or(PAGE_INTERVAL);
    Ok(Some(deliver))
}

/// Git allows braces, so a mistyped placeholder would send every task to one branch of that name.
fn branch(field: Field) -> Read<String> {
    let branch = git_name(field)?;
    if branch.contains("${") || branch.replace(TASK, "").replace(TRIAL, "").contains(['{', '}']) {
        return Err(field
            .wrong(format!("is `{branch}`, but the only placeholders are {TASK} and {TRIAL}"))
            .help(format!("write, for one, `agent/{TASK}`")));
    }
    Ok(branch)
}

/// A path is made absolute. Whether a remote answers is found out when the work is pushed.
fn remote(field: Field, base: Base) -> Read<String> {
    let remote = git_name(field)?;
    field.refuse_password(&remote)?;
    let path = base.join(&remote);
    let is_path = path.exists() || (remote.contains('/') && !paths::is_git_url(&remote));
    Ok(if is_path { path.canonicalize().unwrap_or(path).display().to_string() } else { remote })
}
