#!/usr/bin/env python3
"""Kills a long run at random moments, resumes it, and checks that nothing is lost, redone or left."""

import argparse
import json
import random
import subprocess
import tempfile
import time
from pathlib import Path

from workload import make_repository, start, write_manifest


def finished(out: Path) -> list[str]:
    """The whole lines of results.jsonl."""
    results = out / "results.jsonl"
    return results.read_text().split("\n")[:-1] if results.exists() else []


def leftovers(root: Path, engine: str) -> list[str]:
    found = [str(path) for path in (root / "cache/tmp").iterdir()]
    found += [line for line in Path("/proc/mounts").read_text().splitlines() if str(root) in line]
    found += subprocess.run(["pgrep", "-af", str(root)], capture_output=True, text=True).stdout.splitlines()
    found += [str(path) for path in Path("/sys/fs/cgroup").rglob("veridiff-sandbox-*")]
    if engine == "docker":
        found += subprocess.check_output(["docker", "ps", "-aq", "--filter", "label=veridiff.owner"], text=True).split()
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("engine")
    parser.add_argument("--trials", type=int, default=5000)
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--veridiff", default="target/release/veridiff")
    args = parser.parse_args()
    chance = random.Random(args.seed)

    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        out = root / "run"
        make_repository(root / "repo", 1)
        manifest = write_manifest(root, tasks=args.trials // 5, attempts=5)
        arguments = ["run", str(manifest), "--engine", args.engine, "--out", str(out)]
        seen: set[str] = set()
        for progress in sorted(chance.sample(range(1, args.trials * 9 // 10), args.kills)):
            runner = start(args.veridiff, arguments, root / "cache")
            while runner.poll() is None and len(finished(out)) < progress:
                time.sleep(0.1)
            time.sleep(chance.uniform(0, 0.2))
            if runner.poll() is not None:
                raise SystemExit(f"the runner ended by itself, with status {runner.returncode}")
            runner.kill()
            runner.wait()
            seen.update(finished(out))
            arguments = ["resume", str(out)]
        status = start(args.veridiff, arguments, root / "cache").wait()

        lines = finished(out)
        complete = {result["trial"] for result in map(json.loads, lines) if result["verdict"] == "complete"}
        changed, left = len(seen - set(lines)), leftovers(root, args.engine)
        print(f"{args.kills} kills: {len(lines)} results, {len(complete)} distinct and complete, ", end="")
        print(f"{changed} lost or redone, {len(left)} things left behind {left[:5]}")
        raise SystemExit(status or changed or len(left) or not len(lines) == len(complete) == args.trials)


if __name__ == "__main__":
    main()
