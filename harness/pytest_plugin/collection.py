"""Collection of configured checks and repro files as pytest items."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import pytest

from turncheck.harness.api import assert_passed
from turncheck.harness.gate.check_files import validate_check_outputs
from turncheck.harness.gate.checks import resolve_check
from turncheck.harness.gate.config import load_checks
from turncheck.harness.gate.replaying import replay_repro
from turncheck.harness.gate.run import run_check
from turncheck.harness.pytest_plugin.fixture import record_summary, run_without_traceback
from turncheck.reports.findings import Result
from turncheck.strategies.errors import TurncheckError


class CheckItem(pytest.Item):
    def __init__(self, *, run: Callable[[], Result], **arguments: Any) -> None:
        super().__init__(**arguments)
        self._get_result = run
        self.add_marker("turncheck")

    def runtest(self) -> None:
        record_summary(self, run_without_traceback(lambda: assert_passed(self._get_result())))

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name


class ConfigFile(pytest.File):
    """Collects one test per matrix cell of each check. Each test replays its saved repros first."""

    def collect(self) -> Iterator[pytest.Item]:
        try:
            checks = [*map(resolve_check, load_checks(self.path))]
            validate_check_outputs(checks)
        except TurncheckError as error:
            raise self.CollectError(f"error: {error}") from None
        for check in checks:
            yield CheckItem.from_parent(
                self, name=f"{check.name}[{check.matrix_cell.replace(' ', '-')}]", run=partial(run_check, check)
            )


class ReproFile(pytest.File):
    """Collects one test that replays the repro against the candidate of the configured check that produced it."""

    def collect(self) -> Iterator[pytest.Item]:
        yield CheckItem.from_parent(self, name="replay", run=partial(replay_repro, self.path, {}))
