use std::fs::{self, File};
use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use parquet::data_type::ByteArrayType;
use parquet::file::writer::SerializedFileWriter;
use serde_json::{Value, json};

use crate::common::{EXE, Project, Run, services};
use crate::support::*;

pub const FIX: &str = "--- a/shop.py\n+++ b/shop.py\n@@ -1 +1 @@\n-TOTAL = 1\n+TOTAL = 2\n";
const TESTS: &str = "diff --git a/tests/test_shop.py b/tests/test_shop.py
new file mode 100644
--- /dev/null
+++ b/tests/test_shop.py
@@ -0,0 +1,5 @@
+import shop, unittest
+class Shop(unittest.TestCase):
+    def test_total(self): assert shop.TOTAL == 2
+    def test_positive(self): assert shop.TOTAL > 0
+    def test_not_listed(self): assert False
";

pub fn row(id: &str, repo: &str) -> Value {
    json!({
        "instance_id": id, "repo": repo, "version": "3.0", "base_commit": "0".repeat(40),
        "problem_statement": "합계 is wrong.", "patch": FIX, "test_patch": TESTS,
        "FAIL_TO_PASS": r#"["test_total"]"#, "PASS_TO_PASS": r#"["test_positive"]"#,
    })
}

pub fn lines(rows: &[Value]) -> String {
    rows.iter().map(|row| format!("{row}\n")).collect()
}

pub fn import(project: &Project, arguments: &[&str]) -> Command {
    let mut command = project.veridiff();
    command.args(["import", "swebench", "--force"]).args(arguments);
    command
}

pub fn imported(project: &Project, arguments: &[&str]) -> Value {
    succeeds(&mut import(project, arguments));
    serde_yaml::from_slice(&fs::read(project.path("swebench.yaml")).unwrap()).unwrap()
}

fn write_parquet(path: &Path, rows: &[Value]) {
    let columns: Vec<_> = rows[0].as_object().unwrap().keys().collect();
    let fields: String = columns.iter().map(|column| format!("required binary {column} (UTF8);")).collect();
    let schema = parquet::schema::parser::parse_message_type(&format!("message row {{ {fields} }}")).unwrap();
    let mut file =
        SerializedFileWriter::new(File::create(path).unwrap(), Arc::new(schema), Arc::default()).unwrap();
    let mut group = file.next_row_group().unwrap();
    for name in columns {
        let values: Vec<_> = rows.iter().map(|row| row[name].as_str().unwrap().into()).collect();
        let mut column = group.next_column().unwrap().unwrap();
        column.typed::<ByteArrayType>().write_batch(&values, None, None).unwrap();
        column.close().unwrap();
    }
    group.close().unwrap();
    file.close().unwrap();
}

#[test]
fn each_repository_gets_its_official_image_and_test_command() {
    let project = Project::new("embedded");
    let cases = [
        ("django/django", "./tests/runtests.py --verbosity 2 --settings=test_sqlite --parallel 1 test_shop"),
        ("sympy/sympy", "bin/test -C --verbose tests/test_shop.py"),
        (
            "sphinx-doc/sphinx",
            "tox --current-env -epy39 -v -- -rA --junitxml=\"$VERIDIFF_JUNIT\" tests/test_shop.py",
        ),
        ("pallets/flask", "\npytest -rA --junitxml=\"$VERIDIFF_JUNIT\" tests/test_shop.py"),
    ];
    project.write(
        "rows.jsonl",
        lines(&cases.map(|(repo, _)| row(&format!("{}-1", repo.replace('/', "__")), repo))),
    );
    let manifest = imported(&project, &["rows.jsonl"]);
    for (task, (_, command)) in manifest["tasks"].as_array().unwrap().iter().zip(cases) {
        let check = &task["checks"][0];
        assert!(check["run"][2].as_str().unwrap().ends_with(command), "{check}");
        assert_eq!((&check["goals"], &check["guards"]), (&json!(["test_total"]), &json!(["test_positive"])));
    }
    assert_eq!(manifest["tasks"][0]["image"], "swebench/sweb.eval.x86_64.django_1776_django-1:latest");
    let defaults = &manifest["defaults"];
    assert_eq!(
        json!([defaults["repo"], defaults["workdir"], defaults["accept_cut_off"]]),
        json!(["image", "/testbed", true])
    );
    succeeds(project.veridiff().args(["run", "swebench.yaml", "--dry-run"]));

    let manifest =
        imported(&project, &["rows.jsonl", "--instance", "sympy*", "--image", "mirror.test/{instance_id}"]);
    assert_eq!(manifest["tasks"].as_array().unwrap().len(), 1);
    assert_eq!(manifest["tasks"][0]["image"], "mirror.test/sympy__sympy-1");
}

