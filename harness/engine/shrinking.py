"""Shrinking one violation of a failing case, and computing its signature."""

import time
from contextlib import suppress
from math import inf

from turncheck.harness.engine.executor import CaseExecutor
from turncheck.harness.engine.probes import Probe
from turncheck.harness.engine.signature import build_signature
from turncheck.oracles.activity import track_activity
from turncheck.oracles.signatures import Signature
from turncheck.oracles.violations import ViolationKey
from turncheck.reports.cases import FailingCase
from turncheck.strategies.model.cases import Case
from turncheck.strategies.model.situations import RARE
from turncheck.strategies.shrinking import compute_complexity, find_neighbors, reduce_case, renumber_case


class _ShrinkTimeoutError(Exception):
    pass


class Shrinker:
    """The reduction of one failure. `best` is valid at any time, so an interrupt loses no progress."""

    def __init__(self, executor: CaseExecutor, failing: FailingCase, key: ViolationKey) -> None:
        self._executor = executor
        self.key = key
        #: The smallest case so far that has the violation and no feature that `failing` lacks.
        self.best = failing
        #: The `time.monotonic()` value after which no further case is evaluated.
        self.deadline = inf
        self.timed_out = False

    def shrink_failure(self) -> FailingCase:
        """Reduce `best` without adding a feature, and return it."""
        self.best = self._run_reducer(self.best, may_add_features=False)
        return self.best

    def find_simplest_case(self) -> FailingCase:
        """Return the simplest case with the violation `key` that `best` reduces to when features may be added.

        A failing neighbor with fewer `RARE` situations is preferred. The result can belong to a different fault.
        """
        simplest = self._run_reducer(self.best, may_add_features=True)
        # A lone notice is shorter than a user message followed by a notice, but far less likely.
        probe = Probe(self._executor, simplest, self.key, self.deadline)
        for _, plausible in probe.iter_failing_cases(self._list_less_rare_neighbors(simplest)):
            return self._run_reducer(plausible, may_add_features=True)
        return simplest

    def find_plausible_failures(self, failing: FailingCase) -> list[FailingCase]:
        """Return the neighbors of `failing` that have fewer `RARE` situations and any violation."""
        probe = Probe(self._executor, failing, None, self.deadline)
        return [neighbor for _, neighbor in probe.iter_failing_cases(self._list_less_rare_neighbors(failing))]

    def compute_signature(self, reduced: FailingCase) -> Signature:
        """Return the signature of `reduced`, widened by its neighbors that have the same violation."""
        # The neighbors share their ids with the case, which must not affect a stateful candidate.
        probe = Probe(self._executor, reduced, self.key, self.deadline, unique_ids=True)
        neighbors = probe.iter_failing_cases(find_neighbors(reduced.case, self._executor.domain))
        with track_activity(f"computing the signature of {self.key.rule}"):
            return build_signature(self.key, reduced.features, (neighbor.features for _, neighbor in neighbors))

    def _list_less_rare_neighbors(self, failing: FailingCase) -> list[Case]:
        """Return the neighbors of `failing` that have fewer `RARE` situations, by ascending complexity."""
        executor, rare_situations = self._executor, RARE & failing.features
        neighbors = find_neighbors(failing.case, executor.domain) if rare_situations else []
        return sorted(
            (case for case in neighbors if RARE & executor.extract_features(case) < rare_situations),
            key=lambda case: compute_complexity(case, executor.domain),
        )

    def _run_reducer(self, start: FailingCase, *, may_add_features: bool) -> FailingCase:
        executor, key = self._executor, self.key
        best, probe = start, Probe(executor, start, key, self.deadline)

        def choose_case(cases: list[Case]) -> int | None:
            nonlocal best
            for index, failing in probe.iter_failing_cases(cases, None if may_add_features else best.features):
                if not (RARE & failing.features) - start.features:
                    best = failing
                    if not may_add_features and not start.failure.fatal:
                        self.best = best
                    return index
            if time.monotonic() > self.deadline:
                self.timed_out = True
                raise _ShrinkTimeoutError
            return None

        def describe_progress() -> str:
            return f"shrinking {key.rule}: {len(start.case.history):,} → {len(best.case.history):,} rows"

        with track_activity(describe_progress), suppress(_ShrinkTimeoutError):
            reduce_case(start.case, executor.domain, choose_case)
        if start.failure.fatal and best is not start:
            # The probes had a short timeout, so only an evaluation with the full timeout is conclusive.
            retried = executor.retry_case(renumber_case(best.case, executor.domain), start.repeats)
            return retried if retried and key in retried.failure.violations_by_key else start
        return best
