"""Wrap the real hosts as TypeScript candidates, optionally with a fault, and run turncheck or fast-check on them."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from tempfile import mkdtemp
from typing import Any, NamedTuple

from turncheck.harness.gate.checks import build_check
from turncheck.harness.gate.run import Run
from turncheck.harness.workers.hosts import build_driver_options
from turncheck.oracles.hosts import install
from turncheck.oracles.hosts.omp import reminder
from turncheck.oracles.hosts.releases import parse_host_name
from turncheck.reports.events import FindingSaved
from turncheck.strategies.lanes import get_lane

BENCHMARK_DIRECTORY = Path(__file__).parent
ROOT = BENCHMARK_DIRECTORY.parent
OMP, PI = "omp@18.2.3", "pi@1.11.0"
RELEASE = "0c7a766"
FAST_CHECK = "fast-check@4.11.0"

# fast-check needs the sound host and the mutant in one process, so the module keeps both versions of a mutated function
# and `globalThis.mutated` selects one.
_MODULE = """
const patch = PATCH;
if (patch) Bun.plugin({ name: "mutant", setup(build) {
  build.onLoad({ filter: new RegExp(patch.filter) }, () => ({ contents: patch.source, loader: "js" }));
} });
const { default: create } = await import(DRIVER);
const { functions, info } = await create(OPTIONS);
const key = KEY;
export const { model } = info, wire = key !== null;
const host = wire ? async (...args) => (await functions.call(...args))[key] : functions.call;
let live;
export const fence = async (messages, record, payload) => {
  live ??= await create({ ...OPTIONS, reminder: REMINDER });
  return JSON.stringify((await live.functions.call(messages, record))[key]) !== JSON.stringify(payload[key]);
};
export const reference = (messages, record = model) => { globalThis.mutated = false; return host(messages, record); };
export default (messages, record = model) => { globalThis.mutated = true; FAULT; return host(messages, record); };
"""


class SearchOutcome(NamedTuple):
    cases: int
    messages: int
    #: Duration of the search and shrinking, excluding load time.
    seconds: float
    #: Message count of the first repro, or None if there is no finding.
    repro_length: int | None


class TimedCheck(NamedTuple):
    #: The wall time of the whole command.
    seconds: float
    status: int
    report: dict[str, Any]

    @property
    def finding_count(self) -> int:
        return len(self.report["findings"])


class _StopSearch(Exception):
    pass


class BenchmarkEnvironment:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        (directory / "package.json").write_text("{}", encoding="utf-8")
        subprocess.run(
            [install.ensure_bun(), "add", "--exact", FAST_CHECK], cwd=directory, check=True, capture_output=True
        )
        shutil.copy(BENCHMARK_DIRECTORY / "peer.ts", directory)
        self.isolated_environment = {**os.environ, "HOME": str(directory), "USERPROFILE": str(directory)}
        self._candidate_count = 0
        self._unused_socket = socket.socket()
        self._unused_socket.bind(("127.0.0.1", 0))

    @cached_property
    def release_python(self) -> Path:
        """The path of the Python executable in a new virtualenv that has `RELEASE` installed."""
        source, environment = self.directory / "release", self.directory / "release-env"
        python = environment / ("Scripts" if os.name == "nt" else "bin") / "python"
        for command in (
            ["git", "clone", "--quiet", "--no-checkout", ROOT, source],
            ["git", "-C", source, "checkout", "--quiet", RELEASE],
            [sys.executable, "-m", "venv", environment],
            [python, "-m", "pip", "install", "--quiet", source],
        ):
            subprocess.run([*map(str, command)], check=True, capture_output=True)
        return python

    @property
    def pythons(self) -> tuple[Path | str, Path | str]:
        """The Python executables of `RELEASE` and of this checkout."""
        return self.release_python, sys.executable

    def time_check(self, python: Path | str, *arguments: object) -> TimedCheck:
        """Run `turncheck check` with `arguments` under `python`, in a new directory."""
        command = [*map(str, (python, "-m", "turncheck", "check", *arguments)), "--json", "-"]
        start_time = time.monotonic()
        completed = subprocess.run(command, cwd=mkdtemp(dir=self.directory), capture_output=True, check=False)
        return TimedCheck(time.monotonic() - start_time, completed.returncode, json.loads(completed.stdout))

    def write_candidate(
        self, oracle: str, lane: str = "messages", patch: dict[str, str] | None = None, fault: str = ""
    ) -> Path:
        """Write a candidate module that wraps `oracle`, and return its path.

        `patch` replaces one host file at load time. `fault` is JavaScript that may modify `messages`.
        """
        name = parse_host_name(oracle)
        options = build_driver_options(name.family, install.locate_host(name, self.directory), get_lane(lane))
        options["baseUrl"] = f"http://127.0.0.1:{self._unused_socket.getsockname()[1]}"
        fields = {
            "PATCH": patch,
            "REMINDER": [reminder.DATE, reminder.WORKING_DIRECTORY],
            "DRIVER": str(Path(install.__file__).with_name("host.ts")),
            "KEY": None if lane == "messages" else get_lane(lane).history_key,
        }
        text = _MODULE.replace("FAULT", fault).replace("OPTIONS", json.dumps(options))
        for key, value in reversed(fields.items()):
            text = text.replace(key, json.dumps(value), 1)
        self._candidate_count += 1
        (path := self.directory / f"candidate{self._candidate_count}.ts").write_text(text, encoding="utf-8")
        return path

    def run_turncheck(self, candidate: Path, seconds: float, seed: int, **options: Any) -> SearchOutcome:
        """Search `candidate` with a budget of `seconds`, and return the outcome once the first finding is shrunk."""

        def handle_event(event: object) -> None:
            if isinstance(event, FindingSaved):
                raise _StopSearch(len(event.finding.input))

        check = build_check(
            {"candidate": candidate, "root": self.directory, "budget": seconds, "seed": seed, **options}
        )
        with ExitStack() as stack:
            run, start_time, repro_length = Run(check, stack, handle_event), time.monotonic(), None
            try:
                run.run_search()
            except _StopSearch as stop:
                repro_length = stop.args[0]
            counts = run.get_partial_result()
            return SearchOutcome(counts.cases, counts.messages, time.monotonic() - start_time, repro_length)

    def run_fast_check(self, candidate: Path, seconds: float, seed: int) -> SearchOutcome | None:
        """Return the outcome of the fast-check property for `candidate`, or None if the process times out or fails."""
        command = [install.ensure_bun(), "peer.ts", str(candidate), str(seconds), str(seed)]
        try:
            completed = subprocess.run(
                command,
                cwd=self.directory,
                env=self.isolated_environment,
                capture_output=True,
                timeout=seconds + 8,
                check=True,
            )
        except subprocess.SubprocessError:
            return None
        outcome = json.loads(completed.stdout.splitlines()[-1])
        return SearchOutcome(outcome["cases"], outcome["messages"], outcome["seconds"], outcome["repro"])
