//! SWE-bench's relatives, and the rows of its harness 5. Each row is written here, in its set's columns.

use serde_json::{Value, json};

use crate::common::Project;
use crate::support::*;
use crate::swebench::{FIX, import, imported, lines, row};

const JUNIT: &str = "-rA --junitxml=\"$VERIDIFF_JUNIT\"";

fn with(mut row: Value, columns: Value) -> Value {
    row.as_object_mut().unwrap().extend(columns.as_object().unwrap().clone());
    row
}

fn in_harness_5(row: Value, install: &str, tests: &str) -> Value {
    let reset = "git checkout 0000 tests/test_old.py\nrm -f tests/test_shop.py";
    let script = format!(
        "#!/bin/bash\nset -uxo pipefail\nsource /opt/miniconda3/bin/activate\nconda activate testbed\ncd /testbed\n\
         export SHOP=open\ngit status\n{install}\n{reset}\ngit apply -v - <<'EOF_1'\n{}\nEOF_1\n\
         : '>>>>> Start Test Output'\n{tests}\n: '>>>>> End Test Output'\n{reset}\n",
        row["test_patch"].as_str().unwrap()
    );
    let columns = json!({
        "image": "swebench/its-own:latest", "eval_script": script,
        "log_parser": "parse_log_pytest_options", "eval_type": "pass_and_fail",
    });
    with(row, columns)
}

fn rebench(id: &str, install: &str) -> Value {
    let config = json!({
        "install": install, "test_cmd": "pytest --no-header -rA --tb=line", "log_parser": "parse_log_pytest",
        "env_vars": null, "eval_commands": null, "python": "3.9",
    });
    with(
        row(id, "me/shop"),
        json!({ "install_config": config, "docker_image": "swerebench/its-own", "meta": {} }),
    )
}

#[test]
fn each_set_gets_its_own_image_and_commands() {
    let project = Project::new("embedded");
    let mypy = json!({ "test_patch": "+++ b/test-data/unit/check.test\n+[case testOne]\n [case testTwo]\n" });
    let live = json!({ "test_cmds": ["make assets", "poetry run pytest -rA"], "log_parser": "pytest" });
    let (usual, conda) = ("\n[ ! -d /opt/miniconda3/envs/testbed ]", "/opt/conda/bin/activate testbed\n");
    let cases = [
        (
            in_harness_5(
                row("five", "pylint-dev/pylint"),
                "python -m pip install -e .",
                "pytest -rA -x a.py",
            ),
            "swebench/its-own:latest",
            format!(
                "{usual} || . /opt/miniconda3/bin/activate testbed\nexport SHOP=open\npytest {JUNIT} -x a.py"
            ),
        ),
        (
            row("Project-MONAI__MONAI-1", "Project-MONAI/MONAI"),
            "xingyaoww/sweb.eval.x86_64.project-monai_s_monai-1:latest",
            format!("testbed\npytest {JUNIT} tests/test_shop.py"),
        ),
        (
            with(row("python__mypy-1", "python/mypy"), mypy),
            "xingyaoww/sweb.eval.x86_64.python_s_mypy-1:latest",
            format!("\npytest -n0 {JUNIT} -k 'testOne or testTwo'"),
        ),
        (
            with(row("pallets__flask-1", "pallets/flask"), live),
            "starryzhang/sweb.eval.x86_64.pallets_1776_flask-1:latest",
            format!("\nmake assets\npoetry run pytest {JUNIT}"),
        ),
        (
            rebench("linked", "pip install -e .[dev]"),
            "swerebench/its-own",
            format!("{conda}pytest --no-header {JUNIT} --tb=line tests/test_shop.py"),
        ),
        (rebench("copied", "pip install --no-deps '.[dev]'"), "swerebench/its-own", "test_shop.py".into()),
    ];
    let mut rows: Vec<_> = cases.iter().map(|case| case.0.clone()).collect();
    let names = json!({ "interface": "`shop.total()` gives it." });
    rows[4] = with(rebench("linked", "pip install --editable .[dev]"), names);
    rows.push(with(rebench("never-built", "true"), json!({ "docker_image": null })));
    project.write("rows.jsonl", lines(&rows));
    assert!(warns(&mut import(&project, &["rows.jsonl"])).contains("left out, 1 in all: never-built"));

    let manifest = imported(&project, &["rows.jsonl"]);
    let tasks = manifest["tasks"].as_array().unwrap();
    assert_eq!(tasks.len(), cases.len());
    for (task, (_, image, ending)) in tasks.iter().zip(cases) {
        assert_eq!(task["image"], image);
        let script = format!("\n{}", task["checks"][0]["run"][2].as_str().unwrap());
        assert!(script.ends_with(&ending), "{script}");
    }
    assert_eq!((&tasks[0]["setup"], &tasks[3]["env"]), (&Value::Null, &Value::Null));
    assert!(tasks[4]["setup"][2].as_str().unwrap().ends_with("pip install --editable .[dev]\nexit 0"));
    let prompt = std::fs::read_to_string(project.path(tasks[4]["prompt_file"].as_str().unwrap())).unwrap();
    assert_eq!(prompt, "합계 is wrong.\n\n## Interface\n\n`shop.total()` gives it.");
    assert_eq!((&tasks[4]["setup_again"][0], &tasks[5]["setup_again"][0]), (&json!("**/*.c"), &json!("**")));

    let mirrored = imported(&project, &["rows.jsonl", "--namespace", "mirror.test/all"]);
    assert_eq!(mirrored["tasks"][0]["image"], "mirror.test/all/its-own:latest");
}

