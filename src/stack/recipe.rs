//! Recognises a project by its files, and says how to install and test it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use indexmap::IndexSet;
use serde_json::{Map, Value, json};

use super::place::TEST_FOLDERS;
use super::{ALL, among};
use crate::manifest::read_text;
use crate::shell::quoted;

/// No project that lies in one of these is the repository's own.
const ASIDE: &str = "examples example samples docs doc fixtures vendor third_party node_modules benches \
    benchmarks fuzz templates";
/// How far below a folder with no project of its own one is looked for, where nothing changed.
const DEEPEST: usize = 2;

/// One stack's way with one project. Commands start in the project's folder.
#[derive(Debug, Default, Clone, PartialEq)]
pub struct Recipe {
    /// Such as "Python (uv)".
    pub name: String,
    /// From the top of the repository. Empty for the top itself.
    pub folder: String,
    /// The host's programs that it cannot do without.
    pub tools: Vec<&'static str>,
    /// These have the network. They must bear running again on what they left.
    pub setup: Vec<String>,
    /// Removes what an earlier `setup` installed and no list names any more. Projects may share it.
    pub reset: Option<String>,
    pub setup_again: Vec<&'static str>,
    /// Empty where `setup` builds what a later commit's checks would not build again.
    pub setup_inputs: Vec<&'static str>,
    /// The runner, where the project declares nothing and `setup` is there for that alone.
    pub only_installs: Option<&'static str>,
    pub env: BTreeMap<&'static str, String>,
    /// Empty for a project with no tests. Whatever a test needs built from the source is built here.
    pub checks: Vec<String>,
    /// The same, with the project's test script run by its name. `checks` may spell out its steps.
    pub checks_by_name: Option<Vec<String>>,
    /// A file without which the project is not there yet, so that its commands do nothing.
    pub only_with: Option<String>,
    /// It serves only where no other stack finds tests.
    pub is_fallback: bool,
    /// Its checks reach the projects of its stack in folders below, as a workspace's do.
    pub reaches_below: bool,
    /// Its stack's place in the list.
    pub(super) stack: usize,
}

/// A repository's files, and the host that they are to be tested on.
pub struct Survey<'a> {
    pub top: &'a Path,
    pub files: &'a [String],
    pub host_has: &'a dyn Fn(&str) -> bool,
    /// The text of a file that is not as it is in `top`.
    pub edited: &'a dyn Fn(&str) -> Option<String>,
}

/// One folder of it. Paths are relative to that folder.
#[derive(Clone, Copy)]
pub(super) struct Folder<'a> {
    survey: &'a Survey<'a>,
    path: &'a str,
}

impl Survey<'_> {
    /// The nearest project with tests at or above `folder`, and those inside it that hold one of the
    /// `changed` paths. With no such project, those below `folder`. With no tests, the nearest project.
    pub fn recipes(&self, folder: &str, changed: &[String]) -> Vec<Recipe> {
        let has_tests = |recipe: &Recipe| !recipe.checks.is_empty();
        let above = Folder { survey: self, path: folder }.and_above().filter(|it| !is_in_tests(it.path));
        let above: Vec<_> = above.map(Folder::recipes).collect();
        let mut found = above.iter().find(|it| it.iter().any(has_tests)).cloned().unwrap_or_default();
        let outermost = found.first().map(|recipe| recipe.folder.clone());

        let is_changed = |folder: &str| changed.iter().any(|path| inside(folder, path).is_some());
        let below = self.folders_below(outermost.as_deref().unwrap_or(folder), changed).into_iter();
        for path in below.filter(|path| !is_in_tests(path) && (outermost.is_none() || is_changed(path))) {
            for recipe in (Folder { survey: self, path }).recipes().into_iter().filter(has_tests) {
                if !found.iter().any(|outer| outer.also_tests(&recipe)) {
                    found.push(recipe);
                }
            }
        }
        // A file between the projects may be one that all of them use.
        let is_covered = |path: &String| found.iter().any(|recipe| recipe.holds(path));
        if !changed.is_empty() && changed.iter().all(is_covered) {
            found.retain(|recipe| is_changed(&recipe.folder));
        }
        std::iter::once(found).chain(above).find(|recipes| !recipes.is_empty()).unwrap_or_default()
    }

    /// The projects with tests that hold one of the `changed` paths, and that none of `tested` reaches.
    pub fn touched(&self, tested: &[Recipe], changed: &[String]) -> Vec<Recipe> {
        let mut found = self.recipes("", changed);
        let all = found.clone();
        found.retain(|recipe| {
            // A path belongs to the innermost project.
            let is_inner = |it: &&Recipe| it.folder != recipe.folder && recipe.holds(&it.folder);
            let is_own = |path: &String| {
                recipe.holds(path) && !all.iter().chain(tested).filter(is_inner).any(|it| it.holds(path))
            };
            recipe.is_beyond(tested) && changed.iter().any(is_own)
        });
        found
    }

    pub(super) fn folder<'a>(&'a self, path: &'a str) -> Folder<'a> {
        Folder { survey: self, path }
    }

    /// A project of another survey, as this one sees it.
    pub fn version_of(&self, recipe: &Recipe) -> Option<Recipe> {
        let found = ALL[recipe.stack].recipe(Folder { survey: self, path: &recipe.folder })?;
        Some(Recipe { folder: recipe.folder.clone(), stack: recipe.stack, ..found })
    }

    pub(super) fn folders_below(&self, folder: &str, changed: &[String]) -> BTreeSet<&str> {
        let ways = changed.iter().flat_map(|path| Path::new(path).ancestors());
        let changed: BTreeSet<_> = ways.filter_map(|path| inside(folder, path.to_str()?)).collect();
        let is_near = |inner: &str| {
            (inner.split('/').count() <= DEEPEST || changed.contains(inner)) && is_own_folder(inner)
        };
        let folders = self.files.iter().filter_map(|file| Some(file.rsplit_once('/')?.0));
        folders.filter(|path| inside(folder, path).is_some_and(is_near)).collect()
    }
}

