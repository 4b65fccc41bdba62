#!/usr/bin/env python3
"""Twenty real tasks against their bare test commands (`work`), five neighbouring commits against one (`clones`),
and how often `setup` runs over fifty commits with one lock file (`setup`)."""

import argparse
import json
import os
import re
import resource
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from workload import AGENT, CHECK, run

COMMITS = 50


@dataclass
class Cost:
    seconds: float = 0
    cpu: float = 0

    @contextmanager
    def adding(self) -> Iterator[None]:
        """The CPU time is that of the child processes, and so of `embedded`'s sandboxes too."""
        began, used = time.monotonic(), resource.getrusage(resource.RUSAGE_CHILDREN)
        yield
        now = resource.getrusage(resource.RUSAGE_CHILDREN)
        self.seconds += time.monotonic() - began
        self.cpu += now.ru_utime + now.ru_stime - used.ru_utime - used.ru_stime

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s, {self.cpu:.1f} CPU-seconds"

    def against(self, other: "Cost") -> str:
        return f"{self.seconds / other.seconds:.2f} times the time, {self.cpu / other.cpu:.2f} times the CPU"


def git(repo: Path, *arguments: str) -> None:
    subprocess.run(["git", "-C", str(repo), *arguments], check=True, capture_output=True)


def run_bare(repo: Path, rev: str, patch: Path | None, command: str, cost: Cost) -> None:
    """The command alone, on this machine, in a clean checkout."""
    git(repo, "checkout", "-qf", rev)
    git(repo, "clean", "-qfdx")
    if patch:
        git(repo, "apply", str(patch))
    with cost.adding():
        status = subprocess.run(command, shell=True, cwd=repo, capture_output=True, check=False).returncode
    if status in (126, 127):
        raise SystemExit(f"`{command}` cannot start on this machine")


def work(args: argparse.Namespace, root: Path) -> None:
    manifest, clone = root / "git.yaml", root / "clone"
    # Like the bare commands, the tasks use what this machine has installed.
    options = ["--run", args.run, "--setup", "", "--repeat", "1", "--keep-unfair"]
    options += ["--limit", str(args.tasks), "--engine", args.engine]
    env = os.environ | {"VERIDIFF_CACHE": str(root / "cache")}
    subprocess.run([args.veridiff, "import", "git", args.repo, *options, "-o", str(manifest)], env=env, check=True)
    git(root, "clone", "-q", args.repo, str(clone))

    bare, ours = Cost(), Cost()
    tasks = [folder for folder in (root / "git.files").iterdir() if folder.is_dir()]
    for task in tasks:
        commit = task.name.rsplit("-", 1)[1]
        # A verdict needs the tests on the baseline, on the reference, and on the agent's work.
        for rev, patch in ((f"{commit}^", task / "hidden.diff"), (commit, None), (commit, None)):
            run_bare(clone, rev, patch, args.run, bare)
    with ours.adding():
        run(args.veridiff, manifest, args.engine, jobs=1)
    print(f"{3 * len(tasks)} bare runs of the tests: {bare}")
    print(f"{len(tasks)} tasks on {args.engine}, with {len(logged(root, ' checked '))}: {ours}: {ours.against(bare)}")


def logged(folder: Path, words: str) -> list[str]:
    """From the debug log of the run in `folder`."""
    return [line for log in folder.glob("run-*/debug.log") for line in log.read_text().splitlines() if words in line]


