//! Installs a package with npm, pnpm or Yarn, and tests it.

use serde_json::Value;

use super::EXTENSIONS;
use crate::shell::{self, quoted};
use crate::stack::language::extension;
use crate::stack::recipe::{Folder, Recipe, in_folder, is_in_tests, is_own_folder, is_test_file};
use crate::stack::{among, expects_tests, words};

const LOCKS: [(&str, &str); 4] = [
    ("pnpm-lock.yaml", "pnpm"),
    ("pnpm-workspace.yaml", "pnpm"),
    ("package-lock.json", "npm"),
    ("yarn.lock", "yarn"),
];
pub(super) const INPUTS: &str = "package.json package-lock.json pnpm-lock.yaml pnpm-workspace.yaml yarn.lock";
const LINTERS: &str = "lint eslint xo standard prettier biome oxlint tslint jshint format";
const BUILDERS: &str =
    "build compile tsc tshy tsup babel rollup webpack esbuild unbuild microbundle generate";
const ONLINE: &str = "audit aud codecov coveralls";
/// For a package with no script for its tests.
const RUNNERS: [(&str, &str); 4] =
    [("vitest", "vitest run"), ("jest", "jest"), ("mocha", "mocha"), ("ava", "ava")];
/// How many test files are searched for what they import.
const MOST_READ: usize = 200;

pub fn recipe(folder: Folder) -> Option<Recipe> {
    let package = folder.json("package.json");
    if !package.is_object() {
        let is_near = |path: &&str| path.split_once('/').is_none_or(|(first, _)| among("test tests", first));
        let is_used = tests(folder).filter(is_near).any(|path| folder.text(path).contains("node:test"));
        let is_part = folder.and_above().any(|it| it.has("package.json"));
        return (is_used && !is_part).then(|| Recipe {
            name: "Node.js".into(),
            tools: vec!["node"],
            checks: vec!["node --test".into()],
            ..Recipe::default()
        });
    }
    let has_lock = |it: &Folder| LOCKS.iter().any(|(lock, _)| it.has(lock));
    let root = Some(folder).filter(has_lock).or_else(|| folder.and_above().find(|it| has_workspaces(*it)));
    let root = root.unwrap_or(folder);
    let manager = Manager::of(root);
    let needs = ["dependencies", "devDependencies"].iter().any(|key| package[key].is_object());
    let (checks, by_name) = checks(folder, &package, &manager);
    let mut recipe = Recipe {
        name: format!("Node.js ({})", manager.name),
        tools: vec!["node", "npm"],
        // Runners then neither watch for changes nor write snapshots.
        env: [("CI", "true".into())].into(),
        checks,
        checks_by_name: Some(by_name),
        reaches_below: has_workspaces(folder),
        ..Recipe::default()
    };
    if needs || has_workspaces(root) || manager.name != "npm" {
        recipe
            .setup
            .extend(manager.package().map(|it| format!("npm install --global --prefix ~/.local {it}")));
        recipe.setup.push(folder.run_in(root, manager.install()));
        recipe.setup_again.extend(INPUTS.split(' '));
        if !builds_on_install(root) {
            recipe.setup_inputs.extend(INPUTS.split(' ').chain([".npmrc", ".yarnrc*", ".yarn", "patches"]));
        }
    }
    Some(recipe)
}

/// Whether installing runs a script of the project's that does more than set up git's hooks.
fn builds_on_install(root: Folder) -> bool {
    let builds = |package: Value| {
        let hooks = "preinstall install postinstall prepublish prepare".split(' ');
        let mut steps = hooks.filter_map(|name| script(&package, name)).flat_map(|text| text.split("&&"));
        steps.any(|step| {
            !["husky", "lefthook", "git-hooks", "only-allow", "patch-package"]
                .iter()
                .any(|it| step.contains(it))
        })
    };
    let mut packages = root.files().filter(|path| shell::file_name(path) == "package.json");
    root.has("binding.gyp") || packages.any(|path| builds(root.json(path)))
}

fn has_workspaces(folder: Folder) -> bool {
    folder.text("pnpm-workspace.yaml").contains("packages")
        || !folder.json("package.json")["workspaces"].is_null()
}

fn tests<'a>(folder: Folder<'a>) -> impl Iterator<Item = &'a str> {
    let is_test = |path: &&str| among(EXTENSIONS, extension(path)) && is_test_file(path);
    folder.files().filter(is_test).take(MOST_READ)
}

struct Manager {
    name: &'static str,
    version: String,
}

