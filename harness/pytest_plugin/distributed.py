"""Distributed fuzzing, scheduled by pytest-xdist. Each shard of each check is one test in this module."""

import io
import json
import os
from collections.abc import Callable, Sequence
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pytest

from turncheck.harness.engine.outcome import assign_exit_status
from turncheck.harness.gate.checks import Check, build_check, resolve_check
from turncheck.harness.gate.fuzzing import fuzz_check
from turncheck.harness.gate.merging import merge_results
from turncheck.harness.gate.repros import ReproStore
from turncheck.harness.gate.search_workers import count_cores
from turncheck.reports import storage
from turncheck.reports.findings import Result
from turncheck.strategies.errors import TurncheckError


def _get_worker_input(config: Any, key: str) -> Any:
    return config.workerinput[key]


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    metafunc.parametrize("options", _get_worker_input(metafunc.config, "turncheck"))


def test_shard(
    options: dict[str, Any], worker_id: str, request: pytest.FixtureRequest, record_property: Callable[[str, str], None]
) -> None:
    shard = int(worker_id.removeprefix("gw")) + 1, _get_worker_input(request.config, "workercount")
    # On a remote machine the project root is the worker's start directory. Without `chdir`, xdist enters a subdirectory
    # of it.
    start_directory = Path.cwd().parent if Path.cwd().name == "pyexecnetcache" else Path.cwd()
    root = Path(options["root"]) if Path(options["root"]).is_dir() else start_directory
    check = build_check(options | {"shard": shard, "root": root, "workers": options["workers"] or count_cores()})
    try:
        result = fuzz_check(check)
    except TurncheckError as error:
        result = check.build_result(error=str(error))
    record_property("turncheck", storage.to_json(result))


class _Controller:
    def __init__(self, checks: Sequence[Check]) -> None:
        self._checks = [json.loads(json.dumps(asdict(check), default=str)) for check in checks]
        self.results: list[Result] = []

    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput["turncheck"] = self._checks

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.when == "call":
            self.results += [
                Result.model_validate(json.loads(str(text)))
                for name, text in report.user_properties
                if name == "turncheck"
            ]


def run_distributed_fuzz(worker_specs: Sequence[str], checks: Sequence[Check]) -> list[Result]:
    """Run one shard of each of `checks` on each worker, save the repros locally, and return the merged results."""
    controller, output = _Controller(checks), io.StringIO()
    arguments = [
        "--dist=each",
        *(f"--tx={worker_spec}" for worker_spec in worker_specs),
        "--pyargs",
        __name__,
        "-q",
        "-p",
        "no:cacheprovider",
    ]
    with TemporaryDirectory() as temp_directory, redirect_stdout(output), redirect_stderr(output):
        # Ignore the user's pytest configuration, which applies to their own tests.
        pytest.main(
            [
                *arguments,
                "--noconftest",
                "--max-worker-restart=0",
                f"--config-file={os.devnull}",
                f"--rootdir={temp_directory}",
            ],
            plugins=[controller],
        )
    if not controller.results:
        error_lines = [
            line for line in output.getvalue().splitlines() if "Error" in line
        ] or output.getvalue().splitlines()
        raise TurncheckError(
            f"no pytest-xdist worker finished its shard: {error_lines[-1] if error_lines else ''}",
            "check each --tx, and that turncheck is installed there",
        )
    results = merge_results(controller.results)
    for result, check in zip(results, checks, strict=False):
        repros = ReproStore(resolve_check(check))
        result.findings, result.warnings = (
            [*map(repros.save_finding, findings)] for findings in (result.findings, result.warnings)
        )
        if sum(shard_result.key == result.key for shard_result in controller.results) < len(worker_specs) or len(
            results
        ) < len(checks):
            result.error = result.error or "a pytest-xdist worker was lost before it finished its shard"
    return [*map(assign_exit_status, results)]
