"""Trivial tasks, whose time is all the runner's overhead."""

import json
import os
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

AGENT = "echo 42 > answer.txt"
CHECK = "grep -q 42 answer.txt"


@dataclass
class Measured:
    seconds: float
    peak_megabytes: float


def make_repository(folder: Path, files: int) -> None:
    for number in range(files):
        file = folder / f"package{number // 2500}" / f"module{number // 50}" / f"file{number}.txt"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"File {number}.\n")
    git = ["git", "-C", str(folder), "-c", "user.name=bench", "-c", "user.email=bench@example.org", "-c", "gc.auto=0"]
    for step in (["init", "-q"], ["add", "."], ["commit", "-qm", "Files"]):
        subprocess.run([*git, *step], check=True)


def write_manifest(folder: Path, tasks: int, attempts: int = 1, image: str = "host") -> Path:
    """Tasks on folder/repo. No two have the same check, so each needs a baseline of its own."""
    manifest = {
        "attempts": attempts,
        "agents": {"scripted": {"run": AGENT}},
        "defaults": {"repo": "repo", "image": image, "prompt": "Put 42 in answer.txt."},
        "tasks": [{"id": f"task{n}", "checks": [{"run": f"{CHECK} # {n}"}]} for n in range(tasks)],
    }
    path = folder / "manifest.yaml"
    path.write_text(json.dumps(manifest))
    return path


def start(program: str, arguments: list[str], cache: Path) -> subprocess.Popen[bytes]:
    env = os.environ | {"VERIDIFF_CACHE": str(cache)}
    return subprocess.Popen([program, *arguments], env=env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def run(program: str, manifest: Path, engine: str, jobs: int) -> Measured:
    """Times a run in which every trial has to be complete. The memory is its largest process's."""
    out = manifest.parent / f"run-{time.monotonic_ns()}"
    arguments = ["run", str(manifest), "--engine", engine, "--jobs", str(jobs), "--out", str(out)]
    began = time.monotonic()
    runner = start(program, arguments, manifest.parent / "cache")
    _, status, usage = os.wait4(runner.pid, 0)
    seconds = time.monotonic() - began
    if status:
        raise SystemExit(f"not every trial was complete: {(out / 'results.jsonl').read_text()[-1000:]}")
    return Measured(seconds, usage.ru_maxrss * 1024 / 1e6)
