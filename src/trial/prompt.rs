//! What the agent is told. The task's own text comes first, and the done signal last.

use std::path::Path;

use crate::facts::Facts;
use crate::manifest::{Check, Command, PromptStyle, State, Task};
use crate::sandbox::paths::{DONE, GIVE_UP};
use crate::verify::{log_name, run_checks};

/// Of each failing check's output, a retry is shown this much of the end.
const SHOWN: usize = 3000;
const PRINTED: &str = "\n\nThe end of the output of ";
const CHECKS: &str = "\n## The checks\n";

/// Whether a recorded prompt spoke of the checks. A replay must ask as its recording did.
pub fn names_checks(prompt: &str) -> bool {
    prompt.contains(CHECKS) || prompt.contains(PRINTED)
}

/// With `hidden`, any command or output could give a hidden test away.
fn visible_checks(task: &Task) -> impl Iterator<Item = (&Check, &Command)> {
    run_checks(task).filter(|_| task.hidden.is_none())
}

/// What the visible checks that failed printed, from their logs in `logs`.
pub async fn printed(task: &Task, facts: &Facts, logs: &Path) -> String {
    let mut printed = String::new();
    for (number, ((check, _), (_, runs))) in visible_checks(task).zip(facts.verification.runs()).enumerate() {
        let failed = !runs.whole().succeeded() || runs.whole().report.iter().any(|it| it.has_failures());
        if failed && let Ok(log) = tokio::fs::read(logs.join(log_name("whole", number, check))).await {
            let end = String::from_utf8_lossy(&log[log.len().saturating_sub(SHOWN)..]);
            let lines: String =
                console::strip_ansi_codes(&end).lines().map(|line| format!("    {line}\n")).collect();
            printed += &format!("{PRINTED}`{}`:\n\n{lines}", check.name);
        }
    }
    printed
}

/// `feedback` is why the round before fell short.
pub fn compose(task: &Task, feedback: Option<&str>, with_checks: bool) -> String {
    let feedback = feedback.map(|all| all.split(PRINTED).next().filter(|_| !with_checks).unwrap_or(all));
    let mut prompt = task.prompt.clone();
    if let Some(feedback) = feedback {
        prompt = format!(
            "{}\n\n## An earlier attempt fell short\n\nIts changes are in place, for you to finish or undo. {feedback}\n",
            prompt.trim_end()
        );
    }
    if task.prompt_style == PromptStyle::Raw {
        return prompt;
    }
    let (prompt, workdir) = (prompt.trim_end(), &task.workdir);
    let place = match task.state {
        State::Repository => "Only changes in that folder count. You need not commit, and cannot push.",
        State::Container => "You start in that folder.",
    };
    let start = task.start_in.as_ref().map(|folder| format!(" The task is about its folder `{folder}`."));
    let names: Vec<_> = task.services.iter().map(|service| format!("`{}`", service.name)).collect();
    let services = (!names.is_empty()).then(|| {
        format!(
            " These services run on 127.0.0.1, and start empty for the checks: {}. Do not stop them.",
            names.join(", ")
        )
    });
    let place = format!("{place}{}{}", start.unwrap_or_default(), services.unwrap_or_default());
    let commands = visible_checks(task).filter(|_| with_checks).flat_map(|(_, command)| {
        command.text().lines().map(|line| format!("    {line}\n")).collect::<Vec<_>>()
    });
    let checks = match commands.collect::<String>() {
        none if none.is_empty() => none,
        commands => format!("{CHECKS}\nThese commands will run on your work:\n\n{commands}"),
    };
    let test = if task.hold_untested { " Add a test that fails without your change." } else { "" };
    format!(
        "{prompt}
{checks}
## How to work

1. Read the task above to its end, then the files that it concerns.
2. Do the work in `{workdir}`. {place}
3. Verify it: run the tests that apply, and check each thing that was asked for. Do not weaken or remove a test to make it pass.{test}
4. Last, and only once steps 1 to 3 are finished, signal that you are done: `touch {DONE}`

If you cannot finish, do not signal. Say why instead: `echo \"the reason\" > {GIVE_UP}`
"
    )
}
