//! The Responses API's tools, as plain functions and back.

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::gateway::conversation::{Part, Tool, ToolKind};
use crate::gateway::protocol::{arguments_text, items, read_function, string};

const LONGEST_NAME: usize = 64;

/// Tools that OpenAI itself runs, such as `web_search`, have no counterpart and are left out.
pub fn read_tools(definitions: &Value, namespace: &str) -> Vec<Tool> {
    let read = |definition: &Value| {
        let mut tool = read_function(definition, "parameters");
        match string(&definition["type"]) {
            "namespace" => return read_tools(&definition["tools"], &tool.name),
            "function" => {}
            "custom" => {
                let mut about = "The tool's whole input, as plain text.".to_string();
                if let Some(grammar) = definition["format"]["definition"].as_str() {
                    about = format!("{about} It must follow this grammar:\n{grammar}");
                }
                tool.kind = ToolKind::Freeform;
                tool.schema = one_argument("input", json!({"type": "string", "description": about}));
            }
            "local_shell" => {
                (tool.kind, tool.name) = (ToolKind::LocalShell, "local_shell".into());
                tool.description = "Runs a program with its arguments, and returns its output.".into();
                tool.schema = one_argument("command", json!({"type": "array", "items": {"type": "string"}}));
            }
            "tool_search" if definition["execution"] == "client" => {
                (tool.kind, tool.name) = (ToolKind::Search, "tool_search".into());
            }
            _ => return Vec::new(),
        }
        if !namespace.is_empty() {
            let name = flat_name(namespace, &tool.name);
            tool.nested = Some((namespace.into(), std::mem::replace(&mut tool.name, name)));
        }
        vec![tool]
    };
    items(definitions).iter().flat_map(read).collect()
}

fn one_argument(name: &str, schema: Value) -> Value {
    json!({"type": "object", "properties": {name: schema}, "required": [name]})
}

pub fn name_of_call(item: &Value) -> String {
    flat_name(string(&item["namespace"]), string(&item["name"]))
}

fn flat_name(namespace: &str, name: &str) -> String {
    if namespace.is_empty() || namespace == "functions" {
        return name.into();
    }
    let flat = format!("{}__{name}", namespace.trim_end_matches('_'));
    if flat.len() <= LONGEST_NAME {
        return flat;
    }
    let digest = hex::encode(&Sha256::digest(&flat)[..4]);
    format!("{}_{digest}", &flat[..flat.floor_char_boundary(LONGEST_NAME - digest.len() - 1)])
}

pub fn read_call(item: &Value) -> Option<Part> {
    let (name, arguments) = match string(&item["type"]) {
        "function_call" => (name_of_call(item), arguments_text(&item["arguments"])),
        "custom_tool_call" => (name_of_call(item), json!({"input": item["input"]}).to_string()),
        "local_shell_call" => {
            ("local_shell".into(), json!({"command": item["action"]["command"]}).to_string())
        }
        "tool_search_call" if item["execution"] == "client" => {
            ("tool_search".into(), item["arguments"].to_string())
        }
        _ => return None,
    };
    Some(Part::call(string(&item["call_id"]), &name, arguments))
}

/// A call, as the kind of item that the agent declared its tool to take.
pub fn write_call(id: &str, name: &str, arguments: &str, tools: &[Tool]) -> Value {
    let tool = tools.iter().find(|tool| tool.name == name);
    let parsed = || serde_json::from_str::<Value>(arguments).unwrap_or_default();
    let mut item = match tool.map(|tool| tool.kind).unwrap_or_default() {
        ToolKind::Function => json!({"type": "function_call", "name": name, "arguments": arguments}),
        ToolKind::Freeform => {
            // A model may misname the one argument, or skip the JSON altogether.
            let parsed = parsed();
            let only = parsed.as_object().and_then(|fields| fields.values().next());
            let input = parsed.get("input").or(only).unwrap_or(&parsed).as_str().unwrap_or(arguments);
            json!({"type": "custom_tool_call", "name": name, "input": input})
        }
        ToolKind::LocalShell => {
            let action = json!({"type": "exec", "command": items(&parsed()["command"]), "env": {}});
            json!({"type": "local_shell_call", "action": action})
        }
        ToolKind::Search => json!({"type": "tool_search_call", "execution": "client", "arguments": parsed()}),
    };
    item["call_id"] = id.into();
    if let Some((namespace, name)) = tool.and_then(|tool| tool.nested.as_ref()) {
        item["namespace"] = json!(namespace);
        item["name"] = json!(name);
    }
    item
}
