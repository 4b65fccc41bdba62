"""The official SDKs, with their own validation turned on, each hold a conversation with a tool call."""

import json

import anthropic
import openai
from client import TASK, solve

SCHEMA = {"type": "object", "properties": {"n": {"type": "integer"}}}
CALLS = [("add", {"n": 1}), ("add", {"n": 2})]
gpt = openai.OpenAI(_strict_response_validation=True, max_retries=0)
claude = anthropic.Anthropic(_strict_response_validation=True, max_retries=0)


def chat(stream):
    def turn(messages):
        fields = {
            "model": "m",
            "messages": messages,
            "tools": [{"type": "function", "function": {"name": "add", "parameters": SCHEMA}}],
        }
        if not stream:
            return gpt.chat.completions.create(**fields)
        with gpt.chat.completions.stream(**fields, stream_options={"include_usage": True}) as events:
            return events.get_final_completion()

    messages = [{"role": "user", "content": TASK}]
    reply = turn(messages)
    message = reply.choices[0].message
    assert (message.content, message.reasoning_content, reply.choices[0].finish_reason) == (
        "Olá",
        "Hm",
        "tool_calls",
    )
    assert [(call.function.name, json.loads(call.function.arguments)) for call in message.tool_calls] == CALLS
    assert (reply.usage.prompt_tokens, reply.usage.prompt_tokens_details.cached_tokens) == (100, 30)
    results = [{"role": "tool", "tool_call_id": call.id, "content": "ok"} for call in message.tool_calls]
    return turn([*messages, message.to_dict(), *results]).choices[0].message.content


def responses(stream):
    def turn(items):
        fields = {
            "model": "m",
            "input": items,
            "tools": [{"type": "function", "name": "add", "parameters": SCHEMA}],
        }
        if not stream:
            return gpt.responses.create(**fields)
        with gpt.responses.stream(**fields) as events:
            return events.get_final_response()

    items = [{"role": "user", "content": TASK}]
    reply = turn(items)
    calls = reply.output[2:]
    assert (reply.output_text, reply.output[0].summary[0].text) == ("Olá", "Hm")
    assert [(call.name, json.loads(call.arguments)) for call in calls] == CALLS
    assert (reply.usage.input_tokens, reply.usage.input_tokens_details.cached_tokens) == (100, 30)
    results = [{"type": "function_call_output", "call_id": call.call_id, "output": "ok"} for call in calls]
    return turn([*items, *(item.to_dict(warnings=False) for item in reply.output), *results]).output_text


def messages(stream):
    def turn(turns):
        fields = {
            "model": "m",
            "max_tokens": 99,
            "messages": turns,
            "tools": [{"name": "add", "input_schema": SCHEMA}],
        }
        if not stream:
            return claude.messages.create(**fields)
        with claude.messages.stream(**fields) as events:
            return events.get_final_message()

    turns = [{"role": "user", "content": TASK}]
    reply = turn(turns)
    calls = reply.content[2:]
    assert (reply.content[1].text, reply.content[0].thinking, reply.stop_reason) == ("Olá", "Hm", "tool_use")
    assert [(call.name, call.input) for call in calls] == CALLS
    assert (reply.usage.input_tokens, reply.usage.cache_read_input_tokens) == (70, 30)
    results = [{"type": "tool_result", "tool_use_id": call.id, "content": "ok"} for call in calls]
    return (
        turn([*turns, {"role": "assistant", "content": reply.content}, {"role": "user", "content": results}])
        .content[0]
        .text
    )


for converse in (chat, responses, messages):
    for stream in (False, True):
        assert converse(stream) == "ok,ok", (converse, stream)
assert gpt.models.list().data[0].id == claude.models.list().data[0].id
assert claude.messages.count_tokens(model="m", messages=[{"role": "user", "content": TASK}]).input_tokens > 0
solve()
