#!/usr/bin/env python3
"""What `check` costs with a warm cache, beside the test command that it runs."""

import argparse
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from workload import make_repository

COMMAND = "/usr/bin/python3 -m unittest"
SOURCE = "def total(n):\n    return sum(range(n))\n"
TEST = """
    def test_{number}(self):
        self.assertEqual(total({size}), {size} * ({size} - 1) // 2)
"""
# A short suite, on which the overhead shows, and one of a few seconds.
SIZES = (10, 3_000_000)
# What differs from the base, and the files that are edited before each call.
CHANGES: tuple[tuple[str, list[str]], ...] = (
    ("source", ["shop.py"]),
    ("source and tests", []),
    ("the same, source edited", ["shop.py"]),
    ("the same, both edited", ["shop.py", "test_shop.py"]),
)


def seconds(command: list[str], repo: Path) -> float:
    env = os.environ | {"VERIDIFF_CACHE": str(repo.parent / "cache")}
    began = time.monotonic()
    subprocess.run(command, cwd=repo, env=env, check=True, capture_output=True)
    return time.monotonic() - began


def measure(program: str, repo: Path, size: int, rounds: int) -> None:
    repo.mkdir()
    source, tests = repo / "shop.py", repo / "test_shop.py"
    source.write_text(SOURCE)
    cases = "".join(TEST.format(number=number, size=size) for number in range(50))
    tests.write_text(
        f"import unittest\nfrom shop import total\n\n\nclass Totals(unittest.TestCase):{cases}"
    )
    make_repository(repo, 200)
    check = [program, "check", "--engine", "embedded", "--run", COMMAND]
    source.write_text(SOURCE.replace("range(n)", "range(0, n)"))
    cold = seconds(check, repo)
    for change, edited in CHANGES:
        pairs = []
        for number in range(rounds):
            for name in edited:
                with (repo / name).open("a") as file:
                    file.write(
                        TEST.format(number=f"new_{number}", size=1)
                        if name == tests.name
                        else "EDITED = 1\n"
                    )
            # In turns, so that a busy moment slows both.
            pairs.append((seconds(COMMAND.split(), repo), seconds(check, repo)))
        bare, warm = (statistics.median(times) for times in zip(*pairs, strict=True))
        print(
            f"{change}: tests {bare:.2f} s, check {warm:.2f} s, {warm / (1.3 * bare + 0.3):.2f} of the budget"
        )
        tests.write_text(
            tests.read_text() + TEST.format(number=f"new_{len(change)}", size=1)
        )
    print(f"the first call: {cold:.2f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--veridiff", default="target/release/veridiff")
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as root:
        for size in SIZES:
            measure(
                str(Path(args.veridiff).resolve()),
                Path(root) / str(size),
                size,
                args.rounds,
            )


if __name__ == "__main__":
    main()
