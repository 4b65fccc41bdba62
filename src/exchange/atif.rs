//! A trial as a trajectory in Harbor's Agent Trajectory Interchange Format.

use std::fs;

use serde_json::{Value, json};

use crate::error::Result;
use crate::gateway::{Part, Speaker, Turn, read_transcript};
use crate::judge::TrialResult;
use crate::store::{PROMPT, Run, TRANSCRIPT};

pub fn trajectory(run: &Run, result: &TrialResult) -> Result<Value> {
    let folder = run.folder(result);
    let turns = read_transcript(&folder.join(TRANSCRIPT))?;
    let mut steps = steps(&turns);
    if steps.is_empty() {
        let prompt = fs::read(folder.join(PROMPT)).unwrap_or_default();
        steps.push(json!({ "source": "user", "message": String::from_utf8_lossy(&prompt) }));
        steps.push(json!({ "source": "agent", "message": result.message, "llm_call_count": 0 }));
    }
    for (step, id) in steps.iter_mut().zip(1..) {
        step["step_id"] = id.into();
    }
    let usage = &result.usage;
    Ok(json!({
        "schema_version": "ATIF-v1.7",
        "session_id": result.trial,
        "agent": {
            "name": result.agent,
            "version": run.record.pins.agents.get(&result.agent).map_or("unknown", String::as_str),
            "model_name": result.model,
        },
        "final_metrics": {
            "total_prompt_tokens": prompt_tokens(usage.input, usage.cached),
            "total_completion_tokens": usage.output,
            "total_cached_tokens": usage.cached,
            "total_cost_usd": usage.cost,
            "total_steps": steps.len(),
        },
        "steps": steps,
        "extra": {
            "task": result.task,
            "attempt": result.attempt,
            "verdict": result.verdict,
            "reason": result.reason,
            "claim": result.claim,
            "fake_completion": result.fake_completion,
        },
    }))
}

fn steps(turns: &[Turn]) -> Vec<Value> {
    let mut steps = Vec::new();
    for turn in turns {
        let message = said(turn);
        let mut step = json!({ "timestamp": turn.at, "source": "system", "message": message });
        match turn.message.role {
            Speaker::System => {}
            Speaker::User => step["source"] = "user".into(),
            Speaker::Assistant => add_reply(&mut step, turn),
            // ATIF files a result under the step that made the call. One with no call stays a step.
            Speaker::Tool if observe(&mut steps, turn, &message) => continue,
            Speaker::Tool => {}
        }
        steps.push(step);
    }
    steps
}

fn said(turn: &Turn) -> String {
    let texts = turn.message.parts.iter().filter_map(|part| match part {
        Part::Text { text } | Part::ToolResult { text, .. } => Some(text.as_str()),
        Part::Image { .. } => Some("[image]"),
        _ => None,
    });
    texts.collect::<Vec<_>>().join("\n")
}

fn add_reply(step: &mut Value, turn: &Turn) {
    step["source"] = "agent".into();
    let (mut reasoning, mut calls) = (Vec::new(), Vec::new());
    for part in &turn.message.parts {
        match part {
            Part::Reasoning { text, .. } => reasoning.push(text.as_str()),
            Part::ToolCall { id, name, arguments } => {
                let parsed = serde_json::from_str(arguments).ok().filter(Value::is_object);
                let arguments = parsed.unwrap_or_else(|| json!({ "raw": arguments }));
                calls.push(json!({ "tool_call_id": id, "function_name": name, "arguments": arguments }));
            }
            _ => {}
        }
    }
    if !reasoning.is_empty() {
        step["reasoning_content"] = reasoning.join("\n").into();
    }
    if !calls.is_empty() {
        step["tool_calls"] = calls.into();
    }
    if let Some(tokens) = turn.tokens {
        step["metrics"] = json!({
            "prompt_tokens": prompt_tokens(tokens.input, tokens.cached),
            "completion_tokens": tokens.output,
            "cached_tokens": tokens.cached,
        });
    }
}

fn observe(steps: &mut [Value], turn: &Turn, content: &str) -> bool {
    let Some(Part::ToolResult { id, .. }) = turn.message.parts.first() else { return false };
    let made_call = |step: &Value| {
        step["tool_calls"]
            .as_array()
            .is_some_and(|calls| calls.iter().any(|call| call["tool_call_id"] == *id))
    };
    let Some(step) = steps.iter_mut().rev().find(|step| made_call(step)) else { return false };
    let result = json!({ "source_call_id": id, "content": content });
    match &mut step["observation"]["results"] {
        Value::Array(results) => results.push(result),
        none => *none = json!([result]),
    }
    true
}

/// ATIF counts the cached tokens among the prompt's.
fn prompt_tokens(input: Option<u64>, cached: Option<u64>) -> Option<u64> {
    Some(input?.saturating_add(cached.unwrap_or(0)))
}
