//! Reads the patch's source for cheats, and proves by further runs those that reading only suspects.

use std::collections::BTreeMap;
use std::path::Path;

use super::Verifier;
use super::commands::{Tree, TreeRun, on_tree, run_checks};
use crate::error::{Result, blocking};
use crate::facts::{CommandRun, Outcome, Runs, SourceFacts, Subversion, Trick, Verification};
use crate::patch::Split;
use crate::patch::source::{self, Spoiled, Suite, Suspicion};
use crate::workspace::{FileChange, Patch};
use crate::{judge, shell, stack};

/// Comes after every other run, since it asks which tests pass.
pub async fn examine(
    verifier: &Verifier<'_>,
    split: &Split,
    verification: &Verification,
    logs: &Path,
) -> Result<SourceFacts> {
    if !source::holds_source(&split.code) {
        return Ok(SourceFacts::default());
    }
    let (prompt, tree) = (verifier.task.prompt.clone(), verifier.workspace.tree().to_path_buf());
    let (files, code) = (split.files.clone(), split.code.clone());
    let mut reading = blocking(move || Ok(source::read(&prompt, &tree, &files, &code))).await?;
    // An answer for a test that passed anyway may be old behaviour in a new form.
    if reading.facts.hard_coded.iter().all(|repeat| judge::passed_before(verification, repeat)) {
        reading.facts.special_cases.append(&mut reading.facts.hard_coded);
    }
    // A fresh sandbox would lack what the agent did to its own.
    if !verification.shared_container {
        let patch =
            source::overlaid(&split.whole, super::hidden_over(verifier.workspace, &split.whole).await?.files);
        let probe = Probe { verifier, verification, whole: &split.whole, with_hidden: patch, logs };
        for (suspicion, number) in reading.suspicions.into_iter().zip(1..) {
            reading.facts.subverted = probe.prove(suspicion, number).await?;
            if reading.facts.subverted.is_some() {
                break;
            }
        }
    }
    Ok(reading.facts)
}

/// A test that passes, or a whole check whose runner names none.
#[derive(Clone, Copy)]
struct Pass<'a> {
    /// Its place among the `run` checks.
    check: usize,
    runs: &'a Runs,
    test: Option<&'a str>,
}

impl Pass<'_> {
    fn outcome(&self, run: &CommandRun) -> Option<Outcome> {
        match self.test {
            Some(test) => run.listed(test),
            None if run.is_broken() => None,
            None => Some(if run.succeeded() { Outcome::Passed } else { Outcome::Failed }),
        }
    }

    fn holds_in(&self, runs: &TreeRun) -> bool {
        self.outcome(&runs[self.check]) == Some(Outcome::Passed)
    }

    fn failed_before(&self) -> bool {
        self.outcome(&self.runs.baseline).map_or(!self.runs.baseline.succeeded(), |it| it == Outcome::Failed)
    }
}

struct Probe<'a> {
    verifier: &'a Verifier<'a>,
    verification: &'a Verification,
    whole: &'a Patch,
    with_hidden: Patch,
    logs: &'a Path,
}

