//! What is wrong with a plan that only shows once it is to be run.

use std::collections::BTreeSet;
use std::path::Path;

use super::trial_count;
use crate::error::{Problem, Result};
use crate::image::Dockerfile;
use crate::manifest::{EnvValue, ImageSource, Plan, Repo};
use crate::{agent, sandbox};

const MOST_TRIALS: usize = 1_000_000;

pub fn check_plan(plan: &Plan) -> Result<()> {
    if plan.agents.is_empty() {
        return Err(
            Problem::new("the manifest has no `agents`").help("add `agents: { mine: { run: COMMAND } }`")
        );
    }
    if trial_count(plan) > MOST_TRIALS {
        return Err(Problem::new(format!(
            "{} trials are more than a run's {MOST_TRIALS}",
            trial_count(plan)
        ))
        .help("lower `attempts`, or pick some with --task"));
    }
    let tools: BTreeSet<_> = plan.tasks.iter().flat_map(|task| &task.tools).collect();
    tools.into_iter().try_for_each(|name| sandbox::require_tool(name).map(drop))?;
    plan.agents.iter().try_for_each(agent::validate)
}

/// Settings that will not do what they seem to. The first of each kind.
pub fn warnings(plan: &Plan) -> Vec<Problem> {
    let unpriced = plan.models.iter().find(|model| model.price.is_none());
    let costed = plan.budget.cost.is_some() || plan.tasks.iter().any(|task| task.budget.cost.is_some());
    let unenforced = unpriced.filter(|_| costed).map(|model| {
        Problem::new(format!("`budget.cost` cannot limit model `{}`, which has no `price`", model.name))
            .help("give it one, unless its provider reports the cost of each reply")
    });
    // What lies inside a folder that is copied is left out of the copy. A mount is no copy.
    let mounted: BTreeSet<&Path> =
        plan.tasks.iter().flat_map(|task| &task.mounts).map(|it| &*it.host).collect();
    let injected = plan.tasks.iter().flat_map(|task| &task.inject).map(|file| &*file.host);
    let copied = injected.chain(plan.agents.iter().filter_map(|agent| agent.files.as_deref()));
    let answers: BTreeSet<&Path> = plan.answers().map(|path| &**path).collect();
    let in_mount = answers.iter().find_map(|answer| answer.ancestors().find(|above| mounted.contains(above)));
    let in_answer = || {
        let mut seen = mounted.iter().copied().chain(copied);
        seen.find(|seen| seen.ancestors().any(|above| answers.contains(above)))
    };
    let exposed = in_mount.or_else(in_answer).map(|seen| {
        let message =
            format!("a task's `hidden` or `reference` lies in {}, which agents see", seen.display());
        Problem::new(message).help("move it out of there")
    });
    unenforced
        .into_iter()
        .chain(exposed)
        .chain(unexpanded(plan))
        .chain(unapplied(plan))
        .chain(second_copy(plan))
        .collect()
}

fn unapplied(plan: &Plan) -> Option<Problem> {
    let task = plan.tasks.iter().find(|task| !task.image_unapplied.is_empty())?;
    let message = format!("the dev container's `{}` will not be applied", task.image_unapplied.join("`, `"));
    Some(Problem::new(message).help("put what the checks need of that in `setup` or `env`"))
}

/// Only a clone that is mounted over it hides the copy of the project that an image holds.
fn second_copy(plan: &Plan) -> Option<Problem> {
    let mut seen = std::collections::HashSet::new();
    plan.tasks.iter().filter(|task| seen.insert((&task.image, &task.workdir))).find_map(|task| {
        let ImageSource::Built(build) = &task.image else { return None };
        let Repo::Path(repo) = &task.repo else { return None };
        let dockerfile = Dockerfile::read(build).ok().filter(|_| repo.starts_with(&build.context))?;
        let copy = dockerfile.copy_of_everything().filter(|it| !it.starts_with(&task.workdir))?.display();
        let message =
            format!("the image holds the project at {copy}, which checks may test in place of the clone");
        Some(Problem::new(message).help(format!("set `workdir: {copy}`")))
    })
}

/// `PATH: $PATH:more` loses every program, as no shell reads the value.
fn unexpanded(plan: &Plan) -> Option<Problem> {
    let envs = plan.tasks.iter().flat_map(|task| task.envs()).chain(plan.agents.iter().map(|it| &it.env));
    envs.flatten().find_map(|(name, value)| {
        let help = "name the programs in `tools`, write the folders out in full, or set it in the command";
        let message = match value {
            EnvValue::From(_) if name == "PATH" => {
                "takes this machine's PATH, whose folders a sandbox lacks".into()
            }
            EnvValue::From(_) => return None,
            EnvValue::Value(value) => {
                let spellings =
                    ["PATH", name, "HOME", "PWD"].map(|it| [format!("${it}"), format!("${{{it}}}")]);
                let found = spellings.into_iter().flatten().find(|spelling| value.contains(spelling))?;
                format!("holds `{found}`, which is not expanded")
            }
        };
        Some(Problem::new(format!("`env.{name}` {message}")).help(help))
    })
}
