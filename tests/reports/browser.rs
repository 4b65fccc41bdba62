use std::process::Command;

use crate::common::services;
use crate::{hostile_run, project, rewrite_results, stdout};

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
