"""Testing which of some cases fail, with as few evaluations and lost workers as possible."""

import hashlib
import time
from collections.abc import Hashable, Iterator, Sequence
from math import inf

from turncheck.harness.engine.executor import CaseExecutor
from turncheck.harness.workers.codec import encode_json
from turncheck.harness.workers.jobs import ExecutionOptions
from turncheck.oracles.signatures import Features
from turncheck.oracles.verdicts import Failure, Verdict, is_fatal
from turncheck.oracles.violations import ViolationKey
from turncheck.reports.cases import FailingCase
from turncheck.strategies.model.cases import Case
from turncheck.strategies.shrinking import renumber_case


class Probe:
    def __init__(
        self,
        executor: CaseExecutor,
        template: FailingCase,
        key: ViolationKey | None,
        deadline: float = inf,
        *,
        unique_ids: bool = False,
    ) -> None:
        """Probe for the violation `key`, or for any if it is None, with the repeat count of `template`.

        No case is evaluated after the `time.monotonic()` value `deadline`.
        """
        self._executor, self._key, self._deadline = executor, key, deadline
        limits, is_hang = executor.limits, key is not None and key.rule == "hang"
        self._max_cache_size = limits.max_cache_size
        self._expects_fatal = key is not None and template.failure.fatal
        self._fatal_probes_left = limits.max_unrelated_fatal_probes
        if self._expects_fatal:
            self._fatal_probes_left = limits.max_hanging_probes if is_hang else limits.max_crashing_probes
        self._execution = ExecutionOptions(
            unique_ids=unique_ids or executor.known.stateful,
            may_share_state=not executor.known.stateful and not self._expects_fatal,
            repeat_count=template.repeats,
            timeout=limits.hang_probe_seconds if is_hang else None,
        )

    def iter_failing_cases(
        self, cases: Sequence[Case], allowed_features: Features | None = None
    ) -> Iterator[tuple[int, FailingCase]]:
        """Lazily yield the index and failure of each case that fails and has no feature outside `allowed_features`."""
        executor = self._executor
        cache_keys = self._compute_cache_keys(cases)
        pending = [index for index, cache_key in enumerate(cache_keys) if self._may_fail(cache_key)]
        # Extracting features costs more than an evaluation, unless that is slow or may end the worker.
        is_expensive = allowed_features is not None and (self._expects_fatal or executor.cost.is_slow)
        if is_expensive or executor.known.avoided or executor.known.stateful:
            pending = [index for index in pending if self._is_allowed(cases[index], allowed_features)]
        while pending and self._fatal_probes_left > 0 and time.monotonic() <= self._deadline:
            indexes = pending[: max(1, executor.cost.request_size // (1 + self._execution.repeat_count))]
            verdicts = executor.evaluate_cases([cases[index] for index in indexes], self._execution)
            for index, verdict in zip(indexes, verdicts, strict=False):
                self._cache_verdict(cache_keys[index], verdict)
            for index, verdict in zip(indexes, verdicts, strict=False):
                self._fatal_probes_left -= is_fatal(verdict)
                if isinstance(verdict, Failure) and (self._key is None or self._key in verdict.violations_by_key):
                    features = executor.extract_features(cases[index])
                    if allowed_features is None or features <= allowed_features:
                        yield index, FailingCase(cases[index], verdict, features, self._execution.repeat_count)
            pending = pending[max(1, len(verdicts)) :]

    def _is_allowed(self, case: Case, allowed_features: Features | None) -> bool:
        features = self._executor.extract_features(case)
        is_subset = allowed_features is None or features <= allowed_features
        return is_subset and not self._executor.known.should_avoid(features)

    def _compute_cache_keys(self, cases: Sequence[Case]) -> list[Hashable]:
        """Return the cache key of each of `cases`, or None for a case whose verdict must not be cached."""
        executor = self._executor
        max_length = 0 if executor.known.flaky else executor.limits.max_cached_length
        is_slow = executor.cost.is_slow

        def compute_key(case: Case) -> Hashable:
            # Renumbering almost never changes a verdict, but it costs more than a fast evaluation.
            canonical = renumber_case(case, executor.domain) if is_slow else case
            return self._execution, hashlib.blake2b(encode_json([*canonical]), digest_size=16).digest()

        return [compute_key(case) if len(case.history) <= max_length else None for case in cases]

    def _may_fail(self, cache_key: Hashable) -> bool:
        cached_keys = self._executor.probe_cache.get(cache_key)
        return cached_keys is None or (self._key in cached_keys if self._key else bool(cached_keys))

    def _cache_verdict(self, cache_key: Hashable, verdict: Verdict) -> None:
        cache = self._executor.probe_cache
        if cache_key and len(cache) < self._max_cache_size:
            cache[cache_key] = frozenset(verdict.violations_by_key if isinstance(verdict, Failure) else ())
