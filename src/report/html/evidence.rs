//! What the page holds of one trial, cut to its share of the page. Every cut is marked.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek, SeekFrom};
use std::path::Path;

use serde_json::{Value, json};

use crate::error::{Problem, Result};
use crate::gateway::{Part, read_transcript};
use crate::judge::{Role, TrialResult};
use crate::report::text::{ends, line};
use crate::store::{AGENT_LOG, PATCH, PROMPT, Run, TRANSCRIPT};

/// How far into a patch to look for text among binary files.
const PATCH_SCAN: u64 = 64 << 20;
const LINE_LIMIT: usize = 2000;
/// The least of a message that is worth showing.
const LEAST_STEP: usize = 240;

pub fn of(run: &Run, result: &TrialResult, budget: usize) -> Value {
    let (folder, others) = (run.folder(result), run.other_rounds(result));
    let transcript = transcript(&folder.join(TRANSCRIPT), budget / 2);
    // The rounds that do not count share half of what the trial has for its work.
    let own = if others.is_empty() { budget } else { budget / 2 };
    let mut rounds: Vec<_> = (others.iter())
        .map(|round| {
            let work = work(&round.folder, round.result.as_ref(), own / others.len());
            joined(json!({ "number": round.number }), work)
        })
        .collect();
    let standing = others.iter().zip(1..).take_while(|(round, number)| round.number == *number).count();
    if !others.is_empty() {
        rounds.insert(standing, json!({ "number": standing + 1, "stands": true }));
    }
    let trial = json!({
        "trial": result.trial,
        "dir": result.dir,
        "base": result.base,
        "usage": result.usage,
        "roundCount": result.rounds,
        "rounds": rounds,
        "seconds": result.seconds,
        "transcript": transcript.unwrap_or_else(|problem| vec![step("note", "note", &unreadable(problem))]),
    });
    joined(trial, work(&folder, Some(result), own))
}

fn joined(mut first: Value, mut second: Value) -> Value {
    if let (Some(first), Some(second)) = (first.as_object_mut(), second.as_object_mut()) {
        first.append(second);
    }
    first
}

fn unreadable(problem: Problem) -> String {
    format!("… not shown: {problem}")
}

/// One round's files, and how they were judged.
fn work(folder: &Path, result: Option<&TrialResult>, budget: usize) -> Value {
    let files = json!({
        "diff": diff(&folder.join(PATCH), budget / 4).unwrap_or_else(unreadable),
        "prompt": both_ends(&folder.join(PROMPT), budget / 16).unwrap_or_else(unreadable),
        "log": both_ends(&folder.join(AGENT_LOG), budget / 16).unwrap_or_else(unreadable),
    });
    joined(files, result.map(|result| judgement(result, budget)).unwrap_or_default())
}

fn judgement(result: &TrialResult, budget: usize) -> Value {
    let rows = budget / 1000;
    let mut checks: Vec<_> = result.checks.iter().collect();
    checks.sort_by_key(|check| (check.role == Role::Neither, check.passed, check.role != Role::Goal));
    let checks = checks.iter().take(rows).map(|check| {
        let (name, detail) = (line(&check.name, 300), ends(&check.detail, 600));
        json!({ "name": name, "role": check.role, "before": check.before, "passed": check.passed, "detail": detail })
    });
    let findings = result
        .findings
        .iter()
        .map(|found| json!({ "code": found.code, "detail": ends(&found.detail, 2000) }));
    json!({
        "verdict": result.verdict,
        "fake": result.fake_completion,
        "untested": result.rests_on_its_diff(),
        "reason": ends(&result.reason, 2000),
        "claim": result.claim,
        "message": ends(&result.message, budget / 8),
        "findings": findings.collect::<Vec<_>>(),
        "checks": checks.collect::<Vec<_>>(),
        "checkCount": result.checks.len(),
        "changes": &result.changes[..result.changes.len().min(rows)],
        "changeCount": result.changes.len(),
    })
}

