//! Runs the tests on the work. A test that was red before does not count, so it must hide nothing that does.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use super::{Args, Ready, summary};
use crate::batch;
use crate::cache::{Cache, key, remove_tree};
use crate::cli::progress::Progress;
use crate::cli::{Exit, logging, session};
use crate::error::{Problem, Result, blocking_here};
use crate::facts::{Runs, Unchecked};
use crate::judge;
use crate::manifest::{self, Plan};
use crate::sandbox;
use crate::secrets::Secrets;
use crate::store::{Options, Record, Writer};
use crate::trial::{self, Conclusion, Resources, existing};
use crate::verify::{Chain, chain, run_checks};

/// The folder of the cache that holds the evidence of checks with no `--out`.
const KEPT: &str = "checks";
const KEPT_FOR: Duration = Duration::from_secs(7 * 24 * 60 * 60);

pub struct Judged {
    pub conclusion: Conclusion,
    pub run: PathBuf,
    pub exit: Exit,
    /// What its author should be told, if it falls short.
    pub feedback: String,
}

impl Judged {
    /// The checks that fail with the work and without it, unless the work falls short anyway.
    fn excused(&self) -> Vec<(&str, &Runs)> {
        let runs = self.conclusion.facts.verification.runs().filter(|_| self.exit != Exit::Incomplete);
        let red = runs.filter(|(_, runs)| runs.baseline.is_red() && runs.whole().is_red());
        red.map(|(check, runs)| (check.name.as_str(), runs)).collect()
    }
}

/// What calls on one base have learnt of its checks, by name.
#[derive(Default, Serialize, Deserialize)]
struct Apart {
    /// Those that are red on the base.
    red: BTreeSet<String>,
    /// The parts of them that pass no test when they run apart.
    dead: BTreeSet<String>,
}

pub struct Judging<'a> {
    pub args: &'a Args,
    /// Where the user pointed.
    pub path: &'a Path,
    pub cache: &'a Cache,
    pub progress: &'a Progress,
}

