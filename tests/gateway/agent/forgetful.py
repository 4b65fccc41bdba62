"""An agent that gives back nothing but its model's words and calls, in any protocol."""

import json
from typing import Any

from client import TASK, events, post

Json = dict[str, Any]
SCHEMA: Json = {"type": "object", "properties": {"command": {"type": "string"}}}
TOOLS: Json = {
    "chat": {"type": "function", "function": {"name": "shell", "parameters": SCHEMA}},
    "anthropic": {"name": "shell", "input_schema": SCHEMA, "cache_control": {"type": "ephemeral"}},
    "responses": {"type": "function", "name": "shell", "parameters": SCHEMA},
}
SETTINGS: dict[str, Json] = {
    "chat": {"max_completion_tokens": 900},
    "anthropic": {"max_tokens": 900},
    "responses": {"store": False},
}


def find_id(value: object) -> str | None:
    if isinstance(value, str):
        return value if value.startswith(("call_", "toolu_")) else None
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else []
    return next(filter(None, map(find_id, inner)), None)


def turn(protocol: str, call_id: str) -> list[Json]:
    command = {"command": "true"}
    call = {"name": "shell", "arguments": json.dumps(command)}
    if protocol == "chat":
        calls = [{"id": call_id, "type": "function", "function": call}]
        return [
            {"role": "assistant", "content": "Next.", "tool_calls": calls},
            {"role": "tool", "tool_call_id": call_id, "content": "ok"},
        ]
    if protocol == "anthropic":
        use = {"type": "tool_use", "id": call_id, "name": "shell", "input": command}
        return [
            {"role": "assistant", "content": [{"type": "text", "text": "Next."}, use]},
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": call_id, "content": "ok"}]},
        ]
    return [
        {"role": "assistant", "content": "Next."},
        {"type": "function_call", "call_id": call_id, **call},
        {"type": "function_call_output", "call_id": call_id, "output": "ok"},
    ]


def converse(protocol: str, stream: bool) -> None:
    history: list[Json] = [{"role": "user", "content": TASK}]
    while True:
        status, text = post(history, protocol, stream=stream, tools=[TOOLS[protocol]], **SETTINGS[protocol])
        assert status == 200, text
        call_id = find_id(events(text) if stream else json.loads(text))
        if not call_id:
            return
        # As OpenClaw does, it keeps only the letters and digits of an id.
        history += turn(protocol, call_id.replace("_", ""))
