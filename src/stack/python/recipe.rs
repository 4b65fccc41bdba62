//! Installs a Python project with pip, uv or Poetry, and tests it.

use serde_json::Value;

use crate::sandbox::paths::HOME;
use crate::shell::quoted;
use crate::stack::recipe::{Folder, Recipe, if_there};
use crate::stack::{among, ini_sections, words};

const PROJECT_FILES: &str =
    "pyproject.toml setup.py setup.cfg requirements.txt tox.ini pytest.ini manage.py Pipfile";
pub(super) const INPUTS: &str = "pyproject.toml setup.py setup.cfg *requirements*.txt requirements/*.txt uv.lock poetry.lock \
    tox.ini Pipfile";
/// An editable install does not follow a change to these.
const COMPILED: &str = "*.c *.h *.cc *.cpp *.pyx *.pxd *.rs";
/// What the dependencies of tests are called. A project that has none of these keeps them with the rest.
const FOR_TESTS: &str = "test tests testing";
const FOR_WORK: &str = "dev devel develop development";
/// Words in pytest's settings, and the plugin that it refuses to start without.
const PLUGINS: [(&str, &str); 5] = [
    ("--cov", "pytest-cov"),
    ("asyncio_mode", "pytest-asyncio"),
    ("--numprocesses", "pytest-xdist"),
    ("-n auto", "pytest-xdist"),
    ("--timeout", "pytest-timeout"),
];
/// Outside the clone, so that it is never copied with it.
const VENV: &str = "python3 -m venv ~/venv";

pub fn recipe(folder: Folder) -> Option<Recipe> {
    let is_near = |path: &str| path.split_once('/').is_none_or(|(first, _)| among("test tests", first));
    let is_marked = |it: Folder| it.files().any(|path| among(PROJECT_FILES, path));
    // Tests alone make a project, unless they lie in one.
    let is_bare =
        || folder.files().any(|path| is_near(path) && is_test(path)) && !folder.and_above().any(is_marked);
    if !is_marked(folder) && !is_bare() {
        return None;
    }
    let project = folder.toml("pyproject.toml");
    let is_uv = |it: Folder| it.has("uv.lock") || it.toml("pyproject.toml")["tool"]["uv"].is_object();
    let mut recipe = if project["project"].is_object() && folder.and_above().any(is_uv) {
        with_uv(folder, &project)
    } else if folder.has("poetry.lock") || project["tool"]["poetry"].is_object() {
        with_poetry(folder, &project)
    } else {
        with_pip(folder, &project)
    };
    let path = format!("{HOME}/venv/bin:{HOME}/.local/bin:/usr/local/bin:/usr/bin:/bin");
    recipe.env.insert("PATH", path);
    // With `~`, it would do harm to someone who tries the command in their own shell.
    recipe.reset = Some(format!("rm -rf {HOME}/venv"));
    recipe.setup_again.extend(INPUTS.split(' '));
    if is_package(folder, &project) {
        let is_there = |glob: &&str| folder.files().any(|path| path.ends_with(&glob[1..]));
        recipe.setup_again.extend(COMPILED.split(' ').filter(is_there));
    } else if folder.files().any(|path| path.starts_with("src/") && path.ends_with(".py")) {
        recipe.env.insert("PYTHONPATH", "src".into());
    }
    recipe.setup_inputs = [&recipe.setup_again[..], &["*constraints*.txt", "*requirements*.in"]].concat();
    recipe.checks.extend(check(folder));
    recipe.reaches_below = !pytest_settings(folder).contains("testpaths");
    Some(recipe)
}

fn is_test(path: &str) -> bool {
    let stem = crate::shell::file_name(path).strip_suffix(".py").unwrap_or_default();
    stem.starts_with("test_") || stem.ends_with("_test") || among("test tests", stem)
}

fn check(folder: Folder) -> Option<String> {
    let tests: Vec<_> = folder.files().filter(|path| is_test(path)).collect();
    let settings = pytest_settings(folder);
    if tests.is_empty() && !settings.contains("python_files") && !settings.contains("--doctest") {
        return None;
    }
    if folder.has("manage.py") && !settings.contains("DJANGO_SETTINGS_MODULE") {
        return Some("python3 manage.py test".into());
    }
    // pytest does not look into a file that is called just `tests.py`.
    let is_bare = |path: &&str| among("test.py tests.py", crate::shell::file_name(path));
    let named = tests.iter().filter(|_| tests.iter().all(is_bare) && !settings.contains("python_files"));
    let named: String = named.map(|path| format!(" {}", quoted(path))).collect();
    Some(format!("python3 -m pytest --continue-on-collection-errors{named}"))
}

