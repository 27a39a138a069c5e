"""`turncheck fuzz`"""

import sys
from dataclasses import replace
from typing import Any

from turncheck.harness.cli.check import select_checks
from turncheck.harness.cli.console import print_text
from turncheck.harness.cli.reporting import Reporter
from turncheck.harness.gate.checks import parse_duration
from turncheck.harness.gate.fuzzing import fuzz_check
from turncheck.harness.gate.run import generate_seed
from turncheck.harness.gate.search_workers import count_cores
from turncheck.harness.gate.source.coverage import write_lcov
from turncheck.strategies.errors import TurncheckError

_DEFAULT_BUDGET = "10m"


def run_command(options: dict[str, Any]) -> int:
    reporter = Reporter(options)
    worker_specs = options.pop("tx", [])
    if options.get("update_baseline") and (worker_specs or "shard" in options):
        raise TurncheckError("one shard of a search cannot write the baseline", "run turncheck check --update-baseline")
    # The config's seed, budget and cases apply to the gate. A nightly run must not repeat that search.
    budget = options.pop("budget", None if "cases" in options else _DEFAULT_BUDGET)
    options = {"seed": generate_seed(), "cases": None, "workers": None if worker_specs else count_cores(), **options}
    checks = select_checks(options | {"budget": budget and parse_duration(budget)})
    checks = [replace(check, budget=check.budget and check.budget / len(checks)) for check in checks]
    print_text(f"fuzzing with seed {options['seed']}", sys.stderr)
    if worker_specs:
        from turncheck.harness.pytest_plugin.distributed import run_distributed_fuzz

        reporter.validate_outputs(checks)
        results = run_distributed_fuzz(worker_specs, checks)
        write_lcov(checks, results)
        return reporter.report_results(results)
    return reporter.run_checks(checks, fuzz_check)
