"""Measure transcripts evaluated per second, with the real host as both the TypeScript candidate and the oracle."""

import hashlib
import json
import time
from contextlib import ExitStack
from itertools import count
from pathlib import Path
from statistics import median

import psutil
from arena import OMP, BenchmarkEnvironment, SearchOutcome
from hypothesis import HealthCheck, given, settings

import turncheck
from turncheck.harness.engine.limits import DEFAULT_LIMITS
from turncheck.harness.gate.checks import build_check
from turncheck.harness.gate.run import Run
from turncheck.harness.gate.search_workers import count_cores
from turncheck.strategies.generation.batches import BatchGenerator
from turncheck.strategies.model.rows import History

_ROUNDS = 7


def _measure_given(candidate: Path) -> SearchOutcome:
    """Return the outcome of 2,000 `@given` examples, each of which calls `assert_case` on `candidate` once."""
    lengths: list[int] = []

    @settings(max_examples=2000, database=None, deadline=None, suppress_health_check=list(HealthCheck))
    @given(turncheck.transcripts())
    def assert_agreement(transcript: History) -> None:
        lengths.append(len(transcript))
        turncheck.assert_case(candidate, transcript, oracle=OMP)

    turncheck.assert_case(candidate, turncheck.parse("U"), oracle=OMP)
    start_time = time.monotonic()
    assert_agreement()
    return SearchOutcome(len(lengths), sum(lengths), time.monotonic() - start_time, None)


def _profile_search(environment: BenchmarkEnvironment, candidate: Path) -> None:
    """Print the CPU time per case of each process, and the fraction of distinct transcripts, for `candidate`."""
    with ExitStack() as stack:
        before = set(psutil.Process().children())
        run = Run(
            build_check(
                {"candidate": candidate, "root": environment.directory, "oracle": OMP, "workers": 1, "seed": 0}
            ),
            stack,
        )
        processes = [psutil.Process(), *(child for child in psutil.Process().children() if child not in before)]
        start_cpu_times = [sum(member.cpu_times()[:2]) for member in processes]
        run.run_search()
        cases = run.get_partial_result().cases
        cpu_per_case = [
            (sum(process.cpu_times()[:2]) - start_cpu) / cases
            for process, start_cpu in zip(processes, start_cpu_times, strict=True)
        ]
        print(
            "CPU for a transcript in Python and in the two workers:",
            ", ".join(f"{s * 1e6:.0f} µs" for s in cpu_per_case),
        )
        seen: list[bytes] = []
        batches = map(BatchGenerator(run.domain, 0).__getitem__, count())
        while len(seen) < cases:
            batch = next(batches)
            texts = [json.dumps({**entry, "timestamp": 0}).encode() for entry in batch.pool]
            seen += [
                hashlib.sha256(b"".join(texts[index] for index in history)).digest() for history in batch.histories
            ]
        print(f"distinct transcripts: {len(set(seen)) / len(seen):.0%} of {len(seen):,}")


def _report_rate(tool: str, outcomes: list[SearchOutcome], used_cores: int) -> float:
    rate = median(outcome.cases / outcome.seconds for outcome in outcomes)
    length = sum(outcome.messages for outcome in outcomes) / sum(outcome.cases for outcome in outcomes)
    messages = f"{rate * length:,.0f} messages/s, {rate * length / used_cores:,.0f} per core"
    print(f"{tool}: {rate:,.0f} transcripts/s of mean length {length:.1f}; {messages}", flush=True)
    return rate


def measure_throughput(environment: BenchmarkEnvironment) -> None:
    candidate = environment.write_candidate(OMP)
    turncheck_outcomes, fast_check_outcomes = [], []
    # Alternate the tools, so that a spike in machine load affects both.
    for seed in range(_ROUNDS):
        turncheck_outcomes.append(environment.run_turncheck(candidate, DEFAULT_LIMITS.search_seconds, seed, oracle=OMP))
        peer = environment.run_fast_check(candidate, DEFAULT_LIMITS.search_seconds, seed)
        assert peer is not None and peer.repro_length is None and turncheck_outcomes[-1].repro_length is None
        fast_check_outcomes.append(peer)
    rate = _report_rate("turncheck", turncheck_outcomes, count_cores())
    reference_rates = (
        _report_rate("fast-check", fast_check_outcomes, 1),
        _report_rate("plain @given", [_measure_given(candidate)], 1),
    )
    print(f"ratios: {rate / reference_rates[0]:.2f}x fast-check, {rate / reference_rates[1]:.0f}x plain @given")
    modelled = environment.write_candidate("omp@19.9.4")
    _report_rate(
        "turncheck, against the built-in model",
        [environment.run_turncheck(modelled, DEFAULT_LIMITS.search_seconds, 0)],
        count_cores(),
    )
    _profile_search(environment, candidate)
