//! How the official harness (swebench 4.1.0) names its images and tests each Python repository.

use serde_json::{Value, json};

use super::instance::Instance;
use crate::exchange::draft::quoted;

pub const WORKDIR: &str = "/testbed";
pub const TEST_TIMEOUT: &str = "30m";
pub const COMPILED: [&str; 6] = ["**/*.c", "**/*.cpp", "**/*.h", "**/*.pxd", "**/*.pxi", "**/*.pyx"];

const PYTEST: &str = "-rA --junitxml=\"$VERIDIFF_JUNIT\"";
const ACTIVATE: &str = "[ ! -d /opt/miniconda3/envs/testbed ] || . /opt/miniconda3/bin/activate testbed";
/// Files of a test patch that are data, and are not handed to the test runner.
const DATA: [&str; 11] =
    [".json", ".png", "csv", ".txt", ".md", ".jpg", ".jpeg", ".pkl", ".yml", ".yaml", ".toml"];
const PLAIN_PYTEST: [&str; 15] = [
    "astropy/astropy",
    "marshmallow-code/marshmallow",
    "matplotlib/matplotlib",
    "mwaskom/seaborn",
    "pallets/flask",
    "psf/requests",
    "pvlib/pvlib-python",
    "pydata/xarray",
    "pydicom/pydicom",
    "pylint-dev/astroid",
    "pylint-dev/pylint",
    "pytest-dev/pytest",
    "pyvista/pyvista",
    "scikit-learn/scikit-learn",
    "sqlfluff/sqlfluff",
];

pub fn image(namespace: &str, id: &str) -> String {
    // Image names allow no double underscore there.
    let id = id.to_lowercase().replace("__", "_1776_");
    format!("{}/sweb.eval.x86_64.{id}:latest", namespace.trim_end_matches('/'))
}

/// The official images activate their environment in root's `.bashrc`, which no agent here reads.
pub fn environment() -> Value {
    let system = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
    json!({ "PATH": format!("/opt/miniconda3/envs/testbed/bin:/opt/miniconda3/bin:{system}") })
}

/// The script that tests an instance in an image built as the official ones are.
pub fn script_in_image(instance: &Instance, command: Option<&str>) -> Option<String> {
    let mut lines = vec![ACTIVATE.to_owned()];
    let version = version(instance);
    // The harness installs these as copies, again before each test run. This needs no network.
    if instance.repo == "psf/requests" || (instance.repo == "django/django" && version < (3, 0)) {
        lines.push("export PYTHONPATH=$PWD".into());
    }
    if instance.repo == "django/django" && ((1, 7)..(4, 0)).contains(&version) {
        lines.push(if version >= (3, 0) {
            "sed -i '/en_US.UTF-8/s/^# //' /etc/locale.gen && locale-gen".into()
        } else {
            "export PYTHONIOENCODING=utf8".into()
        });
        lines.push("export LANG=en_US.UTF-8 LANGUAGE=en_US:en LC_ALL=en_US.UTF-8".into());
    }
    let official = match instance.repo.as_str() {
        "django/django" => Some(format!("./tests/runtests.py {}", django_options(instance))),
        "sympy/sympy" => {
            Some("PYTHONWARNINGS=ignore::UserWarning,ignore::SyntaxWarning bin/test -C --verbose".into())
        }
        "sphinx-doc/sphinx" => Some(format!("tox --current-env -epy39 -v -- {PYTEST}")),
        repo => PLAIN_PYTEST.contains(&repo).then(|| format!("pytest {PYTEST}")),
    };
    lines.push(with_targets(instance, command.or(official.as_deref())?));
    Some(lines.join("\n"))
}

/// The command that tests a checkout of the user's own, with whatever Python is there.
pub fn script_in_checkout(instance: &Instance, command: Option<&str>) -> String {
    let usual = match instance.repo.as_str() {
        "django/django" => format!("PYTHONPATH=$PWD python3 tests/runtests.py {}", django_options(instance)),
        _ => format!("python3 -m pytest {PYTEST}"),
    };
    with_targets(instance, command.unwrap_or(&usual))
}

/// A `setup` for the repositories with C extensions. The image is built already, so its first run does
/// nothing; `setup_again` then rebuilds for a patch that touches [`COMPILED`] files.
pub fn rebuild(instance: &Instance) -> Option<String> {
    let arguments = match instance.repo.as_str() {
        "astropy/astropy" => "-e '.[test]'",
        "matplotlib/matplotlib" if version(instance) >= (3, 8) => "--no-build-isolation -e '.[dev]'",
        "matplotlib/matplotlib" => "-e .",
        "scikit-learn/scikit-learn" => "--no-use-pep517 --no-build-isolation -e .",
        _ => return None,
    };
    Some(format!(
        "[ -e /opt/.built ] || exec touch /opt/.built\n{ACTIVATE}\npython -m pip install {arguments}"
    ))
}

fn django_options(instance: &Instance) -> &'static str {
    if version(instance) == (1, 9) {
        "--verbosity 2"
    } else {
        "--verbosity 2 --settings=test_sqlite --parallel 1"
    }
}

/// An instance with no version counts as recent.
fn version(instance: &Instance) -> (u32, u32) {
    let mut parts = instance.version.trim_start_matches('v').split('.').map(|part| part.parse().ok());
    (parts.next().flatten().unwrap_or(u32::MAX), parts.next().flatten().unwrap_or(0))
}

/// The targets go where the command says `{tests}`, else at its end.
fn with_targets(instance: &Instance, command: &str) -> String {
    let files = instance.test_files().into_iter().filter(|file| !DATA.iter().any(|end| file.ends_with(end)));
    let target = |file: &str| match instance.repo.as_str() {
        "django/django" => {
            let module = file.strip_prefix("tests/").unwrap_or(file);
            quoted(&module.strip_suffix(".py").unwrap_or(module).replace('/', "."))
        }
        _ => quoted(file),
    };
    let targets = files.map(target).collect::<Vec<_>>().join(" ");
    if command.contains("{tests}") {
        command.replace("{tests}", &targets)
    } else {
        format!("{command} {targets}").trim_end().into()
    }
}
