//! A row for each trial.

use std::io::Write;

use super::comparison::Comparison;
use super::text::{ends, visible};
use crate::error::Result;
use crate::judge::TrialResult;

/// A spreadsheet's cell holds 32,767 characters, and writing out a control character takes six.
const CELL_LIMIT: usize = 5000;

type Cell = fn(&TrialResult) -> String;

const COLUMNS: [(&str, Cell); 24] = [
    ("trial", |r| text(&r.trial)),
    ("task", |r| text(&r.task)),
    ("agent", |r| text(&r.agent)),
    ("model", |r| text(r.model.as_deref().unwrap_or_default())),
    ("attempt", |r| r.attempt.to_string()),
    ("verdict", |r| r.verdict.as_str().into()),
    ("reason", |r| text(&r.reason)),
    ("claim", |r| r.claim.as_str().into()),
    ("fake_completion", |r| r.fake_completion.to_string()),
    ("untested", |r| r.untested.to_string()),
    ("findings", |r| r.findings.iter().map(|finding| finding.code.as_str()).collect::<Vec<_>>().join(" ")),
    ("files_changed", |r| r.changes.len().to_string()),
    ("checks", |r| r.checks.len().to_string()),
    ("checks_passed", |r| r.checks.iter().filter(|check| check.passed).count().to_string()),
    ("requests", |r| r.usage.requests.to_string()),
    ("input", |r| figure(r.usage.input)),
    ("cached", |r| figure(r.usage.cached)),
    ("output", |r| figure(r.usage.output)),
    ("cost", |r| figure(r.usage.cost)),
    ("rounds", |r| r.rounds.to_string()),
    ("seconds", |r| r.seconds.to_string()),
    ("base", |r| text(r.base.as_deref().unwrap_or_default())),
    ("dir", |r| text(&r.dir)),
    ("message", |r| text(&r.message)),
];

pub fn write(comparison: &Comparison, out: &mut impl Write) -> Result<()> {
    let mut writer = csv::Writer::from_writer(out);
    let more = ["run", "run_cost", "run_stopped", "review_cost"];
    writer.write_record(COLUMNS.iter().map(|(name, _)| *name).chain(more))?;
    for source in comparison.sources {
        // A row for the total would be taken for a trial, so each row repeats it.
        let of_run = [text(&source.name), figure(source.bill().total.cost), figure(source.stop())];
        for result in &source.results {
            let cells = COLUMNS.iter().map(|(_, cell)| cell(result)).chain(of_run.clone());
            writer.write_record(cells.chain([figure(result.review_usage.and_then(|usage| usage.cost))]))?;
        }
    }
    Ok(writer.flush()?)
}

/// An apostrophe keeps a spreadsheet from running the cell as a formula.
fn text(text: &str) -> String {
    let text = visible(&ends(text, CELL_LIMIT));
    let is_formula =
        text.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']) || text.starts_with('\t');
    if is_formula { format!("'{text}") } else { text }
}

fn figure(number: Option<impl ToString>) -> String {
    number.map(|number| number.to_string()).unwrap_or_default()
}
