"""The engine's only view of a candidate and its oracle."""

from collections import Counter
from collections.abc import Callable
from typing import Protocol

from turncheck.harness.workers.jobs import ExecutionOptions
from turncheck.oracles.verdicts import Verdict
from turncheck.strategies.model.cases import Batch
from turncheck.strategies.model.domain import InputDomain


class Evaluator(Protocol):
    @property
    def domain(self) -> InputDomain:
        """Return the domain of inputs that the candidate accepts."""

    @property
    def is_slow(self) -> bool:
        """Return True if `SLOW_LIMITS` applies to this evaluator regardless of its measured time per case."""

    @property
    def min_search_size(self) -> int:
        """Return the fewest cases that a search submits at once, for an evaluator with a fixed cost per batch."""

    @property
    def without_base(self) -> "Evaluator":
        """Return an evaluator that also reports the violations which this one marks as inherited from a base."""

    def submit_batch(self, batch: Batch, execution: ExecutionOptions) -> Callable[[], list[Verdict]]:
        """Start evaluating `batch`, and return a function that waits for its verdicts.

        The list ends early at a fatal verdict or at `execution.deadline`. A case whose repeats give different outputs
        has the violation `FLAKY`.
        """

    def restart_workers(self) -> bool:
        """Restart the candidate's worker processes to reset its state. Return False if restarting is unsupported."""

    def pop_effects(self) -> Counter[str]:
        """Return the counters of the candidate's changes to requests, and reset them."""
