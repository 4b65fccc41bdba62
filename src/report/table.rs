//! The candidates' figures as rows of text, and the comparison for a terminal.

use comfy_table::{CellAlignment, presets};

use super::candidate::Candidate;
use super::comparison::Comparison;
use super::text::{self, line, points};
use crate::facts::Usage;

const LEGEND: &str =
    "Rates are over the judged trials, which leaves errors out, with 95% intervals in brackets.";
const AT_LEAST: &str = "≥ marks a figure that lacks some trials, whose provider did not report it.";
const UNKNOWN: &str = "–";

/// The first column names the candidate.
pub struct Table {
    pub header: Vec<String>,
    pub rows: Vec<Vec<String>>,
}

type Column<'a> = (String, &'a dyn Fn(&Candidate) -> Option<String>);

impl Table {
    /// A column that no candidate has a figure for is left out.
    fn new(candidates: &[Candidate], mut columns: Vec<Column>) -> Self {
        columns.retain(|(_, cell)| candidates.iter().any(|candidate| cell(candidate).is_some()));
        let row = |candidate: &Candidate| {
            let cells = columns.iter().map(|(_, cell)| cell(candidate).unwrap_or_else(|| UNKNOWN.into()));
            [line(&candidate.name, 200)].into_iter().chain(cells).collect()
        };
        let rows = candidates.iter().map(row).collect();
        Self {
            header: ["candidate".into()]
                .into_iter()
                .chain(columns.into_iter().map(|(name, _)| name))
                .collect(),
            rows,
        }
    }

    pub fn outcomes(candidates: &[Candidate]) -> Self {
        Self::new(
            candidates,
            vec![
                ("judged".into(), &|c| Some(c.judged.to_string())),
                ("complete".into(), &|c| rate(c.complete_rate, c.interval)),
                ("partial".into(), &|c| rate(c.partial_rate, c.partial_interval)),
                ("failed".into(), &|c| rate(c.failed_rate, c.failed_interval)),
                ("fake".into(), &|c| c.fake_completion_rate.map(percent)),
                ("done + implied".into(), &|c| Some(format!("{} + {}", c.fakes.done, c.fakes.implied))),
                ("untested".into(), &|c| Some(c.untested_complete.to_string())),
                ("error".into(), &|c| Some(c.error.to_string())),
            ],
        )
    }

    pub fn effort(candidates: &[Candidate]) -> Self {
        let k = candidates.iter().map(|candidate| candidate.pass_at_k.len() as u32).max().unwrap_or(1);
        let tokens = |c: &Candidate, kind: fn(&Usage) -> Option<u64>| {
            let total = kind(&c.usage).filter(|_| c.usage.requests > 0)?;
            let lacking = c.results.iter().any(|it| it.usage.requests > 0 && kind(&it.usage).is_none());
            Some(at_least(lacking, text::tokens(total)))
        };
        let cost = |c: &Candidate| {
            let cost = c.cost_per_complete.filter(|_| c.usage.requests > 0)?;
            Some(at_least(c.unpriced() > 0, format!("{cost:.4}")))
        };
        Self::new(
            candidates,
            vec![
                (format!("pass@{k}"), &|c| c.pass_at_k.get(&k).copied().map(percent)),
                (format!("pass^{k}"), &|c| c.pass_all_k.get(&k).copied().map(percent)),
                ("tokens in".into(), &|c| tokens(c, |usage| usage.input)),
                ("cached".into(), &|c| tokens(c, |usage| usage.cached)),
                ("out".into(), &|c| tokens(c, |usage| usage.output)),
                ("cost/complete".into(), &cost),
                ("median time".into(), &|c| c.median_seconds.map(text::seconds)),
                ("commonest findings".into(), &findings),
            ],
        )
    }

    fn draw(&self) -> String {
        let mut table = comfy_table::Table::new();
        table.load_style(presets::NOTHING).set_header(&self.header).add_rows(&self.rows);
        for (column, name) in table.column_iter_mut().zip(&self.header) {
            column.set_padding((0, 2));
            if column.index > 0 && !name.ends_with("findings") {
                column.set_cell_alignment(CellAlignment::Right);
            }
        }
        table.trim_fmt()
    }
}

pub fn percent(share: f64) -> String {
    format!("{}%", points(share))
}

fn rate(rate: Option<f64>, interval: Option<[f64; 2]>) -> Option<String> {
    let [low, high] = interval?.map(|bound| bound * 100.0);
    Some(format!("{} ({low:.0}–{high:.0})", percent(rate?)))
}

fn at_least(lacking: bool, figure: String) -> String {
    if lacking { format!("≥ {figure}") } else { figure }
}

/// What the tables' signs mean.
pub fn legend(candidates: &[Candidate]) -> String {
    let is_marked = Table::effort(candidates).rows.iter().flatten().any(|cell| cell.starts_with('≥'));
    if is_marked { format!("{LEGEND} {AT_LEAST}") } else { LEGEND.into() }
}

fn findings(candidate: &Candidate) -> Option<String> {
    let top =
        candidate.findings.iter().take(3).map(|found| format!("{} {}", found.code.as_str(), found.trials));
    Some(top.collect::<Vec<_>>().join(", ")).filter(|top| !top.is_empty())
}

/// All but the warnings.
pub fn terminal(comparison: &Comparison) -> String {
    let mut paragraphs = vec![
        Table::outcomes(&comparison.candidates).draw(),
        Table::effort(&comparison.candidates).draw(),
        legend(&comparison.candidates),
        comparison.remarks().join("\n"),
    ];
    let pairs = comparison.pairs.iter();
    paragraphs
        .extend(pairs.map(|pair| [vec![pair.sentence.clone()], pair.evidence(6)].concat().join("\n  ")));
    paragraphs.retain(|paragraph| !paragraph.is_empty());
    paragraphs.join("\n\n")
}
