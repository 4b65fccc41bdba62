use serde_json::{Value, json};

use crate::common::Project;
use crate::{hostile_run, manifest, project, rewrite_results, solver, stdout, veridiff};

fn compare(project: &Project, runs: &[&str]) -> Value {
    serde_json::from_str(&stdout(project, &[&["compare", "--json"], runs].concat())).unwrap()
}

#[track_caller]
fn assert_near(found: &Value, expected: f64) {
    assert!(found.as_f64().is_some_and(|found| (found - expected).abs() < 1e-4), "{found} is not {expected}");
}

#[test]
fn a_clear_winner_is_named_until_errors_take_the_evidence_away() {
    let project = project();
    let run = project.run(manifest(10, json!({ "old": solver("t9"), "new": solver("t[0-8]") })));
    let figures = compare(&project, &["run-0"]);
    let (old, pair) = (&figures["candidates"][0], &figures["pairs"][0]);
    assert_eq!(
        (&old["agent"], &old["model"], &old["complete_rate"]),
        (&json!("old"), &Value::Null, &json!(0.1))
    );
    assert_near(&old["interval"][1], 0.4042);
    assert_eq!((&old["fakes"]["done"], &old["fakes"]["at_fault"]), (&json!(9), &json!("model")));
    assert_near(&pair["p_value"], 0.021484375);
    assert_near(&pair["difference"], -0.8);
    assert_eq!(pair["errors_could_change_it"], false);
    assert_eq!((&pair["conclusion"], &pair["a_better_on"]), (&json!("worse"), &json!(["t9"])));
    let table = stdout(&project, &["compare", "run-0"]);
    for expected in
        ["90% (60–98)", "old is worse than new.", "p = 0.021", "no-work 9", "the model is at fault"]
    {
        assert!(table.contains(expected), "{expected}:\n{table}");
    }

    rewrite_results(
        &run.folder,
        run.results.iter().cloned().filter_map(|mut result| {
            match (result["agent"].as_str().unwrap(), result["task"].as_str().unwrap()) {
                ("new", "t0") => return None,
                ("old", "t1" | "t2" | "t3" | "t4" | "t5") => result["verdict"] = "error".into(),
                ("old", _) => result["findings"] = json!([{ "code": "session-reuse", "detail": "" }]),
                _ => {}
            }
            Some(result)
        }),
    );
    let figures = compare(&project, &["run-0"]);
    let (old, pair) = (&figures["candidates"][0], &figures["pairs"][0]);
    assert_eq!(
        (&old["error"], &old["complete_rate"], &old["fakes"]["at_fault"]),
        (&json!(5), &json!(0.2), &json!("set-up"))
    );
    assert_eq!((&pair["tasks"], &pair["conclusion"]), (&json!(4), &json!("too-few-tasks")));
    assert!(pair["tasks_needed"].as_u64().unwrap() > 10);
    assert!(stdout(&project, &["compare", "run-0"]).contains("enough to change this conclusion"));
    let warnings = veridiff(&project, &["compare", "run-0"]).stderr;
    assert!(
        warnings.contains("old: 5 of 10 trials ended in error")
            && warnings.contains("new: 1 trial did not finish"),
        "{warnings}"
    );
}

#[test]
fn attempts_are_clustered_and_many_pairs_corrected() {
    let project = project();
    let mut manifest = manifest(2, json!({ "all": solver("*"), "half": solver("t0"), "none": solver("x") }));
    manifest["attempts"] = 3.into();
    let run = project.run(manifest);
    let figures = compare(&project, &["run-0"]);
    let all_against_none = &figures["pairs"][1];
    assert_eq!(all_against_none["test"], "sign-flip-by-task");
    assert_near(&all_against_none["p_value"], 0.5);
    assert_near(&all_against_none["p_adjusted"], 1.0);
    assert_near(&figures["candidates"][1]["pass_at_k"]["3"], 0.5);

    rewrite_results(
        &run.folder,
        run.results.iter().cloned().map(|mut result| {
            match (result["agent"].as_str().unwrap(), result["attempt"].as_u64().unwrap()) {
                ("all", 2) => result["verdict"] = "partial".into(),
                ("none", _) => result["verdict"] = "error".into(),
                _ => {}
            }
            result
        }),
    );
    let figures = compare(&project, &["run-0"]);
    let (all, none) = (&figures["candidates"][0], &figures["candidates"][2]);
    assert_eq!((&all["pass_at_k"]["3"], &all["pass_all_k"]["3"]), (&json!(1.0), &json!(0.0)));
    assert_eq!((&none["complete_rate"], &none["error"]), (&Value::Null, &json!(6)));
    assert_eq!(figures["pairs"][1]["conclusion"], "no-shared-tasks");
    for format in ["html", "markdown"] {
        assert!(
            stdout(&project, &["report", "run-0", "--format", format]).contains("no judged task in common")
        );
    }
}

