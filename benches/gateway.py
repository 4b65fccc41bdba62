#!/usr/bin/env python3
"""What the gateway adds to a model call, against a direct connection in the same run.

    python3 benches/gateway.py [--veridiff target/release/veridiff] [--engine embedded]

This file is also the agent. In a sandbox with an open network it sends each request twice, straight to
the scripted provider and through the gateway, so both meet the same load. The provider stamps every piece
of a stream with the time at which it was sent. Exits 1 if a median is over the limit.
"""

import argparse
import http.client
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

LIMIT_MS = 5.0
REQUESTS = 200
STREAMS = 5
PIECES = 20
PIECE_GAP_SECONDS = 0.02
CHAT = "/v1/chat/completions"
PATHS = {
    "passed through": CHAT,
    "from Anthropic": "/v1/messages",
    "from Responses": "/v1/responses",
}
TURNS = 100
USAGE = {"prompt_tokens": 1, "completion_tokens": 1}


class Provider(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self) -> None:
        # Not parsed, so that the provider takes the same time for either form of a request.
        body = self.rfile.read(int(self.headers["content-length"]))
        self.send_response(200)
        if re.search(rb'"stream": ?true', body[-200:]):
            self.stream()
            return
        asked = re.search(rb"Take step (\d+)", body[-200:])
        message = (
            step(int(asked[1]), True)[0]
            if asked
            else {"role": "assistant", "content": "Done"}
        )
        choice = {"message": message, "finish_reason": "stop"}
        reply = json.dumps(
            {"choices": [choice], "usage": USAGE, "size": len(body)}
        ).encode()
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)

    def stream(self) -> None:
        self.send_header("content-type", "text/event-stream")
        self.send_header("connection", "close")
        self.end_headers()
        for _ in range(PIECES):
            time.sleep(PIECE_GAP_SECONDS)
            chunk = {
                "choices": [{"delta": {"content": f"sent@{time.monotonic_ns()};"}}]
            }
            self.wfile.write(f"data: {json.dumps(chunk)}\n\n".encode())
        self.wfile.write(b"data: [DONE]\n\n")

    def log_message(self, format: str, *args: object) -> None:
        pass


def request_body(path: str, kilobytes: int, stream: bool) -> bytes:
    turns = range(kilobytes - 1 + kilobytes % 2)
    messages = [
        {"role": ("user", "assistant")[turn % 2], "content": f"{turn:4} " * 200}
        for turn in turns
    ]
    field = "input" if path.endswith("responses") else "messages"
    return json.dumps({"model": "m", field: messages, "stream": stream}).encode()


def step(turn: int, with_reasoning: bool) -> list[dict[str, object]]:
    """A tool call with 1 kB of reasoning, and its result of 1 kB."""
    function = {
        "name": "shell",
        "arguments": json.dumps({"command": f"cat src/module_{turn}.py"}),
    }
    call: dict[str, object] = {
        "role": "assistant",
        "tool_calls": [{"id": f"c{turn}", "function": function}],
    }
    if with_reasoning:
        call["reasoning_content"] = f"{turn:4} " * 200
    return [
        call,
        {"role": "tool", "tool_call_id": f"c{turn}", "content": f"{turn:4} " * 200},
    ]


def history_body(with_reasoning: bool) -> bytes:
    steps = [message for turn in range(TURNS) for message in step(turn, with_reasoning)]
    return json.dumps(
        {"model": "m", "messages": [{"role": "user", "content": "Go"}, *steps]}
    ).encode()


def post(
    connection: http.client.HTTPConnection, path: str, body: bytes
) -> http.client.HTTPResponse:
    connection.request("POST", path, body, {"x-api-key": os.environ["OPENAI_API_KEY"]})
    response = connection.getresponse()
    if response.status != 200:
        sys.exit(f"{response.status}: {response.read()!r}")
    return response


def round_trip_ms(
    connection: http.client.HTTPConnection, path: str, body: bytes
) -> list[float]:
    start = time.monotonic_ns()
    post(connection, path, body).read()
    return [(time.monotonic_ns() - start) / 1e6]


def piece_delays_ms(
    connection: http.client.HTTPConnection, path: str, body: bytes
) -> list[float]:
    delays: dict[bytes, float] = {}
    for line in post(connection, path, body):
        for sent in re.findall(rb"sent@(\d+);", line):
            delays.setdefault(sent, (time.monotonic_ns() - int(sent)) / 1e6)
    if len(delays) != PIECES:
        sys.exit(f"{len(delays)} of {PIECES} pieces arrived")
    return list(delays.values())


