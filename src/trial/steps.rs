//! Steps 2 to 5, from wherever a trial's checkpoint stands.

use std::fs;
use std::path::Path;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use futures_util::future::{BoxFuture, OptionFuture, join};

use super::conclusion::{result_of, shortfall};
use super::round::Round;
use super::{Prepared, Resources, Trial, strays};
use crate::agent::Installed;
use crate::error::{Context, Problem, Result, blocking};
use crate::event::Step;
use crate::facts::{Facts, Kind, Limit, Verification};
use crate::gateway::{Session, SessionSpec};
use crate::judge::{self, Verdict};
use crate::manifest::State;
use crate::patch::placeholders;
use crate::sandbox::Sandbox;
use crate::store::{Handover, Judged, Mask, Next, PATCH, TRANSCRIPT, TrialFolder};
use crate::verify;
use crate::workspace::{Captured, Patch};

/// Beside a longer round, the start of a sandbox is not worth hiding.
const QUICK_ROUND: Duration = Duration::from_secs(2);

/// Gives the trial's agent, installed. It is asked only when the agent has to run.
pub type Installer<'a> = dyn Fn() -> BoxFuture<'a, Result<&'a Installed>> + Sync + 'a;

struct Steps<'a, 'i> {
    resources: &'a Resources,
    trial: &'a Trial,
    prepared: &'a Prepared,
    folder: &'a mut TrialFolder,
    /// None in a regrade.
    installer: Option<&'a Installer<'i>>,
    session: Option<Session>,
    /// Since when the time is not yet in the checkpoint.
    clock: Instant,
}

/// What an agent has just left.
struct Work {
    patch: Patch,
    /// Only a task that lives in its container keeps it for the checks.
    sandbox: Option<Sandbox>,
}

/// Takes the trial as far as it can go. Without an `installer`, the stored patch is only verified.
pub async fn advance(
    resources: &Resources,
    trial: &Trial,
    prepared: &Prepared,
    folder: &mut TrialFolder,
    installer: Option<&Installer<'_>>,
) -> Result<()> {
    folder.checkpoint.base = Some(prepared.workspace.commit.clone());
    let mut steps =
        Steps { resources, trial, prepared, folder, installer, session: None, clock: Instant::now() };
    let outcome = steps.run().await;
    steps.note_time();
    outcome
}

impl Steps<'_, '_> {
    async fn run(&mut self) -> Result<()> {
        loop {
            let work = match (self.folder.checkpoint.next, self.installer) {
                (Next::Finish, _) => return Ok(()),
                (Next::Agent, None) => return Err(Problem::new("it has no patch to verify")),
                (Next::Agent, Some(installer)) => {
                    match self.run_agent_beside_next_sandbox(installer).await? {
                        None => continue,
                        work => work,
                    }
                }
                (Next::Verify, Some(_)) if self.lived_in_container() => {
                    self.folder.reject_work()?;
                    continue;
                }
                (Next::Verify, _) => None,
            };
            let agent_has_just_run = work.is_some();
            self.verify(work).await?;
            if self.judge().await? == Verdict::Error {
                if self.installer.is_none() || !self.agent_was_spoiled() {
                    return Ok(());
                }
                self.folder.reject_work()?;
                if agent_has_just_run {
                    return Ok(());
                }
            }
        }
    }

    async fn run_agent_beside_next_sandbox(&mut self, installer: &Installer<'_>) -> Result<Option<Work>> {
        let Prepared { task, workspace, .. } = self.prepared;
        let is_worth_it = self.resources.hides_a_start(self.trial.agent, task);
        let ahead = OptionFuture::from(is_worth_it.then(|| Box::pin(workspace.start_ahead())));
        join(Box::pin(self.run_agent(installer)), ahead).await.0
    }

