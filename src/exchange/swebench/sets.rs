//! Tells the sets of SWE-bench's family apart by their columns.

use super::harness;
use super::rows::Row;
use crate::error::{Problem, Result};

#[derive(Clone, Copy, PartialEq)]
pub enum Set {
    /// SWE-bench, Lite and Verified.
    Original,
    Gym,
    Rebench,
    Live,
}

/// Sets whose rows mean something else, each with a column that only it has.
const UNREADABLE: [(&str, &str, &str); 5] = [
    ("before_repo_set_cmd", "SWE-bench Pro", "its tests run by scripts that are not in the rows"),
    ("selected_test_files_to_run", "SWE-bench Pro", "its tests run by scripts that are not in the rows"),
    ("f2p_tests", "Multi-SWE-bench", "its tests run by scripts that are not in the rows"),
    ("expected_output_json", "R2E-Gym", "it is graded by comparing whole outputs"),
    ("F2P", "SWE-PolyBench", "its tests have names that only its own harness gives them"),
];
/// The harness's readers for Python's runners, less `parse_log_` and those that start with `pytest`.
const PYTHON_PARSERS: &str = "astroid astropy django flask marshmallow matplotlib pvlib pydicom pylint \
    pyvista requests scikit seaborn sphinx sqlfluff sympy xarray";
const READABLE: &str = "SWE-bench with Lite and Verified, SWE-Gym, SWE-rebench and SWE-bench-Live (Python)";

impl Set {
    /// With `own_command`, the user has taken on a set whose way to run tests is all that we lack.
    pub fn of(row: &Row, own_command: bool) -> Result<Self> {
        let refused =
            |name, why| Problem::new(format!("this row is of {name}, which cannot be imported: {why}"));
        if let Some((name, why)) = unreadable(row) {
            return Err(refused(name, why).help(format!("these can be: {READABLE}")));
        }
        if let Some((name, why)) = untestable(row).filter(|_| !own_command) {
            return Err(refused(name, why).help("to try it, give your own --test-command and --image"));
        }
        Ok(if row.has("install_config") {
            Self::Rebench
        } else if row.has("test_cmds") {
            Self::Live
        } else if harness::is_in_gym(&row.text("repo").unwrap_or_default()) {
            Self::Gym
        } else {
            Self::Original
        })
    }

    /// The row's own image, else the one that its set publishes. A `namespace` moves either.
    pub fn image(self, row: &Row, id: &str, namespace: Option<&str>) -> Option<String> {
        let columns = ["image", "docker_image", "image_name"];
        let named = columns.into_iter().filter(|column| row.has(column)).find_map(|column| row.text(column));
        // Image names allow no double underscore there.
        let (usual, separator) = match self {
            // Most of its rows were never built, and say so with a null.
            Self::Rebench if named.is_none() && row.value.get("docker_image").is_some() => return None,
            Self::Original => ("swebench", "_1776_"),
            Self::Gym => ("xingyaoww", "_s_"),
            Self::Rebench => ("swerebench", "_1776_"),
            Self::Live => ("starryzhang", "_1776_"),
        };
        let published =
            || format!("{usual}/sweb.eval.x86_64.{}:latest", id.to_lowercase().replace("__", separator));
        let image = named.map_or_else(published, |name| name.trim().into());
        Some(match namespace {
            Some(namespace) => format!("{}/{}", namespace.trim_end_matches('/'), image.rsplit('/').next()?),
            None => image,
        })
    }

    /// These images activate their environment in root's `.bashrc`, which no agent here reads.
    pub fn conda_folders(self) -> &'static [&'static str] {
        match self {
            Self::Original | Self::Gym => &["/opt/miniconda3"],
            Self::Rebench => &["/opt/miniconda3", "/opt/conda"],
            Self::Live => &[],
        }
    }

    /// Live's commands run a project's whole suite.
    pub fn test_timeout(self) -> &'static str {
        if self == Self::Live { "150m" } else { "30m" }
    }
}

fn unreadable(row: &Row) -> Option<(&'static str, &'static str)> {
    if let Some((_, name, why)) = UNREADABLE.into_iter().find(|(column, ..)| !row.value[column].is_null()) {
        return Some((name, why));
    }
    let says = |column, part| row.text(column).is_some_and(|text| text.contains(part));
    let configured = |key| row.nested("install_config").is_some_and(|config| config.has(key));
    Some(
        if says("image_name", "swesmith") || (row.has("image_name") && row.value.get("test_patch").is_none())
        {
            ("SWE-smith", "its `patch` puts the bug in, and is no fix")
        } else if says("image_name", "swerebenchv2") || (configured("base_image_name") && row.has("language"))
        {
            ("SWE-rebench V2", "its tests have names that only its own harness gives them")
        } else if row.has("print_cmds") || row.has("rebuild_cmds") {
            ("SWE-bench-Live MultiLang or Windows", "each row brings a program of its own to read its tests")
        } else if row.nested("image_assets").is_some_and(|assets| assets.has("problem_statement")) {
            ("SWE-bench Multimodal", "its prompts and tests need pictures that are not in the rows")
        } else if row.has("eval_type") && !says("eval_type", "pass_and_fail") {
            ("SWE-bench Multilingual or Multimodal", "its `eval_type` counts a test that never ran as passed")
        } else {
            return None;
        },
    )
}

fn untestable(row: &Row) -> Option<(&'static str, &'static str)> {
    let is_foreign = |row: &Row| {
        let parser = row.text("log_parser").unwrap_or_default();
        let parser = parser.trim().trim_start_matches("parse_log_");
        !parser.is_empty()
            && !parser.starts_with("pytest")
            && !PYTHON_PARSERS.split(' ').any(|it| it == parser)
    };
    let why = "its `log_parser` is not one for Python's test runners";
    match row.nested("install_config") {
        Some(config) => is_foreign(&config).then_some(("SWE-rebench V2", why)),
        None if is_foreign(row) && row.has("test_cmds") => Some(("SWE-bench-Live MultiLang or Windows", why)),
        None if is_foreign(row) => Some(("SWE-bench Multilingual or Multimodal", why)),
        None if row.has("meta") && row.value.get("license").is_some() && !row.has("install_config") => {
            Some(("SWE-bench-extra", "it has no images and no test commands"))
        }
        None => None,
    }
}
