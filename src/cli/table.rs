//! The closing table: a line for each trial, and the totals.

use console::{Alignment, Style, Term, measure_text_width, pad_str, style};
use indexmap::IndexMap;

use super::activity;
use super::terminal::{self, safe_line};
use crate::judge::{Bill, TrialResult, Verdict};
use crate::store::{Next, Outcome, RunningTrial};

const VERDICTS: [Verdict; 4] = [Verdict::Complete, Verdict::Partial, Verdict::Failed, Verdict::Error];
/// A mark, a verdict, and the gaps after them.
const VERDICT_WIDTH: usize = 13;
/// With less room than this, a reason goes below its trial.
const NARROWEST_REASON: usize = 40;

pub fn mark(result: &TrialResult) -> &'static str {
    match result.verdict {
        Verdict::Complete if result.untested => "🟡",
        Verdict::Complete => "✅",
        Verdict::Partial => "⚠️",
        Verdict::Failed => "❌",
        Verdict::Error => "💥",
    }
}

pub fn colour(verdict: Verdict) -> Style {
    match verdict {
        Verdict::Complete => Style::new().green(),
        Verdict::Partial => Style::new().yellow(),
        Verdict::Failed => Style::new().red(),
        Verdict::Error => Style::new().magenta(),
    }
}

pub fn print_rows(results: &[&TrialResult]) {
    print_with_running(results, &[]);
}

pub fn print_with_running(results: &[&TrialResult], running: &[RunningTrial]) {
    let finished = results.iter().map(|result| {
        let verdict = colour(result.verdict).apply_to(format!("{:8}", result.verdict.as_str()));
        (format!("{} {verdict}", mark(result)), safe_line(&result.trial), reason(result))
    });
    let running = running.iter().map(|trial| {
        let doing = match trial.next {
            Next::Agent => "Its agent is at work",
            Next::Verify => "Its patch is being verified",
            Next::Finish => "It is being delivered",
        };
        let state = format!("{doing}; it began {} ago.", activity::duration(trial.elapsed));
        (format!("⏳ {}", style("running ").cyan()), safe_line(&trial.id), state)
    });
    let rows: Vec<_> = finished.chain(running).collect();
    let widths = rows.iter().map(|(_, trial, _)| measure_text_width(trial));
    let trial_width = widths.max().unwrap_or(0);
    let beside = VERDICT_WIDTH + trial_width + 2;
    let columns = Term::stdout().size_checked().map_or(usize::MAX, |(_, columns)| columns.into());
    let fits = columns >= beside + NARROWEST_REASON;
    let indent = if fits { beside } else { VERDICT_WIDTH };
    for (verdict, trial, reason) in rows {
        let trial = style(trial).bold().to_string();
        let trial = pad_str(&trial, if fits { trial_width + 2 } else { 0 }, Alignment::Left, None);
        let next_line = format!("\n{:indent$}", "");
        let reason = wrap(&reason, columns.saturating_sub(indent + 1)).join(&next_line);
        let gap = if fits { "" } else { &next_line };
        terminal::print(format_args!("{verdict}  {trial}{gap}{reason}"));
    }
}

/// The counts for each agent and model, where that adds anything, and for the whole run. While
/// it goes on, some are `running`.
pub fn totals(results: &[TrialResult], planned: usize, running: Option<usize>, outcome: Outcome) -> String {
    let mut candidates = IndexMap::<_, Vec<_>>::new();
    for result in results {
        candidates.entry(candidate(result)).or_default().push(result);
    }
    let mut lines = Vec::new();
    if candidates.len() > 1 && candidates.len() < results.len() {
        let width = candidates.keys().map(|name| measure_text_width(name)).max().unwrap_or(0);
        for (name, results) in &candidates {
            lines.push(format!("{}  {}", pad_str(name, width, Alignment::Left, None), counts(results)));
        }
    }
    lines.extend(Bill::of(results, outcome.overhead).sentence());
    lines.extend(outcome.stopped.map(|stop| format!("The run {}.", stop.describe())));
    let mut total = counts(&results.iter().collect::<Vec<_>>());
    let left = planned.saturating_sub(results.len() + running.unwrap_or(0));
    for (number, state) in
        [(running.unwrap_or(0), "running"), (left, running.map_or("not run", |_| "waiting"))]
    {
        if number > 0 {
            total += &format!(", {number} {state}");
        }
    }
    lines.push(format!("{}: {total}", terminal::count(planned.max(results.len()), "trial")));
    lines.join("\n")
}

pub fn candidate(result: &TrialResult) -> String {
    safe_line(&match &result.model {
        Some(model) => format!("{} × {model}", result.agent),
        None => result.agent.clone(),
    })
}

fn counts(results: &[&TrialResult]) -> String {
    let count = |test: &dyn Fn(&TrialResult) -> bool| results.iter().filter(|result| test(result)).count();
    let mut parts = Vec::new();
    for verdict in VERDICTS {
        let number = count(&|result| result.verdict == verdict);
        if number > 0 || verdict == Verdict::Complete {
            parts.push(format!("{number} {}", verdict.as_str()));
        }
    }
    let fakes = count(&|result| result.fake_completion);
    if fakes > 0 {
        parts.push(terminal::count(fakes, "fake completion"));
    }
    parts.join(", ")
}

fn reason(result: &TrialResult) -> String {
    let note = match result.verdict {
        _ if result.fake_completion => " [fake completion]",
        Verdict::Complete if result.untested => " [untested]",
        _ => "",
    };
    let pushed = result.delivery.as_ref().map(|it| format!(" [pushed {:.12} to {}]", it.commit, it.branch));
    safe_line(&format!("{}{note}{}", result.reason, pushed.unwrap_or_default()))
}

/// Never breaks a word, so that paths and commands can be copied.
fn wrap(text: &str, width: usize) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for word in text.split(' ') {
        match lines.last_mut() {
            Some(line) if measure_text_width(line) + 1 + measure_text_width(word) <= width => {
                line.extend([" ", word]);
            }
            _ => lines.push(word.into()),
        }
    }
    lines
}
