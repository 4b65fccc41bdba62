//! How the work is tested: as the flags say, else as the manifest does, else as the project's files suggest.

use std::path::{Path, PathBuf};

use serde_json::{Map, Value, json};

use super::Args;
use super::projects::{self, Projects};
use super::work::Work;
use crate::batch;
use crate::error::{Problem, Result};
use crate::facts::Unchecked;
use crate::image::Dockerfile;
use crate::manifest::{self, AgentKind, CheckKind, DEFAULT_FILE as MANIFEST, ImageSource, Plan, State, Task};
use crate::sandbox::require_tool;
use crate::shell;
use crate::stack::language::lists_dependencies;
use crate::stack::recipe::{self, Recipe, in_folder};
use crate::verify::run_checks;
use crate::workspace::Patch;

pub struct Settings {
    pub plan: Plan,
    /// Where they come from, for the user.
    pub origin: Vec<String>,
    /// The manifest has no say in how the tests run.
    pub are_guessed: bool,
    pub unchecked: Unchecked,
    pub warnings: Vec<Problem>,
}

/// What the manifest says, which is nothing if there is none.
pub struct Written {
    file: PathBuf,
    text: String,
    /// What the user knows it as.
    name: Option<String>,
    defaults: Value,
    pub task: Task,
    /// The base's.
    files: Vec<String>,
}

impl Written {
    /// The work could have changed the manifest in the working tree, so the base's counts.
    pub fn find(args: &Args, work: &Work) -> Result<Self> {
        let (repository, base) = (&work.repository, &work.base);
        let files = repository.files_at(base)?;
        let places = Path::new(&repository.folder).ancestors().map(|folder| folder.join(MANIFEST));
        let committed = places.map(|path| path.to_string_lossy().into_owned()).find(|it| files.contains(it));
        let (file, text, name) = match (&args.manifest, committed) {
            (Some(file), _) => {
                let text = manifest::read_text(file, manifest::MAX_MEGABYTES)?;
                (file.clone(), text, Some(file.display().to_string()))
            }
            (None, Some(path)) => {
                let text = encoding_rs::UTF_8.decode(&repository.read_at(base, &path)?).0.into_owned();
                (repository.top.join(&path), text, Some(format!("{path} at the base")))
            }
            (None, None) => (repository.top.join(MANIFEST), "{}".into(), None),
        };
        let task = load(&file, &text, work, Map::new()).map_err(|problem| match args.manifest {
            Some(_) => problem,
            None => Problem { message: format!("at {base}, {problem}"), ..problem },
        });
        let task = task?.tasks.remove(0);
        let defaults = manifest::from_yaml_text(&file, &text)?["defaults"].take();
        Ok(Self { file, text, name, defaults, task, files })
    }