pub(super) fn is_own_folder(path: &str) -> bool {
    path.split('/').all(|name| name.is_empty() || !(among(ASIDE, name) || name.starts_with('.')))
}

pub(super) fn is_in_tests(path: &str) -> bool {
    path.split('/').any(|name| among(TEST_FOLDERS, name))
}

/// What is left of `path`, if it lies in `folder`.
pub fn inside<'p>(folder: &str, path: &'p str) -> Option<&'p str> {
    if folder.is_empty() { Some(path) } else { path.strip_prefix(folder)?.strip_prefix('/') }
}

impl<'a> Folder<'a> {
    pub(super) fn recipes(self) -> Vec<Recipe> {
        let found = ALL
            .iter()
            .enumerate()
            .filter_map(|(stack, it)| Some(Recipe { folder: self.path.into(), stack, ..it.recipe(self)? }));
        let (fallbacks, mut recipes): (Vec<_>, Vec<_>) = found.partition(|it| it.is_fallback);
        if recipes.iter().all(|recipe| recipe.checks.is_empty()) {
            recipes.extend(fallbacks.into_iter().take(1));
        } else {
            recipes.retain(|recipe| !recipe.checks.is_empty());
        }
        recipes
    }

    /// Itself, and each folder above it up to the top.
    pub fn and_above(self) -> impl Iterator<Item = Self> {
        let paths = Path::new(self.path).ancestors().filter_map(Path::to_str);
        paths.map(move |path| Self { path, ..self })
    }

    /// `command`, made to run in `outer`, which is this folder or one above it.
    pub fn run_in(self, outer: Self, command: &str) -> String {
        match inside(outer.path, self.path).filter(|_| outer.path != self.path) {
            Some(inner) => format!("(cd {} && {command})", vec![".."; inner.split('/').count()].join("/")),
            None => command.into(),
        }
    }

    /// At any depth.
    pub fn files(self) -> impl Iterator<Item = &'a str> + Clone {
        self.survey.files.iter().filter_map(move |file| inside(self.path, file))
    }

    pub fn has(self, path: &str) -> bool {
        self.files().any(|file| file == path)
    }

    /// Empty if it is missing, or no text.
    pub fn text(self, path: &str) -> String {
        let path = Path::new(self.path).join(path);
        (self.survey.edited)(&path.to_string_lossy()).unwrap_or_else(|| {
            let file = self.survey.top.join(path);
            if file.is_file() { read_text(&file, 4).unwrap_or_default() } else { String::new() }
        })
    }

    /// Only a patch brings it, and a part of that patch may not.
    pub fn is_new(self, path: &str) -> bool {
        self.survey.top.join(self.path).join(path).symlink_metadata().is_err()
    }

    /// Null if it is missing or broken.
    pub fn json(self, path: &str) -> Value {
        serde_json::from_str(&self.text(path)).unwrap_or_default()
    }

    pub fn toml(self, path: &str) -> Value {
        toml::from_str(&self.text(path)).unwrap_or_default()
    }

    pub fn host_has(self, program: &str) -> bool {
        (self.survey.host_has)(program)
    }
}

