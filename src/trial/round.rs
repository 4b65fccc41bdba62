//! Step 2: one round of an agent's work, in a sandbox of its own.

use std::path::Path;
use std::time::Duration;

use super::{Prepared, Resources, Trial, prompt};
use crate::agent::{self, Installed, Turn};
use crate::error::{Context, Problem, Result};
use crate::facts::{AgentFacts, CutOff, Exit, Facts};
use crate::gateway::{self, Session};
use crate::manifest::{Agent, Mount, State};
use crate::sandbox::{Ended, Exec, Sandbox, paths};
use crate::secrets::cut_after;
use crate::store::{AGENT_LOG, PROMPT};
use crate::workspace::Patch;

/// Of an agent's output, the first and the last half of this are kept.
const LOG_LIMIT: u64 = 4 << 20;
const GIVE_UP_CHARS: usize = 2000;

pub struct Round<'a> {
    pub resources: &'a Resources,
    pub trial: &'a Trial,
    pub prepared: &'a Prepared,
    pub installed: &'a Installed,
    pub session: Option<&'a Session>,
    pub folder: &'a Path,
}

impl Round<'_> {
    pub fn agent(&self) -> &Agent {
        &self.resources.plan.agents[self.trial.agent]
    }

    /// Runs the agent on top of `so_far`, and notes what was seen of it. With the sandbox comes the
    /// error that spoiled the round, if one did, so that the work can still be saved.
    pub async fn run(
        &self,
        so_far: &Patch,
        feedback: Option<&str>,
        facts: &mut Facts,
    ) -> Result<(Sandbox, Option<Problem>)> {
        let (task, workspace) = (&self.prepared.task, &self.prepared.workspace);
        let session = uuid::Uuid::new_v4().to_string();
        let mut sandbox = self.furnished_sandbox(so_far, feedback, &session).await?;
        let log = |name: &str| self.folder.join(format!("service-{name}.log"));
        sandbox.start_services(workspace.engine(), log).await?;
        gateway::allow_hosts(&mut sandbox, &task.network).await?;
        let endpoint = match self.session {
            Some(gateway) => Some(gateway.attach(&mut sandbox).await?),
            None => None,
        };
        let model =
            self.resources.plan.models.iter().find(|model| Some(&model.name) == self.trial.model.as_ref());
        let turn = Turn { task, workspace, model, endpoint: endpoint.as_ref(), session: &session };
        let exec = Exec {
            output_limit: LOG_LIMIT,
            stop: self.session.map(Session::stop).unwrap_or_default(),
            leave_running: task.state == State::Container,
            ..Exec::new(
                agent::launch(self.agent(), &turn, &mut sandbox).await?,
                task.timeout.saturating_add(self.longest_wait()),
            )
        };
        let log = self.folder.join(AGENT_LOG);
        let requests = || self.session.map_or(0, |session| session.usage().requests);
        let requests_before = requests();
        let ended = self.run_timed(&mut sandbox, exec, &log).await?;
        tracing::debug!(exit = ?ended.exit, "the agent ended");
        // No error, since the agent could cause one at will. The checks get services of their own.
        let lost_service = sandbox.check_services(&ended.exit).await.err();
        if task.state == State::Repository {
            sandbox.end_services().await?;
        }

        let (mut cut_off, mut error, mut no_claim) = (None, None, None);
        if let Some(gateway) = self.session {
            let seen = gateway.finish(ended.exit.cut_off()).await;
            (facts.traffic, cut_off, error, no_claim) =
                (Some(seen.traffic), seen.cut_off, seen.error, seen.no_claim);
        }
        let report = agent::read_report(self.agent(), &ended, requests() > requests_before);
        let cut_off = cut_off.or(ended.exit.cut_off().cloned());
        let give_up = sandbox.read(paths::GIVE_UP, 8 * GIVE_UP_CHARS as u64).await?;
        let done_at = sandbox.read(paths::DONE, 0).await?.map(|signal| signal.changed_at);
        facts.agent = AgentFacts {
            failure: report.failure.or(no_claim.filter(|_| done_at.is_none())).filter(|_| cut_off.is_none()),
            cut_off,
            done_at,
            gave_up: give_up
                .map(|signal| cut_after(String::from_utf8_lossy(&signal.bytes).trim(), GIVE_UP_CHARS)),
            message: report.message,
            session,
            reported_session: report.session,
            strays: Vec::new(),
            left_out: Vec::new(),
            lost_service: lost_service.map(|problem| problem.message),
        };
        Ok((sandbox, error.or(report.error)))
    }

    fn longest_wait(&self) -> Duration {
        self.session.map_or(Duration::ZERO, Session::longest_wait)
    }

    /// Only the gateway knows how much of the time was the agent's, so it is the gateway's clock that counts.
    async fn run_timed(&self, sandbox: &mut Sandbox, exec: Exec, log: &Path) -> Result<Ended> {
        let Some(session) = self.session.filter(|_| !self.longest_wait().is_zero()) else {
            return sandbox.run(exec, log).await;
        };
        let (timeout, stop) = (self.prepared.task.timeout, exec.stop.clone());
        let mut running = std::pin::pin!(sandbox.run(exec, log));
        let (mut ended, timed_out) = tokio::select! {
            ended = &mut running => (ended?, false),
            Some(()) = stop.run_until_cancelled(session.time_out(timeout)) => {
                stop.cancel();
                (running.await?, true)
            }
        };
        if timed_out && ended.exit == Exit::Stopped || matches!(ended.exit, Exit::CutOff(CutOff::Time { .. }))
        {
            ended.exit = Exit::CutOff(CutOff::Time { seconds: timeout.as_secs_f64() });
        }
        Ok(ended)
    }

    async fn furnished_sandbox(
        &self,
        so_far: &Patch,
        feedback: Option<&str>,
        session: &str,
    ) -> Result<Sandbox> {
        let (task, workspace) = (&self.prepared.task, &self.prepared.workspace);
        let mut spec = workspace.spec.clone();
        spec.lifetime = spec.lifetime.saturating_add(self.longest_wait());
        let folder = match task.user {
            Some(_) => self.installed.for_any_user(&self.resources.cache).await?,
            None => self.installed.folder.clone(),
        };
        spec.mounts.extend(folder.map(|host| Mount { host, path: paths::AGENT.into() }));
        spec.add_env(&self.agent().env)?;
        let variables = [
            ("VERIDIFF_INJECT", paths::INJECT),
            ("VERIDIFF_PROMPT_FILE", paths::PROMPT),
            ("VERIDIFF_DONE", paths::DONE),
            ("VERIDIFF_GIVE_UP", paths::GIVE_UP),
            ("VERIDIFF_SESSION", session),
        ];
        spec.env.extend(variables.map(|(name, value)| (name.into(), value.into())));
        let mut sandbox = workspace.start_watched(&spec, so_far).await?;

        sandbox.folder = task.start_folder();

        let with_checks = match &self.resources.replay {
            Some(run) => {
                let recorded = tokio::fs::read_to_string(run.join(&self.trial.dir).join(PROMPT)).await;
                recorded.map_or(true, |prompt| prompt::names_checks(&prompt))
            }
            None => true,
        };
        let prompt = prompt::compose(task, feedback, with_checks);
        tokio::fs::write(self.folder.join(PROMPT), self.resources.secrets.mask_text(&prompt)).await?;
        sandbox.write(paths::PROMPT, prompt.as_bytes()).await?;
        for injected in &task.inject {
            let copied = sandbox.copy_in(&injected.host, paths::INJECT, &injected.name).await;
            copied.context(|| format!("cannot inject {}", injected.host.display()))?;
        }
        Ok(sandbox)
    }
}
