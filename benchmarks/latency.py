"""Measure how long users wait for whole checks, through the CLI, beside the last release."""

import sys

from arena import BENCHMARK_DIRECTORY, RELEASE, ROOT, BenchmarkEnvironment

_CANDIDATES = BENCHMARK_DIRECTORY / "timed_candidates.py"
_REWRITE = ("--kind", "rewrite", "--lane", "chat")
_SEEDS, _BUDGET_SECONDS, _STATEFUL_CASES = (1, 2, 3), 3, 20_000


def _measure_baseline_updates(environment: BenchmarkEnvironment) -> None:
    for title, *arguments in (
        ("a projection", f"{ROOT / 'examples' / 'projection' / 'project.py'}:faulty"),
        ("a rewrite", f"{_CANDIDATES}:cut_anywhere", *_REWRITE),
    ):
        arguments += ["--update-baseline", "--budget", str(_BUDGET_SECONDS)]
        runs = [environment.time_check(sys.executable, *arguments, "--seed", seed) for seed in _SEEDS]
        assert all(run.status == 0 for run in runs)
        factors = ", ".join(f"{run.seconds / _BUDGET_SECONDS:.0f}" for run in runs)
        print(f"--update-baseline for one fault of {title}: {factors} times the budget", flush=True)


def _measure_long_repros(environment: BenchmarkEnvironment) -> None:
    for title, *arguments in (
        ("a projection", f"{_CANDIDATES}:project_newest_rows"),
        ("a rewrite", f"{_CANDIDATES}:keep_newest_rows", *_REWRITE),
    ):
        # The release takes minutes, so it runs on one seed only.
        old = environment.time_check(environment.release_python, *arguments, "--seed", _SEEDS[0])
        print(
            f"a fault of {title} that needs 50 rows, at {RELEASE}: {old.finding_count} findings in {old.seconds:.1f} s"
        )
        for seed in _SEEDS:
            new = environment.time_check(sys.executable, *arguments, "--seed", seed)
            print(
                f"  seed {seed}: {new.finding_count} findings in {new.seconds:.1f} s, "
                f"{new.seconds / old.seconds:.2f} of that time",
                flush=True,
            )


def _measure_stateful_rewrite(environment: BenchmarkEnvironment) -> None:
    for title, python in zip((RELEASE, "now"), environment.pythons, strict=True):
        stateless, stateful = (
            environment.time_check(python, f"{_CANDIDATES}:{name}", *_REWRITE, "--cases", _STATEFUL_CASES, "--seed", 1)
            for name in ("truncate_results", "truncate_results_with_cache")
        )
        assert stateless.status == stateful.status == 0
        print(
            f"{title}: a rewrite that keeps state takes {stateful.seconds:.1f} s, "
            f"{stateful.seconds / stateless.seconds:.1f} x the time of one that does not",
            flush=True,
        )


def measure_latencies(environment: BenchmarkEnvironment) -> None:
    for measure in (_measure_baseline_updates, _measure_long_repros, _measure_stateful_rewrite):
        measure(environment)
