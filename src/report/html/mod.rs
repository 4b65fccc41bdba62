//! One page that needs no network. The summary is plain markup. The script draws the grid from an
//! index, and reads a trial's evidence only when it is opened, so that a large run opens quickly.

mod cost;
mod evidence;

use std::io::Write;

use askama::Template;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use flate2::Compression;
use flate2::write::GzEncoder;
use indexmap::IndexSet;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::candidate::Candidate;
use super::comparison::Comparison;
use super::pair::Pair;
use super::table::{Table, legend, percent};
use super::text::{count, line};
use crate::error::Result;

const STYLE: &str = include_str!("page.css");
const SCRIPT: &str = concat!(include_str!("trial.js"), include_str!("grid.js"), include_str!("address.js"));
/// Bytes of diffs, transcripts and logs in the whole page, before compression, and in one trial.
const ALL_EVIDENCE: usize = 200 << 20;
const TRIAL_EVIDENCE: std::ops::RangeInclusive<usize> = 16 << 10..=2 << 20;
/// Evidence past this much is compressed. A small report stays searchable as a file.
const PLAIN_EVIDENCE: usize = 4 << 20;

#[derive(Template)]
#[template(path = "src/report/html/page.html", config = "src/report/html/askama.toml")]
struct Page<'a> {
    comparison: &'a Comparison<'a>,
    facts: Vec<String>,
    bars: Vec<Bar>,
    /// The decided ones first, and last those that share no task.
    pairs: Vec<&'a Pair<'a>>,
    cost: Option<cost::Plot>,
    tables: [Table; 2],
    legend: String,
    index: String,
    policy: String,
}

/// A row of the plot. Its numbers are points of 100.
struct Bar {
    name: String,
    label: String,
    counts: String,
    /// The rate, and its interval's ends.
    marks: Option<[f64; 3]>,
}

pub fn write(comparison: &Comparison, out: &mut impl Write) -> Result<()> {
    let tasks =
        comparison.sources.iter().flat_map(|source| &source.results).map(|result| result.task.as_str());
    let (tasks, trials): (IndexSet<_>, _) = (tasks.collect(), comparison.trials().count());
    let mut ranked: Vec<_> = comparison.candidates.iter().collect();
    ranked.sort_by(|a, b| b.complete_rate.unwrap_or(-1.0).total_cmp(&a.complete_rate.unwrap_or(-1.0)));
    let mut facts =
        vec![count(tasks.len(), "task"), count(ranked.len(), "candidate"), count(trials, "trial")];
    facts.extend(comparison.sources.iter().map(|source| {
        let record = &source.run.record;
        line(&format!("{}, started {} on {}", source.name, record.started, record.engine), 300)
    }));
    let mut pairs: Vec<_> = comparison.pairs.iter().collect();
    pairs.sort_by_key(|pair| (!pair.is_decided(), pair.tasks == 0));
    let hash = |text: &str| BASE64_STANDARD.encode(Sha256::digest(text));
    let page = Page {
        comparison,
        facts,
        pairs,
        bars: ranked.into_iter().map(bar).collect(),
        cost: cost::Plot::of(&comparison.candidates),
        legend: legend(&comparison.candidates),
        tables: [Table::outcomes(&comparison.candidates), Table::effort(&comparison.candidates)],
        index: for_script(&index(comparison, &tasks)),
        policy: format!(
            "default-src 'none'; base-uri 'none'; form-action 'none'; img-src data:; style-src 'sha256-{}'; script-src 'sha256-{}'",
            hash(STYLE),
            hash(SCRIPT)
        ),
    };
    page.write_into(out)?;

    let budget = (ALL_EVIDENCE / trials.max(1)).clamp(*TRIAL_EVIDENCE.start(), *TRIAL_EVIDENCE.end());
    let mut written = 0;
    for (number, (candidate, result)) in comparison.trials().enumerate() {
        let text = for_script(&evidence::of(&candidate.source.run, result, budget));
        written += text.len();
        let (kind, text) = if written <= PLAIN_EVIDENCE { ("json", text) } else { ("gzip", packed(&text)?) };
        write!(out, "\n<script type=\"application/{kind}\" id=\"evidence-{number}\">{text}</script>")?;
    }
    Ok(writeln!(out, "\n</body>\n</html>")?)
}

fn bar(candidate: &Candidate) -> Bar {
    let errors =
        if candidate.error > 0 { format!(", {}", count(candidate.error, "error")) } else { String::new() };
    let marks = candidate.complete_rate.zip(candidate.interval);
    Bar {
        name: line(&candidate.name, 200),
        label: candidate.complete_rate.map_or_else(|| "–".into(), percent),
        counts: format!("{} of {}{errors}", candidate.complete, candidate.judged),
        marks: marks.map(|(rate, [low, high])| [rate, low, high].map(cost::points)),
    }
}

/// What the grid and its filters need, in the order of [`Comparison::trials`].
fn index(comparison: &Comparison, tasks: &IndexSet<&str>) -> Value {
    let runs: Vec<_> = comparison.sources.iter().map(|source| &source.name).collect();
    let trials = comparison.candidates.iter().enumerate().flat_map(|(column, candidate)| {
        let run = runs.iter().position(|name| *name == candidate.run);
        candidate.results.iter().map(move |result| {
            let findings: Vec<_> = result.findings.iter().map(|finding| finding.code).collect();
            json!({
                "id": result.trial,
                "run": run,
                "row": tasks.get_index_of(result.task.as_str()),
                "column": column,
                "attempt": result.attempt,
                "verdict": result.verdict,
                "fake": result.fake_completion,
                "untested": result.rests_on_its_diff(),
                "findings": findings,
                "reason": line(&result.reason, 200),
            })
        })
    });
    let names: Vec<_> = comparison.candidates.iter().map(|candidate| &candidate.name).collect();
    json!({ "tasks": tasks, "runs": runs, "candidates": names, "trials": trials.collect::<Vec<_>>() })
}

/// JSON that cannot end, or comment out, the element that holds it.
fn for_script(value: &Value) -> String {
    value.to_string().replace('<', "\\u003c")
}

fn packed(text: &str) -> Result<String> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(text.as_bytes())?;
    Ok(BASE64_STANDARD.encode(encoder.finish()?))
}
