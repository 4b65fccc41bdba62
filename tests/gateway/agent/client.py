"""A bare client of the three protocols, for the tests' agents."""

import http.client
import json
import os
import re
from pathlib import Path

PATHS = {"chat": "/v1/chat/completions", "anthropic": "/v1/messages", "responses": "/v1/responses"}
TASK = Path(os.environ["VERIDIFF_PROMPT_FILE"]).read_text()


def http_call(method, path, body=None, key=None):
    connection = http.client.HTTPConnection(os.environ["ANTHROPIC_BASE_URL"].removeprefix("http://"))
    headers = {
        "authorization": "Bearer " + (key or os.environ["OPENAI_API_KEY"]),
        "anthropic-beta": "x",
        "cookie": "c",
        "user-agent": "riddler/1",
    }
    connection.request(method, path, body, headers)
    response = connection.getresponse()
    text = response.read().decode()
    print(response.status, response.getheaders(), text[:2000], flush=True)
    return response.status, text


def post(said=TASK, protocol="chat", **fields):
    messages = [{"role": "user", "content": said}] if isinstance(said, str) else said
    body = {
        "model": "the-agents-choice",
        "input" if protocol == "responses" else "messages": messages,
        **fields,
    }
    return http_call("POST", PATHS[protocol], json.dumps(body))


def ask(said=TASK, **fields):
    status, text = post(said, **fields)
    assert status == 200, text
    return json.loads(text)["choices"][0]["message"]["content"]


def events(stream):
    return [json.loads(data) for data in re.findall(r"^data: (\{.*)$", stream, re.MULTILINE)]


def solve(text="solved"):
    Path("out.txt").write_text(text)
