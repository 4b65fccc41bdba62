//! Narrows a plan to some of its tasks, agents and models.

use std::collections::HashSet;

use crate::error::{Problem, Result};
use crate::event::Events;
use crate::judge::Verdict;
use crate::manifest::{self, Plan, drop_unused_models};
use crate::store::Run;

/// Each list holds globs. An empty one keeps everything.
pub fn select(plan: &mut Plan, tasks: &[String], agents: &[String], models: &[String]) -> Result<()> {
    if let Some(kept) = matching("task", tasks, plan.tasks.iter().map(|task| task.id.as_str()))? {
        keep_tasks(plan, &kept);
    }
    if let Some(kept) = matching("agent", agents, plan.agents.iter().map(|agent| agent.name.as_str()))? {
        plan.agents.retain(|agent| kept.contains(&agent.name));
    }
    if let Some(kept) = matching("model", models, plan.models.iter().map(|model| model.name.as_str()))? {
        plan.agents.retain_mut(|agent| {
            agent.models.retain(|model| kept.contains(model));
            !agent.models.is_empty()
        });
        if plan.agents.is_empty() {
            return Err(Problem::new("no agent that is left runs with a model that --model names"));
        }
    }
    drop_unused_models(plan);
    Ok(())
}

/// Keeps the tasks of `run` that have no complete trial there, which may be none.
pub fn select_failed(plan: &mut Plan, run: &Run, events: &Events) -> Result<()> {
    let mut failed: HashSet<_> = run.record.plan.tasks.iter().map(|task| task.id.clone()).collect();
    if !plan.tasks.iter().any(|task| failed.contains(&task.id)) {
        return Err(Problem::new(format!("{} has none of these tasks", run.path.display()))
            .help("tasks are matched by `id`: name the manifest that it ran"));
    }
    for result in run.brief_results()?.iter().filter(|result| result.verdict == Verdict::Complete) {
        failed.remove(&result.task);
    }
    keep_tasks(plan, &failed);
    drop_unused_models(plan);
    for id in plan.tasks.iter().map(|task| &task.id).chain(&plan.unselected) {
        failed.remove(id);
    }
    if let Some(first) = failed.iter().min() {
        let more = if failed.len() > 1 { format!(" and {} more", failed.len() - 1) } else { String::new() };
        events.warn(Problem::new(format!("the manifest no longer has the failed task `{first}`{more}")));
    }
    Ok(())
}

/// Agents still do not see the answers of the others.
pub fn keep_tasks(plan: &mut Plan, kept: &HashSet<String>) {
    for task in plan.tasks.extract_if(.., |task| !kept.contains(&task.id)) {
        plan.unselected_answers.extend(task.answers().cloned());
        plan.unselected.push(task.id);
    }
}

fn matching<'a>(
    kind: &str,
    patterns: &[String],
    names: impl Iterator<Item = &'a str> + Clone,
) -> Result<Option<HashSet<String>>> {
    let is_name = |text: &str| names.clone().any(|name| name == text);
    let mut kept = HashSet::new();
    for given in patterns {
        let is_list = !is_name(given) && !given.contains(['{', '[']);
        for pattern in given.split(|character| is_list && character == ',').map(str::trim) {
            // A name may hold a glob's characters.
            if is_name(pattern) {
                kept.insert(pattern.to_owned());
                continue;
            }
            let glob = globset::Glob::new(pattern)?.compile_matcher();
            let mut found = names.clone().filter(|name| glob.is_match(name)).peekable();
            if found.peek().is_none() {
                let help = manifest::did_you_mean(pattern, names.clone());
                return Err(Problem::new(format!("--{kind} `{pattern}` matches no {kind}"))
                    .help(help.unwrap_or("--dry-run lists the trials".into())));
            }
            kept.extend(found.map(String::from));
        }
    }
    Ok((!patterns.is_empty()).then_some(kept))
}
