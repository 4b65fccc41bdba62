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
    facts
}

fn exit(sentence: &str) -> Option<Value> {
    let number = |start: &str| sentence.strip_prefix(start)?.parse::<i32>().ok();
    let status = number("exited with status ").map(|status| json!({ "status": status }));
    status.or_else(|| Some(json!({ "signal": number("was killed by signal ")? })))
}
