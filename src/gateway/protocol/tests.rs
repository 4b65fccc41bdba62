use serde_json::{Value, json};

use super::*;
use crate::gateway::conversation::{StopReason, ToolChoice};
use crate::gateway::sse::FrameReader;
use crate::manifest::Protocol::{Anthropic, OpenaiChat, OpenaiResponses};

const ALL: [Protocol; 3] = [OpenaiChat, Anthropic, OpenaiResponses];

fn envelope(tools: Vec<Tool>) -> Envelope {
    Envelope { id: "1".into(), model: "m".into(), created: 1, tools, wants_usage: true }
}

fn translate(from: Protocol, to: Protocol, body: Value) -> Value {
    dialect(to).write_request(&dialect(from).read_request(&body).unwrap())
}

fn events(stream: &str) -> Vec<Value> {
    let mut frames = FrameReader::default();
    frames.feed(stream.as_bytes());
    std::iter::from_fn(|| frames.next_frame())
        .filter_map(|frame| serde_json::from_str(&frame.data?).ok())
        .collect()
}

fn assemble(protocol: Protocol, events: &[Value]) -> Reply {
    let mut assembly = Assembly::default();
    events.iter().for_each(|event| dialect(protocol).read_event(event, &mut assembly));
    assembly.reply
}

fn call_chunk(call: Value) -> Value {
    json!({"choices": [{"delta": {"tool_calls": [call]}}]})
}