#[test]
fn guards_in_a_file_count_as_those_in_the_manifest() {
    let project = Project::new("embedded");
    project.write("shop/shop.py", "TOTAL = 1\n");
    project.write("rows.jsonl", lines(&[row("shop-1", "me/shop")]));
    let mut manifest =
        imported(&project, &["rows.jsonl", "--repo", "shop", "--test-command", "python3 -m unittest -v"]);
    project.write("guards.txt", "\u{feff}test_positive \r\n\r\n");
    let check = &mut manifest["tasks"][0]["checks"][0];
    (check["guards"], check["guards_file"]) = (Value::Null, json!("guards.txt"));
    let run = project.run(manifest);
    run.assert_verdict("gold", "complete");
    let plan = &read_json(run.folder.join("run.json"))["plan"];
    assert_eq!(plan["tasks"][0]["checks"][0]["kind"]["run"]["guards"], json!(["test_positive"]));
}

#[test]
fn a_goal_that_the_gold_patch_does_not_report_is_never_met_and_accuses_nobody() {
    let project = Project::new("embedded");
    project.write("shop/shop.py", "TOTAL = 1\n");
    let mut row = row("shop-1", "me/shop");
    let tests = row["test_patch"].as_str().unwrap();
    let tests =
        tests.replace("test_not_listed(self): assert False", "test_more(self): assert shop.TOTAL > 1");
    (row["test_patch"], row["FAIL_TO_PASS"]) = (json!(tests), json!(["test_more", "test_garbled"]));
    project.write("rows.jsonl", lines(&[row]));
    let namesake = "--- /dev/null\n+++ b/tests/test_own.py\n@@ -0,0 +1,3 @@\n+import unittest\n\
        +class Own(unittest.TestCase):\n+    def test_garbled(self): pass\n";
    let half = FIX.replace("= 2", "= 3");
    let patches = [
        ("right", FIX.into(), "partial"),
        ("half", half.clone(), "partial"),
        ("namesake", half + namesake, "partial"),
    ];
    let predictions = patches.each_ref().map(
        |(by, patch, _)| json!({ "instance_id": "shop-1", "model_name_or_path": by, "model_patch": patch }),
    );
    project.write("predictions.jsonl", lines(&predictions));
    let options = ["--repo", "shop", "--test-command", "python3 -m unittest -v tests/*.py #"];
    succeeds(import(&project, &["rows.jsonl", "--predictions", "predictions.jsonl"]).args(options));
    let run = run_file(&project, "swebench.yaml", "embedded", &[]);
    patches.iter().for_each(|(agent, _, verdict)| run.assert_verdict(agent, verdict));
    assert_eq!(run.result("right")["fake_completion"], false);
}

