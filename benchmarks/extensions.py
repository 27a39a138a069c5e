"""Measure extension checks in real sessions: request rate relative to the raw session loop, and false alarms."""

import time
from contextlib import ExitStack

from arena import RELEASE, ROOT, BenchmarkEnvironment

import turncheck
from turncheck.harness.gate.checks import build_check, resolve_check
from turncheck.harness.kinds.evaluator import open_kind
from turncheck.harness.kinds.extension.driver import SessionJob
from turncheck.harness.kinds.extension.kind import Extension
from turncheck.strategies.generation.batches import BatchGenerator

_SOUND_EXTENSION = str(ROOT / "examples" / "extension" / "fold-mended.ts")
#: Conversation counts per host: `(timed run, false alarm run)`.
_CASE_COUNTS = {"pi": (500, 20_000), "omp": (80, 2_000)}


def _measure_raw_rate(oracle: str, cases: int) -> float:
    """Return the requests per second that `oracle` sends for `cases` pregenerated scripts.

    The scripts run in one session loop, without retries or evaluation.
    """
    with ExitStack() as stack:
        kind = open_kind(
            resolve_check(build_check({"candidate": _SOUND_EXTENSION, "kind": "extension", "oracle": oracle})), stack
        )
        assert isinstance(kind, Extension)
        batches = BatchGenerator(kind.domain, seed=1)
        groups: list[list[SessionJob]] = []
        while (remaining := cases - sum(map(len, groups))) > 0:
            batch = batches[len(groups)]
            groups.append(
                [kind.evaluator.expand_case(batch.get_case(index)).job for index in range(min(remaining, len(batch)))]
            )
        start_time = time.monotonic()
        results = [kind.driver.submit_jobs(jobs)() for jobs in groups]
        seconds = time.monotonic() - start_time
    conversations = (records[index] for records in results for index in range(len(records.reply.outputs)))
    return (
        sum(
            request.role == "turn"
            for conversation in conversations
            if conversation
            for request in conversation.requests
        )
        / seconds
    )


def measure_request_rates(environment: BenchmarkEnvironment) -> None:
    for oracle, (cases, _) in _CASE_COUNTS.items():
        raw_rate = _measure_raw_rate(oracle, cases)
        arguments = _SOUND_EXTENSION, "--kind", "extension", "--oracle", oracle, "--cases", cases, "--seed", 1
        old, new = (environment.time_check(python, *arguments).report for python in environment.pythons)
        release_rate, rate = (report["checks"][0]["effects"]["requests"] / report["seconds"] for report in (old, new))
        print(
            f"{oracle:4} {new['compared'] / new['seconds']:.1f} conversations/s, {rate:,.0f} requests/s: "
            f"{rate / raw_rate:.2f}x the bare loop's {raw_rate:,.0f}, "
            f"{rate / release_rate:.2f}x the {release_rate:,.0f} at {RELEASE}",
            flush=True,
        )


def measure_false_alarms(environment: BenchmarkEnvironment) -> None:
    for oracle, (_, cases) in _CASE_COUNTS.items():
        result = turncheck.run(
            _SOUND_EXTENSION, kind="extension", oracle=oracle, cases=cases, root=environment.directory
        )
        summaries = [f"{finding.id} {finding.summary}" for finding in result.findings] + [result.error or ""]
        print(
            f"{oracle:4} {len(result.findings)} findings in {result.compared:,} conversations", *summaries, flush=True
        )
