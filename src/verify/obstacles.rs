//! Finds what kept a check from running, when the cause lies outside the repository.

use std::collections::{HashMap, HashSet};

use super::Verifier;
use super::anatomy::{Anatomy, TaskFiles};
use super::commands::run_checks;
use crate::error::{Result, blocking};
use crate::facts::{CommandRun, Obstacle, Outcome};
use crate::judge::{Index, remedy};
use crate::manifest::{Command, EnvValue, ImageSource, State, Task};
use crate::patch::resolve;
use crate::stack::{self, Project, Symptom, among};
use crate::workspace::{Blob, Patch};
use crate::{sandbox, shell};
use bstr::ByteSlice;

const LARGEST_SEARCHED: u64 = 4 << 20;
const MOST_OBSTACLES: usize = 20;
/// Bounds the work that a flood of messages can cause.
const MOST_SYMPTOMS: usize = 100_000;

pub fn note(run: &mut CommandRun, output: &str, anatomy: &Anatomy) {
    // In a shared container, mending the environment may be the task.
    if anatomy.files.task.state == State::Container {
        return;
    }
    if !run.is_red() {
        if run.report.is_none() {
            note_masked_programs(run, output, anatomy);
        }
        return;
    }
    let Signs { points_inside, runner_started } = note_symptoms(run, output, anatomy);
    let crlf = anatomy.scripts.iter().filter(|script| script.is_shell && script.text.contains("\r\n"));
    run.obstacles.extend(crlf.map(|script| Obstacle::Crlf(script.path.clone())));
    run.obstacles.extend(run.exit.cut_off().map(|cut_off| Obstacle::Limit(cut_off.limit())));

    let is_misleading = || run.tests_ran() == 0 && stack::may_hide_a_library(output, anatomy);
    if run.all_obstacles().next().is_none() && (!points_inside || is_misleading()) {
        let runner_gave_up =
            (anatomy.starts_with_runner || runner_started || run.report.is_some() || asks_for_more(run))
                && run.tests_ran() == 0
                && run.report.as_ref().is_none_or(|report| !report.finished || !report.unloaded.is_empty());
        if run.exit.could_not_start() {
            run.obstacles.insert(Obstacle::CannotStart);
        } else if runner_gave_up {
            run.obstacles.insert(Obstacle::Unexplained);
        }
    }
}

/// A test script's own words for what it lacks.
fn asks_for_more(run: &CommandRun) -> bool {
    let words = ["install", "not running", "not set", "is required", "not available"];
    run.expects_tests && words.iter().any(|word| run.last_line.to_lowercase().contains(word))
}

/// A pipe or a `!` can turn a missing program into a success. After `||` there is another way.
fn note_masked_programs(run: &mut CommandRun, output: &str, anatomy: &Anatomy) {
    for (_, symptom) in stack::symptoms(output, anatomy).take(MOST_SYMPTOMS) {
        if let Symptom::Outside(Obstacle::MissingProgram(program)) = symptom
            && anatomy.steps_running(&program).any(|step| !step.has_fallback)
        {
            run.obstacles.insert(Obstacle::MissingProgram(program));
        }
    }
}

#[derive(Default)]
struct Signs {
    points_inside: bool,
    runner_started: bool,
}

fn note_symptoms(run: &mut CommandRun, output: &str, anatomy: &Anatomy) -> Signs {
    let (index, mut headed) = (run.report.as_ref().map(Index::new), HashMap::new());
    let tests_ran = run.tests_ran() > 0;
    let (mut signs, mut mistaken) = (Signs::default(), HashSet::new());
    for (heading, symptom) in stack::symptoms(output, anatomy).take(MOST_SYMPTOMS) {
        let find =
            || index.as_ref().zip(heading).map(|(index, heading)| index.find(heading)).unwrap_or_default();
        let tests: &Vec<&str> = headed.entry(heading).or_insert_with(find);
        let Symptom::Outside(obstacle) = symptom else {
            signs.points_inside |= symptom != Symptom::Loading;
            if symptom == Symptom::Mistake {
                mistaken.extend(tests.iter().copied());
            }
            signs.runner_started |= symptom == Symptom::Loading;
            continue;
        };
        // A program that is missing beside tests that ran is noise, unless the command ended for it.
        let is_of_a_program = program_of(&obstacle).is_some();
        let ended_it = is_of_a_program && run.exit.could_not_start();
        if ended_it || (tests.is_empty() && !(is_of_a_program && tests_ran)) {
            if run.obstacles.len() < MOST_OBSTACLES {
                run.obstacles.insert(obstacle);
            }
            continue;
        }
        let failed = |test: &&&str| {
            run.report.as_ref().is_some_and(|it| it.tests.get(**test) == Some(&Outcome::Failed))
        };
        for test in tests.iter().filter(failed) {
            run.test_obstacles.entry(test.to_string()).or_insert_with(|| obstacle.clone());
        }
    }
    // The same cause may hide behind a message that no list knows, or, where most tests meet it, an assertion.
    let is_widespread = run.test_obstacles.len() >= 2 * mistaken.len();
    let shared = run.test_obstacles.values().chain(&run.obstacles).next().cloned();
    for (test, obstacle) in
        run.report.iter().flat_map(|it| it.named(Outcome::Failed)).zip(shared.iter().cycle())
    {
        if is_widespread || !mistaken.contains(test) {
            run.test_obstacles.entry(test.into()).or_insert_with(|| obstacle.clone());
        }
    }
    signs
}

