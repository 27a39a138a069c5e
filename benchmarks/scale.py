"""Measure time and memory on long sessions and during a long search."""

import json
import re
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil
from arena import OMP, RELEASE, ROOT, BenchmarkEnvironment

_SESSION = ROOT.parent / "shared" / "data" / "large-session.jsonl"
_NOTICE = {"type": "custom_message", "customType": "build", "content": "The build finished.", "display": True}
_MINUTES = 10
_PARSE = "import json, sys; entries = [json.loads(line) for line in open(sys.argv[1], 'rb')]"


class ResourceUsage(NamedTuple):
    status: int
    #: `(elapsed seconds, RSS in MB)` samples of the whole process tree.
    samples: list[tuple[float, int]]
    #: CPU seconds of the whole process tree, which are mostly independent of machine load.
    cpu: float

    @property
    def seconds(self) -> float:
        return self.samples[-1][0]

    @property
    def peak(self) -> int:
        return max(used for _, used in self.samples)


def _measure_process(directory: Path, *arguments: object, python: Path | str = sys.executable) -> ResourceUsage:
    """Run `python` with `arguments` in `directory`, and return its resource usage."""
    start_time, samples, cpu = time.monotonic(), [], dict[int, float]()
    command = [*map(str, (python, *arguments))]
    with psutil.Popen(command, cwd=directory, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with suppress(psutil.Error):
                process_tree = [process, *process.children(recursive=True)]
                cpu |= {member.pid: sum(member.cpu_times()[:2]) for member in process_tree}
                samples.append(
                    (time.monotonic() - start_time, sum(member.memory_info().rss for member in process_tree) >> 20)
                )
            time.sleep(0.02 if len(samples) < 5000 else 1)
        return ResourceUsage(process.returncode, samples, sum(cpu.values()))


def measure_long_sessions(environment: BenchmarkEnvironment) -> None:
    """Print the time and peak memory of `lint` and `shrink` on 1, 31 and 100 concatenated copies of `_SESSION`.

    The baseline is a program that only parses each line as JSON.
    """
    if not _SESSION.exists():
        print("skipped: ../shared/data/large-session.jsonl does not exist")
        return
    header, body = _SESSION.read_bytes().split(b"\n", 1)
    for repeat_count in (1, 31, 100):
        # Each repetition needs distinct call ids.
        copies = [re.sub(rb"toolu_\w\w", b"toolu_%02d" % repetition, body) for repetition in range(repeat_count)]
        lines = b"".join([header, b"\n", *copies]).splitlines(keepends=True)
        (clean := environment.directory / "clean.jsonl").write_bytes(b"".join(lines))
        index = [index for index, line in enumerate(lines) if b'"role":"toolResult"' in line][-100]
        lines.insert(index, json.dumps(_NOTICE).encode() + b"\n")
        (spliced := environment.directory / "spliced.jsonl").write_bytes(b"".join(lines))
        size, parsing = clean.stat().st_size / 2**20, _measure_process(environment.directory, "-c", _PARSE, clean)
        print(f"parsing, {size:.0f} MB: {parsing.seconds:.1f} s, {parsing.cpu:.2f} CPU s, peak {parsing.peak:,} MB")
        for arguments, expected in ((["lint", clean], 0), (["shrink", spliced, "omp@14.9.9", "--oracle", OMP], 1)):
            usage = _measure_process(environment.directory, "-m", "turncheck", *arguments)
            assert usage.status == expected
            print(
                f"{arguments[0]}, {size:.0f} MB: {usage.seconds:.1f} s "
                f"({usage.seconds / parsing.seconds:.1f} x parsing), "
                f"{usage.cpu:.1f} CPU s ({usage.cpu / max(parsing.cpu, 0.01):.1f} x), "
                f"peak {usage.peak:,} MB ({usage.peak / size:.1f} x the file)",
                flush=True,
            )
    release_usage = _measure_process(
        environment.directory, "-m", "turncheck", *arguments, python=environment.release_python
    )
    assert release_usage.status == 1
    print(
        f"shrink, {size:.0f} MB at {RELEASE}: {release_usage.seconds:.1f} s, peak {release_usage.peak:,} MB; "
        f"now {usage.seconds / release_usage.seconds:.2f} of the time"
    )


def measure_memory(environment: BenchmarkEnvironment) -> None:
    status, samples, _ = _measure_process(
        environment.directory,
        "-m",
        "turncheck",
        "fuzz",
        environment.write_candidate(OMP),
        "--oracle",
        OMP,
        "--budget",
        f"{_MINUTES}m",
    )
    assert status == 0
    for minute in range(_MINUTES):
        print(f"minute {minute + 1}: peak {max(used for index, used in samples if index // 60 == minute):,} MB")
