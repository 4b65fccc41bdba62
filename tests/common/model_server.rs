//! A scripted model provider on loopback. It shares no code with the gateway, so each checks the other.
//!
//! Include it with `#[path = "common/model_server.rs"] mod model_server;`.
#![allow(dead_code)]

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use serde_json::{Value, json};

/// As a manifest's `protocol` names them.
pub const CHAT: &str = "openai-chat";
pub const ANTHROPIC: &str = "anthropic";
pub const RESPONSES: &str = "openai-responses";

#[derive(Debug, Clone)]
pub struct Received {
    /// How many requests came before it.
    pub index: usize,
    pub path: String,
    /// Names are in lower case.
    pub headers: BTreeMap<String, String>,
    pub body: Value,
}

impl Received {
    pub fn tool_names(&self) -> Vec<&str> {
        let tools = self.body["tools"].as_array().into_iter().flatten();
        tools.filter_map(|tool| tool["name"].as_str().or(tool["function"]["name"].as_str())).collect()
    }

    /// What tools have returned so far, oldest first.
    pub fn tool_results(&self) -> Vec<String> {
        let items = [&self.body["messages"], &self.body["input"]].into_iter().filter_map(Value::as_array);
        let mut results = Vec::new();
        for item in items.flatten() {
            results.extend(item.get("output").or(item.get("content").filter(|_| item["role"] == "tool")));
            let blocks = item["content"].as_array().into_iter().flatten();
            results
                .extend(blocks.filter(|block| block["type"] == "tool_result").map(|block| &block["content"]));
        }
        results.iter().map(|result| result.as_str().map_or_else(|| result.to_string(), Into::into)).collect()
    }

    /// Whether the gateway only wants to know if the provider is up.
    pub fn is_probe(&self) -> bool {
        self.mentions("Reply with OK.")
    }

    pub fn mentions(&self, text: &str) -> bool {
        self.body.to_string().contains(text)
    }
}

#[derive(Debug, Clone, Default)]
pub struct Answer {
    reasoning: String,
    text: String,
    calls: Vec<(String, String)>,
    usage: Option<(u64, u64, u64)>,
    raw: Option<(u16, String)>,
    headers: Vec<(String, String)>,
    cut_after: Option<usize>,
    is_endless: bool,
    lingers: bool,
    extras: BTreeMap<&'static str, Value>,
}

impl Answer {
    /// Unless told otherwise, an answer reports 100 input, 0 cached and 10 output tokens.
    pub fn text(text: &str) -> Self {
        Self { text: text.into(), usage: Some((100, 0, 10)), ..Self::default() }
    }

    pub fn call(tool: &str, arguments: Value) -> Self {
        Self::text("").and_call(tool, arguments)
    }

    pub fn and_call(mut self, tool: &str, arguments: Value) -> Self {
        self.calls.push((tool.into(), arguments.to_string()));
        self
    }

    pub fn reasoning(self, reasoning: &str) -> Self {
        Self { reasoning: reasoning.into(), ..self }
    }

    /// `input` excludes `cached`, as in a result.
    pub fn usage(self, input: u64, cached: u64, output: u64) -> Self {
        Self { usage: Some((input, cached, output)), ..self }
    }

    pub fn without_usage(self) -> Self {
        Self { usage: None, ..self }
    }

    /// Asks to be retried at once, which keeps tests quick.
    pub fn error(status: u16, message: &str) -> Self {
        Self::raw(status, &json!({"error": {"message": message}}).to_string()).header("retry-after", "0")
    }

    pub fn raw(status: u16, body: &str) -> Self {
        Self { raw: Some((status, body.into())), ..Self::default() }
    }

    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.headers.retain(|(known, _)| known != name);
        self.headers.push((name.into(), value.into()));
        self
    }

    /// A stream that repeats `events` five times a second.
    pub fn endless(events: &str) -> Self {
        Self { is_endless: true, ..Self::raw(200, events) }
    }

    /// Keeps the connection open for a second after its last byte.
    pub fn lingering(self) -> Self {
        Self { lingers: true, ..self }
    }

    /// Adds fields to the reply's `message`, `call`, `reasoning` or `usage`, or a `redacted` block.
    pub fn with(mut self, place: &'static str, fields: Value) -> Self {
        self.extras.insert(place, fields);
        self
    }

    fn extend(&self, place: &str, mut object: Value) -> Value {
        for (name, value) in self.extras.get(place).and_then(Value::as_object).into_iter().flatten() {
            object[name] = value.clone();
        }
        object
    }

    /// Closes a stream after that many events.
    pub fn cut_after(self, events: usize) -> Self {
        Self { cut_after: Some(events), ..self }
    }
}

