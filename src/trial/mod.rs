//! The five steps of one trial: baseline, agent, capture, verify, judge. The last four are in `steps.rs`.

pub mod audit;
mod conclusion;
pub mod existing;
mod prompt;
mod round;
pub mod soundness;
mod steps;
mod strays;
mod visit;

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use futures_util::future::{OptionFuture, join};

pub use conclusion::{Conclusion, conclude};
pub use steps::{Installer, advance};
pub use visit::Visit;

use crate::cache::Cache;
use crate::error::{Problem, Result, blocking_here};
use crate::event::{self, Activity, Event, Events, Step};
use crate::facts::Facts;
use crate::gateway::Gateway;
use crate::manifest::{ImageSource, Plan, Platform, State, Task};
use crate::sandbox::Engine;
use crate::secrets::Secrets;
use crate::verify::{self, Baseline, Verifier};
use crate::workspace::{Sources, Workspace};

/// What all the trials of a run share.
pub struct Resources {
    pub plan: Arc<Plan>,
    pub engine: Arc<dyn Engine>,
    pub cache: Cache,
    pub gateway: Gateway,
    pub events: Events,
    pub secrets: Arc<Secrets>,
    /// The run whose recording answers model calls.
    pub replay: Option<PathBuf>,
    /// Whether agents work on the tasks once they are prepared.
    pub runs_agents: bool,
    sources: Sources,
    /// For each agent, whether its last round was so short that the checks' sandbox should start beside it.
    is_quick: Vec<AtomicBool>,
    /// Each task's id, and the form of it that file names are searched for.
    task_ids: Vec<(String, String)>,
}

impl Resources {
    pub fn new(
        plan: impl Into<Arc<Plan>>,
        engine: Arc<dyn Engine>,
        cache: Cache,
        events: Events,
        replay: Option<PathBuf>,
    ) -> Result<Self> {
        let plan = plan.into();
        let gateway = Gateway::new(&plan.models, replay.as_deref())?;
        let ids = plan.tasks.iter().map(|task| &task.id).chain(&plan.unselected);
        let task_ids = ids.map(|id| (id.clone(), letters(id))).collect();
        let secrets = Arc::new(engine.secrets().clone());
        Ok(Self {
            sources: Sources::new(&cache, &plan),
            runs_agents: false,
            is_quick: plan.agents.iter().map(|_| false.into()).collect(),
            task_ids,
            plan,
            engine,
            cache,
            gateway,
            events: event::logged_and_masked(events, secrets.clone()),
            secrets,
            replay,
        })
    }

    /// Waits until every sandbox is gone. No trial may still be running.
    pub async fn shutdown(&self) {
        self.engine.shutdown().await;
    }

    /// Writes what a failed `setup` printed into `folder`, and names the file in the problem.
    pub fn keep_log(&self, mut problem: Problem, folder: &Path) -> Problem {
        let Some(log) = problem.log.take() else { return problem };
        let (file, log) = (folder.join("setup.log"), self.secrets.mask_shortened(&log));
        if blocking_here(|| fs::create_dir_all(folder).and_then(|()| fs::write(&file, log))).is_ok() {
            problem.message += &format!(" (all its output is in {})", file.display());
        }
        problem
    }

    /// Whether the sandbox for a patch's checks should start before this agent has made the patch.
    fn hides_a_start(&self, agent: usize, task: &Task) -> bool {
        self.is_quick[agent].load(Ordering::Relaxed)
            && task.state == State::Repository
            && verify::run_checks(task).next().is_some()
    }

    fn announce(&self, trial: &Trial, step: Step) {
        self.events.emit(Event::StepStarted { trial: trial.id.clone(), step });
    }

    /// The ids of other tasks that a changed file's name may carry. With all of them, a run's facts
    /// would grow with the square of its size.
    fn other_tasks_named_in(&self, facts: &Facts) -> Vec<String> {
        let names: Vec<_> =
            facts.verification.files.iter().take(1000).map(|file| letters(&file.path)).collect();
        let names = names.join("/");
        let carried =
            self.task_ids.iter().filter(|(id, letters)| *id != facts.task && names.contains(letters));
        carried.map(|(id, _)| id.clone()).collect()
    }
}

/// A name as file names tend to carry it: `1110.10` in `test_1110_10.py`.
fn letters(text: &str) -> String {
    text.to_lowercase().replace(|letter: char| !letter.is_alphanumeric(), "")
}

/// One task, agent, model and attempt. `task` and `agent` are places in the plan.
#[derive(Debug, Clone)]
pub struct Trial {
    pub id: String,
    pub task: usize,
    pub agent: usize,
    pub model: Option<String>,
    pub attempt: u32,
    pub dir: String,
}

/// A task whose baseline is known.
pub struct Prepared {
    task: Task,
    workspace: Workspace,
    baseline: Baseline,
}

impl Prepared {
    pub fn workspace(&self) -> &Workspace {
        &self.workspace
    }

    pub fn baseline(&self) -> &Baseline {
        &self.baseline
    }

    /// The commit and the image's digest.
    pub fn pins(&self) -> (String, String) {
        (self.workspace.commit.clone(), self.workspace.spec.image.digest.clone())
    }

    pub fn platform(&self) -> Option<Platform> {
        self.workspace.spec.image.platform
    }

    /// What the baseline shows to be amiss with the task.
    pub fn warnings(&self) -> Vec<Problem> {
        self.baseline.warnings(&self.task)
    }

    fn verifier<'a>(&'a self, resources: &'a Resources) -> Verifier<'a> {
        Verifier { task: &self.task, workspace: &self.workspace, gateway: &resources.gateway }
    }
}

/// Step 1, once for each task.
pub async fn prepare(resources: &Resources, task: &Task, logs: &Path) -> Result<Prepared> {
    match &task.image {
        ImageSource::Host => {}
        ImageSource::Named(name) => event::report(|| Activity::Awaiting(format!("image {name}"))),
        _ => event::report(|| Activity::Awaiting("the task's image".into())),
    }
    let workspace =
        Workspace::prepare(&resources.engine, &resources.sources, task, &resources.events).await?;
    event::report(|| Activity::Awaiting("checks on the baseline".into()));
    let verifier = Verifier { task, workspace: &workspace, gateway: &resources.gateway };
    let baseline = Box::pin(verify::baseline(&verifier, logs, resources.runs_agents));
    // The agent may get the baseline's sandbox, and would then be done long before the next has started.
    let is_worth_it = (0..resources.is_quick.len()).all(|agent| resources.hides_a_start(agent, task))
        && resources.runs_agents
        && verify::may_leave_sandbox(task);
    let ahead = OptionFuture::from(is_worth_it.then(|| Box::pin(workspace.start_ahead())));
    let baseline = join(baseline, ahead).await.0?;
    Ok(Prepared { task: task.clone(), workspace, baseline })
}
