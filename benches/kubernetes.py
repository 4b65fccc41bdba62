#!/usr/bin/env python3
"""Measures what a trial costs on the test cluster: API calls, bytes, time and the runner's memory.

Usage: benches/kubernetes.py VERIDIFF DIR, after `.ci/services.d/cluster up DIR`.
Each figure is the difference between a large run and a small one, so that a run's fixed costs drop out.
"""

import asyncio
import json
import os
import re
import signal
import ssl
import statistics
import subprocess
import sys
import tempfile
import threading
import time
import urllib.request
import uuid
from collections import Counter
from pathlib import Path
from typing import Any

IMAGE = "test/busybox:1"
EXTRA_TRIALS = 5
ROUNDS = 3
FEW_AT_ONCE, MANY_AT_ONCE = 8, 40
REQUEST = re.compile(rb"(GET|POST|PATCH|DELETE) /api\S*?/(pods/[^/ ]+/exec|pods|jobs|networkpolicies|selfsubject)")


class Cluster:
    def __init__(self, services: Path) -> None:
        self.kubeconfig = services / "cluster/kubeconfig"
        view = [services / "cluster/tools/bin/kubectl", "config", "view", "--raw", "--minify", "-o", "json"]
        self.config = json.loads(subprocess.check_output([*map(str, view), f"--kubeconfig={self.kubeconfig}"]))
        server = self.config["clusters"][0]["cluster"]
        self.url: str = server["server"]
        self.tls = ssl.create_default_context(cafile=server["certificate-authority"])
        self.token: str = self.config["users"][0]["user"]["token"]
        self.pods = f"/api/v1/namespaces/{self.config['contexts'][0]['context']['namespace']}/pods"

    def call(self, method: str, path: str, body: object = None) -> Any:
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": "application/json"}
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(self.url + path, data, headers, method=method)
        return urllib.request.urlopen(request, context=self.tls, timeout=300)

    def bare_pod(self) -> float:
        """Seconds to create a pod that runs `true`, see it end, and delete it."""
        name, started = f"bare-{uuid.uuid4().hex[:8]}", time.monotonic()
        container = {"name": "bare", "image": IMAGE, "command": ["true"]}
        spec = {"containers": [container], "restartPolicy": "Never", "automountServiceAccountToken": False}
        self.call("POST", self.pods, {"metadata": {"name": name}, "spec": spec}).close()
        with self.call("GET", f"{self.pods}?watch=1&fieldSelector=metadata.name={name}") as events:
            next(event for event in events if b'"terminated":{' in event)
        self.call("DELETE", f"{self.pods}/{name}?gracePeriodSeconds=0").close()
        return time.monotonic() - started


