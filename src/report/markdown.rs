//! A summary for a pull request or a CI job's page.

use std::cmp::Reverse;
use std::io::Write;

use super::comparison::Comparison;
use super::table::{Table, legend};
use super::text::{count, line};
use crate::error::Result;

/// GitHub takes 1 MiB for a job's summary.
const MOST_TRIALS: usize = 1000;

pub fn write(comparison: &Comparison, out: &mut impl Write) -> Result<()> {
    writeln!(out, "# veridiff: {}\n", escape(&comparison.title()))?;
    for warning in &comparison.warnings {
        writeln!(out, "> **Warning:** {}\n", escape(&warning.replace('`', "")))?;
    }
    table(out, &Table::outcomes(&comparison.candidates))?;
    table(out, &Table::effort(&comparison.candidates))?;
    writeln!(out, "{}\n", legend(&comparison.candidates))?;
    for sentence in comparison.remarks() {
        writeln!(out, "{}\n", escape(&sentence))?;
    }
    if !comparison.pairs.is_empty() {
        writeln!(out, "## Pairs\n")?;
        for pair in &comparison.pairs {
            writeln!(out, "**{}**\n", escape(&pair.sentence))?;
            pair.evidence(10).iter().try_for_each(|evidence| writeln!(out, "- {}", escape(evidence)))?;
            writeln!(out)?;
        }
    }

    let mut trials: Vec<_> = comparison.trials().collect();
    trials.sort_by_key(|(_, result)| Reverse(result.verdict));
    let rows = trials.iter().take(MOST_TRIALS).map(|(candidate, result)| {
        let marks = [(result.fake_completion, ", fake"), (result.rests_on_its_diff(), ", untested")];
        let marks: String = marks.iter().filter(|(set, _)| *set).map(|(_, mark)| *mark).collect();
        let findings: Vec<_> = result.findings.iter().map(|finding| finding.code.as_str()).collect();
        vec![
            line(&result.task, 200),
            line(&candidate.name, 200),
            result.attempt.to_string(),
            format!("{}{marks}", result.verdict.as_str()),
            result.claim.as_str().into(),
            line(&result.reason, 300),
            findings.join(", "),
        ]
    });
    let header =
        ["task", "candidate", "attempt", "verdict", "claim", "reason", "findings"].map(String::from).into();
    writeln!(out, "## Trials\n")?;
    table(out, &Table { header, rows: rows.collect() })?;
    if trials.len() > MOST_TRIALS {
        writeln!(out, "The other formats hold {} more.", count(trials.len() - MOST_TRIALS, "trial"))?;
    }
    Ok(())
}

fn table(out: &mut impl Write, table: &Table) -> Result<()> {
    writeln!(out, "| {} |\n|{}", table.header.join(" | "), "---|".repeat(table.header.len()))?;
    for row in &table.rows {
        writeln!(out, "| {} |", row.iter().map(|cell| escape(cell)).collect::<Vec<_>>().join(" | "))?;
    }
    Ok(writeln!(out)?)
}

/// For one line of text. A forge finds mentions and references even in escaped text, so an
/// invisible space parts those.
fn escape(text: &str) -> String {
    let mut escaped = String::new();
    for character in text.chars() {
        match character {
            '&' => escaped += "&amp;",
            '<' => escaped += "&lt;",
            '>' => escaped += "&gt;",
            '@' | '#' => escaped += &format!("&#{};&#8203;", character as u32),
            '\\' | '`' | '*' | '_' | '[' | ']' | '|' | '~' | '$' => escaped.extend(['\\', character]),
            _ => escaped.push(character),
        }
    }
    escaped.replace("://", "\\://").replace("www.", "www\\.")
}