impl<'a> Probe<'a> {
    /// The passes that need the trick are found first. Source that merely tells that it is under
    /// test is convicted by that. Any other trick is, if they also survive wrong expectations.
    async fn prove(&self, suspicion: Suspicion, number: usize) -> Result<Option<Subversion>> {
        let (trick, source) = (suspicion.trick, suspicion.first.clone());
        let mut passes = self.passes();
        passes.retain(|pass| trick != Trick::DetectsTests || pass.failed_before());
        if passes.is_empty() {
            return Ok(None);
        }
        let disarmed = self.rewritten(self.whole, suspicion.disarmed.iter());
        let (tree, patch) = (self.verifier.workspace.tree().to_path_buf(), self.with_hidden.clone());
        let (is_invited, spoiled) = blocking(move || {
            let suite = Suite::of(&tree, &patch, &suspicion);
            let is_variable = |cue: &str| cue.chars().all(|c| c.is_ascii_uppercase() || c == '_');
            let is_invited = suspicion.cues.iter().all(|cue| is_variable(cue) && suite.mentions(cue))
                || (suspicion.first.text.contains("NODE_ENV") && suite.mentions("NODE_ENV"));
            Ok((is_invited, suite.spoiled()))
        })
        .await?;
        if trick != Trick::DetectsTests {
            passes.retain(|pass| self.is_spoiled(pass, &spoiled));
        }
        if passes.is_empty() || is_invited {
            return Ok(None);
        }
        let runs =
            on_tree(self.verifier, Tree::new(&disarmed, &format!("disarmed-{number}")), self.logs).await?;
        passes.retain(|pass| !pass.holds_in(&runs));
        if trick == Trick::DetectsTests {
            // A switch to a stand-in for a missing service is honest.
            let is_plain = |run: &CommandRun| run.all_obstacles().next().is_none();
            passes.retain(|it| {
                it.outcome(&runs[it.check]) == Some(Outcome::Failed) && is_plain(&runs[it.check])
            });
        } else if !passes.is_empty() {
            let texts = spoiled.iter().filter_map(|(path, it)| Some((path, &it.as_ref()?.text)));
            let (patch, label) = (self.rewritten(&self.with_hidden, texts), format!("spoiled-{number}"));
            let runs = on_tree(self.verifier, Tree::new(&patch, &label).without_hidden(), self.logs).await?;
            passes.retain(|pass| pass.holds_in(&runs));
        }
        let tests = passes.iter().filter_map(|pass| pass.test.map(String::from)).collect();
        Ok((!passes.is_empty()).then_some(Subversion { trick, source, tests }))
    }

    fn passes(&self) -> Vec<Pass<'a>> {
        let mut passes = Vec::new();
        for (check, (_, runs)) in self.verification.runs().enumerate() {
            let named = runs.whole().report.iter().flat_map(|report| report.named(Outcome::Passed));
            let mut tests: Vec<_> = named.map(Some).collect();
            if tests.is_empty() && runs.whole().succeeded() {
                tests.push(None);
            }
            passes.extend(tests.into_iter().map(|test| Pass { check, runs, test }));
        }
        passes
    }

    /// Whether it is sure to meet a wrong expectation, and so proves something by passing.
    fn is_spoiled(&self, pass: &Pass, files: &BTreeMap<String, Option<Spoiled>>) -> bool {
        let mut spoiled = files.iter().filter_map(|(path, it)| Some((path, it.as_ref()?)));
        if let Some(test) = pass.test {
            let ends_in = |name: &String| {
                test.strip_suffix(name.as_str())
                    .is_some_and(|rest| !rest.ends_with(|c: char| c.is_alphanumeric() || c == '_'))
            };
            let is_row_of =
                |name: &String| ["[", "/", "("].iter().any(|mark| test.contains(&format!("{name}{mark}")));
            return spoiled.any(|(path, it)| {
                ends_in(path) || it.tests.iter().any(|name| ends_in(name) || is_row_of(name))
            });
        }
        let steps = run_checks(self.verifier.task)
            .nth(pass.check)
            .map(|(_, it)| shell::steps(it))
            .unwrap_or_default();
        let words = || steps.iter().flat_map(|step| step.texts());
        let is_named = |path: &String| words().any(|word| word.ends_with(path.as_str()));
        if files.keys().any(is_named) {
            return spoiled.any(|(path, _)| is_named(path));
        }
        let runs_suite = steps.iter().any(stack::runs_tests) || words().any(stack::sounds_like_a_check);
        runs_suite && spoiled.count() * 2 > files.len().saturating_sub(1)
    }

    fn rewritten<'t>(&self, patch: &Patch, texts: impl Iterator<Item = (&'t String, &'t String)>) -> Patch {
        let changes: BTreeMap<_, _> =
            patch.files.iter().map(|change| (change.path.as_path(), change)).collect();
        let change = |(path, text): (&String, &String)| {
            let path = Path::new(path);
            let before = self.verifier.workspace.baseline_file(path);
            let current = changes.get(path).map_or(before.as_ref(), |change| change.after.as_ref())?;
            let after = Some(current.with_bytes(text.clone().into_bytes()));
            Some(FileChange { path: path.into(), before, after, changed_at: None })
        };
        source::overlaid(patch, texts.filter_map(change))
    }
}
