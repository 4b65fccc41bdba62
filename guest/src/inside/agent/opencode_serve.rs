//! Drives `opencode serve` over HTTP, from inside the sandbox.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;
use std::process::{ChildStdout, Command, Stdio};

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE, Engine};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};
use veridiff_guest::agent::opencode_error;

use super::{Context, Driven, Ending, Result, exchange_json, log, prompt, text};

const USER: &str = "opencode";

pub fn play(mut agent: Command, workspace: &str) -> Result<Ending> {
    let prompt = prompt()?;
    // With `network: open`, the loopback may be shared with other trials.
    let password = random_word()?;
    agent.envs([("OPENCODE_SERVER_USERNAME", USER), ("OPENCODE_SERVER_PASSWORD", &password)]);
    let Driven(server) = &mut Driven::start(agent.stdout(Stdio::piped()))?;
    let address = announced_address(server.stdout.take().expect("stdout is piped"))?;
    let authorization = format!("Basic {}", BASE64_STANDARD.encode(format!("{USER}:{password}")));
    let post = |path: &str, body: Value| {
        // A `directory` in the body is accepted and ignored.
        let url = format!("{address}/{path}?directory={}", utf8_percent_encode(workspace, NON_ALPHANUMERIC));
        log(&format!("POST {url}"));
        exchange_json(minreq::post(url).with_header("Authorization", &authorization), &body)
            .inspect(|answer| log(&answer.to_string()))
    };

    let session = post("session", json!({ "title": "veridiff" })).context(|| "opening a session")?;
    let directory = text(&session["directory"]);
    if Path::new(directory).canonicalize().ok() != Some(Path::new(workspace).canonicalize()?) {
        return Err(format!("opencode opened its session in `{directory}`, not in `{workspace}`").into());
    }
    let message = json!({ "parts": [{ "type": "text", "text": prompt }] });
    Ok(match post(&format!("session/{}/message", text(&session["id"])), message) {
        Ok(reply) => ending(&reply),
        Err(problem) => Ending::failed(problem),
    })
}

fn random_word() -> io::Result<String> {
    let mut bytes = [0; 18];
    File::open("/dev/urandom")?.read_exact(&mut bytes)?;
    Ok(BASE64_URL_SAFE.encode(bytes))
}

/// Reads the server's output up to the line that gives its address, and logs all of it.
fn announced_address(output: ChildStdout) -> Result<String> {
    let lines = BufReader::new(output).split(b'\n').map_while(io::Result::ok);
    let mut lines = lines.map(|line| String::from_utf8_lossy(&line).into_owned()).inspect(|line| log(line));
    let address = lines
        .find_map(|line| Some(line.split_once("listening on ")?.1.trim().trim_end_matches('/').into()))
        .ok_or("opencode's server ended before it listened; see the trial's agent.log")?;
    std::thread::Builder::new().spawn(move || lines.for_each(drop))?;
    Ok(address)
}

fn ending(reply: &Value) -> Ending {
    match &reply["info"]["error"] {
        Value::Null => {
            let mut parts = reply["parts"].as_array().into_iter().flatten();
            Ending::finished(
                parts.rfind(|part| part["type"] == "text").map_or("", |part| text(&part["text"])),
            )
        }
        error => Ending::failed(opencode_error(error)),
    }
}
