//! `resume --manifest`: the settings of a mended manifest, for what a run has yet to judge.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;

use super::all_trials;
use crate::error::{Problem, Result};
use crate::event::Events;
use crate::judge::Verdict;
use crate::manifest::{self, Agent, Model, Plan, Task};
use crate::store::{Checkpoint, Pins, Run};

/// How far the trials of one task, agent or model have come.
#[derive(Clone, Copy, Default)]
struct Tally {
    judged: usize,
    /// Those that `resume` takes up.
    open: usize,
    /// Some trial has a verdict or a stored patch.
    has_work: bool,
}

#[derive(Default)]
struct Tallies {
    tasks: HashMap<String, Tally>,
    agents: HashMap<String, Tally>,
    models: HashMap<String, Tally>,
}

impl Tallies {
    fn of(run: &Run) -> Result<Self> {
        let results = run.brief_results()?.into_iter();
        let judged: HashSet<_> =
            results.filter(|result| result.verdict != Verdict::Error).map(|result| result.trial).collect();
        let (plan, mut tallies) = (&run.record.plan, Self::default());
        for trial in all_trials(plan) {
            let is_judged = judged.contains(&trial.id);
            let is_open = !is_judged || run.can_go_on(&trial.dir);
            let has_work =
                is_judged || Checkpoint::read(&run.path.join(&trial.dir)).is_ok_and(|it| it.holds_work());
            let count = |tallies: &mut HashMap<String, Tally>, name: &str| {
                let tally = tallies.entry(name.into()).or_default();
                tally.judged += usize::from(is_judged);
                tally.open += usize::from(is_open);
                tally.has_work |= has_work;
            };
            count(&mut tallies.tasks, &plan.tasks[trial.task].id);
            count(&mut tallies.agents, &plan.agents[trial.agent].name);
            trial.model.inspect(|model| count(&mut tallies.models, model));
        }
        Ok(tallies)
    }
}

/// The run's plan and pins, with the tasks, agents and models of `newer` where trials are still
/// open. Which trials the run has does not change.
pub fn mended_plan(run: &Run, newer: Plan, events: &Events) -> Result<(Plan, Pins)> {
    let (mut plan, mut pins) = (Plan::clone(&run.record.plan), run.record.pins.clone());
    if plan.bundle.is_some() {
        return Err(Problem::new("a bundle's run cannot take settings from a manifest")
            .help("resume without --manifest, or run a new bundle"));
    }
    let tallies = Tallies::of(run)?;
    let tally = |tallies: &HashMap<String, Tally>, name: &str| tallies.get(name).copied().unwrap_or_default();
    let mut offered: HashMap<_, _> = newer.tasks.into_iter().map(|task| (task.id.clone(), task)).collect();
    if !plan.tasks.iter().any(|task| offered.contains_key(&task.id)) {
        return Err(
            Problem::new("the manifest has none of the run's tasks").help("tasks are matched by `id`")
        );
    }
    for old in &mut plan.tasks {
        let tally = tally(&tallies.tasks, &old.id);
        match offered.remove(&old.id) {
            Some(new) => mend_task(old, new, tally, &mut pins, events)?,
            None if tally.open == 0 => {}
            None => events
                .warn(Problem::new(format!("task `{}` is not in the manifest, and stays as it was", old.id))),
        }
    }
    for old in &mut plan.agents {
        let Some(new) = newer.agents.iter().find(|new| new.name == old.name) else { continue };
        let (new, tally) =
            (Agent { models: old.models.clone(), ..new.clone() }, tally(&tallies.agents, &old.name));
        if new != *old && tally.open > 0 {
            warn_of_mixing("agent", &old.name, tally, "start a new run to compare like with like", events);
            if new.version != old.version {
                pins.agents.remove(&old.name);
            }
            *old = new;
        }
    }
    for new in newer.models {
        match plan.models.iter_mut().find(|old| old.name == new.name) {
            Some(old) => mend_model(old, new.clone(), tally(&tallies.models, &new.name), events)?,
            None => plan.models.push(new),
        }
    }
    // A file is taken as it is now, unless a verdict rests on the pinned version.
    let tasks = plan.tasks.iter().filter(|task| tally(&tallies.tasks, &task.id).judged > 0);
    let agents = plan.agents.iter().filter(|agent| tally(&tallies.agents, &agent.name).judged > 0);
    let relied_on: HashSet<_> =
        tasks.flat_map(files_of).chain(agents.flat_map(|agent| &agent.files)).collect();
    pins.answers.retain(|file, _| relied_on.contains(file));
    pins.handouts.retain(|file, _| relied_on.contains(file));
    manifest::drop_unused_models(&mut plan);
    (plan.fail_on, plan.thresholds) = (newer.fail_on, newer.thresholds);
    (plan.engines, plan.budget) = (newer.engines, newer.budget);
    Ok((plan, pins))
}

fn files_of(task: &Task) -> impl Iterator<Item = &PathBuf> {
    task.hidden.iter().chain(&task.reference).chain(task.inject.iter().map(|file| &file.host))
}

fn mend_task(old: &mut Task, new: Task, tally: Tally, pins: &mut Pins, events: &Events) -> Result<()> {
    let (id, regrade) =
        (&new.id, "`veridiff regrade RUN --manifest FILE` judges every patch by the new settings");
    if tally.open == 0 {
        if new != *old {
            let message =
                format!("task `{id}` has changed, but all its trials are judged and stay as they are");
            events.warn(Problem::new(message).help(regrade));
        }
        return Ok(());
    }
    let asked =
        [("prompt", new.prompt != old.prompt), ("repo", new.repo != old.repo), ("rev", new.rev != old.rev)];
    if let Some((key, _)) = asked.iter().find(|(_, has_changed)| *has_changed && tally.has_work) {
        return Err(Problem::new(format!("task `{id}` has another `{key}` than its agents worked with"))
            .help(format!("put `{key}` back, or start a new run")));
    }
    if new.repo != old.repo || new.rev != old.rev {
        pins.tasks.remove(id);
    }
    if new != *old {
        warn_of_mixing("task", id, tally, regrade, events);
    }
    // The image may have been mended under the same name.
    if let Some(pin) = pins.tasks.get_mut(id).filter(|_| tally.judged == 0 || new.image != old.image) {
        pin.image.clear();
    }
    *old = new;
    Ok(())
}

fn mend_model(old: &mut Model, new: Model, tally: Tally, events: &Events) -> Result<()> {
    if tally.judged > 0 && tally.open == 0 {
        return Ok(());
    }
    if tally.has_work && new.model != old.model {
        let message =
            format!("model `{}` was `{}` in this run, and is now `{}`", old.name, old.model, new.model);
        return Err(Problem::new(message).help("put it back, give --models again, or start a new run"));
    }
    if new.params != old.params {
        warn_of_mixing("model", &old.name, tally, "start a new run to compare like with like", events);
    }
    *old = new;
    Ok(())
}

fn warn_of_mixing(kind: &str, name: &str, tally: Tally, help: &str, events: &Events) {
    if tally.judged > 0 {
        let message = format!(
            "the run mixes two versions of {kind} `{name}`: {} of its trials keep the verdicts of the old one",
            tally.judged
        );
        events.warn(Problem::new(message).help(help));
    }
}
