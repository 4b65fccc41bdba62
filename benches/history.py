#!/usr/bin/env python3
"""Twenty real tasks against their bare test commands (`work`), and five neighbouring commits against one (`clones`)."""

import argparse
import json
import os
import resource
import subprocess
import tempfile
import time
from pathlib import Path

from workload import AGENT, CHECK, run


def git(repo: Path, *arguments: str) -> None:
    subprocess.run(["git", "-C", str(repo), *arguments], check=True, capture_output=True)


def bare_seconds(repo: Path, rev: str, patch: Path | None, command: str) -> float:
    """The command alone, on this machine, in a clean checkout."""
    git(repo, "checkout", "-qf", rev)
    git(repo, "clean", "-qfdx")
    if patch:
        git(repo, "apply", str(patch))
    began = time.monotonic()
    status = subprocess.run(command, shell=True, cwd=repo, capture_output=True, check=False).returncode
    if status in (126, 127):
        raise SystemExit(f"`{command}` cannot start on this machine")
    return time.monotonic() - began


def work(args: argparse.Namespace, root: Path) -> None:
    manifest, clone = root / "git.yaml", root / "clone"
    options = ["--limit", str(args.tasks), "--run", args.run, "--repeat", "1", "--keep-unfair", "--engine", args.engine]
    env = os.environ | {"VERIDIFF_CACHE": str(root / "cache")}
    subprocess.run([args.veridiff, "import", "git", args.repo, *options, "-o", str(manifest)], env=env, check=True)
    git(root, "clone", "-q", args.repo, str(clone))

    before = after = 0.0
    tasks = [folder for folder in (root / "git.files").iterdir() if folder.is_dir()]
    for task in tasks:
        commit = task.name.rsplit("-", 1)[1]
        before += bare_seconds(clone, f"{commit}^", task / "hidden.diff", args.run)
        after += bare_seconds(clone, commit, None, args.run)
    seconds = run(args.veridiff, manifest, args.engine, jobs=1).seconds
    # The tests run on the baseline, on the reference, and on the agent's work.
    needed = before + 2 * after
    print(
        f"{len(tasks)} tasks on {args.engine}: {seconds:.1f} s, and the bare commands {needed:.1f} s: "
        f"{seconds / needed:.2f} times; {seconds / (before + after):.2f} times those without the reference's"
    )


def cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def clones(args: argparse.Namespace, root: Path) -> None:
    costs = []
    for count in (1, 5):
        folder = root / str(count)
        folder.mkdir()
        manifest = {
            "agents": {"scripted": {"run": AGENT}},
            "defaults": {"repo": args.repo, "prompt": "Put 42 in answer.txt.", "checks": [{"run": CHECK}]},
            "tasks": [{"id": f"back{n}", "rev": f"HEAD~{n + 1}"} for n in range(count)],
        }
        (folder / "manifest.yaml").write_text(json.dumps(manifest))
        began = cpu_seconds()
        seconds = run(args.veridiff, folder / "manifest.yaml", args.engine, jobs=1).seconds
        cpu = cpu_seconds() - began
        megabytes = int(subprocess.check_output(["du", "-sm", str(folder / "cache")]).split()[0])
        print(f"{count} from a cold cache: {seconds:.1f} s, {cpu:.1f} CPU-seconds, {megabytes} MiB")
        costs.append((seconds, cpu, megabytes))
    ratios = [five / one for one, five in zip(*costs, strict=True)]
    print("five cost {:.2f} times the time, {:.2f} times the CPU and {:.2f} times the disk".format(*ratios))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=["work", "clones"])
    parser.add_argument("repo", type=os.path.abspath)
    parser.add_argument("--run", help="for `work`: the test command, which must also work outside a sandbox")
    parser.add_argument("--tasks", type=int, default=20)
    parser.add_argument("--engine", default="embedded")
    parser.add_argument("--veridiff", default="target/release/veridiff")
    args = parser.parse_args()
    if args.measure == "work" and not args.run:
        parser.error("`work` needs --run")
    with tempfile.TemporaryDirectory() as root:
        {"work": work, "clones": clones}[args.measure](args, Path(root))


if __name__ == "__main__":
    main()
