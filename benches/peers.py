#!/usr/bin/env python3
"""Twenty trivial tasks, two at a time and from a cold cache, under `docker run`, Harbor and veridiff."""

import argparse
import os
import subprocess
import tempfile
import time
from pathlib import Path

from workload import AGENT, CHECK, make_repository, run, write_manifest

TASKS, JOBS = 20, 2


def clock(command: list[str], feed: str = "") -> float:
    quiet = os.environ | {"HARBOR_TELEMETRY": "0", "LITELLM_LOCAL_MODEL_COST_MAP": "True"}
    began = time.monotonic()
    subprocess.run(command, input=feed, text=True, env=quiet, check=True, stdout=subprocess.DEVNULL)
    return time.monotonic() - began


def docker_run(image: str) -> float:
    """The floor of any runner on Docker: one container a task, for agent and check together."""
    container = ["docker", "run", "--rm", "--network=none", image, "sh", "-c", f"{AGENT}; {CHECK}"]
    return clock(["xargs", "-n1", f"-P{JOBS}", *container], feed="task\n" * TASKS)


def harbor(program: str, image: str, root: Path) -> float:
    """At its fastest: the image is prebuilt, and containers stop with no grace period."""
    files = {
        "task.toml": f'[environment]\ndocker_image = "{image}"',
        "instruction.md": "Put 42 in answer.txt.",
        "environment/Dockerfile": f"FROM {image}",
        "environment/docker-compose.yaml": "services: { main: { stop_grace_period: 0s } }",
        "solution/solve.sh": f"#!/bin/sh\ncd /opt; {AGENT}",
        "tests/test.sh": f"#!/bin/sh\ncd /opt; {CHECK} && echo 1 >/logs/verifier/reward.txt",
    }
    for number in range(TASKS):
        for name, text in files.items():
            file = root / "tasks" / f"task{number}" / name
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(text + "\n")
    folders = ["--path", str(root / "tasks"), "--jobs-dir", str(root / "jobs")]
    seconds = clock([program, "run", "--quiet", "--yes", "--agent", "oracle", "-n", str(JOBS), *folders])
    if len(list(root.rglob("reward.txt"))) != TASKS:
        raise SystemExit("Harbor did not pass every task")
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("image", help="an image in Docker, with bash and grep")
    parser.add_argument("--harbor", default="harbor")
    parser.add_argument("--veridiff", default="target/release/veridiff")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        seconds = {"Harbor": harbor(args.harbor, args.image, root), "docker run": docker_run(args.image)}
        for engine, image in (("docker", args.image), ("embedded", "host")):
            make_repository(root / engine / "repo", 1)
            manifest = write_manifest(root / engine, TASKS, image=image)
            seconds[f"veridiff, {engine}"] = run(args.veridiff, manifest, engine, JOBS).seconds
    for name, taken in seconds.items():
        print(f"{name:20}{taken:7.2f} s{seconds['Harbor'] / taken:7.1f} times Harbor's speed")


if __name__ == "__main__":
    main()
