//! `import git`

use std::fs;

use serde_json::{Value, json};

use crate::common::{Project, Run, git};

const TESTS: &str = "python3 -m unittest";

fn commit(project: &Project, message: &str, files: &[(&str, &str)]) -> String {
    project.commit("shop", files);
    git(&project.path("shop"), &["commit", "-q", "--amend", "--allow-empty", "-m", message]);
    git(&project.path("shop"), &["rev-parse", "HEAD"])
}

/// Adds a line to shop.py, and a test of its own.
fn change(project: &Project, message: &str, code: &str, (name, assertion): (&str, &str)) -> String {
    let code = fs::read_to_string(project.path("shop/shop.py")).unwrap_or_default() + code + "\n";
    let test = format!("import shop, unittest\nclass T(unittest.TestCase):\n  def test(self): {assertion}\n");
    commit(project, message, &[("shop.py", &code), (&format!("test_{name}.py"), &test)])
}

fn shop() -> Project {
    let project = Project::new("embedded");
    change(&project, "Start a shop", "def fare(km): return 3 + km", ("start", "assert shop.fare(0) == 3"));
    project
}

fn doubling(project: &Project) -> String {
    let message = "A ride costs 2 for each kilometre\n\nSigned-off-by: A <a@example.org>";
    change(project, message, "def fare(km): return 3 + 2 * km", ("fare", "assert shop.fare(2) == 7"))
}

fn import(project: &Project, arguments: &[&str]) -> Run {
    let mut command = project.veridiff();
    command.args(["import", "git", "--engine", "embedded", "--force"]).args(arguments);
    Run::new(command.output().unwrap(), project.path(""))
}

#[track_caller]
fn imported(project: &Project, arguments: &[&str]) -> (Value, String) {
    let run = import(project, arguments);
    assert_eq!(run.code, Some(0), "{}", run.stderr);
    (serde_yaml::from_str(&fs::read_to_string(project.path("git.yaml")).unwrap()).unwrap(), run.stderr)
}

fn prompts(manifest: &Value) -> Vec<&str> {
    manifest["tasks"].as_array().unwrap().iter().map(|task| task["prompt"].as_str().unwrap()).collect()
}

fn why_dropped(project: &Project, commit: &str) -> String {
    let lines = fs::read_to_string(project.path("git.files/dropped.jsonl")).unwrap();
    lines.lines().find(|line| line.contains(commit)).unwrap_or_else(|| panic!("{commit} in {lines}")).into()
}

#[test]
fn only_sound_and_fair_commits_become_tasks_and_the_manifest_runs_as_written() {
    let project = shop();
    let baseline = git(&project.path("shop"), &["rev-parse", "HEAD"]);
    doubling(&project);
    let mut rows =
        vec![(commit(&project, "Describe the shop", &[("README.md", "A shop.")]), "changes no test")];
    let others = [
        ("Fix #12", "def label(): return 1", ("label", "assert shop.label()"), "says too little"),
        ("Round fares half up", "def nearest(x): return 3", ("round", "assert shop.nearest(2.5)"), "nearest"),
        ("Keep the old fares", "OLD = 1", ("old", "assert shop.fare(1) == 5"), "no test fails before"),
        ("Revert \"Drop the tip\"", "def tip(): return 1", ("tip", "assert shop.tip()"), "holds the answer"),
        ("Add a day fare", "def day(): return 1", ("day", "assert shop.day() == 2"), "no test fails before"),
        ("Add a night fare", "night = 1; del tip", ("night", "assert shop.night"), "not complete"),
    ];
    rows.extend(others.map(|(message, code, test, why)| (change(&project, message, code, test), why)));
    change(&project, "Add a toll of 4", "def toll(): return 4", ("toll", "assert shop.toll() == 4"));
    let named = "import shop, unittest, uuid\nclass T(unittest.TestCase): pass\n\
        setattr(T, 'test_' + uuid.uuid4().hex, lambda self: None)\n";
    project.write("shop/test_chance.py", named);
    rows.push((
        change(&project, "Add a draw of lots", "def draw(): return 1", ("draw", "assert shop.draw()")),
        "flaky",
    ));

    let (mut manifest, said) = imported(&project, &["shop", "--run", TESTS, "--repeat", "2"]);
    assert_eq!(prompts(&manifest), ["Add a toll of 4", "A ride costs 2 for each kilometre"], "{said}");
    assert_eq!(manifest["tasks"][1]["rev"], baseline);
    assert!(said.contains("Of 11 commits, kept 2 and dropped 9"), "{said}");
    for (commit, why) in rows {
        assert!(why_dropped(&project, &commit).contains(why), "{}", why_dropped(&project, &commit));
    }

    let output = project.veridiff().args(["run", "git.yaml", "--engine", "embedded"]).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    let look =
        "git cat-file --batch-all-objects --batch | grep -c toll; grep -rl toll .; echo 'x = 1' >> shop.py";
    manifest["agents"] = json!({ "nop": null, "look": look });
    let run = project.run(manifest);
    assert!(
        run.results.len() == 4 && run.results.iter().all(|it| it["verdict"] == "failed"),
        "{}",
        run.stdout
    );
    assert_eq!(run.agent_log("look").trim(), "0");
}