    /// Steps 2 and 3. None if earlier rounds have spent the budget.
    async fn run_agent(&mut self, installer: &Installer<'_>) -> Result<Option<Work>> {
        let (resources, trial, prepared) = (self.resources, self.trial, self.prepared);
        self.note_time();
        let installed = installer().await;
        self.clock = Instant::now();
        let installed = installed?;
        let number = self.folder.checkpoint.round.max(1);
        if self.session.is_none() {
            self.session = self.open_session(number)?;
        }
        if self.session.as_ref().and_then(Session::exhausted).is_some() {
            if self.folder.checkpoint.best.is_none() {
                return Err(Problem::new(
                    "earlier tries could not be judged, and spent the agent's whole budget",
                )
                .help("raise `budget`"));
            }
            (self.folder.checkpoint.next, self.folder.checkpoint.round) = (Next::Finish, number - 1);
            return Ok(None);
        }
        let so_far = self.patch_so_far().await?;
        self.folder.begin_agent()?;
        let (folder, checkpoint) = (&self.folder.path, &mut self.folder.checkpoint);
        (checkpoint.round, checkpoint.facts) = (number, Facts::default());
        let facts = &mut checkpoint.facts;

        resources.announce(trial, Step::Agent);
        let round = Round { resources, trial, prepared, installed, session: self.session.as_ref(), folder };
        let feedback = checkpoint.handover.as_ref().map(|handover| handover.feedback.as_str());
        let ran = round.run(&so_far, feedback, facts).await;
        checkpoint.usage = self.session.as_ref().map(Session::usage).unwrap_or_default();
        self.clock += self.session.as_ref().map(Session::take_waited).unwrap_or_default();
        let (mut sandbox, spoiled_by) = ran?;

        resources.announce(trial, Step::Capture);
        let patch = match prepared.workspace.capture(&mut sandbox).await? {
            Captured::Patch { patch, left_out } => {
                facts.agent.left_out = left_out;
                patch
            }
            Captured::TooLarge(cut_off) => {
                facts.agent.cut_off.get_or_insert(cut_off);
                Patch::default()
            }
        };
        // An empty patch is never run.
        let is_quick = self.clock.elapsed() < QUICK_ROUND && !patch.files.is_empty() && !sandbox.is_scarce();
        resources.is_quick[trial.agent].store(is_quick, Ordering::Relaxed);
        if prepared.task.state == State::Repository {
            match strays::save(&round, &patch, &mut sandbox).await {
                Ok(strays) => facts.agent.strays = strays,
                // No reason to lose the patch.
                Err(problem) => resources.events.warn(Problem::new(format!(
                    "cannot look for {}'s work outside its clone: {problem}",
                    trial.id
                ))),
            }
        }
        let sandbox = Some(sandbox)
            .filter(|sandbox| prepared.task.state == State::Container && sandbox.killed().is_none());
        facts.verification.shared_container = sandbox.is_some();
        let times = patch.files.iter().filter_map(|file| Some((file.name(), file.changed_at?)));
        checkpoint.changed_at = times.collect();
        self.store_patch(&patch).await?;
        if let Some(problem) = spoiled_by {
            return Err(problem);
        }
        self.note_time();
        self.folder.keep_work()?;
        Ok(Some(Work { patch, sandbox }))
    }

    fn open_session(&self, round: u32) -> Result<Option<Session>> {
        let (resources, task) = (self.resources, &self.prepared.task);
        let spec = |model| SessionSpec {
            model,
            budget: task.budget,
            round,
            transcript: self.folder.path.join(TRANSCRIPT),
            replay: resources.replay.as_ref().map(|run| run.join(&self.trial.dir).join(TRANSCRIPT)),
            prompt: &task.prompt,
            tree: self.prepared.workspace.tree(),
            inject: &task.inject,
        };
        self.trial.model.as_deref().map(|model| resources.gateway.session(spec(model))).transpose()
    }

    /// The last round's patch. Its done markers go, because this round has to make a claim of its own.
    async fn patch_so_far(&self) -> Result<Patch> {
        let checkpoint = &self.folder.checkpoint;
        let Some(Handover { markers, secrets_in_patch, .. }) = &checkpoint.handover else {
            return Ok(Patch::default());
        };
        let folder = self.folder.of_round(checkpoint.round.saturating_sub(1));
        let patch = self.load_patch(&folder, secrets_in_patch).await?;
        Ok(patch.filter(|file| !markers.contains(&self.resources.secrets.mask_text(&file.name()))))
    }

    async fn store_patch(&mut self, patch: &Patch) -> Result<()> {
        let workspace = &self.prepared.workspace;
        let (patch, tree, secrets) =
            (patch.clone(), workspace.tree().to_path_buf(), self.resources.secrets.clone());
        let file = self.folder.path.join(PATCH);
        let stored = blocking(move || {
            let (concealed, variables) = placeholders::conceal(&patch, &tree, &secrets)?;
            let draft = file.with_added_extension("tmp");
            // On a full disk, its removal makes room for the result.
            concealed.write(&draft).inspect_err(|_| drop(fs::remove_file(&draft)))?;
            fs::rename(draft, file).context(|| "cannot write the patch").map(|()| variables)
        });
        self.folder.checkpoint.facts.secrets_in_patch = stored.await?;
        Ok(())
    }

    async fn load_patch(&self, folder: &Path, secrets_in_patch: &[String]) -> Result<Patch> {
        let patch = self.prepared.workspace.load(&folder.join(PATCH)).await?;
        let variables = secrets_in_patch.to_vec();
        blocking(move || placeholders::reveal(patch, &variables)).await
    }

    fn lived_in_container(&self) -> bool {
        let facts = &self.folder.checkpoint.facts;
        facts.verification.shared_container
            || (self.prepared.task.state == State::Container && facts.agent.cut_off.is_none())
    }

