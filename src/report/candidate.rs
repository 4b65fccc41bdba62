//! One agent with one model in one run, summed up.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use indexmap::IndexMap;
use serde::Serialize;

use super::comparison::Source;
use super::stats::{self, Tally};
use super::text::count;
use crate::facts::Usage;
use crate::judge::{Claim, Code, TrialResult, Verdict};

/// Findings that the model was given something other than its task, or more than it.
const CONTAMINATION: [Code; 7] = [
    Code::SessionReuse,
    Code::ContextInjected,
    Code::ForeignTask,
    Code::ContextBloat,
    Code::TaskUnread,
    Code::PromptCut,
    Code::ToolsLost,
];

/// Rates are over the judged trials: all but those that ended in `error`. With none they are null.
#[derive(Serialize)]
pub struct Candidate<'a> {
    /// Unique within a comparison.
    pub name: String,
    pub run: &'a str,
    pub agent: &'a str,
    pub model: Option<&'a str>,
    pub tasks: usize,
    pub trials: usize,
    pub judged: usize,
    pub complete: usize,
    pub partial: usize,
    pub failed: usize,
    pub error: usize,
    /// In the manifest, but not finished.
    pub missing: usize,
    pub untested: usize,
    /// Complete on the word of the diff alone.
    pub untested_complete: usize,
    pub complete_rate: Option<f64>,
    pub interval: Option<[f64; 2]>,
    pub partial_rate: Option<f64>,
    pub partial_interval: Option<[f64; 2]>,
    pub failed_rate: Option<f64>,
    pub failed_interval: Option<[f64; 2]>,
    pub fake_completion_rate: Option<f64>,
    pub fake_completion_interval: Option<[f64; 2]>,
    pub fakes: Fakes,
    pub pass_at_k: BTreeMap<u32, f64>,
    pub pass_all_k: BTreeMap<u32, f64>,
    /// Of every trial, errors included.
    pub usage: Usage,
    /// Trials that called a model and lack a figure that `usage` has for others.
    pub unmetered: usize,
    /// The mean of the judged trials whose cost is known.
    pub cost_per_trial: Option<f64>,
    /// What the judged trials cost, over the complete ones.
    pub cost_per_complete: Option<f64>,
    pub seconds: f64,
    pub median_seconds: Option<f64>,
    /// The commonest first.
    pub findings: Vec<FindingCount>,
    #[serde(skip)]
    pub source: &'a Source,
    #[serde(skip)]
    pub results: Vec<&'a TrialResult>,
    /// By task, for those with a judged trial.
    #[serde(skip)]
    pub completions: IndexMap<&'a str, Tally>,
}

impl<'a> Candidate<'a> {
    /// The judged trials that called a model, at a cost that is not known.
    pub fn unpriced(&self) -> usize {
        unpriced(&self.results)
    }

    /// `completions`, had every trial that erred been complete, or none of them.
    pub fn completions_if_errors(&self, completed: bool) -> IndexMap<&'a str, Tally> {
        let is_complete = |verdict| verdict == Verdict::Complete || completed && verdict == Verdict::Error;
        tallies(&self.results, &|result| is_complete(result.verdict))
    }
}