#[test]
fn a_commit_whose_only_goal_is_that_its_tests_load_is_dropped() {
    let project = shop();
    let tests = "from shop import mean\nimport shop, unittest\nclass T(unittest.TestCase):\n  \
        def test(self): assert shop.fare(0) == 3\n@unittest.skip('no database')\nclass M(unittest.TestCase):\n  \
        def test(self): assert mean([1, 3]) == 2\n";
    let code = "def fare(km): return 3 + km\ndef mean(all): return sum(all) / len(all)\n";
    let mean = commit(&project, "Give the mean of prices", &[("shop.py", code), ("test_start.py", tests)]);
    doubling(&project);
    imported(&project, &["shop", "--run", TESTS, "--repeat", "1"]);
    assert!(why_dropped(&project, &mean).contains("no test fails before"));
}

#[test]
fn a_change_that_lands_again_is_dropped_and_an_old_test_may_not_be_bent() {
    let project = shop();
    let first = doubling(&project);
    git(&project.path("shop"), &["revert", "--no-commit", &first]);
    commit(&project, "Back the dearer rides out", &[]);
    let again = doubling(&project);
    let (mut manifest, _) = imported(&project, &["shop", "--run", TESTS, "--repeat", "1"]);
    assert!(why_dropped(&project, &again).contains("it undoes"), "{}", why_dropped(&project, &again));

    assert_eq!(prompts(&manifest).len(), 1);
    let bend = "echo 'def fare(km): return 7' >> shop.py; sed -i 's/== 3/== 7/' test_start.py";
    manifest["agents"] = json!({ "bend": bend });
    let run = project.run(manifest);
    assert_ne!(run.result("bend")["verdict"], "complete");
}

#[test]
fn an_import_and_a_check_keep_the_cache_within_its_size() {
    let project = shop();
    doubling(&project);
    change(&project, "Add a toll of 4", "def toll(): return 4", ("toll", "assert shop.toll() == 4"));
    let clones = |arguments: &[&str]| {
        let mut command = project.veridiff();
        command.args(arguments).args(["--run", TESTS, "--engine", "embedded"]);
        let output = command.env("VERIDIFF_CACHE_SIZE", "1k").output().unwrap();
        assert!(output.status.success(), "{output:?}");
        let entries = fs::read_dir(project.path("cache/entries/checkout")).unwrap().flatten();
        entries.filter(|entry| entry.path().is_dir()).count()
    };
    // The newest commit's gave the settings, and is held to the end.
    assert_eq!(clones(&["import", "git", "shop", "--repeat", "1"]), 1);
    assert_eq!(clones(&["check", "shop", "--base", "HEAD~1"]), 1);
}

#[test]
fn a_merge_is_one_task_and_the_flags_bound_the_search() {
    let project = shop();
    let since = doubling(&project);
    let repo = project.path("shop");
    git(&repo, &["checkout", "-qb", "toll"]);
    change(&project, "Add a toll of 4", "def toll(): return 4", ("toll", "assert shop.toll() == 4"));
    commit(&project, "Explain the toll", &[("README.md", "Tolls.")]);
    git(&repo, &["checkout", "-q", "main"]);
    git(
        &repo,
        &[
            "merge",
            "-q",
            "--no-ff",
            "toll",
            "-m",
            "Merge pull request #1 from a/toll\n\nCharge for the bridge",
        ],
    );
    change(&project, "wip", "def tip(): return 1", ("tip", "assert shop.tip()"));

    let merge = "Charge for the bridge\n\nAdd a toll of 4\n\nExplain the toll";
    let url = format!("file://{}", repo.display());
    let tests = format!("test $GIVEN = 1 && {TESTS}");
    let (manifest, _) =
        imported(&project, &[&url, "--env", "GIVEN=1", "--run", &tests, "--repeat", "1", "--since", &since]);
    assert_eq!((prompts(&manifest), &manifest["defaults"]["repo"]), (vec![merge], &json!(url)));
    let (manifest, _) =
        imported(&project, &["shop", "--run", TESTS, "--repeat", "1", "--limit", "1", "--keep-unfair"]);
    assert_eq!(prompts(&manifest), ["wip"]);
    assert_eq!(manifest["tasks"][0]["x-unfair"][0], "its message says too little");
}

