//! What `check` prints: what it found, the verdict, and what to do next.

use console::style;

use super::{Judged, Ready};
use crate::cli::table;
use crate::cli::terminal::{self, note, safe_line};
use crate::facts::CommandRun;
use crate::judge::{CheckResult, Code, Role, Verdict};
use crate::trial::Conclusion;
use crate::verify::run_checks;

/// Failing tests that get a line of their own.
const MOST_LISTED: usize = 10;

pub fn announce(Ready { work, settings, patch, .. }: &Ready) {
    let files = terminal::count(patch.files.len(), "changed file");
    note(safe_line(&format!("Checking {files} against {}", work.base)));
    let commands: Vec<_> =
        run_checks(&settings.plan.tasks[0]).map(|(it, _)| format!("`{}`", it.name)).collect();
    match (settings.origin.join(", "), commands.join(", ")) {
        (origin, commands) if origin.is_empty() => note(safe_line(&format!("Running {commands}"))),
        (origin, commands) => note(safe_line(&format!("Found {origin}: {commands}"))),
    }
    settings.warnings.iter().for_each(terminal::warn);
}

pub fn announce_branch(Ready { work, patch, .. }: &Ready) {
    let (files, base) = (terminal::count(patch.files.len(), "changed file"), &work.base);
    note(safe_line(&format!(
        "Tests that fail at HEAD did not at {base}. Checking the whole branch: {files}"
    )));
}

pub fn print(Conclusion { result, facts }: &Conclusion) {
    let verdict = table::colour(result.verdict).bold().apply_to(result.verdict.as_str());
    terminal::print(format_args!("{} {verdict}  {}", table::mark(result), safe_line(&result.reason)));
    if result.verdict == Verdict::Error {
        return;
    }
    let is_unmet = |row: &CheckResult| !row.passed && row.role != Role::Neither;
    let is_test = |row: &CheckResult| facts.verification.checks.iter().all(|check| check.name != row.name);
    // A check whose tests follow it needs no line of its own.
    let next = result.checks.iter().skip(1).map(Some).chain([None]);
    let unmet = result.checks.iter().zip(next).filter(|(row, next)| {
        is_unmet(row) && (is_test(row) || !next.is_some_and(|next| is_test(next) && is_unmet(next)))
    });
    let unmet: Vec<_> =
        unmet.map(|(row, _)| row).filter(|row| !result.reason.contains(&row.detail)).collect();
    let is_new =
        |run: &CommandRun, before: &CommandRun| !run.has_loaded() && run.last_line != before.last_line;
    let stopped =
        facts.verification.runs().filter(|(_, it)| it.whole().is_red() && is_new(it.whole(), &it.baseline));
    for (check, runs) in stopped.filter(|_| result.verdict != Verdict::Complete) {
        if unmet.iter().all(|row| row.name != check.name) && !runs.whole().last_line.is_empty() {
            terminal::print(format_args!("   {}", safe_line(&runs.whole().last_line)));
        }
    }
    for check in unmet.iter().take(MOST_LISTED) {
        let name =
            if check.detail.contains(&check.name) { String::new() } else { format!("{}: ", check.name) };
        terminal::print(format_args!("   {}", safe_line(&(name + &check.detail))));
    }
    if unmet.len() > MOST_LISTED {
        terminal::print("   and more");
    }
    // The reason already says these.
    let is_news = |code| !matches!(code, Code::SelfTested | Code::CommentsOnly);
    for finding in result.findings.iter().filter(|it| is_news(it.code) && !result.reason.contains(&it.detail))
    {
        let code = style(finding.code.as_str()).yellow();
        terminal::print(format_args!("   {code}: {}", safe_line(&finding.detail)));
    }
}

pub fn advise(ready: &Ready, judged: &Judged) {
    let (result, run) = (&judged.conclusion.result, terminal::path(&judged.run));
    if result.verdict == Verdict::Error && ready.settings.are_guessed {
        if let Some(setup) = &ready.settings.plan.tasks[0].setup {
            note(safe_line(&format!("The setup was: {}", setup.text())));
        }
        note(
            "--setup and --run replace those commands. For a service, a variable or an image, `veridiff init` writes them \
             to a file that you can edit and give with --manifest.",
        );
    }
    if result.verdict != Verdict::Complete {
        note(format_args!("Evidence: veridiff show {run} {}", result.trial));
    }
}
