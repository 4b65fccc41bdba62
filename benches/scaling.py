#!/usr/bin/env python3
"""How a trial's cost grows with the repository (`tree`), and a run's with its trials (`trials`)."""

import argparse
import statistics
import tempfile
from pathlib import Path

from workload import make_repository, run, write_manifest


def one_more_trial(program: str, folder: Path, engine: str) -> float:
    """The slope between a short run and a longer one, with the cache warm."""
    extra = 100 if engine == "embedded" else 20

    def seconds(attempts: int) -> float:
        return run(program, write_manifest(folder, 1, attempts), engine, jobs=1).seconds

    seconds(1)
    return statistics.median((seconds(1 + extra) - seconds(1)) / extra for _ in range(3))


def tree(program: str, engines: list[str], root: Path) -> None:
    for files in (50, 50_000):
        make_repository(root / str(files) / "repo", files)
    for engine in engines:
        small, large = (one_more_trial(program, root / str(files), engine) for files in (50, 50_000))
        print(f"{engine}: {small * 1000:.0f} ms on 50 files, {large * 1000:.0f} ms on 50,000: {large / small:.2f} times")


def trials(program: str, engines: list[str], root: Path) -> None:
    make_repository(root / "repo", 1)
    for engine in engines:
        few, many = (run(program, write_manifest(root, tasks), engine, jobs=2) for tasks in (500, 5000))
        print(
            f"{engine}: 500 tasks in {few.seconds:.1f} s and {few.peak_megabytes:.0f} MB, "
            f"5,000 in {many.seconds:.1f} s and {many.peak_megabytes:.0f} MB: {many.seconds / few.seconds:.1f} times"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=["tree", "trials"])
    parser.add_argument("engines", nargs="+")
    parser.add_argument("--veridiff", default="target/release/veridiff")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as root:
        {"tree": tree, "trials": trials}[args.measure](args.veridiff, args.engines, Path(root))


if __name__ == "__main__":
    main()
