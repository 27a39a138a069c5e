"""The `turncheck` fixture: the Python API, with paths relative to pytest's root directory."""

from collections.abc import Callable
from typing import Any

import pytest

from turncheck.harness import api
from turncheck.harness.pytest_plugin.plugin import SUMMARY_PROPERTY
from turncheck.reports import terminal
from turncheck.reports.findings import Result
from turncheck.reports.text import escape_unprintable
from turncheck.strategies.errors import TurncheckError


def run_without_traceback(run: Callable[[], Result]) -> Result:
    """Return the result of `run`. On `CheckFailed` or `TurncheckError`, fail the test without a traceback."""
    __tracebackhide__ = True
    try:
        return run()
    except api.CheckFailed as failure:
        message = str(failure)
    except TurncheckError as error:
        message = f"error: {error}"
    pytest.fail(message, pytrace=False)


def record_summary(item: pytest.Item, result: Result) -> Result:
    """Attach the statistics of `result` to `item` for pytest's summary and JUnit report, and return `result`."""
    item.user_properties.append(
        (SUMMARY_PROPERTY, " ".join([terminal.format_statistics(result), *map(escape_unprintable, result.notes)]))
    )
    return result


class Turncheck:
    def __init__(self, item: pytest.Item) -> None:
        self._item, self._root = item, item.config.rootpath

    def check(self, candidate: api.Candidate, **options: Any) -> Result:
        __tracebackhide__ = True
        return record_summary(
            self._item, run_without_traceback(lambda: api.check(candidate, **{"root": self._root, **options}))
        )

    def run(self, candidate: api.Candidate, **options: Any) -> Result:
        return api.run(candidate, **{"root": self._root, **options})

    def emitted(self, candidate: api.Candidate, **options: Any) -> str:
        return api.emitted(candidate, **{"root": self._root, **options})
