//! `use: builtin`: a small shell-and-edit loop that runs inside the sandbox.
//!
//! A model acts by calling tools or, if it cannot, by writing code blocks. Unless the manifest says
//! which, both are offered, and the first tool call or refusal of tools settles it.

mod blocks;
mod named_files;
mod shell;
mod tools;

use std::path::Path;

use serde_json::{Value, json};
use veridiff_guest::agent::GATHER;

use super::{Context, Ending, Result, exchange_json, log, prompt, text, variable};
use named_files::NamedFiles;
use tools::Action;

const MOST_CUT_IN_A_ROW: usize = 5;
const WITH_TOOLS: &str = "You are a programmer, working alone on the project in the current directory. \
Use the tools to read it, change it and check your work. \
When the task is finished, say what you did, without calling a tool.";

/// Kept short and plain: a tiny model repeats whatever else it is told.
const WITH_BLOCKS: &str = "You are a programmer. You change a project by replying with code blocks.
To write a file, give its name, then its complete new content in a code block.
To run a command, give it in a ```sh code block.
When the task is finished, reply without a code block.";

const WITH_EITHER: &str = "If you have tools, call them instead of writing code blocks.";

pub fn play(tools: Option<bool>, instructions: Option<&str>) -> Result<Ending> {
    let mut system = match tools {
        Some(true) => WITH_TOOLS.into(),
        Some(false) => WITH_BLOCKS.into(),
        None => format!("{WITH_BLOCKS}\n{WITH_EITHER}"),
    };
    if let Some(path) = instructions {
        let instructions = std::fs::read(path).context(|| format!("reading {path}"))?;
        system = format!("{system}\n\n{}", String::from_utf8_lossy(&instructions));
    }
    let prompt = prompt()?;
    let files = NamedFiles::find(&prompt, Path::new("."));
    let mut conversation = Conversation {
        url: format!("{}/chat/completions", variable("OPENAI_BASE_URL")?),
        key: variable("OPENAI_API_KEY")?,
        model: variable("VERIDIFF_MODEL")?,
        calls_tools: tools,
        messages: vec![
            json!({ "role": "system", "content": system }),
            json!({ "role": "user", "content": format!("{}{prompt}", files.preface) }),
        ],
        files,
        cut_in_a_row: 0,
    };
    loop {
        match conversation.step() {
            Ok(None) => {}
            Ok(Some(ending)) => return Ok(ending),
            Err(problem) => return Ok(Ending::failed(problem)),
        }
    }
}

struct Conversation {
    url: String,
    key: String,
    model: String,
    calls_tools: Option<bool>,
    messages: Vec<Value>,
    files: NamedFiles,
    /// Replies that ended at their length limit before any action.
    cut_in_a_row: usize,
}

impl Conversation {
    /// One reply and its actions. The gateway's budget ends a model that never stops.
    fn step(&mut self) -> Result<Option<Ending>> {
        let choice = self.ask().context(|| "asking the model")?;
        let reply = &choice["message"];
        let said = text(&reply["content"]);
        let cut_short = choice["finish_reason"] == "length";
        log(said);
        let calls = reply["tool_calls"].as_array().map_or(&[][..], Vec::as_slice);
        self.messages.push(for_history(reply, calls));

        for call in calls {
            self.calls_tools = Some(true);
            let result = match Action::from_call(&call["function"]) {
                Ok(action) => action.perform(),
                Err(problem) => format!("Error: {problem}"),
            };
            self.messages.push(json!({ "role": "tool", "tool_call_id": call["id"], "content": result }));
        }
        if !calls.is_empty() {
            self.cut_in_a_row = 0;
            return Ok(None);
        }

        let reads_blocks = self.calls_tools != Some(true);
        let actions = if reads_blocks { blocks::actions(said, &self.files, cut_short) } else { Vec::new() };
        let mut results = Vec::new();
        // Small models sign off by showing their work once more.
        for action in actions.iter().filter(|action| !action.is_done()) {
            results.push(action.perform());
        }
        self.cut_in_a_row = if actions.is_empty() && cut_short { self.cut_in_a_row + 1 } else { 0 };
        if self.cut_in_a_row == MOST_CUT_IN_A_ROW {
            return Err(format!("{MOST_CUT_IN_A_ROW} replies in a row ended at their token limit").into());
        }
        if self.cut_in_a_row > 0 {
            results.push("Your reply was cut off at its length limit. Reply more briefly.".into());
        }
        if results.is_empty() || has_signalled() {
            return Ok(Some(Ending::finished(said)));
        }
        let feedback = format!("{}\nIf the task is finished, reply with the word DONE.", results.join("\n"));
        self.messages.push(json!({ "role": "user", "content": feedback }));
        Ok(None)
    }

    fn ask(&mut self) -> Result<Value> {
        loop {
            let mut body = json!({ "model": self.model, "messages": self.messages });
            if self.calls_tools != Some(false) {
                body["tools"] = tools::definitions();
            }
            let request = minreq::post(&self.url)
                .with_header("Authorization", format!("Bearer {}", self.key))
                .with_header(GATHER, "1");
            match exchange_json(request, &body) {
                Ok(answer) if answer["choices"][0]["message"].is_object() => {
                    return Ok(answer["choices"][0].clone());
                }
                Ok(_) => return Err("its answer holds no message".into()),
                Err(refusal) if self.calls_tools.is_none() && is_about_tools(&refusal.to_string()) => {
                    log(&format!("Going on without tools: {refusal}"));
                    self.calls_tools = Some(false);
                }
                Err(problem) => return Err(problem),
            }
        }
    }
}

/// Providers want their reasoning back with a tool call, and refuse an empty list of calls.
fn for_history(reply: &Value, calls: &[Value]) -> Value {
    if calls.is_empty() {
        json!({ "role": "assistant", "content": text(&reply["content"]) })
    } else {
        reply.clone()
    }
}

fn is_about_tools(refusal: &str) -> bool {
    let refusal = refusal.to_lowercase();
    refusal.contains("tool") || refusal.contains("function")
}

fn has_signalled() -> bool {
    ["VERIDIFF_DONE", "VERIDIFF_GIVE_UP"]
        .iter()
        .filter_map(std::env::var_os)
        .any(|path| Path::new(&path).exists())
}