fn pytest_settings(folder: Folder) -> String {
    let sections = ["pytest", "tool:pytest"].map(String::from);
    let from_ini = ["pytest.ini", "tox.ini", "setup.cfg"].map(|name| {
        let text = folder.text(name);
        ini_sections(&text, &sections).into_iter().map(|range| &text[range]).collect::<String>()
    });
    format!("{}{}", folder.toml("pyproject.toml")["tool"]["pytest"], from_ini.concat())
}

/// The runner, which a project may take for granted.
fn runner(folder: Folder) -> Vec<String> {
    let settings = pytest_settings(folder);
    let plugins = PLUGINS.iter().filter(|(word, _)| settings.contains(word)).map(|(_, plugin)| *plugin);
    std::iter::once("pytest").chain(plugins).map(String::from).collect()
}

fn is_package(folder: Folder, project: &Value) -> bool {
    let has_sources = folder.files().any(|path| path.starts_with("src/"));
    folder.has("setup.py")
        || project["build-system"].is_object()
        || (project["project"].is_object() && has_sources)
}

fn keys(table: &Value) -> Vec<&str> {
    table.as_object().into_iter().flatten().map(|(name, _)| name.as_str()).collect()
}

fn strings(list: &Value) -> impl Iterator<Item = String> {
    list.as_array().into_iter().flatten().filter_map(Value::as_str).map(String::from)
}

/// Those of the names that stand for the dependencies of tests.
fn for_tests<'a>(names: &[&'a str]) -> Vec<&'a str> {
    let called = |list| names.iter().copied().filter(|name| among(list, name)).collect::<Vec<_>>();
    Some(called(FOR_TESTS)).filter(|names| !names.is_empty()).unwrap_or_else(|| called(FOR_WORK))
}

fn options(option: &str, values: &[&str]) -> String {
    values.iter().map(|value| format!(" {option} {}", quoted(value))).collect()
}

/// A recipe that has `manager`, and the words that start it. One that the host lacks comes from the index.
fn managed_by(manager: &'static str, name: &str, folder: Folder) -> (Recipe, String) {
    let recipe = Recipe { name: format!("Python ({name})"), ..Recipe::default() };
    if folder.host_has(manager) {
        let tools = [manager, "python3"].into_iter().filter(|tool| folder.host_has(tool)).collect();
        return (Recipe { tools, ..recipe }, manager.into());
    }
    let setup = vec![format!("python3 -m venv ~/{manager} && ~/{manager}/bin/pip install -q {manager}")];
    (Recipe { tools: vec!["python3"], setup, ..recipe }, format!("~/{manager}/bin/{manager}"))
}

fn with_uv(folder: Folder, project: &Value) -> Recipe {
    let (mut recipe, uv) = managed_by("uv", "uv", folder);
    let mut wanted = options("--extra", &for_tests(&keys(&project["project"]["optional-dependencies"])));
    wanted += &options("--group", &for_tests(&keys(&project["dependency-groups"])));
    if project["tool"]["uv"]["workspace"].is_object() {
        wanted += " --all-packages";
    }
    recipe.setup.push(format!(
        "UV_PROJECT_ENVIRONMENT=~/venv {uv} sync --no-cache --inexact --compile-bytecode{wanted}"
    ));
    recipe.setup.push(format!("{uv} pip install --no-cache --python ~/venv {}", runner(folder).join(" ")));
    recipe
}

fn with_poetry(folder: Folder, project: &Value) -> Recipe {
    let (mut recipe, poetry) = managed_by("poetry", "Poetry", folder);
    let settings = &project["tool"]["poetry"];
    let extras = [keys(&settings["extras"]), keys(&project["project"]["optional-dependencies"])].concat();
    let mut wanted = options("--extras", &for_tests(&extras));
    wanted += &options("--with", &for_tests(&keys(&settings["group"])));
    let install = format!("VIRTUAL_ENV=~/venv {poetry} install --no-interaction --compile");
    recipe.setup.push(VENV.into());
    // An application has no package of its own to install.
    recipe.setup.push(format!("{{ {install}{wanted} || {install}{wanted} --no-root; }}"));
    recipe.setup.push(format!("pip install {}", runner(folder).join(" ")));
    recipe
}