pub struct ModelServer {
    /// With `/v1`.
    pub url: String,
    pub port: u16,
    protocol: &'static str,
    received: Arc<Mutex<Vec<Received>>>,
}

impl ModelServer {
    /// Speaks only `protocol`, streamed or not as asked. Any other path gets a 404.
    pub fn start(
        protocol: &'static str,
        script: impl Fn(&Received) -> Answer + Send + Sync + 'static,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        let received = Arc::new(Mutex::new(Vec::new()));
        let (log, script) = (received.clone(), Arc::new(script));
        thread::spawn(move || {
            for connection in listener.incoming().flatten() {
                let (log, script) = (log.clone(), script.clone());
                thread::spawn(move || serve(connection, protocol, &log, &*script));
            }
        });
        Self { url: format!("http://127.0.0.1:{port}/v1"), port, protocol, received }
    }

    /// Gives the script every request, whatever its path.
    pub fn start_anywhere(script: impl Fn(&Received) -> Answer + Send + Sync + 'static) -> Self {
        Self::start("", script)
    }

    /// An entry for a manifest's `models`.
    pub fn model(&self) -> Value {
        json!({"url": self.url, "protocol": self.protocol})
    }

    pub fn requests(&self) -> Vec<Received> {
        self.received.lock().unwrap().clone()
    }
}

fn serve(
    mut connection: TcpStream,
    protocol: &str,
    log: &Mutex<Vec<Received>>,
    script: &dyn Fn(&Received) -> Answer,
) -> Option<()> {
    let mut reader = BufReader::new(connection.try_clone().ok()?);
    let mut head = reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let path = head.next()?.split(' ').nth(1)?.to_string();
    let headers: BTreeMap<_, _> = head
        .filter_map(|line| {
            line.split_once(':').map(|(name, value)| (name.to_lowercase(), value.trim().to_string()))
        })
        .collect();
    let mut body = vec![0; headers.get("content-length").map_or(0, |length| length.parse().unwrap())];
    reader.read_exact(&mut body).ok()?;
    let request = {
        let mut log = log.lock().unwrap();
        let body = serde_json::from_slice(&body).unwrap_or_default();
        let request = Received { index: log.len(), path, headers, body };
        log.push(request.clone());
        request
    };

    type Render = fn(&Answer, &Received) -> (Value, Vec<Value>);
    let (endpoint, render): (_, Render) = match protocol {
        CHAT => ("/chat/completions", chat),
        ANTHROPIC => ("/messages", anthropic),
        RESPONSES => ("/responses", responses),
        _ => ("", chat),
    };
    let known = request.path.split('?').next()?.ends_with(endpoint);
    let answer = if known { script(&request) } else { Answer::error(404, "no such endpoint") };
    let (whole, events) = render(&answer, &request);
    let (status, kind, pieces) = match &answer.raw {
        Some((status, body)) if body.starts_with("data:") || answer.is_endless => {
            (*status, "text/event-stream", vec![body.clone()])
        }
        Some((status, body)) => (*status, "application/json", vec![body.clone()]),
        None if request.body["stream"] == true => {
            let mut frames: Vec<_> = events.iter().map(frame).collect();
            frames.extend((protocol == CHAT).then(|| "data: [DONE]\n\n".into()));
            frames.truncate(answer.cut_after.unwrap_or(usize::MAX));
            (200, "text/event-stream", frames)
        }
        None => (200, "application/json", vec![whole.to_string()]),
    };
    let extra: String = answer.headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
    let head =
        format!("HTTP/1.1 {status} Scripted\r\ncontent-type: {kind}\r\nconnection: close\r\n{extra}\r\n");
    connection.set_nodelay(true).ok()?;
    [head].iter().chain(&pieces).try_for_each(|piece| connection.write_all(piece.as_bytes())).ok()?;
    while answer.is_endless && connection.write_all(pieces[0].as_bytes()).is_ok() {
        thread::sleep(std::time::Duration::from_millis(200));
    }
    thread::sleep(std::time::Duration::from_secs(answer.lingers.into()));
    Some(())
}