    /// `tree` holds the base's files.
    pub fn complete(&self, args: &Args, work: &Work, tree: &Path, patch: &Patch) -> Result<Settings> {
        let (folder, is_on_host) = (&work.repository.folder, self.task.image == ImageSource::Host);
        let changed: Vec<_> = patch.files.iter().map(|file| file.name()).collect();
        // That file is read from the working tree, where the work could name any image in it.
        let names_container = args.manifest.is_none() && self.defaults.to_string().contains("devcontainer");
        if let Some(path) = changed.iter().find(|it| names_container && it.ends_with("devcontainer.json")) {
            return Err(Problem::new(format!(
                "the work changes {path}, which chooses the image that would judge it"
            ))
            .help(format!("read that change, and if you trust it, add --manifest {MANIFEST}")));
        }
        let are_guessed = run_checks(&self.task).next().is_none();
        let needs_setup = are_guessed && is_on_host && self.task.setup.is_none();
        let survey = projects::survey(tree, &self.files);
        let Projects { at_base: mut recipes, mut patched, marks, mut untested } =
            if are_guessed { Projects::find(&survey, folder, patch) } else { Projects::default() };
        let start = self.start_folder(work)?;
        if !are_guessed || !args.run.is_empty() {
            let scope = if start.is_empty() && !args.run.is_empty() { folder } else { &start };
            let written = args.run.join(" ") + &self.defaults["checks"].to_string();
            untested = projects::beside(&survey, scope, &written, &changed)?;
        }
        let tested = if args.run.is_empty() { &recipes[..] } else { &[] };
        let is_outside = |path: &&String| !tested.is_empty() && !tested.iter().any(|it| it.holds(path));
        let mut unchecked = Unchecked {
            commits_since: work.left_out.as_ref().map(|fork| fork.commit.clone()),
            projects: untested.iter().map(Recipe::title).collect(),
            paths: changed.iter().filter(is_outside).cloned().collect(),
            ..Unchecked::default()
        };
        recipes.iter_mut().chain(&mut patched).for_each(|recipe| recipe.folder = way(&start, &recipe.folder));
        let folder = if start.is_empty() { folder } else { "" };
        let mut commands: Vec<_> = args.run.iter().map(|it| in_folder(folder, it)).collect();
        if commands.is_empty() {
            commands = recipe::checks(&recipes);
            if commands.is_empty() && self.task.checks.is_empty() {
                return Err(no_tests(&recipes, work));
            }
            recipes.iter().filter(|_| needs_setup).try_for_each(has_its_tools)?;
        } else {
            for recipes in [&mut recipes, &mut patched] {
                recipes.retain(|recipe| needs_setup && has_its_tools(recipe).is_ok());
                recipes.iter_mut().for_each(|recipe| recipe.trim_for(&commands));
            }
        }

        let named = args.run.iter().chain(&args.setup).filter(|_| is_on_host).flat_map(|it| programs(it));
        let later = patched.iter().filter(|_| needs_setup).flat_map(|recipe| &recipe.tools);
        let later = later.filter(|tool| is_on_path(tool)).map(|tool| tool.to_string());
        let tools: Vec<_> = self.task.tools.iter().cloned().chain(named).chain(later).collect();
        let mut own = recipe::environment(if needs_setup { &recipes } else { &[] }, &tools);
        if let Some(Value::Object(env)) = own.get_mut("env") {
            env.retain(|name, _| !self.task.env.contains_key(name));
        }
        if args.setup.is_some() {
            own.insert("setup_inputs".into(), Value::Null);
        }
        match args.setup.as_deref().map(str::trim) {
            Some("") => own.extend(["setup", "setup_again"].map(|key| (key.into(), Value::Null))),
            Some(setup) => _ = own.insert("setup".into(), in_folder(folder, setup).into()),
            None => {}
        }
        own.extend((!start.is_empty()).then(|| ("start_in".into(), start.into())));
        own.insert("checks".into(), commands.iter().map(|command| json!({"run": command})).collect());
        let mut plan = load(&self.file, &self.text, work, own.clone())?;
        if needs_setup && args.setup.is_none() {
            own.extend(recipe::environment(&patched, &tools));
            let (task, after) =
                (&mut plan.tasks[0], load(&self.file, &self.text, work, own)?.tasks.remove(0));
            task.patched_setup = after.setup.filter(|setup| Some(setup) != task.setup.as_ref());
            let inputs = after.setup_again.into_iter().chain(marks);
            let more: Vec<_> = inputs.filter(|glob| !task.setup_again.contains(glob)).collect();
            task.setup_again.extend(more);
        }
        let warnings = self.unused_manifest(work).into_iter().chain(batch::warnings(&plan)).collect();
        self.adapt(&mut plan, args, &work.repository.top, tree);
        unchecked.in_image = in_image(&plan.tasks[0], &changed, [tree, &work.repository.top]);

        let origin = self.name.iter().cloned().chain(recipes.iter().map(Recipe::title)).collect();
        Ok(Settings { plan, origin, are_guessed, unchecked, warnings })
    }

    /// The folder that the manifest's commands are written for. The clone is always the whole repository.
    fn start_folder(&self, work: &Work) -> Result<String> {
        let repo = self.file.with_file_name("").join(self.defaults["repo"].as_str().unwrap_or("."));
        let repo = std::path::absolute(repo)?.canonicalize().unwrap_or_default();
        let part = repo.strip_prefix(&work.repository.top).unwrap_or(Path::new(""));
        let names_paths =
            self.task.hidden.is_some() || run_checks(&self.task).count() < self.task.checks.len();
        if names_paths && part != Path::new("") {
            let message = format!(
                "the paths in {} start at {}, and not at the top",
                self.file.display(),
                part.display()
            );
            return Err(
                Problem::new(message).help("point its `repo` at the top, and name that folder in `start_in`")
            );
        }
        let start: PathBuf = part.iter().chain(self.task.start_in.iter().map(|it| it.as_ref())).collect();
        Ok(start.to_string_lossy().into())
    }

