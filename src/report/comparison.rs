//! Runs side by side. `compare --json` prints this, and every other format is drawn from it.

use std::collections::HashMap;
use std::path::PathBuf;

use indexmap::IndexMap;
use serde::Serialize;

use super::candidate::Candidate;
use super::pair::{Pair, pairs};
use super::text::line;
use super::warnings::warnings;
use crate::error::{Problem, Result};
use crate::judge::{Bill, TrialResult};
use crate::store::Run;

pub struct Source {
    /// As much of the folder's path as tells it from the other runs.
    pub name: String,
    pub run: Run,
    pub results: Vec<TrialResult>,
}

impl Source {
    /// A run that is named twice counts once.
    pub fn open_all(paths: &[PathBuf]) -> Result<Vec<Self>> {
        let mut runs = IndexMap::new();
        for path in paths {
            let run = Run::open(path)?;
            runs.insert(run.path.clone(), run);
        }
        let folders: Vec<PathBuf> = runs.keys().cloned().collect();
        let mut sources = Vec::new();
        for (folder, run) in runs {
            let tails = folder.ancestors().skip(1).filter_map(|above| folder.strip_prefix(above).ok());
            let mut unique =
                tails.filter(|tail| folders.iter().filter(|other| other.ends_with(tail)).count() == 1);
            let name = unique.next().unwrap_or(&folder).to_string_lossy().into_owned();
            sources.push(Self { name, results: run.results()?, run });
        }
        if sources.iter().all(|source| source.results.is_empty()) {
            let names: Vec<_> = folders.iter().map(|folder| folder.to_string_lossy()).collect();
            return Err(Problem::new(format!("no trial has finished in {}", names.join(" or ")))
                .help("`veridiff resume` runs the trials that are missing"));
        }
        Ok(sources)
    }

    pub(super) fn bill(&self) -> Bill {
        Bill::of(&self.results, self.run.record.outcome.overhead)
    }

    /// Why it stopped early, if it did. Completes "the run …".
    pub(super) fn stop(&self) -> Option<&'static str> {
        Some(self.run.record.outcome.stopped?.describe())
    }

    fn candidates(&self) -> impl Iterator<Item = Candidate<'_>> {
        // From the plan too, so that a candidate that never finished a trial does not vanish.
        let mut groups = IndexMap::<_, Vec<_>>::new();
        for agent in &self.run.record.plan.agents {
            let models = agent.models.iter().map(|model| Some(model.as_str()));
            for model in models.chain(agent.models.is_empty().then_some(None)) {
                groups.entry((agent.name.as_str(), model)).or_default();
            }
        }
        for result in &self.results {
            groups.entry((result.agent.as_str(), result.model.as_deref())).or_default().push(result);
        }
        groups.into_iter().map(|((agent, model), results)| Candidate::new(self, agent, model, results))
    }
}

#[derive(Serialize)]
pub struct Comparison<'a> {
    pub candidates: Vec<Candidate<'a>>,
    pub pairs: Vec<Pair<'a>>,
    pub warnings: Vec<String>,
    #[serde(skip)]
    pub sources: &'a [Source],
}

impl<'a> Comparison<'a> {
    pub fn of(sources: &'a [Source]) -> Self {
        let mut candidates: Vec<_> = sources.iter().flat_map(Source::candidates).collect();
        let mut uses = HashMap::<String, usize>::new();
        for candidate in &candidates {
            *uses.entry(candidate.name.clone()).or_default() += 1;
        }
        for candidate in candidates.iter_mut().filter(|candidate| uses[&candidate.name] > 1) {
            candidate.name = format!("{} ({})", candidate.name, candidate.run);
        }
        Self { pairs: pairs(&candidates), warnings: warnings(sources, &candidates), candidates, sources }
    }

    pub fn title(&self) -> String {
        let names: indexmap::IndexSet<_> =
            self.sources.iter().map(|source| &source.run.record.plan.name).collect();
        names.into_iter().map(|name| line(name, 200)).collect::<Vec<_>>().join(", ")
    }

    /// What stands below the tables: what was spent in all, and the blame for fakes.
    pub fn remarks(&self) -> Vec<String> {
        let add = |bill: Bill, source: &Source| bill.and(&source.results, source.run.record.outcome.overhead);
        self.sources.iter().fold(Bill::default(), add).sentence().into_iter().chain(self.blame()).collect()
    }

    /// For each candidate with fake completions, whose fault they are.
    fn blame(&self) -> Vec<String> {
        let of = |candidate: &Candidate| {
            Some(format!("{}: {}", line(&candidate.name, 200), candidate.fakes.sentence.as_ref()?))
        };
        self.candidates.iter().filter_map(of).collect()
    }

    pub fn trials(&self) -> impl Iterator<Item = (&Candidate<'a>, &'a TrialResult)> {
        self.candidates
            .iter()
            .flat_map(|candidate| candidate.results.iter().map(move |result| (candidate, *result)))
    }
}