class Tap:
    """Stands between the runner and the API server, and counts what passes."""

    def __init__(self, cluster: Cluster, kubeconfig: Path) -> None:
        self.cluster, self.kubeconfig = cluster, kubeconfig
        self.counts: Counter[str] = Counter()
        loop = asyncio.new_event_loop()
        server = loop.run_until_complete(asyncio.start_server(self.serve, "127.0.0.1", 0))
        threading.Thread(target=loop.run_forever, daemon=True).start()
        here = {"server": f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"}
        clusters = [{**cluster.config["clusters"][0], "cluster": here}]
        kubeconfig.write_text(json.dumps({**cluster.config, "clusters": clusters}))

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        port = int(self.cluster.url.rsplit(":", 1)[1])
        answers, server = await asyncio.open_connection("127.0.0.1", port, ssl=self.cluster.tls)
        both = self.pump(reader, server, "bytes sent"), self.pump(answers, writer, "bytes received")
        await asyncio.gather(*both, return_exceptions=True)

    async def pump(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, direction: str) -> None:
        try:
            while chunk := await reader.read(1 << 16):
                self.counts[direction] += len(chunk)
                if request := REQUEST.match(chunk):
                    self.counts[f"{request[1].decode()} {request[2].decode().split('/')[-1]}"] += 1
                writer.write(chunk)
                await writer.drain()
        finally:
            writer.close()


class Runner:
    def __init__(self, executable: Path, folder: Path) -> None:
        self.executable, self.folder = executable, folder
        (folder / "repo").mkdir()
        (folder / "repo/README").write_text("A project.\n")

    def start(
        self, kubeconfig: Path, agent: str, trials: int, jobs: int, **task: object
    ) -> tuple[subprocess.Popen[bytes], Path]:
        task |= {"id": "task", "repo": "repo", "image": IMAGE, "prompt": "Write the answer."}
        task |= {"checks": [{"run": "grep -q 42 answer"}]}
        manifest = {"agents": {"agent": {"run": agent}}, "tasks": [task], "attempts": trials}
        (self.folder / "veridiff.yaml").write_text(json.dumps(manifest | {"kubernetes": {"allow_open_network": True}}))
        out = self.folder / uuid.uuid4().hex
        command = [str(self.executable), "run", "veridiff.yaml", "--engine=kubernetes", f"--jobs={jobs}", f"--out={out}"]
        env = os.environ | {"KUBECONFIG": str(kubeconfig), "VERIDIFF_CACHE": str(self.folder / "cache")}
        quiet = subprocess.DEVNULL
        return subprocess.Popen(command, cwd=self.folder, env=env, stdout=quiet, stderr=quiet), out

    def solve(self, kubeconfig: Path, trials: int) -> float:
        """Seconds for that many trials, one after another."""
        started = time.monotonic()
        if self.start(kubeconfig, "echo 42 > answer", trials, 1)[0].wait() != 0:
            sys.exit("a trial was not complete")
        return time.monotonic() - started

    def hold(self, kubeconfig: Path, trials: int) -> dict[str, float]:
        """What the runner holds with that many agents running at once."""
        # A small share of a core each, so that one node has room for all.
        process, out = self.start(kubeconfig, "echo waiting; sleep 3000", trials, trials, limits={"cpus": 0.03})
        try:
            while sum(log.stat().st_size > 0 for log in out.rglob("agent.log")) < trials:
                if process.poll() is not None:
                    sys.exit("the run ended early")
                time.sleep(1)
            status = dict(re.findall(r"(\w+):\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text()))
            files = len(os.listdir(f"/proc/{process.pid}/fd"))
            return {"peak MB": int(status["VmHWM"]) / 1000, "open files": files}
        finally:
            process.send_signal(signal.SIGINT)
            process.wait()


def count_traffic(runner: Runner, tap: Tap) -> float:
    """Prints a trial's calls and bytes, and returns how many pods it takes."""
    runner.solve(tap.kubeconfig, 1)
    fixed, tap.counts = tap.counts, Counter()
    runner.solve(tap.kubeconfig, 1 + EXTRA_TRIALS)
    each = {name: (count - fixed[name]) / EXTRA_TRIALS for name, count in sorted(tap.counts.items())}
    for name, count in each.items():
        print(f"{name}: {count:,.1f} per trial; {fixed[name]:,} in a run of one")
    return each["POST pods"]


def compare_time(runner: Runner, cluster: Cluster, pods: float) -> None:
    ratios = []
    for _ in range(ROUNDS):
        bare = statistics.mean(cluster.bare_pod() for _ in range(EXTRA_TRIALS))
        few, many = (runner.solve(cluster.kubeconfig, trials) for trials in (1, 1 + EXTRA_TRIALS))
        trial = (many - few) / EXTRA_TRIALS
        ratios.append(trial / (pods * bare))
        print(f"a trial {trial:.2f} s, a bare pod {bare:.2f} s: {ratios[-1]:.2f} times its {pods:g} bare pods")
    print(f"overhead: {statistics.median(ratios):.2f} times, the median")


def project_memory(runner: Runner, cluster: Cluster) -> None:
    few, many = (runner.hold(cluster.kubeconfig, trials) for trials in (FEW_AT_ONCE, MANY_AT_ONCE))
    for name in few:
        each = (many[name] - few[name]) / (MANY_AT_ONCE - FEW_AT_ONCE)
        measured = f"{few[name]:.0f} with {FEW_AT_ONCE} trials, {many[name]:.0f} with {MANY_AT_ONCE}"
        print(f"{name}: {measured}; {each:.2f} each; projected for 1,000: {many[name] + each * (1000 - MANY_AT_ONCE):.0f}")


def main() -> None:
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    cluster = Cluster(Path(sys.argv[2]).resolve())
    with tempfile.TemporaryDirectory() as folder:
        runner = Runner(Path(sys.argv[1]).resolve(), Path(folder))
        pods = count_traffic(runner, Tap(cluster, Path(folder, "kubeconfig")))
        compare_time(runner, cluster, pods)
        project_memory(runner, cluster)


if __name__ == "__main__":
    main()