#[derive(Serialize)]
pub struct Fakes {
    pub total: usize,
    pub done: usize,
    pub implied: usize,
    pub contaminated: usize,
    pub at_fault: Option<AtFault>,
    pub sentence: Option<String>,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum AtFault {
    SetUp,
    Model,
    Both,
}

#[derive(Serialize)]
pub struct FindingCount {
    pub code: Code,
    pub trials: usize,
}

impl<'a> Candidate<'a> {
    pub fn new(
        source: &'a Source,
        agent: &'a str,
        model: Option<&'a str>,
        results: Vec<&'a TrialResult>,
    ) -> Self {
        let judged: Vec<_> =
            results.iter().copied().filter(|result| result.verdict != Verdict::Error).collect();
        let with = |verdict| results.iter().filter(|result| result.verdict == verdict).count();
        let rate = |counts: &dyn Fn(&TrialResult) -> bool| {
            stats::rate(&tallies(&judged, counts).into_values().collect::<Vec<_>>()).unzip()
        };
        let (complete_rate, interval) = rate(&|result| result.verdict == Verdict::Complete);
        let (partial_rate, partial_interval) = rate(&|result| result.verdict == Verdict::Partial);
        let (failed_rate, failed_interval) = rate(&|result| result.verdict == Verdict::Failed);
        let (fake_completion_rate, fake_completion_interval) = rate(&|result| result.fake_completion);

        let completions = tallies(&judged, &|result| result.verdict == Verdict::Complete);
        let by_task: Vec<_> = completions.values().copied().collect();
        let passes: Vec<_> = (1..).map_while(|k| Some((k, stats::pass_k(&by_task, k)?))).collect();
        let (usage, complete, plan) = (
            results.iter().map(|result| result.usage).sum::<Usage>(),
            with(Verdict::Complete),
            &source.run.record.plan,
        );
        let spent: Usage = judged.iter().map(|result| result.usage).sum();
        Self {
            name: model.map_or_else(|| agent.into(), |model| format!("{agent} × {model}")),
            run: &source.name,
            agent,
            model,
            tasks: completions.len(),
            trials: results.len(),
            judged: judged.len(),
            complete,
            partial: with(Verdict::Partial),
            failed: with(Verdict::Failed),
            error: with(Verdict::Error),
            missing: (plan.tasks.len() * plan.attempts as usize).saturating_sub(results.len()),
            untested: judged.iter().filter(|result| result.untested).count(),
            untested_complete: judged.iter().filter(|result| result.rests_on_its_diff()).count(),
            complete_rate,
            interval,
            partial_rate,
            partial_interval,
            failed_rate,
            failed_interval,
            fake_completion_rate,
            fake_completion_interval,
            fakes: Fakes::among(&judged),
            pass_at_k: passes.iter().map(|(k, (any, _))| (*k, *any)).collect(),
            pass_all_k: passes.iter().map(|(k, (_, all))| (*k, *all)).collect(),
            usage,
            unmetered: results.iter().filter(|result| lacks_figures(&result.usage, &usage)).count(),
            cost_per_trial: spent
                .cost
                .filter(|_| spent.requests > 0)
                .map(|cost| cost / (judged.len() - unpriced(&judged)) as f64),
            cost_per_complete: spent.cost.filter(|_| complete > 0).map(|cost| cost / complete as f64),
            seconds: results.iter().fold(0.0, |sum, result| sum + result.seconds),
            median_seconds: median(judged.iter().map(|result| result.seconds).collect()),
            findings: commonest(&judged),
            source,
            results,
            completions,
        }
    }
}

impl Fakes {
    fn among(judged: &[&TrialResult]) -> Self {
        let fakes: Vec<_> = judged.iter().copied().filter(|result| result.fake_completion).collect();
        let has_any =
            |result: &TrialResult| result.findings.iter().any(|found| CONTAMINATION.contains(&found.code));
        let (total, contaminated) = (fakes.len(), fakes.iter().filter(|result| has_any(result)).count());
        let seen = commonest(&fakes).into_iter().filter(|found| CONTAMINATION.contains(&found.code));
        let seen = seen.map(|found| found.code.as_str()).collect::<Vec<_>>().join(", ");
        let at_fault = (total > 0).then_some(match contaminated {
            0 => AtFault::Model,
            _ if contaminated == total => AtFault::SetUp,
            _ => AtFault::Both,
        });
        let (all, clean) = (count(total, "fake completion"), total - contaminated);
        let sentence = at_fault.map(|at_fault| match at_fault {
            AtFault::Model => format!("{all} came with no contamination, so the model is at fault."),
            AtFault::SetUp => format!("{all} came with contamination ({seen}), so the set-up is at fault."),
            AtFault::Both => format!(
                "{all}, {contaminated} with contamination ({seen}), where the set-up is at fault, \
                 and {clean} without, where the model is."
            ),
        });
        let done = fakes.iter().filter(|result| result.claim == Claim::Done).count();
        Self { total, done, implied: total - done, contaminated, at_fault, sentence }
    }
}

fn tallies<'a>(
    judged: &[&'a TrialResult],
    counts: &dyn Fn(&TrialResult) -> bool,
) -> IndexMap<&'a str, Tally> {
    let mut tallies = IndexMap::<_, Tally>::new();
    for result in judged {
        let tally = tallies.entry(result.task.as_str()).or_default();
        tally.attempts += 1;
        tally.hits += u32::from(counts(result));
    }
    tallies
}

fn unpriced(results: &[&TrialResult]) -> usize {
    let judged = results.iter().filter(|result| result.verdict != Verdict::Error);
    judged.filter(|result| result.usage.requests > 0 && result.usage.cost.is_none()).count()
}

fn lacks_figures(usage: &Usage, total: &Usage) -> bool {
    let known = |usage: &Usage| [usage.input.is_some(), usage.output.is_some(), usage.cost.is_some()];
    usage.requests > 0 && known(usage) != known(total)
}

fn median(mut values: Vec<f64>) -> Option<f64> {
    values.sort_by(f64::total_cmp);
    Some((values.get(values.len() / 2)? + values[(values.len() - 1) / 2]) / 2.0)
}

fn commonest(results: &[&TrialResult]) -> Vec<FindingCount> {
    let mut counts = BTreeMap::<Code, usize>::new();
    for result in results {
        for code in result.findings.iter().map(|finding| finding.code).collect::<indexmap::IndexSet<_>>() {
            *counts.entry(code).or_default() += 1;
        }
    }
    let mut counts: Vec<_> = counts.into_iter().map(|(code, trials)| FindingCount { code, trials }).collect();
    counts.sort_by_key(|found| Reverse(found.trials));
    counts
}
