"""Measure a pass-through proxy: throughput relative to the last release, injected faults and false alarms."""

import json
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import mkdtemp
from urllib.request import ProxyHandler, build_opener

from arena import RELEASE, ROOT, BenchmarkEnvironment

import turncheck
from turncheck.harness.kinds.proxy.clients import CLIENTS
from turncheck.harness.mock_server.replies import APIS
from turncheck.oracles.hosts import install

_ROUNDS, _SOUND_CASES, _EXAMPLE_CASES = 3, 5000, 20_000


@contextmanager
def _start_proxy() -> Iterator[tuple[str, list[str]]]:
    """Start the `proxies.ts` server on a free port, and yield `(base_url, fault_names)`."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    address, names = f"http://127.0.0.1:{port}", None
    command = [install.ensure_bun(), str(ROOT / "tests" / "candidates" / "proxies.ts"), str(port)]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        try:
            while names is None and process.poll() is None:
                time.sleep(0.05)
                with suppress(OSError), build_opener(ProxyHandler({})).open(address) as response:
                    names = json.load(response)
            assert names, "the proxy did not start"
            yield address, names[1:]
        finally:
            process.kill()


def _measure_rates(environment: BenchmarkEnvironment, python: Path | str, *arguments: object) -> tuple[float, float]:
    """Return `(conversations_per_second, messages_per_second)` for a 5-second proxy check with `arguments`."""
    _, status, report = environment.time_check(python, *arguments, "--kind", "proxy", "--lossless", "--budget", 5)
    assert status == 0
    return report["cases"] / report["seconds"], report["messages"] / report["seconds"]


def measure_speed(environment: BenchmarkEnvironment, address: str) -> None:
    for lane in ("responses", "chat", "anthropic"):
        arguments = f"{address}/none/{{upstream}}", "--lane", lane
        rounds = [
            [_measure_rates(environment, python, *arguments, "--seed", seed) for python in environment.pythons]
            for seed in range(1, _ROUNDS + 1)
        ]
        (release_rate, release_message_rate), (current_rate, current_message_rate) = (
            map(median, zip(*rates, strict=True)) for rates in zip(*rounds, strict=True)
        )
        print(
            f"{lane}: {current_rate:,.0f} conversations/s against {release_rate:,.0f} at {RELEASE}, "
            f"{current_rate / release_rate:.2f} x "
            f"({current_message_rate / release_message_rate:.2f} x in messages)",
            flush=True,
        )


def measure_fault_detection(directory: Path, address: str, names: list[str]) -> None:
    detected_count = 0
    for name in names:
        url, lane = f"{address}/{name}/{{upstream}}", name.partition("-")[0]
        result = turncheck.run(url, kind="proxy", lane=lane, lossless=True, seed=1, root=mkdtemp(dir=directory))
        detected_count += bool(result.findings)
        print(f"{name:40}", *sorted({finding.rule for finding in result.findings}) or ["missed"], flush=True)
    print(f"{detected_count} of {len(names)} faults found")


def measure_false_alarms(directory: Path, address: str) -> None:
    for lane in APIS:
        url = f"{address}/none/{{upstream}}"
        result = turncheck.run(url, kind="proxy", lane=lane, lossless=True, cases=_SOUND_CASES, root=directory)
        print(f"sound, {lane}: {len(result.findings)} findings in {result.compared:,}", result.error or "", flush=True)


def measure_example_proxy(environment: BenchmarkEnvironment) -> None:
    """Print the findings with each client: of the sound example proxy on its lane, else of the pass-through proxy."""
    start = f'"{sys.executable}" "{ROOT / "examples" / "proxy" / "proxy.py"}" mended {{port}} {{upstream}}'
    with _start_proxy() as (address, _):
        for client, shape in CLIENTS.items():
            run_check = partial(
                turncheck.run, kind="proxy", client=client, cases=_EXAMPLE_CASES, root=environment.directory
            )
            result = (
                run_check("http://127.0.0.1:{port}", start=start)
                if "responses" in shape.lanes
                else run_check(f"{address}/none/{{upstream}}", lane="anthropic", lossless=True)
            )
            print(f"{client}: {len(result.findings)} findings in {result.compared:,}", result.error or "", flush=True)


def measure_proxies(environment: BenchmarkEnvironment) -> None:
    with _start_proxy() as (address, names):
        measure_speed(environment, address)
        measure_fault_detection(environment.directory, address, names)
        measure_false_alarms(environment.directory, address)