    fn adapt(&self, plan: &mut Plan, args: &Args, top: &Path, tree: &Path) {
        let task = &mut plan.tasks[0];
        if !args.run.is_empty() {
            let mut own = self.task.checks.iter();
            task.checks
                .retain(|_| own.next().is_none_or(|check| !matches!(check.kind, CheckKind::Run { .. })));
        }
        // Red tests are left out anyway, and one that is made green must still be made so honestly.
        for check in &mut task.checks {
            if let CheckKind::Run { goals, .. } = &mut check.kind {
                goals.take_if(|goals| goals.is_empty());
            }
        }
        // The work could have changed these too.
        let mut paths: Vec<_> =
            task.hidden.iter_mut().chain(task.mounts.iter_mut().map(|it| &mut it.host)).collect();
        for image in task.services.iter_mut().flat_map(|it| &mut it.image).chain([&mut task.image]) {
            if let ImageSource::Built(build) = image {
                paths.extend([&mut build.dockerfile, &mut build.context]);
            }
        }
        for path in paths.into_iter().filter(|_| args.manifest.is_none()) {
            if let Some(at_base) =
                path.strip_prefix(top).ok().map(|it| tree.join(it)).filter(|it| it.exists())
            {
                *path = at_base;
            }
        }
        task.accept_test_changes |= self.defaults["test_changes"].is_null();
        (task.taskless, task.state, task.retries) = (true, State::Repository, 0);
        task.prompt.clear();
        // A trial is some agent's. This one never starts.
        let agent = manifest::plain_agent("diff".into(), AgentKind::Nop, &[]);
        (plan.name, plan.attempts, plan.agents) = ("check".into(), 1, vec![agent]);
        manifest::drop_unused_models(plan);
    }

    fn unused_manifest(&self, work: &Work) -> Option<Problem> {
        let file = work.repository.top.join(&work.repository.folder).join(MANIFEST);
        (self.name.is_none() && file.is_file()).then(|| {
            Problem::new(format!("{MANIFEST} is not in {}, so it is not used", work.base))
                .help(format!("to use it as it is now, add --manifest {MANIFEST}"))
        })
    }
}

/// The manifest's `defaults` under `own`, without what only an agent needs.
fn load(file: &Path, text: &str, work: &Work, mut own: Map<String, Value>) -> Result<Plan> {
    let top = work.repository.top.to_string_lossy();
    let given = [("id", "check"), ("prompt", "-"), ("repo", &top), ("rev", &work.base.commit)];
    own.extend(given.map(|(key, value)| (key.into(), value.into())));
    own.extend(["reference", "inject", "deliver"].map(|key| (key.into(), Value::Null)));
    manifest::load_defaults(file, text, None, &own.into())
}

/// The `changed` files that a Dockerfile in either of these trees is built from. Where the clone covers the
/// image's copy, only a list of dependencies is likely to have left more behind.
fn in_image(task: &Task, changed: &[String], trees: [&Path; 2]) -> Vec<String> {
    let ImageSource::Built(build) = &task.image else { return Vec::new() };
    let Ok(dockerfile) = Dockerfile::read(build) else { return Vec::new() };
    let [anywhere, uncovered] = [None, Some(&*task.workdir)].map(|covered| dockerfile.holds(build, covered));
    let is_input = |name: &&String| {
        let holds = if lists_dependencies(name) { &anywhere } else { &uncovered };
        let is_held = |file: &Path| file.strip_prefix(&build.context).is_ok_and(holds);
        trees.iter().map(|tree| tree.join(name)).any(|file| file == build.dockerfile || is_held(&file))
    };
    changed.iter().filter(is_input).cloned().collect()
}

/// From one folder of the repository to another.
fn way(from: &str, to: &str) -> String {
    let (from, to) = (Path::new(from), Path::new(to));
    let mut above = from.ancestors().enumerate();
    let (up, rest) = above.find_map(|(up, it)| Some((up, to.strip_prefix(it).ok()?))).unwrap_or((0, to));
    let way: PathBuf = std::iter::repeat_n("..".as_ref(), up).chain(rest).collect();
    way.to_string_lossy().into()
}

fn no_tests(recipes: &[Recipe], work: &Work) -> Problem {
    let found = recipes.first().map(|it| format!("{}, but ", it.title())).unwrap_or_default();
    Problem::new(format!("found {found}no tests to run at {}", work.base))
        .help("give the test command with --run COMMAND, and if it needs packages, --setup COMMAND")
}

pub fn has_its_tools(recipe: &Recipe) -> Result<()> {
    recipe.tools.iter().find(|tool| !is_on_path(tool)).map_or(Ok(()), |tool| {
        Err(Problem::new(format!("found {}, but `{tool}` is not on the PATH", recipe.title()))
            .help("install it, give another test command with --run, or name an `image` in veridiff.yaml"))
    })
}

/// The host's programs that a command names.
pub fn programs(command: &str) -> Vec<String> {
    let steps = shell::parse(command);
    let started = steps.iter().filter_map(|step| step.texts().next());
    started.filter(|name| !name.contains('/') && is_on_path(name)).map(String::from).collect()
}

pub fn is_on_path(program: &str) -> bool {
    require_tool(program).is_ok()
}
