//! `veridiff audit`

use serde_json::{Value, json};

use crate::shop;

#[test]
fn audit_tells_sound_tasks_from_unsound_ones() {
    let project = shop::project("embedded");
    project.write("right/shop.py", std::fs::read(project.path("fixed/shop.py")).unwrap());
    project.write("wrong/README.md", "Fixed.\n");
    let check = json!([{ "run": "sh check.sh" }]);
    // No two runs have a test of the same name.
    let flaky = json!([{ "run": "echo \"<testsuite><testcase name='$VERIDIFF_JUNIT'/></testsuite>\" > $VERIDIFF_JUNIT; sh check.sh" }]);
    let rows = [
        ("sound", json!({ "reference": "right" }), ""),
        ("unproven", json!({ "checks": check }), ""),
        ("green", json!({ "repo": "fixed", "checks": check }), "doing nothing passes"),
        ("unsolved", json!({ "reference": "wrong", "checks": check }), "`reference` is failed"),
        ("flaky", json!({ "checks": flaky }), "is flaky on the baseline"),
        (
            "no-tests",
            json!({ "checks": [{ "run": "python3 -c 'import nowhere' && python3 -m unittest" }] }),
            "no test could run",
        ),
    ];
    let tasks = rows.clone().map(|(id, mut changes, _)| {
        changes["id"] = id.into();
        shop::task(changes)
    });
    let broken = shop::task(json!({ "id": "broken", "setup": "false" }));
    let tasks = [&tasks[..], &[broken]].concat();
    project.write("audit.yaml", json!({ "agents": { "nop": { "use": "nop" } }, "tasks": tasks }).to_string());
    let audit = |arguments: &[&str]| {
        let output = project
            .veridiff()
            .args(["audit", "audit.yaml", "--engine", "embedded"])
            .args(arguments)
            .output()
            .unwrap();
        (output.status.code().unwrap(), String::from_utf8(output.stdout).unwrap())
    };

    let (code, stdout) = audit(&["--json", "--repeat", "3"]);
    assert_eq!(code, 3, "{stdout}");
    let lines: Vec<Value> = stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    for ((id, _, problem), line) in rows.iter().zip(&lines) {
        assert_eq!(
            (line["task"].as_str(), line["sound"].as_bool()),
            (Some(*id), Some(problem.is_empty())),
            "{line}"
        );
        assert!(line["problems"].to_string().contains(problem), "{line}");
    }
    assert!(lines[1]["notes"].to_string().contains("no `reference`"));
    assert!(lines[6]["error"].as_str().unwrap().contains("`setup`"));
    assert_eq!(audit(&["--task", "unproven"]).0, 0);
    let (code, stdout) = audit(&["--task", "green"]);
    assert!(code == 1 && stdout.contains("doing nothing passes"), "{stdout}");
}
