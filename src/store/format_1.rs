//! Reads the first form of `facts.json`, which kept sentences where facts now have types.

use serde_json::{Value, json};

/// Later facts are returned as they are.
pub fn upgraded(mut facts: Value) -> Value {
    let Some(error) = facts.as_object_mut().and_then(|fields| fields.remove("fault")) else { return facts };
    facts["error"] = error;
    if let Some(failure) = facts.pointer_mut("/agent/failure")
        && let Some(sentence) = failure.as_str()
    {
        *failure = match exit(sentence) {
            Some(exit) => json!({ "exited": exit }),
            None => json!({ "reported": sentence.trim_start_matches("reported an error: ") }),
        };
    }
    let checks = facts.pointer_mut("/verification/checks").and_then(Value::as_array_mut);
    let runs =
        checks.into_iter().flatten().filter_map(|check| check.pointer_mut("/evidence/run")?.as_object_mut());
    for run in runs.flat_map(|trees| trees.values_mut()).filter(|run| run.is_object()) {
        upgrade_run(run);
    }
    facts
}

/// `failure` said how a command exited, and `broken` what no failing test could explain.
fn upgrade_run(run: &mut Value) {
    let [failure, broken] = ["failure", "broken"].map(|field| run[field].as_str().map(String::from));
    let Some(sentence) = broken.or(failure.clone()) else { return };
    let status = failure.as_deref().and_then(exit).unwrap_or(json!({ "status": 0 }));
    let setup = sentence
        .strip_prefix("could not run, because `setup` ")
        .and_then(|it| it.strip_suffix(" on the patch"));
    (run["exit"], run["mishap"]) = match (exit(&sentence), setup) {
        (Some(exit), _) => (exit, Value::Null),
        (_, Some(how)) => (status, json!({ "setup-failed": exit(how).unwrap_or(json!("stopped")) })),
        _ if sentence.ends_with("no JUnit report") => (status, json!("no-junit")),
        _ => (status, json!({ "junit-unreadable": { "parser_said": sentence } })),
    };
}

fn exit(sentence: &str) -> Option<Value> {
    if let Some(detail) = sentence.strip_prefix("was cut off ") {
        let limit = ["memory", "processes", "disk"].into_iter().find(|limit| detail.contains(limit));
        return Some(json!({ "cut-off": { "limit": limit.unwrap_or("time"), "detail": detail } }));
    }
    if sentence == "was stopped" {
        return Some(json!("stopped"));
    }
    let number = |start: &str| sentence.strip_prefix(start)?.parse::<i32>().ok();
    let status = number("exited with status ").map(|status| json!({ "status": status }));
    status.or_else(|| Some(json!({ "signal": number("was killed by signal ")? })))
}
