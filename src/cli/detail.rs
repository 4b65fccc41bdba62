//! One trial in full: the claim against the evidence, the checks, the findings and the diff.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;

use console::{Style, style};

use super::table;
use super::terminal::{self, print, safe, safe_line};
use crate::error::Result;
use crate::facts::{Status, Usage};
use crate::judge::{CheckResult, Claim, Delivery, Role, TrialResult, Verdict};
use crate::store;

pub fn print_trial(result: &TrialResult, folder: &Path) -> Result<()> {
    let verdict = table::colour(result.verdict).bold().apply_to(result.verdict.as_str());
    print(format_args!("{} {verdict}  {}", table::mark(result), style(safe_line(&result.trial)).bold()));
    print(format_args!("{}\n", safe_line(&result.reason)));
    field("task", &result.task);
    field("agent", &format!("{}, attempt {}", table::candidate(result), result.attempt));
    field("base", result.base.as_deref().unwrap_or("unknown"));
    field("took", &format!("{:.1}s, {}", result.seconds, terminal::count(result.rounds as usize, "round")));
    if result.usage.requests > 0 {
        field("usage", &usage(&result.usage));
    }
    if let Some(Delivery { commit, branch, remote }) = &result.delivery {
        field("pushed", &format!("{commit} on {branch} of {remote}"));
    }
    field("files", &folder.display().to_string());

    heading("Claim and evidence");
    field("claim", &format!("{}: {}", result.claim.as_str(), meaning(result.claim)));
    field("evidence", &evidence(result));
    if !result.message.trim().is_empty() {
        print(format_args!("  {}", style("last words").dim()));
        indented("    │ ", &result.message);
    }
    if !result.checks.is_empty() {
        heading("Checks");
        print(style("  before  after   role     check").dim());
        let (held, others): (Vec<_>, Vec<_>) =
            result.checks.iter().partition(|check| check.role == Role::Guard && check.passed);
        others.into_iter().for_each(check);
        match held.as_slice() {
            [] => {}
            [only] => check(only),
            _ => print(style(format!("  {} guards still pass; --json lists them", held.len())).dim()),
        }
    }
    if !result.findings.is_empty() {
        heading("Findings");
        for finding in &result.findings {
            print(format_args!("  {}", style(finding.code.as_str()).yellow()));
            indented("    ", &finding.detail);
        }
    }
    if !result.changes.is_empty() {
        heading("Changes");
        for change in &result.changes {
            let status = match change.status {
                Status::Added => style("added   ").green(),
                Status::Modified => style("modified").yellow(),
                Status::Deleted => style("deleted ").red(),
            };
            print(format_args!("  {status}  {}", safe_line(&change.path)));
        }
        heading("Diff");
        diff(&folder.join(store::PATCH))?;
    }
    Ok(())
}

fn heading(text: &str) {
    print(format_args!("\n{}", style(text).bold()));
}

fn field(name: &str, value: &str) {
    let value = safe_line(value);
    // A path stays in one piece, to be copied.
    let value = if value.contains(' ') { terminal::fold(&value, 12).join("\n            ") } else { value };
    print(format_args!("  {}  {value}", style(format!("{name:8}")).dim()));
}

/// The prefix keeps untrusted text from passing for a line of ours.
fn indented(prefix: &str, text: &str) {
    for line in safe(text.trim()).lines() {
        for piece in terminal::fold(line, prefix.chars().count()) {
            print(format_args!("{prefix}{piece}"));
        }
    }
}

fn meaning(claim: Claim) -> &'static str {
    match claim {
        Claim::Done => "it signalled that the work was done",
        Claim::Implied => "it ended by itself with success",
        Claim::GaveUp => "it said that it could not finish",
        Claim::None => "it reported no success",
    }
}

fn evidence(result: &TrialResult) -> String {
    if result.verdict == Verdict::Error {
        return "none: the trial could not be judged".into();
    }
    let mut parts = vec![format!("{} changed", terminal::count(result.changes.len(), "file"))];
    for role in [Role::Goal, Role::Guard, Role::Gate] {
        let checks = || result.checks.iter().filter(|check| check.role == role);
        let (met, all) = (checks().filter(|check| check.passed).count(), checks().count());
        if all > 0 {
            parts.push(format!("{met} of {} met", terminal::count(all, role_name(role))));
        }
    }
    let mut text = parts.join(", ");
    if result.rests_on_its_diff() {
        text += "; untested";
    }
    if result.fake_completion {
        text += "; this is a fake completion";
    }
    text
}

fn role_name(role: Role) -> &'static str {
    match role {
        Role::Goal => "goal",
        Role::Guard => "guard",
        Role::Gate => "gate",
        Role::Neither => "neither",
    }
}

fn check(check: &CheckResult) {
    let outcome = |passed| match passed {
        Some(true) => style("pass  ").green(),
        Some(false) => style("fail  ").red(),
        None => style("-     ").dim(),
    };
    let (before, after) = (outcome(check.before), outcome(Some(check.passed)));
    print(format_args!("  {before}  {after}  {:7}  {}", role_name(check.role), safe_line(&check.name)));
    indented(&" ".repeat(29), &check.detail);
}

fn usage(usage: &Usage) -> String {
    let tokens = |count: Option<u64>| count.map_or("unknown".into(), |count| count.to_string());
    let cost = usage.cost.map(|cost| format!(", cost {cost:.4}")).unwrap_or_default();
    let requests = terminal::count(usage.requests as usize, "request");
    let (input, cached, output) = (tokens(usage.input), tokens(usage.cached), tokens(usage.output));
    format!("{requests}; tokens: {input} input, {cached} cached, {output} output{cost}")
}

#[derive(PartialEq)]
enum Part {
    Header,
    Hunk,
    Binary,
}

fn diff(patch: &Path) -> Result<()> {
    let Ok(file) = File::open(patch) else {
        print(format_args!("  {} is missing", store::PATCH));
        return Ok(());
    };
    let mut part = Part::Header;
    for line in BufReader::new(file).split(b'\n') {
        let line = safe(String::from_utf8_lossy(&line?).trim_end_matches('\r'));
        if line.starts_with("diff --git ") {
            part = Part::Header;
        } else if line.starts_with("@@") {
            part = Part::Hunk;
        }
        let look = match (&part, line.chars().next()) {
            (Part::Binary, _) => continue,
            (Part::Header, _) => Style::new().bold(),
            (Part::Hunk, Some('@')) => Style::new().cyan(),
            (Part::Hunk, Some('+')) => Style::new().green(),
            (Part::Hunk, Some('-')) => Style::new().red(),
            (Part::Hunk, _) => Style::new(),
        };
        print(look.apply_to(&line));
        if part == Part::Header && line == "GIT binary patch" {
            part = Part::Binary;
        }
    }
    Ok(())
}
