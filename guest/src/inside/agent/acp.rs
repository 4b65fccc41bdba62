//! A client of the Agent Client Protocol, version 1, that runs inside the sandbox. It offers no
//! files and no terminal, so the agent works with its own tools, and it grants every permission.

use std::io::{BufRead, BufReader, Write};
use std::process::{ChildStdin, ChildStdout, Command, Stdio};

use serde_json::{Value, json};

use super::{Driven, Ending, Result, log, prompt, text};

const VERSION: u64 = 1;
const METHOD_NOT_FOUND: i64 = -32601;
/// Words in a method of authentication that takes a key from the environment, and in one that needs a person.
const BY_KEY: &[&str] = &["key", "env_var"];
const BY_HAND: &[&str] = &["oauth", "browser", "login", "log in", "sign in"];

pub fn play(mut agent: Command, workspace: &str) -> Result<Ending> {
    let Driven(child) = &mut Driven::start(agent.stdin(Stdio::piped()).stdout(Stdio::piped()))?;
    let mut connection = Connection {
        input: child.stdin.take().expect("stdin is piped"),
        output: BufReader::new(child.stdout.take().expect("stdout is piped")),
        calls: 0,
        last_words: String::new(),
    };
    connection.run_task(workspace)
}

struct Connection {
    input: ChildStdin,
    output: BufReader<ChildStdout>,
    calls: u64,
    /// What the agent has said since its last tool call.
    last_words: String,
}

impl Connection {
    fn run_task(&mut self, workspace: &str) -> Result<Ending> {
        let prompt = json!([{ "type": "text", "text": prompt()? }]);
        let hello = json!({
            "protocolVersion": VERSION,
            "clientCapabilities": { "fs": { "readTextFile": false, "writeTextFile": false }, "terminal": false },
            "clientInfo": { "name": "veridiff", "version": env!("CARGO_PKG_VERSION") },
        });
        let about = self.call("initialize", hello)?;
        let spoken = &about["protocolVersion"];
        if *spoken != VERSION {
            return Err(format!("it speaks version {spoken} of the protocol, not {VERSION}").into());
        }
        let session = self.open_session(workspace, &about["authMethods"])?;
        Ok(
            match self.call("session/prompt", json!({ "sessionId": session["sessionId"], "prompt": prompt }))
            {
                Ok(result) if result["stopReason"] == "end_turn" => Ending::finished(&self.last_words),
                Ok(result) => Ending::failed(format!("its turn stopped with {}", result["stopReason"])),
                Err(problem) => Ending::failed(problem),
            },
        )
    }

    /// Some agents open none until one of their `methods` of authentication has been chosen.
    fn open_session(&mut self, workspace: &str, methods: &Value) -> Result<Value> {
        let settings = json!({ "cwd": workspace, "mcpServers": [] });
        let mut session = self.call("session/new", settings.clone());
        for method in unattended(methods) {
            if session.is_err() && self.call("authenticate", json!({ "methodId": method["id"] })).is_ok() {
                session = self.call("session/new", settings.clone());
            }
        }
        session
    }

    /// Sends a request, and serves the agent until it answers.
    fn call(&mut self, method: &str, params: Value) -> Result<Value> {
        let unanswered = || format!("it ended before it answered `{method}`");
        self.calls += 1;
        self.send(json!({ "id": self.calls, "method": method, "params": params }))
            .map_err(|_| unanswered())?;
        loop {
            let mut line = Vec::new();
            if self.output.read_until(b'\n', &mut line)? == 0 {
                return Err(unanswered().into());
            }
            log(&format!("< {}", String::from_utf8_lossy(&line).trim_end()));
            let mut message: Value = serde_json::from_slice(&line).unwrap_or_default();
            if message["method"].is_string() {
                self.serve(&message).map_err(|_| unanswered())?;
            } else if message["id"] == self.calls {
                return match &message["error"] {
                    Value::Null => Ok(message["result"].take()),
                    error => Err(format!("`{method}`: {}", text(&error["message"])).into()),
                };
            }
        }
    }

    fn serve(&mut self, message: &Value) -> std::io::Result<()> {
        let (id, params) = (&message["id"], &message["params"]);
        match text(&message["method"]) {
            "session/update" => {
                let update = &params["update"];
                match text(&update["sessionUpdate"]) {
                    "agent_message_chunk" => self.last_words += text(&update["content"]["text"]),
                    "tool_call" => self.last_words.clear(),
                    _ => {}
                }
                Ok(())
            }
            _ if id.is_null() => Ok(()),
            "session/request_permission" => {
                let mut options = params["options"].as_array().into_iter().flatten();
                let outcome = match options.find(|option| text(&option["kind"]).starts_with("allow")) {
                    Some(option) => json!({ "outcome": "selected", "optionId": option["optionId"] }),
                    None => json!({ "outcome": "cancelled" }),
                };
                self.send(json!({ "id": id, "result": { "outcome": outcome } }))
            }
            _ => self.send(
                json!({ "id": id, "error": { "code": METHOD_NOT_FOUND, "message": "Method not found" } }),
            ),
        }
    }

    fn send(&mut self, mut message: Value) -> std::io::Result<()> {
        message["jsonrpc"] = "2.0".into();
        log(&format!("> {message}"));
        self.input.write_all(format!("{message}\n").as_bytes())
    }
}

/// The methods that need no person, those for a key first.
fn unattended(methods: &Value) -> Vec<&Value> {
    let says = |method: &Value, words: &[&str]| {
        let about = ["id", "name", "type"].map(|field| text(&method[field])).join(" ").to_lowercase();
        words.iter().any(|word| about.contains(word))
    };
    let all = methods.as_array().into_iter().flatten().filter(|method| method["type"] != "terminal");
    let (by_key, others): (Vec<_>, Vec<_>) = all.partition(|method| says(method, BY_KEY));
    by_key.into_iter().chain(others.into_iter().filter(|method| !says(method, BY_HAND))).collect()
}
