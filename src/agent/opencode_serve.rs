//! Drives `opencode serve` over HTTP, from inside the sandbox.

use std::path::Path;
use std::process::Stdio;

use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{ChildStdout, Command};
use url::Url;

use super::opencode::error_text;
use super::report::text;
use super::role::{self, Driven, Ending};
use crate::error::{Context, Problem, Result};

const USER: &str = "opencode";

pub async fn play(agent: &Driven) -> Result<Ending> {
    let prompt = role::prompt()?;
    // With `network: open`, the loopback may be shared with other trials.
    let password = uuid::Uuid::new_v4().to_string();
    let mut server = Command::new(&agent.program)
        .args(&agent.arguments)
        .current_dir(&agent.workspace)
        .envs([("OPENCODE_SERVER_USERNAME", USER), ("OPENCODE_SERVER_PASSWORD", &password)])
        .stdout(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .context(|| format!("starting `{}`", agent.program))?;
    let address = announced_address(server.stdout.take().expect("stdout is piped")).await?;
    let client = role::loopback_client()?;
    let post = async |segments: &[&str], body: Value| {
        let mut url = address.clone();
        url.set_path(&segments.join("/"));
        // A `directory` in the body is accepted and ignored.
        url.query_pairs_mut().append_pair("directory", &agent.workspace);
        role::log(&format!("POST {url}"));
        let answer =
            role::json_answer(client.post(url).basic_auth(USER, Some(&password)).json(&body)).await?;
        role::log(&answer.to_string());
        Ok::<_, Problem>(answer)
    };

    let session = post(&["session"], json!({ "title": "veridiff" })).await.context(|| "opening a session")?;
    let directory = text(&session["directory"]);
    if Path::new(directory).canonicalize().ok() != Some(Path::new(&agent.workspace).canonicalize()?) {
        return Err(Problem::new(format!(
            "opencode opened its session in `{directory}`, not in `{}`",
            agent.workspace
        )));
    }
    let message = json!({ "parts": [{ "type": "text", "text": prompt }] });
    Ok(match post(&["session", text(&session["id"]), "message"], message).await {
        Ok(reply) => ending(&reply),
        Err(problem) => Ending::failed(problem),
    })
}

/// Reads the server's output up to the line that gives its address, and logs all of it.
async fn announced_address(output: ChildStdout) -> Result<Url> {
    let mut lines = BufReader::new(output).lines();
    while let Some(line) = lines.next_line().await? {
        role::log(&line);
        if let Some((_, address)) = line.split_once("listening on ") {
            tokio::spawn(async move {
                while let Ok(Some(line)) = lines.next_line().await {
                    role::log(&line);
                }
            });
            return Ok(Url::parse(address.trim())?);
        }
    }
    Err(Problem::new("opencode's server ended before it listened").help("see the trial's agent.log"))
}

fn ending(reply: &Value) -> Ending {
    match &reply["info"]["error"] {
        Value::Null => {
            let mut parts = reply["parts"].as_array().into_iter().flatten();
            Ending::finished(
                parts.rfind(|part| part["type"] == "text").map_or("", |part| text(&part["text"])),
            )
        }
        error => Ending::failed(error_text(error)),
    }
}
