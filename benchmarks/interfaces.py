"""Measure the latency and throughput of each user interface."""

import http.client
import json
import subprocess
import sys
import time
from pathlib import Path
from statistics import median
from tempfile import mkdtemp

from arena import OMP, ROOT, BenchmarkEnvironment

import turncheck
from turncheck.harness.gate.strict_provider import Provider
from turncheck.harness.mock_server.server import run_server

_PROJECT = ROOT / "examples" / "projection"
_SOUND_EXEC = """import json, sys
for line in sys.stdin:
    asked = json.loads(line)
    print(json.dumps({"id": asked["id"], "result": asked["args"][0]} if "id" in asked else asked), flush=True)
"""


def _measure_latency(environment: BenchmarkEnvironment, *arguments: object, until: str = "") -> float:
    """Return the median latency in seconds of 5 runs of `python -m` with `arguments`.

    A run ends when the process exits or, if `until` is set, prints a line that starts with `until`.
    """
    durations = []
    for _ in range(5):
        start_time = time.monotonic()
        command, directory = [sys.executable, "-m", *map(str, arguments)], mkdtemp(dir=environment.directory)
        with subprocess.Popen(command, cwd=directory, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
            assert process.stdout is not None
            matched = any(until and line.startswith(until.encode()) for line in process.stdout)
            durations.append(time.monotonic() - start_time)
            assert matched or not until
            process.terminate()
            process.communicate()
    return median(durations)


def _measure_serve_latency(root: Path, turns: int) -> float:
    body = json.dumps({"model": "m", "input": turncheck.parse("U M " * turns + "U", "responses")})
    with run_server(Provider(root=root)) as url:
        connection = http.client.HTTPConnection(url.removeprefix("http://"))
        start_time = time.monotonic()
        for _ in range(50):
            connection.request("POST", "/v1/responses", body, {"content-type": "application/json"})
            response = connection.getresponse()
            assert response.read() and response.status == 200
        return (time.monotonic() - start_time) / 50


def measure_interfaces(environment: BenchmarkEnvironment) -> None:
    print(f"--help: {_measure_latency(environment, 'turncheck', '--help'):.2f} s")
    for example, oracle in (("project.py", "omp"), ("project.ts", "omp"), ("project.ts", OMP)):
        arguments = ["turncheck", "check", f"{_PROJECT / example}:faulty", "--oracle", oracle]
        print(
            f"first shrunk finding, {example} against {oracle}: "
            f"{_measure_latency(environment, *arguments, until='found'):.2f} s"
        )
    (tests := environment.directory / "test_one.py").write_text(
        f"def test_other(): assert 1\ndef test_plan(turncheck): turncheck.check({f'{_PROJECT}/project.py:mended'!r},"
        " cases=1000)",
        encoding="utf-8",
    )
    for title, arguments in (
        ("another suite, without our plugin", ["-p", "no:turncheck", f"{tests}::test_other"]),
        ("another suite", [f"{tests}::test_other"]),
        ("a check of 1,000 cases", [f"{tests}::test_plan"]),
    ):
        print(f"pytest, {title}: {_measure_latency(environment, 'pytest', *arguments):.2f} s", flush=True)
    (environment.directory / "same.py").write_text("def f(history, params): return history", encoding="utf-8")
    (environment.directory / "same.ts").write_text("export default (history: unknown[]) => history;", encoding="utf-8")
    (environment.directory / "lines.py").write_text(_SOUND_EXEC, encoding="utf-8")
    for title, candidate in (
        ("TypeScript", "same.ts"),
        ("Python", "same.py:f"),
        ("a closure", lambda history, params: history),
        ("exec:", f'exec:"{sys.executable}" lines.py'),
    ):
        result = turncheck.check(
            candidate, kind="rewrite", lane="chat", allow_unchanged=True, root=environment.directory
        )
        print(f"a rewrite that does nothing, as {title}: {result.cases / result.seconds:,.0f} cases/s", flush=True)
    for turns in (5, 500, 5000):
        print(
            f"serve, a request of {2 * turns + 1:,} items: "
            f"{_measure_serve_latency(environment.directory, turns) * 1000:.1f} ms"
        )
