//! `check` as Claude Code's Stop hook. It reads the event on stdin, and answers on stdout.
//!
//! It always exits 0: a status of 2 would send the agent back whatever the cause, and so without end.

use std::fs;
use std::io::{IsTerminal, Read};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Args, Judging, Ready};
use crate::cache::{Cache, key};
use crate::cli::progress::Progress;
use crate::cli::{Exit, terminal};
use crate::error::{Context, Problem, Result, blocking_here};
use crate::judge::Code;
use crate::workspace::existing::Repository;

/// How often an agent is sent back before its user has the word again.
const MOST_RETURNS: u32 = 3;
const LARGEST_EVENT: u64 = 16 << 20;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Agent {
    ClaudeCode,
}

#[derive(Deserialize)]
struct Stop {
    #[serde(default)]
    session_id: String,
    cwd: Option<PathBuf>,
    /// The agent is going on because some hook sent it back.
    #[serde(default)]
    stop_hook_active: bool,
}

/// The last stop of a session at which the tests were run.
#[derive(Default, Serialize, Deserialize)]
struct Last {
    work: String,
    base: String,
    /// Unset if the work was good.
    shortfall: Option<String>,
    returns: u32,
}

pub async fn run(args: &Args) -> Exit {
    match answer(args).await {
        Ok(Some(answer)) => terminal::print(answer),
        Ok(None) => {}
        Err(problem) => terminal::print(to_user(&format!("cannot check the work: {}", problem.sentence()))),
    }
    Exit::Success
}

/// None lets the agent stop in silence.
async fn answer(args: &Args) -> Result<Option<Value>> {
    let stop = blocking_here(read_event)?;
    let (cache, progress) = (Cache::locate()?, Progress::new(false));
    // The agent may have moved into any folder, and the project's is where it started.
    let project = std::env::var_os("CLAUDE_PROJECT_DIR").map(PathBuf::from);
    let project = project.filter(|project| stop.cwd.as_deref().is_none_or(|cwd| is_part_of(cwd, project)));
    let here = project.or(stop.cwd.clone()).unwrap_or(".".into());
    let path = args.path.as_ref().map_or(here.clone(), |path| here.join(path));
    let repository = blocking_here(|| Repository::around(&path))?;
    let note = cache.note("hook", &key(&(&stop.session_id, &repository.top)));
    let last: Option<Last> = blocking_here(|| serde_json::from_slice(&fs::read(&note).ok()?).ok());
    // Work that fell short is still that work once it is committed.
    let open = last.as_ref().filter(|last| last.shortfall.is_some()).map(|last| last.base.clone());
    let is_behind = |base: &String| blocking_here(|| repository.head()).is_ok_and(|it| it.commit != *base);
    let args = &Args { base: args.base.clone().or(open.clone().filter(is_behind)), ..args.clone() };
    let Ok(ready) = super::ready(args, &path, &cache, &progress).await? else {
        // Work that fell short has been undone, and what is committed next is not part of it.
        let _ = tokio::fs::remove_file(&note).await;
        return Ok(None);
    };
    let work = key_of(&ready)?;
    if let Some(last) = last.as_ref().filter(|last| last.work == work) {
        return Ok(last.shortfall.as_deref().filter(|_| stop.stop_hook_active).map(to_user));
    }
    let judging = Judging { args, path: &path, cache: &cache, progress: &progress };
    let Some((ready, judged)) = judging.run(ready).await? else { return Ok(None) };
    let result = &judged.conclusion.result;
    let unchecked = result.findings.iter().find(|finding| finding.code == Code::NotChecked);
    let unchecked = unchecked.map(|it| format!(" Not checked: {}.", it.detail)).unwrap_or_default();
    let evidence = format!("veridiff show {} {}", terminal::path(&judged.run), result.trial);
    let said = format!("{}. {}{unchecked} ({evidence})", result.verdict.as_str(), result.reason);
    let (falls_short, erred) = (judged.exit == Exit::Incomplete, judged.exit == Exit::Errors);
    // An error does not settle work that fell short.
    let stays_open = falls_short || (erred && open.is_some());
    // With no record of its own, it cannot know how often the agent has been sent back.
    let returns = if stop.stop_hook_active { last.map_or(MOST_RETURNS, |last| last.returns) } else { 0 };
    let now = Last {
        work: if stays_open { key_of(&ready)? } else { work },
        base: ready.work.base.commit.clone(),
        shortfall: stays_open.then(|| said.clone()),
        returns: returns + 1,
    };
    blocking_here(|| {
        fs::create_dir_all(note.with_file_name(""))?;
        Ok::<_, Problem>(fs::write(&note, serde_json::to_vec(&now)?)?)
    })?;
    if !falls_short || returns >= MOST_RETURNS {
        return Ok((falls_short || erred || !unchecked.is_empty()).then(|| to_user(&said)));
    }
    let reason = format!(
        "veridiff ran the tests on the changes since {}, and its verdict is {}. {}\n\nMend the code, and do not weaken a \
         test to get past it. If this is what the user asked for, change nothing, and tell them what was found.",
        ready.work.base,
        result.verdict.as_str(),
        judged.feedback.trim_end(),
    );
    Ok(Some(json!({"decision": "block", "reason": terminal::safe(&reason)})))
}

fn key_of(ready: &Ready) -> Result<String> {
    Ok(key(&(blocking_here(|| ready.patch.digest())?, &ready.settings.plan)))
}

/// A worktree of the agent's own may lie inside the project, and is no part of it.
fn is_part_of(folder: &Path, project: &Path) -> bool {
    folder.starts_with(project)
        && !folder.ancestors().take_while(|it| *it != project).any(|it| it.join(".git").is_file())
}

fn read_event() -> Result<Stop> {
    if std::io::stdin().is_terminal() {
        return Err(Problem::new("--hook is for Claude Code to run").help("leave it out to check by hand"));
    }
    serde_json::from_reader(std::io::stdin().lock().take(LARGEST_EVENT)).context(|| "stdin is no Stop event")
}

fn to_user(message: &str) -> Value {
    json!({"systemMessage": format!("veridiff: {}", terminal::safe_line(message))})
}