def setup(args: argparse.Namespace, root: Path) -> None:
    """No setting is given, so `setup` and `setup_inputs` are what `import git` detects."""
    repo, manifest = root / "repo", root / "git.yaml"
    (repo / "test").mkdir(parents=True)
    (repo / "vendored").mkdir()
    (repo / "vendored/package.json").write_text('{"name": "vendored", "version": "1.0.0"}')
    package = {"scripts": {"test": "node --test"}, "dependencies": {"vendored": "file:vendored"}}
    (repo / "package.json").write_text(json.dumps(package))
    (repo / ".gitignore").write_text("node_modules\n")
    subprocess.run(["npm", "install", "--silent", "--no-audit"], cwd=repo, check=True)
    git(repo, "init", "-q")
    for number in range(COMMITS + 1):
        (repo / "fee.js").write_text(f"exports.fee = (km) => km * {number};\n")
        assertion = f"require('assert').equal(require('../fee').fee(7), {7 * number})"
        (repo / "test/fee.js").write_text(f"require('node:test')('fee', () => {assertion});\n")
        git(repo, "add", ".")
        git(repo, "-c", "user.name=bench", "-c", "user.email=bench@example.org", "commit", "-qm", "Raise the km fee")
    options = ["--limit", "1", "--repeat", "1", "--engine", args.engine, "-o", str(manifest)]
    env = os.environ | {"VERIDIFF_CACHE": str(root / "other-cache")}
    subprocess.run([args.veridiff, "import", "git", str(repo), *options], env=env, check=True, capture_output=True)

    # The detected settings, with trivial tasks in place of the imported one.
    settings = manifest.read_text().split("\ndefaults:\n")[1].split("\ntasks:\n")[0]
    settings = re.sub(r"  checks:\n(?:  [ -].*\n?)+", "", settings)
    task = {"prompt": "Put 42 in answer.txt.", "checks": [{"run": f"test -e node_modules/vendored && {CHECK}"}]}
    tasks = [{"id": f"back{n}", "rev": f"HEAD~{n}", **task} for n in range(COMMITS)]
    agents = {"scripted": {"run": AGENT}}
    manifest.write_text(f"agents: {json.dumps(agents)}\ntasks: {json.dumps(tasks)}\ndefaults:\n{settings}\n")
    seconds = run(args.veridiff, manifest, args.engine, jobs=2).seconds
    print(f"{COMMITS} commits from a cold cache: {seconds:.1f} s; runs of `setup`: {len(logged(root, 'running `setup`'))}")


def clones(args: argparse.Namespace, root: Path) -> None:
    costs, sizes = {1: Cost(), 5: Cost()}, {}
    for count, cost in costs.items():
        folder = root / str(count)
        folder.mkdir()
        manifest = {
            "agents": {"scripted": {"run": AGENT}},
            "defaults": {"repo": args.repo, "prompt": "Put 42 in answer.txt.", "checks": [{"run": CHECK}]},
            "tasks": [{"id": f"back{n}", "rev": f"HEAD~{n + 1}"} for n in range(count)],
        }
        (folder / "manifest.yaml").write_text(json.dumps(manifest))
        with cost.adding():
            run(args.veridiff, folder / "manifest.yaml", args.engine, jobs=1)
        sizes[count] = int(subprocess.check_output(["du", "-sm", str(folder / "cache")]).split()[0])
        print(f"{count} from a cold cache: {cost}, {sizes[count]} MiB")
    print(f"five cost {costs[5].against(costs[1])} and {sizes[5] / sizes[1]:.2f} times the disk")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=["work", "clones", "setup"])
    parser.add_argument("repo", type=os.path.abspath, nargs="?", help="for `work` and `clones`")
    parser.add_argument("--run", help="for `work`: the test command, which must also work outside a sandbox")
    parser.add_argument("--tasks", type=int, default=20)
    parser.add_argument("--engine", default="embedded")
    parser.add_argument("--veridiff", default="target/release/veridiff")
    args = parser.parse_args()
    if args.measure != "setup" and not args.repo:
        parser.error(f"`{args.measure}` needs a repository")
    if args.measure == "work" and not args.run:
        parser.error("`work` needs --run")
    with tempfile.TemporaryDirectory() as root:
        {"work": work, "clones": clones, "setup": setup}[args.measure](args, Path(root))


if __name__ == "__main__":
    main()