/// `command`, made to do nothing where `file` is missing.
pub(super) fn if_there(file: &str, command: &str) -> String {
    format!("if [ -e {} ]; then {command}; fi", quoted(file))
}

pub fn is_test_file(path: &str) -> bool {
    super::Place::new(path, false, None).kind() == Some(crate::facts::Kind::Test)
}

/// `command`, made to run in a folder of the repository.
pub fn in_folder(folder: &str, command: &str) -> String {
    match folder {
        "" => command.into(),
        folder if folder.starts_with('-') => format!("cd ./{} && {command}", quoted(folder)),
        folder => format!("cd {} && {command}", quoted(folder)),
    }
}

impl Recipe {
    /// Nothing tells what a fallback reaches, so it is taken to reach all that lies in its folder.
    pub(super) fn also_tests(&self, inner: &Self) -> bool {
        let reaches =
            self.is_fallback || inner.is_fallback || (self.reaches_below && self.stack == inner.stack);
        reaches && self.holds(&inner.folder)
    }

    /// One of its commands, made to start at the top.
    fn placed(&self, command: &str) -> String {
        let command = in_folder(&self.folder, command);
        match &self.only_with {
            Some(file) => if_there(&Path::new(&self.folder).join(file).to_string_lossy(), &command),
            None => command,
        }
    }

    pub fn holds(&self, path: &str) -> bool {
        inside(&self.folder, path).is_some()
    }

    /// It has tests, and the checks of `others` do not run them.
    pub fn is_beyond(&self, others: &[Self]) -> bool {
        let is_same = |it: &Self| {
            it.folder == self.folder && (it.stack == self.stack || it.is_fallback || self.is_fallback)
        };
        let mut testing = others.iter().filter(|it| !it.checks.is_empty());
        !self.checks.is_empty() && !testing.any(|it| is_same(it) || it.also_tests(self))
    }

    /// Drops a `setup` that the user's own test commands have no use for.
    pub fn trim_for(&mut self, commands: &[String]) {
        if self.only_installs.is_some_and(|runner| !commands.iter().any(|it| it.contains(runner))) {
            (self.setup, self.setup_again) = Default::default();
        }
    }

    /// "Python (uv) in api/"
    pub fn title(&self) -> String {
        if self.folder.is_empty() { self.name.clone() } else { format!("{} in {}/", self.name, self.folder) }
    }
}

/// The task keys that give these projects their tools and dependencies.
pub fn environment(recipes: &[Recipe], more_tools: &[String]) -> Map<String, Value> {
    let tools = recipes.iter().flat_map(|recipe| recipe.tools.iter().copied());
    let tools: IndexSet<&str> =
        more_tools.iter().map(String::as_str).chain(tools.map(|it| it as &str)).collect();
    let inputs: IndexSet<_> = recipes.iter().flat_map(|recipe| &recipe.setup_again).collect();
    let installing: Vec<_> = recipes.iter().filter(|recipe| !recipe.setup.is_empty()).collect();
    let setups = installing.iter().map(|recipe| match recipe.placed(&recipe.setup.join(" &&\n")) {
        script if installing.len() > 1 => format!("({script})"),
        script => script,
    });
    let resets: IndexSet<_> = installing.iter().filter_map(|recipe| recipe.reset.clone()).collect();
    let setups = resets.into_iter().chain(setups);
    let is_shared = installing.iter().all(|recipe| !recipe.setup_inputs.is_empty());
    let shared_by: IndexSet<_> =
        installing.iter().filter(|_| is_shared).flat_map(|it| &it.setup_inputs).collect();
    let env: BTreeMap<_, _> = recipes.iter().flat_map(|recipe| &recipe.env).collect();
    let keys = [
        ("tools", json!(tools)),
        ("env", json!(env)),
        ("setup", json!(setups.collect::<Vec<_>>().join(" &&\n"))),
        ("setup_inputs", json!(shared_by)),
        ("setup_again", json!(inputs)),
    ];
    let is_empty = |value: &Value| [json!([]), json!({}), json!("")].contains(value);
    keys.into_iter().filter(|(_, value)| !is_empty(value)).map(|(key, value)| (key.into(), value)).collect()
}

/// The commands that test these projects.
pub fn checks(recipes: &[Recipe]) -> Vec<String> {
    recipes.iter().flat_map(|recipe| recipe.checks.iter().map(|check| recipe.placed(check))).collect()
}
