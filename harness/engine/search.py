"""The search loop. Batches run in parallel and ahead of time, but are processed in order, for reproducible findings."""

import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from math import inf

from turncheck.harness.engine.batch_runner import BatchRequest, BatchResult, BatchRunner
from turncheck.harness.engine.executor import CaseExecutor
from turncheck.harness.engine.options import EngineOptions
from turncheck.harness.engine.runner_pool import RunnerPool
from turncheck.harness.engine.schedule import Schedule
from turncheck.harness.engine.triage import Triage
from turncheck.reports.cases import FailingCase
from turncheck.reports.failure_rates import FailureSample, downsample_failures
from turncheck.reports.findings import RunStatistics
from turncheck.strategies.model.cases import Batch, Case

#: The step between the seeds of a baseline update. It is large, so that they differ from seeds that users pass.
_SEED_STEP = 1_000_003


class Search:
    def __init__(self, executor: CaseExecutor, triage: Triage, runner: BatchRunner, options: EngineOptions) -> None:
        self._executor, self._triage, self._runner, self._options = executor, triage, runner, options
        self._completed = RunStatistics()
        #: The statistics of the batch whose failures are being processed. An interrupt must not lose them.
        self._current_batch = RunStatistics()
        #: A weighted sample of all failing cases.
        self.failure_samples: list[FailureSample] = []
        #: The fraction of the current search's time or cases that has been used.
        self.fraction_done = 0.0

    @property
    def statistics(self) -> RunStatistics:
        """Return a copy of the accumulated statistics. `seconds` excludes confirmation and shrinking."""
        statistics = self._completed.model_copy(deep=True)
        statistics.add_statistics(self._current_batch)
        return statistics

    @property
    def effects(self) -> Mapping[str, int]:
        """The candidate's effects in the completed batches."""
        return self._completed.effects

    def evaluate_cases(self, cases: Iterable[Case], *, is_counted: bool = False) -> RunStatistics:
        """Evaluate `cases` and process their failures. If `is_counted`, add them to `statistics`."""
        executor, batch, statistics = self._executor, Batch.from_cases(cases), RunStatistics()
        # A report on real inputs lists no situations, so none are extracted.
        reached_situations = executor.evaluator.domain.situations if self._options.has_real_inputs else frozenset()
        while len(batch) and not self._triage.should_stop:
            known = executor.known
            statistics, failures, *_ = self._runner.submit_batch(batch, known, reached_situations)()
            self._current_batch = statistics if is_counted else RunStatistics()
            self._triage.process_failures(failures)
            if executor.known.has_same_execution_mode(known) and not any(failing.failure.fatal for failing in failures):
                break
        self._commit_statistics(self._current_batch)
        return statistics

    def iter_requests(self, pool: RunnerPool, seed: int) -> Iterator[BatchRequest]:
        """Run the search with `seed`, and yield each request after its failures are processed."""
        yield from self._iter_seed_requests(pool, seed, self._options)
        if self._options.is_exhaustive:
            yield from self._iter_requests_until_stable(pool, seed)

    def _iter_requests_until_stable(self, pool: RunnerPool, seed: int) -> Iterator[BatchRequest]:
        """Yield the requests of searches with seeds derived from `seed` until no signature is added.

        The final search uses `seed` itself, as the gate does.
        """
        options, limits, triage = self._options, self._executor.limits, self._triage
        # The gate may run on a faster machine, so its search gets twice the time here.
        search_seconds = options.budget or self._completed.seconds
        gate_options = options if options.cases else replace(options, budget=2 * search_seconds)
        max_seconds = self._completed.seconds + limits.max_variant_time_factor * search_seconds
        variant_count, stable_count, stable_since = 0, 0, self._completed.seconds
        required_count = limits.stable_search_count
        while not triage.should_stop:
            signature_count = len(triage.found)
            is_timed_out = stable_count >= 2 and self._completed.seconds - stable_since >= limits.stable_search_seconds
            is_timed_out |= self._completed.seconds >= max_seconds
            is_final = stable_count >= required_count or (is_timed_out and not options.is_deterministic)
            is_final |= variant_count >= limits.max_variant_search_count
            if is_final:
                yield from self._iter_seed_requests(pool, seed, gate_options)
            else:
                variant_count += 1
                yield from self._iter_seed_requests(pool, seed + variant_count * _SEED_STEP, options, for_variants=True)
            if len(triage.found) > signature_count:
                stable_count, stable_since = 0, self._completed.seconds
                required_count = min(limits.max_stable_search_count, required_count + limits.stable_search_increment)
            elif is_final:
                return
            else:
                stable_count += 1

    def _iter_seed_requests(
        self, pool: RunnerPool, seed: int, options: EngineOptions, *, for_variants: bool = False
    ) -> Iterator[BatchRequest]:
        executor, triage = self._executor, self._triage
        source = self._runner.get_batch_source(seed)
        schedule = Schedule(options, source, seed, executor.known.signatures, for_variants=for_variants)
        total = RunStatistics()
        deferred: list[FailingCase] = []
        sampled_batch_index = None
        while not triage.should_stop:
            start_time = time.monotonic()
            self._fill_pool(pool, schedule, options, total)
            if not pool.pending_case_count:
                break
            request, result = pool.collect_result()
            statistics = self._current_batch = result.statistics
            is_fatal = any(failing.failure.fatal for failing in result.failures)
            statistics.seconds = max(0, time.monotonic() - start_time - options.case_timeout * _has_hang(result))
            if not is_fatal:
                # Another runner may have finished this request long ago, so a slow search records its mean so far.
                earlier = total if executor.cost.is_slow else RunStatistics()
                executor.cost.record_request(earlier.seconds + statistics.seconds, earlier.cases + statistics.cases)

            is_random = bool(request.batch_index % 2)
            may_defer = is_random and not is_fatal and len(deferred) < executor.limits.max_deferred_cases
            has_time = options.is_deterministic or total.seconds < executor.limits.search_seconds
            if may_defer and has_time and schedule.has_short_cases_after(request.batch_index):
                deferred += result.failures
            else:
                failures, deferred = (deferred + result.failures, []) if is_random else (result.failures, deferred)
                triage.process_failures(failures)
                if result.sampled_failure and request.batch_index != sampled_batch_index and self._is_sampled(request):
                    sampled_batch_index = request.batch_index
                    triage.process_failures([result.sampled_failure], even_if_covered=True)

            if (is_fatal or not executor.known.has_same_execution_mode(request.known)) and not triage.should_stop:
                # This batch ended early or ran in the wrong mode, and so would the pending ones.
                schedule.requeue_requests([request, *pool.cancel_pending()])
                statistics = RunStatistics(seconds=statistics.seconds)
            else:
                schedule.complete_request(request, executor.known.signatures)
                self.failure_samples = downsample_failures(self.failure_samples + result.failure_samples)
            total.add_statistics(statistics)
            self._commit_statistics(statistics)
            time_fraction = total.seconds / self._compute_budget(options, total.compared)
            self.fraction_done = min(1, max(time_fraction, total.cases / (options.cases or inf)))
            yield request
        pool.cancel_pending()
        triage.process_failures(deferred)

    def _commit_statistics(self, statistics: RunStatistics) -> None:
        self._current_batch = RunStatistics()
        self._completed.add_statistics(statistics)

    def _fill_pool(self, pool: RunnerPool, schedule: Schedule, options: EngineOptions, total: RunStatistics) -> None:
        """Submit requests from `schedule` until `pool` is full or `total.seconds` reaches the time budget."""
        cost = self._executor.cost
        while pool.has_capacity():
            seconds_left = self._compute_budget(options, total.compared + pool.pending_case_count) - total.seconds
            max_size = max(cost.request_size, self._executor.evaluator.min_search_size) if cost.is_slow else None
            if seconds_left <= 0 or not (request := schedule.pop_request(max_size)):
                return
            # The first request runs to its end, however small the budget.
            is_first = not (pool.pending_case_count or total.cases or total.avoided)
            deadline = None if is_first or seconds_left == inf else time.time() + seconds_left
            known, reached_situations = self._executor.known, frozenset(total.reached)
            pool.submit_request(request._replace(deadline=deadline, known=known, reached_situations=reached_situations))

    def _compute_budget(self, options: EngineOptions, compared_count: int) -> float:
        """Return the duration in seconds of a search that has compared `compared_count` cases."""
        if options.budget or options.cases:
            return options.budget or inf
        limits, triage = self._executor.limits, self._triage
        if compared_count < (limits.min_cases_after_failure if triage.has_failed else limits.min_cases):
            return limits.max_search_seconds
        return limits.search_seconds / (2 if triage.error_count >= limits.early_stop_violation_count else 1)

    def _is_sampled(self, request: BatchRequest) -> bool:
        """Return True if a failure of `request` is shrunk even though a signature covers it."""
        limits, has_failed = self._executor.limits, self._triage.has_failed
        if has_failed and self._executor.cost.is_slow:
            return False
        interval = limits.covered_sample_interval_after_failure if has_failed else limits.covered_sample_interval
        return request.batch_index % interval == limits.covered_sample_interval - 1


def _has_hang(result: BatchResult) -> bool:
    failures = (failing.failure for failing in result.failures if failing.failure.fatal)
    return any(
        violation.rule == "hang" for failure in failures for violation in (*failure.violations, *failure.inherited)
    )
