"""Generating and evaluating numbered batches, and counting their verdicts."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, lru_cache
from typing import NamedTuple

from turncheck.harness.engine.executor import CaseExecutor
from turncheck.harness.engine.known_faults import KnownFaults
from turncheck.harness.workers.jobs import ExecutionOptions
from turncheck.oracles.signatures import Features
from turncheck.oracles.verdicts import FLAKY, Evidence, Failure, Pass, Skip, Verdict
from turncheck.reports.cases import FailingCase
from turncheck.reports.effects import MASKED
from turncheck.reports.failure_rates import FailureSample, downsample_failures
from turncheck.reports.findings import RunStatistics
from turncheck.strategies.generation.batches import BatchSource, SituationBias
from turncheck.strategies.model.cases import Batch

#: Feature extraction is slower than evaluation, so reached situations and failure rates use a sample of each batch.
_SAMPLE_SIZE = 64


class BatchRequest(NamedTuple):
    seed: int
    batch_index: int
    size: int
    bias: SituationBias
    #: The Unix time after which no further case starts.
    deadline: float | None = None
    known: KnownFaults = KnownFaults()
    reached_situations: frozenset[str] = frozenset()
    #: For a slice of a batch, the index of its first case and the number of cases after its last.
    start_index: int = 0
    remaining_count: int = 0


class BatchResult(NamedTuple):
    statistics: RunStatistics
    #: The cases that are fatal or have a violation that no known signature covers.
    failures: list[FailingCase]
    #: The first short failing case, covered or not.
    sampled_failure: FailingCase | None
    #: A sample of all failing cases, for estimating failure rates.
    failure_samples: list[FailureSample]


def _strip_evidence(failure: Failure) -> Failure:
    """Return `failure` without its evidence, which is large and is collected again after shrinking."""
    return replace(failure, violations=dict.fromkeys(failure.violations, Evidence()), flaky=(), occurrences=())


def _count_verdicts(batch: Batch, verdicts: list[Verdict]) -> RunStatistics:
    statistics = RunStatistics(cases=len(verdicts), messages=sum(map(len, batch.histories[: len(verdicts)])))
    statistics.exercised = verdicts.count(Pass.OK)
    statistics.compared = statistics.exercised + verdicts.count(Pass.IDLE)
    for verdict in verdicts if statistics.compared < statistics.cases else ():
        if isinstance(verdict, Skip):
            statistics.skipped[verdict.reason] += 1
        elif isinstance(verdict, Failure):
            statistics.compared += verdict.compared
            statistics.exercised += verdict.compared and verdict.exercised
            statistics.failed += verdict.has_errors
            statistics.inherited.update({violation.rule for violation in verdict.inherited if not violation.warning})
    return statistics


def _sample_features(batch: Batch, verdicts: list[Verdict], get_features: Callable[[int], Features]) -> Features:
    """Return the union of the features of the first `_SAMPLE_SIZE` compared cases in `batch` and of the longest."""
    compared_indexes = [
        index
        for index, verdict in enumerate(verdicts)
        if isinstance(verdict, Pass) or (isinstance(verdict, Failure) and verdict.compared)
    ]
    longest = sorted(compared_indexes, key=lambda index: len(batch.histories[index]))[-1:]
    return frozenset[str]().union(*map(get_features, compared_indexes[:_SAMPLE_SIZE] + longest))


class BatchRunner:
    def __init__(self, executor: CaseExecutor, create_batch_source: Callable[[int], BatchSource]) -> None:
        """Store `executor` and `create_batch_source`, which takes a seed."""
        self._executor, self._evaluator = executor, executor.evaluator
        self.get_batch_source = lru_cache(maxsize=2)(create_batch_source)
        # Consecutive slices share their batch.
        self._generate_batch = lru_cache(maxsize=1)(
            lambda seed, batch_index, bias: self.get_batch_source(seed).build_batch(batch_index, bias)
        )

    def is_ready(self) -> bool:
        return True

    def build_batch(self, request: BatchRequest) -> Batch:
        batch = self._generate_batch(request.seed, request.batch_index, request.bias)
        return batch.select_cases(range(request.start_index, min(request.start_index + request.size, len(batch))))

    def submit_request(self, request: BatchRequest) -> Callable[[], BatchResult]:
        return self.submit_batch(
            self.build_batch(request),
            request.known,
            request.reached_situations,
            request.deadline,
            repeat_sample=not request.remaining_count,
            may_share_state=not request.known.stateful,
        )

    def submit_batch(
        self,
        batch: Batch,
        known: KnownFaults,
        reached_situations: frozenset[str],
        deadline: float | None = None,
        *,
        repeat_sample: bool = True,
        may_share_state: bool = False,
    ) -> Callable[[], BatchResult]:
        """Submit the cases of `batch` that `known` does not avoid.

        Return a function that blocks for the `BatchResult`.
        """
        domain, generated_count = self._evaluator.domain, len(batch)
        get_row = cache(lambda entry_index: domain.lane.parse_entry(batch.pool[entry_index]))

        def get_features(index: int) -> Features:
            return domain.extract_case_features([*map(get_row, batch.histories[index])], batch.get_case(index))

        if known.avoided or known.stateful:
            batch = batch.select_cases(
                [index for index in range(len(batch)) if not known.should_avoid(get_features(index))]
            )
        execution = ExecutionOptions(
            copy_inputs=known.stateful,
            unique_ids=known.stateful,
            may_share_state=may_share_state,
            repeat_sample=repeat_sample,
            deadline=deadline,
        )
        wait_for_verdicts = self._evaluator.submit_batch(batch, execution) if len(batch) else list

        def collect_result() -> BatchResult:
            # Effects that were counted while shrinking do not belong to this batch.
            self._evaluator.pop_effects()
            verdicts = wait_for_verdicts()
            statistics = _count_verdicts(batch, verdicts)
            statistics.effects, statistics.avoided = self._evaluator.pop_effects(), generated_count - len(batch)
            statistics.masked = statistics.effects.pop(MASKED, 0)
            if not domain.situations <= reached_situations:
                statistics.reached = sorted(_sample_features(batch, verdicts, get_features) & domain.situations)
            return self._collect_failures(statistics, batch, verdicts, known, get_features)

        return collect_result

    def _collect_failures(
        self,
        statistics: RunStatistics,
        batch: Batch,
        verdicts: list[Verdict],
        known: KnownFaults,
        get_features: Callable[[int], Features],
    ) -> BatchResult:
        failures, sampled_failure, samples = [], None, []
        max_sampled_length = self._executor.limits.max_sampled_length
        for index, verdict in enumerate(verdicts):
            if type(verdict) is not Failure or not (verdict.violations or verdict.fatal):
                continue
            features = get_features(index)
            samples.append(FailureSample(tuple(verdict.violations_by_key), features))
            if verdict.fatal or not all(known.covers_violation(key, features) for key in verdict.violations_by_key):
                failures.append(FailingCase(batch.get_case(index), _strip_evidence(verdict), features))
            if not sampled_failure and not verdict.fatal and len(batch.histories[index]) <= max_sampled_length:
                sampled_failure = FailingCase(batch.get_case(index), _strip_evidence(verdict), features)
        if known.flaky:
            failures = self._recheck_flaky_cases(failures, known)
        return BatchResult(statistics, failures, sampled_failure, downsample_failures(samples, _SAMPLE_SIZE))

    def _recheck_flaky_cases(self, failures: list[FailingCase], known: KnownFaults) -> list[FailingCase]:
        """Return `failures` with each non-fatal case re-evaluated, and its flaky violations set to `FLAKY`."""
        rechecked = [failing for failing in failures if failing.failure.fatal]
        non_fatal = [failing for failing in failures if not failing.failure.fatal]
        repeats = self._executor.limits.retries.flaky_filter_repeats
        execution = ExecutionOptions(copy_inputs=False, unique_ids=known.stateful, repeat_count=repeats)
        verdicts = (
            self._executor.evaluate_cases([failing.case for failing in non_fatal], execution) if non_fatal else []
        )
        for failing, verdict in zip(non_fatal, verdicts, strict=False):
            # A failure that does not recur is also flakiness, which may be new on this input.
            failure = _strip_evidence(verdict) if isinstance(verdict, Failure) else Failure({FLAKY: Evidence()})
            rechecked.append(failing._replace(failure=failure))
        return rechecked