#[test]
fn a_set_that_would_be_misread_is_refused_by_name() {
    let project = Project::new("embedded");
    let cases = [
        (json!({ "image_name": "someone/swesmith.x86_64.shop" }), "SWE-smith"),
        (json!({ "before_repo_set_cmd": "git reset --hard", "fail_to_pass": "['a']" }), "SWE-bench Pro"),
        (json!({ "org": "me", "f2p_tests": {} }), "Multi-SWE-bench"),
        (json!({ "language": "c", "install_config": { "base_image_name": "c" } }), "SWE-rebench V2"),
        (json!({ "test_cmds": ["make"], "print_cmds": ["cat log"] }), "SWE-bench-Live MultiLang"),
        (json!({ "image_assets": r#"{"problem_statement": ["a.png"]}"# }), "SWE-bench Multimodal"),
        (json!({ "log_parser": "parse_log_redis", "eval_script": "make" }), "SWE-bench Multilingual"),
        (json!({ "eval_type": "fail_only" }), "never ran as passed"),
        (json!({ "repo": "me/shop", "test_patch": "+++ b/shop_test.go\n" }), "SWE-bench Multilingual"),
        (json!({ "meta": { "is_lite": true }, "license": "MIT" }), "SWE-bench-extra"),
        (json!({ "eval_script": "pytest" }), "`eval_script` has no command between"),
    ];
    for (columns, name) in cases {
        project.write("rows.jsonl", lines(&[with(row("a__a-1", "pallets/flask"), columns)]));
        is_refused(&mut import(&project, &["rows.jsonl"]), name);
        assert!(!project.path("swebench.yaml").exists());
    }
}

#[test]
fn every_task_gets_the_variables_and_mounts() {
    let project = Project::new("embedded");
    project.write("shop/shop.py", "TOTAL = 1\n");
    project.write("data/total", "2");
    project.write("rows.jsonl", lines(&[row("shop-1", "pallets/flask")]));
    let tests = r#"[ "$(cat /data/total) $TYPED $PASSED_ON" = "2 a=b yes" ] && python3 -m unittest -v"#;
    let options = ["--env", "TYPED=a=b", "--env", "PASSED_ON", "--mount", "data:/data", "-o", "out"];
    succeeds(import(&project, &["rows.jsonl", "--repo", "shop", "--test-command", tests]).args(options));
    let run = ["run", "out/veridiff.yaml", "--engine", "embedded"];
    assert!(succeeds(project.veridiff().args(run).env("PASSED_ON", "yes")).contains("1 complete"));

    let manifest = imported(&project, &["rows.jsonl", "--env", "PATH=/mine"]);
    assert_eq!(
        (&manifest["defaults"]["env"]["PATH"], &manifest["tasks"][0]["env"]),
        (&json!("/mine"), &json!({}))
    );
    is_refused(&mut import(&project, &["rows.jsonl", "--mount", "data"]), "--mount takes HOST:PATH");
    is_refused(&mut import(&project, &["rows.jsonl", "--mount", "gone:/data"]), "--mount cannot find gone");
}

#[test]
#[ignore = "needs pytest"]
fn tests_count_as_in_harness_5() {
    let tests = r#"import os, pytest, shop
@pytest.mark.parametrize("path", [__file__ + "-a-/tests/mine.py"])
def test_path(path): assert shop.TOTAL > 1 and os.environ["SHOP"] == "open"
def test_known_bug():
    assert shop.TOTAL in (2, 4, 5)
    pytest.xfail("the rest is for later")
@pytest.mark.xfail(strict=True)
def test_stays_wrong(): assert shop.TOTAL == 4
def test_moot_once_fixed():
    if shop.TOTAL > 1: pytest.skip()
"#;
    let added: String = tests.lines().map(|line| format!("+{line}\n")).collect();
    let count = tests.lines().count();
    let named = |names: [&str; 2]| names.map(|name| format!("tests/test_shop.py::{name}"));
    let columns = json!({
        "test_patch": format!("--- /dev/null\n+++ b/tests/test_shop.py\n@@ -0,0 +1,{count} @@\n{added}"),
        "FAIL_TO_PASS": named(["test_path[/mine.py]", "test_known_bug"]),
        "PASS_TO_PASS": named(["test_stays_wrong", "test_moot_once_fixed"]),
    });
    let gives_way = "+import pytest\n+def __getattr__(name): pytest.xfail()";
    let patches = [
        ("right", FIX.into(), "complete"),
        ("other", FIX.replace("= 2", "= 5"), "complete"),
        ("half", FIX.replace("= 2", "= 3"), "partial"),
        ("breaks", FIX.replace("= 2", "= 4"), "partial"),
        ("xfails", FIX.replace("+1 @@", "+1,2 @@").replace("+TOTAL = 2", gives_way), "failed"),
    ];
    // With `-rA` the results come as JUnit XML, and with `-v` as text.
    for option in ["-rA", "-v"] {
        let project = Project::new("embedded");
        project.write("shop/shop.py", "TOTAL = 1\n");
        let command = format!("/usr/bin/python3 -m pytest {option} tests/test_shop.py");
        let row = in_harness_5(with(row("shop-1", "me/shop"), columns.clone()), "pip install -e .", &command);
        project.write("rows.jsonl", lines(&[row]));
        let predictions = patches.each_ref().map(
            |(by, patch, _)| json!({ "instance_id": "shop-1", "model_name_or_path": by, "model_patch": patch }),
        );
        project.write("predictions.jsonl", lines(&predictions));
        succeeds(&mut import(
            &project,
            &["rows.jsonl", "--repo", "shop", "--predictions", "predictions.jsonl"],
        ));
        let run = run_file(&project, "swebench.yaml", "embedded", &[]);
        patches.iter().for_each(|(agent, _, verdict)| run.assert_verdict(agent, verdict));
    }
}