fn frame(event: &Value) -> String {
    let name = event["type"].as_str().map(|name| format!("event: {name}\n")).unwrap_or_default();
    format!("{name}data: {event}\n\n")
}

/// Streams carry every text in two pieces.
fn halves(text: &str) -> Vec<&str> {
    let (first, second) = text.split_at(text.floor_char_boundary(text.len() / 2));
    [first, second].into_iter().filter(|half| !half.is_empty()).collect()
}

fn chat(answer: &Answer, request: &Received) -> (Value, Vec<Value>) {
    let envelope = |object: &str, choices: Value| json!({"id": "chatcmpl-1", "object": object, "created": 1, "model": request.body["model"], "choices": choices});
    let chunk = |delta: Value, finish: Option<&str>| {
        envelope("chat.completion.chunk", json!([{"index": 0, "delta": delta, "finish_reason": finish}]))
    };
    let mut message = answer.extend("message", json!({"role": "assistant", "content": answer.text}));
    let mut deltas = vec![answer.extend("message", json!({"role": "assistant", "content": ""}))];
    if !answer.reasoning.is_empty() {
        message["reasoning_content"] = json!(answer.reasoning);
    }
    deltas.extend(halves(&answer.reasoning).iter().map(|half| json!({"reasoning_content": half})));
    deltas.extend(halves(&answer.text).iter().map(|half| json!({"content": half})));
    let mut calls = Vec::new();
    for (index, (name, arguments)) in answer.calls.iter().enumerate() {
        let id = format!("call_{}_{index}", request.index);
        let function = json!({"name": name, "arguments": arguments});
        calls.push(answer.extend("call", json!({"id": id, "type": "function", "function": function})));
        let function = json!({"name": name, "arguments": ""});
        let call = json!({"index": index, "id": id, "type": "function", "function": function});
        deltas.push(json!({"tool_calls": [answer.extend("call", call)]}));
        let piece = |half| json!({"tool_calls": [{"index": index, "function": {"arguments": half}}]});
        deltas.extend(halves(arguments).into_iter().map(piece));
    }
    let finish = if calls.is_empty() { "stop" } else { "tool_calls" };
    if !calls.is_empty() {
        message["tool_calls"] = calls.into();
    }
    let mut whole =
        envelope("chat.completion", json!([{"index": 0, "message": message, "finish_reason": finish}]));
    let mut events: Vec<_> = deltas.into_iter().map(|delta| chunk(delta, None)).collect();
    events.push(chunk(json!({}), Some(finish)));
    if let Some((input, cached, output)) = answer.usage {
        whole["usage"] = json!({"prompt_tokens": input + cached, "completion_tokens": output,
            "total_tokens": input + cached + output, "prompt_tokens_details": {"cached_tokens": cached}});
        whole["usage"] = answer.extend("usage", whole["usage"].take());
        if request.body["stream_options"]["include_usage"] == true {
            let mut last = envelope("chat.completion.chunk", json!([]));
            last["usage"] = whole["usage"].clone();
            events.push(last);
        }
    }
    (whole, events)
}