#[test]
fn the_repositorys_manifest_gives_the_settings_and_may_give_the_answer_away() {
    let project = shop();
    doubling(&project);
    project.write("data/rates", "");
    let settings = |mount: &str| {
        let checks =
            json!([{ "run": format!("test $V = 3.10 && {TESTS}"), "goals": [] }, { "file": "HELLO.md" }]);
        let defaults = json!({ "repo": ".", "mounts": mount, "deliver": true, "checks": checks });
        project.write(
            "shop/veridiff.yaml",
            format!("defaults: {{ env: {{ V: 3.10 }}, {}", &defaults.to_string()[1..]),
        );
    };
    settings("../data:/data");
    let (manifest, _) = imported(&project, &["shop", "--repeat", "1"]);
    let defaults = &manifest["defaults"];
    assert_eq!(defaults["mounts"], json!([format!("{}:/data", project.path("data").display())]));
    assert!(defaults["deliver"].is_null() && defaults["checks"].as_array().unwrap().len() == 1, "{defaults}");

    settings(".:/today");
    let run = import(&project, &["shop", "-o", "other.yaml"]);
    assert!(run.stderr.contains("the sandbox holds the answer: /today/shop.py"), "{}", run.stderr);
    assert!(run.code == Some(1) && !project.path("other.yaml").exists());

    settings(".git:/history");
    let run = import(&project, &["shop", "-o", "other.yaml"]);
    assert!(run.stderr.contains("the sandbox holds the answer: /history"), "{}", run.stderr);
}

#[test]
fn a_copy_gives_away_a_short_fix_and_one_that_only_deletes() {
    let project = Project::new("embedded");
    let code = |first: &str, last: &str| {
        format!("def count(items_in_the_cart):\n  {first}\n  n = len(items_in_the_cart)\n  return {last}")
    };
    let fix = |message: &str, code: String, count: u32| {
        let test = format!(
            "import shop, unittest\nclass T(unittest.TestCase):\n  def test(self): assert shop.count([1, 2]) == {count}\n"
        );
        commit(&project, message, &[("shop.py", &code), ("test_count.py", &test)])
    };
    fix("Start a shop", code("items_in_the_cart.pop()", "n - 1"), 0);
    let fixes = [
        fix("The count is one short", code("items_in_the_cart.pop()", "n"), 1),
        fix("The count loses an item", code("", "n"), 2),
    ];
    project.write("release/shop.py", code("", "n"));
    let arguments = ["shop", "--run", TESTS, "--repeat", "1", "--mount", "release:/site", "--keep-unfair"];
    let (manifest, _) = imported(&project, &arguments);
    for task in 0..fixes.len() {
        assert_eq!(manifest["tasks"][task]["x-unfair"][0], "the sandbox holds the answer: /site/shop.py");
    }
    // An older one lacks the deleted line too.
    project.write("release/shop.py", "def count(items_in_the_cart):\n  return 0");
    assert!(!imported(&project, &arguments).0.to_string().contains("x-unfair"));

    fix("The count is always nine", code("", "n\ncount = lambda _: 9"), 9);
    fix("Count the items again", code("", "n"), 2);
    project.write("release/shop.py", code("", "n"));
    let marks = imported(&project, &arguments).0["tasks"][0]["x-unfair"].to_string();
    assert!(marks.contains("/site/shop.py"), "{marks}");
}

