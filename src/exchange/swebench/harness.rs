//! What the harnesses of SWE-bench and SWE-Gym know of each repository, and their rows do not say.

use super::instance::Instance;
use super::sets::Set;
use crate::shell::quoted;

pub const WORKDIR: &str = "/testbed";
pub const PYTEST: &str = "-rA --junitxml=\"$VERIDIFF_JUNIT\"";
pub const NOT_PYTHON: &str = ", and they are not in Python: SWE-bench Multilingual cannot be imported";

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

/// Each with its options for pytest. `-n0` holds back the parallel runs that its settings ask for.
const GYM: [(&str, &str); 11] = [
    ("bokeh/bokeh", "-n0 "),
    ("conan-io/conan", "-n0 "),
    ("dask/dask", "-n0 "),
    ("facebookresearch/hydra", ""),
    ("getmoto/moto", "-n0 "),
    ("iterative/dvc", ""),
    ("modin-project/modin", "-n0 "),
    ("pandas-dev/pandas", ""),
    ("project-monai/monai", ""),
    ("pydantic/pydantic", ""),
    ("python/mypy", "-n0 "),
];

fn gym_options(repo: &str) -> Option<&'static str> {
    GYM.into_iter().find(|(name, _)| name.eq_ignore_ascii_case(repo.trim())).map(|(_, options)| options)
}

pub fn is_in_gym(repo: &str) -> bool {
    gym_options(repo).is_some()
}

pub fn knows(instance: &Instance) -> bool {
    in_image(instance).is_some()
}

/// The `PATH` of an image with conda.
pub fn search_path(set: Set) -> Option<String> {
    let conda: String =
        set.conda_folders().iter().map(|at| format!("{at}/envs/testbed/bin:{at}/bin:")).collect();
    (!conda.is_empty()).then(|| conda + "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin")
}

pub fn activation(set: Set) -> Vec<String> {
    let line = |at| format!("[ ! -d {at}/envs/testbed ] || . {at}/bin/activate testbed");
    set.conda_folders().iter().map(line).collect()
}

/// The harness installs these as copies, again before each test run, or not at all. This needs no network.
pub fn import_path(instance: &Instance) -> Option<String> {
    let is_old_django = instance.repo == "django/django" && version(instance) < (3, 0);
    (is_old_django || ["psf/requests", "conan-io/conan"].contains(&instance.repo.as_str()))
        .then(|| "export PYTHONPATH=$PWD".into())
}

pub fn preparation(instance: &Instance) -> Vec<String> {
    let version = version(instance);
    if instance.repo != "django/django" || !((1, 7)..(4, 0)).contains(&version) {
        return Vec::new();
    }
    let encoding = if version >= (3, 0) {
        "sed -i '/en_US.UTF-8/s/^# //' /etc/locale.gen && locale-gen"
    } else {
        "export PYTHONIOENCODING=utf8"
    };
    vec![encoding.into(), "export LANG=en_US.UTF-8 LANGUAGE=en_US:en LC_ALL=en_US.UTF-8".into()]
}

/// The command that tests an instance in an image built as the official ones are.
pub fn in_image(instance: &Instance) -> Option<String> {
    let command = match (instance.set, instance.repo.as_str()) {
        (Set::Rebench | Set::Live, _) => return None,
        (_, "python/mypy") => return Some(format!("pytest -n0 {PYTEST} -k {}", mypy_cases(instance))),
        (Set::Gym, repo) => format!("pytest {}{PYTEST}", gym_options(repo)?),
        (_, "django/django") => format!("./tests/runtests.py {}", django_options(instance)),
        (_, "sympy/sympy") => {
            "PYTHONWARNINGS=ignore::UserWarning,ignore::SyntaxWarning bin/test -C --verbose".into()
        }
        (_, "sphinx-doc/sphinx") => format!("tox --current-env -epy39 -v -- {PYTEST}"),
        (_, repo) => PLAIN_PYTEST.contains(&repo).then(|| format!("pytest {PYTEST}"))?,
    };
    Some(with_targets(instance, &command))
}

/// The command that tests a checkout of the user's own, with whatever Python is there.
pub fn in_checkout(instance: &Instance) -> String {
    let command = match instance.repo.as_str() {
        "python/mypy" => return format!("python3 -m pytest {PYTEST} -k {}", mypy_cases(instance)),
        "django/django" => format!("PYTHONPATH=$PWD python3 tests/runtests.py {}", django_options(instance)),
        _ => format!("python3 -m pytest {PYTEST}"),
    };
    with_targets(instance, &command)
}

/// A `setup` for the repositories with C extensions. The image is built already, so its first run does
/// nothing; `setup_again` then rebuilds for a patch that touches compiled files.
pub fn rebuild(instance: &Instance) -> Option<String> {
    let arguments = match instance.repo.as_str() {
        _ if !knows(instance) => return None,
        "astropy/astropy" => "-e '.[test]'",
        "matplotlib/matplotlib" if version(instance) >= (3, 8) => "--no-build-isolation -e '.[dev]'",
        "matplotlib/matplotlib" => "-e .",
        "pandas-dev/pandas" => "--no-build-isolation -e .",
        "scikit-learn/scikit-learn" => "--no-use-pep517 --no-build-isolation -e .",
        _ => return None,
    };
    let activate = activation(instance.set).join("\n");
    Some(format!(
        "[ -e /opt/.built ] || exec touch /opt/.built\n{activate}\npython -m pip install {arguments}"
    ))
}

/// mypy's tests are cases in data files, which pytest selects by name.
fn mypy_cases(instance: &Instance) -> String {
    let cases = instance.test_patch.split("[case ").skip(1).filter_map(|rest| Some(rest.split_once(']')?.0));
    quoted(&cases.collect::<Vec<_>>().join(" or "))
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
pub fn with_targets(instance: &Instance, command: &str) -> String {
    let files = instance.test_files().into_iter().filter(|file| !DATA.iter().any(|end| file.ends_with(end)));
    let target = |file: &str| match instance.repo.as_str() {
        "django/django" => {
            let module = file.strip_prefix("tests/").unwrap_or(file);
            quoted(&module.strip_suffix(".py").unwrap_or(module).replace('/', "."))
        }
        _ => quoted(file),
    };
    let targets = files.map(|file| target(&file)).collect::<Vec<_>>().join(" ");
    if command.contains("{tests}") {
        command.replace("{tests}", &targets)
    } else {
        format!("{command} {targets}").trim_end().into()
    }
}
