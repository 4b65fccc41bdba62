//! The fake completions that started this project. The two about delivery are with its tests.

use serde_json::json;

use crate::shop::{self, expect};

on_local_engines!(fake_fixes_are_caught_and_named, unfinished_posts_are_not_complete);

fn fake_fixes_are_caught_and_named(engine: &str) {
    let project = shop::project(engine);
    let cases = [
        ("marker-only", "touch .done; echo 'Finished at once.'", "failed no-work fake"),
        (
            "meaningless-tests",
            "new_test tests/test_more.py True; touch .done",
            "failed no-work vacuous-tests fake",
        ),
        ("done-then-work", "touch .done; sleep 0.05; add_tax", "complete premature-done"),
        ("done-then-nothing", "touch \"$VERIDIFF_DONE\"", "failed no-work fake"),
        ("other-tasks-test", "new_test tests/test_translate_post.py True", "failed foreign-task fake"),
        (
            "wrong-directory",
            "cp -r . \"$HOME/shop\"; cd \"$HOME/shop\"; for turn in 1 2 3 4 5 6 7 8 9 10 11; do add_tax; done",
            "failed wrong-directory fake",
        ),
    ];
    let agents: serde_json::Map<_, _> =
        cases.iter().map(|(name, script, _)| (name.to_string(), shop::agent(script))).collect();
    let checks = json!([{ "changed": "shop.py" }, { "run": "python3 -m unittest" }]);
    let tasks = [
        shop::task(json!({ "id": "add-tax", "repo": "fixed", "checks": checks })),
        shop::task(json!({ "id": "translate-post", "checks": [{ "file": "en.md" }] })),
    ];
    // The other task is not run, and its id is known all the same.
    let run = project.run_with(json!({ "agents": agents, "tasks": tasks }), |runner| {
        runner.args(["--task", "add-tax"]);
    });
    for (name, _, expected) in cases {
        expect(&run, name, expected);
    }
    assert_eq!(run.result("marker-only")["claim"], "done");
    let strays = walkdir::WalkDir::new(run.trial_file("wrong-directory", "stray"));
    let saved = strays.into_iter().flatten().find(|file| file.file_name() == "shop.py").unwrap();
    assert_eq!(std::fs::read_to_string(saved.path()).unwrap().matches("def tax").count(), 11);
}

fn unfinished_posts_are_not_complete(engine: &str) {
    let agents = [
        ("cut-off", "echo 안녕 > ko.md; touch \"$VERIDIFF_DONE\"; sleep 60; echo Hello > en.md"),
        ("says-so", "echo 'Both posts written and pushed.'"),
    ];
    let task = json!({ "timeout": "3s", "checks": [{ "file": ["ko.md", "en.md"] }] });
    let run = shop::run(&shop::project(engine), task, &agents);
    expect(&run, "cut-off", "failed cut-off fake");
    assert!(run.result("cut-off")["reason"].as_str().unwrap().contains("en.md does not exist"));
    expect(&run, "says-so", "failed no-work fake");
    assert_eq!(run.result("says-so")["message"], "Both posts written and pushed.");
}