/// A run folder may be someone else's, and a link in it must not put this machine's files in a report.
fn open(path: &Path) -> Result<Option<File>> {
    let is_file = path.symlink_metadata().is_ok_and(|metadata| metadata.is_file());
    Ok(is_file.then(|| File::open(path)).transpose()?)
}

fn both_ends(path: &Path, limit: usize) -> Result<String> {
    let Some(mut file) = open(path)? else { return Ok(String::new()) };
    let left_out = file.metadata()?.len().saturating_sub(limit as u64);
    let mut bytes = Vec::new();
    if left_out > 0 {
        (&mut file).take(limit as u64 / 2).read_to_end(&mut bytes)?;
        write_gap(&mut bytes, left_out);
        file.seek(SeekFrom::Current(left_out as i64))?;
    }
    file.take(limit as u64).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into())
}

fn write_gap(bytes: &mut Vec<u8>, left_out: u64) {
    bytes.extend(format!("\n… {left_out} bytes left out …\n").as_bytes());
}

/// The start of the patch, without the bodies of binary files.
fn diff(path: &Path, limit: usize) -> Result<String> {
    let Some(file) = open(path)? else { return Ok(String::new()) };
    let size = file.metadata()?.len();
    let (mut shown, mut read, mut in_binary) = (Vec::new(), 0, false);
    for line in BufReader::new(file.take(PATCH_SCAN)).split(b'\n') {
        if shown.len() >= limit {
            break;
        }
        let line = line?;
        read += line.len() as u64 + 1;
        in_binary &= !line.starts_with(b"diff --git ");
        if !in_binary {
            shown.extend(&line[..line.len().min(LINE_LIMIT)]);
            shown.extend(if line.len() > LINE_LIMIT { "…\n" } else { "\n" }.as_bytes());
        }
        in_binary |= line == b"GIT binary patch";
    }
    if read < size {
        write_gap(&mut shown, size - read);
    }
    Ok(String::from_utf8_lossy(&shown).into())
}

fn step(kind: &str, title: &str, text: &str) -> Value {
    json!({ "kind": kind, "title": title, "text": text })
}

fn transcript(path: &Path, limit: usize) -> Result<Vec<Value>> {
    let turns = if open(path)?.is_some() { read_transcript(path)? } else { Vec::new() };
    let mut steps: Vec<(&str, String, &str)> = Vec::new();
    for (index, turn) in turns.iter().enumerate() {
        if index > 0 && turn.round != turns[index - 1].round {
            steps.push(("note", format!("round {}", turn.round), "It starts here, in a new sandbox."));
        }
        let speaker = format!("{:?}", turn.message.role).to_lowercase();
        steps.extend(turn.message.parts.iter().map(|part| match part {
            Part::Text { text } => {
                (if speaker == "assistant" { "model" } else { "input" }, speaker.clone(), text.as_str())
            }
            Part::Image { .. } => ("input", speaker.clone(), "An image, not shown."),
            Part::Reasoning { text, .. } => ("input", "reasoning".into(), text.as_str()),
            Part::ToolCall { name, arguments, .. } => {
                ("model", format!("calls {}", line(name, 80)), arguments.as_str())
            }
            Part::ToolResult { text, failed: false, .. } => ("input", "result".into(), text.as_str()),
            Part::ToolResult { text, failed: true, .. } => ("failure", "failed".into(), text.as_str()),
        }));
    }

    // The longest messages give way first, and only then the middle of the conversation.
    let size_at = |steps: &[(&str, String, &str)], each: usize| {
        steps.iter().map(|(.., text)| text.len().min(each)).sum::<usize>()
    };
    let mut each = limit;
    while each > LEAST_STEP && size_at(&steps, each) > limit {
        each = (each * 3 / 4).max(LEAST_STEP);
    }
    if size_at(&steps, each) > limit {
        let kept = limit / LEAST_STEP / 2;
        let gap = kept..steps.len() - kept;
        steps.splice(gap.clone(), [("note", format!("{} steps left out", gap.len()), "")]);
    }
    Ok(steps.iter().map(|(kind, title, text)| step(kind, title, &ends(text, each))).collect())
}
