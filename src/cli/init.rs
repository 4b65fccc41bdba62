//! `veridiff init`

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::engine::EngineFlag;
use super::progress::Progress;
use super::{Exit, check, session, terminal};
use crate::cache::Cache;
use crate::error::{Context, Problem, Result, blocking_here};
use crate::event::{Event, Step};
use crate::facts::{CommandRun, Outcome};
use crate::judge::some;
use crate::manifest::{self, DEFAULT_FILE as MANIFEST};
use crate::stack::recipe::{self, Recipe, Survey, in_folder};
use crate::trial::{self, Resources};
use crate::verify::chain;
use crate::workspace::Patch;
use crate::workspace::existing::{Repository, kept_files};

const TEMPLATE: &str = include_str!("init.yaml");
/// The line of the template that the settings take the place of.
const SETTINGS: &str = "  # SETTINGS\n";
const NO_SETTINGS: &str = "  repo: .                           # a git path or URL, or a plain folder
  # checks:
  #   - run: make test              # your test command
";

#[derive(clap::Args)]
pub struct Args {
    /// The manifest to write, or the folder to write it in
    #[arg(default_value = MANIFEST)]
    path: PathBuf,
    /// The command that runs the tests; may be repeated [default: by the project's files]
    #[arg(long, value_name = "COMMAND", value_parser = check::not_blank)]
    run: Vec<String>,
    /// Only write it: install nothing, and run no test
    #[arg(long)]
    no_try: bool,
    #[command(flatten)]
    engine: EngineFlag,
}

/// What the manifest is to say of a project.
struct Draft {
    /// The way from the manifest to the top of the repository.
    repo: String,
    recipes: Vec<Recipe>,
    commands: Vec<String>,
    more_tools: Vec<String>,
    /// For each command, whether some of its tests fail today.
    are_red: Vec<bool>,
    /// Tasks start from the last commit, and that lacks the project.
    is_uncommitted: bool,
}

pub async fn run(args: Args) -> Result<Exit> {
    let is_folder = args.path.is_dir() || args.path.extension().is_none();
    let file = if is_folder { args.path.join(MANIFEST) } else { args.path.clone() };
    if file.symlink_metadata().is_ok() {
        return Err(Problem::new(format!("{} already exists", file.display())).help("name another file"));
    }
    let (writing, shown) = (|| format!("cannot write {}", file.display()), terminal::path(&file));
    let folder = std::path::absolute(&file)?.with_file_name("");
    fs::create_dir_all(&folder).context(writing)?;
    let mut draft = blocking_here(|| Draft::of(&folder, &args.run))?;
    let commands = draft.commands.iter().map(|it| format!("`{it}`")).collect::<Vec<_>>().join(", ");
    let titles = draft.recipes.iter().map(Recipe::title).collect::<Vec<_>>().join(", ");
    if commands.is_empty() {
        terminal::note("Found no tests. Put their command under `checks`, or give it to `init` with --run.");
    } else if !titles.is_empty() {
        terminal::note(terminal::safe_line(&format!("Found {titles}: {commands}")));
    }
    let mut problems = Vec::new();
    if !commands.is_empty() && !args.no_try && !draft.is_uncommitted {
        let progress = Progress::new(false);
        progress.start(0, 0);
        let tried = draft.try_out(&file, args.engine, &progress).await;
        progress.finish();
        let Some(found) = tried.unwrap_or_else(|problem| Some(vec![problem])) else {
            return Ok(Exit::Interrupted);
        };
        problems = found;
    }
    let text = draft.text()?;
    File::create_new(&file).and_then(|mut new| new.write_all(text.as_bytes())).context(writing)?;
    if draft.is_uncommitted {
        let problem = Problem::new("the project is not committed, so its tests were not tried");
        terminal::warn(&problem.help("tasks start from the last commit, and see nothing else"));
        terminal::print(format!("Wrote {shown}. Commit the project, then try it: veridiff run {shown}"));
        return Ok(Exit::Success);
    }
    problems.iter().for_each(terminal::warn);
    terminal::print(match problems.is_empty() {
        true if args.no_try => format!("Wrote {shown}. To try it: veridiff run {shown}"),
        true => format!("Wrote {shown}. It runs as it is: veridiff run {shown}"),
        false => format!("Wrote {shown}. Mend it as the warning says, then try it: veridiff run {shown}"),
    });
    Ok(Exit::Success)
}