fn program_of(obstacle: &Obstacle) -> Option<&str> {
    use Obstacle::{Crlf, MissingProgram, NoInterpreter, NotExecutable, WrongCpu};
    match obstacle {
        MissingProgram(name) | Crlf(name) | WrongCpu(name) | NotExecutable(name) | NoInterpreter(name) => {
            Some(name)
        }
        _ => None,
    }
}

/// What to change in the task. Unlike [`remedy`], it knows what this machine has.
pub fn advice(task: &Task, obstacle: &Obstacle) -> String {
    let tool = match obstacle {
        Obstacle::MissingProgram(name) if task.image == ImageSource::Host && !task.tools.contains(name) => {
            sandbox::suggest_tool(name)
        }
        _ => None,
    };
    tool.unwrap_or_else(|| remedy(obstacle).into())
}

/// What keeps the check from starting on the baseline, if no patch could be expected to remove it.
pub fn beyond_any_patch<'a>(run: &'a CommandRun, anatomy: &Anatomy) -> Option<&'a Obstacle> {
    let task = &anatomy.files.task;
    let path_in_clone =
        matches!(task.env.get("PATH"), Some(EnvValue::Value(path)) if path.contains(&task.workdir));
    // Then the name may be that of a program or a shell function that is yet to be written.
    let builds = |word: &str| among("install build", word) || word.starts_with("PATH=");
    let extends_path = run_checks(task).any(|(_, command)| command.text().split_whitespace().any(builds));
    let may_define =
        path_in_clone || extends_path || anatomy.steps.iter().any(|step| among(". source", step.program()));
    let is_product = |path: &str| {
        let mut places = anatomy.places(path);
        anatomy.has(path)
            && !places.any(|path| anatomy.scripts.iter().any(|it| it.path == path && it.is_the_check))
    };
    run.obstacles.iter().find(|obstacle| match obstacle {
        Obstacle::CannotStart => task.setup_again.is_empty(),
        Obstacle::MissingProgram(program) => {
            let is_named = anatomy.steps_running(program).next().is_some();
            task.setup_again.is_empty()
                && ((stack::is_tool(program) && run.report.is_none()) || (is_named && !may_define))
        }
        other => program_of(other).is_some_and(|path| !is_product(path) && run.tests_ran() == 0),
    })
}

/// A command that meets, without the patch, what `command` met only once the patch let it get further.
pub fn control(command: &Command, anatomy: &Anatomy, met: &CommandRun) -> Command {
    let folders: String = stack::local_programs().map(|folder| format!(":$PWD/{folder}")).collect();
    let steps = met
        .obstacles
        .iter()
        .filter_map(program_of)
        .filter_map(|program| anatomy.steps_running(program).next());
    let probe = |step: &shell::Step| {
        let folder = shell::quoted(&resolve("", &step.folder, &anatomy.files.task.workdir));
        format!("(cd ./{folder}; PATH=$PATH{folders}; {})\n", step.source())
    };
    // It ends in a failure, so that all that it printed is read.
    Command::Shell(format!(
        "{}({}\n)\nexit 127",
        steps.map(probe).collect::<String>(),
        shell::unconditional(command)
    ))
}

/// Whether the patch adds the name or the words by which the obstacle is known, and so may be its source.
pub fn is_spelled_in(patch: &Patch, obstacle: &Obstacle) -> bool {
    let words = match obstacle {
        Obstacle::MissingLibrary(name)
        | Obstacle::MissingFile(name)
        | Obstacle::MissingVariable(name)
        | Obstacle::MissingProgram(name) => {
            vec![name.split('.').next().unwrap_or(name).to_lowercase()]
        }
        Obstacle::RefusedConnection | Obstacle::NoNetwork => {
            ["refused", "resolve host", "name resolution", "unreachable", "enotfound", "no such host"]
                .map(String::from)
                .into()
        }
        _ => return true,
    };
    let count = |blob: &Option<Blob>| -> usize {
        let text =
            blob.as_ref().filter(|blob| blob.size <= LARGEST_SEARCHED).and_then(|blob| blob.read().ok());
        let text = text.unwrap_or_default().to_ascii_lowercase();
        words.iter().map(|word| text.find_iter(word).count()).sum()
    };
    patch.files.iter().any(|file| count(&file.after) > count(&file.before))
}

/// Whether a command that had the network lost it.
pub async fn lost_connection(
    verifier: &Verifier<'_>,
    patch: &Patch,
    output: Vec<u8>,
) -> Result<Option<Obstacle>> {
    let (files, patch) = (TaskFiles::of(verifier), patch.clone());
    blocking(move || {
        let (output, anatomy) = (String::from_utf8_lossy(&output), Anatomy::of(&files, Vec::new()));
        Ok(stack::symptoms(&output, &anatomy)
            .find_map(|(_, symptom)| match symptom {
                Symptom::Outside(obstacle @ (Obstacle::NoNetwork | Obstacle::RefusedConnection)) => {
                    Some(obstacle)
                }
                _ => None,
            })
            .filter(|obstacle| !is_spelled_in(&patch, obstacle)))
    })
    .await
}