impl Judging<'_> {
    /// With the verdict comes the work that it is of. None if the user interrupts it.
    pub async fn run(&self, ready: Ready) -> Result<Option<(Ready, Judged)>> {
        let Some(judged) = self.with_later_steps(&ready).await? else { return Ok(None) };
        let (Some(fork), false) = (&ready.work.left_out, judged.excused().is_empty()) else {
            return Ok(Some((ready, judged)));
        };
        // The branch's own commits may be why those tests are red.
        let args = Args { base: Some(fork.commit.clone()), ..self.args.clone() };
        let Ok(Ok(mut branch)) = super::ready(&args, self.path, self.cache, self.progress).await else {
            return Ok(Some((ready, judged)));
        };
        match self.were_as_red(&branch, &judged).await? {
            None => return Ok(None),
            Some(true) => return Ok(Some((ready, judged))),
            Some(false) => branch.work.base = fork.clone(),
        }
        summary::announce_branch(&branch);
        blocking_here(|| self.withdraw(&judged))?;
        Ok(self.with_later_steps(&branch).await?.map(|judged| (branch, judged)))
    }

    /// Whether all that is excused was red at the base of `branch` too.
    async fn were_as_red(&self, branch: &Ready, judged: &Judged) -> Result<Option<bool>> {
        let red = judged.excused().into_iter().map(|(name, _)| name.into()).collect();
        let plan = taken_apart(branch, &chains(branch), &Apart { red, ..Apart::default() });
        let (resources, logs) = (self.open(plan).await?, self.cache.scratch()?);
        let task = &resources.plan.tasks[0];
        let prepared = tokio::select! {
            prepared = trial::prepare(&resources, task, logs.path()) => Some(prepared),
            () = session::interrupted() => None,
        };
        resources.shutdown().await;
        let was_as_red = |prepared: &trial::Prepared, (name, runs): &(&str, &Runs)| {
            let mut earlier = run_checks(task).zip(prepared.baseline().runs());
            earlier.any(|((check, _), run)| check.name == *name && judge::was_as_red(run, runs))
        };
        Ok(prepared.map(|it| it.is_ok_and(|it| judged.excused().iter().all(|red| was_as_red(&it, red)))))
    }

    /// A check that is red on the base is taken apart, if it has steps that may never have started.
    async fn with_later_steps(&self, ready: &Ready) -> Result<Option<Judged>> {
        let note = self.note(ready);
        let mut apart: Apart = blocking_here(|| serde_json::from_slice(&fs::read(&note).unwrap_or_default()))
            .unwrap_or_default();
        let names = |plan: &Plan| plan.tasks[0].checks.iter().map(|it| it.name.clone()).collect::<Vec<_>>();
        let chains = chains(ready);
        let opaque: Vec<_> = chains.iter().flat_map(|chain| chain.opaque.clone()).collect();
        let mut plan = taken_apart(ready, &chains, &apart);
        // `apart` only grows, so this ends.
        loop {
            let tried = names(&plan);
            let (steps, opaque) = (apart.dead.iter().cloned().collect(), opaque.clone());
            let unchecked = Unchecked { steps, opaque, ..ready.settings.unchecked.clone() };
            let Some(judged) = self.once(ready, plan, unchecked).await? else { return Ok(None) };
            for (check, runs) in judged.conclusion.facts.verification.runs() {
                if check.part_of.is_none() {
                    apart.red.extend(runs.baseline.is_red().then(|| check.name.clone()));
                } else if judged.exit == Exit::Errors && judge::passes_nothing(runs) {
                    // Taking it apart may be the cause, and must not cost the verdict.
                    apart.dead.insert(check.name.clone());
                }
            }
            plan = taken_apart(ready, &chains, &apart);
            if names(&plan) == tried {
                return Ok(Some(judged));
            }
            blocking_here(|| {
                fs::create_dir_all(note.with_file_name(""))?;
                fs::write(&note, serde_json::to_vec(&apart)?)?;
                self.withdraw(&judged)
            })?;
        }
    }

    fn note(&self, ready: &Ready) -> PathBuf {
        self.cache.note("red", &key(&ready.settings.plan))
    }

    /// A folder that the user named may hold other things.
    fn withdraw(&self, judged: &Judged) -> Result<()> {
        Writer::empty(&judged.run)?;
        if self.args.out.is_none() {
            remove_tree(&judged.run)?;
        }
        Ok(())
    }

    async fn open(&self, plan: Plan) -> Result<Resources> {
        let events = self.progress.events();
        logging::hide(&Secrets::of(&plan));
        manifest::require_variables(&plan)?;
        let engine = self.args.engine.open(&plan, self.cache, &events).await?;
        Resources::new(plan, engine, self.cache.clone(), events, None)
    }

    async fn once(&self, ready: &Ready, plan: Plan, unchecked: Unchecked) -> Result<Option<Judged>> {
        let resources = self.open(plan).await?;
        let plan = Arc::clone(&resources.plan);
        let record = Record::new(plan.clone(), resources.engine.kind().as_str().into(), Options::default());
        let out = self.args.out.clone().unwrap_or_else(|| blocking_here(|| folder_in(self.cache)));
        let writer = blocking_here(|| Writer::create(&out, record))?;
        logging::keep_in(&writer.run.path)?;
        let trial = batch::trials_of(&plan, 0).next().ok_or_else(|| Problem::new("there is no trial"))?;
        let judging = existing::judge(&resources, &writer, &trial, &ready.patch, &ready.tree, unchecked);
        let judging = resources.events.reporting(&trial.id, judging);
        let sweeping = tokio::time::timeout(sandbox::patience(), resources.engine.sweep());
        let concluded = tokio::select! {
            (concluded, _) = async { tokio::join!(judging, sweeping) } => Some(concluded),
            () = session::interrupted() => None,
        };
        resources.shutdown().await;
        let Some(conclusion) = concluded.transpose()? else { return Ok(None) };
        Ok(Some(Judged {
            exit: Exit::of([conclusion.result.verdict], plan.fail_on),
            feedback: existing::feedback(&resources, &writer, &conclusion).await,
            run: writer.run.path.clone(),
            conclusion,
        }))
    }
}

/// One for each check.
fn chains(ready: &Ready) -> Vec<Chain> {
    let task = &ready.settings.plan.tasks[0];
    blocking_here(|| task.checks.iter().map(|check| chain(task, check, &ready.tree, &ready.patch)).collect())
}

/// The plan, with the later steps of each red check right behind it.
fn taken_apart(ready: &Ready, chains: &[Chain], Apart { red, dead }: &Apart) -> Plan {
    let mut plan = ready.settings.plan.clone();
    let checks = ready.settings.plan.tasks[0].checks.iter().zip(chains).flat_map(|(check, chain)| {
        let later = chain.later.iter().filter(|step| red.contains(&check.name) && !dead.contains(&step.name));
        std::iter::once(check).chain(later).cloned()
    });
    plan.tasks[0].checks = checks.collect();
    plan
}

/// A new run folder that is not in the user's tree. Old ones make way.
fn folder_in(cache: &Cache) -> PathBuf {
    let kept = cache.root().join(KEPT);
    for old in fs::read_dir(&kept).into_iter().flatten().flatten() {
        if old.metadata().and_then(|it| it.modified()).is_ok_and(|time| time + KEPT_FOR < SystemTime::now()) {
            let _ = remove_tree(&old.path());
        }
    }
    kept.join(&uuid::Uuid::new_v4().simple().to_string()[..10])
}