def measure(provider: str) -> None:
    direct = http.client.HTTPConnection(provider)
    gateway = http.client.HTTPConnection(
        os.environ["ANTHROPIC_BASE_URL"].removeprefix("http://")
    )
    rows = []

    def compare(
        name: str, path: str, plain: bytes, body: bytes, stream: bool = False
    ) -> None:
        sample, repeats = (
            (piece_delays_ms, STREAMS) if stream else (round_trip_ms, REQUESTS)
        )
        without: list[float] = []
        through: list[float] = []
        for _ in range(repeats):
            without += sample(direct, CHAT, plain)
            through += sample(gateway, path, body)
        rows.append([name, statistics.median(without), statistics.median(through)])

    cases = [
        ("1 kB request", 1, False),
        ("100 kB request", 100, False),
        ("piece of a stream", 1, True),
    ]
    for case, kilobytes, stream in cases:
        for route, path in PATHS.items():
            plain, body = (
                request_body(CHAT, kilobytes, stream),
                request_body(path, kilobytes, stream),
            )
            compare(f"{case}, {route}", path, plain, body, stream)
    for turn in range(TURNS):
        asking = {"messages": [{"role": "user", "content": f"Take step {turn}"}]}
        post(gateway, CHAT, json.dumps(asking).encode()).read()
    whole = history_body(True)
    compare(f"{TURNS} turns, 230 kB with their reasoning", CHAT, whole, whole)
    compare(
        f"{TURNS} turns, their reasoning put back", CHAT, whole, history_body(False)
    )
    if not json.load(post(gateway, CHAT, history_body(False)))["size"] > 2000 * TURNS:
        sys.exit("the reasoning was not put back")
    Path("rows.json").write_text(json.dumps(rows) + "\n")
    print(json.dumps(rows))


def run_trial(
    veridiff: str, engine: str, port: int, folder: Path
) -> list[tuple[str, float, float]]:
    (folder / "repo").mkdir()
    (folder / "repo/README.md").write_text("A repository.\n")
    agent = {
        "run": [
            "python3",
            "/veridiff/agent/gateway.py",
            "--measure",
            f"127.0.0.1:{port}",
        ],
        "files": str(Path(__file__).resolve().parent),
    }
    task = {
        "id": "measure",
        "repo": "repo",
        "prompt": "Measure.",
        "checks": [{"file": "rows.json"}],
    }
    manifest = {
        "models": {"m": {"url": f"http://127.0.0.1:{port}/v1"}},
        "agents": {"bench": agent},
        "tasks": [task | {"network": "open", "budget": {"requests": 100_000}}],
    }
    (folder / "veridiff.yaml").write_text(json.dumps(manifest))
    command = [
        veridiff,
        "run",
        str(folder / "veridiff.yaml"),
        "--engine",
        engine,
        "--out",
        str(folder / "run"),
    ]
    done = subprocess.run(
        command,
        env=os.environ | {"VERIDIFF_CACHE": str(folder / "cache")},
        capture_output=True,
        text=True,
        check=False,
    )
    log = "".join(path.read_text() for path in folder.glob("run/trials/**/agent.log"))
    if done.returncode != 0:
        sys.exit(done.stdout + done.stderr + log)
    return [
        (case, without, through)
        for case, without, through in json.loads(log.splitlines()[-1])
    ]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--veridiff", default="target/release/veridiff")
    parser.add_argument(
        "--engine", default="embedded", help="one whose open network is the host's own"
    )
    parser.add_argument("--measure", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.measure:
        measure(arguments.measure)
        return
    provider = ThreadingHTTPServer(("127.0.0.1", 0), Provider)
    threading.Thread(target=provider.serve_forever, daemon=True).start()
    with tempfile.TemporaryDirectory() as folder:
        rows = run_trial(
            arguments.veridiff, arguments.engine, provider.server_port, Path(folder)
        )
    print(
        "| median, ms | direct | through the gateway | added | ratio |\n|---|---|---|---|---|"
    )
    for case, without, through in rows:
        print(
            f"| {case} | {without:.2f} | {through:.2f} | {through - without:.2f} | {through / without:.1f} |"
        )
    if any(through - without > LIMIT_MS for _, without, through in rows):
        sys.exit(f"the gateway adds more than {LIMIT_MS} ms")


if __name__ == "__main__":
    main()
