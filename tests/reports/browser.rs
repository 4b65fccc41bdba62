use std::process::Command;

use serde_json::json;

use crate::common::{Project, services};
use crate::{hostile_run, manifest, project, rewrite_results, stdout};

/// `before.html`, and `grown.html` of the same run with a task more: twelve models, each right in its second round.
fn write_retried_pages(project: &Project) {
    let second_time = "if [ -e first-try ]; then echo 42 > answer.txt; else echo oops > first-try; fi";
    let mut manifest = manifest(1, json!({ "learner": { "run": second_time } }));
    manifest["defaults"]["retries"] = 2.into();
    let run = project.run(manifest);
    let decomposed = "\u{1112}\u{1161}\u{11b8}\u{1100}\u{1168}";
    for (page, tasks) in [("before.html", &["t0", decomposed][..]), ("grown.html", &["a", "t0", decomposed])]
    {
        let trials = tasks.iter().flat_map(|task| (0..12).map(move |model| (task, model)));
        let results = trials.map(|(task, model)| {
            let mut result = run.result("learner").clone();
            (result["task"], result["model"]) =
                (json!(task), json!(format!("provider/long-model-name-{model}")));
            result["trial"] = format!("{task}--{model}").into();
            result["usage"] =
                json!({ "requests": 1, "input": 900, "output": 90, "cost": 0.001 * f64::from(1 << model) });
            result["untested"] = true.into();
            if *task == "t0" && model % 3 == 0 {
                result["verdict"] = if model == 0 { "failed" } else { "error" }.into();
                result["findings"] = json!([{ "code": "hard-coded", "detail": "" }]);
            }
            result
        });
        rewrite_results(&run.folder, results);
        stdout(project, &["report", run.folder.to_str().unwrap(), "--output", page]);
    }
    let alike = ["one", "other"].map(|model| {
        let mut result = run.result("learner").clone();
        (result["trial"], result["model"]) = (json!(model), json!(model));
        result["usage"] = json!({ "requests": 1, "cost": 0.1 });
        result
    });
    rewrite_results(&run.folder, alike);
    stdout(project, &["report", run.folder.to_str().unwrap(), "--output", "alike.html"]);
}

#[test]
#[ignore = "needs Chromium"]
fn the_page_works_in_chromium() {
    let project = project();
    let run = hostile_run(&project);
    stdout(&project, &["report", "run-0", "--output", "small.html"]);
    let pair = [run.result("honest"), run.result("hostile")];
    rewrite_results(
        &run.folder,
        (0..5000).map(|number| {
            let mut result = pair[number % 2].clone();
            result["task"] = format!("task-{}", number / 2).into();
            result["trial"] = format!("trial-{number}").into();
            result
        }),
    );
    stdout(&project, &["report", "run-0", "--output", "large.html"]);
    write_retried_pages(&project);

    let output = Command::new("node")
        .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/reports/browser.cjs"))
        .arg(project.path(""))
        .env("NODE_PATH", services().join("browser/node_modules"))
        .output()
        .unwrap();
    let said = String::from_utf8_lossy(&output.stdout) + String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{said}");
    println!("{said}");
}
