//! The `setup` that `use:` supplies: a pinned program from npm, with all that it needs to run.

use std::collections::BTreeMap;
use std::path::PathBuf;

use crate::error::{Problem, Result};
use crate::manifest::{Agent, Command, Mount};
use crate::sandbox::paths;

pub struct Package {
    pub program: &'static str,
    pub pinned: &'static str,
    /// Shell that leaves `bin/PROGRAM`, written with the names that `npm.sh` defines.
    pub setup: &'static str,
}

impl Package {
    /// A tag or a range would mean one thing on the day it was cached, and another later.
    pub fn version<'a>(&self, agent: &'a Agent) -> Result<&'a str> {
        let version = agent.version.as_deref().unwrap_or(self.pinned);
        let (numbers, label) = version.split_once('-').unwrap_or((version, ""));
        let numbers: Vec<_> = numbers.split('.').map(str::parse::<u64>).collect();
        let plain_label = label.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '.' | '-'));
        if numbers.len() == 3 && numbers.iter().all(Result::is_ok) && plain_label {
            return Ok(version);
        }
        Err(Problem::new(format!("agent `{}`: `{version}` is not an exact version", agent.name))
            .help(format!("write one such as {}", self.pinned)))
    }

    pub fn command(&self, version: &str) -> Command {
        let (program, setup) = (self.program, self.setup);
        Command::Shell(format!(
            "version={version}\n{}\n{setup}\nbin/{program} --version",
            include_str!("npm.sh")
        ))
    }
}

/// The second folder is where a `setup` of the user's own, `npm install PACKAGE`, leaves the program.
pub fn put_on_path(env: &mut BTreeMap<String, String>) {
    let path = env.entry("PATH".into()).or_default();
    *path = format!("{0}/bin:{0}/node_modules/.bin:{path}", paths::AGENT);
}

/// Version managers keep Node in the home, which `image: host` does not show. `npm.sh` looks here.
pub fn node_outside_the_system() -> Option<[Mount; 2]> {
    let mut ask = std::process::Command::new("node");
    let answer = ask.args(["--print", "process.execPath"]).current_dir("/").output().ok()?;
    let node = PathBuf::from(String::from_utf8_lossy(&answer.stdout).trim());
    let npm = node.parent()?.parent()?.join("lib/node_modules/npm");
    (!node.starts_with("/usr") && npm.is_dir()).then(|| {
        [
            Mount { host: node, path: "/veridiff/node".into() },
            Mount { host: npm, path: "/veridiff/npm".into() },
        ]
    })
}
