//! The commands that test an instance: the row's own where it has them, else the harness's.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::{Value, json};

use super::harness::{self, WORKDIR};
use super::instance::Instance;
use super::rows::Row;
use super::sets::Set;
use crate::error::{Context, Problem, Result};

const START: &str = ">>>>> Start Test Output";
const END: &str = ">>>>> End Test Output";
const COMPILED: [&str; 7] =
    ["**/*.c", "**/*.cpp", "**/*.h", "**/*.pxd", "**/*.pxi", "**/*.pxi.in", "**/*.pyx"];

static INSTALLS: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"\bpip3? install\b|setup\.py (install|develop)"));
/// An install that copies the project, and so has to be repeated for the tests to see a patch.
static COPIES: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r#"setup\.py install|pip3? install( +(--?[^e ]\S*|[^-. ]\S*))*? +['"]?\./?(\[|['" ;&]|$)"#)
});
static APPLIES: LazyLock<Regex> = LazyLock::new(|| pattern(r#"^git apply .*<<-? *['"]?(\w+)"#));

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("a valid pattern")
}

#[derive(Default)]
pub struct Recipe {
    /// The row brought these commands, which expect bash and `/testbed`.
    pub is_own: bool,
    prepare: Vec<String>,
    /// What installs the project in its image.
    install: Vec<String>,
    /// Empty when it is not known.
    tests: Vec<String>,
}

impl Recipe {
    /// `command` replaces the test command. In a `checkout` of the user's own, any Python may be there.
    pub fn of(row: &Row, instance: &Instance, command: Option<&str>, checkout: bool) -> Result<Self> {
        let mut recipe = match Self::in_row(row, instance) {
            Ok(Some(own)) => own,
            Err(problem) if command.is_none() => return Err(problem),
            _ if checkout => Self { tests: vec![harness::in_checkout(instance)], ..Self::default() },
            _ => Self {
                prepare: harness::preparation(instance),
                tests: harness::in_image(instance).into_iter().collect(),
                ..Self::default()
            },
        };
        if let Some(command) = command {
            recipe.tests = vec![harness::with_targets(instance, command)];
        }
        if recipe.tests.is_empty() {
            let python = if instance.test_patch.contains(".py") { "" } else { harness::NOT_PYTHON };
            return Err(Problem::new(format!("how {} runs its tests is not known{python}", instance.repo))
                .help("say so with --test-command, or leave those rows out with --instance"));
        }
        if harness::knows(instance) {
            // Their images need no install, which keeps them fit for a machine with no network.
            recipe.install.clear();
            recipe.prepare.extend(harness::import_path(instance).filter(|_| recipe.is_own || !checkout));
        }
        if recipe.is_own || !checkout {
            recipe.prepare.splice(0..0, harness::activation(instance.set));
        }
        Ok(recipe)
    }

    fn in_row(row: &Row, instance: &Instance) -> Result<Option<Self>> {
        let mut recipe = if row.has("eval_script") {
            from_script(&row.required("eval_script")?, instance)?
        } else if instance.set == Set::Rebench {
            from_install_config(row, instance).context(|| "`install_config`")?
        } else if instance.set == Set::Live {
            Self { tests: row.commands("test_cmds")?, ..Self::default() }
        } else {
            return Ok(None);
        };
        // A report holds every test, however long the output. Two commands would write over each other's.
        let all = recipe.tests.join("\n");
        if all.split_whitespace().filter(|word| *word == "-rA").count() == 1
            && all.matches(" -rA").count() == 1
            && recipe.tests.iter().filter(|line| line.contains("pytest")).count() == 1
            && !all.contains("junit")
        {
            recipe.tests = vec![all.replace(" -rA", &format!(" {}", harness::PYTEST))];
        }
        Ok(Some(Self { is_own: true, ..recipe }))
    }

    pub fn script(&self) -> String {
        [&self.prepare[..], &self.tests].concat().join("\n")
    }

    /// The task's `setup` and `setup_again`. The harness installs before each run of the tests, with a network.
    pub fn setup(&self, instance: &Instance) -> Option<(String, Value)> {
        let script = |lines: &[String]| [&self.prepare[..], lines].concat().join("\n");
        if self.install.iter().any(|line| COPIES.is_match(&line.replace("--editable", "-e"))) {
            Some((script(&self.install), json!(["**"])))
        } else if !self.install.is_empty() {
            // The harness goes on after a failed install, since the image has one already.
            Some((script(&self.install) + "\nexit 0", json!(COMPILED)))
        } else {
            harness::rebuild(instance).map(|script| (script, json!(COMPILED)))
        }
    }
}

fn from_install_config(row: &Row, instance: &Instance) -> Result<Recipe> {
    let config = row.nested("install_config").ok_or_else(|| Problem::new("it is not a JSON object"))?;
    let mut tests = config.commands("test_cmd")?;
    let last = tests.pop().ok_or_else(|| Problem::new("it has no `test_cmd`"))?;
    tests.push(harness::with_targets(instance, &last));
    let (prepare, install) = (config.commands("eval_commands")?, config.commands("install")?);
    Ok(Recipe { prepare, install, tests, ..Recipe::default() })
}

/// Leaves out what veridiff does itself: laying the test patch over the tree, and taking it back.
fn from_script(script: &str, instance: &Instance) -> Result<Recipe> {
    let (mut recipe, mut lines) = (Recipe::default(), script.lines());
    let test_files = instance.test_files();
    while let Some(line) = lines.next().filter(|line| !line.contains(START)) {
        let words = shlex::split(line).unwrap_or_default();
        let words: Vec<&str> = words.iter().map(String::as_str).collect();
        if let Some(patch) = APPLIES.captures(line) {
            lines.find(|line| *line == &patch[1]);
            continue;
        }
        match words[..] {
            _ if line.trim().is_empty() || line.starts_with('#') => {}
            ["git", ..] | ["set", "-uxo", "pipefail"] | ["cd", WORKDIR] => {}
            ["source", "/opt/miniconda3/bin/activate"] | ["conda", "activate", "testbed"] => {}
            ["rm", ..] if test_files.iter().any(|file| words.contains(&&**file)) => {}
            _ if INSTALLS.is_match(line) => recipe.install.push(line.into()),
            _ => recipe.prepare.push(line.into()),
        }
    }
    recipe.tests = lines.take_while(|line| !line.contains(END)).map(String::from).collect();
    if recipe.tests.iter().all(|line| line.trim().is_empty()) || !script.contains(END) {
        return Err(Problem::new(format!("`eval_script` has no command between `{START}` and `{END}`"))
            .help("say how the tests run with --test-command"));
    }
    Ok(recipe)
}