#[test]
fn a_request_survives_every_protocol() {
    let image = Part::Image { url: "data:image/png;base64,AAAA".into() };
    let calls =
        vec![Part::text("Both."), Part::call("a", "sh", r#"{"n":1}"#), Part::call("b", "sh", r#"{"n":2}"#)];
    let request = Request {
        messages: vec![
            Message::new(Speaker::System, "Be brief."),
            Message { role: Speaker::User, parts: vec![Part::text("Look"), image] },
            Message { role: Speaker::Assistant, parts: calls },
            tool_message("a", vec![Part::text("one")], false),
            tool_message("b", vec![Part::text("two")], false),
            Message::new(Speaker::User, "Go on"),
        ],
        tools: vec![Tool {
            name: "sh".into(),
            description: "Runs".into(),
            schema: json!({"type": "object"}),
            ..Tool::default()
        }],
        tool_choice: Some(ToolChoice::Named("sh".into())),
        parallel_calls: Some(false),
        max_tokens: Some(99),
        temperature: Some(0.5),
        answer_schema: Some(json!({"type": "object"})),
        stream: true,
        ..Request::default()
    };
    for protocol in ALL {
        let wire = dialect(protocol);
        assert_eq!(wire.read_request(&wire.write_request(&request)).unwrap(), request, "{protocol:?}");
        assert!(wire.read_request(&json!([1])).is_err() && wire.read_reply(&json!({"ok": true})).is_none());
    }
}

#[test]
fn a_reply_survives_every_protocol_streamed_or_not() {
    let parts = vec![
        Part::reasoning("Hm", ""),
        Part::text("Olá"),
        Part::call("a", "sh", "{}"),
        Part::call("b", "sh", r#"{"n":2}"#),
    ];
    let tokens = Tokens { input: Some(70), cached: Some(30), output: Some(5), ..Tokens::default() };
    for stop in [StopReason::Finished, StopReason::Length, StopReason::Refused] {
        let reply = Reply { parts: parts.clone(), stop: Some(stop), tokens, ..Reply::default() };
        for protocol in ALL {
            let wire = dialect(protocol);
            assert_eq!(
                wire.read_reply(&wire.write_reply(&reply, &envelope(vec![]))).unwrap(),
                reply,
                "{protocol:?}"
            );
            let stream = StreamWriter::new(protocol, envelope(vec![])).end(&reply);
            assert_eq!(assemble(protocol, &events(&stream)), reply, "{protocol:?}");
        }
    }
}

#[test]
fn only_a_known_word_says_that_the_model_has_finished() {
    let said =
        |kind: &str, field: &str| json!([{"type": "message", "content": [{"type": kind, field: "Hi"}]}]);
    let text = json!([{"type": "text", "text": "Hi"}]);
    let rows = [
        (OpenaiChat, json!({"choices": [{"message": {"content": "Hi"}, "finish_reason": "STOP"}]}), None),
        (
            OpenaiChat,
            json!({"choices": [{"message": {"content": "Hi"}, "finish_reason": "SPII"}]}),
            Some("SPII"),
        ),
        (Anthropic, json!({"content": text, "stop_reason": "end_turn"}), None),
        (Anthropic, json!({"content": text, "stop_reason": "pause_turn"}), Some("pause_turn")),
        (OpenaiResponses, json!({"output": said("output_text", "text"), "status": "completed"}), None),
        (OpenaiResponses, json!({"output": said("output_text", "text"), "status": "failed"}), Some("failed")),
        (
            OpenaiResponses,
            json!({"output": said("refusal", "refusal"), "status": "completed"}),
            Some("refusal"),
        ),
    ];
    for (protocol, body, odd) in rows {
        assert_eq!(dialect(protocol).read_reply(&body).unwrap().odd_ending.as_deref(), odd, "{body}");
    }
    let streamed = json!({"type": "message_delta", "delta": {"stop_reason": "sensitive"}});
    assert!(assemble(Anthropic, &[streamed]).interruption().is_some());
}

#[test]
fn claude_codes_request_suits_a_strict_chat_template() {
    let picture =
        json!({"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AA"}});
    let call = |id| json!({"type": "tool_use", "id": id, "name": "Read", "input": {}});
    let body = json!({
        "system": [{"type": "text", "text": "x-anthropic-billing-header: cch=1;"}, {"type": "text", "text": "A"}, {"type": "text", "text": "B"}],
        "messages": [
            {"role": "user", "content": "Task"},
            {"role": "system", "content": "Environment"},
            {"role": "assistant", "content": [{"type": "thinking", "thinking": "Hm", "signature": "unsigned"}, call("a"), call("b")]},
            {"role": "user", "content": [
                {"type": "tool_result", "tool_use_id": "a", "content": [picture]},
                {"type": "tool_result", "tool_use_id": "b", "content": "text"},
            ]},
        ],
        "tools": [{"type": "web_search_20250305", "name": "web_search"}],
        "thinking": {"type": "adaptive"},
    });
    let sent = translate(Anthropic, OpenaiChat, body);
    let roles: Vec<_> = items(&sent["messages"]).iter().map(|message| string(&message["role"])).collect();
    assert_eq!(roles, ["system", "user", "assistant", "tool", "tool", "user"]);
    assert_eq!(sent["messages"][0]["content"], "A\n\nB");
    assert_eq!(sent["messages"][1]["content"], "Task\n\nEnvironment");
    assert_eq!(sent["messages"][2]["reasoning_content"], "Hm");
    assert_eq!(sent["messages"][5]["content"][0]["image_url"]["url"], "data:image/png;base64,AA");
    assert_eq!(sent.as_object().unwrap().keys().collect::<Vec<_>>(), ["messages", "stream"]);
}

#[test]
fn codexs_tools_become_functions_and_come_back_as_they_were() {
    let body = json!({"input": "Go", "tools": [
        {"type": "custom", "name": "apply_patch", "format": {"type": "grammar", "definition": "start: patch"}},
        {"type": "namespace", "name": "goals", "tools": [{"type": "function", "name": "get"}, {"type": "function", "name": "x".repeat(70)}]},
        {"type": "local_shell"},
        {"type": "web_search"},
    ]});
    let tools = dialect(OpenaiResponses).read_request(&body).unwrap().tools;
    assert_eq!(tools.iter().map(|tool| tool.name.len()).collect::<Vec<_>>(), [11, 10, 64, 11]);
    assert!(tools[0].schema.to_string().contains("start: patch"));
    let parts = vec![
        Part::call("a", "apply_patch", r#"{"input":"*** Begin\n"}"#),
        Part::call("b", "goals__get", "{}"),
        Part::call("c", &tools[2].name, "{}"),
        Part::call("d", "local_shell", r#"{"command":["ls"]}"#),
    ];
    let reply = Reply { parts: parts.clone(), stop: Some(StopReason::Finished), ..Reply::default() };
    let stream = events(&StreamWriter::new(OpenaiResponses, envelope(tools)).end(&reply));
    let done: Vec<_> = stream
        .iter()
        .filter(|event| event["type"] == "response.output_item.done")
        .map(|event| &event["item"])
        .collect();
    assert_eq!([&done[0]["type"], &done[0]["input"]], ["custom_tool_call", "*** Begin\n"]);
    assert_eq!([&done[1]["namespace"], &done[1]["name"]], ["goals", "get"]);
    assert_eq!(done[3]["action"]["command"], json!(["ls"]));
    let echoed = dialect(OpenaiResponses).read_request(&json!({"input": done})).unwrap();
    assert_eq!(echoed.messages, [Message { role: Speaker::Assistant, parts }]);
}

#[test]
fn anthropics_signature_returns_through_a_responses_agent_and_unsigned_reasoning_does_not() {
    let parts = vec![
        Part::reasoning("Hm", "sig"),
        Part::reasoning("Other", ""),
        Part::call("functions.sh:0", "sh", "{"),
    ];
    let reply = dialect(OpenaiResponses).write_reply(&Reply { parts, ..Reply::default() }, &envelope(vec![]));
    let sent = translate(OpenaiResponses, Anthropic, json!({"input": reply["output"]}));
    let expected = json!([
        {"type": "thinking", "thinking": "Hm", "signature": "sig"},
        {"type": "tool_use", "id": "functions_sh_0", "name": "sh", "input": {"malformed_arguments": "{"}},
    ]);
    assert_eq!(sent["messages"][0]["content"], expected);
}

#[test]
fn interleaved_calls_go_out_one_block_at_a_time_and_without_delay() {
    let chunks = [
        json!({"choices": [{"delta": {"content": "Now"}}]}),
        call_chunk(json!({"index": 0, "id": "a", "function": {"name": "sh", "arguments": "{\"n\""}})),
        call_chunk(json!({"index": 1, "id": "b", "function": {"name": "sh", "arguments": "{\"n\""}})),
        call_chunk(json!({"index": 0, "function": {"arguments": ":1}"}})),
        call_chunk(json!({"index": 1, "function": {"arguments": ":2}"}})),
    ];
    let (mut assembly, mut writer) = (Assembly::default(), StreamWriter::new(Anthropic, envelope(vec![])));
    let sent = chunks.map(|chunk| {
        dialect(OpenaiChat).read_event(&chunk, &mut assembly);
        events(&writer.advance(&assembly.reply))
    });
    let indexes = sent
        .each_ref()
        .map(|events| events.iter().filter_map(|event| event["index"].as_u64()).collect::<Vec<_>>());
    assert_eq!(indexes, [vec![0, 0], vec![0, 1, 1], vec![], vec![1, 1, 2, 2], vec![2]]);
    let expected =
        [Part::text("Now"), Part::call("a", "sh", r#"{"n":1}"#), Part::call("b", "sh", r#"{"n":2}"#)];
    assert_eq!(assemble(Anthropic, &sent.concat()).parts, expected);
}

#[test]
fn careless_streams_are_understood() {
    let unnumbered =
        ["a", "b"].map(|id| call_chunk(json!({"id": id, "function": {"name": "sh", "arguments": {"n": 1}}})));
    assert_eq!(
        assemble(OpenaiChat, &unnumbered).parts,
        ["a", "b"].map(|id| Part::call(id, "sh", r#"{"n":1}"#))
    );

    let no_deltas = [
        json!({"type": "message", "content": [{"type": "output_text", "text": "Hi"}]}),
        json!({"type": "function_call", "call_id": "a", "name": "sh", "arguments": "{}"}),
    ];
    let no_deltas = no_deltas.map(|item| json!({"type": "response.output_item.done", "item": item}));
    assert_eq!(assemble(OpenaiResponses, &no_deltas).parts, [Part::text("Hi"), Part::call("a", "sh", "{}")]);
}

#[test]
fn anthropic_usage_is_joined_from_both_ends_of_a_stream() {
    let usage = json!({"input_tokens": 5, "cache_creation_input_tokens": 20, "cache_read_input_tokens": 70, "output_tokens": 1});
    let stream = [
        json!({"type": "message_start", "message": {"usage": usage}}),
        json!({"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 9}}),
    ];
    assert_eq!(
        assemble(Anthropic, &stream).tokens,
        Tokens {
            input: Some(25),
            cached: Some(70),
            output: Some(9),
            cache_write: Some(20),
            ..Tokens::default()
        }
    );
    assert_eq!(assemble(Anthropic, &stream[..1]).tokens.output, None);
}