impl Manager {
    fn of(root: Folder) -> Self {
        let package = root.json("package.json");
        let declared =
            package["packageManager"].as_str().and_then(|it| it.split('+').next()?.split_once('@'));
        let is_known = |(name, version): (&str, &str)| {
            let (_, name) = LOCKS.into_iter().find(|(_, known)| *known == name)?;
            Some(Self { name, version: version.into() })
        };
        declared.and_then(is_known).unwrap_or_else(|| {
            let (lock, name) = LOCKS.into_iter().find(|(lock, _)| root.has(lock)).unwrap_or(("", "npm"));
            let text = root.text(lock);
            let format = text.strip_prefix("lockfileVersion: ").unwrap_or_default().trim_start_matches('\'');
            let version = match name {
                "yarn" if text.contains("__metadata:") => "4",
                "yarn" => "1",
                _ if format.starts_with('5') => "7",
                _ if format.starts_with('6') => "8",
                _ => "10",
            };
            Self { name, version: version.into() }
        })
    }

    fn is_classic_yarn(&self) -> bool {
        self.name == "yarn" && self.version.starts_with('1')
    }

    /// The host's own is most often a shim that would download this.
    fn package(&self) -> Option<String> {
        let name =
            if self.name == "yarn" && !self.is_classic_yarn() { "@yarnpkg/cli-dist" } else { self.name };
        (name != "npm").then(|| quoted(&format!("{name}@{}", self.version)))
    }

    /// Each follows the lock file where that is up to date, and does not fail where it is not. All that
    /// they leave is kept, and what lies in the clone may be copied for each sandbox.
    fn install(&self) -> &'static str {
        match self.name {
            "npm" => "npm install --no-save --no-audit --no-fund && npm cache clean --force",
            "pnpm" => "pnpm install --no-frozen-lockfile --store-dir ~/.pnpm-store",
            _ if self.is_classic_yarn() => "yarn install --pure-lockfile",
            _ => "yarn install --no-immutable",
        }
    }

    fn exec(&self, command: &str) -> String {
        match self.name {
            _ if command.split(' ').next().is_some_and(|first| among("npm npx pnpm yarn node", first)) => {
                command.into()
            }
            "npm" => format!("npx {command}"),
            "pnpm" => format!("pnpm exec {command}"),
            _ => format!("yarn {command}"),
        }
    }

    /// Runs a script in each package of a workspace that has it.
    fn in_each(&self, script: &str) -> String {
        match self.name {
            "pnpm" => format!("pnpm -r run {script}"),
            // In the order of their needs, one that fails stops the rest.
            "yarn" if !self.is_classic_yarn() && script == "test" => {
                "yarn workspaces foreach -A run test".into()
            }
            "yarn" if !self.is_classic_yarn() => format!("yarn workspaces foreach -At run {script}"),
            _ => format!("npm run {script} --workspaces --if-present"),
        }
    }
}

fn script<'a>(package: &'a Value, name: &str) -> Option<&'a str> {
    package["scripts"][name].as_str().filter(|text| !text.contains("no test specified"))
}

/// With the test script split into its steps, and with it called by its name.
fn checks(folder: Folder, package: &Value, manager: &Manager) -> (Vec<String>, Vec<String>) {
    let members = folder.files().filter(|path| path.ends_with("/package.json"));
    let members: Vec<_> = if has_workspaces(folder) { members.collect() } else { Vec::new() };
    let some_member_has = |name| members.iter().any(|path| script(&folder.json(path), name).is_some());
    let by_script = ["test", "test:unit", "tests"].into_iter().find(|name| script(package, name).is_some());
    let by_runner = RUNNERS.iter().find(|(runner, _)| package["devDependencies"][runner].is_string());
    let whole = match (by_script, by_runner) {
        (Some(name), _) => {
            vec![format!("{} {}{name}", manager.name, if name == "test" { "" } else { "run " })]
        }
        // Before Yarn 4, `foreach` is a plugin.
        _ if some_member_has("test") && manager.name == "yarn" && manager.version.starts_with(['2', '3']) => {
            let tested = members.iter().filter(|path| script(&folder.json(path), "test").is_some());
            let homes = tested.filter_map(|path| path.strip_suffix("/package.json"));
            let own = homes.filter(|home| is_own_folder(home) && !is_in_tests(home));
            own.map(|home| in_folder(home, "yarn test")).collect()
        }
        _ if some_member_has("test") => vec![manager.in_each("test")],
        (_, Some((_, command))) => vec![manager.exec(command)],
        _ if tests(folder).any(|path| folder.text(path).contains("node:test")) => vec!["node --test".into()],
        _ => return Default::default(),
    };
    let split = by_script.and_then(|name| apart_from_linters(package, name, manager));
    // What `setup` built is the baseline's, and so would pass whatever the change does.
    let builds_itself = by_script.is_some_and(|name| {
        steps(package, name).iter().any(|step| words(step).iter().any(|word| word == "build"))
    });
    let is_unbuilt = |path: &&str| !unbuilt_folders(folder, path, &folder.json(path)).is_empty();
    let builds = |text: &str| words(text).iter().any(|word| among(BUILDERS, word));
    let on_install =
        ["prepare", "postinstall"].into_iter().find(|name| script(package, name).is_some_and(builds));
    let is_needed =
        on_install.is_some() || tests_use_a_build(folder, package) || members.iter().any(is_unbuilt);
    let by_name = ["build", "compile", "prepare"].into_iter().find(|name| script(package, name).is_some());
    let build = match on_install.or(by_name) {
        _ if !is_needed || builds_itself => None,
        None | Some("prepare") if on_install.is_none() && some_member_has("build") => {
            Some(manager.in_each("build"))
        }
        own => own.map(|name| format!("{} run {name}", manager.name)),
    };
    let after_build = |tests: &[String]| build.iter().chain(tests).cloned().collect();
    (after_build(split.as_ref().unwrap_or(&whole)), after_build(&whole))
}

