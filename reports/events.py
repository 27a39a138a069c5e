"""The events that the engine emits during a run."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from turncheck.reports.findings import Finding, Result


class Progress(NamedTuple):
    #: The partial result of the check.
    result: Result
    finding_count: int
    #: The fraction of the time budget or case count that has been used.
    fraction_done: float | None = None


class FailureConfirmed(NamedTuple):
    """A failure has been confirmed and saved, and is about to be shrunk."""

    finding: Finding


class FindingSaved(NamedTuple):
    """A finding was shrunk and saved. A simpler variant of the same fault may still replace it."""

    finding: Finding


class CheckFinished(NamedTuple):
    result: Result


Event: TypeAlias = Progress | FailureConfirmed | FindingSaved | CheckFinished
Listener: TypeAlias = Callable[[Event], None]
