//! The five steps of one trial: baseline, agent, capture, verify, judge.

pub mod audit;
mod finished;
mod prompt;
mod round;
mod strays;

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

pub use finished::Finished;

use crate::agent::Installed;
use crate::cache::Cache;
use crate::error::{Context, Problem, Result};
use crate::event::{Event, Events, Step};
use crate::facts::Facts;
use crate::gateway::{Gateway, Session, SessionSpec};
use crate::judge::{self, Verdict};
use crate::manifest::{Plan, State, Task};
use crate::sandbox::Engine;
use crate::store::PATCH;
use crate::verify::{self, Baseline, Verifier};
use crate::workspace::{Captured, Patch, Sources, Spares, Workspace};
use round::Round;

const TRANSCRIPT: &str = "transcript.jsonl";

/// What all the trials of a run share.
pub struct Resources {
    pub plan: Arc<Plan>,
    pub engine: Arc<dyn Engine>,
    pub cache: Cache,
    pub gateway: Gateway,
    pub events: Events,
    /// The run whose recording answers model calls.
    pub replay: Option<PathBuf>,
    sources: Sources,
    spares: Spares,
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
        let task_ids = ids.map(|id| (id.clone(), finished::letters(id))).collect();
        Ok(Self {
            sources: Sources::new(&cache, &plan),
            spares: Spares::default(),
            task_ids,
            plan,
            engine,
            cache,
            gateway,
            events,
            replay,
        })
    }

    /// Waits until every sandbox is gone. No trial may still be running.
    pub async fn shutdown(&self) {
        self.spares.clear();
        self.engine.shutdown().await;
    }

    fn announce(&self, trial: &Trial, step: Step) {
        self.events.emit(Event::StepStarted { trial: trial.id.clone(), step });
    }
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
    /// The commit and the image's digest.
    pub fn pins(&self) -> (String, String) {
        (self.workspace.commit.clone(), self.workspace.spec.image.digest.clone())
    }

    fn verifier<'a>(&'a self, resources: &'a Resources) -> Verifier<'a> {
        Verifier { task: &self.task, workspace: &self.workspace, gateway: &resources.gateway }
    }
}

/// Step 1, once for each task.
pub async fn prepare(resources: &Resources, task: &Task, logs: &Path) -> Result<Prepared> {
    let workspace =
        Workspace::prepare(&resources.engine, &resources.sources, task, &resources.events).await?;
    let baseline = verify::baseline(
        &Verifier { task, workspace: &workspace, gateway: &resources.gateway },
        logs,
        Some(&resources.spares),
    )
    .await?;
    Ok(Prepared { task: task.clone(), workspace, baseline })
}

/// Steps 2 to 5, again for each retry.
pub async fn run(
    resources: &Resources,
    trial: &Trial,
    prepared: &Prepared,
    installed: &Installed,
    folder: &Path,
) -> Finished {
    let started = Instant::now();
    let mut finished = Finished::new(resources, prepared, Facts::default());
    if let Err(problem) = run_rounds(resources, trial, prepared, installed, folder, &mut finished).await {
        finished.fail(&problem);
    }
    finished.note_other_tasks(resources);
    finished.seconds = started.elapsed().as_secs_f64();
    finished
}