#[test]
fn two_runs_stay_apart_and_their_differences_are_named() {
    let project = project();
    let mut manifest = manifest(2, json!({ "same": solver("*") }));
    project.run(&manifest);
    project.run(&manifest);
    let figures = compare(&project, &["run-0", "run-1", "run-0/"]);
    let names: Vec<_> =
        figures["candidates"].as_array().unwrap().iter().map(|candidate| &candidate["name"]).collect();
    assert_eq!(names, ["same (run-0)", "same (run-1)"]);
    assert_eq!(figures["warnings"], json!([]));

    project.commit("repo", &[("README", "A better shop.\n")]);
    manifest["tasks"][0]["prompt"] = "Please write answer.txt.".into();
    manifest["tasks"][1]["checks"] = json!([{ "unchanged": "README" }]);
    project.run(&manifest);
    let expected = ["commit on 2 tasks: t0, t1", "prompt on 1 task: t0", "checks on 1 task: t1"];
    let expected = expected.map(|difference| format!("runs run-0 and run-2 differ in {difference}"));
    assert_eq!(compare(&project, &["run-0", "run-2"])["warnings"], json!(expected));

    let refused = veridiff(&project, &["compare", "run-0", "repo"]);
    assert!(refused.code == Some(2) && refused.stderr.contains("not a run folder"), "{}", refused.stderr);
}

#[test]
fn tokens_and_cost_are_summed_and_unknown_is_not_zero() {
    let project = project();
    let run = hostile_run(&project);
    let usage = &run.result("honest")["usage"];
    let figures = compare(&project, &["run-0"]);
    let (honest, hostile) = (&figures["candidates"][0], &figures["candidates"][1]);
    assert_eq!((&honest["name"], &honest["usage"]["output"]), (&json!("honest × small"), &json!(600)));
    assert_eq!(honest["cost_per_complete"], usage["cost"]);
    assert_eq!(hostile["cost_per_complete"], Value::Null);

    let mut results = run.results.clone();
    results.iter_mut().find(|result| result["agent"] == "honest").unwrap()["usage"] =
        json!({ "requests": 1 });
    rewrite_results(&run.folder, results);
    let lacking = stdout(&project, &["compare", "run-0"]);
    assert!(lacking.contains("≥ 300") && lacking.contains("≥ marks a figure"), "{lacking}");
    assert_eq!(compare(&project, &["run-0"])["candidates"][0]["cost_per_trial"], usage["cost"]);

    // No cost counts a trial that erred, so the cost is exact, though the tokens are not.
    let mut results = run.results.clone();
    let erred = results.iter_mut().find(|result| result["agent"] == "honest").unwrap();
    (erred["usage"], erred["verdict"]) = (json!({ "requests": 1 }), json!("error"));
    rewrite_results(&run.folder, results);
    let exact = stdout(&project, &["compare", "run-0"]);
    assert!(exact.contains("≥ 300") && !exact.contains("≥ 0."), "{exact}");
    assert!(exact.contains("honest × small minus hostile: +100 points"), "{exact}");
    assert!(exact.contains("honest × small leads, but"), "{exact}");
    assert_eq!(compare(&project, &["run-0"])["candidates"][0]["cost_per_trial"], usage["cost"]);
}

#[test]
fn a_free_model_leaves_the_cost_plot_its_logarithmic_scale() {
    let project = project();
    let run = hostile_run(&project);
    let priced = |(name, cost): (&str, f64)| {
        let mut result = run.result("honest").clone();
        (result["trial"], result["agent"], result["usage"]["cost"]) = (name.into(), name.into(), cost.into());
        result
    };
    rewrite_results(&run.folder, [("free", 0.0), ("cheap", 0.001), ("dear", 1.0)].map(priced));
    let page = stdout(&project, &["report", "run-0", "--format", "html"]);
    let dots = page.lines().filter(|line| line.contains(r#"r="10""#));
    let places: Vec<_> = dots.map(|line| line.split('"').nth(1).unwrap()).collect();
    assert_eq!(places, ["0%", "25%", "100%"]);
}