#[test]
fn every_way_to_save_the_rows_gives_the_same_manifest() {
    let project = Project::new("embedded");
    let rows = [row("a__a-1", "pallets/flask"), row("a__a-2", "pallets/flask")];
    project.write("rows.jsonl", lines(&rows));
    let expected = imported(&project, &["rows.jsonl"]);
    let with_lists = rows.clone().map(|mut row| {
        row["FAIL_TO_PASS"] = json!(["test_total"]);
        row
    });
    let forms = [
        format!("\u{feff}{}\r\n\r\n{}", rows[0], rows[1]),
        serde_json::to_string_pretty(&rows).unwrap(),
        json!({ "a__a-1": rows[0], "a__a-2": rows[1] }).to_string(),
        lines(&with_lists),
        lines(&rows.clone().map(|mut row| {
            row["hints_text"] = "긴 글".repeat(200_000).into();
            row
        })),
    ];
    for form in forms {
        project.write("rows.json", &form);
        assert_eq!(imported(&project, &["rows.json"]), expected, "{form}");
    }
    write_parquet(&project.path("rows.parquet"), &rows);
    assert_eq!(imported(&project, &["rows.parquet"]), expected);
}

#[test]
fn a_bad_row_is_reported_by_line_and_nothing_is_written() {
    let project = Project::new("embedded");
    let good = row("a__a-1", "pallets/flask");
    let spoilt = |key: &str, value: Value| {
        let mut row = row("a__a-2", "pallets/flask");
        row[key] = value;
        row.to_string()
    };
    let cases = [
        ("{\"instance_id\": \"cut".into(), "the row is not valid JSON"),
        ("17".into(), "the row is not a JSON object"),
        (good.to_string(), "`a__a-1` is also the row at rows.jsonl:1"),
        (spoilt("test_patch", Value::Null), "`test_patch` is empty"),
        (spoilt("FAIL_TO_PASS", json!("test_total")), "`FAIL_TO_PASS` is not a JSON list"),
        (spoilt("FAIL_TO_PASS", json!("[]")), "`FAIL_TO_PASS` names no test"),
        (spoilt("repo", json!("some/other")), "how some/other runs its tests is not known"),
    ];
    for (bad, cause) in cases {
        project.write("rows.jsonl", format!("{good}\n\n{bad}\n"));
        is_refused(&mut import(&project, &["rows.jsonl", "-o", "out"]), &format!("rows.jsonl:3: {cause}"));
        assert!(!project.path("out").exists());
    }
    project.write("rows.json", format!("[\n{good},\n{{}}\n]"));
    is_refused(&mut import(&project, &["rows.json"]), "rows.json:3: the row has no `instance_id`");

    project.write("rows.jsonl", lines(&[good]));
    project.write("swebench.yaml", "mine");
    is_refused(project.veridiff().args(["import", "swebench", "rows.jsonl"]), "exists already");
}

#[test]
fn predictions_are_replayed_and_exported() {
    let project = Project::new("embedded");
    project.write("shop/shop.py", "TOTAL = 1\n");
    project.write("rows.jsonl", lines(&[row("shop-1", "me/shop")]));
    let predictions =
        [("right", json!(FIX)), ("wrong", json!(FIX.replace("= 2", "= -1"))), ("none", Value::Null)];
    let rows = predictions.map(
        |(by, patch)| json!({ "instance_id": "shop-1", "model_name_or_path": by, "model_patch": patch }),
    );
    project.write("predictions.jsonl", lines(&rows));
    let options =
        ["--repo", "shop", "--predictions", "predictions.jsonl", "--test-command", "python3 -m unittest -v"];
    succeeds(import(&project, &["rows.jsonl"]).args(options));

    let run = run_file(&project, "swebench.yaml", "embedded", &[]);
    for (agent, verdict) in [("right", "complete"), ("wrong", "failed"), ("none", "failed")] {
        run.assert_verdict(agent, verdict);
    }
    is_refused(project.veridiff().args(["export", "swebench"]).arg(&run.folder), "none, right, wrong");
    let exported =
        succeeds(project.veridiff().args(["export", "swebench", "--agent", "right"]).arg(&run.folder));
    let exported: Value = serde_json::from_str(&exported).unwrap();
    assert_eq!(json!([exported["instance_id"], exported["model_name_or_path"]]), json!(["shop-1", "right"]));
    assert!(exported["model_patch"].as_str().unwrap().ends_with("-TOTAL = 1\n+TOTAL = 2\n"), "{exported}");
}

