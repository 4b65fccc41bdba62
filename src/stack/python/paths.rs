//! Which paths Python's runners take for tests, and which can steer or shadow them.

use std::fs;

use crate::stack::place::TEST_FOLDERS;
use crate::stack::{Claim, Place, among};

const RUNNER_FILES: &str =
    "pytest.ini .pytest.ini pytest.toml .pytest.toml noxfile.py .coveragerc .noserc unittest.cfg nose2.cfg";
/// With any extension.
const RUNNER_STEMS: &str = "conftest. sitecustomize. usercustomize.";
const RUNNERS: &str = "pytest _pytest pluggy iniconfig unittest doctest nose nose2 coverage tox";
/// What `python -m unittest` and `python -m pytest` import after the clone's root is on `sys.path`.
const IMPORTED_BY_RUNNERS: &str = "argparse ast bdb bisect cmd code codeop collections configparser contextlib \
    copy dataclasses datetime decimal difflib dis enum fnmatch functools gettext glob heapq importlib inspect \
    json keyword linecache locale logging opcode operator packaging pathlib pdb pkgutil platform pprint py \
    pygments random re reprlib runpy shlex shutil signal string subprocess tempfile textwrap threading token \
    tokenize tomllib traceback types typing uuid warnings weakref";
const MODULES: &str = "py pyc so";

pub fn claim(place: &Place) -> Option<Claim> {
    if steers_runner(place) || shadows_runner(place) || shadows_under_test(place) {
        return Some(Claim::Runner);
    }
    let is_lone_test = place.stem == "test" && !place.exists(&place.folders, "__init__.py");
    place.code(MODULES, place.has_test_affix() || place.stem == "tests" || is_lone_test)
}

fn steers_runner(place: &Place) -> bool {
    let (name, parent) = (place.name, place.parent());
    among(RUNNER_FILES, name)
        || place.starts_with_any(RUNNER_STEMS)
        || place.is_under("sitecustomize usercustomize")
        || (parent.ends_with("-info") && name == "entry_points.txt")
        || (parent == "site-packages" && name.ends_with(".pth"))
        || (parent == "bin" && place.is_under(".venv venv"))
        || place.folders_in("site-packages").any(|package| among(RUNNERS, package))
}

/// A new top-level module that Python would import in place of the runner's own.
fn shadows_runner(place: &Place) -> bool {
    let parts: Vec<_> = place.path.split('/').collect();
    let mut modules = parts.iter().enumerate().filter(|_| place.added && among(MODULES, place.extension));
    modules.any(|(depth, part)| {
        let module = part.split('.').next().unwrap_or_default();
        let is_importable = depth + 1 == parts.len() || place.path.contains(&format!("{part}/__"));
        let top_level = depth == 0 || (depth == 1 && !place.exists(&parts[..1], "__init__.py"));
        let is_taken = among(RUNNERS, module) || (depth == 0 && among(IMPORTED_BY_RUNNERS, module));
        is_importable && top_level && is_taken && !place.exists(&parts[..depth], part)
    })
}

/// A new package that Python prefers to a test module, or a new module that the tests would import in
/// place of the product's.
fn shadows_under_test(place: &Place) -> bool {
    let (module, folder) = (place.stem, place.parent());
    if !place.added || place.extension != "py" {
        return false;
    }
    if module == "__init__" {
        return (folder.starts_with("test_") || folder.ends_with("_test"))
            && !place.exists(&place.folders, "")
            && !place.is_under(TEST_FOLDERS);
    }
    let is_products = |root: &[&str]| {
        place.exists(root, place.name) || place.exists(root, &format!("{module}/__init__.py"))
    };
    among(TEST_FOLDERS, folder) && !module.starts_with("test") && (is_products(&[]) || is_products(&["src"]))
}

/// A package called `test` that holds none, such as `django/test`, is part of the product.
pub fn is_library(place: &Place, folders: &[&str]) -> bool {
    let [parent @ .., "test"] = folders else { return false };
    let entries = place.tree.and_then(|tree| fs::read_dir(tree.join(folders.join("/"))).ok());
    let is_test = |name: &str| name.starts_with("test_") || name.ends_with("_test.py") || name == "tests.py";
    !parent.is_empty()
        && place.exists(parent, "__init__.py")
        && place.exists(folders, "__init__.py")
        && !entries.into_iter().flatten().flatten().any(|entry| is_test(&entry.file_name().to_string_lossy()))
}
