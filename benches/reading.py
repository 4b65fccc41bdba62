#!/usr/bin/env python3
"""The memory that importing and reading 4,500 tasks takes, each of the size of a row of SWE-bench Verified."""

import argparse
import json
import os
import random
import tempfile
from pathlib import Path

from workload import start

TASKS = 4500
TESTS = 120
WORDS = "model field query form admin cache index value empty nested invalid default custom related unicode order".split()


def row(number: int) -> dict[str, str]:
    chance = random.Random(number)

    def words(count: int) -> str:
        return "_".join(chance.choices(WORDS, k=count))

    file = f"tests/{words(1)}/test_{words(2)}.py"
    tests = [f"{file}::Test{group}::test_{words(4)}_{n}" for group in "ABCD" for n in range(TESTS // 4)]
    return {
        "instance_id": f"pydata__xarray-{number}",
        "repo": "pydata/xarray",
        "problem_statement": words(260),
        "patch": "--- a/a.py\n+++ b/a.py\n@@ -1 +1 @@\n-old\n+new\n",
        "test_patch": f"--- /dev/null\n+++ b/{file}\n@@ -0,0 +1 @@\n+pass\n",
        "FAIL_TO_PASS": json.dumps(tests[:3]),
        "PASS_TO_PASS": json.dumps(tests[3:]),
    }


def peak_megabytes(program: str, arguments: list[str], root: Path) -> float:
    _, status, usage = os.wait4(start(program, arguments, root / "cache").pid, 0)
    if status:
        raise SystemExit(f"{program} {' '.join(arguments)} failed")
    return usage.ru_maxrss * 1024 / 1e6


def measure(program: str, root: Path) -> None:
    rows, imported, inline = root / "rows.jsonl", root / "swebench.yaml", root / "inline.yaml"
    importing = peak_megabytes(program, ["import", "swebench", str(rows), "--force", "-o", str(imported)], root)
    # The worst case: every name stands in the manifest itself.
    with imported.open() as source, inline.open("w") as target:
        for line in source:
            key, _, file = line.strip().partition(": ")
            if key == "guards_file":
                line = "    guards:\n" + "".join(f"    - {name}\n" for name in (root / file).read_text().split())
            target.write(line)
    reading = peak_megabytes(program, ["run", str(inline), "--dry-run"], root)
    size = inline.stat().st_size / 1e6
    print(f"{program}: importing takes {importing:.0f} MB, and reading the manifest of {size:.0f} MB {reading:.0f} MB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", nargs="*", default=["target/release/veridiff"], help="the builds to compare")
    programs = parser.parse_args().programs
    with tempfile.TemporaryDirectory() as folder:
        with (Path(folder) / "rows.jsonl").open("w") as rows:
            rows.writelines(json.dumps(row(number)) + "\n" for number in range(TASKS))
        for program in programs:
            measure(program, Path(folder))


if __name__ == "__main__":
    main()
