//! The Responses API's stream.

use serde_json::{Value, json};

use super::{Responses, item_id, output_text, read_ending, read_output, summary_text, tools, write_item};
use crate::gateway::conversation::{Part, Reply, StopReason, ToolKind};
use crate::gateway::protocol::{Assembly, Dialect, Envelope, Step, items, string};

pub fn read(event: &Value, assembly: &mut Assembly) {
    let slot = event["output_index"].as_u64().unwrap_or(assembly.items_done);
    let (item, delta, response) = (&event["item"], string(&event["delta"]), &event["response"]);
    match string(&event["type"]).trim_start_matches("response.") {
        "output_item.added" if item["type"] == "function_call" => {
            assembly.start_call(slot, string(&item["call_id"]), &tools::name_of_call(item));
        }
        "function_call_arguments.delta" => assembly.arguments(slot, delta),
        "output_text.delta" | "refusal.delta" => {
            assembly.item_streamed = true;
            assembly.text(delta);
        }
        "reasoning_summary_part.added" if event["summary_index"].as_u64() > Some(0) => {
            assembly.reasoning("\n\n")
        }
        "reasoning_summary_text.delta" | "reasoning_text.delta" => {
            assembly.item_streamed = true;
            assembly.reasoning(delta);
        }
        // Deltas are optional: an item may arrive only whole.
        "output_item.done" => {
            let streamed = std::mem::take(&mut assembly.item_streamed);
            assembly.items_done += 1;
            for part in read_output(item) {
                match (&part, assembly.call(slot).map(|(_, _, so_far)| so_far.clone())) {
                    (Part::ToolCall { arguments, .. }, Some(so_far)) => {
                        assembly.arguments(slot, arguments.strip_prefix(&so_far).unwrap_or_default());
                    }
                    (Part::Text { .. } | Part::Reasoning { .. }, _) if streamed => {}
                    _ => assembly.push(part),
                }
            }
        }
        "completed" | "incomplete" => {
            if assembly.reply.parts.is_empty() {
                assembly.reply.parts.extend(items(&response["output"]).iter().flat_map(read_output));
            }
            read_ending(response, &mut assembly.reply);
            assembly.ended = true;
        }
        _ => {}
    }
}

pub fn write(step: Step, reply: &Reply, envelope: &Envelope) -> Vec<Value> {
    let whole = |kind: &str, reply: &Reply| json!({"type": format!("response.{kind}"), "response": Responses.write_reply(reply, envelope)});
    match step {
        Step::Start => vec![whole("created", &Reply::default()), whole("in_progress", &Reply::default())],
        Step::Open(index) => Item { index, part: &reply.parts[index], envelope }.open(),
        Step::Grow(index, piece) => Item { index, part: &reply.parts[index], envelope }.grow(piece),
        Step::Close(index) => Item { index, part: &reply.parts[index], envelope }.close(),
        Step::End if reply.stop == Some(StopReason::Finished) => vec![whole("completed", reply)],
        Step::End => vec![whole("incomplete", reply)],
        // OpenAI's SDKs raise on the first of these, and Codex on the second.
        Step::Fail(failure) => {
            let error = Responses.write_error(failure)["error"].take();
            let mut failed = whole("failed", reply);
            failed["response"]["status"] = "failed".into();
            failed["response"]["error"] = error.clone();
            vec![
                json!({"type": "error", "code": error["code"], "message": failure.message, "error": error}),
                failed,
            ]
        }
    }
}

struct Item<'a> {
    index: usize,
    part: &'a Part,
    envelope: &'a Envelope,
}

impl Item<'_> {
    fn open(&self) -> Vec<Value> {
        let (field, empty, inner) = match self.part {
            Part::ToolCall { .. } if self.is_wrapped() => return Vec::new(),
            Part::ToolCall { .. } => ("arguments", json!(""), None),
            Part::Reasoning { .. } => {
                ("summary", json!([]), Some(("reasoning_summary_part.added", summary_text(""))))
            }
            _ => ("content", json!([]), Some(("content_part.added", output_text("")))),
        };
        let mut item = write_item(self.index, self.part, self.envelope);
        item[field] = empty;
        item["status"] = "in_progress".into();
        let inner = inner.map(|(kind, part)| self.inner(kind, "part", part));
        [self.outer("added", item)].into_iter().chain(inner).collect()
    }

    fn grow(&self, piece: &str) -> Vec<Value> {
        let kind = match self.part {
            Part::ToolCall { .. } if self.is_wrapped() => return Vec::new(),
            Part::ToolCall { .. } => "function_call_arguments.delta",
            Part::Reasoning { .. } => "reasoning_summary_text.delta",
            _ => "output_text.delta",
        };
        vec![self.inner(kind, "delta", piece.into())]
    }

    fn close(&self) -> Vec<Value> {
        let (item, body) = (write_item(self.index, self.part, self.envelope), self.part.body());
        let mut events = match self.part {
            Part::ToolCall { .. } if self.is_wrapped() => vec![self.outer("added", item.clone())],
            Part::ToolCall { .. } => {
                vec![self.inner("function_call_arguments.done", "arguments", body.into())]
            }
            Part::Reasoning { .. } => vec![
                self.inner("reasoning_summary_text.done", "text", body.into()),
                self.inner("reasoning_summary_part.done", "part", summary_text(body)),
            ],
            _ => vec![
                self.inner("output_text.done", "text", body.into()),
                self.inner("content_part.done", "part", output_text(body)),
            ],
        };
        events.push(self.outer("done", item));
        events
    }

    /// A call to anything but a function can only be unwrapped from its JSON once that is whole.
    fn is_wrapped(&self) -> bool {
        let Part::ToolCall { name, .. } = self.part else { return false };
        self.envelope.tools.iter().any(|tool| tool.name == *name && tool.kind != ToolKind::Function)
    }

    fn outer(&self, stage: &str, item: Value) -> Value {
        json!({"type": format!("response.output_item.{stage}"), "output_index": self.index, "item": item})
    }

    fn inner(&self, kind: &str, field: &str, value: Value) -> Value {
        let id = item_id(self.index, self.part, self.envelope);
        let mut event = json!({"type": format!("response.{kind}"), "item_id": id, "output_index": self.index, field: value});
        match self.part {
            Part::ToolCall { .. } => {}
            Part::Reasoning { .. } => event["summary_index"] = 0.into(),
            _ => event["content_index"] = 0.into(),
        }
        if kind.starts_with("output_text") {
            event["logprobs"] = json!([]);
        }
        event
    }
}