#[test]
fn the_code_comes_from_the_image_with_its_build_products() {
    let project = Project::new("embedded");

    let code =
        [("testbed/shop.py", "TOTAL = 1\n"), ("testbed/.gitignore", "*.so\n"), ("testbed/built.so", "ok")];
    let bash = tar_of([("bin/bash", fs::read("/bin/sh").unwrap())]);
    project.write("image.tar", joined(joined(small_rootfs(), bash), tar_of(code)));
    project.write("rows.jsonl", lines(&[row("shop-1", "me/shop")]));
    let tests = r#"[ -e /testbed/built.so ] && [ -e {tests} ] && [ "$(cat shop.py)" = "TOTAL = 2" ] || bad='<failure/>'
        echo "<testsuite><testcase name='test_total'>$bad</testcase><testcase name='test_positive'/></testsuite>" > $VERIDIFF_JUNIT"#;
    succeeds(&mut import(&project, &["rows.jsonl", "--image", "image.tar", "--test-command", tests]));
    succeeds(project.veridiff().args(["bundle", "swebench.yaml", "-o", "tasks.tar", "--engine", "embedded"]));
    fs::remove_dir_all(project.path("cache")).unwrap();
    let run = run_file(&project, "tasks.tar", "embedded", &[]);
    run.assert_verdict("gold", "complete");
    assert_eq!(run.result("gold")["changes"], json!([{ "path": "shop.py", "status": "modified" }]));
}

/// Imported, bundled, and run with no network, no sources and no cache. `SWEBENCH_INSTANCES='*'` runs all.
#[test]
#[ignore = "needs the SymPy releases, pytest and the SWE-bench sample"]
fn real_predictions_get_their_published_outcomes_behind_an_air_gap() {
    let project = Project::new("embedded");
    let data = Path::new(env!("CARGO_MANIFEST_DIR")).join("../shared/data/swebench");
    let instances = std::env::var("SWEBENCH_INSTANCES").unwrap_or("*-21847".into());
    let mut command = import(&project, &["--instance", &instances, "--output", "sources", "--repo"]);
    command.arg(services().join("sympy/{pypi_release}")).arg(data.join("instances.jsonl"));
    // The bytecode that this leaves spares every sandbox some seconds.
    command.args(["--setup", "python3 -c 'import sympy'"]);
    succeeds(command.arg("--predictions").arg(data.join("predictions.jsonl")));
    succeeds(project.veridiff().args([
        "bundle",
        "sources/veridiff.yaml",
        "-o",
        "tasks.tar",
        "--engine",
        "embedded",
    ]));
    for folder in ["sources", "cache"] {
        fs::remove_dir_all(project.path(folder)).unwrap();
    }

    let mut offline = Command::new("unshare");
    offline.args(["--net", EXE, "run", "tasks.tar", "--engine", "embedded", "--out", "run"]);
    let output = offline.current_dir(project.path("")).env("VERIDIFF_CACHE", project.path("cache")).output();
    let run = Run::new(output.unwrap(), project.path("run"));
    assert_eq!(run.code, Some(0), "{}\n{}", run.stdout, run.stderr);
    let published = fs::read_to_string(data.join("predictions.jsonl")).unwrap();
    let published: Vec<Value> = published.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    for result in &run.results {
        let is_its = |row: &&Value| {
            row["instance_id"] == result["task"] && row["model_name_or_path"] == result["agent"]
        };
        let resolved = published.iter().find(is_its).is_some_and(|row| row["resolved"] == true);
        assert_eq!(result["verdict"] == "complete", resolved, "{result:#}");
    }
    let compared: Value =
        serde_json::from_str(&succeeds(project.veridiff().args(["compare", "run", "--json"]))).unwrap();
    let candidates = compared["candidates"].as_array().unwrap();
    assert!(candidates.iter().any(|candidate| candidate["complete_rate"].as_f64() > Some(0.0)), "{compared}");
}
