//! Turns what a check printed and wrote into facts.

use super::anatomy::{Anatomy, TaskFiles};
use super::obstacles;
use crate::facts::{CommandRun, Mishap, TestReport};
use crate::manifest::Command;
use crate::patch::Checks;
use crate::sandbox::Ended;
use crate::shell::{Output, Step};
use crate::stack::{self, among};

pub const LARGEST_JUNIT: u64 = 32 << 20;
/// Of a failing check's output, this much of the end is searched for the names of files.
const MENTIONS: usize = 256 << 10;

pub enum Junit {
    None,
    TooLarge,
    Xml(Vec<u8>),
}

/// With the facts come the scripts and the output of a check that failed.
pub fn read(
    files: &TaskFiles,
    command: &Command,
    steps: Vec<Step>,
    ended: &Ended,
    junit: Junit,
) -> (CommandRun, String) {
    let output = String::from_utf8_lossy(&ended.output);
    let output = console::strip_ansi_codes(&output);
    let last_line = output.lines().rev().find(|line| !line.trim().is_empty()).unwrap_or_default();
    let clipped = |line: &str| line.chars().take(300).collect();
    let mut run =
        CommandRun { exit: ended.exit.clone(), last_line: clipped(last_line), ..CommandRun::default() };
    let shows_its_tests = !only_the_status_counts(&steps);
    let anatomy = Anatomy::of(files, steps);
    run.expects_tests = anatomy.steps.iter().any(stack::expects_tests);
    match junit {
        Junit::TooLarge => run.mishap = Some(Mishap::JunitTooLarge { limit: LARGEST_JUNIT }),
        Junit::Xml(xml) => match stack::from_junit(&String::from_utf8_lossy(&xml)) {
            Ok(report) => run.report = Some(report),
            Err(problem) => {
                run.mishap = Some(Mishap::JunitUnreadable {
                    parser_said: problem.message.chars().take(200).collect(),
                });
            }
        },
        Junit::None => {
            run.report =
                stack::from_output(&output, ended.truncated, &anatomy.steps).filter(|_| shows_its_tests);
            if command.text().contains("VERIDIFF_JUNIT") && !run.report.as_ref().is_some_and(|it| it.finished)
            {
                (run.report, run.mishap) = (None, Some(Mishap::NoJunit));
            }
        }
    }
    run.report.iter_mut().for_each(|report| stack::review(report, &anatomy));
    obstacles::note(&mut run, &output, &anatomy);
    if let Some(line) = (run.is_red() && !run.has_loaded()).then(|| stack::complaint(&output)).flatten() {
        run.last_line = clipped(line);
    }

    let mut mentions = String::new();
    if run.is_red() {
        mentions.extend(anatomy.scripts.iter().map(|script| format!("{}\n", script.text)));
        mentions += &output[output.floor_char_boundary(output.len().saturating_sub(MENTIONS))..];
    }
    let is_unexplained = !run.report.as_ref().is_some_and(TestReport::has_failures);
    let checks = Checks { steps: anatomy.steps, failing_output: is_unexplained.then(|| mentions.clone()) };
    run.runs_checker = !checks.checkers().is_empty();
    (run, mentions)
}

/// `! pytest` wants its tests to fail, and `pytest >log || cat log` shows them only when they do.
fn only_the_status_counts(steps: &[Step]) -> bool {
    let hides_output = steps.iter().any(|step| step.has_fallback && step.output >= Output::Saved);
    steps.iter().any(|step| {
        (step.negated && stack::runs_tests(step))
            || step.texts().any(|word| word == "--output-on-failure")
            || (hides_output && step.is_fallback && shows_a_log(step))
    })
}

fn shows_a_log(step: &Step) -> bool {
    among("cat tail", step.program())
        || (step.program() == "echo" && step.texts().any(|word| word.starts_with('$')))
}