/// As GLM-5 does, a stream reports its real usage only in the last `message_delta`.
fn anthropic(answer: &Answer, request: &Received) -> (Value, Vec<Value>) {
    let mut whole = json!({"id": "msg_1", "type": "message", "role": "assistant", "model": request.body["model"],
        "content": [], "stop_reason": null, "stop_sequence": null, "usage": {"input_tokens": 0, "output_tokens": 0}});
    let mut events = vec![json!({"type": "message_start", "message": whole})];
    let mut content = Vec::new();
    let mut add = |block: Value, start: Value, deltas: Vec<Value>| {
        let index = content.len();
        content.push(block);
        events.push(json!({"type": "content_block_start", "index": index, "content_block": start}));
        events.extend(
            deltas.iter().map(|delta| json!({"type": "content_block_delta", "index": index, "delta": delta})),
        );
        events.push(json!({"type": "content_block_stop", "index": index}));
    };
    let deltas = |kind: &str, field: &str, text: &str| -> Vec<Value> {
        halves(text).iter().map(|half| json!({"type": kind, field: half})).collect()
    };
    if !answer.reasoning.is_empty() {
        let mut pieces = deltas("thinking_delta", "thinking", &answer.reasoning);
        pieces.push(json!({"type": "signature_delta", "signature": "signed"}));
        let block = json!({"type": "thinking", "thinking": answer.reasoning, "signature": "signed"});
        add(block, json!({"type": "thinking", "thinking": "", "signature": ""}), pieces);
    }
    if let Some(block) = answer.extras.get("redacted") {
        add(block.clone(), block.clone(), Vec::new());
    }
    if !answer.text.is_empty() {
        let block = |text: &str| json!({"type": "text", "text": text});
        add(block(&answer.text), block(""), deltas("text_delta", "text", &answer.text));
    }
    for (index, (name, arguments)) in answer.calls.iter().enumerate() {
        let id = format!("toolu_{}_{index}", request.index);
        let block = |input: Value| json!({"type": "tool_use", "id": id, "name": name, "input": input});
        let pieces = deltas("input_json_delta", "partial_json", arguments);
        add(block(serde_json::from_str(arguments).unwrap()), block(json!({})), pieces);
    }
    whole["content"] = content.into();
    whole["stop_reason"] = json!(if answer.calls.is_empty() { "end_turn" } else { "tool_use" });
    whole["usage"] = json!(answer.usage.map(|(input, cached, output)| {
        json!({"input_tokens": input, "cache_read_input_tokens": cached, "output_tokens": output})
    }));
    whole["usage"] = answer.extend("usage", whole["usage"].take());
    let delta = json!({"stop_reason": whole["stop_reason"], "stop_sequence": null});
    events.push(json!({"type": "message_delta", "delta": delta, "usage": whole["usage"]}));
    events.push(json!({"type": "message_stop"}));
    (whole, events)
}

fn responses(answer: &Answer, request: &Received) -> (Value, Vec<Value>) {
    let mut whole = json!({"id": "resp_1", "object": "response", "created_at": 1, "model": request.body["model"],
        "status": "in_progress", "output": [], "parallel_tool_calls": true, "tool_choice": "auto", "tools": []});
    let mut events = vec![json!({"type": "response.created", "response": whole})];
    let mut output = Vec::new();
    let mut add = |mut item: Value, field: &str, kind: &str, text: &str| {
        let index = output.len();
        item["id"] = json!(format!("item_{}_{index}", request.index));
        let mut start = item.clone();
        start[field] = if field == "arguments" { json!("") } else { json!([]) };
        events.push(json!({"type": "response.output_item.added", "output_index": index, "item": start}));
        let inner = |kind: &str, field: &str, value: Value| {
            json!({"type": format!("response.{kind}"), "item_id": item["id"], "output_index": index,
                "content_index": 0, "summary_index": 0, "logprobs": [], field: value})
        };
        if field == "content" {
            events.push(inner(
                "content_part.added",
                "part",
                json!({"type": "output_text", "text": "", "annotations": []}),
            ));
        }
        events.extend(halves(text).iter().map(|half| inner(&format!("{kind}.delta"), "delta", json!(half))));
        events.push(json!({"type": "response.output_item.done", "output_index": index, "item": item}));
        output.push(item);
    };
    if !answer.reasoning.is_empty() {
        let item =
            json!({"type": "reasoning", "summary": [{"type": "summary_text", "text": answer.reasoning}]});
        add(answer.extend("reasoning", item), "summary", "reasoning_summary_text", &answer.reasoning);
    }
    if !answer.text.is_empty() {
        let content = json!([{"type": "output_text", "text": answer.text, "annotations": []}]);
        let item = json!({"type": "message", "role": "assistant", "status": "completed", "content": content});
        add(answer.extend("message", item), "content", "output_text", &answer.text);
    }
    for (index, (name, arguments)) in answer.calls.iter().enumerate() {
        let id = format!("call_{}_{index}", request.index);
        let item = json!({"type": "function_call", "status": "completed", "call_id": id, "name": name,
            "arguments": arguments});
        add(item, "arguments", "function_call_arguments", arguments);
    }
    whole["output"] = output.into();
    whole["status"] = json!("completed");
    whole["usage"] = json!(answer.usage.map(|(input, cached, output)| {
        json!({"input_tokens": input + cached, "input_tokens_details": {"cached_tokens": cached, "cache_write_tokens": 0},
            "output_tokens": output, "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": input + cached + output})
    }));
    whole["usage"] = answer.extend("usage", whole["usage"].take());
    events.push(json!({"type": "response.completed", "response": whole}));
    events.iter_mut().enumerate().for_each(|(number, event)| event["sequence_number"] = number.into());
    (whole, events)
}