fn with_pip(folder: Folder, project: &Value) -> Recipe {
    let mut wanted = Vec::new();
    if is_package(folder, project) {
        let extras = extras(folder, project).join(",");
        wanted.push(format!(
            "-e {}",
            if extras.is_empty() { ".".into() } else { quoted(&format!(".[{extras}]")) }
        ));
    } else {
        let optional = &project["project"]["optional-dependencies"];
        let lists = for_tests(&keys(optional)).into_iter().map(|extra| &optional[extra]);
        wanted.extend(
            lists.chain([&project["project"]["dependencies"]]).flat_map(strings).map(|it| quoted(&it)),
        );
    }
    let groups = for_tests(&keys(&project["dependency-groups"]));
    wanted.extend(groups.iter().map(|group| format!("--group {}", quoted(group))));
    wanted.extend(of_test_environments(folder, project).iter().map(|it| quoted(it)));

    let (runner, files) = (runner(folder), requirement_files(folder));
    let declares_nothing = wanted.is_empty() && files.is_empty() && runner.len() == 1;
    wanted.extend(runner);
    let mut setup = vec![VENV.to_string()];
    setup.extend((!groups.is_empty()).then(|| "~/venv/bin/pip install 'pip>=25.1'".into()));
    // Each by itself, since a file with hashes bears nothing beside it.
    setup.extend(files.iter().map(|file| {
        let install = format!("~/venv/bin/pip install -r {}", quoted(file));
        if folder.is_new(file) { if_there(file, &install) } else { install }
    }));
    setup.push(format!("~/venv/bin/pip install {}", wanted.join(" ")));
    if declares_nothing {
        setup = vec![format!("{{ python3 -m pytest --version || {{ {}; }}; }}", setup.join(" && "))];
    }
    let only_installs = declares_nothing.then_some("pytest");
    Recipe { name: "Python (pip)".into(), tools: vec!["python3"], setup, only_installs, ..Recipe::default() }
}

fn extras(folder: Folder, project: &Value) -> Vec<String> {
    // pip passes over an extra that does not exist, so for setuptools a mention is enough.
    let older = folder.text("setup.py") + &folder.text("setup.cfg");
    let mentioned = older.split_once("extras_require").map(|(_, rest)| words(rest)).unwrap_or_default();
    let mut declared = keys(&project["project"]["optional-dependencies"]);
    declared.extend(mentioned.iter().map(String::as_str));
    let mut extras: Vec<_> = for_tests(&declared).into_iter().map(String::from).collect();
    extras.extend(tox_list(folder, "extras"));
    extras.sort();
    extras.dedup();
    extras
}

/// `requirements.txt`, and the likes of `requirements-dev.txt`, `test_requirements.txt` and `requirements/tests.txt`.
fn requirement_files<'a>(folder: Folder<'a>) -> Vec<&'a str> {
    let qualified = |list: &str| -> Vec<&'a str> {
        let fits = |path: &&str| {
            let mut words = words(path);
            let is_list = path.ends_with(".txt") && words.iter().any(|word| word == "requirements");
            words.retain(|word| !among("requirements txt", word));
            is_list && !words.is_empty() && words.iter().all(|word| among(list, word))
        };
        folder.files().filter(fits).collect()
    };
    let mut files =
        Some(qualified(FOR_TESTS)).filter(|it| !it.is_empty()).unwrap_or_else(|| qualified(FOR_WORK));
    files.extend(folder.files().find(|path| *path == "requirements.txt"));
    files.extend(qualified("base common"));
    files
}

/// What tox, Hatch, PDM or Pipenv would install for the tests.
fn of_test_environments(folder: Folder, project: &Value) -> Vec<String> {
    let environments = &project["tool"]["hatch"]["envs"];
    let hatch = ["hatch-test", "test", "default"]
        .map(|name| &environments[name])
        .into_iter()
        .find(|it| it.is_object());
    let lists = hatch.into_iter().flat_map(|it| [&it["dependencies"], &it["extra-dependencies"]]);
    let (pdm, pipfile) = (&project["tool"]["pdm"]["dev-dependencies"], folder.toml("Pipfile"));
    let lists = lists.chain(for_tests(&keys(pdm)).into_iter().map(|group| &pdm[group]));
    let by_pipenv =
        ["packages", "dev-packages"].into_iter().filter_map(|key| pipfile[key].as_object()).flatten();
    let by_pipenv = by_pipenv.filter_map(|(name, version)| {
        Some(format!(
            "{name}{}",
            Some(version.as_str().or(version["version"].as_str())?).filter(|it| *it != "*").unwrap_or("")
        ))
    });
    let all = lists.flat_map(strings).chain(by_pipenv).chain(tox_list(folder, "deps"));
    all.filter(|it| !it.contains('{') && !it.starts_with('-')).collect()
}

/// The entries of a key of `[testenv]` that hold for every environment.
fn tox_list(folder: Folder, key: &str) -> Vec<String> {
    let text = folder.text("tox.ini");
    let section = text.lines().skip_while(|line| line.trim() != "[testenv]").skip(1);
    let mut lines = section.take_while(|line| !line.starts_with('['));
    let Some(first) = lines.find_map(|line| line.strip_prefix(key)?.trim_start().strip_prefix('=')) else {
        return Vec::new();
    };
    let entries = std::iter::once(first).chain(lines.take_while(|line| line.starts_with([' ', '\t'])));
    let entries = entries.filter_map(|entry| entry.split('#').next()).map(str::trim);
    let is_plain = |entry: &&str| entry.starts_with(char::is_alphanumeric) && !entry.contains([':', '{']);
    entries.filter(is_plain).map(String::from).collect()
}
