#!/usr/bin/env python3
"""The disk that five images take on `embedded`: on one shared layer of 40 MB, and on five in a cache that is too small."""

import argparse
import hashlib
import io
import json
import os
import subprocess
import tarfile
import tempfile
import time
from pathlib import Path

from workload import AGENT, CHECK, make_repository, start

IMAGES = 5
LAYER_BYTES = 40_000_000
SMALL_CACHE = "200MB"


def archive(files: dict[str, bytes]) -> bytes:
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as tar:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size, member.mode = len(content), 0o755
            tar.addfile(member, io.BytesIO(content))
    return packed.getvalue()


def image(layers: list[bytes]) -> bytes:
    files = {hashlib.sha256(layer).hexdigest(): layer for layer in layers}
    config = {"config": {"Env": ["PATH=/bin"]}, "rootfs": {"diff_ids": [f"sha256:{name}" for name in files]}}
    described = {"config.json": config, "manifest.json": [{"Config": "config.json", "Layers": list(files)}]}
    return archive(files | {name: json.dumps(value).encode() for name, value in described.items()})


def megabytes(folder: Path) -> float:
    listing = subprocess.run(["du", "-sk", str(folder)], capture_output=True, text=True, check=False).stdout
    return int(listing.split()[0]) * 1024 / 1e6 if listing else 0


def measure(program: str, folder: Path, bases: list[bytes]) -> str:
    make_repository(folder / "repo", 1)
    for number, base in enumerate(bases):
        (folder / f"{number}.tar").write_bytes(image([base, archive({"own": str(number).encode()})]))
    manifest = {
        "agents": {"scripted": {"run": AGENT}},
        "defaults": {"repo": "repo", "prompt": "Put 42 in answer.txt.", "checks": [{"run": CHECK}]},
        "tasks": [{"id": f"task{number}", "image": f"{number}.tar"} for number in range(IMAGES)],
    }
    (folder / "manifest.yaml").write_text(json.dumps(manifest))
    options = ["--engine", "embedded", "--jobs", "1", "--out", str(folder / "run")]
    runner, peak = start(program, ["run", str(folder / "manifest.yaml"), *options], folder / "cache"), 0.0
    while runner.poll() is None:
        peak = max(peak, megabytes(folder / "cache"))
        time.sleep(0.01)
    if runner.returncode:
        raise SystemExit("not every trial was complete")
    return f"{megabytes(folder / 'cache'):.0f} MB at the end, and at most {peak:.0f} MB on the way"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--busybox", type=Path, default="/bin/busybox", help="a static one, for the images' shell")
    parser.add_argument("--veridiff", default="target/release/veridiff")
    args = parser.parse_args()
    programs = dict.fromkeys(["bin/sh", "bin/grep"], args.busybox.read_bytes())
    filling = LAYER_BYTES - sum(map(len, programs.values()))
    bases = [archive(programs | {"filling": os.urandom(filling)}) for _ in range(IMAGES)]
    with tempfile.TemporaryDirectory() as root:
        print("on one layer:", measure(args.veridiff, Path(root, "one"), bases[:1] * IMAGES))
        os.environ["VERIDIFF_CACHE_SIZE"] = SMALL_CACHE
        print(f"on five, in a cache of {SMALL_CACHE}:", measure(args.veridiff, Path(root, "five"), bases))


if __name__ == "__main__":
    main()