impl Draft {
    fn of(here: &Path, given: &[String]) -> Result<Self> {
        let here = here.canonicalize()?;
        // A package may need the others beside it. A folder that its repository ignores is on its own.
        let whole = Repository::around(&here).ok().and_then(|repository| {
            let files = kept_files(&repository.top).ok()?;
            let is_part = files.iter().any(|file| recipe::inside(&repository.folder, file).is_some());
            is_part.then_some((repository, files))
        });
        let (top, folder, files, repository) = match whole {
            Some((repository, files)) => {
                (repository.top.clone(), repository.folder.clone(), files, Some(repository))
            }
            // A folder that cannot be listed holds no project to be found.
            None => (here.clone(), String::new(), kept_files(&here).unwrap_or_default(), None),
        };
        let survey = Survey { top: &top, files: &files, host_has: &check::is_on_path, edited: &|_| None };
        let mut recipes = survey.recipes(&folder, &[]);
        let is_uncommitted = repository.is_some_and(|repository| {
            let Ok(files) = repository.head().and_then(|head| repository.files_at(&head)) else {
                return true;
            };
            let committed = Survey { files: &files, ..survey }.recipes(&folder, &[]);
            recipes.iter().any(|it| it.is_beyond(&committed))
        });
        let mut commands: Vec<_> = given.iter().map(|command| in_folder(&folder, command)).collect();
        if commands.is_empty() {
            commands = recipe::checks(&recipes);
        } else {
            recipes.iter_mut().for_each(|recipe| recipe.trim_for(&commands));
        }
        let up: Vec<_> = Path::new(&folder).iter().map(|_| "..").collect();
        Ok(Self {
            repo: if up.is_empty() { ".".into() } else { up.join("/") },
            more_tools: given.iter().flat_map(|command| check::programs(command)).collect(),
            are_red: vec![false; commands.len()],
            is_uncommitted,
            recipes,
            commands,
        })
    }

    fn text(&self) -> Result<String> {
        if self.commands.is_empty() {
            return Ok(TEMPLATE.replace(SETTINGS, NO_SETTINGS));
        }
        let mut settings = format!("repo: {}\n", self.repo);
        for (key, value) in recipe::environment(&self.recipes, &self.more_tools) {
            settings += &match value.as_array() {
                Some(items) => {
                    let items = items.iter().map(|item| Ok(manifest::to_yaml(item)?.trim_end().to_string()));
                    format!("{key}: [{}]\n", items.collect::<Result<Vec<_>>>()?.join(", "))
                }
                None => manifest::to_yaml(&json!({ key: value }))?,
            };
        }
        settings += "checks:\n";
        for (command, is_red) in self.commands.iter().zip(&self.are_red) {
            let check = manifest::to_yaml(&json!([{"run": command}]))?;
            settings.extend(check.lines().map(|line| format!("  {line}\n")));
            if *is_red {
                settings += "    goals: []                     # tests that are red today do not count\n";
            }
        }
        Ok(TEMPLATE
            .replace(SETTINGS, &settings.lines().map(|line| format!("  {line}\n")).collect::<String>()))
    }

    /// Runs `setup` and the tests, notes the red ones, and returns what is amiss. None if it is interrupted.
    async fn try_out(
        &mut self,
        file: &Path,
        engine: EngineFlag,
        progress: &Progress,
    ) -> Result<Option<Vec<Problem>>> {
        self.recipes.iter().try_for_each(check::has_its_tools)?;
        let own: Value = json!({"id": "init", "prompt": "-"});
        let plan = manifest::load_defaults(file, &self.text()?, None, &own)?;
        let (cache, events) = (Cache::locate()?, progress.events());
        let engine = engine.open(&plan, &cache, &events).await?;
        let logs = cache.scratch()?;
        let resources = Resources::new(plan, engine, cache, events, None)?;
        let task = &resources.plan.tasks[0];
        resources.events.emit(Event::StepStarted { trial: task.id.clone(), step: Step::Baseline });
        let preparing = resources.events.reporting(&task.id, trial::prepare(&resources, task, logs.path()));
        let prepared = tokio::select! {
            prepared = preparing => Some(prepared),
            () = session::interrupted() => None,
        };
        resources.shutdown().await;
        let Some(prepared) = prepared.transpose()? else { return Ok(None) };
        let mut problems = prepared.baseline().unrunnable(task);
        let checks = self.commands.iter().zip(&task.checks);
        for ((run, (command, check)), is_red) in prepared.baseline().runs().zip(checks).zip(&mut self.are_red)
        {
            *is_red = run.report.as_ref().is_some_and(|report| report.failed > 0);
            let is_explained = *is_red && run.report.iter().all(|report| report.unloaded.is_empty());
            if !run.succeeded() && !is_explained && problems.is_empty() {
                let problem = Problem::new(format!("`{command}` fails today: {}", run.last_line));
                problems.push(problem.help(
                    "every task would have to mend that; commit its fix, narrow the check, or remove it",
                ));
            }
            let nothing = Patch::default();
            if *is_red
                && blocking_here(|| chain(task, check, prepared.workspace().tree(), &nothing)).has_later_steps
            {
                let problem =
                    format!("`{command}` has more steps, which its red tests may keep from running");
                problems.push(Problem::new(problem).help("give each step a check of its own"));
            }
            tally(run).inspect(|tally| terminal::note(terminal::safe_line(tally)));
        }
        Ok(Some(problems))
    }
}

fn tally(run: &CommandRun) -> Option<String> {
    let report = run.report.as_ref().filter(|report| report.ran() > 0)?;
    let passing = format!("Tests that pass today: {}.", report.passed);
    Some(match some(report.named(Outcome::Failed)) {
        red if red.is_empty() => passing,
        red => format!("{passing} Left out as red: {red}"),
    })
}
