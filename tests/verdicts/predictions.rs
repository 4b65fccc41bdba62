//! Real agents' patches on real SymPy bugs: each is complete exactly when its published outcome is resolved.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use crate::common::{self, Project, services};

/// Unless `VERIDIFF_ALL_PREDICTIONS` is set. One is resolved, and one edits the test file.
const SAMPLE: [(&str, &str); 2] =
    [("sympy__sympy-22005", "auto-code-rover-run-2"), ("sympy__sympy-22005", "20240402_sweagent_gpt4")];

fn rows(name: &str) -> Vec<Value> {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../shared/data/swebench").join(name);
    fs::read_to_string(path).unwrap().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn agree_with_their_published_outcomes(engine: &str) {
    let project = Project::new(engine);
    let everything = std::env::var_os("VERIDIFF_ALL_PREDICTIONS").is_some();
    let text = |row: &Value, key: &str| row[key].as_str().unwrap_or_default().to_string();
    let mut predictions = rows("predictions.jsonl");
    predictions.retain(|row| {
        everything || SAMPLE.contains(&(&text(row, "instance_id"), &text(row, "model_name_or_path")))
    });

    let mut judged = 0;
    for instance in rows("instances.jsonl") {
        let id = text(&instance, "instance_id");
        let own: Vec<_> = predictions.iter().filter(|row| row["instance_id"] == id).collect();
        if own.is_empty() {
            continue;
        }
        let agents = own.iter().map(|row| {
            let name = text(row, "model_name_or_path");
            project.write(format!("{id}/{name}/patch"), text(row, "model_patch"));
            let run = "git apply --allow-empty /veridiff/agent/patch";
            (name.clone(), json!({ "run": run, "files": format!("{id}/{name}") }))
        });
        let test_patch = text(&instance, "test_patch");
        let files: Vec<_> = test_patch.lines().filter_map(|line| line.strip_prefix("+++ b/")).collect();
        let names = |key| serde_json::from_str::<Value>(&text(&instance, key)).unwrap();
        let task = json!({
            "id": id,
            "repo": services().join(format!("runners/sympy-{}", text(&instance, "pypi_release"))),
            "image": common::image(engine),
            "prompt": instance["problem_statement"],
            // Compiles SymPy once, instead of in each sandbox.
            "setup": "python3 -c 'import sympy'",
            "hidden": project.write(format!("{id}/tests.diff"), &test_patch),
            "checks": [{
                "run": format!("python3 -m pytest {}", files.join(" ")),
                "goals": names("FAIL_TO_PASS"),
                "guards": names("PASS_TO_PASS"),
            }],
        });
        let run =
            project.run(json!({ "agents": agents.collect::<serde_json::Map<_, _>>(), "tasks": [task] }));
        for row in own {
            let result = run.result(&text(row, "model_name_or_path"));
            println!("{} {} {}", result["trial"], result["verdict"], result["reason"]);
            assert_ne!(result["verdict"], "error", "{result:#}");
            assert_eq!(result["verdict"] == "complete", row["resolved"], "{result:#}");
            judged += 1;
        }
    }
    assert_eq!(judged, if everything { 16 } else { SAMPLE.len() });
}

#[test]
#[ignore = "needs pytest, SymPy and the SWE-bench sample"]
fn embedded() {
    agree_with_their_published_outcomes("embedded");
}

#[test]
#[ignore = "needs Docker, pytest, SymPy and the SWE-bench sample"]
fn docker() {
    agree_with_their_published_outcomes("docker");
}

#[test]
#[ignore = "needs the test cluster, pytest, SymPy and the SWE-bench sample"]
fn kubernetes() {
    agree_with_their_published_outcomes("kubernetes");
}