/// The commands that a script and its hooks chain with `&&`.
fn steps<'a>(package: &'a Value, name: &str) -> Vec<&'a str> {
    let texts = ["pre", "", "post"].into_iter().filter_map(|when| script(package, &format!("{when}{name}")));
    texts.flat_map(|text| text.split("&&")).map(str::trim).collect()
}

/// A linter or a suite that comes first, and is red, would keep tests from running. So each step becomes a check.
/// A step that only talks to a server is left out.
fn apart_from_linters(package: &Value, name: &str, manager: &Manager) -> Option<Vec<String>> {
    let steps = steps(package, name);
    let lints = |step: &&str| words(step).iter().any(|word| among(LINTERS, word));
    let stands_alone = |step: &&str| {
        let first = step.split(' ').next().unwrap_or_default();
        !first.contains(['=', '/'])
            && !among("cd export set echo sh bash make rm cp mkdir", first)
            && !step.contains([';', '|', '$', '(', '\n'])
            && step.matches(['"', '\'']).count().is_multiple_of(2)
    };
    let tests = |step: &&str| shell::parse(step).iter().any(expects_tests);
    let last_test = steps.iter().rposition(tests)?;
    let is_online = |step: &&str| words(step).iter().any(|word| among(ONLINE, word));
    let offline =
        || steps.iter().enumerate().filter(|(at, step)| *at <= last_test || !is_online(step)).map(|it| it.1);
    let is_in_the_way =
        steps[..last_test].iter().any(|step| lints(step) || tests(step)) || offline().count() < steps.len();
    (is_in_the_way && offline().all(stands_alone)).then(|| offline().map(|step| manager.exec(step)).collect())
}

/// The folders that a package is entered through, and that hold no file yet. `path` is its `package.json`.
fn unbuilt_folders(folder: Folder, path: &str, package: &Value) -> Vec<String> {
    let entries = ["main", "module", "exports", "bin"].map(|key| package[key].to_string()).concat();
    let folders =
        entries.split('"').filter_map(|entry| Some(entry.trim_start_matches("./").split_once('/')?.0));
    let home = path.trim_end_matches("package.json");
    let is_empty = |name: &&str| {
        let start = format!("{home}{name}/");
        among("dist lib build out cjs esm es", name) && !folder.files().any(|file| file.starts_with(&start))
    };
    folders.filter(is_empty).map(String::from).collect()
}

fn tests_use_a_build(folder: Folder, package: &Value) -> bool {
    let unbuilt = unbuilt_folders(folder, "package.json", package);
    let mut signs: Vec<_> = unbuilt.iter().map(|name| format!("{name}/")).collect();
    signs.extend(unbuilt.iter().flat_map(|name| [format!("/{name}'"), format!("/{name}\"")]));
    if !unbuilt.is_empty() {
        let itself = ["..", "../", "../..", "../../", package["name"].as_str().unwrap_or("..")];
        let imports =
            itself.into_iter().flat_map(|name| ["from ", "require(", "import("].map(|how| (how, name)));
        signs.extend(imports.flat_map(|(how, name)| [format!("{how}'{name}'"), format!("{how}\"{name}\"")]));
    }
    signs.extend((!folder.files().any(|file| file.starts_with("dist/"))).then(|| "./dist/".into()));
    let mut texts =
        tests(folder).map(|path| folder.text(path)).chain([package["scripts"]["test"].to_string()]);
    texts.any(|text| signs.iter().any(|sign| text.contains(sign)))
}
