//! What makes a comparison less fair than it looks.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;

use super::candidate::Candidate;
use super::comparison::Source;
use super::text::{count, line, some_of};
use crate::event::Stop;
use crate::manifest::Task;
use crate::store::{Pins, TaskPin};

pub fn warnings(sources: &[Source], candidates: &[Candidate]) -> Vec<String> {
    let mut warnings = Vec::new();
    for (index, a) in sources.iter().enumerate() {
        warnings.extend(a.stop().map(|how| format!("run {} {how}", line(&a.name, 200))));
        warnings.extend(sources[index + 1..].iter().flat_map(|b| differences(a, b)));
    }
    for candidate in candidates {
        let name = line(&candidate.name, 200);
        if candidate.error > 0 {
            let (errors, trials) = (candidate.error, count(candidate.trials, "trial"));
            warnings.push(format!("{name}: {errors} of {trials} ended in error, and no rate counts them; `veridiff resume` runs them again"));
        }
        if candidate.missing > 0 {
            let missing = count(candidate.missing, "trial");
            let is_spent = candidate.source.run.record.outcome.stopped == Some(Stop::BudgetSpent);
            let how = if is_spent { ", with a higher `budget`" } else { "" };
            warnings.push(format!("{name}: {missing} did not finish; `veridiff resume` runs them{how}"));
        }
    }
    warnings
}

/// A task as one run had it.
#[derive(Clone, Copy)]
struct Posed<'a> {
    task: &'a Task,
    pin: Option<&'a TaskPin>,
    pins: &'a Pins,
}

/// A run with no pin for a file says nothing of its content.
fn contents_differ(a: Option<&String>, b: Option<&String>) -> bool {
    a.zip(b).is_some_and(|(a, b)| a != b)
}

fn answers_differ(a: Posed, b: Posed, path: fn(&Task) -> Option<&PathBuf>) -> bool {
    let [a, b] = [a, b].map(|posed| posed.pins.answers.get(path(posed.task)?));
    contents_differ(a, b)
}

/// A task that was never prepared has a pin with no image.
fn images_differ(a: Posed, b: Posed) -> bool {
    let [a, b] = [a, b].map(|posed| posed.pin.map(|pin| &pin.image).filter(|digest| !digest.is_empty()));
    contents_differ(a, b)
}

fn injected_differ(a: Posed, b: Posed) -> bool {
    let [a, b] = [a, b].map(|posed| {
        let files = posed.task.inject.iter().map(|file| (&file.name, posed.pins.handouts.get(&file.host)));
        files.collect::<BTreeMap<_, _>>()
    });
    !a.keys().eq(b.keys()) || a.values().zip(b.values()).any(|(a, b)| contents_differ(*a, *b))
}

/// The digest of each agent's `files`, by its name.
fn agents_files(source: &Source) -> BTreeMap<&String, &String> {
    let record = &source.run.record;
    let agents = record.plan.agents.iter();
    agents.filter_map(|agent| Some((&agent.name, record.pins.handouts.get(agent.files.as_ref()?)?))).collect()
}

type Differs = fn(Posed, Posed) -> bool;

const ASPECTS: [(&str, Differs); 8] = [
    ("commit", |a, b| a.pin.zip(b.pin).is_some_and(|(a, b)| a.commit != b.commit)),
    ("image", images_differ),
    ("`hidden`", |a, b| answers_differ(a, b, |task| task.hidden.as_ref())),
    ("`reference`", |a, b| answers_differ(a, b, |task| task.reference.as_ref())),
    ("`inject`", injected_differ),
    ("prompt", |a, b| (&a.task.prompt, a.task.prompt_style) != (&b.task.prompt, b.task.prompt_style)),
    ("checks", |Posed { task: a, .. }, Posed { task: b, .. }| {
        (&a.checks, &a.protect, a.hidden.is_some(), a.accept_cut_off, a.accept_test_changes, a.hold_untested)
            != (
                &b.checks,
                &b.protect,
                b.hidden.is_some(),
                b.accept_cut_off,
                b.accept_test_changes,
                b.hold_untested,
            )
    }),
    ("limits", |Posed { task: a, .. }, Posed { task: b, .. }| {
        (a.timeout, a.budget, a.limits, a.retries, &a.network)
            != (b.timeout, b.budget, b.limits, b.retries, &b.network)
    }),
];

fn posed(source: &Source) -> impl Iterator<Item = Posed<'_>> {
    let record = &source.run.record;
    record.plan.tasks.iter().map(|task| Posed {
        task,
        pin: record.pins.tasks.get(&task.id),
        pins: &record.pins,
    })
}

fn differences(a: &Source, b: &Source) -> Vec<String> {
    let theirs: HashMap<_, _> = posed(b).map(|posed| (&posed.task.id, posed)).collect();
    let shared: Vec<_> = posed(a).filter_map(|ours| Some((ours, *theirs.get(&ours.task.id)?))).collect();
    let runs = format!("runs {} and {}", line(&a.name, 200), line(&b.name, 200));
    let mut found = Vec::new();
    for (aspect, differs) in ASPECTS {
        let tasks: Vec<_> = shared.iter().filter(|(a, b)| differs(*a, *b)).map(|(a, _)| &a.task.id).collect();
        if !tasks.is_empty() {
            found.push(format!(
                "{runs} differ in {aspect} on {}: {}",
                count(tasks.len(), "task"),
                some_of(&tasks, 5)
            ));
        }
    }
    let their_files = agents_files(b);
    for (agent, digest) in agents_files(a) {
        if contents_differ(Some(digest), their_files.get(agent).copied()) {
            found.push(format!("{runs} differ in the `files` of agent {}", line(agent, 200)));
        }
    }
    let all = posed(a).count() + theirs.len() - shared.len();
    if shared.len() < all {
        found.push(format!(
            "{runs} share {} of {}, so compare their pairs and not their rates",
            shared.len(),
            count(all, "task")
        ));
    }
    found
}
