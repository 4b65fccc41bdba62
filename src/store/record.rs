//! What `run.json` holds.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use crate::event::Stop;
use crate::facts::Overhead;
use crate::judge::FORMAT;
use crate::manifest::Plan;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Record {
    pub format: u32,
    /// The version of veridiff that started the run.
    pub veridiff: String,
    /// RFC 3339, in UTC.
    pub started: String,
    pub engine: String,
    #[serde(default)]
    pub options: Options,
    #[serde(default)]
    pub pins: Pins,
    #[serde(default)]
    pub outcome: Outcome,
    pub plan: Arc<Plan>,
}

impl Record {
    pub fn new(plan: Arc<Plan>, engine: String, options: Options) -> Self {
        Self {
            format: FORMAT,
            veridiff: env!("CARGO_PKG_VERSION").into(),
            started: humantime::format_rfc3339_seconds(SystemTime::now()).to_string(),
            engine,
            options,
            pins: Pins::default(),
            outcome: Outcome::default(),
            plan,
        }
    }
}

/// How the last `run` or `resume` ended, beyond its results.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Outcome {
    pub stopped: Option<Stop>,
    #[serde(flatten)]
    pub overhead: Overhead,
}

/// How the run was asked for, so that `resume` goes on in the same way.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Options {
    pub deliver: bool,
    /// The run whose recording answers model calls.
    pub replay: Option<PathBuf>,
    /// The run whose patches this one verifies again.
    pub regrade_of: Option<PathBuf>,
    /// The manifest, and the `--models` file, for the advice after an error.
    pub manifest: Option<PathBuf>,
    pub models: Option<PathBuf>,
    /// `--prompt`, which stood in for the manifest's tasks.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prompt: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Pins {
    /// By task id.
    pub tasks: BTreeMap<String, TaskPin>,
    /// The installed version, by agent name.
    pub agents: BTreeMap<String, String>,
    /// The digest of each `hidden` and `reference`, by its path.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub answers: BTreeMap<PathBuf, String>,
    /// The digest of each `inject` and of each agent's `files`, by its path.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub handouts: BTreeMap<PathBuf, String>,
}

impl Pins {
    pub fn extend(&mut self, more: Self) {
        self.tasks.extend(more.tasks);
        self.agents.extend(more.agents);
        self.answers.extend(more.answers);
        self.handouts.extend(more.handouts);
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct TaskPin {
    pub commit: String,
    /// The image's digest. Empty until the task is prepared.
    pub image: String,
    /// The digest of each service's image, by the service's name and the image's.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub services: BTreeMap<String, String>,
}