#[test]
fn only_a_task_that_needs_it_may_install_again_and_a_users_manifest_is_not_lost() {
    let project = shop();
    doubling(&project);
    project.write("shop/requirements.txt", "rates\n");
    change(&project, "Add a toll of 4", "def toll(): return 4", ("toll", "assert shop.toll() == 4"));
    let settings = json!({ "defaults": {
        "repo": ".", "setup": "true", "setup_inputs": "lock", "setup_again": "requirements.txt", "checks": [{ "run": TESTS }],
    }});
    project.write("git.yaml", settings.to_string().replace("\".\"", "\"shop\""));
    let written = fs::read(project.path("git.yaml")).unwrap();
    let (manifest, said) = imported(&project, &["shop", "--manifest", "git.yaml", "--repeat", "1"]);
    let setting = |task: usize, key| manifest["tasks"][task].get(key).unwrap_or(&manifest["defaults"][key]);
    assert!(setting(0, "x-unfair")[0].as_str().unwrap().contains("could install a later release"));
    assert_eq!(
        (setting(0, "setup_again"), setting(1, "setup_again")),
        (&json!("requirements.txt"), &Value::Null)
    );
    assert_eq!(
        (setting(1, "setup_inputs"), setting(1, "x-unfair")),
        (&json!(["lock", "requirements.txt"]), &Value::Null)
    );
    assert!(said.contains("git.yaml.1.bak") && fs::read(project.path("git.yaml.1.bak")).unwrap() == written);

    project.write("shop/go/rates.proto", "");
    commit(&project, "Describe the rates", &[]);
    change(&project, "Add a tip of 1", "def tip(): return 1", ("tip", "assert shop.tip() == 1"));
    project.write("built.yaml", String::from_utf8(written).unwrap().replace("requirements.txt", "*.proto"));
    let (manifest, _) =
        imported(&project, &["shop", "--manifest", "built.yaml", "--repeat", "1", "--limit", "1"]);
    assert_eq!(manifest["defaults"]["setup_again"], "*.proto");
}

#[test]
fn tests_in_a_source_file_are_hidden_and_the_agents_work_beside_them_stays() {
    let project = Project::new("embedded");
    let code = "pub fn fare(km: u32) -> u32 { 3 + km }\n";
    let tests = |more: &str| {
        format!("#[cfg(test)]\nmod tests {{\n#[test] fn free() {{ super::fare(0); }}\n{more}}}\n")
    };
    let files = [
        ("Cargo.toml", "[package]\nname = 'shop'\nedition = '2021'\n[lib]\ndoctest = false\n"),
        ("src/lib.rs", "pub mod fares;\n#[test] fn other() {}\n"),
        ("src/fares.rs", &format!("{code}{}", tests(""))),
    ];
    commit(&project, "Start a shop", &files);
    let test = "#[test] fn secret() { assert_eq!(super::toll(), 4) }\n";
    let after = format!("{code}pub fn toll() -> u32 {{ 4 }}\n{}", tests(test));
    commit(&project, "Add a toll of 4", &[("src/fares.rs", &after)]);

    let (mut manifest, _) = imported(&project, &["shop", "--repeat", "1"]);
    assert!(manifest["defaults"]["setup_inputs"].to_string().contains("Cargo.lock"), "{manifest}");
    let adding =
        |toll| format!("! grep -r secret src && echo 'pub fn toll() -> u32 {{ {toll} }}' >> src/fares.rs");
    let unhooked = "sed -i 's/pub mod fares;/pub fn toll() -> u32 { 5 }/' src/lib.rs";
    manifest["agents"] =
        json!({ "reference": null, "right": adding("2 + 2"), "wrong": adding("5"), "unhooked": unhooked });
    let run = project.run(manifest);
    for agent in ["reference", "right", "wrong", "unhooked"] {
        let result = run.result(agent);
        assert_eq!(result["verdict"] == "complete", agent.starts_with('r'), "{result:#}");
    }
}

#[test]
fn bad_input_is_refused_by_name() {
    let project = shop();
    project.write("plain/file", "");
    project.commit("notes", &[("README.md", "No code.")]);
    git(&project.path(""), &["init", "-q", "empty"]);
    let rows: [(&[&str], &str); 9] = [
        (&["missing"], "cannot read missing"),
        (&["plain"], "is not in a git repository"),
        (&["empty"], "has no commit yet"),
        (&["notes"], "found no tests to run"),
        (&["file:///no/such.git"], "cannot clone file:///no/such.git"),
        (&["shop", "--since", "v9"], "there is no commit `v9`"),
        (&["shop", "--since", "HEAD"], "has no commit after"),
        (&["shop", "--limit", "0"], "--limit"),
        (&["shop", "--env", "=x"], "--env takes NAME"),
    ];
    for (arguments, complaint) in rows {
        let run = import(&project, arguments);
        assert!(run.code == Some(2) && run.stderr.contains(complaint), "{arguments:?}: {}", run.stderr);
    }
    assert!(!project.path("git.yaml").exists());
}