async fn run_rounds(
    resources: &Resources,
    trial: &Trial,
    prepared: &Prepared,
    installed: &Installed,
    folder: &Path,
    finished: &mut Finished,
) -> Result<()> {
    let (task, verifier, logs) = (&prepared.task, prepared.verifier(resources), folder.join("checks"));
    let session = open_session(resources, trial, prepared, folder)?;
    let (mut patch, mut feedback) = (Patch::default(), None);
    loop {
        finished.rounds += 1;
        let facts = &mut finished.facts;

        resources.announce(trial, Step::Agent);
        let round = Round { resources, trial, prepared, installed, session: session.as_ref(), folder };
        let (mut sandbox, error) = round.run(&patch, feedback.as_deref(), facts).await?;

        resources.announce(trial, Step::Capture);
        patch = match prepared.workspace.capture(&mut sandbox).await? {
            Captured::Patch { patch, left_out } => {
                facts.agent.left_out = left_out;
                patch
            }
            Captured::TooLarge(cut_off) => {
                facts.agent.cut_off.get_or_insert(cut_off);
                Patch::default()
            }
        };
        if task.state == State::Repository {
            facts.agent.strays = strays::save(&round, &patch, &mut sandbox).await?;
        }
        // Only a task that lives in its container keeps it for the checks.
        let mut sandbox =
            Some(sandbox).filter(|sandbox| task.state == State::Container && sandbox.killed().is_none());
        prepared.workspace.write_diff(&patch, &folder.join(PATCH)).await?;
        if let Some(problem) = error {
            return Err(problem);
        }

        resources.announce(trial, Step::Verify);
        facts.verification = match &mut sandbox {
            Some(sandbox) => verify::in_place(&verifier, &prepared.baseline, &patch, sandbox, &logs).await?,
            None => verify::patch(&verifier, &prepared.baseline, &patch, &logs).await?,
        };

        let fell_short = || matches!(judge::judge(facts).verdict, Verdict::Partial | Verdict::Failed);
        let has_budget =
            facts.agent.cut_off.as_ref().is_none_or(|cut_off| cut_off.limit() != crate::facts::Limit::Budget);
        if finished.rounds > task.retries || !has_budget || !fell_short() {
            return Ok(());
        }
        feedback = Some(judge::retry_hint(facts));
        // The next round has to make a claim of its own.
        let mut kinds = facts.verification.files.iter().map(|file| file.kind);
        patch.files.retain(|_| kinds.next() != Some(crate::facts::Kind::Marker));
        set_round_aside(folder, finished.rounds)?;
    }
}

fn open_session(
    resources: &Resources,
    trial: &Trial,
    prepared: &Prepared,
    folder: &Path,
) -> Result<Option<Session>> {
    let spec = |model| SessionSpec {
        model,
        budget: prepared.task.budget,
        transcript: folder.join(TRANSCRIPT),
        replay: resources.replay.as_ref().map(|run| run.join(&trial.dir).join(TRANSCRIPT)),
        prompt: &prepared.task.prompt,
        tree: prepared.workspace.tree(),
        inject: &prepared.task.inject,
    };
    trial.model.as_deref().map(|model| resources.gateway.session(spec(model))).transpose()
}

/// The trial's own files are its last round's. The transcript covers them all.
fn set_round_aside(folder: &Path, round: u32) -> Result<()> {
    let aside = folder.join(format!("round-{round}"));
    fs::create_dir(&aside)?;
    for entry in fs::read_dir(folder)? {
        let name = entry?.file_name();
        if name != TRANSCRIPT && !name.as_encoded_bytes().starts_with(b"round-") {
            fs::rename(folder.join(&name), aside.join(&name))?;
        }
    }
    Ok(())
}

/// Steps 4 and 5 again, on the patch in `old_folder`. What was seen of the agent stays.
pub async fn regrade(
    resources: &Resources,
    trial: &Trial,
    prepared: &Prepared,
    old_facts: Facts,
    old_folder: &Path,
    folder: &Path,
) -> Finished {
    let mut finished = Finished::new(resources, prepared, Facts { undelivered: None, ..old_facts });
    resources.announce(trial, Step::Verify);
    let old = std::mem::take(&mut finished.facts.verification);
    let verified = async {
        copy_agents_files(old_folder, folder).context(|| "cannot copy the trial")?;
        if old.shared_container {
            return Err(Problem::new("its outcome lived in the agent's container, which is gone")
                .help("run it again"));
        }
        let mut patch = prepared.workspace.load(&folder.join(PATCH)).await?;
        let times: std::collections::HashMap<_, _> =
            old.files.iter().map(|file| (&file.path, file.changed_at)).collect();
        for change in &mut patch.files {
            change.changed_at = times.get(&change.name()).copied().flatten();
        }
        verify::patch(&prepared.verifier(resources), &prepared.baseline, &patch, &folder.join("checks")).await
    };
    match verified.await {
        Ok(verification) => finished.facts.verification = verification,
        Err(problem) => finished.fail(&problem),
    }
    finished.note_other_tasks(resources);
    finished
}

fn copy_agents_files(from: &Path, to: &Path) -> std::io::Result<()> {
    let names = [PATCH, TRANSCRIPT, round::PROMPT, round::LOG, strays::FOLDER];
    let mut present = names.into_iter().filter(|name| from.join(name).exists());
    present.try_for_each(|name| crate::cache::copy_entry(&from.join(name), &to.join(name)))
}
