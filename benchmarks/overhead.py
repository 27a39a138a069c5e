"""Measure turncheck's overhead on a wire lane, and the duration of a run with many findings."""

import json
import subprocess
from contextlib import ExitStack

from arena import BENCHMARK_DIRECTORY, OMP, RELEASE, BenchmarkEnvironment

from turncheck.harness.gate.checks import build_check
from turncheck.harness.gate.run import Run
from turncheck.oracles.hosts import install
from turncheck.strategies.lanes import get_lane
from turncheck.strategies.model.cases import Batch

_SAMPLE_SIZE = 200


def _measure_rate_ratio(environment: BenchmarkEnvironment, kind: str, lane: str) -> str:
    module = environment.write_candidate(OMP, lane)
    options = {"candidate": f"{module}:fence" if kind == "fence" else module, "kind": kind, "lane": lane}
    histories: list[object] = []

    def record_batch(batch: Batch) -> None:
        histories.extend(batch.get_case(index).history for index in range(min(len(batch), _SAMPLE_SIZE)))

    with ExitStack() as stack:
        run = Run(build_check({**options, "oracle": OMP, "root": environment.directory, "budget": 5, "seed": 1}), stack)
        run.run_search(record_batch)
        result = run.build_result()
    assert result.status == 0, "expected status 0 with the host as the candidate"
    (inputs := environment.directory / "inputs.json").write_text(json.dumps(histories), encoding="utf-8")
    arguments = [BENCHMARK_DIRECTORY / "alone.ts", module, inputs, kind, get_lane(lane).history_key]
    completed = subprocess.run(
        [install.ensure_bun(), *map(str, arguments)],
        env=environment.isolated_environment,
        capture_output=True,
        check=True,
    )
    turncheck_rate, raw_rate = result.cases / result.seconds, float(completed.stdout.splitlines()[-1])
    return f"{turncheck_rate:,.0f} cases/s against {raw_rate:,.0f} alone, {turncheck_rate / raw_rate:.2f} of the rate"


def measure_overhead(environment: BenchmarkEnvironment) -> None:
    for kind in ("projection", "fence"):
        for lane in ("responses", "anthropic"):
            print(f"{kind} on {lane}: {_measure_rate_ratio(environment, kind, lane)}", flush=True)
    for seed in (1, 2, 3):
        arguments = "omp@14.9.9", "--oracle", OMP, "--seed", seed
        old, new = (environment.time_check(python, *arguments) for python in environment.pythons)
        print(
            f"omp@14.9.9 against {OMP}, seed {seed}: {new.finding_count} findings in {new.seconds:.1f} s, against "
            f"{old.finding_count} in {old.seconds:.1f} s at {RELEASE}: {new.seconds / old.seconds:.2f} of the time",
            flush=True,
        )