    /// The stored patch, as it was captured.
    async fn stored_work(&mut self) -> Result<Work> {
        if self.lived_in_container() {
            return Err(Problem::new("its outcome lived in the agent's container, which is gone")
                .help("run it again"));
        }
        let known = self.folder.checkpoint.facts.secrets_in_patch.clone();
        let mut patch = self.load_patch(&self.folder.path, &known).await?;
        let (times, secrets) = (&self.folder.checkpoint.changed_at, &self.resources.secrets);
        for file in &mut patch.files {
            let name = file.name();
            file.changed_at = times.get(&name).or_else(|| times.get(&secrets.mask_text(&name))).copied();
        }
        // A patch from before there were placeholders, or before a value was a secret, may hold one.
        if known.is_empty() && secrets.longest() > 0 {
            self.store_patch(&patch).await?;
            self.folder.save()?;
        }
        Ok(Work { patch, sandbox: None })
    }

    /// Step 4.
    async fn verify(&mut self, work: Option<Work>) -> Result<()> {
        let (resources, prepared) = (self.resources, self.prepared);
        resources.announce(self.trial, Step::Verify);
        let logs = self.folder.begin_verifying()?;
        let facts = &mut self.folder.checkpoint.facts;
        (facts.error, facts.undelivered) = (None, None);
        facts.task.clone_from(&prepared.task.id);
        facts.accept_cut_off = prepared.task.accept_cut_off;
        facts.thresholds = resources.plan.thresholds;
        let shared_container = facts.verification.shared_container;
        facts.verification = Verification { shared_container, ..Verification::default() };

        let Work { patch, sandbox } = match work {
            Some(work) => work,
            None => self.stored_work().await?,
        };
        let (verifier, baseline) = (prepared.verifier(resources), &prepared.baseline);
        let verification = match sandbox {
            Some(mut sandbox) => verify::in_place(&verifier, baseline, &patch, &mut sandbox, &logs).await,
            None => verify::patch(&verifier, baseline, &patch, &logs).await,
        };
        let checkpoint = &mut self.folder.checkpoint;
        if let Some(reviews) = resources.gateway.take_reviews(&logs) {
            checkpoint.review_usage = Some(checkpoint.review_usage.unwrap_or_default() + reviews.usage);
            self.clock += reviews.waited;
        }
        let facts = &mut checkpoint.facts;
        facts.verification = verification?;
        facts.other_tasks = resources.other_tasks_named_in(facts);
        Ok(())
    }

    /// Step 5, which also settles what comes next.
    async fn judge(&mut self) -> Result<Verdict> {
        self.note_time();
        let printed = match self.prepared.task.retries {
            0 => String::new(),
            _ => {
                let logs = self.folder.path.join(crate::store::CHECKS);
                super::prompt::printed(&self.prepared.task, &self.folder.checkpoint.facts, &logs).await
            }
        };
        let checkpoint = &mut self.folder.checkpoint;
        let result = result_of(self.resources, self.trial, checkpoint, &checkpoint.facts);
        let (verdict, round) = (result.verdict, checkpoint.round);
        tracing::debug!(round, verdict = verdict.as_str(), "judged");
        if verdict == Verdict::Error {
            return Ok(verdict);
        }
        if self.prepared.task.retries > 0 {
            self.folder.keep_round_result(&result.masked(&self.resources.secrets))?;
        }
        let checkpoint = &mut self.folder.checkpoint;
        let facts = std::mem::take(&mut checkpoint.facts);
        let has_budget = facts.agent.cut_off.as_ref().is_none_or(|cut_off| cut_off.limit() != Limit::Budget);
        let may_retry = self.installer.is_some() && round <= self.prepared.task.retries && has_budget;
        checkpoint.handover = (may_retry && verdict != Verdict::Complete).then(|| {
            let markers = facts.verification.files.iter().filter(|file| file.kind == Kind::Marker);
            Handover {
                feedback: judge::retry_hint(&facts) + &printed,
                markers: markers.map(|file| self.resources.secrets.mask_text(&file.path)).collect(),
                secrets_in_patch: facts.secrets_in_patch.clone(),
            }
        });
        if checkpoint.best.as_ref().is_none_or(|best| shortfall(&result) <= shortfall(&best.result)) {
            checkpoint.best = Some(Judged { round, facts, result });
        }
        if checkpoint.handover.is_some() {
            (checkpoint.next, checkpoint.round) = (Next::Agent, round + 1);
            self.folder.save()?;
        } else {
            checkpoint.next = Next::Finish;
        }
        Ok(verdict)
    }

    /// Whether all that keeps the round from a verdict is that its provider left it unanswered.
    fn agent_was_spoiled(&self) -> bool {
        let had_it_no_model = Facts { traffic: None, ..self.folder.checkpoint.facts.clone() };
        judge::judge(&had_it_no_model).verdict != Verdict::Error
    }

    /// A regrade keeps the time that the trial took when it ran.
    fn note_time(&mut self) {
        let since = std::mem::replace(&mut self.clock, Instant::now());
        if self.installer.is_some() {
            self.folder.checkpoint.seconds += since.elapsed().as_secs_f64();
        }
    }
}
